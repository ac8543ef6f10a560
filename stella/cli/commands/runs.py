"""stella runs"""

import time

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import dollars
from stella.core.text import one_line
from stella.ledger.history import recent_runs

_TASK_WIDTH = 60


@click.command("runs", cls=StellaCommand, failure_keys=lambda _: {"runs": []})
@click.option(
    "--limit", type=click.IntRange(min=1), default=20, metavar="N", help="How many. Default: 20."
)
@click.pass_obj
def command(invocation: Invocation, limit: int) -> int:
    """List recent runs, the latest first."""
    runs = recent_runs(invocation.workspace(), limit, Progress(invocation))
    if invocation.wants_json:
        listed = [
            {**vars(run), "started_at": time.strftime("%FT%TZ", time.gmtime(run.started_at))}
            for run in runs
        ]
        invocation.document({"runs": listed})
        return 0
    if not runs:
        invocation.stdout.line("No runs yet.")
        return 0
    rows = [("ID", "TIME", "STATUS", "FILES", "LINES", "COST", "TASK")] + [
        (
            str(run.run_id),
            time.strftime("%F %R", time.localtime(run.started_at)),
            one_line(run.status),
            str(run.files),
            f"+{run.lines_added} -{run.lines_removed}",
            dollars(run.cost_usd),
            one_line(run.task, _TASK_WIDTH),
        )
        for run in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    invocation.stdout.line("\n".join([invocation.stdout.paint(heading, "bold"), *lines]))
    return 0
