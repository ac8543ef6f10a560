"""What a tool is, and helpers for its schema and its output."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from stella.core.calls import ToolResult, ToolSpec
from stella.core.frozen import frozen
from stella.runtime import RunContext
from stella.sandbox import Outcome

Arguments: TypeAlias = Mapping[str, Any]

_MAX_DENIALS_NAMED = 5


@frozen
class Tool:
    """Something that the model can call.

    `run` gets arguments that fit the schema, and may refuse by raising a `StellaError`.
    """

    spec: ToolSpec
    run: Callable[[Arguments, RunContext], ToolResult]


def object_schema(required: list[str], **properties: Mapping[str, object]) -> dict[str, object]:
    # A misspelled key is refused, since ignoring it would do something other than what was asked.
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def sandbox_notes(outcome: Outcome) -> list[str]:
    """What the model should know of a command's denials, and the sandbox's hints."""
    refusals = [
        f"the sandbox refused {denial.call} to {denial.address or 'the network'}"
        for denial in list(dict.fromkeys(outcome.denials))[:_MAX_DENIALS_NAMED]
    ]
    return [*refusals, *outcome.hints]


def with_notes(output: str, notes: Sequence[str]) -> str:
    """The output, followed by each note on a line of its own, in brackets."""
    if not notes:
        return output
    newline = "" if output.endswith("\n") or not output else "\n"
    return output + newline + "\n".join(f"[{note}]" for note in notes)
