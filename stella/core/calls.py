"""A tool as the model sees it, a call to one, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stella.core.limits import MAX_INPUT_DEPTH
from stella.core.text import plain_output

# Starts the name of every tool of an MCP server.
MCP_TOOL_PREFIX = "mcp__"
_SCALARS = frozenset((str, int, float, bool))


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    input_schema: Mapping[str, Any]
    read_only: bool = False


@dataclass(frozen=True)
class ToolCall:
    """A request to run a tool. `input` is whatever was sent: the toolbox validates it."""

    name: str
    input: Any
    id: str = ""
    # Why the arguments were not valid JSON. `input` then holds their raw text.
    malformed: str | None = None


@dataclass(frozen=True)
class ToolResult:
    """The result of a call. A refusal is a result too, with the reason as its output.

    Scripts parse `output`, so it keeps its form. A model gets `for_model` instead, if there is one.
    """

    ok: bool
    output: str
    for_model: str | None = field(default=None, compare=False, repr=False)
    # The user said no, so the tool did not run.
    not_allowed: bool = field(default=False, compare=False, repr=False)

    def as_seen_by_model(self) -> "ToolResult":
        return self if self.for_model is None else ToolResult(self.ok, self.for_model)


def subject_of(given: object) -> str:
    """The argument that best tells a person what a call is about."""
    if isinstance(given, Mapping):
        for key in ("command", "pattern", "path", "glob"):
            if isinstance(value := given.get(key), str):
                return value
    return ""


def for_screen(tool: str, output: str) -> str:
    """A tool's output without escape codes, unless they are part of a file that it shows."""
    return output if tool in ("read_file", "search") else plain_output(output)


def is_too_deep(value: object) -> bool:
    """Whether a JSON value is nested past the documented limit."""
    if is_flat(value):
        return False
    level: list[object] = [value]
    for _ in range(MAX_INPUT_DEPTH + 1):
        # By identity, so that a Python caller's cycles cannot multiply.
        containers = {id(each): each for each in level if isinstance(each, Mapping | list | tuple)}
        if not containers:
            return False
        level = [
            item
            for container in containers.values()
            for item in (container.values() if isinstance(container, Mapping) else container)
        ]
    return True


def is_flat(value: object) -> bool:
    """Whether this is an object of scalars, as nearly every input is."""
    return type(value) is dict and _SCALARS.issuperset(map(type, value.values()))
