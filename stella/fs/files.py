"""Open and read files that someone else controls.

A repository, or a command that ran earlier, can put a FIFO, a device, a symlink or a huge file
where an ordinary one is expected. Nothing here blocks on one, and no read is unbounded.
"""

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from stella.core.errors import UsageError
from stella.fs.encoding import NotTextError, decode_text

StrPath: TypeAlias = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 20
# O_PATH, where it exists, also opens folders that may be searched but not listed.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def open_regular(
    path: StrPath,
    flags: int = os.O_RDONLY,
    mode: int = 0o600,
    *,
    follow: bool = True,
    dir_fd: int | None = None,
) -> tuple[int, os.stat_result]:
    """Open a regular file, and return its descriptor and status. Any other kind is an `OSError`."""
    flags |= os.O_NONBLOCK | os.O_NOCTTY | (0 if follow else os.O_NOFOLLOW)
    fd = os.open(path, flags, mode, dir_fd=dir_fd)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
    except BaseException:
        os.close(fd)
        raise
    return fd, status


def read_regular(path: StrPath, limit: int, *, follow: bool = True) -> bytes:
    """Read a regular file: up to `limit` bytes, and one more if it is past the limit."""
    fd, status = open_regular(path, follow=follow)
    try:
        # A buffer for the whole limit costs more to allocate than a small file does to read.
        data = os.read(fd, min(status.st_size, limit) + 1)
        if status.st_size < len(data) <= limit:
            data += os.read(fd, limit + 1 - len(data))
        return data
    finally:
        os.close(fd)


def read_text_input(file: io.BufferedIOBase, limit: int, title: str, errors: str = "strict") -> str:
    """Read all of an input that the user named, which may be a pipe, as text."""
    status, data = os.fstat(file.fileno()), io.BytesIO()
    is_too_large = stat.S_ISREG(status.st_mode) and status.st_size - file.tell() > limit
    # In chunks, since one read would allocate the whole limit for the smallest input.
    while not is_too_large and (chunk := file.read(min(_CHUNK_BYTES, limit + 1 - data.tell()))):
        data.write(chunk)
    if is_too_large or data.tell() > limit:
        raise UsageError(f"{title} is past the limit of {limit >> 20} MiB; shorten it")
    try:
        return decode_text(data.getvalue(), errors)
    except NotTextError as error:
        raise UsageError(f"{title}: {error}") from None


@contextmanager
def open_parent(root: StrPath, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """Open the folder that holds a relative `path`, and yield its descriptor and the last name.

    No symlink is followed below `root`, so none can be swapped in after `path` was checked.
    """
    *folders, name = path.split("/")
    if not {"", ".", ".."}.isdisjoint([*folders, name]):
        raise OSError(errno.EINVAL, "not a path inside the workspace")
    fd = os.open(root, _FOLDER_FLAGS)
    try:
        for folder in folders:
            if create and lstat_at(fd, folder) is None:
                os.mkdir(folder, dir_fd=fd)
            above, fd = fd, os.open(folder, _FOLDER_FLAGS, dir_fd=fd)
            os.close(above)
        yield fd, name
    finally:
        os.close(fd)


def lstat_at(dir_fd: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=dir_fd)
    except FileNotFoundError:
        return None


def lstat_beneath(root: StrPath, path: str) -> os.stat_result | None:
    """The status of a relative path, or None if it cannot be reached without a symlink."""
    try:
        with open_parent(root, path) as (dir_fd, name):
            return lstat_at(dir_fd, name)
    except OSError as error:
        # A link where a folder should be is ENOTDIR on Linux, and ELOOP on macOS.
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def open_beneath(root: StrPath, path: str) -> io.FileIO:
    """Open a regular file at a relative path for reading, following no symlink."""
    with open_parent(root, path) as (dir_fd, name):
        # Checked first, since opening a FIFO or a device has effects of its own.
        mode = os.lstat(name, dir_fd=dir_fd).st_mode
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            raise OSError(errno.EINVAL, "it is a FIFO, socket or device, not a regular file")
        return io.FileIO(open_regular(name, follow=False, dir_fd=dir_fd)[0])
