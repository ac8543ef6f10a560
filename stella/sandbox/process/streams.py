"""A command's descriptors: its stdio, its script, and any that its arguments name as /dev/fd/N.

Every other descriptor is closed. One that a CI runner has leaked can be a pipe to the runner.
"""

import fcntl
import os
import re
import select
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from operator import attrgetter

from stella.core.errors import LimitError, SandboxError
from stella.core.log import suppress
from stella.core.text import HeadAndTail
from stella.sandbox._launch import lib  # noqa: TID251
from stella.sandbox.command import Command, OutputSink, StreamName
from stella.sandbox.process.native import checked

_READ_BYTES = 1 << 16
# More than a pipe can hold, so a child left writing cannot keep the call from returning.
_MAX_FINAL_READS = 32
_FD_PATH = r"(?<![\w./])/(?:dev|proc/self)/fd/([3-9]|[1-9]\d{1,8})\b"
# The launcher reserves the descriptors below the first number, and can pass this many others.
_FIRST_PASSED_FD, _MAX_PASSED_FDS = 5, 63
# F_SEAL_SEAL, _SHRINK, _GROW and _WRITE. A Python built against an old C library lacks the names.
_F_ADD_SEALS, _ALL_SEALS = 1033, 0xF

# The fields of a command that its `Streams` depend on.
streams_key = attrgetter("passthrough", "merge_output", "output_limit", "script")


class _Capture(HeadAndTail):
    """What is kept of one stream. A `sink` gets the whole of it."""

    sink: OutputSink | None = None

    def __init__(self, name: StreamName, limit: int) -> None:
        super().__init__(limit)
        self._name = name

    def add(self, data: bytes) -> None:
        super().add(data)
        if self.sink:
            self.sink.put(self._name, data)


class Streams:
    """Feeds a command's stdin, and drains its output in bounded memory.

    The constructor opens all but stdin, so that the pool can call it in advance.
    """

    def __init__(self, command: Command) -> None:
        self.key = streams_key(command)
        self.stdout = _Capture("stdout", command.output_limit)
        self.stderr = _Capture("stderr", command.output_limit)
        self.poller = select.poll()
        # The command's descriptors, in the order of their numbers there.
        self.child_fds: list[int] = []
        self._close_after_start: list[int] = []
        self._outputs: dict[int, HeadAndTail] = {}
        self._input: int | None = None
        self._unsent = memoryview(b"")
        self._script: _ScriptFile | None = None
        try:
            if command.passthrough:
                self.child_fds += map(self._own_stdio, range(3))
            else:
                stdout = self._output_pipe(self.stdout)
                stderr = stdout if command.merge_output else self._output_pipe(self.stderr)
                self.child_fds += (stdout, stderr)
            if command.script is not None:
                self._script = _script_file(command.script, os.geteuid())
                self.child_fds.append(self._script.fd)
        except OSError as error:
            self.close()
            raise _not_started(error) from None

    def open_input(self, command: Command) -> None:
        """Open stdin. A service's stays open, for `take_pipes`.

        This is never done in advance: a fork that held the pipe would keep it from reaching EOF.
        """
        try:
            if self._script:
                # The seals do not stop an earlier command from changing the mode.
                os.fchmod(self._script.fd, 0o500)
            if command.stdin or command.is_service:
                child_end, self._input = os.pipe()
            else:
                child_end = os.open(os.devnull, os.O_RDONLY)
        except OSError as error:
            raise _not_started(error) from None
        self._close_after_start.append(child_end)
        self.child_fds.insert(0, child_end)
        if self._input is None or command.is_service:
            return
        if len(command.stdin) <= select.PIPE_BUF:
            # An empty pipe takes this much without blocking.
            os.write(self._input, command.stdin)
            self._close_input()
        else:
            os.set_blocking(self._input, False)
            self.poller.register(self._input, select.POLLOUT)
            self._unsent = memoryview(command.stdin)

    def close_child_ends(self) -> None:
        while self._close_after_start:
            os.close(self._close_after_start.pop())

    def take_pipes(self) -> tuple[int, int]:
        """The command's stdin and stdout, which become the caller's to use and to close."""
        assert self._input is not None
        stdin, self._input = self._input, None
        stdout = next(iter(self._outputs))
        del self._outputs[stdout]
        self.poller.unregister(stdout)
        return stdin, stdout

    def transfer(self, fd: int) -> None:
        """Write to or read from a descriptor that `poller` found ready."""
        if fd == self._input:
            self._feed(fd)
        elif data := os.read(fd, _READ_BYTES):
            self._outputs[fd].add(data)
        else:
            del self._outputs[fd]
            self.poller.unregister(fd)
            os.close(fd)

    def has_open_output(self) -> bool:
        return bool(self._outputs)

    def drain(self, *, has_background: bool) -> None:
        """Read what was written before the command exited."""
        self._close_input()
        for _ in range(_MAX_FINAL_READS):
            ready = self.poller.poll(0) if self._outputs else []
            if not ready:
                break
            for fd, _ in ready:
                self.transfer(fd)
        # A server that was left running would die of SIGPIPE, or block once the pipe is full.
        while has_background and self._outputs:
            fd, _ = self._outputs.popitem()
            threading.Thread(target=_discard_until_eof, args=[fd], daemon=True).start()

    def close(self) -> None:
        self.close_child_ends()
        self._close_input()
        while self._outputs:
            os.close(self._outputs.popitem()[0])

    def _output_pipe(self, capture: HeadAndTail) -> int:
        our_end, child_end = os.pipe()
        self._close_after_start.append(child_end)
        self._outputs[our_end] = capture
        self.poller.register(our_end, select.POLLIN)
        return child_end

    def _own_stdio(self, fd: int) -> int:
        # If Stella was started without this stream, the number may be one of its own files by now.
        if _inherited_mode(fd) is None:
            fd = os.open(os.devnull, os.O_RDWR)
            self._close_after_start.append(fd)
        return fd

    def _feed(self, fd: int) -> None:
        try:
            written = os.write(fd, self._unsent[:_READ_BYTES])
        except BlockingIOError:
            return
        except BrokenPipeError:
            # A command need not read all of its input.
            written = len(self._unsent)
        if written == len(self._unsent):
            self._close_input()
        else:
            self._unsent = self._unsent[written:]

    def _close_input(self) -> None:
        fd, self._input = self._input, None
        if fd is not None:
            if self._unsent:
                self.poller.unregister(fd)
            os.close(fd)


class _ScriptFile:
    """A script in a file with no name, which nobody can write to. It closes when it is freed."""

    fd = -1

    def __init__(self, data: bytes) -> None:
        if sys.platform == "linux":
            self.fd = checked(lib.launch_memfd_create())
            writer = os.dup(self.fd)
        else:
            import tempfile

            # The file is unlinked before it is written, so nobody else can open the script.
            with tempfile.NamedTemporaryFile() as named:
                self.fd, writer = os.open(named.name, os.O_RDONLY), os.dup(named.fileno())
        with open(writer, "wb") as file:
            file.write(data)
            file.seek(0)
        if sys.platform == "linux":
            fcntl.fcntl(self.fd, _F_ADD_SEALS, _ALL_SEALS)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)


# On macOS, opening /dev/fd/N shares its offset, so no two commands can use one file.
@lru_cache(maxsize=8 if sys.platform == "linux" else 0)
def _script_file(data: bytes, _owner: int) -> _ScriptFile:
    return _ScriptFile(data)


@contextmanager
def pass_named_fds(argv: Sequence[str]) -> Iterator[tuple[tuple[str, ...], tuple[int, ...]]]:
    """Yield the arguments to run with, and the pipes and files that they name, as `<(…)` does."""
    numbers = {fd: fd for fd, is_passable in _named_fds(argv).items() if is_passable}
    if len(numbers) > _MAX_PASSED_FDS:
        raise LimitError(
            f"the command names more than {_MAX_PASSED_FDS} descriptors; pass files instead"
        )

    def renumber(match: re.Match[str]) -> str:
        return match[0].removesuffix(match[1]) + str(numbers.get(int(match[1]), match[1]))

    with ExitStack() as copies:
        for fd in [fd for fd in numbers if fd < _FIRST_PASSED_FD]:
            numbers[fd] = fcntl.fcntl(fd, fcntl.F_DUPFD, _FIRST_PASSED_FD)
            copies.callback(os.close, numbers[fd])
        words = (re.sub(_FD_PATH, renumber, word) for word in argv) if numbers else argv
        yield tuple(words), tuple(sorted(numbers.values()))


def withheld_fds(argv: Sequence[str]) -> list[int]:
    """The descriptors that the arguments name, and that the command does not get."""
    return [fd for fd, is_passable in _named_fds(argv).items() if not is_passable]


def refuse_network_stdio() -> None:
    """Raise if stdio has a socket that could reach the network. Node's socket pairs cannot."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        with suppress(OSError):
            if stat.S_ISSOCK(_inherited_mode(fd) or 0) and not _is_connected_unix_stream(fd):
                raise SandboxError(
                    f"{name} is a socket that the command could use to reach the network; "
                    "put `cat` and a pipe in between"
                )


def _named_fds(argv: Sequence[str]) -> dict[int, bool]:
    """The inherited descriptors that the arguments name, and whether each may be passed on.

    A socket may not, nor a folder, which would show the files as they are outside the sandbox.
    """
    # Most commands name none, and are spared compiling the pattern.
    named = {int(fd) for word in argv if "/fd/" in word for fd in re.findall(_FD_PATH, word)}
    modes = ((fd, _inherited_mode(fd)) for fd in sorted(named))
    return {fd: stat.S_ISFIFO(mode) or stat.S_ISREG(mode) for fd, mode in modes if mode is not None}


def _inherited_mode(fd: int) -> int | None:
    """The mode of a descriptor that Stella inherited. Those that it opened are close-on-exec."""
    with suppress(OSError):
        if os.get_inheritable(fd):
            return os.fstat(fd).st_mode
    return None


def _is_connected_unix_stream(fd: int) -> bool:
    import socket

    with socket.socket(fileno=os.dup(fd)) as copy, suppress(OSError):
        copy.getpeername()
        return copy.family == socket.AF_UNIX and copy.type != socket.SOCK_DGRAM
    return False


def _not_started(error: OSError) -> SandboxError:
    return SandboxError(f"the command was not started: {error.strerror}")


def _discard_until_eof(fd: int) -> None:
    while os.read(fd, _READ_BYTES):
        pass
    os.close(fd)
