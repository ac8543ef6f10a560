"""Supervise a command on a thread of its own, while its caller takes the output or awaits the end.

The caller's code never runs on the supervising thread, so a slow callback cannot hold up a timeout
or a memory limit. It only makes the command wait to write, as a slow reader of a pipe does.

Each command gets a new thread. A pool would cap how many run at once, and its threads, which are
not daemons, would keep the interpreter from exiting.
"""

import inspect
import queue
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.sandbox.command import Command, Outcome, StreamName

Launch: TypeAlias = Callable[[Command, threading.Event | None], Outcome]
_OnOutput: TypeAlias = Callable[[StreamName, bytes], object]
# Any number of chunks of output, and then the outcome or what was raised.
_Message: TypeAlias = tuple[StreamName, bytes] | Outcome | BaseException

# Each is one read from a pipe, of 64 KiB at most.
_MAX_WAITING_CHUNKS = 16


class _CommandThread:
    """Runs one command, and hands each message to `post`. It is the command's `OutputSink`."""

    def __init__(self, post: Callable[[_Message], object]) -> None:
        self.cancel = threading.Event()
        self.is_running = False
        # The caller counts what it has taken. Each counter has one writer, so neither needs a lock.
        self.taken = self._posted = 0
        self._post = post

    def start(self, launch: Launch, command: Command, *, streams: bool) -> None:
        command = replace(command, sink=self) if streams else command
        thread = threading.Thread(target=self._run, args=(launch, command), daemon=True)
        with uninterrupted():
            self.is_running = True
            try:
                thread.start()
            except RuntimeError as error:
                self.is_running = False
                why = f"the command was not started: {error}; run fewer at once"
                raise SandboxError(why) from None

    def put(self, stream: StreamName, data: bytes) -> None:
        self._posted += 1
        self._post((stream, data))

    def is_full(self) -> bool:
        return self._posted - self.taken >= _MAX_WAITING_CHUNKS

    def _run(self, launch: Launch, command: Command) -> None:
        result: Outcome | BaseException
        try:
            result = launch(command, self.cancel)
        except BaseException as error:  # noqa: BLE001 - the caller raises it
            result = error
        self.is_running = False
        self._post(result)


def stream_from_thread(launch: Launch, command: Command, on_output: _OnOutput) -> Outcome:
    """Run a command, and call `on_output` on this thread. If this raises, the tree is gone."""
    messages: queue.SimpleQueue[_Message] = queue.SimpleQueue()
    thread = _CommandThread(messages.put)
    try:
        thread.start(launch, command, streams=True)
        while isinstance(message := messages.get(), tuple):
            on_output(*message)
            thread.taken += 1
    finally:
        thread.cancel.set()
        with uninterrupted():
            while thread.is_running:
                messages.get()
    return _result(message)


async def await_in_thread(launch: Launch, command: Command, on_output: _OnOutput | None) -> Outcome:
    """The same for an asyncio task, which awaits what `on_output` returns if it can."""
    import asyncio

    loop = asyncio.get_running_loop()
    messages: asyncio.Queue[_Message] = asyncio.Queue()

    def post(message: _Message) -> None:
        try:
            loop.call_soon_threadsafe(messages.put_nowait, message)
        except RuntimeError:
            # The loop was closed with the task still pending.
            thread.cancel.set()

    thread = _CommandThread(post)
    try:
        thread.start(launch, command, streams=on_output is not None)
        while isinstance(message := await messages.get(), tuple):
            if on_output and inspect.isawaitable(result := on_output(*message)):
                await result
            thread.taken += 1
    except BaseException as error:
        thread.cancel.set()
        # A coroutine that is being closed may not await.
        while thread.is_running and not isinstance(error, GeneratorExit):
            with suppress(asyncio.CancelledError):
                await messages.get()
        raise
    return _result(message)


def _result(message: Outcome | BaseException) -> Outcome:
    if isinstance(message, BaseException):
        raise message
    return message
