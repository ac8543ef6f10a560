"""Read the files that a survey suspects, and save as many of them as there is room for."""

import os
import time
from collections.abc import Iterator
from contextlib import nullcontext

from stella.core.events import Emit, Notice
from stella.core.limits import MAX_FILE_BYTES
from stella.core.text import counted
from stella.ledger.capture import Capture, capture
from stella.ledger.tracking.picture import Picture
from stella.ledger.tracking.survey import Survey
from stella.policy import WatchRules
from stella.store import Store, pictures
from stella.store.blobs import INLINE_BYTES

# Small files are saved this many to a transaction: few commits, and no long wait for others.
_BATCH = 500
_PROGRESS_EVERY_S = 2.0


def room_for(store: Store, picture: Picture, survey: Survey, cap: int) -> int:
    """Bytes that may be saved. Old runs' contents make way later, but the tree's own do not."""
    wanted = sum(suspect.stamp.size for suspect in survey.suspects.values())
    room = cap - pictures.totals(store).saved_bytes
    if wanted > room:
        replaced = (_known(picture, path) for path in survey.suspects)
        room = cap + sum(each.stamp.size for each in replaced if each and each.is_saved)
        room -= sum(each.stamp.size for each in picture.captures() if each.is_saved)
    disk = os.statvfs(store.private)
    # A precaution must not be what fills the disk.
    return min(room, disk.f_bavail * disk.f_frsize // 2)


def read_suspects(
    store: Store, picture: Picture, scopes: WatchRules, survey: Survey, room: float, emit: Emit
) -> dict[str, Capture | None]:
    """Inside the writer's lock."""
    progress = _Progress(len(survey.suspects), emit)
    read: dict[str, Capture | None] = {}
    for batch in _batches(survey):
        with store.transaction() if len(batch) > 1 else nullcontext():
            for path in batch:
                stamp, now = survey.suspects[path].stamp, _known(picture, path)
                fits = stamp.size <= room
                if fits or not (now and now.stamp == stamp and now.is_settled):
                    now = capture(store, scopes.absolute(path), stamp, save=fits, known=now)
                read[path] = now
                room -= stamp.size if now and now.is_saved else 0
                progress.count(stamp.size)
    return read


def _batches(survey: Survey) -> Iterator[list[str]]:
    """The largest last, so that they are the ones that find no room."""
    sizes = {path: suspect.stamp.size for path, suspect in survey.suspects.items()}
    small = [path for path, size in sizes.items() if size <= INLINE_BYTES]
    for start in range(0, len(small), _BATCH):
        yield small[start : start + _BATCH]
    for path in sorted(sizes.keys() - set(small), key=sizes.__getitem__):
        yield [path]


def _known(picture: Picture, path: str) -> Capture | None:
    parent, _, name = path.rpartition("/")
    return picture.folders[parent].files.get(name)


class _Progress:
    def __init__(self, total: int, emit: Emit) -> None:
        self._total = total
        self._emit = emit
        self._files = self._bytes = 0
        self._due = time.monotonic() + _PROGRESS_EVERY_S / 2

    def count(self, size: int) -> None:
        self._files += 1
        self._bytes += size if size <= MAX_FILE_BYTES else 0
        if time.monotonic() >= self._due and self._files < self._total:
            self._due = time.monotonic() + _PROGRESS_EVERY_S
            done = f"{self._files:,} of {counted(self._total, 'file')}, {self._bytes >> 20:,} MiB"
            self._emit(Notice(f"saving contents for the ledger: {done} (--no-track skips this)"))
