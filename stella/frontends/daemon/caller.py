"""Make the daemon's process stand in for one caller, so that the cold path's code can run in it."""

import fcntl
import locale
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple, Self

from stella.core import log
from stella.core.errors import Declined, Interrupted

# A process reads these only as it starts, or they make it do something else altogether.
_START_UP_VARIABLES = (
    b"PYTHONHOME",
    b"PYTHONPATH",
    b"STELLA_LOG",
    b"STELLA_SIMD",
    b"_STELLA_COMPLETE",
)
# In the daemon these would be its own descriptors and terminal.
_OWN_PATH = re.compile(rb"/(?:dev|proc/self|proc/thread-self)/fd\b|/dev/tty\b")


class CallRequest(NamedTuple):
    """What the executable sends, as native/launch/peer.h describes it."""

    umask: int
    script: bytes
    arguments: list[str]
    environment: dict[bytes, bytes]

    @classmethod
    def parse(cls, message: bytes) -> Self:
        if _OWN_PATH.search(message):
            raise Declined("an argument or a variable names one of the caller's own descriptors")
        try:
            umask, count, script, *strings = message.split(b"\0")[:-1]
            arguments, entries = strings[: int(count)], strings[int(count) :]
            environment = dict(entry.split(b"=", 1) for entry in entries)
            if len(environment) == len(entries) and b"" not in environment:
                return cls(int(umask) & 0o777, script, [*map(os.fsdecode, arguments)], environment)
        except ValueError as error:
            log.ignored(error)
        raise Declined("the request or its environment is malformed")

    def encode(self) -> bytes:
        strings = [b"%d" % self.umask, b"%d" % len(self.arguments), self.script]
        strings += map(os.fsencode, self.arguments)
        strings += map(b"=".join, self.environment.items())
        return b"".join(each + b"\0" for each in strings)


class CallerAdopter:
    """Takes on each caller's surroundings in turn. Between calls, stdio is /dev/null."""

    def __init__(self) -> None:
        self._null = os.open(os.devnull, os.O_RDWR)
        self._environment = dict(os.environb)
        self._start_up = [*map(self._environment.get, _START_UP_VARIABLES)]
        self._connection: socket.socket | None = None
        self._fatal_signal = signal.SIGKILL
        signal.signal(signal.SIGIO, self._read_signals)
        # Its handler waits for a safe point, as those of the signals that stop Stella do.
        signal.signal(signal.SIGALRM, self._abort)
        self._release()

    def require_same_start_up(self, request: CallRequest) -> None:
        for name, value in zip(_START_UP_VARIABLES, self._start_up, strict=True):
            if request.environment.get(name) != value:
                raise Declined(f"{name.decode()} differs")

    @contextmanager
    def adopted(
        self, request: CallRequest, fds: Sequence[int], connection: socket.socket
    ) -> Iterator[None]:
        """`fds` are the caller's stdio and its folder. The block may be interrupted at once."""
        if len(fds) != 4 or any(map(os.isatty, fds)):
            raise Declined("the caller is on a terminal, or lacks a standard stream")
        try:
            try:
                os.fchdir(fds[3])
            except OSError as error:
                raise Declined(f"the caller's folder cannot be entered: {error.strerror}") from None
            for number, fd in enumerate(fds[:3]):
                os.dup2(fd, number)
            os.umask(request.umask)
            self._set_environment(request.environment)
            with _new_python_streams():
                try:
                    self._listen_to(connection)
                    yield
                finally:
                    self._connection = None
        finally:
            self._release()

    def _set_environment(self, wanted: dict[bytes, bytes]) -> None:
        """It stays until the next call, which usually has the same."""
        if wanted == self._environment:
            return
        for name in os.environb.keys() - wanted.keys():
            del os.environb[name]
        os.environb.update(wanted)
        self._environment = wanted
        tempfile.tempdir = None
        # As Python does when it starts (PEP 538).
        if not wanted.get(b"LC_ALL") and _names_c_locale():
            os.environ["LC_CTYPE"] = "C.UTF-8"

    def _release(self) -> None:
        """Whoever reads the caller's output waits until this copy is closed too."""
        for number in range(3):
            os.dup2(self._null, number)
        os.chdir("/")

    def _listen_to(self, connection: socket.socket) -> None:
        """The caller's signals come by its connection, so that a late one hits no other call."""
        self._connection = connection
        fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        self._read_signals(signal.SIGIO, None)

    def _read_signals(self, _number: int, frame: FrameType | None) -> None:
        while connection := self._connection:
            try:
                message = connection.recv(1)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if not message:
                # The caller was killed, and so prints nothing more.
                self._connection = None
                for number in range(3):
                    os.dup2(self._null, number)
            self._deliver(signal.Signals(message[0]) if message else signal.SIGKILL, frame)

    def _deliver(self, number: signal.Signals, frame: FrameType | None) -> None:
        """Run a signal's handler. One that has none would have killed the cold path's process."""
        handler = signal.getsignal(number)
        if not callable(handler):
            self._fatal_signal, number = number, signal.SIGALRM
            handler = signal.getsignal(number)
        assert callable(handler)
        handler(number, frame)

    def _abort(self, _number: int, _frame: FrameType | None) -> None:
        raise Interrupted(self._fatal_signal)


@contextmanager
def _new_python_streams() -> Iterator[None]:
    """So that nothing of one caller's is left in a buffer for the next."""
    before = sys.stdin, sys.stdout, sys.stderr
    sys.stdin, sys.stdout, sys.stderr = streams = [
        open(fd, mode, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for fd, mode in enumerate("rww")
    ]
    try:
        yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = before
        for stream in streams:
            with log.suppress(OSError):
                stream.close()


def _names_c_locale() -> bool:
    """Whether the environment names no locale, or one that is not installed."""
    own = locale.setlocale(locale.LC_CTYPE)
    try:
        return locale.setlocale(locale.LC_CTYPE, "") == "C"
    except locale.Error:
        return True
    finally:
        locale.setlocale(locale.LC_CTYPE, own)
