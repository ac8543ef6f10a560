"""A command's descriptors: feed its stdin, and drain its output in bounded memory."""

import os
import select
import stat
from contextlib import suppress

from stella.core.errors import SandboxError
from stella.sandbox.scripts import script_file
from stella.sandbox.values import Command

_READ_BYTES = 1 << 16
# More than a pipe can hold, so a child left writing cannot keep the call from returning.
_LAST_READS = 32
_NAMES = ("stdin", "stdout", "stderr")


class Capture:
    """The head and the tail of a stream, and a count of it all."""

    def __init__(self, limit: int) -> None:
        self.total = 0
        self._limit = limit
        self._kept = bytearray()

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self._kept += data
        if len(self._kept) > 2 * self._limit:
            self._trim()

    def value(self) -> bytes:
        if self.total <= self._limit:
            return bytes(self._kept)
        self._trim()
        half = self._limit // 2
        gap = f"\n[{self.total - self._limit:,} bytes dropped]\n".encode()
        return bytes(self._kept[:half] + gap + self._kept[half:])

    def _trim(self) -> None:
        half = self._limit // 2
        del self._kept[half : half + len(self._kept) - self._limit]


class Streams:
    def __init__(self, command: Command, *, is_conversation: bool = False) -> None:
        """In a conversation, stdin stays open for `take_pipes`."""
        self.stdout, self.stderr = Capture(command.output_limit), Capture(command.output_limit)
        self.poller = select.poll()
        # The command's ends, in the order of their numbers there.
        self.theirs: list[int] = []
        self._lent: list[int] = []
        self._outputs: dict[int, Capture] = {}
        self._input: int | None = None
        self._unsent = memoryview(command.stdin)
        try:
            if command.passthrough:
                self.theirs += map(self._own_stream, range(3))
            else:
                self._open_pipes(command, is_conversation)
            if command.script is not None:
                self._script = script_file(command.script)
                self.theirs.append(self._script.fd)
        except OSError as error:
            self.close()
            raise SandboxError(f"the command was not started: {error.strerror}") from None

    def handed_over(self) -> None:
        while self._lent:
            os.close(self._lent.pop())

    def take_pipes(self) -> tuple[int, int]:
        """The command's stdin and stdout, which become the caller's to use and to close."""
        assert self._input is not None
        stdin, self._input = self._input, None
        stdout = next(iter(self._outputs))
        del self._outputs[stdout]
        self.poller.unregister(stdout)
        return stdin, stdout

    def serve(self, fd: int) -> None:
        if fd == self._input:
            self._feed(fd)
        elif data := os.read(fd, _READ_BYTES):
            self._outputs[fd].add(data)
        else:
            del self._outputs[fd]
            self.poller.unregister(fd)
            os.close(fd)

    def finish(self, *, lingers: bool) -> None:
        """Take what was written before the command exited."""
        self._close_input()
        for _ in range(_LAST_READS):
            ready = self.poller.poll(0) if self._outputs else []
            if not ready:
                break
            for fd, _ in ready:
                self.serve(fd)
        while lingers and self._outputs:
            _discard_in_background(self._outputs.popitem()[0])

    def close(self) -> None:
        self.handed_over()
        self._close_input()
        while self._outputs:
            os.close(self._outputs.popitem()[0])

    def _open_pipes(self, command: Command, is_conversation: bool) -> None:
        if command.stdin or is_conversation:
            theirs, self._input = os.pipe()
            self.theirs.append(self._lend(theirs))
            if not is_conversation:
                self._send(self._input, command.stdin)
        else:
            self.theirs.append(self._lend(os.open(os.devnull, os.O_RDONLY)))
        self.theirs.append(self._output_pipe(self.stdout))
        self.theirs.append(
            self.theirs[1] if command.merge_output else self._output_pipe(self.stderr)
        )

    def _send(self, fd: int, data: bytes) -> None:
        if len(data) <= select.PIPE_BUF:
            # An empty pipe takes this much at once.
            os.write(fd, data)
            self._input = None
            os.close(fd)
        else:
            os.set_blocking(fd, False)
            self.poller.register(fd, select.POLLOUT)
            self._feed(fd)

    def _output_pipe(self, capture: Capture) -> int:
        ours, theirs = os.pipe()
        self._outputs[ours] = capture
        self.poller.register(ours, select.POLLIN)
        return self._lend(theirs)

    def _own_stream(self, fd: int) -> int:
        # If Stella was started without this stream, the number may be one of its own files by now.
        with suppress(OSError):
            if os.get_inheritable(fd):
                return fd
        return self._lend(os.open(os.devnull, os.O_RDWR))

    def _lend(self, fd: int) -> int:
        self._lent.append(fd)
        return fd

    def _feed(self, fd: int) -> None:
        try:
            self._unsent = self._unsent[os.write(fd, self._unsent[:_READ_BYTES]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._close_input()

    def _close_input(self) -> None:
        fd, self._input = self._input, None
        if fd is not None:
            with suppress(KeyError):
                self.poller.unregister(fd)
            os.close(fd)


def refuse_network_stdio() -> None:
    """An inherited socket is a way out, unless it is a local stream like those Node gives."""
    for fd, name in enumerate(_NAMES):
        with suppress(OSError):
            is_socket = os.get_inheritable(fd) and stat.S_ISSOCK(os.fstat(fd).st_mode)
            if is_socket and not _is_local_stream(fd):
                raise SandboxError(
                    f"{name} is a socket that the command could use to reach the network; "
                    "put `cat` and a pipe in between"
                )


def _is_local_stream(fd: int) -> bool:
    import socket

    with socket.socket(fileno=os.dup(fd)) as copy:
        try:
            copy.getpeername()
        except OSError:
            return False
        return copy.family == socket.AF_UNIX and copy.type != socket.SOCK_DGRAM


def _discard_in_background(fd: int) -> None:
    """A server that was left running would die of SIGPIPE, or block once the pipe is full."""
    import threading

    def discard() -> None:
        while os.read(fd, _READ_BYTES):
            pass
        os.close(fd)

    threading.Thread(target=discard, daemon=True).start()
