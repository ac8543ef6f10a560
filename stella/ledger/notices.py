"""The ledger's notices about many paths, and its words for why a content is not saved."""

import time
from collections.abc import Sequence

from stella.core.events import Emit, Notice
from stella.core.limits import MAX_FILE_BYTES
from stella.core.text import some_of
from stella.store.blobs import Cause

CAUSES: dict[Cause, str] = {
    "unreadable": "it could not be read",
    "too_large": f"it is over {MAX_FILE_BYTES >> 30} GiB",
    "credential": "credentials are never copied",
    "cap": "it did not fit under [ledger] max_saved_mb",
    "no_room": "the disk had no room for it",
    "dropped": "it was dropped to keep under [ledger] max_saved_mb",
    "collected": "`stella gc --keep` dropped it",
    "damaged": "its copy in .stella is damaged or missing",
    "unknown": "an earlier release of Stella did not keep it",
}


class ProgressTimer:
    """Says when long work should next tell how far it has got."""

    _EVERY_S = 2.0

    def __init__(self) -> None:
        self._due = time.monotonic() + self._EVERY_S / 2

    def is_due(self) -> bool:
        if is_due := (now := time.monotonic()) >= self._due:
            self._due = now + self._EVERY_S
        return is_due


def notify_paths(emit: Emit, what: str, paths: Sequence[str]) -> None:
    if paths:
        emit(Notice(f"{what}: {some_of(paths)}"))
