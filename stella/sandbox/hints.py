"""Say why a command failed, where the sandbox may be the reason."""

import errno
import os
import re
import signal
import stat
from collections.abc import Iterator

from stella.core.text import one_line
from stella.sandbox.backends import Backend
from stella.sandbox.denials import MAX_DENIALS, Record
from stella.sandbox.values import Command, Outcome

_REFUSED_WRITE = (b"read-only file system", b"permission denied", b"operation not permitted")
_WRITES = "writes only to the workspace and $TMPDIR"
_ADD_A_FOLDER = "add a folder with --writable DIR"


def not_run(command: Command, number: int) -> str:
    why = "command not found" if number == errno.ENOENT else os.strerror(number)
    return f"{one_line(command.argv[0], 200)}: {why}"


def confined_hints(
    command: Command, outcome: Outcome, backend: Backend, record: Record, workspace: str
) -> Iterator[str]:
    if record.uncounted:
        yield f"{record.uncounted:,} more denials followed the first {MAX_DENIALS:,}"
    if outcome.exit_code == 0 or outcome.timed_out:
        return
    if outcome.signal == signal.SIGSYS and backend.confinement:
        yield "the sandbox runs only this machine's own kind of program, not 32-bit ones"
    if record.refused_bind:
        yield _cannot_serve(record.refused_bind, backend)
    if command.passthrough and (named := _closed_descriptor(command)):
        yield (
            f"{named} is closed in the sandbox, which inherits only stdin, stdout and stderr; "
            "put <(…) inside the command, as in bash -c '…'"
        )
    elif outcome.signal is None and (closed := closed_to_root(backend, workspace)):
        yield closed
    elif outcome.signal is None and "writes" in outcome.guarantees:
        yield from _about_writes(command, outcome, backend, record)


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


def _closed_descriptor(command: Command) -> str | None:
    """What the caller's shell puts in place of a process substitution."""
    found = (re.fullmatch(r"(?:\S*=)?(/(?:dev|proc/self)/fd/(\d+))", word) for word in command.argv)
    return next((each[1] for each in found if each and each[2] not in ("0", "1", "2")), None)


def _cannot_serve(address: str, backend: Backend) -> str:
    need = "Landlock ABI 9 (Linux 7.1)" if address[0] in "/@" else "the namespaces backend"
    return (
        f"the {backend.name} sandbox refused to serve on {one_line(address, 200)}: "
        f"that needs {need}, or --allow-network; see stella doctor"
    )


def _about_writes(
    command: Command, outcome: Outcome, backend: Backend, record: Record
) -> Iterator[str]:
    # A refused socket gives the same words as a refused write.
    is_explained = bool(outcome.denials or record.refused_bind)
    is_guarding = "control-files" in outcome.guarantees
    if command.passthrough:
        # The output was never seen here.
        if not is_explained:
            but = " (not to .stella, or git's hooks and config)" if is_guarding else ""
            yield f"if a write was refused: the sandbox {_WRITES}{but}; {_ADD_A_FOLDER}"
        return
    said = (outcome.stdout + outcome.stderr).lower()
    if any(words in said for words in _REFUSED_WRITE[: 1 if is_explained else None]):
        yield f"the sandbox {_WRITES}; {_ADD_A_FOLDER}"
    if is_guarding and b"could not write config file" in said:
        yield "the sandbox keeps git's config from being changed; do that outside it"
    if b"cross-device" in said and backend.confinement and backend.confinement.landlock_abi == 1:
        yield "before Linux 5.19, Landlock refuses a rename between folders; copy the file instead"
