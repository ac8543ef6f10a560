"""stella run"""

from typing import TYPE_CHECKING

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.streams import argument_or_stdin
from stella.cli.views import dollars, show_ledger

if TYPE_CHECKING:
    from stella.core.summary import Summary

SCHEMA_VERSION = 1
_EXIT_CODES = {"completed": 0, "verification_failed": 1, "error": 1, "aborted": 3}


def _keys(summary: "Summary") -> dict[str, object]:
    return {"schema_version": SCHEMA_VERSION, **vars(summary)}


def _failure_keys(message: str) -> dict[str, object]:
    from stella.core.events import Failure
    from stella.core.summary import Summary

    return _keys(Summary(None, "error", events=(Failure(message),)))


@click.command("run", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("task")
@click.option("--no-pipeline", is_flag=True, help="Run the step loop alone.")
@click.pass_obj
def command(invocation: Invocation, task: str, no_pipeline: bool) -> int:
    """Have the model do a task. `-` reads the task from stdin."""
    from stella.core.summary import RunInterrupted
    from stella.session import Session

    progress = invocation.progress(narrate=True)
    with Session(invocation.named_workspace, _listener=progress, **invocation.flags) as session:
        try:
            summary = session.run(argument_or_stdin(task), pipeline=not no_pipeline)
            code = _EXIT_CODES[summary.status]
        except RunInterrupted as stop:
            summary, code = stop.summary, stop.exit_code
    progress.end_line()
    if summary.reason:
        invocation.say(summary.reason)
    if invocation.wants_json:
        invocation.document(_keys(summary))
    else:
        stdout = invocation.stdout
        stdout.line()
        show_ledger(stdout, summary.files_touched, summary.shell_changes)
        closing = f"Run {summary.run_id}: {summary.status}, cost {dollars(summary.cost_usd)}"
        stdout.line(stdout.paint(closing, "dim"))
    return code
