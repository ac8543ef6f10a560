"""Find a git repository, and read which files its index tracks.

Git itself is never run: it may be missing, and a repository's settings can make it run any program.
"""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

from stella.core.log import ignored, suppress
from stella.fs import observed
from stella.fs.files import StatKey
from stella.git.config import Config, config_in_force, read_optional

_HEADER = struct.Struct(">4sII")
# Each entry starts with ten 32-bit fields of `stat`, an object id and 16 bits of flags.
_STAT_BYTES = 40
MAX_INDEX_BYTES = 2 << 30
_HAS_MORE_FLAGS = 0x40
_MAX_SUBMODULE_DEPTH = 8
_DAMAGE = ValueError, IndexError, struct.error


class Repository:
    """The work tree at `top`, and the folders of gitrepository-layout(5) that its `.git` names."""

    def __init__(self, top: str) -> None:
        self.top = top
        self.dot_git = os.path.join(top, ".git")
        self.git_dir = _read_pointer(top, ".git", b"gitdir: ") or self.dot_git
        # A linked worktree has its own index and HEAD, and shares the rest.
        self.common_dir = _read_pointer(self.git_dir, "commondir") or self.git_dir
        self._index_key = self._stat_index()
        self._names: list[bytes] | None = None

    @classmethod
    def at(cls, folder: str) -> "Repository | None":
        return cls(folder) if observed.lexists(os.path.join(folder, ".git")) else None

    @classmethod
    def around(cls, folder: str, *, skip_home: bool) -> "Repository | None":
        top = observed.find_upward(folder, ".git", skip_home=skip_home)
        return cls(top) if top else None

    @cached_property
    def config(self) -> Config:
        return config_in_force(self.git_dir, self._config_files)

    @cached_property
    def ignores_case(self) -> bool:
        return bool(self.config.get_bool("core.ignorecase"))

    def verified_common_dir(self) -> str | None:
        """The folder that holds the objects, if it agrees that it belongs to this work tree.

        A command may have written `.git`, so a pointer alone proves nothing.
        """
        target = observed.realpath(self.git_dir)
        if target == self.dot_git:
            return target if observed.isdir(target) else None
        above, name = os.path.split(os.path.dirname(target))
        # Git reads `core.worktree` and `core.bare` from these files alone, with no includes.
        own = Config(self._config_files)
        if name == "worktrees":
            target, is_ours = above, _read_pointer(target, "gitdir") == self.dot_git
        elif worktree := own.get("core.worktree"):
            is_ours = observed.realpath(os.path.join(target, worktree)) == self.top
        else:
            # `git init --separate-git-dir` leaves no way back. Another work tree's is called .git.
            is_ours = own.get_bool("core.bare") is False and os.path.basename(target) != ".git"
        is_git_dir = all(
            observed.lexists(f"{target}/{each}") for each in ("HEAD", "objects", "refs")
        )
        return target if is_ours and is_git_dir else None

    def git_dirs(self) -> list[str]:
        """Its own git directories, and those of its linked worktrees and submodules."""
        return [self.git_dir, *_git_dirs(self.common_dir)]

    def id_bytes(self) -> int:
        """The size of an object id."""
        is_sha256 = Config(self._config_files[:1]).get("extensions.objectformat") == "sha256"
        return 32 if is_sha256 else 20

    def index_has_changed(self) -> bool:
        """Whether the index was rewritten since this was last asked."""
        before, self._index_key = self._index_key, self._stat_index()
        if self._index_key != before:
            self._names = None
        return self._index_key != before

    def tracks(self, path: str) -> bool:
        """Whether git tracks this absolute path, or anything below it."""
        if self._names is None:
            self._names = self._read_index()
        name = os.fsencode(path[len(os.path.join(self.top, "")) :])
        name = name.lower() if self.ignores_case else name
        same, below = (bisect_left(self._names, key) for key in (name, name + b"/"))
        return self._names[same : same + 1] == [name] or any(
            each.startswith(name + b"/") for each in self._names[below : below + 1]
        )

    def index_entries(self, prefixes: tuple[bytes, ...]) -> Iterator[tuple[bytes, bytes, bytes]]:
        """The name, `stat` fields and object id of each entry whose name has such a prefix."""
        for index, id_bytes in self._index_files():
            with suppress(*_DAMAGE):
                for name, start in parse_entries(index, id_bytes):
                    if name.startswith(prefixes):
                        middle = start + _STAT_BYTES
                        yield name, index[start:middle], index[middle : middle + id_bytes]

    @cached_property
    def _config_files(self) -> list[str]:
        files = [f"{self.common_dir}/config"]
        has_own = Config(files).get_bool("extensions.worktreeconfig")
        return [*files, f"{self.git_dir}/config.worktree"] if has_own else files

    def _stat_index(self) -> StatKey | None:
        try:
            return StatKey.of(os.stat(f"{self.git_dir}/index"))
        except FileNotFoundError:
            # A new repository has none.
            return None
        except OSError as error:
            ignored(error)
            return None

    def _read_index(self) -> list[bytes]:
        names: list[bytes] = []
        for index, id_bytes in self._index_files():
            # A damaged index gives the names before the damage.
            with suppress(*_DAMAGE):
                names.extend(name for name, _ in parse_entries(index, id_bytes))
        return sorted(map(bytes.lower, names) if self.ignores_case else names)

    def _index_files(self) -> Iterator[tuple[bytes, int]]:
        """The content of each, and the size of its object ids."""
        id_bytes = self.id_bytes()
        with suppress(OSError):
            # A split index keeps most of its entries in a shared file.
            for file in os.listdir(self.git_dir):
                if file == "index" or file.startswith("sharedindex."):
                    index = read_optional(f"{self.git_dir}/{file}", MAX_INDEX_BYTES)
                    yield index, id_bytes


def _read_pointer(folder: str, name: str, prefix: bytes = b"") -> str | None:
    """The real path that a file such as `commondir` holds."""
    file = os.path.join(folder, name)
    text = read_optional(file).rstrip(b"\r\n") if observed.isfile(file) else b""
    if not text or not text.startswith(prefix) or b"\0" in text:
        return None
    return observed.realpath(os.path.join(folder, os.fsdecode(text.removeprefix(prefix))))


def _git_dirs(folder: str, depth: int = 0) -> Iterator[str]:
    if depth == 0 or observed.lexists(f"{folder}/HEAD"):
        yield folder
        yield from observed.subfolders(f"{folder}/worktrees")
        folder += "/modules"
    # A submodule's name may have slashes in it.
    for each in observed.subfolders(folder) if depth < _MAX_SUBMODULE_DEPTH else ():
        yield from _git_dirs(each, depth + 1)


def parse_entries(index: bytes, id_bytes: int) -> Iterator[tuple[bytes, int]]:
    """The path and offset of each entry, in version 2, 3 or 4 of `gitformat-index`."""
    _, version, count = _HEADER.unpack_from(index)
    entry, name, to_flags = _HEADER.size, b"", _STAT_BYTES + id_bytes
    for _ in range(count):
        offset = entry
        start = entry + to_flags + (4 if index[entry + to_flags] & _HAS_MORE_FLAGS else 2)
        if version < 4:
            end = index.index(0, start)
            name = index[start:end]
            entry += (end - entry + 8) & ~7
        else:
            dropped, start = _varint(index, start)
            end = index.index(0, start)
            name = name[: len(name) - dropped] + index[start:end]
            entry = end + 1
        yield name, offset


def _varint(index: bytes, position: int) -> tuple[int, int]:
    """Seven bits a byte, where each further byte also adds one. Returns the position after it."""
    number = -1
    for length, byte in enumerate(index[position : position + 9], 1):
        number = (number + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return number, position + length
    raise ValueError("the number does not end")
