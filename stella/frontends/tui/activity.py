"""Whether the worker is busy, and the prompts that wait for it."""

import time
from collections import deque

from stella.core.text import one_line

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Activity:
    def __init__(self) -> None:
        self.is_stopping = False
        self.queued: deque[str] = deque()
        self._since: float | None = None

    @property
    def is_busy(self) -> bool:
        return self._since is not None

    def begin(self) -> None:
        self._since = time.monotonic()

    def end(self) -> None:
        self._since, self.is_stopping = None, False

    def caption(self, *, has_question: bool) -> str:
        if self._since is None:
            return ""
        elapsed = time.monotonic() - self._since
        doing = "Stopping" if self.is_stopping else "Working"
        doing = "A question waits for a pause in your typing" if has_question else doing
        caption = f"{_SPINNER[int(elapsed * 8) % len(_SPINNER)]} {doing} {elapsed:.0f}s"
        if self.queued:
            caption += f" · {len(self.queued)} queued: {one_line(self.queued[0], 30)}"
        return caption
