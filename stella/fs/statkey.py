"""Tell from `stat` alone that a file has not changed, as git's index does."""

import os
from typing import NamedTuple

# Two changes within one tick of the file system's clock get the same ctime. Linux ticks at least
# every 10 ms, and a file system that keeps whole seconds may keep only the even ones.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_020_000_000


class StatKey(NamedTuple):
    """The fields of `stat` that any change to a file alters. No program can set a ctime.

    An equal key proves that a file is unchanged only if the first key was not racy when the file
    was read.
    """

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "StatKey":
        return cls(
            status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        )

    def is_racy(self, at_ns: int) -> bool:
        """Whether a change at this time or later could have this same key."""
        tick = _TICK_NS if self.ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        return self.ctime_ns + tick >= at_ns
