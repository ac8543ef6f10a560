"""Write the file that is to take another's place, with that one's owner, mode and attributes."""

import os
import stat
import sys
from contextlib import suppress

from stella.core.errors import ToolError
from stella.ledger.content import Content
from stella.ledger.disk import Entry


def stage(folder: int, name: str, old: Entry | None, new: Content, mode: int | None = None) -> int:
    """Write a file to take the place of `old`, by default with its mode. Returns the mode."""
    if mode is None and old is not None:
        mode = old.status.st_mode
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    # A new file gets the usual mode. Any other is private until it has its own.
    with open(os.open(name, flags, 0o666 if mode is None else 0o600, dir_fd=folder), "wb") as file:
        file.writelines(new.pieces)
        file.flush()
        if old is not None:
            _copy_attributes(old, file.fileno())
        if mode is not None:
            # Last, because a change of owner clears the set-id bits.
            os.fchmod(file.fileno(), stat.S_IMODE(mode))
        return os.fstat(file.fileno()).st_mode


def _copy_attributes(old: Entry, descriptor: int) -> None:
    staged = os.fstat(descriptor)
    if (staged.st_uid, staged.st_gid) != (old.status.st_uid, old.status.st_gid):
        try:
            os.fchown(descriptor, old.status.st_uid, old.status.st_gid)
        except OSError:
            raise ToolError(
                "replacing this file would change its owner or group; run Stella as its owner"
            ) from None
    if sys.platform == "linux":
        for name, value in old.extended_attributes:
            with suppress(OSError):
                os.setxattr(descriptor, name, value)
