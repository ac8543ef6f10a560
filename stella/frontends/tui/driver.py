"""Textual's driver, made to outlive its terminal."""

import sys
from typing import IO, Any, cast

from textual.drivers.linux_driver import LinuxDriver

from stella.core.log import suppress


class Driver(LinuxDriver):
    """A write that fails would end Textual's writer thread, and then block the chat for ever."""

    def start_application_mode(self) -> None:
        self._file = cast(Any, _Screen(sys.__stderr__ or sys.stderr, self))
        super().start_application_mode()  # type: ignore[no-untyped-call]

    def hang_up(self) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._app.exit)


class _Screen:
    def __init__(self, file: IO[str], driver: Driver) -> None:
        self._file, self._driver = file, driver
        self._is_gone = False

    def write(self, text: str) -> None:
        if self._is_gone:
            return
        try:
            self._file.write(text)
            self._file.flush()
        except OSError:
            self._is_gone = True
            self._driver.hang_up()

    def flush(self) -> None:
        """Each write has been flushed."""
