"""One comparison of the index with the disk, by stat keys alone. It finds the files to read."""

import os
import stat
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from stella.core import log
from stella.diff import digest
from stella.fs.files import StatKey
from stella.fs.inotify import DirtyPaths, Inotify
from stella.ledger.tracking._listing import list_folder, parse_listing  # noqa: TID251
from stella.ledger.tracking.index import IndexedFolder, IndexEntry, TreeIndex
from stella.policy import FolderRules, WatchRules, is_internal
from stella.store.transitions import FileState, Transition

# A scan leaves this much of its listings unhashed, about 4,000 files. Hashing loads OpenSSL, which
# would add 3 ms to `stella exec` in a small tree. Never hashing would add a quarter to the store.
_MAX_UNHASHED_BYTES = 256 << 10


class Candidate(NamedTuple):
    """A file that must be read to tell whether it changed."""

    key: StatKey
    # False where the index cannot say what was there before, as for a file that was ignored.
    is_prior_known: bool


class Departure(NamedTuple):
    """Where a folder was, and the names in it that were not watched."""

    path: str
    unwatched: tuple[str, ...]


class _Prior(Enum):
    """What the index knows of a folder as it was before the scan."""

    KNOWN = auto()
    ABSENT = auto()
    UNKNOWN = auto()


class Scan:
    """Updates the index's folders as it goes. Each candidate is updated by `apply`, once read."""

    def __init__(
        self, index: TreeIndex, rules: WatchRules, inotify: Inotify, after_command: bool
    ) -> None:
        self._index, self._rules, self._inotify = index, rules, inotify
        self.after_command = after_command
        self._queue: list[tuple[str, FolderRules, _Prior]] = []
        self._listed: set[str] = set()
        self._listed_bytes = 0
        self._fingerprints: dict[str, bytes | str] = {}
        self.candidates: dict[str, Candidate] = {}
        self.transitions: list[Transition] = []
        # The inodes that have left their path, and each path that has a new one.
        self.removed_inodes: list[int] = []
        self.new_inodes: dict[str, int] = {}
        # By inode, the folders that have left a path, and those that are new at one.
        self.departed: dict[int, Departure] = {}
        self.arrived: dict[int, str] = {}
        # Why changes to each of these paths cannot be recorded.
        self.unrecorded: dict[str, str] = {}
        self.special_files: dict[str, StatKey] = {}

    def visit_all(self) -> None:
        self._queue.append(("", self._rules.root_rules, _Prior.KNOWN))
        self._list_queued()
        for path in self._index.folders.keys() - self._listed:
            del self._index.folders[path]
            self._index.invalidate(path)

    def visit(self, dirty: DirtyPaths) -> None:
        # A folder sorts before what is in it, so each path's parent is already up to date.
        for path in sorted(dirty):
            parent, _, name = path.rpartition("/")
            folder = self._index.folders.get(parent)
            if folder is None or folder.rules is None or path in self._listed:
                continue
            self._rules.note_change(name)
            try:
                key = StatKey.of(os.lstat(self._rules.absolute(path)))
            except (FileNotFoundError, NotADirectoryError):
                self._compare(parent, name, None, _Prior.KNOWN)
            except OSError as error:
                log.ignored(error)
                self._queue.append((parent, folder.rules, _Prior.KNOWN))
            else:
                if dirty[path] or folder.folders.get(name) != key.mode:
                    self._compare(parent, name, key, _Prior.KNOWN, is_dirty=True)
            self._list_queued()
        # An event has only the name that the write used, but every hard link has changed.
        if linked := next(filter(self._has_hard_links, self.candidates), None):
            log.debug("full scan: %s has hard links", linked)
            self.visit_all()

    def newly_watched(self) -> DirtyPaths:
        """The unwatched paths that git has begun to track."""
        folders = self._index.folders.items()
        return {
            path: True
            for parent, folder in folders
            for path in self._must_now_watch(parent, folder)
        }

    def unwatched_in(self, folder: str) -> Iterable[str]:
        return self._index.folders.get(folder, IndexedFolder()).unwatched

    def apply(self, path: str, now: IndexEntry | None) -> IndexEntry | None:
        """Put what was read of a candidate in the index, and return the entry that it replaces."""
        parent, _, name = path.rpartition("/")
        files = self._index.folders[parent].files
        before = files.pop(name, None)
        if now is not None:
            files[name] = now
        old, new = before.key.inode if before else None, now.key.inode if now else None
        if old is not None and old != new:
            self.removed_inodes.append(old)
        if new is not None and old != new:
            self.new_inodes[path] = new
        if now is None or now.is_racy:
            self._fingerprints.pop(parent, None)
        self._index.invalidate(parent)
        return before

    def finish(self) -> None:
        """Set the folders' fingerprints, once every candidate is applied."""
        # A later session, which does not watch these, must not find their folders unchanged.
        for path in self._rules.used.ignored:
            self._fingerprints.pop(path.rpartition("/")[0], None)
        for path, fingerprint in self._fingerprints.items():
            if folder := self._index.folders.get(path):
                self._index.invalidate(path)
                folder.fingerprint = fingerprint

    def _has_hard_links(self, path: str) -> bool:
        with log.suppress(OSError):
            return os.lstat(self._rules.absolute(path)).st_nlink > 1
        return False

    def _list_queued(self) -> None:
        while self._queue:
            self._list(*self._queue.pop())

    def _list(self, path: str, inherited: FolderRules, prior: _Prior) -> None:
        self._listed.add(path)
        folders, absolute = self._index.folders, self._rules.absolute(path)
        folder = folders.get(path) or folders.setdefault(path, IndexedFolder())
        self._inotify.watch(absolute, path)
        try:
            listing = list_folder(absolute)
        except (FileNotFoundError, NotADirectoryError):
            listing = b""
        except OSError as error:
            if not (folder.is_unreadable and self.after_command):
                self.unrecorded[path] = f"it cannot be listed ({error.strerror})"
            folder.is_unreadable = True
            self._index.invalidate(path)
            return
        if folder.is_unreadable:
            folder.is_unreadable, prior = False, _Prior.UNKNOWN
        if folder.rules is None:
            is_new = self.after_command and prior is _Prior.ABSENT
            folder.rules = self._rules.enter(inherited, path, listing, is_new=is_new)
        seen = self._index.salt + folder.rules.key + listing
        self._listed_bytes += len(seen)
        fingerprint = digest(seen) if self._listed_bytes > _MAX_UNHASHED_BYTES else seen
        if fingerprint == folder.fingerprint and not self._must_now_watch(path, folder):
            self._queue += [(_join(path, name), folder.rules, prior) for name in folder.folders]
            return
        keys = parse_listing(listing)
        known = {*folder.files, *folder.folders, *folder.inodes, *folder.unwatched}
        prefix, is_prior_known = _join(path, ""), prior is not _Prior.UNKNOWN
        for name in sorted(known.union(keys)):
            key = keys.get(name)
            # What `_compare` would come to for a plain new file, as most are in a first pass.
            if (
                key
                and name not in known
                and stat.S_ISREG(key.mode)
                and not is_internal(below := prefix + name)
                and self._rules.watches(folder.rules, below, is_folder=False)
            ):
                self.candidates.setdefault(below, Candidate(key, is_prior_known))
            else:
                self._compare(path, name, key, prior)
        self._fingerprints[path] = fingerprint

    def _must_now_watch(self, parent: str, folder: IndexedFolder) -> list[str]:
        """The paths that the index has as unwatched, but that must be watched by now."""
        return [
            _join(parent, name)
            for name, is_folder in folder.unwatched.items()
            if folder.rules
            and self._rules.is_forced(folder.rules, _join(parent, name), is_folder=is_folder)
        ]

    def _compare(
        self, parent: str, name: str, now: StatKey | None, prior: _Prior, is_dirty: bool = False
    ) -> None:
        path, folder = _join(parent, name), self._index.folders[parent]
        assert folder.rules is not None
        if name == ".git":
            self._compare_inode(parent, name, now, prior)
            # In a submodule or a linked worktree it is a file, and is watched as one.
            now = now if now and stat.S_ISREG(now.mode) else None
        elif is_internal(path):
            return
        if now and stat.S_IFMT(now.mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            if self._rules.watches(folder.rules, path, is_folder=False):
                self.special_files[path] = now
            now = None
        is_folder = now is not None and stat.S_ISDIR(now.mode)
        stays_watched = self.after_command and name in (
            folder.folders if is_folder else folder.files
        )
        is_watched = now is not None and (
            stays_watched
            or name == ".git"
            or self._rules.watches(folder.rules, path, is_folder=is_folder)
        )
        if folder.unwatched.pop(name, None) == is_folder:
            prior = _Prior.UNKNOWN
        if name in (folder.files if is_folder else folder.folders) or not is_watched:
            self._remove(parent, name)
        if now is not None and not is_watched:
            folder.unwatched[name] = is_folder
        elif now is not None and is_folder:
            self._compare_inode(parent, name, now, prior)
            prior = self._compare_folder(parent, name, now.mode, prior)
            self._queue.append((path, folder.rules, prior))
        elif now is not None and (is_dirty or self._must_read(folder.files.get(name), now)):
            self.candidates.setdefault(path, Candidate(now, prior is not _Prior.UNKNOWN))

    def _must_read(self, entry: IndexEntry | None, now: StatKey) -> bool:
        if entry is None or entry.key != now or entry.is_racy:
            return True
        # There may be room to save it by now.
        return not (entry.is_saved or self.after_command)

    def _compare_folder(self, parent: str, name: str, mode: int, prior: _Prior) -> _Prior:
        """Update a subfolder's mode, and return what was known of its entries."""
        modes = self._index.folders[parent].folders
        if (old_mode := modes.get(name)) == mode:
            return prior
        modes[name] = mode
        self._index.invalidate(parent)
        if prior is _Prior.UNKNOWN:
            return prior
        old = None if old_mode is None else FileState(old_mode)
        self.transitions.append(Transition(_join(parent, name), old, FileState(mode)))
        return _Prior.KNOWN if old else _Prior.ABSENT

    def _compare_inode(self, parent: str, name: str, now: StatKey | None, prior: _Prior) -> None:
        folder = self._index.folders[parent]
        inode = now.inode if now and stat.S_ISDIR(now.mode) else None
        if folder.inodes.get(name) != inode:
            self._index.invalidate(parent)
            self._note_departure(parent, folder, name)
            if inode is not None:
                folder.inodes[name] = inode
                if prior is not _Prior.UNKNOWN:
                    self.arrived[inode] = _join(parent, name)

    def _note_departure(self, parent: str, folder: IndexedFolder, name: str) -> None:
        if (inode := folder.inodes.pop(name, None)) is not None:
            path = _join(parent, name)
            below = self._index.folders.get(path) or IndexedFolder()
            self.departed[inode] = Departure(path, (*below.unwatched, *{".git"} & {*below.inodes}))

    def _remove(self, parent: str, name: str) -> None:
        """Remove a name from the index, with all that was below it."""
        self._index.invalidate(parent)
        stack = [(parent, self._index.folders[parent], name)]
        while stack:
            parent, folder, name = stack.pop()
            path = _join(parent, name)
            self.candidates.pop(path, None)
            if file := folder.files.pop(name, None):
                self.transitions.append(Transition(path, file.state, None))
                self.removed_inodes.append(file.key.inode)
            if mode := folder.folders.pop(name, None):
                self.transitions.append(Transition(path, FileState(mode), None))
                self._note_departure(parent, folder, name)
                below = self._index.folders.pop(path, None) or IndexedFolder()
                self._note_departure(path, below, ".git")
                self._index.invalidate(path)
                stack += [(path, below, each) for each in (*below.files, *below.folders)]


def _join(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name
