"""Leave the screen's thread idle between frames, so that a key never queues behind several."""

import time

# The share of the time that may go on drawing, and how long a frame may be put off to keep it.
_BUSY_SHARE = 0.35
_LONGEST_GAP_S = 0.25


class Pace:
    def __init__(self) -> None:
        self._began = self._cpu = 0.0

    def allows_frame(self) -> bool:
        """A frame costs all that the thread did since it began, so Textual's painting counts."""
        now, cpu = time.monotonic(), time.thread_time()
        if now - self._began < min((cpu - self._cpu) / _BUSY_SHARE, _LONGEST_GAP_S):
            return False
        self._began, self._cpu = now, cpu
        return True
