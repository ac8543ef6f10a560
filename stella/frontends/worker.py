"""Run jobs from any thread, in order, on the one thread that uses a session."""

import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from stella.core.errors import as_interrupted
from stella.session import Session


@dataclass(eq=False)
class Job:
    """One piece of work for a `SessionWorker`."""

    work: Callable[[], Any]
    result: Future[Any] = field(default_factory=Future)
    is_cancelled: bool = False


class SessionWorker:
    """A queue of jobs for one session. `run` works through it, and any thread may add or cancel."""

    def __init__(self, session: Session) -> None:
        self.current: Job | None = None
        self._session = session
        self._queue: queue.SimpleQueue[Job | Exception | None] = queue.SimpleQueue()
        # Keeps a late cancellation from stopping the next job. Re-entrant for signal handlers.
        self._lock = threading.RLock()

    def submit(self, work: Callable[[], Any]) -> Job:
        job = Job(work)
        self._queue.put(job)
        return job

    def cancel(self, job: Job) -> None:
        """Stop a job that is running. One that is still queued never starts."""
        with self._lock:
            job.is_cancelled = True
            if job is self.current:
                self._session.cancel()

    def stop(self, error: Exception | None = None) -> None:
        """Make `run` return, or raise this error, after the jobs that are queued."""
        self._queue.put(error)

    def run(self, on_idle: Callable[[], None] | None = None, idle_s: float | None = None) -> None:
        """Work until `stop`, and call `on_idle` after each `idle_s` seconds without a job."""
        while True:
            try:
                job = self._queue.get(timeout=idle_s)
            except queue.Empty:
                if on_idle:
                    on_idle()
                continue
            if isinstance(job, Exception):
                raise job
            if job is None:
                return
            # Entered before the job can be cancelled, so that no cancellation is lost.
            with self._session.cancel_scope():
                self._run_job(job)

    def _run_job(self, job: Job) -> None:
        with self._lock:
            if job.is_cancelled:
                job.result.cancel()
            if not job.result.set_running_or_notify_cancel():
                return
            self.current = job
        try:
            job.result.set_result(job.work())
        except KeyboardInterrupt as stop:
            # A signal ends the worker, and a cancellation only its job.
            if not (job.is_cancelled and as_interrupted(stop).by == signal.SIGINT):
                raise
            job.result.set_exception(stop)
        except Exception as error:  # noqa: BLE001 - one job's fault must not end the rest
            job.result.set_exception(error)
        finally:
            with self._lock:
                self.current = None
