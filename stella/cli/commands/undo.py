"""stella undo"""

import os
from contextlib import closing

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import confirmed
from stella.cli.views import show_records
from stella.core.errors import StellaError, UsageError
from stella.core.report import FileRecord, records_of
from stella.core.text import counted, one_line
from stella.fs.paths import cache_folder
from stella.ledger.undo import UndoPlan
from stella.runtime import Runtime

_UNWATCHED = "Files that are not watched, such as ignored ones, are not restored."


def _failure_keys(_message: str) -> dict[str, object]:
    return {"run_id": None, "undone_run_id": None, "files_touched": []}


@click.command("undo", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("run", type=click.IntRange(min=0), required=False)
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
@click.pass_obj
def command(invocation: Invocation, run: int | None, dry_run: bool, yes: bool) -> int:
    """Take back all that a run changed. Repeat it to walk back."""
    workspace, flags = invocation.named_workspace, invocation.flags
    with closing(Runtime(workspace, flags, Progress(invocation))) as runtime:
        plan = runtime.plan_undo(run)
        records = records_of(plan.changes, "file_tool")
        _show(invocation, plan, records)
        if not (dry_run or yes):
            _ask(invocation)
        run_id = None if dry_run else runtime.undo(plan).run_id
    if invocation.wants_json:
        keys = {"run_id": run_id, "undone_run_id": plan.run_id, "files_touched": records}
        invocation.document({**keys, "status": "completed", "reason": None})
    elif not dry_run:
        invocation.stdout.line(f"Run {plan.run_id} is undone. `stella undo {run_id}` redoes it.")
    return 0


def _show(invocation: Invocation, plan: UndoPlan, records: tuple[FileRecord, ...]) -> None:
    stream = invocation.stderr if invocation.wants_json else invocation.stdout
    listed = [record for record in records if not cache_folder(record.path)]
    show_records(stream, f"To undo run {plan.run_id} ({one_line(plan.task, 60)})", listed)
    cached, folders = len(records) - len(listed), len(plan.steps) - len(records)
    rest = [f"{counted(cached, 'file')} in cache folders"] if cached else []
    rest += [counted(folders, "folder")] if folders else []
    if rest:
        stream.line(f"  {'and ' if listed else ''}{', and '.join(rest)}")
    stream.line(stream.paint(_UNWATCHED, "dim"))


def _ask(invocation: Invocation) -> None:
    if not os.isatty(0):
        raise UsageError("there is no terminal to ask on; pass --yes to undo this")
    if not confirmed(invocation.stderr, "Undo it?"):
        raise StellaError("nothing was undone")
