"""A file's bytes with their digest, which is worked out at most once."""

import threading
from contextlib import suppress

from stella.diff import digest

# Below this, starting a thread costs more than it hides.
_WORTH_A_THREAD_BYTES = 1 << 20


class Content:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._digest: str | None = None
        self._worker: threading.Thread | None = None

    def digest_ahead(self) -> None:
        """Begin on another thread, so that it overlaps the caller's searching and writing."""
        if len(self.data) >= _WORTH_A_THREAD_BYTES and not (self._worker or self._digest):
            worker = threading.Thread(target=self._try_digest, name="digest", daemon=True)
            # With no thread to be had, `digest` does the work itself.
            with suppress(RuntimeError):
                worker.start()
                self._worker = worker

    @property
    def digest(self) -> str:
        if self._worker:
            self._worker.join()
        self._digest = self._digest or digest(self.data)
        return self._digest

    def _try_digest(self) -> None:
        # The caller then meets the failure itself, where it can be reported.
        with suppress(Exception):
            self._digest = digest(self.data)
