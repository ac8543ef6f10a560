"""What follows a command's output, so that the model knows how the command ended."""

from collections.abc import Sequence

from stella.sandbox import Outcome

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
