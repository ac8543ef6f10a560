"""Which paths are watched: all but the ignored ones, unless git tracks them or the user asks."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from stella.core.frozen import frozen
from stella.fs.observed import Memo
from stella.fs.paths import folders_above
from stella.git.config import read_optional
from stella.git.ignore import IGNORE_FILE, IgnoreRules
from stella.policy.globs import Globs

# Only a workspace at the root of the disk holds these. Reading their files can block for ever.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_PRIME = 2**128 - 159


@frozen
class FolderRules:
    """The ignore rules for one folder's entries. They are fixed for a run."""

    rules: IgnoreRules
    # The folder is ignored, and is scanned only because it holds a path that must be watched.
    is_ignored: bool = False

    @cached_property
    def key(self) -> bytes:
        """A short fingerprint that is equal for equal rules, in any process."""
        text = repr((self.rules.sources, self.rules.ignore_case, self.is_ignored)).encode()
        # Not hashlib, which is slow to import. Whoever could forge this could just write a rule.
        return (int.from_bytes(text) % _PRIME).to_bytes(16)


class UsedFiles:
    """The files that a session's model has touched or named. They are watched even if ignored."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self._folders: set[str] = set()
        # The files and folders that are watched for no other reason.
        self.ignored: set[str] = set()

    def add(self, path: str) -> None:
        self.files.add(path)
        self._folders.update(folders_above(path))

    def clear(self) -> None:
        for each in (self.files, self._folders, self.ignored):
            each.clear()

    def needs(self, path: str, *, is_folder: bool) -> bool:
        return path in (self._folders if is_folder else self.files)


class WatchRules:
    """Makes each folder's rules from its parent's, for one run. Paths are workspace-relative."""

    def __init__(
        self, root: Path, globs: Globs, used: UsedFiles, original: Callable[[str], bytes | None]
    ) -> None:
        """`original` gives what a file held when the run began, if the run has changed it."""
        self._root, self._prefix = root, os.path.join(root, "")
        self._globs = globs
        self.used = used
        self._original = original
        # Whether an ignore file may differ from what was read of it.
        self.may_be_stale = False
        # Whether git's index has been rewritten since the last scan.
        self.git_index_changed = False
        self.root_rules = FolderRules(IgnoreRules((IGNORE_FILE,), self._read).above(root))
        # The rules at the top of each repository inside the workspace.
        self._nested: dict[str, IgnoreRules] = {}
        self._on_disk = Memo(_sources_on_disk)

    def absolute(self, path: str) -> str:
        return self._prefix + path if path else str(self._root)

    def enter(
        self, parent: FolderRules, folder: str, listing: bytes, *, is_new: bool
    ) -> FolderRules:
        """A folder's rules. One that a command has just made adds none until the next run."""
        absolute = self.absolute(folder)
        if folder and not parent.is_ignored and parent.rules.ignores(absolute, is_folder=True):
            parent = FolderRules(parent.rules, is_ignored=True)
        if b".git" not in listing:
            return parent
        if is_new:
            self.may_be_stale = True
            return parent
        rules = parent.rules.inherited_by(absolute) if folder else parent.rules
        if rules is not parent.rules:
            self._nested[absolute] = rules
        return FolderRules(rules.inside(absolute), parent.is_ignored)

    def watches(self, parent: FolderRules, path: str, *, is_folder: bool) -> bool:
        absolute = self._prefix + path
        if absolute in _KERNEL_FOLDERS:
            return False
        is_ignored = parent.is_ignored or parent.rules.ignores(absolute, is_folder=is_folder)
        if not is_ignored or self._is_asked_for(parent, path, is_folder=is_folder):
            self.used.ignored.discard(path)
        elif self.used.needs(path, is_folder=is_folder):
            self.used.ignored.add(path)
        else:
            return False
        return True

    def is_forced(self, parent: FolderRules, path: str, *, is_folder: bool) -> bool:
        """Whether a path is watched even if it is ignored."""
        is_used = self.used.needs(path, is_folder=is_folder)
        return is_used or self._is_asked_for(parent, path, is_folder=is_folder)

    def nested_repositories(self) -> list[str]:
        return [top.removeprefix(self._prefix) for top in self._nested]

    def check_git_indexes(self) -> bool:
        """Bring `git_index_changed` up to date, and return it."""
        for rules in (self.root_rules.rules, *self._nested.values()):
            self.git_index_changed |= bool(
                rules.repository and rules.repository.index_has_changed()
            )
        return self.git_index_changed

    def note_change(self, name: str) -> None:
        self.may_be_stale |= name in (IGNORE_FILE, ".git")

    def is_stale(self) -> bool:
        """Whether a new run could have other rules. Rereads the files that no event reports."""
        in_use = [*map(_sources, (self.root_rules.rules, *self._nested.values()))]
        return self.may_be_stale or in_use != self._on_disk.get(self._root, *self._nested)

    def _is_asked_for(self, parent: FolderRules, path: str, *, is_folder: bool) -> bool:
        if self._globs.may_match_below(path) if is_folder else self._globs.match(path):
            return True
        repository = parent.rules.repository
        return repository is not None and repository.tracks(self._prefix + path)

    def _read(self, file: str, *, follow: bool) -> bytes:
        """An ignore file as it was when the run began."""
        real = os.path.realpath(file) if follow else file
        is_inside = real.startswith(self._prefix)
        original = self._original(real.removeprefix(self._prefix)) if is_inside else None
        self.may_be_stale |= original is not None
        return read_optional(file, follow=follow) if original is None else original


def _sources_on_disk(root: Path, *nested: str) -> list[object]:
    rules = IgnoreRules((IGNORE_FILE,))
    return [*map(_sources, (rules.above(root), *map(rules.inherited_by, nested)))]


def _sources(rules: IgnoreRules) -> object:
    return rules.sources, rules.ignore_case, rules.repository and rules.repository.git_dir
