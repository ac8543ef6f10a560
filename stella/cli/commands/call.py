"""stella call"""

import json
from typing import Any, NoReturn

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import argument_or_stdin
from stella.core.calls import for_screen
from stella.core.errors import UsageError
from stella.core.limits import MAX_INPUT_DEPTH
from stella.core.report import NOTHING_LAUNCHED
from stella.core.text import printable
from stella.session import Session


def _failure_keys(message: str) -> dict[str, object]:
    lists = dict.fromkeys(("files_touched", "shell_changes", "violations"), ())
    nulls = dict.fromkeys(("for_model", "run_id"))
    return {"ok": False, "output": message, **nulls, "sandbox": NOTHING_LAUNCHED, **lists}


@click.command("call", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.pass_obj
def command(invocation: Invocation, tool: str, arguments: str) -> int:
    """Call one tool as the model would. `-` reads the JSON from stdin."""
    # JSON in another encoding would match nothing, or put its bytes into a UTF-8 file.
    given = _parse(argument_or_stdin(arguments, errors="strict"))
    progress = Progress(invocation)
    with Session(
        invocation.named_workspace,
        on_event=progress,
        defer_servers=True,
        _warm=invocation.warm,
        **invocation.flags,
    ) as session:
        result = session.call(tool, given)
        summary = session.end_turn()
    assert summary is not None
    ok = summary.status == "completed"
    if invocation.wants_json:
        shared = ("run_id", "files_touched", "shell_changes", "sandbox", "violations")
        keys = {name: getattr(summary, name) for name in shared}
        invocation.document(
            {"ok": ok, "output": result.output, "for_model": result.for_model, **keys}
        )
    else:
        stream = invocation.stdout if result.ok else invocation.stderr
        shown = for_screen(tool, result.output) if stream.is_terminal else result.output
        stream.line(printable(shown).removesuffix("\n"))
    if summary.reason and (result.ok or summary.violations) and not ok:
        invocation.say(summary.reason)
    return 0 if ok else 1


def _parse(text: str) -> dict[str, Any]:
    example = """such as '{"path": "README.md"}'"""
    try:
        # Not strict, so that a real newline inside a string is taken as one.
        given = json.loads(text, strict=False, parse_constant=_refuse_constant)
    except RecursionError:
        raise UsageError(
            f"the input is past the limit of {MAX_INPUT_DEPTH} levels of nesting; flatten it"
        ) from None
    except ValueError as error:
        raise UsageError(
            f"the input is not valid JSON: {error}; give an object, {example}"
        ) from None
    if not isinstance(given, dict):
        raise UsageError(f"the input must be a JSON object, {example}")
    return given


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
