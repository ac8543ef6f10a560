"""Which files a git repository tracks, read from its index.

Git itself is never run: it may be missing, and a repository's settings can make it run any program.
"""

import os
import re
import stat
import struct
from bisect import bisect_left
from collections.abc import Iterator

from stella.core.limits import MAX_FILE_BYTES
from stella.core.log import suppress
from stella.fs.statkey import StatKey

_HEADER = struct.Struct(">4sII")
# Each entry starts with ten 32-bit fields of `stat`, an object id and 16 bits of flags.
_STAT_BYTES = 40
_HAS_MORE_FLAGS = 0x40


class Repository:
    def __init__(self, top: str) -> None:
        self.top = top
        self._git_folder = _pointed_to(top, ".git", b"gitdir:") or os.path.join(top, ".git")
        # A linked worktree has an index of its own, and shares the rest.
        self._shared = _pointed_to(self._git_folder, "commondir", b"") or self._git_folder
        self.exclude_file = os.path.join(self._shared, "info/exclude")
        self._index = os.path.join(self._git_folder, "index")
        self._signature = _signature(self._index)
        self._names: list[bytes] | None = None

    @classmethod
    def at(cls, folder: str) -> "Repository | None":
        return cls(folder) if os.path.lexists(os.path.join(folder, ".git")) else None

    @classmethod
    def around(cls, folder: str) -> "Repository | None":
        while (found := cls.at(folder)) is None and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return found

    def has_changed(self) -> bool:
        """Whether the index was rewritten since this was last asked."""
        before, self._signature = self._signature, _signature(self._index)
        if self._signature != before:
            self._names = None
        return self._signature != before

    def tracks(self, path: str) -> bool:
        """Whether git tracks this absolute path, or anything below it."""
        if self._names is None:
            self._names = self._read_names()
        name = os.fsencode(path[len(os.path.join(self.top, "")) :])
        same, below = (bisect_left(self._names, key) for key in (name, name + b"/"))
        return self._names[same : same + 1] == [name] or any(
            each.startswith(name + b"/") for each in self._names[below : below + 1]
        )

    def _read_names(self) -> list[bytes]:
        config = _read(os.path.join(self._shared, "config"))
        id_bytes = 32 if re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", config) else 20
        names: list[bytes] = []
        # A damaged index gives the names before the damage.
        with suppress(OSError, ValueError, IndexError, struct.error):
            # A split index keeps most of its entries in a shared file.
            for file in os.listdir(self._git_folder):
                if file == "index" or file.startswith("sharedindex."):
                    names.extend(_entries(_read(os.path.join(self._git_folder, file)), id_bytes))
        return sorted(names)


def _entries(index: bytes, id_bytes: int) -> Iterator[bytes]:
    """The paths in an index of version 2, 3 or 4, as `gitformat-index` describes them."""
    _, version, count = _HEADER.unpack_from(index)
    entry, name, to_flags = _HEADER.size, b"", _STAT_BYTES + id_bytes
    for _ in range(count):
        start = entry + to_flags + (4 if index[entry + to_flags] & _HAS_MORE_FLAGS else 2)
        if version < 4:
            end = index.index(0, start)
            name = index[start:end]
            entry += (end - entry + 8) & ~7
        else:
            dropped, start = _number_at(index, start)
            end = index.index(0, start)
            name = name[: len(name) - dropped] + index[start:end]
            entry = end + 1
        yield name


def _number_at(index: bytes, position: int) -> tuple[int, int]:
    """Seven bits a byte, where each further byte also adds one. Returns the position after it."""
    number = -1
    for length, byte in enumerate(index[position : position + 9], 1):
        number = (number + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return number, position + length
    raise ValueError("the number does not end")


def _pointed_to(folder: str, file: str, prefix: bytes) -> str | None:
    text = _read(os.path.join(folder, file))
    if not text or not text.startswith(prefix) or b"\0" in text:
        return None
    return os.path.join(folder, os.fsdecode(text.removeprefix(prefix).strip()))


def _read(file: str) -> bytes:
    with suppress(OSError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
            with open(file, "rb") as opened:
                return opened.read()
    return b""


def _signature(file: str) -> tuple[int, ...] | None:
    try:
        return StatKey.of(os.stat(file))
    except OSError:
        return None
