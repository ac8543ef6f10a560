"""The `bash` tool, and `bash_output` for the commands that it starts in the background."""

import time
from collections.abc import Callable

from stella import tools
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import COMMAND_OUTPUT_BYTES, MAX_TIMEOUT_MS
from stella.core.text import plain_output
from stella.runtime import BackgroundCommand, CommandRunner, RunContext, shell_argv
from stella.sandbox import Command, Outcome
from stella.shell.writes import written_paths
from stella.tools.builtin.changes import change_notes

# Linux's limit for one argument, MAX_ARG_STRLEN, less its NUL.
_COMMAND_BYTES = (128 << 10) - 1
# Long enough for a background command that cannot start to say why.
_FIRST_WAIT_S = 0.3
_UNREACHABLE = (
    "each call has a sandbox of its own, and cannot connect to a server that another call "
    "started; start a server and its client in one command"
)
_KILLED = "the sandbox ended the processes that this command left running"
_MILLISECONDS = {"type": "integer", "minimum": 1, "maximum": MAX_TIMEOUT_MS}
_OUTPUT_SPEC = ToolSpec(
    "bash_output",
    "Get what a background command has printed since you last asked, and whether it has ended.",
    tools.object_schema(
        ["id"],
        id={"type": "integer"},
        wait_ms={**_MILLISECONDS, "minimum": 0, "description": "Wait this long for it to end"},
        stop={"type": "boolean", "description": "Kill it, if it still runs after the wait"},
    ),
)


class Bash:
    """A session's `bash` tool, and its background commands, which are numbered from 1."""

    def __init__(
        self,
        commands: CommandRunner,
        default_timeout_ms: int,
        register: Callable[[tools.Tool], None] | None,
    ) -> None:
        """Without `register`, there is no `background` argument.

        It is given `bash_output` with the first such command, so that other prompts are spared it.
        """
        self._commands, self._default_timeout_ms = commands, default_timeout_ms
        self._register = register
        self._started: list[BackgroundCommand] = []
        self.tool = tools.Tool(self._spec(), self._run)

    def _spec(self) -> ToolSpec:
        description = (
            "Run a bash command from the workspace root, with no input. No state carries over. "
            "The files that it changed are listed after its output."
        )
        if self._commands.confines_all:
            hosts = ", ".join(self._commands.allowed_hosts)
            reach = f"that can reach only {hosts}" if hosts else "with no network"
            description += f" It runs in a sandbox {reach}."
        properties: dict[str, dict[str, object]] = {
            "command": {"type": "string", "minLength": 1},
            "timeout_ms": {**_MILLISECONDS, "description": f"Default: {self._default_timeout_ms}"},
        }
        if self._register:
            about = "Return at once, and read its output later. It is stopped when your turn ends"
            properties["background"] = {"type": "boolean", "description": about}
        return ToolSpec("bash", description, tools.object_schema(["command"], **properties))

    def _run(self, arguments: tools.Arguments, context: RunContext) -> ToolResult:
        script, is_background = arguments["command"], arguments.get("background")
        if len(tools.encoded_argument(arguments, "command")) > _COMMAND_BYTES:
            raise ToolError(
                "the command is past the limit of 128 KiB; write it to a file and run that"
            )
        if "\0" in script:
            raise ToolError(r"a command cannot hold a NUL; have printf '\0' make one")
        default_ms = 0 if is_background else self._default_timeout_ms
        timeout_ms = int(arguments.get("timeout_ms", default_ms))
        command = Command(
            argv=shell_argv(script),
            cwd=context.paths.root,
            timeout=timeout_ms / 1000 or None,
            merge_output=True,
            output_limit=COMMAND_OUTPUT_BYTES,
        )
        context.run.watch(written_paths(script))
        if is_background:
            return self._start(command, script, context)
        known_changes = len(context.changes)
        outcome = self._commands.run(command, context, reason=script, shown_as=script)
        asked = arguments.get("timeout_ms")
        context.record_bash_call(script, _is_ok(outcome), outcome.duration * 1000, asked)
        printed = tools.printed_by(outcome)
        notes = tools.sandbox_notes(outcome)
        if outcome.timed_out:
            most = f"timeout_ms may be up to {MAX_TIMEOUT_MS}"
            notes.append(f"timed out after {timeout_ms} ms; {most}")
        elif outcome.exit_code != 0:
            notes.append(f"exit code {outcome.exit_code}")
        more = change_notes(context.changes[known_changes:])
        if outcome.killed_background:
            keep = ". To keep one running, use background" if self._register else ""
            more = [_KILLED + keep, _UNREACHABLE, *more]
        for_model = tools.with_notes(tools.command_output(plain_output(printed), notes), more)
        return ToolResult(_is_ok(outcome), tools.command_output(printed, notes), for_model)

    def _start(self, command: Command, script: str, context: RunContext) -> ToolResult:
        assert self._register
        self._started.append(self._commands.start_background(command, context, script=script))
        self._register(tools.Tool(_OUTPUT_SPEC, self._read))
        result = self._report(len(self._started), _FIRST_WAIT_S, context)
        if self._commands.confines_all and self._started[-1].is_running:
            return ToolResult(True, tools.with_notes(result.output, [_UNREACHABLE]))
        return result

    def _read(self, arguments: tools.Arguments, context: RunContext) -> ToolResult:
        number = int(arguments["id"])
        if not 1 <= number <= len(self._started):
            raise ToolError(f"there is no command {number}; the latest is {len(self._started)}")
        seconds = arguments.get("wait_ms", 0) / 1000
        return self._report(number, seconds, context, stop=arguments.get("stop", False))

    def _report(
        self, number: int, seconds: float, context: RunContext, *, stop: bool = False
    ) -> ToolResult:
        """After that long at most: the command's new output, its state, and what has changed."""
        command, known_changes = self._started[number - 1], len(context.changes)
        command.wait(seconds, context.output, context.cancel)
        context.output.clear()
        if stop:
            command.stop()
        # Read first, so that one that is said to have ended has no output or change left to give.
        is_running = command.is_running
        context.background.collect()
        if command.error:
            raise command.error
        is_ok, state, notes = True, "was stopped", []
        if is_running:
            # With the time, waiting again and again for a quiet command is not taken for a loop.
            age = int(time.monotonic() - command.started)
            state = f"is running, {age} s in; call bash_output with id {number} for more"
        elif outcome := command.outcome:
            is_ok, notes = _is_ok(outcome), tools.sandbox_notes(outcome)
            state = (
                "timed out" if outcome.timed_out else f"ended with exit code {outcome.exit_code}"
            )
        elif command.reports:
            notes = tools.sandbox_notes(command.reports[0])
        # Any of the run's, since one of this command's may have been found during another call.
        notes += context.violation_hints()
        notes += change_notes(context.changes[known_changes:])
        notes.append(f"background command {number} {state}")
        return ToolResult(is_ok, tools.with_notes(command.output.take(), notes))


def _is_ok(outcome: Outcome) -> bool:
    return outcome.exit_code == 0 and not outcome.timed_out
