"""Blobs: saved file contents, addressed by their SHA-256 in hex, and their garbage collection.

A small blob is a row of `contents`. A large one has a row and a file. Callers that save hold the
workspace's write lock, since all saves share one temp file.
"""

import errno
import io
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from stella.core import log
from stella.core.errors import StoreError
from stella.core.limits import MAX_FILE_BYTES
from stella.diff import digest as digest_of
from stella.diff import file_digest
from stella.fs.files import StatKey, open_regular
from stella.store.database import Database
from stella.store.runs import unfinished_runs
from stella.store.tree_index import indexed_digests
from stella.store.undos import digests_by_run, undo_state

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
    # Why a content is not saved. It takes room to say so, and so no row means `no_room`.
    "CREATE TABLE unsaved_contents (digest TEXT PRIMARY KEY, cause TEXT NOT NULL) WITHOUT ROWID",
    """INSERT INTO unsaved_contents SELECT digest, 'unknown' FROM (
        SELECT old_digest AS digest FROM transitions UNION SELECT new_digest FROM transitions
        EXCEPT SELECT digest FROM contents
    ) WHERE digest IS NOT NULL""",
    """CREATE TRIGGER content_found AFTER INSERT ON contents BEGIN
        DELETE FROM unsaved_contents WHERE digest = new.digest;
    END""",
)
Cause: TypeAlias = Literal[
    "unreadable", "too_large", "credential", "cap", "no_room", "dropped", "removed", "damaged",
    "unknown",
]  # fmt: skip

# Below this a row is faster and smaller than a file. Above it, SQLite's log would double the write.
INLINE_BYTES = 128 << 10
_CHUNK_BYTES = 1 << 20
_TEMP_NAME = "incoming"
# A collection visits every blob, so it waits until they have grown by a fraction of what is kept.
_MIN_GROWTH_BYTES = 16 << 20
_GROWTH_DIVISOR = 8


class BlobTotals(NamedTuple):
    """How much is saved, how much the last garbage collection left, and how many there were."""

    saved_bytes: int
    kept_bytes: int
    collections: int


def totals(store: Database) -> BlobTotals:
    [row] = store.query("SELECT saved_bytes, swept_bytes, sweeps FROM content_totals")
    return BlobTotals(*row)


def blob_file(store: Database, digest: str) -> Path:
    """Where a blob is, if it is too large for its row."""
    # A store can arrive with a cloned repository, so its rows may not choose a path.
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise StoreError(f"{store.path} is damaged (a bad digest); move it away to start a new one")
    return store.blob_folder / digest


def has_blob(store: Database, digest: str) -> bool:
    rows = store.query("SELECT data IS NOT NULL FROM contents WHERE digest = ?", [digest])
    return bool(rows) and (bool(rows[0][0]) or blob_file(store, digest).exists())


def load_blob(store: Database, digest: str) -> bytes | None:
    """The saved bytes, or None if they are gone or no longer match their digest."""
    for (inline,) in store.query("SELECT data FROM contents WHERE digest = ?", [digest]):
        with log.suppress(OSError):
            data = _read(blob_file(store, digest)) if inline is None else bytes(inline)
            if digest_of(data) == digest:
                return data
    return None


def read_blob(store: Database, digest: str) -> Iterator[bytes]:
    """The saved bytes, in pieces. An `OSError`, at the latest after the last, if they are wrong."""
    from hashlib import sha256

    state = sha256()
    for (inline,) in store.query("SELECT data FROM contents WHERE digest = ?", [digest]):
        for piece in _pieces(blob_file(store, digest)) if inline is None else [bytes(inline)]:
            state.update(piece)
            yield piece
        if state.hexdigest() == digest:
            return
    raise OSError(errno.EIO, "its saved content is missing or damaged")


def size_of(store: Database, digest: str) -> int | None:
    """The size that a blob was saved with, or None if it is not saved."""
    rows = store.query("SELECT size FROM contents WHERE digest = ?", [digest])
    return int(rows[0][0]) if rows else None


def why_unusable(store: Database, digest: str) -> Cause | None:
    """Read a blob through, and say why it cannot be had, if it cannot."""
    if size_of(store, digest) is None:
        return why_unsaved(store, digest)
    try:
        deque(read_blob(store, digest), maxlen=0)
    except OSError:
        return "damaged"
    return None


def why_unsaved(store: Database, digest: str) -> Cause:
    rows = store.query("SELECT cause FROM unsaved_contents WHERE digest = ?", [digest])
    return rows[0][0] if rows else "no_room"


def note_unsaved(store: Database, digest: str, cause: Cause) -> None:
    if cause == "no_room":
        store.query("DELETE FROM unsaved_contents WHERE digest = ?", [digest])
    else:
        store.insert("unsaved_contents", {"digest": digest, "cause": cause}, "REPLACE")


def save_blob(store: Database, digest: str, data: bytes) -> None:
    if len(data) <= INLINE_BYTES:
        _add_row(store, digest, len(data), data)
    elif not has_blob(store, digest):
        with _temp_file(store) as file:
            file.write(data)
            _keep_temp_file(store, file, digest)


def save_copy(store: Database, fd: int) -> str:
    """Save what an open file holds, in bounded memory. Returns the digest of the copy."""
    with _temp_file(store) as file:
        _copy(fd, file)
        file.flush()
        digest = file_digest(store.private / _TEMP_NAME)
        _keep_temp_file(store, file, digest)
    return digest


def hash_file(
    store: Database, path: str, key: StatKey, *, save: bool, is_likely_saved: bool = False
) -> tuple[str, Cause | None] | None:
    """Digest a file or symlink and, if asked, save it, as `git hash-object -w` does.

    Returns the digest and what kept it from being saved, or None if the file has just gone. A file
    that cannot be read gets the digest of its stat key, which changes with it and names no blob.
    """
    try:
        if INLINE_BYTES < key.size <= MAX_FILE_BYTES:
            return _hash_large_file(store, path, save, is_likely_saved)
        if key.size <= MAX_FILE_BYTES:
            data = os.readlink(os.fsencode(path)) if stat.S_ISLNK(key.mode) else _read(path)
            digest = digest_of(data)
            if save:
                save_blob(store, digest, data)
            return digest, None
    except FileNotFoundError:
        return None
    except OSError as error:
        log.ignored(error)
    cause: Cause = "too_large" if key.size > MAX_FILE_BYTES else "unreadable"
    return digest_of(b"unread %d %d %d %d %d" % key), cause


def discard_temp_file(store: Database) -> None:
    """Remove the part of a blob that a failed or killed save left."""
    (store.private / _TEMP_NAME).unlink(missing_ok=True)


def _read(path: str | Path) -> bytes:
    with io.FileIO(open_regular(path, follow=False)[0]) as file:
        return file.readall()


def _pieces(path: Path) -> Iterator[bytes]:
    with io.FileIO(open_regular(path, follow=False)[0]) as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def _hash_large_file(
    store: Database, path: str, save: bool, is_likely_saved: bool
) -> tuple[str, Cause | None]:
    with io.FileIO(open_regular(path, follow=False)[0]) as file:
        # Reading is cheaper than copying.
        if is_likely_saved or not save:
            digest = file_digest(path)
            if not save or has_blob(store, digest):
                return digest, None
        # A full disk costs this file its undo, but the change must still be recorded.
        with log.suppress(StoreError):
            return save_copy(store, file.fileno()), None
        return file_digest(path), "no_room"


def _add_row(store: Database, digest: str, size: int, inline: bytes | None) -> None:
    store.insert("contents", {"digest": digest, "size": size, "data": inline}, "IGNORE")


@contextmanager
def _temp_file(store: Database) -> Iterator[BinaryIO]:
    """Not an `AtomicReplace`, since a copy's name is known only once it has been written."""
    try:
        discard_temp_file(store)
        fd, _ = open_regular(store.private / _TEMP_NAME, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        with open(fd, "wb") as file:
            yield file
    except OSError as error:
        raise store.cannot_write(error) from None
    finally:
        discard_temp_file(store)


def _keep_temp_file(store: Database, file: BinaryIO, digest: str) -> None:
    file.flush()
    # The row goes first: a row with no file reads as missing, but a file with no row would leak.
    _add_row(store, digest, os.fstat(file.fileno()).st_size, None)
    store.blob_folder.mkdir(mode=0o700, exist_ok=True)
    (store.private / _TEMP_NAME).rename(blob_file(store, digest))


def _copy(source: int, target: BinaryIO) -> None:
    """Copy only up to the present size, since a log can grow as fast as it is copied."""
    size, done = os.fstat(source).st_size, 0
    # A Python that was built against an old C library lacks the call.
    if sys.platform == "linux" and hasattr(os, "copy_file_range"):
        # On Btrfs, XFS and ZFS this shares the blocks, and takes no time or space.
        with log.suppress(OSError):
            while done < size and (
                copied := os.copy_file_range(source, target.fileno(), size - done, done)
            ):
                done += copied
    while chunk := os.pread(source, min(size - done, _CHUNK_BYTES), done):
        done += target.write(chunk)


def is_collection_due(store: Database, cap: int) -> bool:
    saved_bytes, kept_bytes, _ = totals(store)
    growth = max(_MIN_GROWTH_BYTES, kept_bytes // _GROWTH_DIVISOR)
    return saved_bytes > min(cap, kept_bytes + growth)


def collect_garbage(
    store: Database, cap: int, run_id: int, pinned: Iterable[str]
) -> list[int] | None:
    """Remove the blobs that nothing needs, then the oldest runs' until the rest fit in `cap`.

    Returns the runs that could be undone before and no longer can. It does nothing, and returns
    None, unless `run_id` is the only unfinished run.
    """
    with store.transaction():
        # Another run may need a blob that no row names yet.
        if unfinished_runs(store) != [run_id]:
            return None
        sizes = dict(store.query("SELECT digest, size FROM contents"))
        kept = {*pinned, *indexed_digests(store)}
        total = sum(sizes.get(each, 0) for each in kept)
        named, at_risk = set(kept), []
        for age, (run, digests) in enumerate(digests_by_run(store)):
            named |= digests
            needed = [sizes[each] for each in digests - kept if each in sizes]
            total += sum(needed)
            if not age or total <= cap:
                kept |= digests
            elif needed and undo_state(store, run) in ("available", "partial"):
                at_risk.append(run)
        _remove(store, sizes.keys() - kept, "dropped")
        unsaved = store.query("SELECT digest FROM unsaved_contents")
        stale = [row for row in unsaved if row[0] not in named]
        store.execute_many("DELETE FROM unsaved_contents WHERE digest = ?", stale)
        store.query("UPDATE content_totals SET swept_bytes = saved_bytes, sweeps = sweeps + 1")
        return [run for run in reversed(at_risk) if undo_state(store, run) == "lost"]


def remove_lost(store: Database) -> int:
    """Remove the rows of large blobs whose files are gone, and count them."""
    rows = store.query("SELECT digest FROM contents WHERE data IS NULL")
    lost = [digest for (digest,) in rows if not blob_file(store, digest).exists()]
    _remove(store, lost, "removed")
    return len(lost)


def _remove(store: Database, digests: Iterable[str], cause: Cause) -> None:
    for digest in digests:
        with log.suppress(OSError):
            blob_file(store, digest).unlink(missing_ok=True)
        store.query("DELETE FROM contents WHERE digest = ?", [digest])
        note_unsaved(store, digest, cause)
    store.query("PRAGMA incremental_vacuum")
