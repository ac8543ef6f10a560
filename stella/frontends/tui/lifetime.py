"""Open the chat, and however it ends, restore the terminal, end the tools and save the ledger."""

import gc
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from stella.core import log
from stella.core.errors import Interrupted
from stella.core.events import Event
from stella.frontends.tui.app import ChatApp
from stella.frontends.tui.controller import ChatController

# Drawing a frame gives up the GIL many times, and waits this long each time if the worker is busy.
_SWITCH_INTERVAL_S = 0.0005
# A full collection stops every thread for as long as it takes to walk the transcript and an SDK.
_GC_THRESHOLDS = (2000, 10, 1000)


def chat(workspace: str | None, flags: Mapping[str, object], *, resume: bool) -> list[Event]:
    """Returns the session's file changes and usage."""
    stops: list[int] = []
    with ExitStack() as stack:
        stack.enter_context(_short_pauses())
        stack.enter_context(log.buffered())
        handlers = stack.enter_context(ExitStack())
        controller = stack.enter_context(closing(ChatController(workspace, flags, resume=resume)))
        app = ChatApp(controller)

        def stop(number: int, _frame: object) -> None:
            # Raising here would unwind Textual from any point, and leave the terminal raw.
            stops.append(number)
            controller.interrupt()
            app.must_quit = True

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                handlers.callback(signal.signal, number, signal.signal(number, stop))
        app.run()
    if stops:
        raise Interrupted(signal.Signals(stops[0]))
    if app.failure:
        raise app.failure
    return controller.totals


@contextmanager
def _short_pauses() -> Iterator[None]:
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)
