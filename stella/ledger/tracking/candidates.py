"""Read a scan's candidates, and save as many as there is room for."""

import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from stella.core import limits, log
from stella.core.errors import StoreFull
from stella.core.events import Emit, Notice
from stella.core.text import counted, readable_size
from stella.fs.files import StatKey
from stella.ledger.notices import CAUSES, ProgressTimer, notify_paths
from stella.ledger.tracking._listing import read_files  # noqa: TID251
from stella.ledger.tracking.index import IndexEntry, TreeIndex
from stella.ledger.tracking.scan import Scan
from stella.ledger.writer import Writer
from stella.store import blobs, chunks, room
from stella.store.blobs import Cause

# Small files are read, and saved, many at a time.
_BATCH_FILES = 4096
_BATCH_BYTES = 8 << 20
# What a file's rows take on the disk at most, while they are in the write-ahead log too.
_ROW_BYTES = 2048
# A racy file is read again by the next scan. From this size, waiting out a tick costs less.
_MIN_AWAITED_BYTES = 32 << 20
_TICK_S = 0.025


class _Batch(NamedTuple):
    """Small files as they were read. One that is left out must be read by itself."""

    digests: dict[str, str]
    # By digest.
    contents: dict[str, chunks.NewChunk]
    size: int
    started_ns: int


class CandidateReader:
    """One pass over the candidates, under the write lock."""

    def __init__(self, writer: Writer, index: TreeIndex, scan: Scan, cap: int, emit: Emit) -> None:
        self._root, self._store, self._contents = writer.root, writer.store, writer.contents
        self._index, self._scan, self._emit = index, scan, emit
        self._keys = {path: candidate.key for path, candidate in scan.candidates.items()}
        # What a command wrote may use history's room too, and older runs then make way.
        self._room = self._room_under(2 * cap if scan.after_command else cap)
        # The record of a change matters more than its content.
        self._set_aside = _ROW_BYTES * (len(scan.candidates) + len(scan.transitions))
        self._entries: dict[str, IndexEntry | None] = {}
        self._unsaved: dict[str, Cause] = {}
        self._done_bytes, self._timer = 0, ProgressTimer()

    def read_all(self) -> dict[str, IndexEntry | None]:
        """Each candidate's new entry, or None if it has just gone."""
        if secrets := blobs.credential_digests(self._store):
            olds = ((path, self._index.get(path)) for path in self._keys)
            held = (path for path, old in olds if old and old.key.size and old.digest in secrets)
            self._contents.renamed_credentials.update(held)
        for batch in self._read_ahead(list(self._small_files())):
            with log.suppress(StoreFull):
                self._save_batch(batch)
            self._show_progress()
        # The largest last, so that they are the ones that find no room.
        for path in sorted(
            self._keys.keys() - self._entries, key=lambda x: (self._keys[x].size, x)
        ):
            self._show_progress()
            self._entries[path] = self._read(path)
        self._report_unsaved()
        return self._entries

    def _small_files(self) -> Iterator[list[str]]:
        batch: list[str] = []
        batch_bytes, is_credential = 0, self._contents.is_credential
        most = min(chunks.MAX_CHUNK_BYTES, limits.MAX_FILE_BYTES)
        for path, key in self._keys.items():
            if key.size <= most and stat.S_ISREG(key.mode) and not is_credential(path):
                batch.append(path)
                batch_bytes += key.size
                if len(batch) == _BATCH_FILES or batch_bytes >= _BATCH_BYTES:
                    yield batch
                    batch, batch_bytes = [], 0
        yield from [batch] if batch else []

    def _read_ahead(self, batches: list[list[str]]) -> Iterator[_Batch]:
        """Read and digest each batch on another thread, while the one before is saved."""
        if len(batches) > 1:
            from concurrent.futures import ThreadPoolExecutor

            # If no thread can be started, this one does the work.
            with log.suppress(RuntimeError), ThreadPoolExecutor(1, "read") as pool:
                coming = pool.submit(self._read_batch, batches[0])
                while batches := batches[1:]:
                    batch, coming = coming.result(), pool.submit(self._read_batch, batches[0])
                    yield batch
                yield coming.result()
        yield from map(self._read_batch, batches)

    def _read_batch(self, paths: list[str]) -> _Batch:
        started_ns, sizes = time.time_ns(), [self._keys[path].size for path in paths]
        found = zip(paths, read_files(os.fsencode(f"{self._root}/"), paths, sizes), strict=True)
        read = {path: data for path, data in found if data is not None}
        digests = dict(zip(read, map(chunks.digest_of, read.values()), strict=True))
        contents = dict(zip(digests.values(), map(blobs.as_chunk, read.values()), strict=True))
        return _Batch(digests, contents, sum(map(len, read.values())), started_ns)

    def _save_batch(self, batch: _Batch) -> None:
        """Save all of it, or leave each file to be judged by itself."""
        wanted, size = batch.contents, batch.size
        if size > self._room or not blobs.credential_digests(self._store).isdisjoint(wanted):
            return
        if new := chunks.missing(self._store, wanted):
            room.require_room(self._store, size, self._set_aside)
            chunks.save_chunks(self._store, new)
        self._room -= size
        self._done_bytes += size
        for path, digest in batch.digests.items():
            key = self._keys[path]
            self._entries[path] = IndexEntry(key, digest, True, key.is_racy(batch.started_ns))

    def _read(self, path: str) -> IndexEntry | None:
        key, old = self._keys[path], self._index.get(path)
        refusal = self._why_not_save(path, key, old)
        if refusal and old and old.key == key and not old.is_racy:
            return old
        if key.size >= _MIN_AWAITED_BYTES and key.is_racy(time.time_ns()):
            time.sleep(_TICK_S)
        is_racy = key.is_racy(time.time_ns())
        hashed = self._contents.save(path, key, refusal, self._set_aside)
        if hashed is None:
            return None
        digest, cause = hashed
        self._done_bytes += key.size if key.size <= limits.MAX_FILE_BYTES else 0
        if cause is None and refusal == "cap":
            # A run's history holds it, which must not become a part of the tree's copy.
            return IndexEntry(key, digest, False, is_racy)
        if cause is None:
            self._room -= key.size
        elif old is None or old.digest != digest:
            self._unsaved[path] = cause
        return IndexEntry(key, digest, cause is None, is_racy)

    def _why_not_save(self, path: str, key: StatKey, old: IndexEntry | None) -> Cause | None:
        # It may well share most of its chunks with what it replaces.
        growth = max(0, key.size - old.key.size) if old and old.is_saved else key.size
        if refusal := self._contents.why_not_save(path, key, growth + self._set_aside):
            return refusal
        return "cap" if key.size > self._room else None

    def _room_under(self, cap: int) -> int:
        """The bytes that may be added to the copy of the tree. History has a cap of its own."""
        room = cap - chunks.bytes_on_disk(self._store)
        if sum(key.size for key in self._keys.values()) <= room:
            return room
        replaced = filter(None, map(self._index.get, self._keys))
        return cap - self._index.saved_bytes() + sum(e.key.size for e in replaced if e.is_saved)

    def _show_progress(self) -> None:
        if len(self._entries) < len(self._keys) and self._timer.is_due():
            files = f"{len(self._entries):,} of {counted(len(self._keys), 'file')}"
            done = f"{files}, {readable_size(self._done_bytes)} (--no-track skips this)"
            self._emit(Notice(f"saving contents for the ledger: {done}"))

    def _report_unsaved(self) -> None:
        for cause, why in CAUSES.items() if self._unsaved else ():
            paths = sorted(path for path, each in self._unsaved.items() if each == cause)
            what = f"{counted(len(paths), 'file')} could not be saved ({why})"
            notify_paths(self._emit, f"{what}, so a later change to one cannot be undone", paths)
