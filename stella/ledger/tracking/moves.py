"""Tell a file that a command created from one that it only moved in from an unwatched place.

Both are new to the index, but the second may be the only copy of someone's data. Birth times tell
them apart on Linux. macOS backdates those along with the mtime, so there every file looks created.
"""

import functools
import os
import struct
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

AT_FDCWD, AT_SYMLINK_NOFOLLOW, STATX_BTIME = -100, 0x100, 0x800
# struct statx, with only stx_mask, stx_nlink and stx_btime unpacked.
_STATX = struct.Struct("=I12xI60xqI164x")


class MoveDetector:
    """Detects the files that one run moved in. It knows them by inode, which a move keeps."""

    def __init__(self, scratch_folder: Path) -> None:
        # By the file system's clock, which lags the system's, or is another machine's.
        os.utime(scratch_folder)
        self._run_started_ns = os.stat(scratch_folder).st_mtime_ns
        self._were_watched: set[int] = set()
        self._moved_in: set[int] = set()

    def note_removed(self, inodes: Iterable[int]) -> None:
        """These have left a watched path, where an undo restores them from their blobs."""
        self._were_watched.update(inode for inode in inodes if inode not in self._moved_in)

    def is_moved_in(self, absolute: str, inode: int) -> bool:
        btime_ns = None if inode in self._were_watched else _btime_if_only_link(absolute)
        if btime_ns is None or btime_ns >= self._run_started_ns:
            return False
        self._moved_in.add(inode)
        return True


def _btime_if_only_link(absolute: str) -> int | None:
    """A file's birth time. None if it is unknown, or if the file has another hard link."""
    import ctypes

    statx, path = _statx(), os.fsencode(absolute)
    buffer = ctypes.create_string_buffer(_STATX.size)
    if not statx or statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME, buffer) != 0:
        return None
    mask, nlink, seconds, nanoseconds = _STATX.unpack_from(buffer)
    return seconds * 1_000_000_000 + nanoseconds if mask & STATX_BTIME and nlink == 1 else None


@functools.cache
def _statx() -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
