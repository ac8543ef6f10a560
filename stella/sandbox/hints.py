"""Say why a command failed, where the sandbox may be the reason."""

import errno
import os
import signal
import stat
from collections.abc import Iterator

from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.log import suppress
from stella.core.text import one_line
from stella.sandbox.backends import Backend
from stella.sandbox.denials import MAX_DENIALS, Record
from stella.sandbox.values import Command, Outcome

_READ_ONLY = b"read-only file system"
# How each backend refuses a write, in words that have other causes too. On `namespaces` the mounts
# answer first, and only a device is left to Landlock.
_REFUSAL = {
    "namespaces": (b"permission denied", b"/dev/"),
    "seccomp": (b"permission denied",),
    "seatbelt": (b"operation not permitted",),
}
# These fail as a way of answering, and never over a write.
_NEVER_WRITE = "false test [ grep rg diff cmp cat ls stat which jq".split()  # noqa: SIM905


def not_run(command: Command, number: int) -> str:
    why = "command not found" if number == errno.ENOENT else os.strerror(number)
    return f"{one_line(command.argv[0], 200)}: {why}"


def confined_hints(
    command: Command,
    outcome: Outcome,
    said: bytes | None,
    backend: Backend,
    record: Record,
    workspace: str,
) -> Iterator[str]:
    """`said` is the command's output, unless that went where it cannot be read."""
    if record.uncounted:
        yield f"{record.uncounted:,} more denials followed the first {MAX_DENIALS:,}"
    if outcome.exit_code == 0 or outcome.timed_out:
        return
    if outcome.signal == signal.SIGSYS and backend.confinement:
        yield "the sandbox runs only this machine's own kind of program, not 32-bit ones"
    if record.refused_bind:
        yield _cannot_serve(record.refused_bind, backend)
    if command.passthrough and (fd := _withheld_descriptor(command)):
        yield f"/dev/fd/{fd} is closed in the sandbox, which is given only pipes and files"
    elif outcome.signal is None and (closed := closed_to_root(backend, workspace)):
        # A person has been told already.
        if not command.passthrough:
            yield closed
    elif outcome.signal is None and "writes" in outcome.guarantees:
        yield from _about_writes(command, outcome, said, backend, record)


def closed_to_root(backend: Backend, workspace: str) -> str | None:
    """Root is used to writing anywhere, and a CI checkout often belongs to another user."""
    if os.geteuid() != 0 or backend.confinement is None:
        return None
    try:
        status = os.stat(workspace)
    except OSError:
        return None
    is_in_group = status.st_gid in (os.getegid(), *os.getgroups())
    if status.st_uid == 0 or status.st_mode & (stat.S_IWGRP if is_in_group else stat.S_IWOTH):
        return None
    return (
        f"root has no special rights in the sandbox, and the workspace belongs to uid "
        f"{status.st_uid}, so it cannot be written; chown it, or run Stella as its owner"
    )


def log_size() -> int | None:
    """Of Stella's own stderr, if that is a file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(2)).st_mode):
            return status.st_size
    return None


def log_since(start: int | None) -> bytes | None:
    """The end of what has been added to that file."""
    with suppress(OSError):
        if start is not None:
            with open("/proc/self/fd/2", "rb") as log:
                log.seek(max(start, log.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
                return log.read(MAX_OUTPUT_BYTES)
    return None


def _withheld_descriptor(command: Command) -> int | None:
    from stella.sandbox.inherited import is_withheld, named_in

    return min(filter(is_withheld, named_in(command.argv)), default=None)


def _cannot_serve(address: str, backend: Backend) -> str:
    need = "Landlock ABI 9 (Linux 7.1)" if address[0] in "/@" else "the namespaces backend"
    return (
        f"the {backend.name} sandbox refused to serve on {one_line(address, 200)}: "
        f"that needs {need}, or --allow-network; see stella doctor"
    )


def _about_writes(
    command: Command, outcome: Outcome, said: bytes | None, backend: Backend, record: Record
) -> Iterator[str]:
    is_explained = (
        bool(outcome.denials or record.refused_bind)
        # A shell's codes for a program that could not run, or that a signal ended.
        or 126 <= outcome.exit_code < 128 + signal.NSIG
        or os.path.basename(command.argv[0]) in _NEVER_WRITE
    )
    is_guarding = "control-files" in outcome.guarantees
    but = " (not to .stella, or git's hooks and config)" if is_guarding else ""
    rule = (
        f"the sandbox writes only to the workspace and $TMPDIR{but}; "
        "add an existing folder with --writable DIR"
    )
    if said is None:
        if not is_explained:
            yield f"if a write was refused: {rule}"
        return
    said, words = said.lower(), _REFUSAL[backend.name]
    if (backend.name == "namespaces" and _READ_ONLY in said) or (
        not is_explained and any(all(each in line for each in words) for line in said.splitlines())
    ):
        yield rule
    if is_guarding and b"could not write config file" in said:
        yield "the sandbox keeps git's config from being changed; do that outside it"
    if b"cross-device" in said and backend.confinement and backend.confinement.landlock_abi == 1:
        yield "before Linux 5.19, Landlock refuses a rename between folders; copy the file instead"
