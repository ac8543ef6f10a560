"""stella demo"""

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import show_ledger
from stella.frontends.demo import DemoFinding, DemoHeading, run_demo


@click.command("demo", cls=StellaCommand, failure_keys=lambda _: {"findings": []})
@click.pass_obj
def command(invocation: Invocation) -> int:
    """Show what Stella does, with no key and no network."""
    # With JSON on stdout, the narration goes to stderr, as progress does.
    output = invocation.stderr if invocation.wants_json else invocation.stdout
    progress = Progress(invocation, narrate=True)
    progress.steps = output
    findings: list[str] = []
    for item in run_demo(progress, invocation.flags.get("sandbox_backend")):
        if isinstance(item, DemoHeading):
            output.line("\n" * bool(findings) + output.paint(item, "bold"))
        elif isinstance(item, DemoFinding):
            findings.append(item)
            output.line(output.paint(f"=> {item}", "green"))
        else:
            show_ledger(output, item.files_touched, item.shell_changes)
    if invocation.wants_json:
        invocation.document({"status": "completed", "reason": None, "findings": findings})
    return 0
