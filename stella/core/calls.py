"""A tool as the model sees it, a call to one, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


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
    """The result of a call. A refusal is a result too, with the reason as its output."""

    ok: bool
    output: str


def subject_of(given: object) -> str:
    """The argument that best tells a person what a call is about."""
    if isinstance(given, Mapping):
        for key in ("command", "pattern", "path", "glob"):
            if isinstance(value := given.get(key), str):
                return value
    return ""
