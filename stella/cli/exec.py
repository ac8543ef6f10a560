"""stella exec"""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.views import show_ledger
from stella.core.errors import StellaError
from stella.core.text import one_line

if TYPE_CHECKING:
    from stella.tools.execute import Execution

_DENIALS_SHOWN = 20


@click.command(
    "exec",
    cls=StellaCommand,
    trouble_code=125,
    owns_stdout=True,
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, max=1e9, min_open=True),
    metavar="SECONDS",
    help="End the command and all that it started, and exit 124.",
)
@click.option("--allow-network", is_flag=True, help="Keep every guarantee but the network's.")
@click.option("--report", type=click.Path(path_type=Path), help="Write what happened, as JSON.")
@click.argument("argv", metavar="-- CMD...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def command(
    invocation: Invocation,
    argv: tuple[str, ...],
    timeout: float | None,
    allow_network: bool,
    report: Path | None,
) -> int:
    """Run any command with the network denied."""
    from stella.core.loading import load_settings
    from stella.sandbox import Command
    from stella.tools.execute import execute

    workspace, progress = invocation.workspace(), invocation.progress()
    settings = load_settings(workspace.root, invocation.flags, progress)
    launch = Command(argv, Path.cwd(), timeout, passthrough=True, allow_network=allow_network)
    # Resolved first, so that a link that the command plants cannot steer Stella's own write.
    report = report and Path(os.path.realpath(report.parent), report.name)
    execution = execute(workspace, settings, launch, progress)
    _sum_up(invocation, execution)
    if report:
        _write_report(report, execution)
    return execution.exit_code


def _sum_up(invocation: Invocation, execution: "Execution") -> None:
    denials = Counter(execution.denials)
    for denial, count in list(denials.items())[:_DENIALS_SHOWN]:
        what = f"{denial.call} to {denial.address or 'the network'}"
        times = f" ({count} times)" if count > 1 else ""
        invocation.say(one_line(f"denied {what} by {denial.program or 'a program'}{times}"))
    if len(denials) > _DENIALS_SHOWN:
        invocation.say(f"and {len(denials) - _DENIALS_SHOWN} more denials; --report lists them")
    for violation in execution.violations:
        invocation.say(one_line(f"{violation.rule} violation: {violation.detail}"))
    if execution.timed_out:
        invocation.say("the command timed out, and was ended")
    show_ledger(invocation.stderr, (), execution.shell_changes)


def _write_report(path: Path, execution: "Execution") -> None:
    from stella.cli.jsonform import dumps

    text = dumps(execution) + "\n"
    try:
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise StellaError(f"{path.parent} became a symlink, so the report was not written")
        # Such as /dev/stderr. Anything else is replaced, and never written through.
        if str(path.parent) in ("/dev", os.path.realpath("/dev/fd")):
            with path.open("a") as stream:
                stream.write(text)
            return
        with suppress(FileNotFoundError):
            path.unlink()
        with path.open("x") as file:
            file.write(text)
    except OSError as error:
        raise StellaError(f"cannot write the report to {path}: {error.strerror}") from None
