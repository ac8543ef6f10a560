"""What makes a built tool's call no worse than the `bash` call that it replaces.

This is applied at each call and is not written into a tool's files. So it follows today's settings,
and covers the tools of earlier releases, whose digests stay as they are.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from stella.core.calls import ToolResult
from stella.core.events import FileChange
from stella.core.text import plain_output
from stella.runtime import CommandRunner
from stella.sandbox import Outcome
from stella.shell.writes import written_paths
from stella.tools import Arguments, command_output, printed_by, sandbox_notes, with_notes
from stella.tools.builtin.changes import change_notes
from stella.tools.custom.manifest import Manifest

USE_BASH = "if this tool cannot do it, run the command with bash"
# From here on, the shell could not run the program, or a signal ended it.
_FIRST_SHELL_CODE = 126
# In the name of a program or script that the table of programs lacks.
_RUNNER_NAME = r"(?i)test|(?<![a-z])(specs?|checks?|lint|build)(?![a-z])"


def named_for_writing(manifest: Manifest, arguments: Arguments) -> list[str]:
    """The files that `bash` would watch for this call, even if they are ignored."""
    assert manifest.foundry
    may_write = _may_write(manifest.foundry.signature)
    return written_paths(manifest.command_line(arguments)) if may_write else []


def as_bash_shows_it(
    result: ToolResult,
    outcome: Outcome,
    line: Callable[[], str],
    changes: Sequence[FileChange],
    commands: CommandRunner,
) -> ToolResult:
    """The same result for a script. A model gets both streams, the exit code and the changes.

    `line` gives the command, which only a call that failed needs.
    """
    notes = sandbox_notes(outcome)
    if outcome.timed_out:
        notes.append("timed out; run the command with bash, and a larger timeout_ms")
    elif outcome.exit_code:
        notes.append(f"exit code {outcome.exit_code}")
    notes += _sandbox_advice(outcome, line, commands)
    shown = command_output(plain_output(printed_by(outcome)), notes)
    return ToolResult(result.ok, result.output, with_notes(shown, change_notes(changes)))


def is_failed_check(outcome: Outcome, line: str) -> bool:
    """Whether a test, lint or build ran and failed, which is no fault of the tool's.

    A manifest lists only a runner's usual codes. But pytest exits with 2 for a test that cannot be
    imported, mocha with its count of failures, and `npm run` with whatever its script did.
    """
    if outcome.timed_out or outcome.denials or outcome.exit_code >= _FIRST_SHELL_CODE:
        return False
    return any(has_codes or re.search(_RUNNER_NAME, name) for name, has_codes in _runners(line))


@lru_cache
def _may_write(signature: str) -> bool:
    """Parsing each call's command instead would add 0.3 ms to the launch of a tool that reads."""
    return bool(written_paths(re.sub(r"<\w+>", "input", signature)))


def _sandbox_advice(
    outcome: Outcome, line: Callable[[], str], commands: CommandRunner
) -> Iterator[str]:
    if commands.confines_all:
        # Then all that `bash` has and this tool lacks is the listed hosts.
        if outcome.denials and commands.allowed_hosts:
            hosts = ", ".join(commands.allowed_hosts)
            yield f"only bash can reach {hosts}: if the command needs that, run it with bash"
    elif outcome.denials or outcome.hints:
        yield "this tool is sandboxed and bash is not: if the command needs more, run it with bash"
    elif outcome.exit_code and not outcome.timed_out and any(_runners(line())):
        # A program need not say what it was refused, and `| tail` may have cut that off.
        yield "if it needs the network or writes outside the workspace, run it with bash"


def _runners(line: str) -> Iterator[tuple[str, bool]]:
    """The name of each program that runs other code, and whether it is a known test or build."""
    # Only a call that failed pays for loading it.
    from stella.foundry.detect.shape import shape_of

    shape = shape_of(line)
    for info in shape.infos if shape else ():
        if info.program.runs != "data":
            yield " ".join(info.full_name), bool(info.program.ok_codes)
