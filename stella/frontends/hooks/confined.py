"""The command that replaces one of the agent's, and runs it confined as a call of the turn.

Each agent applies its approval rules to the replacement alone. So the replacement ends with the
original, where no shell reaches it:

    stella hooks run SESSION FLAGS -- 'git push'
    exit
    git push

An agent judges each command of a list, and takes the strictest answer. So whatever it would have
asked about or denied, it still does, even if the user has allowed `stella hooks run` for good.
That rule would also pass an original that is itself such a line, so one of those is refused.
"""

import os
import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from stella.config.locations import current_folder, find_workspace
from stella.core.errors import SandboxError, ToolError, UsageError
from stella.core.events import Emit, Notice
from stella.core.text import one_line
from stella.evidence.report import ExecReport
from stella.frontends.hooks.agents import AGENTS, AgentDialect
from stella.frontends.hooks.options import HookOptions
from stella.ledger.turns import HookedTurn
from stella.runtime import RunContext, Runtime, shell_argv
from stella.sandbox import Command

if TYPE_CHECKING:
    from stella.runtime.warm import WarmCache

_QUOTING = re.compile(r"""\\\n|['"\\]""")


def replacement(session: str, script: str, options: HookOptions) -> str:
    _require_no_wrapper(script, options.executable)
    _require_complete(script)
    return f"{options.command_line('run', session, last=('--', script))}\nexit\n{script}"


def is_replacement(script: str, options: HookOptions) -> bool:
    return script.startswith(options._replace(flags={}, workspace=None).command_line("run"))


def open_runtime(
    agent: AgentDialect,
    root: Path,
    options: HookOptions,
    emit: Emit,
    warm: "WarmCache | None",
    *,
    launches: bool,
) -> Runtime:
    return Runtime(
        root,
        options.flags,
        emit,
        has_one_command=True,
        warm=warm if warm and warm.root == root else None,
        control_files=agent.control_files(root) if options.confines else (),
        launches=launches,
    )


def operands_of(script: str, folder: str) -> list[str]:
    """The files that a script may write, which are watched even if they are ignored."""
    # It loads the shell's parser, which most events do without.
    from stella.shell.writes import written_paths

    return [os.path.join(folder, each) for each in written_paths(script)]


def run_confined(
    session: str, script: str, options: HookOptions, emit: Emit, warm: "WarmCache | None" = None
) -> ExecReport:
    """Run a script with this process's stdio and folder, as one call of the session's turn."""
    if (agent := AGENTS.get(session.partition(":")[0])) is None or not options.confines:
        raise UsageError("only the hooks use this command; `stella exec` confines one of your own")
    root = find_workspace(options.workspace)
    with closing(open_runtime(agent, root, options, emit, warm, launches=True)) as runtime:
        commands, ledger = runtime.commands, runtime.open_ledger()
        commands.check_settings()
        if commands.exposes_store():
            ledger.check_for_denied_copies()
        turn, cwd = HookedTurn(ledger, session), current_folder()
        run = turn.as_run()
        run.watch(operands_of(script, str(cwd)))
        context = RunContext(runtime.paths, run, runtime.emit, runtime.cancel)
        command = Command(shell_argv(script), cwd, None, passthrough=True)
        commands.guard_hook_settings(agent.control_files(root))
        try:
            outcome = commands.run(command, context, reason=script, always_confine=True)
        except SandboxError as error:
            if agent.sandbox_variable in os.environ:
                # `stella doctor`, which the error names, finds nothing wrong outside that sandbox.
                raise SandboxError(f"{error}. {agent.after_confining_install}") from None
            raise
        finally:
            violations = (*commands.drain_report()[1], *run.violations)
            turn.add_violations(violations)
        for hint in outcome.hints:
            emit(Notice(hint))
    return ExecReport(
        run.id,
        outcome.exit_code or int(bool(violations)),
        backend=outcome.backend,
        guarantees=outcome.guarantees,
        denials=outcome.denials,
        violations=violations,
    )


def _require_no_wrapper(script: str, executable: str) -> None:
    """By the program alone, since that is all that Gemini CLI's "always allow" remembers."""
    program = re.escape(_QUOTING.sub("", executable))
    if re.search(rf"(?<![\w./-]){program}(?![\w./-])", _QUOTING.sub("", script)):
        raise ToolError(
            f"a command may not name {executable}, which would hide it from the user's approval "
            "rules; send the command by itself, and the hook will confine it"
        )


def _require_complete(script: str) -> None:
    """Gemini CLI puts it all in parentheses, so what follows a stray `)` would run unconfined."""
    import subprocess

    shell = shell_argv(script)[0]
    source = script.encode(errors="replace")
    path = {"PATH": os.environ.get("PATH", os.defpath)}
    done = subprocess.run([shell, "-n"], input=source, capture_output=True, env=path, check=False)
    if done.returncode:
        why = one_line(done.stderr.decode(errors="replace").partition("\n")[0], 200)
        raise ToolError(f"the command is not valid in {shell} ({why}); correct it")
