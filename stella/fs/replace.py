"""Replace a file atomically: write a temporary file beside it, then rename that over it."""

import errno
import os
import stat
import sys
from collections.abc import Iterable
from typing import NamedTuple, Self

from stella.core.log import suppress
from stella.fs.files import StrPath


class Metadata(NamedTuple):
    """What a replacement keeps of the old file: its mode, owner and extended attributes."""

    status: os.stat_result
    # On Linux these hold the access control list and the SELinux label.
    xattrs: tuple[tuple[str, bytes], ...] = ()

    @classmethod
    def of(cls, fd: int) -> "Metadata":
        xattrs: tuple[tuple[str, bytes], ...] = ()
        if sys.platform == "linux":
            with suppress(OSError):
                xattrs = tuple((name, os.getxattr(fd, name)) for name in os.listxattr(fd))
        return cls(os.fstat(fd), xattrs)

    def copy_to(self, fd: int) -> None:
        """Give an open file this owner and these attributes. The mode is left to the caller."""
        now, old = os.fstat(fd), self.status
        if (now.st_uid, now.st_gid) != (old.st_uid, old.st_gid):
            try:
                os.fchown(fd, old.st_uid, old.st_gid)
            except OSError:
                why = "replacing this file would change its owner or group; run Stella as its owner"
                raise PermissionError(errno.EPERM, why) from None
        if sys.platform == "linux":
            for name, value in self.xattrs:
                with suppress(OSError):
                    os.setxattr(fd, name, value)


class AtomicReplace:
    """One replacement, in two steps, so that a caller can record its intent between them.

    The caller names the temporary file, and so can find it again after a crash. As a context
    manager, this removes the temporary file unless it was committed.
    """

    def __init__(self, target: StrPath, temp: StrPath, dir_fd: int | None = None) -> None:
        self._target, self._temp, self._dir_fd = target, temp, dir_fd

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def write(
        self,
        chunks: Iterable[bytes | memoryview],
        *,
        like: Metadata | None = None,
        mode: int | None = None,
    ) -> int:
        """Write the temporary file, and return its mode: `mode`, or `like`'s, or the default."""
        if mode is None and like is not None:
            mode = like.status.st_mode
        # A file that is to have a mode of its own stays private until then.
        first_mode = 0o666 if mode is None else 0o600
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(self._temp, flags, first_mode, dir_fd=self._dir_fd), "wb") as file:
            file.writelines(chunks)
            file.flush()
            if like is not None:
                like.copy_to(file.fileno())
            if mode is not None:
                # Last, because a change of owner clears the set-id bits.
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            return os.fstat(file.fileno()).st_mode

    def symlink(self, link_target: bytes) -> None:
        """Make the temporary file a symlink."""
        os.symlink(link_target, self._temp, dir_fd=self._dir_fd)

    def commit(self) -> None:
        os.replace(self._temp, self._target, src_dir_fd=self._dir_fd, dst_dir_fd=self._dir_fd)

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self._temp, dir_fd=self._dir_fd)
