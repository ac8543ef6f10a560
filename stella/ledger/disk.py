"""Reach a resolved path without following links, so that none can be swapped in after the check."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from io import FileIO
from pathlib import Path

from stella.core.errors import LimitError, ToolError
from stella.core.frozen import frozen
from stella.core.limits import MAX_FILE_BYTES
from stella.ledger.content import Content
from stella.store.records import State

# O_PATH, where there is one, also passes through folders that may be searched but not listed.
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@frozen
class Entry:
    """A file with its bytes, or a symlink with its target."""

    status: os.stat_result
    data: bytes
    # On Linux these hold the access control list and the SELinux label.
    extended_attributes: tuple[tuple[str, bytes], ...] = ()

    @cached_property
    def content(self) -> Content:
        return Content(self.data)

    @property
    def state(self) -> State:
        return State(self.status.st_mode, self.content.digest)


def signature(status: os.stat_result) -> tuple[int, ...]:
    """Differs after any change, unless that came within one clock tick of the one before."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def parent_of(root: Path, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """A descriptor of the folder that holds `path`, and the name within it."""
    *folders, name = path.split("/")
    if not {"", ".", ".."}.isdisjoint([*folders, name]):
        raise OSError(errno.EINVAL, "not a path inside the workspace")
    descriptor = os.open(root, _FOLDER)
    try:
        for folder in folders:
            if make and status_at(descriptor, folder) is None:
                os.mkdir(folder, dir_fd=descriptor)
            above, descriptor = descriptor, os.open(folder, _FOLDER, dir_fd=descriptor)
            os.close(above)
        yield descriptor, name
    finally:
        os.close(descriptor)


def status_at(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def status_of(root: Path, path: str) -> os.stat_result | None:
    try:
        with parent_of(root, path) as (folder, name):
            return status_at(folder, name)
    except OSError as error:
        # A link where a folder should be is ENOTDIR on Linux, and ELOOP on macOS.
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def open_file(root: Path, path: str) -> FileIO:
    """Open a regular file to read. A FIFO or a device is refused before it is opened."""
    if not path:
        raise ToolError("that is the workspace itself; use search to list its files")
    with parent_of(root, path) as (folder, name):
        _require_regular(path, os.lstat(name, dir_fd=folder))
        file = FileIO(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder))
    try:
        _require_regular(path, os.fstat(file.fileno()))
    except BaseException:
        file.close()
        raise
    return file


def read_entry(root: Path, path: str) -> Entry | None:
    """All that is at `path`, or None if nothing is."""
    try:
        with parent_of(root, path) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                return Entry(status, os.readlink(os.fsencode(name), dir_fd=folder))
        with open_file(root, path) as file:
            status = os.fstat(file.fileno())
            require_within_limit(path, status.st_size)
            return Entry(status, file.readall(), _extended_attributes(file.fileno()))
    except FileNotFoundError:
        return None


def attributes_of(root: Path, path: str) -> Entry | None:
    """The regular file at `path` without its bytes, if there is one that can be opened."""
    with suppress(OSError, ToolError), open_file(root, path) as file:
        return Entry(os.fstat(file.fileno()), b"", _extended_attributes(file.fileno()))
    return None


def require_within_limit(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(
            f"{path} at {size:,} bytes is past the limit of {MAX_FILE_BYTES >> 30} GiB for "
            "changing a file; read it by range, and change it with a shell command"
        )


def folders_above(path: str) -> list[str]:
    """Outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _extended_attributes(descriptor: int) -> tuple[tuple[str, bytes], ...]:
    if sys.platform == "linux":
        with suppress(OSError):
            return tuple((name, os.getxattr(descriptor, name)) for name in os.listxattr(descriptor))
    return ()


def _require_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a folder; name a file, or use search to list what it holds")
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is a FIFO, socket or device; file tools take only regular files")
