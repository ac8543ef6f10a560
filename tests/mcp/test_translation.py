"""A server's tools, as the toolbox gets them."""

from mcp import types

from stella.mcp.translation import tool_specs
from stella.tools import InputCheck


def test_a_tool_with_a_draft_07_tuple_is_kept_and_can_be_called():
    pair = {"type": "array", "items": [{"type": "number"}, {"type": "string"}]}
    properties = {"pair": pair, "list": {"type": "array"}, "any": True}
    tool = types.Tool(name="plot", input_schema={"type": "object", "properties": properties})
    notices = []

    [spec] = tool_specs("s", [tool], notices.append).values()

    arguments = {"pair": [1, "a"], "list": [None], "any": "2"}
    assert InputCheck(spec).checked(arguments) == arguments
    assert spec.input_schema["properties"]["list"] == {"type": "array", "items": {}}
    assert notices == []
