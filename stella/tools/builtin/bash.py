"""The `bash` tool."""

from functools import partial

from stella import tools
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_TIMEOUT_MS
from stella.runtime import CommandRunner, RunContext, shell_argv
from stella.sandbox import Command
from stella.shell.writes import written_paths
from stella.tools.builtin.changes import change_notes

# Linux's limit for one argument, MAX_ARG_STRLEN, less its NUL.
_COMMAND_BYTES = (128 << 10) - 1


def bash_tool(commands: CommandRunner, default_timeout_ms: int) -> tools.Tool:
    description = (
        "Run a bash command from the workspace root, with no input. No state carries over. "
        "Tracked files that it changed are listed after its output."
    )
    if commands.confines_all:
        hosts = ", ".join(commands.allowed_hosts)
        reach = f"that can reach only {hosts}" if hosts else "with no network"
        description += f" It runs in a sandbox {reach}."
    schema = tools.object_schema(
        ["command"],
        command={"type": "string", "minLength": 1},
        timeout_ms={
            "type": "integer",
            "minimum": 1,
            "maximum": MAX_TIMEOUT_MS,
            "description": f"Default: {default_timeout_ms}",
        },
    )
    spec = ToolSpec("bash", description, schema)
    return tools.Tool(spec, partial(_run, commands, default_timeout_ms))


def _run(
    commands: CommandRunner,
    default_timeout_ms: int,
    arguments: tools.Arguments,
    context: RunContext,
) -> ToolResult:
    script = arguments["command"]
    if len(tools.encoded_argument(arguments, "command")) > _COMMAND_BYTES:
        raise ToolError("the command is past the limit of 128 KiB; write it to a file and run that")
    if "\0" in script:
        raise ToolError(r"a command cannot hold a NUL; have printf '\0' make one")
    timeout_ms = int(arguments.get("timeout_ms", default_timeout_ms))
    command = Command(
        argv=shell_argv(script),
        cwd=context.paths.root,
        timeout=timeout_ms / 1000,
        merge_output=True,
        output_limit=tools.COMMAND_OUTPUT_BYTES,
    )
    context.run.watch(written_paths(script))
    known_changes = len(context.changes)
    outcome = commands.run(command, context, reason=script, shown_as=script)
    is_ok = outcome.exit_code == 0 and not outcome.timed_out
    context.record_bash_call(script, is_ok, outcome.duration * 1000)
    output = (outcome.stdout + outcome.stderr).decode(errors="replace")
    notes = tools.sandbox_notes(outcome)
    if outcome.timed_out:
        notes.append(f"timed out after {timeout_ms} ms; timeout_ms may be up to {MAX_TIMEOUT_MS}")
    elif outcome.exit_code != 0:
        notes.append(f"exit code {outcome.exit_code}")
    output = tools.with_notes(output, notes) or "[no output]"
    changes = change_notes(context.changes[known_changes:])
    return ToolResult(is_ok, output, for_model=tools.with_notes(output, changes))
