"""Read and change the `stat` data in git's index, by which git takes a file to be unchanged.

That data is only a cache, which `git status` rewrites too: where it is wrong for a file, git reads
the file. Names, modes, object ids and flags are never changed here.
"""

import os
import stat
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stella.fs.files import AtomicReplace, Metadata, open_regular
from stella.git.repository import MAX_INDEX_BYTES, parse_entries

_STAT = struct.Struct(">10I")
_SECOND_NS = 1_000_000_000
_STAGE_BITS = 0x30


class CachedStat(NamedTuple):
    """The fields that start an entry, as `gitformat-index` has them."""

    ctime_s: int
    ctime_ns: int
    mtime_s: int
    mtime_ns: int
    dev: int
    ino: int
    mode: int
    uid: int
    gid: int
    size: int

    def matching(self, status: os.stat_result) -> "CachedStat":
        times = *divmod(status.st_ctime_ns, _SECOND_NS), *divmod(status.st_mtime_ns, _SECOND_NS)
        rest = status.st_dev, status.st_ino, self.mode, status.st_uid, status.st_gid, status.st_size
        return CachedStat(*(each & 0xFFFFFFFF for each in (*times, *rest)))


class TrackedFile(NamedTuple):
    """An entry of the index. `is_plain` is false for a symlink, a submodule or a conflict."""

    name: str
    offset: int
    cached: CachedStat
    is_plain: bool


class IndexFile:
    """The index in an open git folder, as it was read. Its methods may raise `OSError`."""

    def __init__(self, dir_fd: int, id_bytes: int) -> None:
        self._dir_fd, self._id_bytes = dir_fd, id_bytes
        fd, self.status = open_regular("index", follow=False, dir_fd=dir_fd)
        with open(fd, "rb") as file:
            self._data = file.read() if self.status.st_size <= MAX_INDEX_BYTES else b""
        if any(name.startswith("sharedindex.") for name in os.listdir(dir_fd)):
            raise OSError("the index may be split")

    def files_within(self, paths: list[str]) -> Iterator[TrackedFile]:
        """The entries at or below these paths, which are relative to the work tree."""
        data, prefixes = self._data, tuple(os.fsencode(f"{path}/") for path in paths)
        # Before version 4 each name is whole, and a search is far quicker than a parse.
        is_whole = data[4:8] != b"\0\0\0\4"
        if is_whole and not any(x in data or x[:-1] + b"\0" in data for x in prefixes):
            return
        try:
            for name, offset in parse_entries(data, self._id_bytes):
                is_wanted = (name + b"/").startswith(prefixes)
                if is_wanted and {b"", b".", b".."}.isdisjoint(name.split(b"/")):
                    cached = CachedStat(*_STAT.unpack_from(data, offset))
                    stage = data[offset + _STAT.size + self._id_bytes] & _STAGE_BITS
                    is_plain = stat.S_ISREG(cached.mode) and not stage
                    yield TrackedFile(os.fsdecode(name), offset, cached, is_plain)
        except (ValueError, IndexError, struct.error):
            raise OSError("the index is damaged") from None

    def rewrite(self, by_offset: Mapping[int, CachedStat]) -> None:
        """Under git's own lock, and only if the index is still the one that was read."""
        from hashlib import sha1, sha256

        data, old = bytearray(self._data[: -self._id_bytes]), self.status
        checksum = self._data[-self._id_bytes :]
        digest = sha1 if self._id_bytes == 20 else sha256
        # With `index.skipHash` it is all zeros.
        if any(checksum) and digest(data, usedforsecurity=False).digest() != checksum:
            raise OSError("the index is damaged")
        for offset, cached in by_offset.items():
            _STAT.pack_into(data, offset, *cached)
        lock, is_ours = AtomicReplace("index", "index.lock", self._dir_fd), True
        try:
            lock.write(
                [bytes(data), digest(data, usedforsecurity=False).digest()], like=Metadata(old)
            )
            now = os.lstat("index", dir_fd=self._dir_fd)
            if (now.st_ino, now.st_ctime_ns) != (old.st_ino, old.st_ctime_ns):
                raise OSError("git has just rewritten the index")
            # Git doubts each entry that is as new as the index, and must go on doing so.
            times = old.st_atime_ns, old.st_mtime_ns
            os.utime("index.lock", ns=times, dir_fd=self._dir_fd, follow_symlinks=False)
            lock.commit()
            is_ours = False
        except FileExistsError:
            is_ours = False
            raise
        finally:
            if is_ours:
                lock.discard()
