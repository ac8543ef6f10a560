"""A pool of pre-started sandboxes, so that a launch does not wait for set-up or teardown.

While one command runs, the launcher builds a spare instance for the next, on the guess that it will
have the same plan. That is prewarming; a caller only says whether another command may follow. An
instance is used once. The spare is dropped if the next plan differs, and the launch is retried if
the launcher finds it stale.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from stella.config.settings import SandboxSettings
from stella.core import log
from stella.core.errors import SandboxError
from stella.core.signals import interrupted_only_in_poll
from stella.sandbox.backends.base import Backend, SandboxInstance, new_temp_path
from stella.sandbox.command import Command, Outcome
from stella.sandbox.plan import LaunchPlan
from stella.sandbox.process.native import StaleError
from stella.sandbox.process.streams import Streams

# Building the spare would compete for a CPU with a short command. So if there was a pause before
# this command, as there is between a model's calls, wait until the command is likely to be over.
_PREWARM_DELAY_MS = 6
_PAUSE_S = 2 * _PREWARM_DELAY_MS / 1000
# With more used instances than this, wait for the kernel to tear them down.
_MAX_USED = 4
# How long `run_sandboxed` keeps a sandbox after its last call.
_IDLE_S = 0.25

_Sandbox = TypeVar("_Sandbox")


class SandboxPool:
    """Creates sandbox instances, keeps one prewarmed, and closes those that have been used.

    But for `close`, its methods expect the caller to have deferred signals.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spare: SandboxInstance | None = None
        self._used: list[SandboxInstance] = []
        self._open: set[SandboxInstance] = set()
        self._idle_since = 0.0
        # For a pool that is never closed.
        weakref.finalize(self, _close_all, self._open)

    def acquire(self, backend: Backend, plan: LaunchPlan) -> SandboxInstance:
        """The spare if it fits, or else a new instance."""
        if not plan.is_confined:
            return self._register(SandboxInstance(backend, plan))
        with self._lock:
            spare, self._spare = self._spare, None
            # Stella may since have forked, or stopped being root.
            if spare and (spare.plan, spare.pid, spare.euid) == (plan, os.getpid(), os.geteuid()):
                return spare
            if spare:
                log.debug("dropped the prewarmed sandbox: it was built for another plan or user")
                self._used.append(spare)
        return self._register(SandboxInstance(backend, plan))

    def prewarm(self, current: SandboxInstance, command: Command) -> None:
        """Build a spare like the instance that is running `command`, if its backend can."""
        backend, plan = current.backend, current.plan
        if not backend.can_prewarm or command.view != "workspace":
            return
        delay_ms = _PREWARM_DELAY_MS if time.monotonic() - self._idle_since > _PAUSE_S else 0
        # The next launch will meet the same error, and report it.
        with self._lock, log.suppress(SandboxError):
            if self._spare is None:
                temp = new_temp_path(current.temp.rpartition("/")[0])
                self._spare = self._register(SandboxInstance(backend, plan, temp, delay_ms))
                self._spare.streams = Streams(command)

    def retry_if_stale(self, launch: Callable[[bool], Outcome], *, prewarm: bool) -> Outcome:
        """Call `launch(prewarm)`, and once more with a new instance if the first was stale."""
        try:
            return launch(prewarm)
        except StaleError as error:
            log.debug("the sandbox was stale (%s); retrying with a new one", error.cause)
            # The next spare was built like the stale one.
            self.discard_spare()
            return launch(False)

    def discard_spare(self) -> None:
        with self._lock:
            if self._spare:
                self._used.append(self._spare)
                self._spare = None

    def release(self, instance: SandboxInstance) -> None:
        """Take back an instance, for a later `reap` to close."""
        instance.is_in_use = False
        self._idle_since = time.monotonic()
        with self._lock:
            self._used.append(instance)

    def reap(self) -> None:
        """Close the used instances that the kernel has torn down, or all if there are too many.

        One stays open while the background processes of its unconfined command run.
        """
        with self._lock:
            done = [each for each in self._used if not each.process.has_background()]
            if len(done) <= _MAX_USED:
                done = [each for each in done if not each.process.is_tearing_down()]
            self._used = [each for each in self._used if each not in done]
        for instance in done:
            instance.close()
            self._open.discard(instance)

    def end_session(self) -> None:
        """Kill what unconfined commands left running, and keep only a spare that anyone can use."""
        if self._spare and self._spare.plan.temp:
            self.discard_spare()
        with self._lock:
            ended = [each for each in self._used if each.plan.temp or not each.plan.is_confined]
            self._used = [each for each in self._used if each not in ended]
        for instance in ended:
            instance.close()
            self._open.discard(instance)

    def close(self) -> None:
        with self._lock:
            self._spare = None
            self._used = []
        _close_all(self._open)

    def _register(self, instance: SandboxInstance) -> SandboxInstance:
        self._open.add(instance)
        return instance


def _close_all(instances: set[SandboxInstance]) -> None:
    with interrupted_only_in_poll():
        for instance in list(instances):
            # One that is in use belongs to a thread. Its init kills it when this process exits.
            if not instance.is_in_use:
                instance.close()
                instances.discard(instance)


class SandboxCache(Generic[_Sandbox]):
    """Keeps a sandbox open while `run_sandboxed` is called in a loop, so that it can prewarm.

    A single call leaves nothing behind, and a loop leaves nothing once it has paused.
    """

    def __init__(
        self,
        open_sandbox: Callable[[Path, SandboxSettings], _Sandbox],
        close_sandbox: Callable[[_Sandbox], None],
    ) -> None:
        self._open, self._close = open_sandbox, close_sandbox
        self._reset()
        # A fork has no thread to close the sandbox, and that thread may have held the lock.
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._key: object = None
        self._sandbox: _Sandbox | None = None
        self._active_calls = 0
        self._last_call = 0.0

    def acquire(self, folder: Path, settings: SandboxSettings) -> _Sandbox | None:
        """The shared sandbox, if this call continues a loop. Call `release` either way."""
        key = folder, _file_id(folder), settings
        with self._lock:
            self._active_calls += 1
            if self._sandbox is None:
                if key == self._key and time.monotonic() - self._last_call < _IDLE_S:
                    self._sandbox = self._open(folder, settings)
                    threading.Thread(target=self._close_when_idle, daemon=True).start()
                self._key = key
            return self._sandbox if key == self._key else None

    def release(self) -> None:
        with self._lock:
            self._active_calls -= 1
            self._last_call = time.monotonic()

    def _close_when_idle(self) -> None:
        while True:
            time.sleep(_IDLE_S / 2)
            with self._lock:
                is_idle = not self._active_calls and time.monotonic() - self._last_call > _IDLE_S
                if self._sandbox and is_idle:
                    self._close(self._sandbox)
                    self._sandbox = None
                    return


def _file_id(folder: Path) -> tuple[int, int] | None:
    """The device and inode, since a symlink in the path may have changed since the last call."""
    with log.suppress(OSError):
        status = os.stat(folder)
        return status.st_dev, status.st_ino
    return None
