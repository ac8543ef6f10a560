"""Blobs: saved file contents, named by their BLAKE3, and made of chunks that they share.

A small content is one chunk, which has its digest. A larger one is cut where its own bytes say, by
FastCDC, so an edit changes only the chunks that it falls in, and a row of `blobs` lists them. A
digest does not depend on the cuts. Whoever saves holds the workspace's write lock.
"""

import json
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO
from itertools import accumulate, chain, takewhile
from typing import Literal, TypeAlias

from blake3 import blake3

from stella.core.log import ignored, suppress
from stella.diff import count_lines
from stella.fs.blob import PIECE_BYTES, Blob, MemoryBlob
from stella.fs.encoding import BOMS
from stella.fs.files import StatKey
from stella.store import chunks
from stella.store.chunks import MAX_CHUNK_BYTES, Bytes, NewChunk, digest_of
from stella.store.database import Database

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    # `data` is null when the blob is large enough to have a file of its own.
    """CREATE TABLE contents (
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        data BLOB
    )""",
    # One row, so that no run has to add up `contents`. A sweep is a garbage collection.
    """CREATE TABLE content_totals (
        saved_bytes INTEGER NOT NULL,
        swept_bytes INTEGER NOT NULL,
        sweeps INTEGER NOT NULL
    )""",
    "INSERT INTO content_totals VALUES (0, 0, 0)",
    """CREATE TRIGGER content_saved AFTER INSERT ON contents BEGIN
        UPDATE content_totals SET saved_bytes = saved_bytes + new.size;
    END""",
    """CREATE TRIGGER content_removed AFTER DELETE ON contents BEGIN
        UPDATE content_totals SET saved_bytes = saved_bytes - old.size;
    END""",
)
FORMAT_2 = (
    # `chunks` is JSON: the runs of consecutive chunk ids, each as its first and its length.
    """CREATE TABLE blobs (
        id INTEGER PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        chunks TEXT NOT NULL
    )""",
    # Why a content was not saved. It takes room to say so, and so no row means `no_room`.
    "CREATE TABLE unsaved_contents (digest TEXT PRIMARY KEY, cause TEXT NOT NULL) WITHOUT ROWID",
    "CREATE INDEX credentials ON unsaved_contents (digest) WHERE cause = 'credential'",
)
Cause: TypeAlias = Literal[
    "unreadable", "too_large", "credential", "cap", "no_room", "dropped", "collected", "damaged",
    "unknown",
]  # fmt: skip
# Puts a blob's next chunks in the store, in order.
SaveChunks: TypeAlias = Callable[[Sequence[tuple[str, NewChunk]]], None]

# FastCDC skips this much after each cut, and finds the next within as much again on average. So an
# edit costs about 128 KiB, and a gigabyte 8,000 rows.
_MIN_CHUNK_BYTES = 64 << 10
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 4096


class SavedBlob(Blob):
    """A blob in the store. Reading raises an `OSError` where a chunk is missing or damaged."""

    def __init__(self, store: Database, ids: "array[int]", sizes: Iterable[int]) -> None:
        self._store, self.chunk_ids = store, ids
        self._starts = array("q", accumulate(sizes, initial=0))
        self.size = self._starts[-1]
        # The last chunk that was read, by its place. Reads that follow each other share one.
        self._last = -1, b""

    def pieces(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self._clamped(end)
        places = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end))
        for place, data in zip(places, self._chunks(places), strict=True) if start < end else ():
            self._last = place, data
            yield data[max(start - self._starts[place], 0) : end - self._starts[place]]

    def shared_ends(self, other: Blob) -> tuple[int, int]:
        if not isinstance(other, SavedBlob):
            return 0, 0
        head = _equal_count(self.chunk_ids, other.chunk_ids)
        tail = _equal_count(reversed(self.chunk_ids), reversed(other.chunk_ids))
        return self._starts[head], self.size - self._starts[-1 - tail]

    def _read(self, start: int, end: int) -> bytes:
        if end - start <= PIECE_BYTES:
            return b"".join(self.pieces(start, end))
        # Joining would hold it twice.
        with BytesIO() as held:
            held.writelines(self.pieces(start, end))
            return held.getvalue()

    def _chunks(self, places: range) -> Iterator[bytes]:
        if places.start == self._last[0]:
            yield self._last[1]
            places = places[1:]
        while places:
            ids = self.chunk_ids[places.start : places.stop][:_BATCH_ROWS]
            if len(rows := chunks.chunks_with_ids(self._store, ids)) < len(ids):
                raise chunks.damaged()
            try:
                for data in chunks.read_chunks(self._store, rows):
                    places = places[1:]
                    yield data
            except OSError:
                # Another process may have moved the chunks to a new pack.
                if chunks.chunks_with_ids(self._store, ids) == rows:
                    raise


def digest_pieces(pieces: Iterable[Bytes]) -> str:
    state = blake3()
    for piece in pieces:
        state.update(piece)
    return state.hexdigest()


def unread_digest(key: StatKey) -> str:
    """For a file that cannot be read. It changes with the file, and names no blob."""
    return digest_of(b"unread %d %d %d %d %d" % key)


def open_blob(store: Database, digest: str | None) -> Blob | None:
    """A saved content, if all its chunks are there. No digest stands for an empty content."""
    if digest is None:
        return MemoryBlob()
    if whole := chunks.present(store, chunks.chunks_named(store, [digest])):
        return SavedBlob(store, array("q", [whole[0].id]), [whole[0].size])
    for (listed,) in store.query("SELECT chunks FROM blobs WHERE digest = ?", [digest]):
        ids = array("q", chunk_ids(listed))
        batches = (ids[first : first + _BATCH_ROWS] for first in range(0, len(ids), _BATCH_ROWS))
        found = (chunks.present(store, chunks.chunks_with_ids(store, each)) for each in batches)
        sizes = array("q", (chunk.size for chunk in chain.from_iterable(found)))
        if len(sizes) == len(ids):
            return SavedBlob(store, ids, sizes)
    return None


def has_blob(store: Database, digest: str) -> bool:
    return open_blob(store, digest) is not None


def small_sizes(store: Database, digests: Iterable[str]) -> dict[str, int]:
    """The sizes of those that are saved as one chunk, which is quick to ask of thousands."""
    return {x.digest: x.size for x in chunks.present(store, chunks.chunks_named(store, digests))}


def small_and_intact(store: Database, digests: Iterable[str]) -> Iterator[str]:
    """Some of those that can be had, read through in bulk. It stops at the first that cannot."""
    rows = sorted(chunks.present(store, chunks.chunks_named(store, digests)), key=lambda x: x.id)
    with suppress(OSError):
        for row, _ in zip(rows, chunks.read_chunks(store, rows), strict=True):
            yield row.digest


def load_blob(store: Database, digest: str, limit: int) -> bytes | None:
    """Up to `limit` bytes of a saved content, or None if it cannot be had."""
    try:
        return blob.read(0, limit) if (blob := open_blob(store, digest)) else None
    except OSError as error:
        ignored(error)
        return None


def chunk_ids(listed: str) -> Iterator[int]:
    """The ids in a row's `chunks`."""
    return chain.from_iterable(range(first, first + count) for first, count in json.loads(listed))


def size_of(store: Database, digest: str) -> int | None:
    """The size that a blob was saved with, or None if it never was, or has been collected."""
    sql = "SELECT size FROM chunks WHERE digest = ?1 UNION SELECT size FROM blobs WHERE digest = ?1"
    return next((int(size) for (size,) in store.query(sql, [digest])), None)


def is_intact(store: Database, digest: str, last_id: int) -> bool:
    """Read its chunks up to this id, so that all the damaged ones are known to the next save."""
    if not isinstance(blob := open_blob(store, digest), SavedBlob):
        return False
    ids, is_whole = sorted({each for each in blob.chunk_ids if each <= last_id}), True
    for first in range(0, len(ids), _BATCH_ROWS):
        for chunk in chunks.chunks_with_ids(store, ids[first : first + _BATCH_ROWS]):
            try:
                list(chunks.read_chunks(store, [chunk]))
            except OSError as error:
                ignored(error)
                is_whole = False
    return is_whole


def why_unusable(store: Database, digest: str) -> Cause | None:
    """Read a blob through, and say why it cannot be had, if it cannot."""
    try:
        if (blob := open_blob(store, digest)) and digest_pieces(blob.pieces()) == digest:
            return None
    except OSError as error:
        ignored(error)
    return why_unsaved(store, digest) if size_of(store, digest) is None else "damaged"


def why_unsaved(store: Database, digest: str) -> Cause:
    rows = store.query("SELECT cause FROM unsaved_contents WHERE digest = ?", [digest])
    return rows[0][0] if rows else "no_room"


def credential_digests(store: Database) -> set[str]:
    rows = store.query("SELECT digest FROM unsaved_contents WHERE cause = 'credential'")
    return {digest for (digest,) in rows}


def note_unsaved(store: Database, digests: Iterable[str], cause: Cause) -> None:
    if cause == "no_room":
        store.execute_many("DELETE FROM unsaved_contents WHERE digest = ?", zip(digests))
    else:
        rows = ((digest, cause) for digest in digests)
        store.execute_many("INSERT OR REPLACE INTO unsaved_contents VALUES (?, ?)", rows)


def as_chunk(content: bytes) -> NewChunk:
    """A whole content of at most `MAX_CHUNK_BYTES`."""
    # One with a byte order mark is counted as the text that it holds.
    return NewChunk(content, None if content.startswith(BOMS) else count_lines(content))


def save_blob(store: Database, content: Blob, save_chunks: SaveChunks | None = None) -> str:
    """Save what is new of a content, in bounded memory, and give the digest of what was read."""

    def save_missing(batch: Sequence[tuple[str, NewChunk]]) -> None:
        chunks.save_chunks(store, chunks.missing(store, dict(batch)))

    save_chunks = save_chunks or save_missing
    if content.size <= MAX_CHUNK_BYTES:
        digest = digest_of(data := content.read())
        save_chunks([(digest, as_chunk(data))])
        return digest
    state, size, ids = blake3(), 0, array("q")
    for pieces in _cut(content):
        batch = [(digest_of(piece), NewChunk(piece)) for piece in pieces]
        save_chunks(batch)
        saved = {x.digest: x.id for x in chunks.chunks_named(store, (name for name, _ in batch))}
        for name, (piece, _) in batch:
            state.update(piece)
            size += len(piece)
            ids.append(saved[name])
    row = {"digest": state.hexdigest(), "size": size, "chunks": json.dumps(_runs(ids))}
    store.insert("blobs", row, "REPLACE")
    return state.hexdigest()


def _cut(content: Blob) -> Iterator[list[memoryview]]:
    """The content's chunks, a batch at a time."""
    from pyfastcdc import FastCDC

    chunker = FastCDC(_MIN_CHUNK_BYTES, min_size=_MIN_CHUNK_BYTES, max_size=MAX_CHUNK_BYTES)
    start = 0
    while window := content.read(start, start + _BATCH_BYTES):
        pieces = [chunk.data for chunk in chunker.cut_buf(window)]
        if len(window) == _BATCH_BYTES:
            # The window cut that one, and not the content.
            pieces.pop()
        yield pieces
        start += sum(map(len, pieces))


def _runs(ids: Iterable[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for each in ids:
        if runs and each == sum(runs[-1]):
            runs[-1][1] += 1
        else:
            runs.append([each, 1])
    return runs


def _equal_count(one: Iterable[int], other: Iterable[int]) -> int:
    return sum(takewhile(bool, map(int.__eq__, one, other)))
