"""A folder's entries as one string of bytes, so that an unchanged folder costs one comparison."""

import os
import struct

from stella.fs.statkey import StatKey
from stella.ledger.tracking._listing import list_folder

__all__ = ["list_folder", "stamps_in"]

_RECORD = struct.Struct("=IqqIqIQI")
_SECOND_NS = 1_000_000_000


def stamps_in(listing: bytes) -> dict[str, StatKey]:
    stamps = {}
    end = 0
    while end < len(listing):
        mode, size, modified, modified_ns, changed, changed_ns, inode, length = _RECORD.unpack_from(
            listing, end
        )
        end += _RECORD.size + length
        times = modified * _SECOND_NS + modified_ns, changed * _SECOND_NS + changed_ns
        stamps[os.fsdecode(listing[end - length : end])] = StatKey(mode, size, *times, inode)
    return stamps
