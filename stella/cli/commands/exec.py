"""stella exec"""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.jsonform import dumps
from stella.cli.progress import Progress
from stella.cli.views import show_ledger
from stella.config.loading import POLICY_VARIABLE
from stella.config.locations import current_folder
from stella.config.settings import SandboxSettings
from stella.core.errors import StellaError, UsageError
from stella.core.log import suppress
from stella.core.report import Denial
from stella.core.text import one_line
from stella.ledger import require_tracking
from stella.policy import NetworkPolicy
from stella.runtime import ExecReport, Runtime
from stella.sandbox import Command

if TYPE_CHECKING:
    from stella.cli.output_file import OutputFile
    from stella.config.learning import PolicyDocument

_DENIALS_SHOWN = 20
_TROUBLE = 125
# A command could not be executed, or was not found. A shell exits with these too.
_NOT_STARTED = (126, 127)
_LEARNED_WIDTH = 400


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
@click.option(
    "--learn",
    type=click.Path(path_type=Path),
    help="Let the command connect, and write the policy that allows just those hosts.",
)
@click.option("--report", type=click.Path(path_type=Path), help="Write what happened, as JSON.")
@click.option("--undo-on-failure", is_flag=True, help="If it fails or breaks a rule, undo it.")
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
    learn: Path | None,
    report: Path | None,
    undo_on_failure: bool,
) -> int:
    """Run any command with the network denied, or limited to some hosts."""
    if timeout is not None and math.isnan(timeout):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="'--timeout'")
    policy = invocation.flags.get("policy") or os.environ.get(POLICY_VARIABLE)
    report_file = report and _report_file(report, {"--learn": learn, "--policy": policy})
    try:
        learning = learn and _policy_file(learn)
        workspace, flags = invocation.named_workspace, invocation.flags
        with closing(
            Runtime(workspace, flags, Progress(invocation), has_one_command=True)
        ) as runtime:
            settings = runtime.settings.sandbox
            network = _network_policy(settings, allow_network, is_learning=bool(learn))
            launch = Command(argv, current_folder(), timeout, passthrough=True, network=network)
            if undo_on_failure:
                require_tracking("--undo-on-failure", runtime.settings.ledger)
            result = runtime.execute(launch)
            if undo_on_failure and result.exit_code and result.run_id:
                result = replace(result, undo_run_id=runtime.undo_failed_run(result.run_id))
    except StellaError:
        if report_file:
            with suppress(StellaError):
                # After a failure of Stella's own, the report has every key and claims nothing.
                _write_report(report_file, ExecReport(None, _TROUBLE))
        raise
    try:
        if learning:
            _finish_learning(invocation, *learning, result, settings, runtime.root)
        else:
            _print_summary(invocation, result, result.denials)
    except StellaError:
        result = replace(result, exit_code=_TROUBLE)
        raise
    finally:
        if report_file:
            _write_report(report_file, result)
    return result.exit_code


def _report_file(path: Path, others: Mapping[str, Path | str | None]) -> "OutputFile":
    """Remove an earlier report, which must not pass for this one however Stella ends."""
    # Here and below, so that a command that writes no file does not pay for loading it.
    from stella.cli.output_file import OutputFile, is_same_file

    for flag, other in others.items():
        if other and is_same_file(path, Path(other)):
            raise click.UsageError(f"--report and {flag} name the same file; give each its own.")
    return OutputFile(path, "the report", remove_earlier=True)


def _policy_file(path: Path) -> "tuple[OutputFile, PolicyDocument]":
    """Read before the command runs, so that it cannot plant a setting there."""
    # These need tomlkit and `ipaddress`, which would slow the start of every other `stella exec`.
    from stella.cli.output_file import OutputFile
    from stella.config.learning import PolicyDocument

    file = OutputFile(path, "the policy", remove_earlier=False)
    return file, PolicyDocument(file.path, file.read_earlier())


def _network_policy(
    settings: SandboxSettings, allow_network: bool, *, is_learning: bool
) -> NetworkPolicy:
    if not allow_network:
        return NetworkPolicy.LEARN if is_learning else NetworkPolicy.LISTED
    if is_learning:
        raise UsageError(
            "--learn and --allow-network do not go together, since connections are not recorded "
            "on an open network; --learn alone lets the command connect"
        )
    for flag, key in (("--allow-host", "allow_hosts"), ("--allow-socket", "allow_sockets")):
        if getattr(settings, key):
            raise UsageError(
                f"--allow-network opens everything, so it would void the list in {flag} or "
                f"[sandbox] {key}; drop one of the two"
            )
    return NetworkPolicy.ALLOW


def _write_report(file: "OutputFile", report: ExecReport) -> None:
    file.write(f"{dumps(report)}\n".encode())


def _finish_learning(
    invocation: Invocation,
    file: "OutputFile",
    document: "PolicyDocument",
    result: ExecReport,
    settings: SandboxSettings,
    root: Path,
) -> None:
    from stella.config.hosts import entry_to_expect
    from stella.config.learning import LearnedPolicy

    # The others are shown below, as expected.
    _print_summary(invocation, result, (x for x in result.denials if not entry_to_expect(x)))
    if result.exit_code in _NOT_STARTED:
        why = f"exit code {result.exit_code} means that a command could not start"
        invocation.say(f"did not write {one_line(str(file.path))}, since {why}")
        return
    learned = LearnedPolicy.of(result.connections, result.denials, settings)
    file.write(document.updated(learned, root))
    lists = [
        f"{key}: {', '.join(entries)}" for key, entries in learned._asdict().items() if entries
    ]
    what = one_line("; ".join(lists), _LEARNED_WIDTH) or "no host is allowed"
    invocation.say(
        f"wrote {one_line(str(file.path))} ({what}); review it, and use it with --policy"
    )


def _print_summary(invocation: Invocation, result: ExecReport, refused: Iterable[Denial]) -> None:
    denials = Counter(refused)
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
    if undo := result.undo_run_id:
        invocation.stderr.advise(f"It failed, so an undo followed. `stella files {undo}` lists it.")
