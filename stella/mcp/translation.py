"""Convert a server's tool definitions and results to forms that every provider accepts."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

from mcp import types

from stella.core.calls import ToolResult, ToolSpec, is_too_deep
from stella.core.errors import ToolError
from stella.core.events import Emit, Notice
from stella.core.schemas import portable_schema
from stella.core.text import head_and_tail, one_line, well_formed
from stella.mcp.config import TOOL_PREFIX
from stella.tools import InputCheck

# One name or schema that a provider refuses would fail every request of the session.
_NAME_LENGTH = 64
_NOT_IN_NAME = r"[^A-Za-z0-9_-]"
_ARGUMENT_NAME = r"[A-Za-z0-9_.-]{1,64}"
_DESCRIPTION_BYTES = 8 << 10


def tool_specs(server: str, tools: list[types.Tool], emit: Emit) -> dict[str, ToolSpec]:
    """Each usable tool's spec, by the server's name for it."""
    specs: dict[str, ToolSpec] = {}
    # Of this server alone: every name keeps its prefix, which no other server's can have.
    names: set[str] = set()
    by_full_name = {f"{TOOL_PREFIX}{server}__{tool.name}": tool for tool in tools}
    # Valid names first, so that none is lost to a name that had to be changed.
    for full_name in sorted(by_full_name, key=lambda name: _valid_name(name, ()) != name):
        tool, name = by_full_name[full_name], _valid_name(full_name, names)
        try:
            specs[tool.name] = _tool_spec(tool, name)
            names.add(name)
        except ToolError as error:
            emit(Notice(f"{one_line(full_name, 100)} is left out: {error}"))
    return specs


def tool_result(result: types.CallToolResult) -> ToolResult:
    parts = [_block_text(each) for each in result.content]
    has_text = any(isinstance(each, types.TextContent) for each in result.content)
    # Where there is text too, it says the same.
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return ToolResult(not result.is_error, "\n".join(parts))


def _valid_name(wanted: str, taken: Collection[str]) -> str:
    name = re.sub(_NOT_IN_NAME, "_", wanted)
    if len(name) <= _NAME_LENGTH and name not in taken:
        return name
    suffix = hashlib.sha256(well_formed(wanted).encode()).hexdigest()[:8]
    return f"{name[: _NAME_LENGTH - len(suffix) - 1]}_{suffix}"


def _tool_spec(tool: types.Tool, name: str) -> ToolSpec:
    description = well_formed(tool.description or tool.title or tool.name)
    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
    schema = _input_schema(tool.input_schema)
    spec = ToolSpec(name, head_and_tail(description, _DESCRIPTION_BYTES), schema, read_only)
    try:
        json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
        InputCheck(spec)
    except Exception as error:  # noqa: BLE001 - the validator's errors share no narrower class
        problem = one_line(str(error).partition("\n")[0], 200)
        raise ToolError(f"its input schema is not valid ({problem})") from None
    return spec


def _input_schema(given: dict[str, Any]) -> dict[str, Any]:
    """The schema as providers take it. That loosens it, but the server checks its own input."""
    if is_too_deep(given):
        raise ToolError("its input schema is nested too deeply")
    schema = portable_schema(given)
    for key in schema["properties"]:
        if not re.fullmatch(_ARGUMENT_NAME, key):
            raise ToolError(f"a provider would refuse the name of its argument {one_line(key, 80)}")
    return schema


def _block_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
            return f"[resource {uri}]\n{text}"
        case types.EmbeddedResource(resource=resource):
            return f"[resource {resource.uri} is not text, and is not shown]"
        case types.ResourceLink(uri=uri):
            return f"[link to the resource {uri}]"
        case _:
            size = len(block.data.rstrip("=")) * 3 // 4
            return f"[{block.type} of {size:,} bytes ({block.mime_type}), not shown]"
