"""The placeholders that are mounted over denied paths, and what git is told of them.

A placeholder is an empty file or folder that nobody may open. One that read as empty could be
committed or stashed, and would later replace the real file. But git stops at a tracked file that it
cannot open, unless its `stat` data is what the index has cached. So a tracked file's placeholder
gets the size in the index, and the index gets the placeholder's inode and times. In the sandbox git
then passes over the file. Outside, it finds the cache out of date and reads the real one. If any of
this fails, git fails in the sandbox, and loses nothing.

Git takes a tracked file that it cannot `lstat` for deleted, and commits or stashes that. The index
cannot say which files that may happen to: it may be unreadable, and a command may change it. So in
a work tree a denied folder's placeholder has one for each real entry too. A folder that thereby
holds a name which git does not already show can be searched, but not listed.
"""

import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from stella.core import log
from stella.core.errors import SandboxError
from stella.fs.files import StatKey, open_parent, rmtree
from stella.fs.paths import ancestors, home_folder, is_within, lexists
from stella.git.repository import Repository
from stella.policy.reads import DeniedPaths
from stella.sandbox.backends.base import make_temp_folder

if TYPE_CHECKING:
    from stella.git.stat_cache import CachedStat, IndexFile, TrackedFile

# Older than any index, so that git never doubts the entry.
_MTIME_S = 1
# For each denied folder, beyond the files in a usable index. Each costs a file at every start.
_MAX_UNTRACKED = 1000
_S_IFGITLINK = 0o160000
_LOCK_TRIES, _LOCK_WAIT_S = 20, 0.05


class _Placeholder(NamedTuple):
    # With its type.
    mode: int
    size: int = 0
    link_target: str = ""


_Layout = tuple[tuple[str, _Placeholder], ...]
_FILE, _FOLDER = _Placeholder(stat.S_IFREG), _Placeholder(stat.S_IFDIR)


class Placeholders:
    """One sandbox's folders of placeholders. Each stays, since a command may be using it."""

    def __init__(self, writable: tuple[str, ...]) -> None:
        self._writable = writable
        self._pid = os.getpid()
        self._parent = self._folder = ""
        self._folders: dict[_Layout, str] = {}
        self._denied: DeniedPaths | None = None
        self._indexes: dict[str, _GitIndex] = {}
        # The indexes and real folders from which the layout was made, each as it was then.
        self._sources: dict[str, StatKey | None] = {}

    def folder_for(self, denied: DeniedPaths) -> str:
        """A folder with a placeholder at each denied path, which git's index matches."""
        is_current = denied is self._denied and all(
            _stat_key(path) == key for path, key in self._sources.items()
        )
        # A cleaner of /tmp may have removed it.
        if not (is_current and lexists(self._folder)):
            self._denied, self._sources = None, {}
            indexes = self._indexes_of(denied)
            layout = self._plan(denied, indexes)
            key = tuple(sorted(layout.items()))
            if not lexists(self._folders.get(key, "")):
                self._folders[key] = self._create(key)
            self._folder = self._folders[key]
            is_matched = True
            for index in indexes:
                # A command may have written `.git`, and must not have Stella write elsewhere.
                if self._is_writable(index.path) and index.has_entries:
                    is_matched &= index.match(self._folder, layout)
                    self._sources[index.path] = index.key
            self._denied = denied if is_matched else None
        return self._folder

    def close(self) -> None:
        if self._parent and self._pid == os.getpid():
            for index in self._indexes.values():
                index.restore()
            rmtree(self._parent)
            self._parent = ""

    def _is_writable(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self._writable)

    def _indexes_of(self, denied: DeniedPaths) -> "list[_GitIndex]":
        """Those of the repositories that a command works in, and that a rule lies in."""
        found = {}
        folders = {os.path.dirname(x) for x, _ in denied.rules if x not in denied.of_store}
        # A repository may be made later.
        for folder in filter(self._is_writable, folders.union(*map(ancestors, folders))):
            if not lexists(dot_git := os.path.join(folder, ".git")):
                self._sources[dot_git] = None
        for folder in folders:
            repository = Repository.around(folder, skip_home=True)
            if not repository or denied.covers(repository.dot_git):
                continue
            top = repository.top
            holds_writable = any(is_within(x, top) for x in self._writable) and top != home_folder()
            if holds_writable or self._is_writable(top) or self._is_writable(repository.git_dir):
                index = self._indexes.setdefault(repository.git_dir, _GitIndex(repository))
                found[repository.git_dir] = index
        return list(found.values())

    def _plan(self, denied: DeniedPaths, indexes: "list[_GitIndex]") -> dict[str, _Placeholder]:
        tracked: dict[str, TrackedFile] = {}
        unusable = []
        for index in indexes:
            if (files := index.read(denied)) is None:
                unusable.append(index)
            tracked |= files or {}
            self._sources[index.path] = index.key
        real: dict[str, _Placeholder] = {}
        for path in denied.secrets:
            if any(x.overlaps(path) for x in indexes) and os.path.isdir(path):
                is_whole = any(x.overlaps(path) for x in unusable)
                real |= self._list(path, denied, tracked, is_whole=is_whole)
        return _layout(denied, tracked, real)

    def _list(
        self, top: str, denied: DeniedPaths, tracked: Mapping[str, object], *, is_whole: bool
    ) -> dict[str, _Placeholder]:
        """A placeholder for each entry below a denied folder, nearest first."""
        found: dict[str, _Placeholder] = {}
        waiting, rules, untracked = deque([top]), dict(denied.rules), 0
        while waiting:
            folder = waiting.popleft()
            self._sources[folder] = _stat_key(folder)
            with log.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    # Git stops at a `.git` that it cannot open, and skips a submodule without one.
                    if entry.name == ".git" or entry.path in rules:
                        continue
                    is_folder = entry.is_dir(follow_symlinks=False)
                    found[entry.path] = _FOLDER if is_folder else _FILE
                    waiting += [entry.path] if is_folder else []
                    untracked += entry.path not in tracked
                    if untracked >= _MAX_UNTRACKED and not is_whole:
                        return found
        return found

    def _create(self, layout: _Layout) -> str:
        try:
            if not lexists(self._parent):
                self._parent = make_temp_folder()
            os.mkdir(folder := f"{self._parent}/{os.urandom(4).hex()}", 0o700)
            for path, (mode, size, _) in layout:
                os.makedirs(
                    folder + (path if stat.S_ISDIR(mode) else os.path.dirname(path)), exist_ok=True
                )
                if stat.S_ISREG(mode):
                    with open(folder + path, "xb") as file:
                        file.truncate(size)
                    os.utime(folder + path, (_MTIME_S, _MTIME_S))
            # Symlinks come last, so that nothing is made through one.
            for path, (mode, _, link_target) in reversed(layout):
                if stat.S_ISLNK(mode):
                    os.symlink(link_target, folder + path)
                    os.utime(folder + path, (_MTIME_S, _MTIME_S), follow_symlinks=False)
                else:
                    os.chmod(folder + path, stat.S_IMODE(mode))
        except OSError as error:
            why = f"{error.strerror}; set TMPDIR to a folder that can be written"
            raise SandboxError(f"cannot make a placeholder for a denied path: {why}") from None
        return folder


def _layout(
    denied: DeniedPaths, tracked: "dict[str, TrackedFile]", real: dict[str, _Placeholder]
) -> dict[str, _Placeholder]:
    layout = dict(real)
    for path, _ in denied.rules:
        kind = stat.S_IFDIR if os.path.isdir(path) else stat.S_IFREG
        # Git ignores the store, and `cp -r` or `tar` of the workspace should not stop at it.
        layout[path] = _Placeholder(kind | (0o555 if path in denied.of_store else 0))
    # One that has become a folder, or that an index puts below a file, is left for git to refuse.
    files = {path for path, each in layout.items() if stat.S_ISREG(each.mode)} | tracked.keys()
    folders = (layout.keys() - files) | _folders_above(layout)
    for path, file in tracked.items():
        is_free = path not in folders and files.isdisjoint(ancestors(path))
        if is_free and (placeholder := _placeholder_of(path, file.cached)):
            layout[path] = placeholder
    shown = {*tracked, *(path for path, _ in denied.rules)}
    shown |= _folders_above(shown)
    unlisted = {os.path.dirname(path) for path in layout.keys() - shown}
    for folder in _folders_above(layout) & layout.keys():
        layout[folder] = _Placeholder(stat.S_IFDIR | (0o111 if folder in unlisted else 0o555))
    return layout


def _folders_above(paths: Iterable[str]) -> set[str]:
    parents = {os.path.dirname(path) for path in paths}
    return parents.union(*map(ancestors, parents))


def _placeholder_of(path: str, cached: "CachedStat") -> _Placeholder | None:
    status = None
    with log.suppress(OSError):
        status = os.lstat(path)
        # Git can read any symlink, and so commit it. Only the real target is safe.
        if stat.S_ISLNK(status.st_mode) and stat.S_ISLNK(cached.mode):
            return _Placeholder(stat.S_IFLNK, link_target=os.readlink(path))
    is_submodule = stat.S_IFMT(cached.mode) == _S_IFGITLINK
    if stat.S_ISDIR(status.st_mode) if status else is_submodule:
        return _Placeholder(stat.S_IFDIR | 0o555) if is_submodule else None
    # Git sets the size to 0 to mark an entry as changed.
    size = cached.size or (status.st_size if status else 0)
    return _Placeholder(stat.S_IFREG | (cached.mode & stat.S_IXUSR), size)


def _stat_key(path: str) -> StatKey | None:
    try:
        return StatKey.of(os.lstat(path))
    except OSError:
        return None


class _Replaced(NamedTuple):
    """What an entry had cached, what was put in its place, and the index's mtime at the time."""

    old: "CachedStat"
    new: "CachedStat"
    then_ns: int

    def is_in(self, cached: "CachedStat") -> bool:
        """`git update-index --chmod` changes the mode and nothing else."""
        return cached == self.new._replace(mode=cached.mode)


class _GitIndex:
    """The entries that one repository has for denied paths."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._prefix = repository, os.path.join(repository.top, "")
        self.path = f"{repository.git_dir}/index"
        # As it was last read or written.
        self.key: StatKey | None = None
        self._names: list[str] = []
        self._replaced: dict[str, _Replaced] = {}

    @property
    def has_entries(self) -> bool:
        return bool(self._names)

    def overlaps(self, path: str) -> bool:
        return is_within(path, self._repository.top) or is_within(self._repository.top, path)

    def read(self, denied: DeniedPaths) -> "dict[str, TrackedFile] | None":
        """By path. None if the index cannot say which denied files are tracked."""
        prefix, self.key, self._names = self._prefix, _stat_key(self.path), []
        if denied.covers(self._repository.top):
            return None
        names = [x.removeprefix(prefix) for x in denied.secrets if x.startswith(prefix)]
        try:
            with self._open() as index:
                found = [x for x in index.files_within(names) if denied.covers(prefix + x.name)]
        except FileNotFoundError:
            # A new repository has none.
            return {}
        except OSError as error:
            log.ignored(error)
            return None
        self._names = [file.name for file in found]
        return {prefix + file.name: file for file in found}

    def match(self, folder: str, layout: Mapping[str, _Placeholder]) -> bool:
        """Cache the placeholders' `stat` data. False if that must be tried again."""
        with log.suppress(OSError), self._open() as index:
            if StatKey.of(index.status) != self.key:
                return False
            changes, replaced, then_ns = {}, {}, index.status.st_mtime_ns
            for file in index.files_within(self._names):
                path = self._prefix + file.name
                kind = stat.S_IFMT(layout.get(path, _FOLDER).mode)
                if file.is_conflict or kind != stat.S_IFMT(file.cached.mode):
                    continue
                if (new := file.cached.matching(os.lstat(folder + path))) != file.cached:
                    changes[file.offset], earlier = new, self._replaced.get(file.name)
                    if not (earlier and earlier.is_in(file.cached)):
                        earlier = _Replaced(file.cached, new, then_ns)
                    replaced[file.name] = earlier._replace(new=new)
            if changes:
                index.rewrite(changes, then_ns)
                self._replaced |= replaced
                self.key = _stat_key(self.path)
            return True
        return False

    def restore(self) -> None:
        """Git's plumbing, such as `diff-index`, takes a cache that is out of date for a change."""
        for _ in range(_LOCK_TRIES if self._replaced else 0):
            try:
                self._restore()
                return
            except FileExistsError:
                # Another git holds the lock, as an editor's does every few seconds.
                time.sleep(_LOCK_WAIT_S)
            except OSError as error:
                log.ignored(error)
                return

    def _restore(self) -> None:
        with self._open() as index:
            changes, mtime_ns = {}, index.status.st_mtime_ns
            for file in index.files_within(list(self._replaced)):
                if not (
                    (replaced := self._replaced.get(file.name)) and replaced.is_in(file.cached)
                ):
                    continue
                old = replaced.old
                if old.mtime_s == _MTIME_S:
                    # It was the placeholder of another Stella, which ran beside us or was killed.
                    old = file.refreshed(self._repository.top)
                # Git would no longer doubt a racy entry in an index that has become newer.
                if old.mtime_s >= replaced.then_ns // 1_000_000_000:
                    mtime_ns = min(mtime_ns, replaced.then_ns)
                changes[file.offset] = old._replace(mode=file.cached.mode)
            if changes:
                index.rewrite(changes, mtime_ns)

    @contextmanager
    def _open(self) -> "Iterator[IndexFile]":
        from stella.git.stat_cache import IndexFile

        with open_parent("/", self.path[1:]) as (parent_fd, _):
            fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent_fd)
        try:
            yield IndexFile(fd, self._repository.id_bytes())
        finally:
            os.close(fd)
