"""Hold a whole tree of processes to its limits, by sampling it."""

import time
from typing import TYPE_CHECKING

from stella.config.settings import SandboxSettings
from stella.core.log import suppress
from stella.sandbox.process import Process

if TYPE_CHECKING:
    import psutil

# One sample costs more than a short call, and most calls are over before the first.
_INTERVAL_S = 0.05
# However many processes the machine has, sampling takes about this share of one core at most.
_MAX_SHARE = 0.1
_MAX_INTERVAL_S = 0.5


class Usage:
    def __init__(self, settings: SandboxSettings, started: float) -> None:
        self.peak_memory: int | None = None
        self.next_sample = started + _INTERVAL_S
        self._settings = settings
        self._started = started

    def sample(self, process: Process) -> str | None:
        """Says which limit the tree is past, if any."""
        began = time.thread_time()
        members = process.members()
        breach = self._breach(members) if members else None
        pause = (time.thread_time() - began) / _MAX_SHARE
        now = time.monotonic()
        if self._settings.memory_mb is None:
            # With no memory to catch in time, a long build should not pay for being watched.
            pause = max(pause, (now - self._started) * _MAX_SHARE)
        self.next_sample = now + min(max(pause, _INTERVAL_S), _MAX_INTERVAL_S)
        return breach

    def _breach(self, members: "list[psutil.Process]") -> str | None:
        most, megabytes = self._settings.max_processes, self._settings.memory_mb
        if len(members) > most:
            return f"the command was ended for having more than {most} processes (max_processes)"
        used = sum(map(_resident, members))
        if megabytes and used > megabytes << 20:
            # Forked workers share most of their pages. Counting each page once is slower.
            used = sum(map(_proportional, members))
        self.peak_memory = max(self.peak_memory or 0, used)
        if megabytes and used > megabytes << 20:
            return f"the command was ended for using more than {megabytes} MB (memory_mb)"
        return None


def _resident(member: "psutil.Process") -> int:
    import psutil

    with suppress(psutil.Error):
        return member.memory_info().rss
    return 0


def _proportional(member: "psutil.Process") -> int:
    import psutil

    with suppress(psutil.Error, AttributeError):
        return int(getattr(member.memory_full_info(), "pss"))  # noqa: B009 (Linux only)
    return _resident(member)
