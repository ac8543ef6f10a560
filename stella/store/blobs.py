"""Saved file contents, by digest. Callers that save hold the workspace's write lock."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stella.core.errors import StoreError
from stella.core.log import suppress
from stella.diff import digest as digest_of
from stella.diff import file_digest
from stella.store.connection import Store

# Below this a row is faster and smaller than a file; above it the journal would double the write.
INLINE_BYTES = 128 << 10
_PIECE_BYTES = 1 << 20
_INCOMING = "incoming"


def has_blob(store: Store, digest: str) -> bool:
    rows = store.query("SELECT data IS NOT NULL FROM contents WHERE digest = ?", [digest])
    return bool(rows) and (bool(rows[0][0]) or content_file(store, digest).exists())


def save_blob(store: Store, digest: str, data: bytes) -> None:
    if len(data) <= INLINE_BYTES:
        _add_row(store, digest, len(data), data)
    elif not has_blob(store, digest):
        with _incoming(store) as file:
            file.write(data)
            _keep_incoming(store, file, digest)


def save_copy(store: Store, descriptor: int) -> str:
    """Save what an open file holds, in bounded memory. Returns the digest of the copy."""
    with _incoming(store) as file:
        _copy(descriptor, file)
        file.flush()
        digest = file_digest(store.private / _INCOMING)
        _keep_incoming(store, file, digest)
    return digest


def load_blob(store: Store, digest: str) -> bytes | None:
    """The saved bytes, or None if they are gone or no longer match their digest."""
    for (inline,) in store.query("SELECT data FROM contents WHERE digest = ?", [digest]):
        try:
            data = content_file(store, digest).read_bytes() if inline is None else bytes(inline)
        except OSError:
            return None
        if digest_of(data) == digest:
            return data
    return None


def discard_incoming(store: Store) -> None:
    """Remove the part of a content that a failed or killed save left."""
    (store.private / _INCOMING).unlink(missing_ok=True)


def forget_lost(store: Store) -> int:
    """Drop the rows of large contents whose files are gone, and count them."""
    rows = store.query("SELECT digest FROM contents WHERE data IS NULL")
    lost = [digest for (digest,) in rows if not content_file(store, digest).exists()]
    remove(store, lost)
    return len(lost)


def sizes(store: Store) -> dict[str, int]:
    return dict(store.query("SELECT digest, size FROM contents"))


def remove(store: Store, digests: Iterable[str]) -> None:
    for digest in digests:
        with suppress(OSError):
            content_file(store, digest).unlink()
        store.query("DELETE FROM contents WHERE digest = ?", [digest])
    store.query("PRAGMA incremental_vacuum")


def _add_row(store: Store, digest: str, size: int, inline: bytes | None) -> None:
    store.query(
        "INSERT OR IGNORE INTO contents (digest, size, data) VALUES (?, ?, ?)",
        [digest, size, inline],
    )


@contextmanager
def _incoming(store: Store) -> Iterator[BinaryIO]:
    try:
        discard_incoming(store)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(store.private / _INCOMING, flags, 0o600), "wb") as file:
            yield file
    except OSError as error:
        raise store.cannot_write(error) from None
    finally:
        discard_incoming(store)


def _keep_incoming(store: Store, file: BinaryIO, digest: str) -> None:
    file.flush()
    # The row goes first: a row with no file reads as missing, but a file with no row would leak.
    _add_row(store, digest, os.fstat(file.fileno()).st_size, None)
    target = content_file(store, digest)
    target.parent.mkdir(mode=0o700, exist_ok=True)
    (store.private / _INCOMING).rename(target)


def _copy(source: int, target: BinaryIO) -> None:
    """Only up to the present size, since a log can grow as fast as it is copied."""
    size, done = os.fstat(source).st_size, 0
    # A Python that was built against an old C library lacks the call.
    if sys.platform == "linux" and hasattr(os, "copy_file_range"):
        # On Btrfs, XFS and ZFS this shares the blocks, and takes no time or space.
        with suppress(OSError):
            while done < size and (
                copied := os.copy_file_range(source, target.fileno(), size - done, done)
            ):
                done += copied
    while piece := os.pread(source, min(size - done, _PIECE_BYTES), done):
        done += target.write(piece)


def content_file(store: Store, digest: str) -> Path:
    """Where a content is, if it is too large for its row."""
    # A store can arrive with a cloned repository, so its rows may not choose a path.
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise StoreError(f"{store.path} is damaged (a bad digest); move it away to start a new one")
    return store.contents_folder / digest
