"""Saved file contents, by digest. Callers that save hold the workspace's write lock."""

import os
import re
from pathlib import Path

from stella.core.errors import StoreError
from stella.diff import digest as digest_of
from stella.store.connection import Store

# Below this a row is faster and smaller than a file; above it the journal would double the write.
_INLINE_BYTES = 128 << 10
_INCOMING = "incoming"


def has_content(store: Store, digest: str) -> bool:
    rows = store.query("SELECT data IS NOT NULL FROM contents WHERE digest = ?", [digest])
    return bool(rows) and (bool(rows[0][0]) or _file(store, digest).exists())


def save_content(store: Store, digest: str, data: bytes) -> None:
    if has_content(store, digest):
        return
    inline = data if len(data) <= _INLINE_BYTES else None
    # The row goes first: a row with no file reads as missing, but a file with no row would leak.
    store.query(
        "INSERT OR REPLACE INTO contents (digest, size, data) VALUES (?, ?, ?)",
        [digest, len(data), inline],
    )
    if inline is None:
        _write_file(store, digest, data)


def load_content(store: Store, digest: str) -> bytes | None:
    """The saved bytes, or None if they are gone or no longer match their digest."""
    for (inline,) in store.query("SELECT data FROM contents WHERE digest = ?", [digest]):
        try:
            data = _file(store, digest).read_bytes() if inline is None else bytes(inline)
        except OSError:
            return None
        if digest_of(data) == digest:
            return data
    return None


def discard_incoming(store: Store) -> None:
    """Remove the part of a content that a failed or killed save left."""
    (store.private / _INCOMING).unlink(missing_ok=True)


def _write_file(store: Store, digest: str, data: bytes) -> None:
    target, incoming = _file(store, digest), store.private / _INCOMING
    try:
        discard_incoming(store)
        target.parent.mkdir(mode=0o700, exist_ok=True)
        with open(os.open(incoming, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        incoming.rename(target)
    except OSError as error:
        raise store.cannot_write(error) from None
    finally:
        discard_incoming(store)


def _file(store: Store, digest: str) -> Path:
    # A store can arrive with a cloned repository, so its rows may not choose a path.
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise StoreError(f"{store.path} is damaged (a bad digest); move it away to start a new one")
    return store.private / "contents" / digest
