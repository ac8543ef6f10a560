"""Open the chat, and however it ends, restore the terminal, end the tools and save the ledger."""

import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing

from stella.core.errors import Interrupted
from stella.core.events import Event
from stella.tui.app import ChatApp
from stella.tui.worker import Worker

# Drawing a frame gives up the GIL many times, and waits this long each time if the worker is busy.
_SWITCH_INTERVAL_S = 0.0005


def chat(workspace: str | None, flags: Mapping[str, object], *, resume: bool) -> list[Event]:
    """Returns the session's file changes and usage."""
    stops: list[int] = []
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        handlers = stack.enter_context(ExitStack())
        worker = stack.enter_context(closing(Worker(workspace, flags, resume=resume)))
        app = ChatApp(worker)

        def stop(number: int, _frame: object) -> None:
            # Raising here would unwind Textual from any point, and leave the terminal raw.
            stops.append(number)
            worker.interrupt()
            app.must_quit = True

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                handlers.callback(signal.signal, number, signal.signal(number, stop))
        app.run()
    if stops:
        raise Interrupted(signal.Signals(stops[0]))
    if app.failure:
        raise app.failure
    return worker.account
