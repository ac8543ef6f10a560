"""Schemas as MCP servers really write them, in the form that models' hosts accept."""

import jsonschema_rs
import pytest

from stella.core.schemas import portable_schema

NUMBER, STRING = {"type": "number"}, {"type": "string"}
ANY_ARRAY = {"type": "array", "items": {}}
PAIR = {"description": "In order: number, string.", "items": {"anyOf": [NUMBER, STRING]}}
FORMS = {
    "true": (True, {}),
    "no items": ({"type": "array"}, ANY_ARRAY),
    "true items": ({"type": "array", "items": True}, ANY_ARRAY),
    "an empty tuple": ({"type": "array", "items": []}, ANY_ARRAY),
    "nullable": ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
    "draft-07 tuple": (
        {"items": [NUMBER, STRING], "additionalItems": False},
        PAIR | {"maxItems": 2},
    ),
    "prefixItems": ({"prefixItems": [NUMBER, STRING]}, PAIR),
    "draft-04 bound": ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
    "draft-03 required": (STRING | {"required": True}, STRING),
    "false": ({"properties": {"no": False}}, {"properties": {}}),
}
PLACES = [
    lambda schema: {"properties": {"a": schema}},
    lambda schema: {"properties": {"items": {"properties": {"$ref": schema}}}},
    lambda schema: {"properties": {"a": {"type": "array", "items": {"anyOf": [schema, STRING]}}}},
    lambda schema: {"properties": {"a": {"patternProperties": {"^x": {"allOf": [schema]}}}}},
    lambda schema: {"properties": {"a": {"$ref": "#/$defs/b"}}, "$defs": {"b": schema}},
]


@pytest.mark.parametrize(("given", "wanted"), FORMS.values(), ids=FORMS)
def test_each_form_is_rewritten_wherever_it_is(given, wanted):
    for place in PLACES:
        result = portable_schema(
            {"$schema": "http://json-schema.org/draft-07/schema#"} | place(given)
        )

        assert result == place(wanted) | {"type": "object"}
        assert jsonschema_rs.meta.is_valid(result)
        assert portable_schema(result) == result


def test_values_that_only_look_like_schemas_are_left_alone():
    odd = {
        "type": "object",
        "default": {"type": "array"},
        "enum": [True],
        "additionalProperties": False,
    }

    assert portable_schema({"properties": {"a": odd}})["properties"] == {"a": odd}


def test_a_reference_into_a_tuple_or_to_its_own_parent_does_not_dangle():
    point = {"type": "array", "items": [NUMBER, {"$ref": "#/properties/point/items/0"}]}
    tree = {"properties": {"child": {"$ref": "#/properties/tree"}}}

    result = portable_schema({"properties": {"point": point, "tree": tree}})

    assert result["properties"]["point"]["items"] == NUMBER
    assert "$ref" not in str(result)


def test_arguments_behind_references_at_the_top_level_are_found():
    named = {"$defs": {"a": {"properties": {"x": NUMBER}}, "b": {"properties": {"y": STRING}}}}
    a, b = {"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}

    assert portable_schema(named | a)["properties"] == {"x": NUMBER}
    assert portable_schema(named | {"oneOf": [a, b]})["properties"] == {"x": NUMBER, "y": STRING}


def test_references_that_multiply_stay_small():
    levels = {str(n): {"allOf": [{"$ref": f"#/properties/{n + 1}"}] * 9} for n in range(20)}

    assert len(str(portable_schema({"properties": levels | {"20": STRING}}))) < 50_000
