"""What a command has printed so far, for those who cannot wait for its `Outcome`."""

import threading

from stella.core.limits import COMMAND_OUTPUT_BYTES
from stella.core.text import HeadAndTail, plain_output, whole_head


class LiveOutput:
    """An `OutputSink` that keeps the head and the tail of both streams. Any thread may read it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = HeadAndTail(COMMAND_OUTPUT_BYTES)
        self._mirror: LiveOutput | None = None

    @property
    def size(self) -> int:
        """The bytes that have arrived since it was last emptied, kept or not."""
        return self._kept.total

    def put(self, stream: str, data: bytes) -> None:
        with self._lock:
            self._kept.add(data)
            if self._mirror:
                self._mirror.put(stream, data)

    def mirror_to(self, mirror: "LiveOutput | None") -> None:
        """Give it a copy of what this holds, and of what arrives. None ends that."""
        with self._lock:
            self._mirror = mirror
            if mirror:
                mirror.put("stdout", self._kept.value())

    def is_full(self) -> bool:
        return False

    def text(self) -> str:
        with self._lock:
            data = self._kept.value()
        return _as_text(whole_head(data))

    def take(self) -> str:
        """The text so far, which is then forgotten. Half a character waits for its other half."""
        with self._lock:
            data, self._kept = self._kept.value(), HeadAndTail(COMMAND_OUTPUT_BYTES)
            whole = whole_head(data)
            self._kept.add(data[len(whole) :])
        return _as_text(whole)

    def clear(self) -> None:
        if self._kept.total:
            self._kept = HeadAndTail(COMMAND_OUTPUT_BYTES)


def _as_text(data: bytes) -> str:
    return plain_output(data.decode(errors="replace"))
