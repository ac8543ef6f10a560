"""Run the chat. However it ends, restore the terminal, end the tools and save the ledger."""

import gc
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import IO, Any, cast

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

from stella.core import log
from stella.core.errors import Interrupted
from stella.core.events import Event
from stella.frontends.tui.controller import ChatController
from stella.frontends.tui.screen import ChatScreen

# Drawing a frame gives up the GIL many times, and waits this long each time if the worker is busy.
_SWITCH_INTERVAL_S = 0.0005
# A full collection stops every thread for as long as it takes to walk the transcript and an SDK.
_GC_THRESHOLDS = (2000, 10, 1000)


class ChatApp(App[None], inherit_bindings=False):
    """The Textual application. It has one screen, and keeps the first crash for `chat` to raise."""

    TITLE = "Stella"
    CSS_PATH = "chat.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, controller: ChatController) -> None:
        # The terminal's own colours, which suit its background whether that is dark or light.
        super().__init__(_HangupDriver, ansi_color=True)
        self.theme = "ansi-dark"
        self.animation_level = "none"
        self.failure: BaseException | None = None
        self.view = ChatScreen(controller, self._handle_exception)

    def get_default_screen(self) -> ChatScreen:
        return self.view

    def _handle_exception(self, error: BaseException) -> None:
        # Textual's own prints every local variable, API keys included, and has no public hook.
        self.failure = self.failure or error
        self.exit(return_code=1)


class _HangupDriver(LinuxDriver):
    """Exits when the terminal is gone. A failed write would otherwise block the chat for ever."""

    def start_application_mode(self) -> None:
        # Textual's writer thread dies of any error, and `_file` is the only way to wrap its stream.
        self._file = cast(Any, _TerminalWriter(sys.__stderr__ or sys.stderr, self._exit_app))
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def _exit_app(self) -> None:
        with log.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._app.exit)


class _TerminalWriter:
    def __init__(self, file: IO[str], on_hangup: Callable[[], None]) -> None:
        self._file, self._on_hangup = file, on_hangup
        self._is_gone = False

    def write(self, text: str) -> None:
        if self._is_gone:
            return
        try:
            self._file.write(text)
            self._file.flush()
        except OSError as error:
            log.ignored(error)
            self._is_gone = True
            self._on_hangup()

    def flush(self) -> None:
        """Each write has been flushed."""


def chat(
    workspace: str | None, flags: Mapping[str, object], *, resume: bool, picks: bool
) -> list[Event]:
    """Run the chat until it ends, and return the session's file changes and usage."""
    received: list[int] = []
    with ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        stack.callback(gc.set_threshold, *gc.get_threshold())
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.set_threshold(*_GC_THRESHOLDS)
        stack.enter_context(log.buffered())
        # Entered first, so that the signal handlers stay until the session has closed.
        handlers = stack.enter_context(ExitStack())
        controller = ChatController(workspace, flags, resume=resume, picks=picks)
        stack.enter_context(closing(controller))
        app = ChatApp(controller)

        def stop(number: int, _frame: object) -> None:
            # Raising here would unwind Textual from any point, and leave the terminal raw.
            received.append(number)
            controller.interrupt()
            app.view.must_quit = True

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                handlers.callback(signal.signal, number, signal.signal(number, stop))
        app.run()
    if received:
        raise Interrupted(signal.Signals(received[0]))
    if app.failure:
        raise app.failure
    return controller.totals
