"""stella exec"""

import math
import os
from collections import Counter
from contextlib import closing
from pathlib import Path

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.jsonform import dumps
from stella.cli.progress import Progress
from stella.cli.views import show_ledger
from stella.config.locations import current_folder
from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.core.text import one_line
from stella.fs.files import AtomicReplace
from stella.policy import NetworkPolicy
from stella.runtime import ExecReport, Runtime
from stella.sandbox import Command

_DENIALS_SHOWN = 20
_TROUBLE = 125
_OWN_STREAMS = {"stdout": 1, "1": 1, "stderr": 2, "2": 2}


@click.command(
    "exec",
    cls=StellaCommand,
    trouble_code=_TROUBLE,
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
@click.argument(
    "argv",
    metavar="-- CMD...",
    nargs=-1,
    required=True,
    type=click.UNPROCESSED,
    shell_complete=click.Path().shell_complete,
)
@click.pass_obj
def command(
    invocation: Invocation,
    argv: tuple[str, ...],
    timeout: float | None,
    allow_network: bool,
    report: Path | None,
) -> int:
    """Run any command with the network denied."""
    if timeout is not None and math.isnan(timeout):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="'--timeout'")
    report = report and _clear_report(report)
    try:
        network = NetworkPolicy.ALLOW if allow_network else NetworkPolicy.DENY
        workspace, flags = invocation.named_workspace, invocation.flags
        with closing(
            Runtime(workspace, flags, Progress(invocation), has_one_command=True)
        ) as runtime:
            launch = Command(argv, current_folder(), timeout, passthrough=True, network=network)
            result = runtime.execute(launch)
    except StellaError:
        if report:
            with suppress(StellaError):
                # After a failure of Stella's own, the report has every key and claims nothing.
                _write_report(report, ExecReport(None, _TROUBLE))
        raise
    _print_summary(invocation, result)
    if report:
        _write_report(report, result)
    return result.exit_code


def _print_summary(invocation: Invocation, result: ExecReport) -> None:
    denials = Counter(result.denials)
    for denial, count in list(denials.items())[:_DENIALS_SHOWN]:
        times = f" ({count} times)" if count > 1 else ""
        invocation.say(one_line(f"denied {denial.describe_with_program()}{times}"))
    if len(denials) > _DENIALS_SHOWN:
        invocation.say(f"and {len(denials) - _DENIALS_SHOWN} more denials; --report lists them")
    for violation in result.violations:
        invocation.say(one_line(f"{violation.rule} violation: {violation.detail}"))
    if not result.guarantees:
        invocation.say(f"the command ran with no guarantee on the {result.backend} backend")
    if result.timed_out:
        invocation.say("the command timed out, and was ended")
    show_ledger(invocation.stderr, (), result.shell_changes)


def _clear_report(path: Path) -> Path:
    """Remove an earlier report, which must not pass for this one however Stella ends."""
    try:
        # Resolved now, so that a link that the command plants cannot steer Stella's own write.
        path = Path(os.path.realpath(path.parent), path.name)
        if not _is_stream(path):
            path.unlink(missing_ok=True)
            # Fail before the command runs. `os.access` would not see an outer sandbox's rules.
            with _replacement(next(filter(Path.exists, path.parents)) / path.name) as trial:
                trial.write([])
    except OSError as error:
        raise _unwritable(path, error) from None
    return path


def _write_report(path: Path, report: ExecReport) -> None:
    if Path(os.path.realpath(path.parent)) != path.parent:
        raise StellaError(f"{path.parent} became a symlink, so the report was not written")
    data = f"{dumps(report)}\n".encode()
    try:
        if _is_stream(path):
            # Opened anew, a log file would have a position of its own, and be written over.
            fd = _OWN_STREAMS.get(path.name)
            with open(fd, "wb", closefd=False) if fd else open(path, "ab") as stream:
                stream.write(data)
        else:
            # Replaced, since the command may have left a link there.
            path.parent.mkdir(parents=True, exist_ok=True)
            with _replacement(path) as replacement:
                replacement.write([data])
                replacement.commit()
    except OSError as error:
        raise _unwritable(path, error) from None


def _replacement(path: Path) -> AtomicReplace:
    return AtomicReplace(path, path.with_name(f".stella-{os.urandom(8).hex()}.tmp"))


def _is_stream(path: Path) -> bool:
    return str(path.parent) in ("/dev", os.path.realpath("/dev/fd"))


def _unwritable(path: Path, error: OSError) -> StellaError:
    return StellaError(f"cannot write the report to {path}: {error.strerror}; name another place")
