"""stella exec"""

import math
from pathlib import Path
from typing import Any

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import show_ledger
from stella.core.errors import UsageError
from stella.core.text import one_line
from stella.evidence.report import ExecReport
from stella.runtime import TROUBLE, ExecRequest, Execution

_DENIALS_SHOWN = 20
# Checked later, since an earlier file must be removed even if a command made it unreadable.
_OUTPUT = click.Path(path_type=Path, readable=False)


@click.command(
    "exec",
    cls=StellaCommand,
    trouble_code=TROUBLE,
    owns_stdout=True,
    lists_sandbox_options=True,
    has_own_defaults=True,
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
    type=_OUTPUT,
    metavar="FILE",
    help="Let the command connect, and write the policy that allows just those hosts.",
)
@click.option("--report", type=_OUTPUT, metavar="FILE", help="Write what happened, as JSON.")
@click.option(
    "--summary",
    type=_OUTPUT,
    metavar="FILE",
    help="Append the same as Markdown, as to $GITHUB_STEP_SUMMARY.",
)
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
def command(invocation: Invocation, /, **flags: Any) -> int:
    """Run any command with the network denied, or limited to some hosts."""
    request = ExecRequest(**flags)
    if request.timeout is not None and math.isnan(request.timeout):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="'--timeout'")
    progress = Progress(invocation)
    try:
        execution = Execution(
            request, invocation.named_workspace, invocation.flags, progress, invocation.warm
        )
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    result = execution.run()
    if result.denials or result.violations:
        show_refusals(invocation, result, is_learning=bool(request.learn))
    if not result.guarantees:
        invocation.say(f"the command ran with no guarantee on the {result.backend} backend")
    if result.timed_out:
        invocation.say("the command timed out, and was ended")
    show_ledger(invocation.stderr, (), result.shell_changes)
    if undo := result.undo_run_id:
        invocation.stderr.advise(f"It failed, so an undo followed. `stella files {undo}` lists it.")
    return result.exit_code


def show_refusals(invocation: Invocation, result: ExecReport, *, is_learning: bool) -> None:
    # Most commands have none, and do not pay for loading these.
    from stella.config.hosts import entry_to_expect
    from stella.evidence.assessment import each_denial_once

    # The others were shown with the learned policy, as expected.
    refused = (each for each in result.denials if not (is_learning and entry_to_expect(each)))
    denials, violations = each_denial_once(refused, result.violations)
    for denial in denials[:_DENIALS_SHOWN]:
        invocation.say(one_line(f"denied {denial}"))
    if len(denials) > _DENIALS_SHOWN:
        invocation.say(f"and {len(denials) - _DENIALS_SHOWN} more denials; --report lists them")
    for violation in violations:
        invocation.say(one_line(f"{violation.rule} violation: {violation.detail}"))
