"""The one thread that owns the session. The view hands it jobs, and reads its updates."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from stella.core.errors import StellaError
from stella.core.events import Event, Failure, FileChange, Text, Usage
from stella.core.report import Summary
from stella.tui.markdown import Preloader
from stella.tui.session import ChatSession
from stella.tui.updates import Crashed, Finished, Update

Job: TypeAlias = Callable[[ChatSession], Summary | None]


class Worker:
    def __init__(self, workspace: str | None, flags: Mapping[str, object], *, resume: bool) -> None:
        """Raises what stops a session from opening, so that it is said before the screen is up."""
        self.updates: deque[Update] = deque()
        self.account: list[Event] = []
        self._preloader = Preloader()
        self._thread = ThreadPoolExecutor(1, "session")
        try:
            opening = self._thread.submit(ChatSession, workspace, flags, self._post, resume=resume)
            self._session = opening.result()
        except BaseException:
            self._thread.shutdown()
            raise
        self.root = self._session.root
        # Only ever appended to, so any thread may read it.
        self.run_ids = self._session.run_ids

    def start(self, job: Job) -> None:
        """Give it one job at a time. Each ends with a `Finished`."""
        self._session.interrupted.clear()
        self._thread.submit(self._do, job)

    def interrupt(self) -> None:
        self._session.interrupt()

    def close(self) -> None:
        self.interrupt()
        with self._thread:
            self._thread.submit(self._session.close).result()

    def _do(self, job: Job) -> None:
        summary = None
        try:
            summary = job(self._session)
        except StellaError as error:
            self._post(Failure(str(error)))
        except KeyboardInterrupt:
            pass
        except BaseException as error:  # noqa: BLE001 - raised again once the terminal is restored
            self._post(Crashed(error))
        self._post(Finished(summary))

    def _post(self, update: Update) -> None:
        if isinstance(update, FileChange | Usage):
            self.account.append(update)
        elif isinstance(update, Text):
            self._preloader.feed(update.text)
        self.updates.append(update)
