"""stella runs"""

import time

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import dollars
from stella.core.text import one_line
from stella.ledger.history import PastRun, recent_runs

_TASK_WIDTH = 60


@click.command("runs", cls=StellaCommand, failure_keys=lambda _: {"runs": []})
@click.option(
    "--limit", type=click.IntRange(min=1), default=20, metavar="N", help="How many. Default: 20."
)
@click.pass_obj
def command(invocation: Invocation, limit: int) -> int:
    """List recent runs, the latest first."""
    runs = recent_runs(invocation.store(), limit, Progress(invocation))
    if invocation.wants_json:
        invocation.document({"runs": [_keys(run) for run in runs]})
        return 0
    if not runs:
        invocation.stdout.line("No runs yet.")
        return 0
    rows = [("ID", "TIME", "STATUS", "FILES", "LINES", "COST", "UNDO", "TASK")] + [
        (
            str(run.run_id),
            time.strftime("%F %R", time.localtime(run.started_at)),
            _status(run),
            str(run.files),
            f"+{run.lines_added} -{run.lines_removed}{'' if run.counted else ' or more'}",
            dollars(run.cost_usd),
            run.undo or "-",
            one_line(run.task, _TASK_WIDTH),
        )
        for run in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    invocation.stdout.line("\n".join([invocation.stdout.paint(heading, "bold"), *lines]))
    return 0


def _keys(run: PastRun) -> dict[str, object]:
    keys = {**vars(run), "started_at": time.strftime("%FT%TZ", time.gmtime(run.started_at))}
    if run.counted:
        del keys["counted"]
    return keys


def _status(run: PastRun) -> str:
    doubts = ["recovered"] * run.recovered + ["overlapped"] * bool(run.overlapped)
    return ", ".join([one_line(run.status), *doubts])
