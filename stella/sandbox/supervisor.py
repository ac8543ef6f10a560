"""Start a command in its cell, and see it to its end. The same for confined and unconfined ones."""

import os
import select
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from stella.config.settings import SandboxSettings
from stella.core.errors import Interrupted, SandboxError
from stella.sandbox.backends import Cell
from stella.sandbox.process import Ending
from stella.sandbox.usage import Usage
from stella.sandbox.values import SCRIPT, Command

if TYPE_CHECKING:
    from stella.sandbox.terminal import Relay

_NEVER = float("inf")
# An event has no descriptor to wait on.
_CANCEL_CHECK_S = 0.05


class Result(NamedTuple):
    ending: Ending
    duration: float
    timed_out: bool
    # The limit that the tree was ended for.
    breach: str | None
    peak_memory: int | None


class Supervisor:
    def __init__(
        self, cell: Cell, command: Command, settings: SandboxSettings, *, is_conversation: bool
    ) -> None:
        self.streams = cell.take_streams(command)
        self._is_conversation = is_conversation
        self._cell, self._process, self._command = cell, cell.process, command
        self._started = time.monotonic()
        self._deadline = _NEVER if command.timeout is None else self._started + command.timeout
        self._usage = Usage(settings, self._started)
        self._relay: Relay | None = None
        self._breach: str | None = None
        self._timed_out = False

    def start(self, env: bytes) -> None:
        command, process, fds = self._command, self._process, self.streams.theirs
        argv, cwd = [*command.argv], str(command.cwd)
        if command.script is not None:
            argv[argv.index(SCRIPT)] = process.script_path(fds[-1])
        if not cwd.startswith("/"):
            cwd = os.path.abspath(cwd)
        if not argv:
            raise SandboxError("the command is empty; name a program to run")
        if "\0" in "".join((cwd, *argv)):
            raise SandboxError("an argument holds a NUL, which no program can take")
        if self._cell.prefix:
            from stella.sandbox.wrappers import why_not_runnable

            if number := why_not_runnable(argv[0], cwd, env):
                process.end()
                process.ending = Ending.unrunnable(number)
                return
        if command.passthrough:
            from stella.sandbox.terminal import Relay

            self._relay = Relay(process)
        else:
            self.streams.open_input(command.stdin, is_conversation=self._is_conversation)
        process.start(self._cell.prefix + argv, cwd, env, fds)
        self.streams.handed_over()

    def wait(self, cancel: threading.Event | None) -> Result:
        """A cancelled command raises `Interrupted`, as Ctrl-C does. `close` then ends its tree."""
        process, streams = self._process, self.streams
        streams.poller.register(process.fd, select.POLLIN)
        while process.ending is None:
            if cancel is not None and cancel.is_set():
                raise Interrupted
            pause = self._enforce()
            if process.ending is not None:
                break
            if cancel is not None:
                pause = min(pause, _CANCEL_CHECK_S)
            for fd, _ in streams.poller.poll(max(pause, 0) * 1000):
                if fd == process.fd:
                    process.collect()
                else:
                    streams.serve(fd)
        duration = time.monotonic() - self._started
        streams.poller.unregister(process.fd)
        streams.finish(lingers=process.ending.lingers)
        peak = self._usage.peak_memory
        return Result(process.ending, duration, self._timed_out, self._breach, peak)

    def close(self) -> None:
        try:
            if self._process.ending is None:
                self._process.end()
        finally:
            self.streams.close()
            if self._relay:
                self._relay.close()

    def _enforce(self) -> float:
        """End the tree if it is past a limit. Returns how long until the next check is due."""
        now, process, relay = time.monotonic(), self._process, self._relay
        if now >= self._deadline:
            self._timed_out = True
            process.end()
        elif relay and relay.stopped_by and now >= relay.deadline:
            process.end()
            process.ending = process.ending and process.ending._replace(status=relay.stopped_by)
        elif now >= self._usage.next_sample:
            self._breach = self._usage.sample(process)
            if self._breach:
                process.end()
        return min(self._deadline, self._usage.next_sample) - time.monotonic()
