"""stella undo"""

import os
from contextlib import closing
from typing import Any

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.streams import confirmed
from stella.cli.views import show_records
from stella.core.errors import StellaError, UsageError
from stella.core.report import records_of
from stella.core.text import counted, one_line
from stella.fs.paths import cache_folder
from stella.ledger.undo import UndoOptions, UndoPlan, UndoRefused
from stella.runtime import Runtime

_MAX_SHOWN = 50
_UNWATCHED = "Files that are not watched, such as ignored ones, are not restored."


def _failure_keys(_message: str) -> dict[str, object]:
    return {"run_id": None, "undone_run_id": None, "files_touched": [], "conflicts": []}


@click.command("undo", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("run", type=click.IntRange(min=0), required=False)
@click.option(
    "--path", "paths", metavar="GLOB", multiple=True, help="Undo only these paths. Repeatable."
)
@click.option("--skip-conflicts", is_flag=True, help="Undo the rest, if some paths cannot be.")
@click.option("--force", is_flag=True, help="Overwrite what has changed since, after saving it.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")
@click.pass_obj
def command(
    invocation: Invocation, /, run: int | None, dry_run: bool, yes: bool, **how: Any
) -> int:
    """Take back all that a run changed. Repeat it to walk back."""
    if not all(how["paths"]):
        raise click.BadParameter("it is empty; give a pattern.", param_hint="'--path'")
    workspace, flags, undo_id = invocation.named_workspace, invocation.flags, None
    try:
        with closing(Runtime(workspace, flags, Progress(invocation))) as runtime:
            plan = runtime.plan_undo(run, UndoOptions(**how, is_confirmed=yes))
            _show(invocation, plan)
            if not (dry_run or yes):
                _ask(invocation)
            if not dry_run:
                summary, plan = runtime.undo(plan)
                undo_id = summary.run_id
    except UndoRefused as refusal:
        return invocation.fail(str(refusal), refusal.exit_code, conflicts=refusal.conflicts)
    if invocation.wants_json:
        records = records_of(plan.changes.values(), "file_tool")
        keys = {"run_id": undo_id, "undone_run_id": plan.run_id, "files_touched": records}
        invocation.document(
            {**keys, "conflicts": plan.skipped, "status": "completed", "reason": None}
        )
    elif not dry_run:
        invocation.stdout.advise(_conclusion(plan, undo_id))
    return 0


def _show(invocation: Invocation, plan: UndoPlan) -> None:
    stream = invocation.stderr if invocation.wants_json else invocation.stdout
    records = records_of(plan.changes.values(), "file_tool")
    listed = [record for record in records if not cache_folder(record.path)]
    show_records(stream, f"To undo run {plan.run_id} ({one_line(plan.task, 60)})", listed)
    cached = len(records) - len(listed)
    rest = [f"{counted(cached, 'file')} in cache folders"] if cached else []
    rest += [counted(plan.folders, "folder")] if plan.folders else []
    if rest:
        stream.line(f"  {'and ' if listed else ''}{', and '.join(rest)}")
    if plan.is_empty:
        stream.line("  nothing" if plan.skipped else "  nothing, since it is back as it was")
    for title, rows in (
        (
            "To move back",
            [f"{x.source} -> {x.target}" for x in plan.restore.renames],
        ),
        ("To skip", [f"{each.path}: {each.reason}" for each in plan.skipped]),
    ):
        if rows:
            more = [f"and {len(rows) - _MAX_SHOWN:,} more"] * (len(rows) > _MAX_SHOWN)
            lines = (f"  {one_line(row)}" for row in [*rows[:_MAX_SHOWN], *more])
            stream.line("\n".join([stream.paint(title, "bold"), *lines]))
    stream.line(stream.paint(_UNWATCHED, "dim"))


def _conclusion(plan: UndoPlan, undo_id: int | None) -> str:
    run = plan.run_id
    redo = "" if plan.is_empty else f" `stella undo {undo_id}` redoes it"
    redo += f", but for {counted(len(plan.unsaved), 'file')}." if plan.unsaved else "." * bool(redo)
    if plan.is_partial and plan.is_empty:
        return f"Nothing more of run {run} could be undone."
    if plan.is_partial:
        return f"Run {run} is partly undone, and `stella undo {run}` tries the rest.{redo}"
    but = "'s files are restored, but see the notes above" if plan.has_caveats else " is undone"
    return f"Run {run}{but}.{redo}"


def _ask(invocation: Invocation) -> None:
    if not os.isatty(0):
        raise UsageError("there is no terminal to ask on; pass --yes to undo this")
    if not confirmed(invocation.stderr, "Undo it?"):
        raise StellaError("nothing was undone")
