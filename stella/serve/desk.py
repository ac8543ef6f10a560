"""Take requests from any thread, and carry them out in order on the one that owns the session."""

import queue
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import Interrupted, StellaError
from stella.core.events import Emit, Event, ToolStart
from stella.core.report import Status
from stella.foundry.catalog import Catalog
from stella.foundry.workshop import Workshop
from stella.mcp import PREFIX
from stella.session import Session
from stella.tools.notes import with_notes

# How often an idle server looks for tools that were turned on or off from another terminal.
_LOOK_AGAIN_S = 2.0


@dataclass(eq=False)
class Job:
    work: Callable[[], Any]
    result: Future[Any] = field(default_factory=Future)
    is_cancelled: bool = False


class Desk:
    def __init__(self, root: Path, flags: Mapping[str, Any], emit: Emit) -> None:
        # Called on the session's thread, when the tools differ from those last listed.
        self.on_tools_changed: Callable[[], None] = lambda: None
        self._emit = emit
        self._session = Session(root, _listener=self._listen, **flags)
        self._builtin = self._session._toolbox.specs()
        self._workshop = Workshop(root, self._session._settings)
        self._catalog = Catalog(self._workshop)
        self._known: tuple[ToolSpec, ...] | None = None
        self._jobs: queue.SimpleQueue[Job | Exception | None] = queue.SimpleQueue()
        self._current: Job | None = None
        # Keeps a late cancellation from stopping the call that follows.
        self._lock = threading.Lock()

    def list_tools(self) -> Job:
        return self._submit(self._list)

    def call(self, name: str, arguments: Mapping[str, Any] | None) -> Job:
        return self._submit(partial(self._call, name, arguments))

    def cancel(self, job: Job) -> None:
        with self._lock:
            job.is_cancelled = True
            if job is self._current:
                self._session._cancel()

    def finish(self, error: Exception | None = None) -> None:
        """Make `work` return, or raise this error."""
        self._jobs.put(error)

    def work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_LOOK_AGAIN_S)
            except queue.Empty:
                self._announce()
                continue
            if isinstance(job, Exception):
                raise job
            if job is None:
                return
            self._carry_out(job)

    def close(self) -> None:
        with closing(self._workshop):
            self._session.close()

    def _submit(self, work: Callable[[], Any]) -> Job:
        job = Job(work)
        self._jobs.put(job)
        return job

    def _carry_out(self, job: Job) -> None:
        with self._lock:
            if job.is_cancelled or not job.result.set_running_or_notify_cancel():
                return
            self._current = job
        try:
            job.result.set_result(job.work())
        except Interrupted as stop:
            is_ours = job.is_cancelled and stop.by == signal.SIGINT
            self._end_early("aborted", "cancelled by the client" if is_ours else str(stop))
            if not is_ours:
                raise
        except Exception as error:  # noqa: BLE001 - one request's fault must not end the rest
            self._end_early("error", f"internal error: {error!r}")
            job.result.set_exception(error)
        finally:
            with self._lock:
                self._current = None

    def _call(self, name: str, arguments: Mapping[str, Any] | None) -> ToolResult:
        """One call is one run, so the foundry works between calls."""
        if name.startswith(PREFIX):
            return ToolResult(False, f"there is no tool named {name}; other servers' are not lent")
        if self._known is None:
            self._known = self._specs()
        try:
            result = self._session.call(name, arguments)
            summary = self._session.end_turn()
        except StellaError as error:
            self._end_early("error", str(error))
            return ToolResult(False, str(error))
        assert summary is not None
        self._announce()
        if summary.violations or (result.ok and summary.status != "completed"):
            note = f"run {summary.run_id} failed: {summary.reason}"
            return ToolResult(False, with_notes(result.output, [note]))
        return result

    def _end_early(self, status: Status, reason: str) -> None:
        if turn := self._session._turn:
            self._session._save(turn, status, reason)

    def _list(self) -> tuple[ToolSpec, ...]:
        self._known = self._specs()
        return self._known

    def _announce(self) -> None:
        if self._known is not None and self._known != self._list():
            self.on_tools_changed()

    def _specs(self) -> tuple[ToolSpec, ...]:
        """Read afresh and outside any run, so that a client that only looks leaves no trace."""
        try:
            custom = self._catalog.listing().tools.values()
            return (*self._builtin, *(each.manifest.spec for each in custom))
        except StellaError:
            # The next call meets the same fault, and reports it.
            return self._known or self._builtin

    def _listen(self, event: Event) -> None:
        # A cancellation that came before the run had begun found nothing to stop.
        if isinstance(event, ToolStart) and self._current and self._current.is_cancelled:
            self._session._cancel()
        self._emit(event)
