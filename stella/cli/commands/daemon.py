"""`stella daemon`: start, stop or ask about the workspace's resident process."""

import math
import os
from dataclasses import replace

import click

from stella.cli import main
from stella.cli.invocation import Invocation, StellaCommand, global_options
from stella.core.text import counted, one_line
from stella.frontends import daemon

_IDLE_S = 1800


def _failure_keys(_message: str) -> dict[str, object]:
    return {**vars(daemon.DaemonStatus("")), "workspace": None}


@click.group("daemon", params=global_options(hidden=True), no_args_is_help=False)
def command() -> None:
    """Keep a process warm for this workspace, so that exec and call are quick."""


@command.command("start", cls=StellaCommand, failure_keys=_failure_keys)
@click.option(
    "--idle-timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=_IDLE_S,
    metavar="SECONDS",
    help=f"Leave after this long with no call. Default: {_IDLE_S}.",
)
@click.pass_obj
def start(invocation: Invocation, idle_timeout: float) -> int:
    """Start the daemon, unless it is running. Each call brings its own settings."""
    if math.isnan(idle_timeout):
        raise click.BadParameter("nan is not a number of seconds.", param_hint="'--idle-timeout'")
    if invocation.flags:
        invocation.say("the daemon takes its settings from each call, so give those flags there")
    root = invocation.workspace()
    is_new = daemon.start(root, idle_timeout, main)
    _show(invocation, daemon.status(root), "started" if is_new else "was already running")
    return 0


@command.command("stop", cls=StellaCommand, failure_keys=_failure_keys)
@click.pass_obj
def stop(invocation: Invocation) -> int:
    """Stop the daemon. A command that it is running gets SIGTERM, and is recorded."""
    root = invocation.workspace()
    _show(invocation, replace(daemon.DaemonStatus(str(root)), pid=daemon.stop(root)), "stopped")
    return 0


@command.command("status", cls=StellaCommand, failure_keys=_failure_keys)
@click.pass_obj
def status(invocation: Invocation) -> int:
    """Say whether the daemon runs, and what it has served. Exits 1 if there is none."""
    found = daemon.status(invocation.workspace())
    _show(invocation, found, "is running")
    return 0 if found.running else 1


def _show(invocation: Invocation, found: daemon.DaemonStatus, state: str) -> None:
    stdout, workspace = invocation.stdout, one_line(found.workspace)
    if invocation.wants_json:
        invocation.document(vars(found))
    elif found.pid is None:
        stdout.line(f"No daemon is running for {workspace}.")
    else:
        stdout.line(f"The daemon for {workspace} {state} (pid {found.pid}).")
        if found.why_cold:
            stdout.line(f"A call from here would not use it now: {found.why_cold}.")
        elif found.running and any(map(os.isatty, range(3))):
            stdout.line("A call does not use it if its stdin, stdout or stderr is a terminal.")
        if found.served or found.declined:
            line = f"It has served {counted(found.served or 0, 'call')}"
            if found.declined:
                line += f" and declined {found.declined:,}, the last since {found.last_declined}"
            stdout.line(f"{line}.")
