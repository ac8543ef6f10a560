"""What a tool is, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from stella.core.calls import ToolResult, ToolSpec
from stella.core.frozen import frozen
from stella.runtime import RunContext
from stella.sandbox import Outcome

Arguments: TypeAlias = Mapping[str, Any]


@frozen
class Tool:
    """`run` gets arguments that fit the schema, and may refuse by raising a `StellaError`."""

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


_DENIALS_NAMED = 5


def sandbox_notes(outcome: Outcome) -> list[str]:
    refusals = [
        f"the sandbox refused {denial.call} to {denial.address or 'the network'}"
        for denial in list(dict.fromkeys(outcome.denials))[:_DENIALS_NAMED]
    ]
    return [*refusals, *outcome.hints]


def with_notes(output: str, notes: Sequence[str]) -> str:
    if not notes:
        return output
    gap = "" if output.endswith("\n") or not output else "\n"
    return output + gap + "\n".join(f"[{note}]" for note in notes)
