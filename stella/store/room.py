"""Keep the store from filling the disk, and keep some room for when something else does."""

import errno
import os
import sys

from stella.core import log
from stella.fs.files import lstat_at, open_regular
from stella.store import chunks
from stella.store.database import Database

# Saving stops when this much is free, or a quarter of a small disk.
_ENOUGH_FREE_BYTES = 256 << 20
_SMALL_DISK_DIVISOR = 4
# Enough to record about a thousand changes, or ten thousand where the disk can soon be filled.
_RESERVE_BYTES = 2 << 20
_TIGHT_RESERVE_BYTES = 20 << 20
_TIGHT_FREE_BYTES = 4 << 30
_RESERVE_DIVISOR = 12
_RESERVE_NAME = "reserve"


def free_bytes(store: Database) -> int:
    disk = os.statvfs(store.private)
    return disk.f_bavail * disk.f_frsize


def has_room(store: Database, size: int, set_aside: int = 0) -> bool:
    """Whether a blob may be saved: enough would stay free, or at least as much as blobs take up."""
    disk = os.statvfs(store.private)
    left = disk.f_bavail * disk.f_frsize - size - set_aside
    if left >= min(_ENOUGH_FREE_BYTES, disk.f_blocks * disk.f_frsize // _SMALL_DISK_DIVISOR):
        return True
    return left >= chunks.bytes_on_disk(store) + size


def require_room(store: Database, size: int, set_aside: int = 0) -> None:
    if not has_room(store, size, set_aside):
        raise store.cannot_write(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))


def has_room_to_move(store: Database, size: int) -> bool:
    return free_bytes(store) > size + _RESERVE_BYTES


def keep_reserve(store: Database) -> None:
    """Hold some of the disk, to give back if a command fills the rest."""
    path = store.private / _RESERVE_NAME
    if sys.platform == "linux" and not os.path.lexists(path):
        with log.suppress(OSError):
            if (free := free_bytes(store)) > _RESERVE_BYTES:
                fd, _ = open_regular(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
                try:
                    wanted = _TIGHT_RESERVE_BYTES if free < _TIGHT_FREE_BYTES else _RESERVE_BYTES
                    os.posix_fallocate(fd, 0, min(wanted, free // _RESERVE_DIVISOR))
                finally:
                    os.close(fd)


def release_reserve_if_full(store: Database) -> None:
    with log.suppress(OSError):
        path = store.private / _RESERVE_NAME
        reserve = (
            lstat_at(None, path) if (free := free_bytes(store)) < _TIGHT_RESERVE_BYTES else None
        )
        if reserve and free < max(reserve.st_size, _RESERVE_BYTES):
            path.unlink()
