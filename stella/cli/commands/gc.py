"""stella gc"""

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.config.loading import load_settings
from stella.core.text import numbered, readable_size
from stella.ledger.gc import GcReport, collect


@click.command("gc", cls=StellaCommand, failure_keys=lambda _: vars(GcReport()))
@click.option(
    "--keep",
    metavar="RUNS",
    type=click.IntRange(min=0),
    help="Keep undo for only this many of the latest runs that changed something.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.pass_obj
def command(invocation: Invocation, keep: int | None, dry_run: bool) -> int:
    """Shrink the store: drop what no run needs, and compress history."""
    store, progress = invocation.store(), Progress(invocation)
    settings = load_settings(store.root, invocation.flags, progress).ledger
    report = collect(store, settings, progress, keep=keep, dry_run=dry_run)
    if invocation.wants_json:
        invocation.document({**vars(report), "status": "completed", "reason": None})
        return 0
    went, could = ("would go", "could") if dry_run else ("went", "can")
    sizes = report.bytes_before, report.bytes_after, report.tree_bytes, report.history_bytes
    before, after, tree, history = map(readable_size, sizes)
    invocation.stdout.line(
        f"The store {went} from {before} to {after}{' or less' if dry_run else ''}: {tree} for the "
        f"present tree, and {history} of history."
    )
    if report.lost_runs:
        invocation.stdout.line(f"{numbered('Run', report.lost_runs)} {could} no longer be undone.")
    return 0
