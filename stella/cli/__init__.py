"""The command line: parses arguments and prints. One module per command, loaded when it is used."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import click

from stella.cli.invocation import Invocation, SparseParser, StellaCommand, global_options
from stella.cli.streams import restart_in_utf8
from stella.core import __version__
from stella.core.errors import Declined, StellaError, UsageError, as_interrupted
from stella.core.imports import guard_all_imports
from stella.core.signals import uninterrupted, unwind_on_signals

if TYPE_CHECKING:
    from stella.runtime.warm import WarmCache

# The summaries are here, so that `stella --help` need not import the commands.
COMMANDS = {
    "chat": "Chat, and watch what changes.",
    "run": "Have the model do a task, and check its work.",
    "exec": "Run any command with the network denied, or limited to some hosts.",
    "report": "Show or check the reports of confined commands.",
    "call": "Call one tool as the model would.",
    "tools": "List the tools, and manage those that the foundry built.",
    "runs": "List recent runs, the latest first.",
    "files": "Show what a run touched.",
    "undo": "Take back all that a run changed.",
    "gc": "Shrink the store: drop what no run needs, and compress history.",
    "diff": "Print a minimal diff of two files.",
    "mcp": "Use other servers' tools, or serve Stella's to another agent.",
    "hooks": "Record, undo and confine what Claude Code, Codex or Gemini CLI does.",
    "trust": "Trust this project's settings and MCP servers, until they change.",
    "daemon": "Keep a process warm for this workspace, so that exec and call are quick.",
    "doctor": "Show what this machine really enforces, by a live probe.",
    "bench": "Time a launch: bare, in each backend, and under other wrappers.",
    "demo": "Show what Stella does, with no key and no network.",
}
_SERVED_BY_DAEMON = ("exec", "call", "hooks")


class _Commands(click.Group, SparseParser):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> StellaCommand | None:
        if cmd_name not in COMMANDS:
            return None
        command: StellaCommand = import_module(f"stella.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_Commands,
    params=global_options(hidden=False),
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="These options work before or after the command, and each has a STELLA_* variable. "
    "Try `stella demo`: it needs no key.",
)
@click.version_option(__version__, message="stella %(version)s")
@click.pass_context
def stella(ctx: click.Context) -> int:
    """A coding agent that knows exactly what it changed, with tools that cannot phone home."""
    if ctx.obj.warm and ctx.invoked_subcommand not in _SERVED_BY_DAEMON:
        raise Declined("the command is neither exec nor call")
    if ctx.invoked_subcommand is None:
        # Like every command, it is imported only when it is used.
        from stella.cli.commands import chat

        if ctx.obj.wants_json:
            raise click.UsageError("Missing command.")
        if chat.has_terminal():
            return chat.start(ctx.obj, resume=False)
        click.echo(ctx.get_help())
    return 0


def main(arguments: Sequence[str] | None = None, warm: "WarmCache | None" = None) -> int:
    """The daemon gives its `warm`, and gets `Declined` for a call that is not for it."""
    if arguments is None:
        restart_in_utf8()
        # Or Python would collect all the modules as it exits, in a tenth of `stella exec`'s time.
        atexit.register(gc.freeze)
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    invocation = Invocation(warm)
    # At the default of 700, Python's collector takes a third of the time for 200,000 changes.
    gc.set_threshold(100_000)
    guard_all_imports()
    unwind_on_signals()
    try:
        code = stella.main(arguments, "stella", obj=invocation, standalone_mode=False) or 0
    except click.ClickException as error:
        invocation.recover_from_usage_error(arguments, stella)
        code = invocation.fail(_usage_message(error), UsageError.exit_code)
    except StellaError as error:
        code = invocation.fail(str(error), invocation.trouble_code or error.exit_code)
    except click.Abort as abort:
        stop = as_interrupted(abort.__cause__)
        if invocation.command is None:
            # It came while the command's module was loading, before its flags were parsed.
            with uninterrupted():
                invocation.recover_from_usage_error(arguments, stella)
        code = invocation.fail(str(stop), stop.exit_code, status="aborted")
    except MemoryError:
        message = "out of memory; free some, or raise this process's limit"
        code = invocation.fail(message, invocation.trouble_code or 1)
    except Exception as error:
        if os.environ.get("STELLA_TRACEBACK"):
            raise
        message = f"internal error: {error!r}; run it again with STELLA_TRACEBACK=1 and report it"
        code = invocation.fail(message, invocation.trouble_code or 1)
    return invocation.finish(code)


def _usage_message(error: click.ClickException) -> str:
    context = getattr(error, "ctx", None)
    where = context.command_path if context else "stella"
    return f"{error.format_message()} See `{where} --help`."
