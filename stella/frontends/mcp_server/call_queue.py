"""Put requests in the worker's queue, and let a read overtake the command that is running.

A read keeps its place in the queue even if it overtakes. Its job then only records it, so the runs
are in the order that the calls arrived, and a later write neither starts during the read nor misses
it in the read tracker. A read overtakes nothing else: with a write or a second command queued
before it, it waits for those.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from stella.frontends.worker import SessionWorker

# A read that is sent along with a quick command, such as `sed -i`, should see what that did.
_HEAD_START_S = 0.5


class _QueuedCall:
    """A call other than a read. Only its work knows whether the tool runs a command."""

    def __init__(self, worker: SessionWorker, work: Callable[[Callable[[], None]], Any]) -> None:
        self._overtaken_from = 0.0
        self._is_command_or_done = threading.Event()
        self.job = worker.submit(lambda: work(self._note_command))
        self.job.add_done_callback(lambda _: self._is_command_or_done.set())

    def may_be_overtaken(self) -> bool:
        """Blocks until that is known."""
        self._is_command_or_done.wait()
        wait([self.job], max(0.0, self._overtaken_from - time.monotonic()))
        return not self.job.done()

    def _note_command(self) -> None:
        self._overtaken_from = time.monotonic() + _HEAD_START_S
        self._is_command_or_done.set()


class CallQueue:
    """The protocol thread's way to the worker. A request is queued before anything is awaited."""

    def __init__(self, worker: SessionWorker) -> None:
        self._worker = worker
        self._last_call: _QueuedCall | None = None
        self._reads = queue.SimpleQueue[Callable[[], None]]()
        # One thread, so that reads keep their order. A daemon, since a signal leaves it waiting.
        threading.Thread(target=self._run_reads, name="mcp-reader", daemon=True).start()

    async def call(self, work: Callable[[Callable[[], None]], Any]) -> Any:
        """`work` is given a function to call just before it runs a command."""
        self._last_call = call = _QueuedCall(self._worker, work)
        return await self._await(call.job, call.job)

    async def read(self, early: Callable[[], Any], in_turn: Callable[[bool], Any]) -> Any:
        """Answer by `early` on the reader's thread if it may overtake, and otherwise by `in_turn`.

        The worker calls `in_turn` either way, and tells it whether `early` has answered.
        """
        ahead = self._last_call
        reply: Future[Any] = Future()
        # So that only `_await` cancels anything.
        reply.set_running_or_notify_cancel()
        has_overtaken: Future[bool] = Future()

        def overtake() -> None:
            try:
                if ahead and ahead.may_be_overtaken():
                    reply.set_result(early())
            except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001 - the job raises it
                has_overtaken.set_exception(error)
            else:
                has_overtaken.set_result(reply.done())

        def reply_in_turn(job: Future[Any]) -> None:
            if job.cancelled() or reply.done():
                return
            if error := job.exception():
                reply.set_exception(error)
            else:
                reply.set_result(job.result())

        self._reads.put(overtake)
        job = self._worker.submit(lambda: in_turn(has_overtaken.result()))
        job.add_done_callback(reply_in_turn)
        return await self._await(reply, job)

    async def _await(self, reply: Future[Any], job: Future[Any]) -> Any:
        try:
            return await asyncio.wrap_future(reply)
        except asyncio.CancelledError:
            self._worker.cancel(job)
            raise

    def _run_reads(self) -> None:
        while True:
            self._reads.get()()
