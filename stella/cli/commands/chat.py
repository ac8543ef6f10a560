"""stella chat"""

import os

import click

from stella.cli.invocation import Invocation, StellaCommand
from stella.cli.views import dollars, show_ledger
from stella.core.errors import UsageError
from stella.core.events import Usage
from stella.core.report import cost_of, records_of


def has_terminal() -> bool:
    # Textual draws on stderr.
    return all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM") != "dumb"


@click.command("chat", cls=StellaCommand)
@click.option("--continue", "resume", is_flag=True, help="Go on from the last chat.")
@click.option("--resume", "picks", is_flag=True, help="Choose a conversation to go on from.")
@click.pass_obj
def command(invocation: Invocation, resume: bool, picks: bool) -> int:
    """Chat, and watch what changes. `stella` alone does the same."""
    if resume and picks:
        raise UsageError("--continue takes the last chat and --resume asks which; give only one")
    if invocation.wants_json or not has_terminal():
        raise UsageError("the chat needs a terminal, and prints no JSON; use `stella run TASK`")
    return start(invocation, resume=resume, picks=picks)


def start(invocation: Invocation, *, resume: bool, picks: bool = False) -> int:
    # Textual is slow to import, and `stella --help` loads every command's module.
    from stella.frontends.tui import chat

    events = chat(invocation.named_workspace, invocation.flags, resume=resume, picks=picks)
    # The chat's screen is gone by now, so what it changed is left in the scrollback.
    stdout = invocation.stdout
    if events:
        show_ledger(stdout, records_of(events, "file_tool"), records_of(events, "shell"))
    # A chat of only `!` commands has no conversation to go on from.
    if any(isinstance(event, Usage) for event in events):
        closing = f"Cost {dollars(cost_of(events))}. `stella chat --continue` goes on from here."
        stdout.advise(stdout.paint(closing, "dim"))
    return 0
