"""A command's descriptors: feed its stdin, and drain its output in bounded memory."""

import os
import select
import stat
from operator import attrgetter

from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.core.text import HeadAndTail
from stella.sandbox.scripts import ScriptFile, script_file
from stella.sandbox.values import Command

_READ_BYTES = 1 << 16
# More than a pipe can hold, so a child left writing cannot keep the call from returning.
_LAST_READS = 32
_NAMES = ("stdin", "stdout", "stderr")

# All that `Streams` are made from.
needs_of = attrgetter("passthrough", "merge_output", "output_limit", "script")


class Streams:
    """All but stdin can be made ahead, from an earlier command that is like the next."""

    def __init__(self, command: Command) -> None:
        self.stdout, self.stderr = (
            HeadAndTail(command.output_limit),
            HeadAndTail(command.output_limit),
        )
        self.poller = select.poll()
        self.made_for = needs_of(command)
        # The command's ends, in the order of their numbers there.
        self.theirs: list[int] = []
        self._lent: list[int] = []
        self._outputs: dict[int, HeadAndTail] = {}
        self._input: int | None = None
        self._unsent = memoryview(b"")
        self._script: ScriptFile | None = None
        try:
            if command.passthrough:
                self.theirs += map(self._own_stream, range(3))
            else:
                stdout = self._output_pipe(self.stdout)
                stderr = stdout if command.merge_output else self._output_pipe(self.stderr)
                self.theirs += (stdout, stderr)
            if command.script is not None:
                self._script = script_file(command.script)
                self.theirs.append(self._script.fd)
        except OSError as error:
            self.close()
            raise _not_started(error) from None

    def open_input(self, data: bytes, *, is_conversation: bool) -> None:
        """Never ahead: a fork that held this pipe would keep the command from seeing its end.

        In a conversation, stdin stays open for `take_pipes`.
        """
        try:
            if self._script:
                self._script.make_readable()
            if data or is_conversation:
                theirs, self._input = os.pipe()
            else:
                theirs = os.open(os.devnull, os.O_RDONLY)
        except OSError as error:
            raise _not_started(error) from None
        self._lent.append(theirs)
        self.theirs.insert(0, theirs)
        if self._input is None or is_conversation:
            return
        if len(data) <= select.PIPE_BUF:
            # An empty pipe takes this much at once.
            os.write(self._input, data)
            ours, self._input = self._input, None
            os.close(ours)
        else:
            self._unsent = memoryview(data)
            os.set_blocking(self._input, False)
            self.poller.register(self._input, select.POLLOUT)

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

    def _output_pipe(self, capture: HeadAndTail) -> int:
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


def _not_started(error: OSError) -> SandboxError:
    return SandboxError(f"the command was not started: {error.strerror}")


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
