"""While a command has Stella's own stdio, it also gets the signals that were meant for it."""

import os
import signal
import threading
import time
from typing import Any

from stella.core.log import suppress
from stella.sandbox.process import Process

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_STOPS = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP)
_RELAYED = (*_STOPS, signal.SIGUSR1, signal.SIGUSR2)
# How long a command has to clean up after it is told to stop.
GRACE_S = 2.0


def controlling_terminal() -> int | None:
    """The standard stream that is this process's own terminal, if one is."""
    for fd in range(3):
        with suppress(OSError):
            os.tcgetpgrp(fd)
            return fd
    return None


class Relay:
    def __init__(self, process: Process) -> None:
        # The first signal that asked for a stop, and when the command's time will be up.
        self.stopped_by: int | None = None
        self.deadline = float("inf")
        self._process = process
        self._terminal = controlling_terminal()
        self._had_foreground = self._is_in_foreground()
        self._handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in _RELAYED:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._relay)

    def close(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if self._terminal is not None and self._had_foreground and self._is_abandoned():
            # A shell in a PID namespace cannot name the job that it took the terminal from.
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, os.getpgrp())
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def _relay(self, number: int, _frame: object) -> None:
        # The terminal has told the command too, and an editor or a REPL carries on after Ctrl-C.
        if number in _FROM_KEYBOARD and self._is_in_foreground():
            return
        self._process.send_signal(number)
        if number in _STOPS and self.stopped_by is None:
            self.stopped_by, self.deadline = number, time.monotonic() + GRACE_S

    def _foreground(self) -> int | None:
        with suppress(OSError):
            return None if self._terminal is None else os.tcgetpgrp(self._terminal)
        return None

    def _is_in_foreground(self) -> bool:
        return self._foreground() == os.getpgrp()

    def _is_abandoned(self) -> bool:
        """Whether the terminal belongs to a job that is gone, rather than to the user's shell."""
        try:
            os.killpg(self._foreground() or 0, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False
