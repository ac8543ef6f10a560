"""`stella.run_sandboxed`."""

import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from stella.core.errors import UsageError
from stella.sandbox.sandbox import Sandbox
from stella.sandbox.values import Command, Outcome

# A program reads this output, not a model.
_OUTPUT_BYTES = 1 << 20
_IDLE_S = 0.25


def run_sandboxed(
    argv: Sequence[str], *, cwd: str | os.PathLike[str] = ".", timeout: float | None = None
) -> Outcome:
    """Run a command in `cwd` with the network denied, and with writes held to that folder.

    Raises `SandboxError`, and runs nothing, where the network cannot be denied.
    """
    if isinstance(argv, str | bytes):
        raise UsageError('argv is a list of words, such as ["sh", "-c", "make test"]')
    if timeout is not None and math.isnan(timeout):
        raise UsageError("timeout is a number of seconds, or None for no limit")
    folder = Path(os.path.abspath(cwd))
    command = Command(tuple(map(os.fsdecode, argv)), folder, timeout, output_limit=_OUTPUT_BYTES)
    place = folder, _identity(folder)
    try:
        if sandbox := _streak.join(folder, place):
            return sandbox.run(command, confined=True)
        with closing(Sandbox.standalone(folder)) as sandbox:
            return sandbox.run(command, confined=True, is_last=True)
    finally:
        _streak.leave()


class _Streak:
    """A loop of calls in one folder shares a sandbox, so that each is prepared ahead.

    A lone call leaves nothing behind, and a loop leaves nothing once it has paused.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._place: object = None
        self._sandbox: Sandbox | None = None
        self._calls = 0
        self._last_call = 0.0

    def join(self, folder: Path, place: object) -> Sandbox | None:
        with self._lock:
            self._calls += 1
            if self._sandbox is None:
                if place == self._place and time.monotonic() - self._last_call < _IDLE_S:
                    self._sandbox = Sandbox.standalone(folder)
                    threading.Thread(target=self._close_when_idle, daemon=True).start()
                self._place = place
            return self._sandbox if place == self._place else None

    def leave(self) -> None:
        with self._lock:
            self._calls -= 1
            self._last_call = time.monotonic()

    def _close_when_idle(self) -> None:
        while True:
            time.sleep(_IDLE_S / 2)
            with self._lock:
                if (
                    self._sandbox
                    and not self._calls
                    and time.monotonic() - self._last_call > _IDLE_S
                ):
                    self._sandbox.close()
                    self._sandbox = None
                    return


def _identity(folder: Path) -> tuple[int, int] | None:
    """A symlink on the way may have been pointed elsewhere since the last call."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


_streak = _Streak()
# A fork has neither the thread nor, if that thread held it, a usable lock.
os.register_at_fork(after_in_child=_streak.reset)
