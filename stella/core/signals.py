"""Turn SIGINT, SIGTERM and SIGHUP into an exception, and defer it in critical sections.

Python runs a signal's handler between any two bytecodes of the main thread, so no `try` can protect
a resource from the moment that it is made. Code that must not leak defers the handlers instead.
A signal mask would not do: another thread takes the signal, and Python still runs its handler in
the main one.

This is on the path of every launch, so it calls `_signal` directly. The wrappers in `signal` try to
convert each handler to an enum, which makes them six times slower.
"""

import _signal  # type: ignore[import-not-found]
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import get_ident, main_thread
from types import FrameType
from typing import TYPE_CHECKING, TypeAlias

from stella.core.errors import Interrupted

if TYPE_CHECKING:
    import select

Handler: TypeAlias = Callable[[int, FrameType | None], object]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A program that uses Stella may raise from SIGALRM's handler, as a timeout.
_DEFERRED_SIGNALS = tuple(map(int, (*_STOP_SIGNALS, signal.SIGALRM)))

_innermost: "Deferral | None" = None
# Only this thread runs handlers, so only it defers them.
_main_thread = main_thread().ident


def unwind_on_signals() -> None:
    """Make SIGTERM and SIGHUP save the ledger as Ctrl-C does. Only for Stella's own process."""
    for number in _STOP_SIGNALS:
        # `nohup` and a shell's `&` ignore a signal on purpose.
        if _signal.getsignal(number) != signal.SIG_IGN:
            _signal.signal(number, _interrupt)


def replace_handlers(numbers: Iterable[int], handler: Handler) -> dict[int, Handler]:
    """Handle those of the signals that are not ignored. `restore_handlers` takes the result."""
    if get_ident() != _main_thread:
        return {}
    # None is a handler that was installed from C, and could not be put back.
    handled = (x for x in numbers if _signal.getsignal(x) not in (_signal.SIG_IGN, None))
    return {number: _signal.signal(number, handler) for number in handled}


def restore_handlers(replaced: dict[int, Handler]) -> None:
    while replaced:
        _signal.signal(*replaced.popitem())


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Defer those signals until the block ends."""
    with Deferral(except_in_poll=False):
        yield


def interrupted_only_in_poll() -> AbstractContextManager[None]:
    """Defer those signals until `interruptible_poll`, `handle_deferred` or the end of the block.

    Such blocks may nest. Inside `uninterrupted`, a signal waits for that to end.
    """
    return Deferral(except_in_poll=True)


def interruptible_poll(poller: "select.poll", milliseconds: float) -> list[tuple[int, int]]:
    """Poll, and meanwhile let the handlers run that `interrupted_only_in_poll` defers."""
    deferral = _innermost
    if not (deferral and deferral.except_in_poll and get_ident() == _main_thread):
        return poller.poll(milliseconds)
    try:
        deferral.pause()
        return poller.poll(milliseconds)
    finally:
        deferral.is_paused = False


def handle_deferred() -> None:
    """Run the handlers that `interrupted_only_in_poll` has deferred so far."""
    deferral = _innermost
    if deferral and deferral.except_in_poll and get_ident() == _main_thread:
        while deferral.arrived:
            deferral.handle_next()


class Deferral:
    """Stands in for the handlers of `_DEFERRED_SIGNALS` during a block of the main thread."""

    def __init__(self, *, except_in_poll: bool) -> None:
        self.except_in_poll = except_in_poll
        self.arrived: dict[int, FrameType | None] = {}
        self.is_paused = False
        self._is_active = False
        self._outer = _innermost
        self._handlers: dict[int, Handler] = {}

    def __enter__(self) -> None:
        global _innermost
        is_covered = self.except_in_poll and self._outer and self._outer.except_in_poll
        if is_covered or get_ident() != _main_thread:
            return
        try:
            self._is_active, _innermost = True, self
            for number in _DEFERRED_SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self._handlers[number] = handler
                    _signal.signal(number, self)
        except BaseException:
            self.restore()
            raise

    def __exit__(self, *_: object) -> None:
        if self._is_active:
            self.restore()
            while self.arrived:
                self.handle_next()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not self._is_active:
            # Another signal cut `restore` short.
            self._handlers[number](number, frame)
            return
        self.arrived[number] = frame
        if self.is_paused:
            self.pause()

    def pause(self) -> None:
        """Run handlers as signals arrive, until one raises: the clean-up must not meet a second."""
        self.is_paused = True
        while self.arrived:
            self.is_paused = False
            self.handle_next()
            self.is_paused = True

    def handle_next(self) -> None:
        number = next(iter(self.arrived))
        self._handlers[number](number, self.arrived.pop(number))

    def restore(self) -> None:
        global _innermost
        try:
            for number, handler in reversed(self._handlers.items()):
                # A handler may have installed another.
                if _signal.getsignal(number) is self:
                    _signal.signal(number, handler)
        finally:
            self._is_active, _innermost = False, self._outer


def _interrupt(number: int, _frame: FrameType | None) -> None:
    raise Interrupted(signal.Signals(number))


def _after_fork() -> None:
    """The thread that forked is now the main one, and may not be the one that was deferring."""
    global _main_thread
    _main_thread = get_ident()
    while _innermost:
        _innermost.restore()


os.register_at_fork(after_in_child=_after_fork)
