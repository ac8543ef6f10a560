"""stella demo"""

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.progress import Progress
from stella.cli.views import show_ledger
from stella.frontends.demo import Finding, Heading, tour


@click.command("demo", cls=StellaCommand, failure_keys=lambda _: {"findings": []})
@click.pass_obj
def command(invocation: Invocation) -> int:
    """Show what Stella does, with no key and no network."""

    # With JSON on stdout, the story is progress.
    story = invocation.stderr if invocation.wants_json else invocation.stdout
    progress = Progress(invocation, narrate=True)
    progress.steps = story
    findings: list[str] = []
    for scene in tour(progress, invocation.flags.get("sandbox_backend")):
        if isinstance(scene, Heading):
            story.line("\n" * bool(findings) + story.paint(scene.text, "bold"))
        elif isinstance(scene, Finding):
            findings.append(scene.text)
            story.line(story.paint(f"=> {scene.text}", "green"))
        else:
            show_ledger(story, scene.files_touched, scene.shell_changes)
    if invocation.wants_json:
        invocation.document({"status": "completed", "reason": None, "findings": findings})
    return 0
