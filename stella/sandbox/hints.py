"""One-line explanations of a command's failure, where the sandbox may be the cause."""

import errno
import os
import signal
import stat
from collections.abc import Iterator

from stella.core.guarantees import Guarantee
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.log import suppress
from stella.core.text import one_line
from stella.sandbox.backends.base import SandboxInstance
from stella.sandbox.command import Command, Outcome
from stella.sandbox.process import MAX_DENIALS
from stella.sandbox.process.streams import withheld_fds

# These give their answer as an exit code, and never fail because of a write.
_READ_ONLY_PROGRAMS = "false test [ grep rg diff cmp cat ls stat which jq".split()  # noqa: SIM905


def exec_failure(command: Command, number: int) -> str:
    why = "command not found" if number == errno.ENOENT else os.strerror(number)
    return f"{one_line(command.argv[0], 200)}: {why}"


def confined_hints(
    command: Command, outcome: Outcome, instance: SandboxInstance, workspace: str, start: int | None
) -> Iterator[str]:
    """The hints for a confined command. `start` is what `stderr_file_size` gave before it ran."""
    backend = instance.backend
    if dropped := instance.process.dropped_denials:
        yield f"{dropped:,} more denials followed the first {MAX_DENIALS:,}"
    if outcome.exit_code == 0 or outcome.timed_out:
        return
    # None if it went where it cannot be read.
    output = _stderr_file_tail(start) if command.passthrough else outcome.stdout + outcome.stderr
    output = output and output.lower()
    if hint := backend.failure_hint(outcome.signal, output or b""):
        yield hint
    if address := instance.process.denied_bind:
        need = "Landlock ABI 9 (Linux 7.1)" if address[0] in "/@" else "the namespaces backend"
        yield (
            f"the {backend.name} sandbox refused to serve on {one_line(address, 200)}: "
            f"that needs {need}, or --allow-network; see stella doctor"
        )
    if command.passthrough and (fds := withheld_fds(command.argv)):
        yield f"/dev/fd/{fds[0]} is closed in the sandbox, which is given only pipes and files"
    elif outcome.signal is None and (warning := backend.workspace_warning(workspace)):
        # `stella exec` has already shown it.
        if not command.passthrough:
            yield warning
    elif outcome.signal is None and Guarantee.WRITES in outcome.guarantees:
        yield from _write_hints(command, outcome, output, instance)


def stderr_file_size() -> int | None:
    """The size of Stella's own stderr, if that is a regular file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(2)).st_mode):
            return status.st_size
    return None


def _stderr_file_tail(offset: int | None) -> bytes | None:
    """The end of what was written to that file after `offset`."""
    if offset is not None:
        with suppress(OSError), open("/proc/self/fd/2", "rb") as file:
            file.seek(max(offset, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            return file.read(MAX_OUTPUT_BYTES)
    return None


def _write_hints(
    command: Command, outcome: Outcome, output: bytes | None, instance: SandboxInstance
) -> Iterator[str]:
    backend = instance.backend
    has_other_cause = (
        bool(outcome.denials or instance.process.denied_bind)
        # A shell's codes for a program that could not run, or that a signal ended.
        or 126 <= outcome.exit_code < 128 + signal.NSIG
        or os.path.basename(command.argv[0]) in _READ_ONLY_PROGRAMS
    )
    guards_control_files = Guarantee.CONTROL_FILES in outcome.guarantees
    exception = " (not to .stella, or git's hooks and config)" if guards_control_files else ""
    rule = (
        f"the sandbox writes only to the workspace and $TMPDIR{exception}; "
        "add an existing folder with --writable DIR"
    )
    if output is None:
        if not has_other_cause:
            yield f"if a write was refused: {rule}"
        return
    phrases = () if has_other_cause else backend.ambiguous_write_error
    if (backend.write_error and backend.write_error in output) or (
        phrases and any(all(each in line for each in phrases) for line in output.splitlines())
    ):
        yield rule
    if guards_control_files and b"could not write config file" in output:
        yield "the sandbox keeps git's config from being changed; do that outside it"
