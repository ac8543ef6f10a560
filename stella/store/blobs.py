"""Blobs: saved file contents, addressed by their SHA-256 in hex, and their garbage collection.

A small blob is a row of `contents`. A large one has a row and a file. Callers that save hold the
workspace's write lock, since all saves share one temp file.
"""

import io
import os
import re
import resource
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stella.core import log
from stella.core.errors import StoreError
from stella.core.limits import MAX_FILE_BYTES
from stella.diff import digest as digest_of
from stella.diff import file_digest
from stella.fs.files import StatKey, open_regular
from stella.store.database import Database
from stella.store.records import digests_by_run
from stella.store.runs import unfinished_runs
from stella.store.tree_index import indexed_digests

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

# Below this a row is faster and smaller than a file. Above it, SQLite's log would double the write.
INLINE_BYTES = 128 << 10
_CHUNK_BYTES = 1 << 20
_TEMP_NAME = "incoming"
# A collection visits every blob, so it waits until they have grown by a fraction of what is kept.
_MIN_GROWTH_BYTES = 16 << 20
_GROWTH_DIVISOR = 8
# Descriptors stay under 1024, which is all that `select` takes, and most are left for other work.
_MAX_OPEN = 256
_NOFILE_DIVISOR = 4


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
) -> tuple[str, bool] | None:
    """Digest a file or symlink and, if asked, save it, as `git hash-object -w` does.

    Returns the digest and whether it is saved, or None if the file has just gone. A file that
    cannot be read gets the digest of its stat key, which differs after a change and names no blob.
    """
    try:
        if INLINE_BYTES < key.size <= MAX_FILE_BYTES:
            return _hash_large_file(store, path, save, is_likely_saved)
        if key.size <= MAX_FILE_BYTES:
            data = os.readlink(os.fsencode(path)) if stat.S_ISLNK(key.mode) else _read(path)
            digest = digest_of(data)
            if save:
                save_blob(store, digest, data)
            return digest, save
    except FileNotFoundError:
        return None
    except OSError as error:
        log.ignored(error)
    return digest_of(b"unread %d %d %d %d %d" % key), False


def discard_temp_file(store: Database) -> None:
    """Remove the part of a blob that a failed or killed save left."""
    (store.private / _TEMP_NAME).unlink(missing_ok=True)


def _read(path: str | Path) -> bytes:
    with io.FileIO(open_regular(path, follow=False)[0]) as file:
        return file.readall()


def _hash_large_file(
    store: Database, path: str, save: bool, is_likely_saved: bool
) -> tuple[str, bool]:
    with io.FileIO(open_regular(path, follow=False)[0]) as file:
        # Reading is cheaper than copying.
        if is_likely_saved or not save:
            digest = file_digest(path)
            if (is_saved := has_blob(store, digest)) or not save:
                return digest, is_saved
        # A full disk costs this file its undo, but the change must still be recorded.
        with log.suppress(StoreError):
            return save_copy(store, file.fileno()), True
        return file_digest(path), False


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


def collect_garbage(store: Database, cap: int, run_id: int, pinned: Iterable[str]) -> bool:
    """Remove the blobs that nothing needs, then the oldest runs' until the rest fit in `cap`.

    Returns False, and removes nothing, unless `run_id` is the only unfinished run.
    """
    with store.transaction():
        # Another run may need a blob that no row names yet.
        if unfinished_runs(store) != [run_id]:
            return False
        sizes = dict(store.query("SELECT digest, size FROM contents"))
        kept = {*pinned, *indexed_digests(store)}
        total = sum(sizes.get(each, 0) for each in kept)
        for age, digests in enumerate(digests_by_run(store)):
            total += sum(sizes.get(each, 0) for each in digests - kept)
            if age and total > cap:
                break
            kept |= digests
        _remove(store, sizes.keys() - kept)
        store.query("UPDATE content_totals SET swept_bytes = saved_bytes, sweeps = sweeps + 1")
    return True


def remove_lost(store: Database) -> int:
    """Remove the rows of large blobs whose files are gone, and count them."""
    rows = store.query("SELECT digest FROM contents WHERE data IS NULL")
    lost = [digest for (digest,) in rows if not blob_file(store, digest).exists()]
    _remove(store, lost)
    return len(lost)


def _remove(store: Database, digests: Iterable[str]) -> None:
    for digest in digests:
        with log.suppress(OSError):
            blob_file(store, digest).unlink(missing_ok=True)
        store.query("DELETE FROM contents WHERE digest = ?", [digest])
    store.query("PRAGMA incremental_vacuum")


class OpenBlobs:
    """Descriptors of the newest blob files, which outlive a command that removes `.stella`.

    An unlinked file can still be read through a descriptor, so this costs no copy and no space.
    """

    def __init__(self, store: Database) -> None:
        self._store = store
        self._folder = str(store.blob_folder)
        self._fds: dict[str, int] = {}
        self._listed: set[str] = set()
        self._listed_ns = 0

    def refresh(self) -> None:
        """Open the blobs saved since the last call, and close those that were removed."""
        try:
            if StatKey.of(os.stat(self._folder)).is_racy(self._listed_ns):
                self._list()
        except FileNotFoundError:
            # The usual case: there is no large blob yet.
            pass
        except OSError as error:
            log.ignored(error)

    def save_again(self) -> None:
        for fd in self._fds.values():
            save_copy(self._store, fd)

    def close(self) -> None:
        self._close(set(self._fds))
        self._listed, self._listed_ns = set(), 0

    def _list(self) -> None:
        self._listed_ns = time.time_ns()
        names, most = set(os.listdir(self._folder)), _max_open()
        self._close(self._fds.keys() - names)
        for name in sorted(names - self._listed, key=self._saved_at)[-most:]:
            if len(self._fds) >= most:
                self._close({next(iter(self._fds))})
            self._fds[name], _ = open_regular(f"{self._folder}/{name}", follow=False)
            self._listed.add(name)
        self._listed = names

    def _saved_at(self, name: str) -> int:
        return os.lstat(f"{self._folder}/{name}").st_mtime_ns

    def _close(self, names: set[str]) -> None:
        for name in names:
            os.close(self._fds.pop(name))


def _max_open() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = limit == resource.RLIM_INFINITY
    return _MAX_OPEN if is_unlimited else min(_MAX_OPEN, limit // _NOFILE_DIVISOR)
