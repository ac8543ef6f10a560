"""stella run"""

import sys
from typing import Any

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import Stream, argument_or_stdin
from stella.cli.views import dollars, show_ledger
from stella.core.events import Failure
from stella.core.limits import MAX_TASK_BYTES
from stella.core.report import RunInterrupted, Summary
from stella.core.text import counted, printable
from stella.ledger import require_tracking
from stella.session import Session

SCHEMA_VERSION = 1
_EXIT_CODES = {"completed": 0, "verification_failed": 1, "error": 1, "aborted": 3}
_KEYS = (
    "run_id",
    "status",
    "text",
    "cost_usd",
    "reason",
    "model",
    "events",
    "sandbox",
    "violations",
)
_LOOP_KEYS = ("files_touched", "shell_changes")
_PIPELINE_KEYS = ("task_class", "verdict", "revisions", "candidates_run")


def _keys(summary: Summary, pipeline: bool) -> dict[str, object]:
    names = _KEYS + (_PIPELINE_KEYS if pipeline else _LOOP_KEYS)
    return {"schema_version": SCHEMA_VERSION, **{name: getattr(summary, name) for name in names}}


def _failure_keys(message: str) -> dict[str, object]:
    # The parser may have given up before it reached this flag.
    pipeline = "--no-pipeline" not in sys.argv
    return _keys(Summary(None, "error", events=(Failure(message),)), pipeline)


@click.command("run", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("task")
@click.option("--no-pipeline", is_flag=True, help="Run the step loop alone.")
@click.option("--test-command", metavar="CMD", help="Run this before and after the change.")
@click.option(
    "--candidates",
    metavar="N",
    type=click.IntRange(min=1),
    default=1,
    help="Make up to N attempts, and keep the first that passes.",
)
@click.option("--continue", "resume", is_flag=True, help="Go on from the last conversation.")
@click.option(
    "--record",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Save the model's replies as a replay file.",
)
@click.option("--undo-on-failure", is_flag=True, help="If the run does not complete, undo it.")
@click.pass_obj
def command(
    invocation: Invocation, /, task: str, no_pipeline: bool, undo_on_failure: bool, **flags: Any
) -> int:
    """Have the model do a task, and check its work. `-` reads the task from stdin."""
    pipeline = not no_pipeline
    progress, undo_run_id = Progress(invocation, narrate=True), None
    with Session(
        invocation.named_workspace, on_event=progress, defer_servers=True, **invocation.flags
    ) as session:
        if undo_on_failure:
            require_tracking("--undo-on-failure", session.settings.ledger)
        try:
            summary = session.run(
                argument_or_stdin(task, MAX_TASK_BYTES), pipeline=pipeline, **flags
            )
            code = _EXIT_CODES[summary.status]
        except RunInterrupted as stop:
            summary, code = stop.summary, stop.exit_code
        else:
            if undo_on_failure and code and summary.run_id:
                undo_run_id = session.undo_failed_run(summary.run_id)
    progress.end_line()
    # A failed verdict has been shown already.
    if summary.reason and summary.status != "verification_failed":
        invocation.say(summary.reason)
    if invocation.wants_json:
        undone = {"undo_run_id": undo_run_id} if undo_on_failure else {}
        invocation.document({**_keys(summary, pipeline), **undone})
    else:
        _show(invocation.stdout, summary, undo_run_id)
    return code


def _show(stdout: Stream, summary: Summary, undo_run_id: int | None) -> None:
    stdout.line()
    if verdict := summary.verdict:
        word, colour = ("Passed", "green") if verdict.passed else ("Not passed", "red")
        by = "" if verdict.deterministic else " (judged by the model)"
        stdout.line(f"{stdout.paint(word, colour)}{by}: {printable(verdict.summary)}")
    show_ledger(stdout, summary.files_touched, summary.shell_changes)
    facts = [summary.status.replace("_", " ")]
    facts += [counted(summary.candidates_run, "candidate")] if summary.candidates_run > 1 else []
    facts += [counted(summary.revisions, "revision")] if summary.revisions else []
    facts += [f"taken back by run {undo_run_id}"] if undo_run_id else []
    closing = f"Run {summary.run_id}: {', '.join(facts)}, cost {dollars(summary.cost_usd)}"
    stdout.line(stdout.paint(closing, "dim"))
