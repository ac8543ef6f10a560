"""Read a scan's candidates, and save as many as there is room for."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext

from stella.core.errors import StoreFull
from stella.core.events import Emit, Notice
from stella.core.limits import MAX_FILE_BYTES
from stella.core.text import counted
from stella.ledger.notices import CAUSES, notify_paths
from stella.ledger.tracking.index import IndexEntry, TreeIndex
from stella.ledger.tracking.scan import Scan
from stella.ledger.writer import Writer
from stella.store import blobs
from stella.store.blobs import Cause

# Small files share a transaction: few commits, and a write-ahead log that stays small.
_BATCH_FILES = 500
_BATCH_BYTES = 2 << 20
# What a file's rows take on the disk at most, while they are in the write-ahead log too.
_ROW_BYTES = 2048
_PROGRESS_EVERY_S = 2.0


class CandidateReader:
    """One pass over the candidates, under the write lock."""

    def __init__(self, writer: Writer, index: TreeIndex, scan: Scan, cap: int, emit: Emit) -> None:
        self._writer, self._index, self._scan, self._emit = writer, index, scan, emit
        # What a command wrote is saved even past the cap, and older runs then make way.
        self._room = math.inf if scan.after_command else self._room_under(cap)
        # The record of a change matters more than its content.
        self._set_aside = _ROW_BYTES * (len(scan.candidates) + len(scan.transitions))
        self._is_disk_full = False
        self._entries: dict[str, IndexEntry | None] = {}
        self._unsaved: dict[str, Cause] = {}

    def read_all(self) -> dict[str, IndexEntry | None]:
        """Each candidate's new entry, or None if it has just gone."""
        done_bytes, notice_due = 0, time.monotonic() + _PROGRESS_EVERY_S / 2
        candidates = self._scan.candidates
        for batch in _batches(self._scan):
            try:
                self._read_batch(batch)
            except StoreFull:
                self._is_disk_full = True
                self._read_batch(batch)
            sizes = (candidates[path].key.size for path in batch)
            done_bytes += sum(size for size in sizes if size <= MAX_FILE_BYTES)
            if time.monotonic() >= notice_due and len(self._entries) < len(candidates):
                notice_due = time.monotonic() + _PROGRESS_EVERY_S
                files = f"{len(self._entries):,} of {counted(len(candidates), 'file')}"
                done = f"{files}, {done_bytes >> 20:,} MiB (--no-track skips this)"
                self._emit(Notice(f"saving contents for the ledger: {done}"))
        self._report_unsaved()
        return self._entries

    def _read_batch(self, batch: list[str]) -> None:
        with self._writer.store.transaction() if len(batch) > 1 else nullcontext():
            for path in batch:
                self._entries[path] = self._read(path)

    def _read(self, path: str) -> IndexEntry | None:
        key, old = self._scan.candidates[path].key, self._index.get(path)
        refusal = self._writer.why_not_save(path, key, self._set_aside)
        if not refusal and (self._is_disk_full or key.size > self._room):
            refusal = "no_room" if self._is_disk_full else "cap"
        if refusal and old and old.key == key and not old.is_racy:
            return old
        is_racy = key.is_racy(time.time_ns())
        # The same size is often the same bytes.
        is_same_size = old is not None and old.key.size == key.size
        hashed = self._writer.save(path, key, refusal, is_likely_saved=is_same_size)
        if hashed is None:
            return None
        digest, cause = hashed
        if cause is None:
            self._room -= key.size
        elif old is None or old.digest != digest:
            self._unsaved[path] = cause
        return IndexEntry(key, digest, cause is None, is_racy)

    def _room_under(self, cap: int) -> int:
        """The bytes that may be saved. Old runs' blobs can make way later, but not the index's."""
        index, candidates = self._index, self._scan.candidates
        room = cap - blobs.totals(self._writer.store).saved_bytes
        if sum(candidate.key.size for candidate in candidates.values()) <= room:
            return room
        replaced = filter(None, map(index.get, candidates))
        return cap - index.saved_bytes() + sum(e.key.size for e in replaced if e.is_saved)

    def _report_unsaved(self) -> None:
        for cause, why in CAUSES.items() if self._unsaved else ():
            paths = sorted(path for path, each in self._unsaved.items() if each == cause)
            what = f"{counted(len(paths), 'file')} could not be saved ({why})"
            notify_paths(self._emit, f"{what}, so a later change to one cannot be undone", paths)


def _batches(scan: Scan) -> Iterator[list[str]]:
    """The candidates, with the largest last, so that they are the ones that find no room."""
    sizes = {path: candidate.key.size for path, candidate in scan.candidates.items()}
    batch: list[str] = []
    batch_bytes = 0
    for path, size in sizes.items():
        if size <= blobs.INLINE_BYTES:
            batch.append(path)
            batch_bytes += size
            if len(batch) == _BATCH_FILES or batch_bytes >= _BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
    yield batch
    large = (path for path, size in sizes.items() if size > blobs.INLINE_BYTES)
    yield from ([path] for path in sorted(large, key=sizes.__getitem__))
