"""stella bench"""

from functools import partial
from shutil import get_terminal_size

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.streams import Stream
from stella.frontends.bench import format_report, measure

_NARROWEST, _WIDEST = 20, 80


@click.command(
    "bench",
    cls=StellaCommand,
    failure_keys=lambda _: {"launches": [], "left_out": []},
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--samples",
    type=click.IntRange(1, 100_000),
    default=100,
    metavar="N",
    help="Paced launches for each row. Default: 100.",
)
@click.argument("argv", metavar="[-- CMD...]", nargs=-1, type=click.UNPROCESSED)
@click.pass_obj
def command(invocation: Invocation, argv: tuple[str, ...], samples: int) -> int:
    """Time a launch: bare, in each backend, and under other wrappers.

    CMD runs thousands of times in a temporary folder, with and without a sandbox. The default is a
    two-line shell script.
    """

    stderr = invocation.stderr
    try:
        report = measure(argv, samples, partial(_show_progress, stderr, set()))
    finally:
        if stderr.is_terminal:
            stderr.write(f"\r{' ' * 40}\r")
    if invocation.wants_json:
        invocation.document(vars(report))
    else:
        stdout = invocation.stdout
        width = min(max(get_terminal_size().columns, _NARROWEST), _WIDEST)
        stdout.line("\n".join(format_report(report, stdout.paint, width, has_command=bool(argv))))
    return 0


def _show_progress(stderr: Stream, quarters_shown: set[int], share: float) -> None:
    text, quarter = f"stella: timing launches, {share:.0%} done", int(share * 4)
    if stderr.is_terminal:
        stderr.write(f"\r{text}")
    elif quarter not in quarters_shown:
        quarters_shown.add(quarter)
        stderr.line(text)
