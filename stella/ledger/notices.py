"""The ledger's notices about many paths, and its words for why a content is not saved."""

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


def notify_paths(emit: Emit, what: str, paths: Sequence[str]) -> None:
    if paths:
        emit(Notice(f"{what}: {some_of(paths)}"))
