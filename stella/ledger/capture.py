"""Take the state of a file or link that a command or an undo may change, and save its content."""

import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from stella.core.errors import StoreError
from stella.core.limits import MAX_FILE_BYTES
from stella.diff import LineDelta, compare_files, digest, file_digest
from stella.fs.encoding import MAX_BOM_BYTES, declared_encoding
from stella.fs.statkey import StatKey
from stella.ledger.encoding import text_delta
from stella.store import Store, blobs
from stella.store.records import FileState


class Capture(NamedTuple):
    stamp: StatKey
    digest: str
    is_saved: bool
    # Read so long after its last change that another change would give another stamp.
    is_settled: bool

    @property
    def state(self) -> FileState:
        return FileState(self.stamp.mode, self.digest)


def capture(
    store: Store, path: str, stamp: StatKey, *, save: bool, known: Capture | None
) -> Capture | None:
    """Read the absolute `path`, inside the writer's lock. `known` is what it held before.

    None means that it has just gone. What cannot be read gets its stamp's digest, which differs
    after a change and names no content.
    """
    now = time.time_ns()
    try:
        if stamp.size > MAX_FILE_BYTES:
            found, is_saved = _stand_in(stamp), False
        elif stamp.size <= blobs.INLINE_BYTES:
            found, is_saved = _small(store, path, stamp, save), save
        else:
            # The same size is often the same bytes, and reading them is cheaper than copying them.
            looks_same = known is not None and known.stamp.size == stamp.size
            found, is_saved = _large(store, path, save, looks_same)
    except FileNotFoundError:
        return None
    except OSError:
        found, is_saved = _stand_in(stamp), False
    return Capture(stamp, found, is_saved, not stamp.is_racy(now))


def saved_delta(
    store: Store, old: FileState | None, new: FileState | None, progress: Callable[[float], None]
) -> LineDelta | None:
    """The counts between two saved contents, or None if one is not saved."""
    before, after = (side.digest if side else None for side in (old, new))
    if before == after:
        return LineDelta(0, 0)
    old_file, new_file = _plain_file(store, before), _plain_file(store, after)
    if old_file and new_file:
        return compare_files(old_file, new_file, progress=progress)[0]
    old_data = blobs.load_blob(store, before) if before else b""
    new_data = blobs.load_blob(store, after) if after else b""
    return None if old_data is None or new_data is None else text_delta(old_data, new_data)


def _plain_file(store: Store, wanted: str | None) -> str | None:
    """A file that the diff core can read for itself, which spares loading and checking it."""
    if wanted is None:
        return os.devnull
    file = blobs.content_file(store, wanted)
    try:
        with file.open("rb") as opened:
            return None if declared_encoding(opened.read(MAX_BOM_BYTES)).bom else str(file)
    except OSError:
        return None


def _small(store: Store, path: str, stamp: StatKey, save: bool) -> str:
    if stat.S_ISLNK(stamp.mode):
        data = os.readlink(os.fsencode(path))
    else:
        with open(_open(path), "rb", buffering=0) as file:
            data = file.readall() or b""
    found = digest(data)
    if save:
        blobs.save_blob(store, found, data)
    return found


def _large(store: Store, path: str, save: bool, looks_same: bool) -> tuple[str, bool]:
    descriptor = _open(path)
    try:
        if looks_same or not save:
            found = file_digest(path)
            if (is_saved := blobs.has_blob(store, found)) or not save:
                return found, is_saved
        try:
            return blobs.save_copy(store, descriptor), True
        except StoreError:
            # A full disk costs this file its undo, and must not cost the ledger the change.
            return file_digest(path), False
    finally:
        os.close(descriptor)


def _open(path: str) -> int:
    """A link or a FIFO may have taken the file's place since it was listed."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("not a regular file")
    return descriptor


def _stand_in(stamp: StatKey) -> str:
    return digest(b"unread %d %d %d %d %d" % stamp)
