"""The placeholders that are mounted over denied paths, and what git is told of them.

A placeholder is an empty file or folder that nobody may open. One that read as empty could be
committed or stashed, and would later replace the real file. But git stops at a tracked file that it
cannot open, unless its `stat` data is what the index has cached. So a tracked file's placeholder
gets the size in the index, and the index gets the placeholder's inode and times. In the sandbox git
then passes over the file. Outside, it finds the cache out of date and reads the real one. If any of
this fails, git fails in the sandbox, and loses nothing.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stella.core import log
from stella.core.errors import SandboxError
from stella.fs.files import StatKey, lstat_at, open_parent, rmtree
from stella.fs.paths import ancestors, is_within, lexists
from stella.git.repository import Repository
from stella.policy import DeniedPaths
from stella.sandbox.backends.base import make_temp_folder

if TYPE_CHECKING:
    from stella.git.stat_cache import CachedStat, IndexFile, TrackedFile

# Older than any index, so that git never doubts the entry.
_MTIME_S = 1
# Each path with its placeholder's type and mode, and its size.
_Layout = tuple[tuple[str, tuple[int, int]], ...]


class Placeholders:
    """One sandbox's folders of placeholders. Each stays, since a command may be using it."""

    def __init__(self, writable: tuple[str, ...]) -> None:
        self._writable = writable
        self._pid = os.getpid()
        self._parent = self._folder = ""
        self._folders: dict[_Layout, str] = {}
        self._denied: DeniedPaths | None = None
        self._indexes: dict[str, _GitIndex] = {}
        self._in_use: list[_GitIndex] = []

    def folder_for(self, denied: DeniedPaths) -> str:
        """A folder with a placeholder at each denied path, which git's index matches."""
        is_current = denied is self._denied and all(x.is_current() for x in self._in_use)
        # A cleaner of /tmp may have removed it.
        if not (is_current and lexists(self._folder)):
            self._denied, self._in_use = None, self._indexes_of(denied)
            tracked = {path: file for x in self._in_use for path, file in x.read(denied)}
            layout = tuple(sorted(_layout(denied, tracked).items()))
            if not lexists(self._folders.get(layout, "")):
                self._folders[layout] = self._create(layout)
            self._folder = self._folders[layout]
            for index in self._in_use:
                index.match(self._folder)
            self._denied = denied
        return self._folder

    def close(self) -> None:
        if self._parent and self._pid == os.getpid():
            for index in self._indexes.values():
                index.restore()
            rmtree(self._parent)
            self._parent = ""

    def _indexes_of(self, denied: DeniedPaths) -> "list[_GitIndex]":
        found = {}
        for path in denied.secrets:
            repository = Repository.around(os.path.dirname(path), skip_home=True)
            # A command may have written `.git`, and must not have Stella write elsewhere for it.
            if repository and any(is_within(repository.git_dir, x) for x in self._writable):
                index = self._indexes.setdefault(repository.top, _GitIndex(repository))
                found[repository.top] = index
        return list(found.values())

    def _create(self, layout: _Layout) -> str:
        try:
            if not lexists(self._parent):
                self._parent = make_temp_folder()
            os.mkdir(folder := f"{self._parent}/{os.urandom(4).hex()}", 0o700)
            for path, (mode, size) in layout:
                os.makedirs(
                    folder + (path if stat.S_ISDIR(mode) else os.path.dirname(path)), exist_ok=True
                )
                if not stat.S_ISDIR(mode):
                    with open(folder + path, "xb") as file:
                        file.truncate(size)
                    os.utime(folder + path, (_MTIME_S, _MTIME_S))
            for path, (mode, _) in reversed(layout):
                os.chmod(folder + path, stat.S_IMODE(mode))
        except OSError as error:
            why = f"{error.strerror}; set TMPDIR to a folder that can be written"
            raise SandboxError(f"cannot make a placeholder for a denied path: {why}") from None
        return folder


def _layout(denied: DeniedPaths, tracked: "dict[str, TrackedFile]") -> dict[str, tuple[int, int]]:
    layout = {}
    for path, _ in denied.rules:
        kind = stat.S_IFDIR if os.path.isdir(path) else stat.S_IFREG
        # Git ignores the store, and `cp -r` or `tar` of the workspace should not stop at it.
        layout[path] = kind | (0o555 if path in denied.of_store else 0), 0
    # One that has become a folder, or that an index puts below a file, is left for git to refuse.
    files = {path for path, (mode, _) in layout.items() if stat.S_ISREG(mode)} | tracked.keys()
    folders = (layout.keys() - files) | {x for path in layout for x in ancestors(path)}
    for path, file in tracked.items():
        if path not in folders and files.isdisjoint(ancestors(path)) and not os.path.isdir(path):
            # Git sets the size to 0 to mark an entry as changed.
            size = file.cached.size or _size_of(path)
            layout[path] = stat.S_IFREG | (file.cached.mode & stat.S_IXUSR), size
    for folder in {x for path in layout for x in ancestors(path)} & layout.keys():
        layout[folder] = stat.S_IFDIR | 0o555, 0
    return layout


def _size_of(path: str) -> int:
    with log.suppress(OSError):
        return os.lstat(path).st_size
    return 0


class _GitIndex:
    """The entries that one repository has for denied paths."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._prefix = repository, os.path.join(repository.top, "")
        self._path = f"{repository.git_dir}/index"
        # None while there is work to do, and an empty tuple if there is no index.
        self._key: StatKey | tuple[()] | None = None
        self._names: list[str] = []
        # By name: what was cached, what was put in its place, and the index's mtime at the time.
        self._replaced: dict[str, tuple[CachedStat, CachedStat, int]] = {}

    def is_current(self) -> bool:
        return self._key == self._stat()

    def read(self, denied: DeniedPaths) -> "Iterable[tuple[str, TrackedFile]]":
        prefix, self._key, found = self._prefix, self._stat(), []
        names = [x.removeprefix(prefix) for x in denied.secrets if x.startswith(prefix)]
        with log.suppress(OSError), self._open() as index:
            found = [x for x in index.files_within(names) if denied.covers(prefix + x.name)]
        self._names = [file.name for file in found]
        return ((prefix + file.name, file) for file in found)

    def match(self, placeholders: str) -> None:
        if not self._names:
            return
        self._key = None
        with log.suppress(OSError), self._open() as index:
            changes = {}
            for file in index.files_within(self._names):
                status = lstat_at(None, placeholders + self._prefix + file.name)
                if not (file.is_plain and status and stat.S_ISREG(status.st_mode)):
                    continue
                if (new := file.cached.matching(status)) != file.cached:
                    changes[file.offset], earlier = new, self._replaced.get(file.name)
                    if not earlier or earlier[1] != file.cached:
                        earlier = file.cached, new, index.status.st_mtime_ns
                    self._replaced[file.name] = earlier[0], new, earlier[2]
            if changes:
                index.rewrite(changes)
            self._key = self._stat()

    def restore(self) -> None:
        """Git's plumbing, such as `diff-index`, takes a cache that is out of date for a change."""
        if not self._replaced:
            return
        with log.suppress(OSError), self._open() as index:
            changes = {}
            for file in index.files_within(list(self._replaced)):
                old, new, then_ns = self._replaced.get(file.name, (file.cached, None, 0))
                # Git would no longer doubt a racy entry in an index that has become newer.
                was_racy = old.mtime_s >= then_ns // 1_000_000_000
                if file.cached == new and (not was_racy or index.status.st_mtime_ns == then_ns):
                    changes[file.offset] = old
            if changes:
                index.rewrite(changes)

    def _stat(self) -> StatKey | tuple[()]:
        try:
            return StatKey.of(os.lstat(self._path))
        except OSError:
            return ()

    @contextmanager
    def _open(self) -> "Iterator[IndexFile]":
        from stella.git.stat_cache import IndexFile

        with open_parent("/", self._path[1:]) as (parent_fd, _):
            fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent_fd)
        try:
            yield IndexFile(fd, self._repository.id_bytes())
        finally:
            os.close(fd)
