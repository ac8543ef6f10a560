"""Read and change the `stat` data in git's index, by which git takes a file to be unchanged.

That data is only a cache, which `git status` rewrites too: where it is wrong for a file, git reads
the file. Names, modes, object ids and flags are never changed here.
"""

import os
import re
import stat
import struct
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from stella.core import log
from stella.fs.files import AtomicReplace, Metadata, open_regular
from stella.git.repository import MAX_INDEX_BYTES, parse_entries

if TYPE_CHECKING:
    from hashlib import _Hash

_STAT = struct.Struct(">10I")
_SECOND_NS = 1_000_000_000
# In the first byte of the flags, and of the extended flags.
_STAGE_BITS, _EXTENDED, _SKIP_WORKTREE = 0x30, 0x40, 0x40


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
    """An entry of the index."""

    name: str
    offset: int
    cached: CachedStat
    object_id: bytes
    is_conflict: bool

    def refreshed(self, top: str) -> CachedStat:
        """The file's `stat` data if it holds the entry's bytes, or else what makes git read it."""
        path, digest = os.path.join(top, self.name), _hash(len(self.object_id))
        with log.suppress(OSError):
            if stat.S_ISLNK((status := os.lstat(path)).st_mode):
                digest.update(b"blob %d\0%b" % (status.st_size, os.readlink(os.fsencode(path))))
            else:
                fd, status = open_regular(path, follow=False)
                digest.update(b"blob %d\0" % status.st_size)
                with open(fd, "rb") as file:
                    while chunk := file.read(1 << 20):
                        digest.update(chunk)
            if digest.digest() == self.object_id:
                return self.cached.matching(status)
        return CachedStat(0, 0, 0, 0, 0, 0, self.cached.mode, 0, 0, 0)


class IndexFile:
    """The index in an open git folder, as it was read. Its methods may raise `OSError`."""

    def __init__(self, dir_fd: int, id_bytes: int) -> None:
        self._dir_fd, self._id_bytes = dir_fd, id_bytes
        fd, self.status = open_regular("index", follow=False, dir_fd=dir_fd)
        with open(fd, "rb") as file:
            if self.status.st_size > MAX_INDEX_BYTES:
                raise OSError("the index is too large")
            self._data = file.read()
        # A split index holds the id of its shared file. Git leaves that file for weeks afterwards.
        for name in os.listdir(dir_fd):
            shared = re.fullmatch(r"sharedindex\.((?:[0-9a-f]{2})+)", name)
            if shared and bytes.fromhex(shared[1]) in self._data:
                raise OSError("the index is split")

    def files_within(self, paths: list[str]) -> Iterator[TrackedFile]:
        """The entries at or below these paths, which are relative to the work tree.

        Not those marked skip-worktree, as by a sparse checkout: git expects no file for them.
        """
        data, prefixes = self._data, tuple(os.fsencode(f"{path}/") for path in paths)
        # Before version 4 each name is whole, and a search is far quicker than a parse.
        is_whole = data[4:8] != b"\0\0\0\4"
        if is_whole and not any(x in data or x[:-1] + b"\0" in data for x in prefixes):
            return
        try:
            for name, offset in parse_entries(data, self._id_bytes):
                is_wanted = (name + b"/").startswith(prefixes)
                if is_wanted and {b"", b".", b".."}.isdisjoint(name.split(b"/")):
                    start = offset + _STAT.size
                    flags = start + self._id_bytes
                    if data[flags] & _EXTENDED and data[flags + 2] & _SKIP_WORKTREE:
                        continue
                    cached = CachedStat(*_STAT.unpack_from(data, offset))
                    is_conflict = bool(data[flags] & _STAGE_BITS)
                    yield TrackedFile(
                        os.fsdecode(name), offset, cached, data[start:flags], is_conflict
                    )
        except (ValueError, IndexError, struct.error):
            raise OSError("the index is damaged") from None

    def rewrite(self, by_offset: Mapping[int, CachedStat], mtime_ns: int) -> None:
        """Under git's own lock, and only if the index is still the one that was read.

        Git reads the file of each entry that is as new as the index, a racy one. So `mtime_ns` may
        be older than the index's own, and never newer.
        """
        data, old = bytearray(self._data[: -self._id_bytes]), self.status
        checksum = self._data[-self._id_bytes :]
        # With `index.skipHash` it is all zeros.
        if any(checksum) and _hash(self._id_bytes, data).digest() != checksum:
            raise OSError("the index is damaged")
        for offset, cached in by_offset.items():
            _STAT.pack_into(data, offset, *cached)
        lock, is_ours = AtomicReplace("index", "index.lock", self._dir_fd), True
        try:
            lock.write([bytes(data), _hash(self._id_bytes, data).digest()], like=Metadata(old))
            now = os.lstat("index", dir_fd=self._dir_fd)
            if (now.st_ino, now.st_ctime_ns) != (old.st_ino, old.st_ctime_ns):
                raise OSError("git has just rewritten the index")
            times = old.st_atime_ns, mtime_ns
            os.utime("index.lock", ns=times, dir_fd=self._dir_fd, follow_symlinks=False)
            lock.commit()
            is_ours = False
        except FileExistsError:
            is_ours = False
            raise
        finally:
            if is_ours:
                lock.discard()


def _hash(id_bytes: int, data: bytes | bytearray = b"") -> "_Hash":
    from hashlib import sha1, sha256

    return (sha1 if id_bytes == 20 else sha256)(data, usedforsecurity=False)
