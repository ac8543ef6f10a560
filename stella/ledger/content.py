"""A file's bytes, in one piece or several, with their digest, which is worked out at most once."""

import threading

from stella.core.log import suppress

# Below this, starting a thread costs more than it hides.
_WORTH_A_THREAD_BYTES = 1 << 20


class Content:
    def __init__(self, *pieces: bytes | memoryview) -> None:
        self.pieces = pieces
        self.size = sum(map(len, pieces))
        self._digest: str | None = None
        self._worker: threading.Thread | None = None

    def digest_ahead(self) -> None:
        """Begin on another thread, so that it overlaps the caller's searching and writing."""
        if self.size >= _WORTH_A_THREAD_BYTES and not (self._worker or self._digest):
            worker = threading.Thread(target=self._try_digest, name="digest", daemon=True)
            # With no thread to be had, `digest` does the work itself.
            with suppress(RuntimeError):
                worker.start()
                self._worker = worker

    @property
    def digest(self) -> str:
        if self._worker:
            self._worker.join()
        self._digest = self._digest or self._work_out()
        return self._digest

    def _try_digest(self) -> None:
        # The caller then meets the failure itself, where it can be reported.
        with suppress(Exception):
            self._digest = self._work_out()

    def _work_out(self) -> str:
        from hashlib import sha256

        state = sha256()
        for piece in self.pieces:
            state.update(piece)
        return state.hexdigest()
