"""`stella hooks`: put the ledger, undo and the sandbox beneath another agent."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from stella.cli.invocation import Invocation, SparseParser, StellaCommand, global_options
from stella.cli.progress import Progress
from stella.cli.streams import argument_or_stdin
from stella.config.loading import load_settings
from stella.config.locations import find_workspace
from stella.core import log
from stella.core.errors import StellaError, as_interrupted
from stella.core.guarantees import Guarantee
from stella.core.text import one_line
from stella.frontends.hooks.agents import AGENTS, AgentDialect
from stella.frontends.hooks.confined import run_confined
from stella.frontends.hooks.handler import HookHandler, require_project
from stella.frontends.hooks.options import HookOptions
from stella.fs.paths import is_within
from stella.runtime import TROUBLE

_agent = click.argument(
    "agent", type=click.Choice(list(AGENTS)), callback=lambda _context, _, name: AGENTS.get(name)
)
_user = click.option("--user", is_flag=True, help="Use your own settings, not the project's.")


def _failure_keys(_message: str) -> dict[str, object]:
    return {"agent": None, "file": None, "changed": False}


class _HookCommands(click.Group, SparseParser):
    """Parsing the global flags that were not given took a quarter of an event's time."""


@click.group("hooks", cls=_HookCommands, params=global_options(hidden=True), no_args_is_help=False)
def command() -> None:
    """Record, undo and confine what Claude Code, Codex or Gemini CLI does."""


@command.command(
    "install", cls=StellaCommand, failure_keys=_failure_keys, lists_sandbox_options=True
)
@_agent
@_user
@click.pass_obj
def install(invocation: Invocation, agent: AgentDialect, user: bool) -> int:
    """Add Stella's hooks to the agent's settings. With --sandbox all, they confine it too."""
    from stella.frontends.hooks import install as installer

    options, root = _checked_options(invocation, user=user), invocation.workspace()
    if not user:
        require_project(root, "run this in one, add --user")
    file = agent.hooks_file(None if user else root)
    advice = [*_advice(invocation, options, user=user)] if options.confines else []
    advice += [agent.after_confining_install] if options.confines else []
    if agent.needs_top_folder and not user:
        advice.append(f"start {agent.title} in {root}; with --user, a subfolder works too")
    changed = installer.install(agent, file, options)
    if len(installer.hooks_of(agent, root)) > 1:
        advice.append(installer.TWICE)
    what = "record and confine" if options.confines else "record"
    state = "are now in" if changed else "were already in"
    _show(invocation, agent, file, changed, f"The hooks that {what} {agent.title} {state}")
    for line in filter(None, [agent.after_install, *advice]):
        invocation.say(line)
    return 0


@command.command("uninstall", cls=StellaCommand, failure_keys=_failure_keys)
@_agent
@_user
@click.pass_obj
def uninstall(invocation: Invocation, agent: AgentDialect, user: bool) -> int:
    """Remove Stella's hooks from the agent's settings, and keep all else."""
    from stella.frontends.hooks import install as installer

    file = agent.hooks_file(None if user else invocation.workspace())
    changed = installer.uninstall(agent, file)
    state = "Removed Stella's hooks from" if changed else "Stella has no hooks in"
    _show(invocation, agent, file, changed, state)
    for left in installer.hooks_of(agent, invocation.workspace()):
        again = f"stella hooks uninstall {agent.name}{' --user' * (left.scope == 'user')}"
        invocation.say(f"those in {left.file} still run; `{again}` removes them")
    return 0


@command.command("print", cls=StellaCommand, lists_sandbox_options=True)
@_agent
@_user
@click.pass_obj
def print_(invocation: Invocation, agent: AgentDialect, user: bool) -> int:
    """Print the settings that install would add."""
    from stella.frontends.hooks.install import hook_settings

    keys = {"hooks": hook_settings(agent, _checked_options(invocation, user=user))}
    if invocation.wants_json:
        invocation.document(keys)
    else:
        invocation.stdout.line(json.dumps(keys, indent=2))
    return 0


@command.command("handle", cls=StellaCommand, owns_stdout=True)
@_agent
@click.pass_obj
def handle(invocation: Invocation, agent: AgentDialect) -> int:
    """Answer one event from stdin. The agent runs this."""
    handler = HookHandler(agent, _options(invocation), invocation.warm)
    try:
        reply = handler.handle(argument_or_stdin("-"))
    except StellaError as error:
        reply = handler.failure(str(error))
    except KeyboardInterrupt as stop:
        reply = handler.failure(str(as_interrupted(stop)))
    except Exception as error:  # noqa: BLE001 - the exit code decides whether the agent goes on
        log.ignored(error)
        reply = handler.failure(f"internal error: {error!r}; please report it")
    if reply.stderr:
        invocation.say(reply.stderr)
    if not reply.exit_code:
        invocation.stdout.line(json.dumps(reply.stdout))
    if handler.active_root and not invocation.warm:
        from stella.frontends import daemon

        daemon.start_if_absent(handler.active_root)
    return reply.exit_code


@command.command("run", cls=StellaCommand, hidden=True, trouble_code=TROUBLE, owns_stdout=True)
@click.argument("session")
@click.argument("script")
@click.pass_obj
def run(invocation: Invocation, session: str, script: str) -> int:
    """Run a script confined, in the turn of an agent's session. The hooks put this in its place."""
    from stella.cli.commands.exec import show_refusals

    options, progress = _options(invocation), Progress(invocation)
    result = run_confined(session, script, options, progress, invocation.warm)
    if result.denials or result.violations:
        show_refusals(invocation, result, is_learning=False)
    return result.exit_code


def _options(invocation: Invocation) -> HookOptions:
    # By its path, since an agent's PATH may be another, or hold a folder that commands can write.
    from stella.frontends.daemon import own_script

    executable = os.path.join(os.path.dirname(own_script()), "stella")
    return HookOptions(executable, invocation.flags, invocation.named_workspace)


def _checked_options(invocation: Invocation, *, user: bool) -> HookOptions:
    options, root = _options(invocation), invocation.workspace()
    options.require_effect()
    load_settings(root, invocation.flags, Progress(invocation))
    invocation.store()
    # Without it, the same settings serve a copy of the project, or one that was moved.
    is_found = user or find_workspace(start=root) == root
    return options._replace(workspace=None if is_found else str(root))


def _advice(invocation: Invocation, options: HookOptions, *, user: bool) -> Iterator[str]:
    from stella.sandbox.diagnostics import diagnose

    root = invocation.workspace()
    diagnosis = diagnose(root, load_settings(root, invocation.flags, lambda _: None).sandbox)
    for problem in diagnosis.problems:
        yield f"no command of the agent's will start: {problem}"
    backend = diagnosis.backends.get(diagnosis.backend or "")
    if backend and Guarantee.CONTROL_FILES not in backend.guarantees and not user:
        yield (
            f"the {diagnosis.backend} backend cannot protect these settings, so a change to them "
            "is only reverted when its command ends; --user installs them out of its reach"
        )
    if is_within(os.path.realpath(sys.prefix), str(root)):
        yield "a confined command could change Stella itself; install it outside the workspace"


def _show(
    invocation: Invocation, agent: AgentDialect, file: Path, changed: bool, state: str
) -> None:
    if invocation.wants_json:
        invocation.document({"agent": agent.name, "file": file, "changed": changed})
    else:
        real = os.path.realpath(file)
        target = f", which is {real}" if file.is_symlink() else ""
        invocation.stdout.line(one_line(f"{state} {file}{target}."))
