"""Tell a file that a command made from one that it only moved in from an unwatched place.

Both are new to the picture, but the second may be the only copy of someone's data. Birth times tell
them apart on Linux. macOS backdates those along with the mtime, so there every file looks made.
"""

import functools
import os
import struct
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

_CURRENT_FOLDER, _DONT_FOLLOW, _BIRTH_TIME = -100, 0x100, 0x800
# Of `struct statx`: which fields are filled, the count of names, and the birth time.
_STATX = struct.Struct("=I12xI60xqI")
_STATX_BYTES = 256


class Arrivals:
    """For one run. Files are known by their inodes, which a move keeps."""

    def __init__(self, folder: Path) -> None:
        # By the file system's clock, which lags the system's, or is another machine's.
        os.utime(folder)
        self._began_ns = os.stat(folder).st_mtime_ns
        self._were_watched: set[int] = set()
        self._arrived: set[int] = set()

    def note_departures(self, inodes: Iterable[int]) -> None:
        """These have left a watched path, so an undo puts them back from their saved contents."""
        self._were_watched.update(inode for inode in inodes if inode not in self._arrived)

    def is_moved_in(self, absolute: str, inode: int) -> bool:
        if inode in self._were_watched:
            return False
        born_ns = _birth_of_only_name(absolute)
        if born_ns is None or born_ns >= self._began_ns:
            return False
        self._arrived.add(inode)
        return True


def _birth_of_only_name(absolute: str) -> int | None:
    """None if it is not known, or if the file lives on under another name."""
    import ctypes

    statx, found = _statx(), ctypes.create_string_buffer(_STATX_BYTES)
    if not statx or statx(_CURRENT_FOLDER, os.fsencode(absolute), _DONT_FOLLOW, _BIRTH_TIME, found):
        return None
    filled, names, seconds, nanoseconds = _STATX.unpack_from(found)
    return seconds * 1_000_000_000 + nanoseconds if filled & _BIRTH_TIME and names == 1 else None


@functools.cache
def _statx() -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
