"""Open, read, compare, replace and remove files that someone else controls.

A repository, or a command that ran earlier, can put a FIFO, a device, a symlink or a huge file
where an ordinary one is expected. Nothing here blocks on one, and no read is unbounded.
"""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from operator import attrgetter
from typing import NamedTuple, Self, TypeAlias

from stella.core.errors import UsageError
from stella.core.log import suppress
from stella.fs.encoding import NotTextError, decode_text

StrPath: TypeAlias = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 20
# O_PATH, where it exists, also opens folders that may be searched but not listed.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_LISTING_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Two changes within one tick of the file system's clock get the same ctime. Linux ticks at least
# every 10 ms, and a file system that keeps whole seconds may keep only the even ones.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_020_000_000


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


def lstat_at(dir_fd: int | None, name: StrPath) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=dir_fd)
    except FileNotFoundError:
        return None


class LastFolder:
    """`open_parent` for many paths in order. It keeps the last folder open, until it is closed."""

    def __init__(self, root: StrPath) -> None:
        self._root, self._open = root, ExitStack()
        self._path: str | None = None
        self._fd = -1

    def parent(self, path: str) -> tuple[int, str]:
        folder, slash, name = path.rpartition("/")
        if folder + slash != self._path or name in ("", ".", ".."):
            self.close()
            self._fd, _ = self._open.enter_context(open_parent(self._root, path))
            self._path = folder + slash
        return self._fd, name

    def lstat(self, path: str) -> os.stat_result | None:
        """The status of a relative path, or None if it cannot be reached without a symlink."""
        try:
            dir_fd, name = self.parent(path)
            return os.lstat(name, dir_fd=dir_fd)
        except OSError as error:
            # A link where a folder should be is ENOTDIR on Linux, and ELOOP on macOS.
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def close(self) -> None:
        self._path = None
        self._open.close()


def lstat_beneath(root: StrPath, path: str) -> os.stat_result | None:
    with closing(LastFolder(root)) as folder:
        return folder.lstat(path)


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


# A plain tuple that equals the `StatKey`, in a third of the time.
stat_fields = attrgetter("st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


class StatKey(NamedTuple):
    """The fields of `stat` that any change to a file alters, as in git's index.

    No program can set a ctime. So an equal key proves that a file is unchanged, unless the first
    key was racy when the file was read.
    """

    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "StatKey":
        return cls(*stat_fields(status))

    def is_racy(self, at_ns: int) -> bool:
        """Whether a change at this time or later could have this same key."""
        tick = _TICK_NS if self.ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
        return self.ctime_ns + tick >= at_ns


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
    """Replace a file atomically: write a temp file beside it, then rename that over it.

    A caller can log its intent between the two steps, and names the temp file, so that it can find
    it after a crash. As a context manager, this removes the temp file unless it was committed.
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
        """Write the temp file, and return its mode: `mode`, or `like`'s, or the default."""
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
        """Make the temp file a symlink."""
        os.symlink(link_target, self._temp, dir_fd=self._dir_fd)

    def commit(self) -> None:
        os.replace(self._temp, self._target, src_dir_fd=self._dir_fd, dst_dir_fd=self._dir_fd)

    def discard(self) -> None:
        with suppress(OSError):
            if lstat_at(self._dir_fd, self._temp):
                os.unlink(self._temp, dir_fd=self._dir_fd)


def rmtree(folder: str) -> None:
    """Remove a tree. `shutil.rmtree` fails on read-only folders, such as Go's, and on deep ones.

    Each subfolder is moved to the top before it is emptied, so depth does not matter.
    """
    with suppress(OSError):
        os.chmod(folder, 0o700)
        top = os.open(folder, _LISTING_FLAGS)
        try:
            waiting = _empty(".", top)
            while waiting:
                name = waiting.pop()
                with suppress(OSError):
                    waiting += _empty(name, top)
                    os.rmdir(name, dir_fd=top)
        finally:
            os.close(top)
        os.rmdir(folder)


def _empty(name: str, top: int) -> list[str]:
    """Unlink a folder's files, and return the new names of its subfolders."""
    moved = []
    fd = os.open(name, _LISTING_FLAGS, dir_fd=top)
    try:
        for entry in os.listdir(fd):
            with suppress(OSError):
                if stat.S_ISDIR(os.lstat(entry, dir_fd=fd).st_mode):
                    os.chmod(entry, 0o700, dir_fd=fd)
                    os.rename(entry, new := os.urandom(8).hex(), src_dir_fd=fd, dst_dir_fd=top)
                    moved.append(new)
                else:
                    os.unlink(entry, dir_fd=fd)
    finally:
        os.close(fd)
    return moved
