"""stella files"""

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import show_ledger, show_patch
from stella.ledger.history import files_of, patch_of


def _failure_keys(_message: str) -> dict[str, object]:
    return {"run_id": None, "files_touched": [], "shell_changes": []}


@click.command("files", cls=StellaCommand, failure_keys=_failure_keys)
@click.argument("run", type=click.IntRange(min=0), required=False)
@click.option("--diff", is_flag=True, help="Print a patch that `git apply` takes.")
@click.pass_obj
def command(invocation: Invocation, run: int | None, diff: bool) -> int:
    """Show what a run touched. Default: the latest run."""
    workspace, progress = invocation.workspace(), Progress(invocation)
    ledger = files_of(workspace, run, progress)
    patch = patch_of(workspace, ledger.run_id, progress)
    if invocation.wants_json:
        extra = {"patch": b"".join(patch).decode(errors="surrogateescape")} if diff else {}
        invocation.document({**vars(ledger), **extra})
    elif diff:
        for part in patch:
            show_patch(invocation.stdout, part)
    elif ledger.files_touched or ledger.shell_changes:
        show_ledger(invocation.stdout, ledger.files_touched, ledger.shell_changes, in_full=True)
    else:
        invocation.stdout.line(f"Run {ledger.run_id} touched no files.")
    return 0
