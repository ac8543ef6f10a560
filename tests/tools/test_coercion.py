"""Models quote their numbers. A string is decoded only where the schema takes no string."""

import copy

import pytest

import stella
from stella.core.calls import ToolSpec
from stella.core.errors import LimitError, ToolError
from stella.tools import InputCheck

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def checked(schema, value):
    whole = {"type": "object", "properties": {"x": schema}, "$defs": {"count": INTEGER}}
    return InputCheck(ToolSpec("tool", "", whole)).checked({"x": value})


@pytest.mark.parametrize(
    ("schema", "given", "taken"),
    [
        (INTEGER, " -2 ", -2),
        (INTEGER, "2.0", 2),
        ({"type": "number"}, "2.5", 2.5),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "false", False),
        ({"type": ["integer", "null"]}, "2", 2),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "2", 2),
        ({"enum": [1, 2]}, "2", 2),
        ({"$ref": "#/$defs/count"}, "2", 2),
        ({"type": "array", "items": INTEGER}, '[1, "2"]', [1, 2]),
        ({"type": "array", "items": STRING}, '["1"]', ["1"]),
        (fields(a=INTEGER, b=STRING), '{"a": "1", "b": "2"}', {"a": 1, "b": "2"}),
        (fields(**{"0": INTEGER, "07": INTEGER}), {"0": "1", "07": "2"}, {"0": 1, "07": 2}),
        (
            {"anyOf": [fields(a=INTEGER, b=INTEGER), fields(a=INTEGER, b=STRING)]},
            {"a": "1", "b": "2"},
            {"a": 1, "b": "2"},
        ),
        (STRING, "2", "2"),
        ({"type": ["integer", "string"]}, "2", "2"),
        ({}, "true", "true"),
    ],
)
def test_a_quoted_value_is_taken_as_the_type_that_the_schema_wants(schema, given, taken):
    original = copy.deepcopy(given)

    assert repr(checked(schema, given)) == repr({"x": taken})
    assert given == original


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        *((INTEGER, text) for text in ("two", "", "2.5", "true", "1_0", '"2"', "9" * 5000)),
        *(({"type": "number"}, text) for text in ("NaN", "1e999")),
        *(({"type": "boolean"}, text) for text in ("1", "no")),
        ({"type": "integer", "minimum": 1}, "0"),
        ({"type": "array"}, "[" * 5000),
        ({"anyOf": [INTEGER, {"type": "string", "pattern": "^v"}]}, "2"),
        ({"enum": ["a", 2]}, "2"),
        (STRING, 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_wrong_even_unquoted_is_refused(schema, given):
    with pytest.raises(ToolError, match="invalid input for tool: x"):
        checked(schema, given)


def test_a_quoted_null_leaves_an_optional_argument_out():
    assert checked(INTEGER, "null") == {}


def test_quoting_is_no_way_around_the_limit_on_nesting():
    with pytest.raises(LimitError):
        checked({"type": "array"}, "[" * 300 + "]" * 300)


def test_the_file_tools_take_quoted_numbers_and_booleans(root):
    (root / "a.txt").write_text("1\n2\n2\n")
    edit = {"path": "a.txt", "old_string": "2", "new_string": "true", "replace_all": "true"}

    with stella.Session(root) as session:
        assert not session.call("edit_file", edit | {"replace_all": "false"}).ok
        assert session.call("edit_file", edit).ok
        read = session.call("read_file", {"path": "a.txt", "offset": "2", "limit": "1"})

    assert (root / "a.txt").read_text() == "1\ntrue\ntrue\n"
    assert (read.ok, read.output.count("true")) == (True, 1)
