"""Run jobs from any thread, in order, on the one thread that uses a session."""

import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from stella.core.errors import as_interrupted
from stella.session import Session


class SessionWorker:
    """A queue of jobs for one session. `run` works through it, and any thread may add or cancel."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._queue = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        self._running: Future[Any] | None = None
        self._cancelled: Future[Any] | None = None
        # Keeps a late cancellation from stopping the next job.
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        job: Future[Any] = Future()
        self._queue.put((job, work))
        return job

    def cancel(self, job: Future[Any]) -> None:
        """Stop a job that is running. One that is still queued never starts."""
        with self._lock:
            job.cancel()
            if job is self._running:
                self._cancelled = job
                self._session.cancel()

    def stop(self) -> None:
        """Make `run` return, after the jobs that are queued."""
        self._queue.put(None)

    def run(self, on_idle: Callable[[], None] = lambda: None, idle_s: float | None = None) -> None:
        """Work until `stop`, and call `on_idle` after each `idle_s` seconds without a job."""
        while True:
            try:
                queued = self._queue.get(timeout=idle_s)
            except queue.Empty:
                on_idle()
                continue
            if queued is None:
                return
            # Entered before the job can be cancelled, so that no cancellation is lost.
            with self._session.cancel_scope:
                self._run_job(*queued)

    def _run_job(self, job: Future[Any], work: Callable[[], Any]) -> None:
        with self._lock:
            if not job.set_running_or_notify_cancel():
                return
            self._running = job
        try:
            job.set_result(work())
        except KeyboardInterrupt as stop:
            # A signal ends the worker, and a cancellation only its job.
            if not (job is self._cancelled and as_interrupted(stop).by == signal.SIGINT):
                raise
            job.set_exception(stop)
        except Exception as error:  # noqa: BLE001 - one job's fault must not end the rest
            job.set_exception(error)
        finally:
            with self._lock:
                self._running = None
