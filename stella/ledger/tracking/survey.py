"""One comparison of the picture with the disk, by stamps alone. It finds the files to read."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from stella.fs.statkey import StatKey
from stella.ledger.capture import Capture
from stella.ledger.tracking.listing import list_folder, stamps_in
from stella.ledger.tracking.picture import Folder, Picture
from stella.policy import FolderRules, WatchRules, is_internal
from stella.store.records import FileState, Transition


class Suspect(NamedTuple):
    """A file whose bytes must decide whether it changed."""

    stamp: StatKey
    # Off where the picture cannot say what was there before, as for a file that was ignored.
    has_past: bool


class _Past(Enum):
    KNOWN = auto()
    # The folder was not there before the command.
    NONE = auto()
    UNKNOWN = auto()


class Survey:
    """Brings the picture's folders up to date at once. Its files wait for `record`."""

    def __init__(
        self,
        picture: Picture,
        scopes: WatchRules,
        on_folder: Callable[[str], None],
        *,
        blames: bool,
        salt: bytes,
    ) -> None:
        """`on_folder` hears of each folder just before it is listed. `salt` is the settings."""
        self._picture = picture
        self._scopes = scopes
        self._on_folder = on_folder
        self._blames = blames
        self._salt = salt
        self._waiting: list[tuple[str, FolderRules, _Past]] = []
        self._listed: set[str] = set()
        self._fingerprints: dict[str, str] = {}
        self.suspects: dict[str, Suspect] = {}
        self.transitions: list[Transition] = []
        # The inodes that have left the path where the picture had them.
        self.departed: list[int] = []
        # Each path that another inode has come to, with that inode.
        self.newcomers: dict[str, int] = {}
        # Why each of these paths is beyond the ledger.
        self.uncaptured: dict[str, str] = {}
        self.special_files: dict[str, StatKey] = {}

    def look_everywhere(self) -> None:
        self._waiting.append(("", self._scopes.root_rules, _Past.KNOWN))
        self._list_waiting()
        for path in self._picture.folders.keys() - self._listed:
            del self._picture.folders[path]
            self._picture.note_change(path)

    def look_at(self, nominated: Mapping[str, bool]) -> None:
        """Each path comes with whether a folder there may be another one than before."""
        # A folder sorts before what is in it, so each path meets its parent up to date.
        for path in sorted(nominated):
            parent, _, name = path.rpartition("/")
            folder = self._picture.folders.get(parent)
            if folder is None or folder.scope is None or path in self._listed:
                continue
            self._scopes.note_change(name)
            try:
                status = os.lstat(self._scopes.absolute(path))
            except (FileNotFoundError, NotADirectoryError):
                self._compare(parent, name, None, _Past.KNOWN)
            except OSError:
                self._waiting.append((parent, folder.scope, _Past.KNOWN))
            else:
                self._look_at_entry(path, folder, status, is_other=nominated[path])
            self._list_waiting()
        if self._has_other_names():
            self.look_everywhere()

    def newly_tracked(self) -> list[str]:
        return [
            path
            for parent, folder in self._picture.folders.items()
            for path in self._insisted_on(parent, folder)
        ]

    def record(self, path: str, now: Capture | None) -> Capture | None:
        """Put a suspect's reading in the picture, and return the one before."""
        parent, _, name = path.rpartition("/")
        files = self._picture.folders[parent].files
        before = files.pop(name, None)
        if now is not None:
            files[name] = now
        old, new = (each.stamp.inode if each else None for each in (before, now))
        if old is not None and old != new:
            self.departed.append(old)
        if new is not None and old != new:
            self.newcomers[path] = new
        if now is None or not now.is_settled:
            self._fingerprints.pop(parent, None)
        self._picture.note_change(parent)
        return before

    def finish(self) -> None:
        for path, fingerprint in self._fingerprints.items():
            if folder := self._picture.folders.get(path):
                self._picture.note_change(path)
                folder.fingerprint = fingerprint

    def _look_at_entry(
        self, path: str, folder: Folder, status: os.stat_result, *, is_other: bool
    ) -> None:
        parent, _, name = path.rpartition("/")
        if is_other or folder.folders.get(name) != status.st_mode:
            self._compare(parent, name, StatKey.of(status), _Past.KNOWN, is_nominated=True)

    def _has_other_names(self) -> bool:
        """A write is reported under the name that it used, but changes every hard link."""
        for path in self.suspects:
            try:
                if os.lstat(self._scopes.absolute(path)).st_nlink > 1:
                    return True
            except OSError:
                continue
        return False

    def _list_waiting(self) -> None:
        while self._waiting:
            self._list(*self._waiting.pop())

    def _list(self, path: str, inherited: FolderRules, past: _Past) -> None:
        self._listed.add(path)
        folder = self._picture.folders.get(path) or self._picture.folders.setdefault(path, Folder())
        self._on_folder(path)
        try:
            listing = list_folder(self._scopes.absolute(path))
        except (FileNotFoundError, NotADirectoryError):
            listing = b""
        except OSError as error:
            if not folder.is_unreadable:
                self.uncaptured[path] = f"it cannot be listed ({error.strerror})"
            folder.is_unreadable = True
            return
        if folder.is_unreadable:
            folder.is_unreadable, past = False, _Past.UNKNOWN
        if folder.scope is None:
            is_new = self._blames and past is _Past.NONE
            folder.scope = self._scopes.enter(inherited, path, listing, is_new=is_new)
        fingerprint = hashlib.blake2b(
            self._salt + folder.scope.key + listing, digest_size=32
        ).hexdigest()
        if fingerprint == folder.fingerprint and not self._insisted_on(path, folder):
            self._waiting += [(_join(path, name), folder.scope, past) for name in folder.folders]
            return
        stamps = stamps_in(listing)
        for name in sorted({*stamps, *folder.files, *folder.folders, *folder.unwatched}):
            self._compare(path, name, stamps.get(name), past)
        self._fingerprints[path] = fingerprint

    def _insisted_on(self, parent: str, folder: Folder) -> list[str]:
        return [
            _join(parent, name)
            for name, is_folder in folder.unwatched.items()
            if folder.scope
            and self._scopes.is_forced(folder.scope, _join(parent, name), is_folder=is_folder)
        ]

    def _compare(
        self,
        parent: str,
        name: str,
        now: StatKey | None,
        past: _Past,
        *,
        is_nominated: bool = False,
    ) -> None:
        path, folder = _join(parent, name), self._picture.folders[parent]
        if is_internal(path):
            return
        assert folder.scope is not None
        if now and stat.S_IFMT(now.mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            if self._scopes.watches(folder.scope, path, is_folder=False):
                self.special_files[path] = now
            now = None
        is_folder = now is not None and stat.S_ISDIR(now.mode)
        stays_watched = self._blames and name in (folder.folders if is_folder else folder.files)
        is_watched = now is not None and (
            stays_watched or self._scopes.watches(folder.scope, path, is_folder=is_folder)
        )
        if folder.unwatched.pop(name, None) == is_folder:
            past = _Past.UNKNOWN
        if name in (folder.files if is_folder else folder.folders) or not is_watched:
            self._forget(parent, name)
        if now is not None and not is_watched:
            folder.unwatched[name] = is_folder
        elif now is not None and is_folder:
            self._enter(parent, name, now.mode, past)
        elif now is not None and (is_nominated or self._must_read(folder.files.get(name), now)):
            self.suspects.setdefault(path, Suspect(now, past is not _Past.UNKNOWN))

    def _must_read(self, known: Capture | None, now: StatKey) -> bool:
        if known is None or known.stamp != now or not known.is_settled:
            return True
        # There may be room for it by now.
        return not (known.is_saved or self._blames)

    def _enter(self, parent: str, name: str, mode: int, past: _Past) -> None:
        path, folder = _join(parent, name), self._picture.folders[parent]
        assert folder.scope is not None
        old_mode = folder.folders.get(name)
        if old_mode != mode:
            folder.folders[name] = mode
            self._picture.note_change(parent)
            if past is not _Past.UNKNOWN:
                old = None if old_mode is None else FileState(old_mode)
                self.transitions.append(Transition(path, old, FileState(mode)))
                past = _Past.KNOWN if old else _Past.NONE
        self._waiting.append((path, folder.scope, past))

    def _forget(self, parent: str, name: str) -> None:
        """Take a name out of the picture, with all that was below it."""
        self._picture.note_change(parent)
        going = [(parent, self._picture.folders[parent], name)]
        while going:
            parent, folder, name = going.pop()
            path = _join(parent, name)
            self.suspects.pop(path, None)
            if file := folder.files.pop(name, None):
                self.transitions.append(Transition(path, file.state, None))
                self.departed.append(file.stamp.inode)
            if mode := folder.folders.pop(name, None):
                self.transitions.append(Transition(path, FileState(mode), None))
                below = self._picture.folders.pop(path, None) or Folder()
                self._picture.note_change(path)
                going += [(path, below, each) for each in (*below.files, *below.folders)]


def _join(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name
