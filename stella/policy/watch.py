"""Which paths are watched: all but the ignored ones, unless git tracks them or the user asks."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from stella.core.frozen import frozen
from stella.git.ignore import IgnoreRules, read_ignore_file
from stella.git.repository import Repository
from stella.policy.globs import Globs

IGNORE_FILE = ".gitignore"
# Only a workspace at the root of the disk holds these. Reading their files can block for ever.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


@frozen
class FolderRules:
    """What decides about one folder's entries. It is fixed for a run, so no command can hide."""

    rules: IgnoreRules
    repository: Repository | None
    # The folder is ignored, and was entered only for the sake of something in it.
    is_ignored: bool = False

    @functools.cached_property
    def key(self) -> bytes:
        """Equal for two scopes with the same rules, in any process."""
        return (
            hashlib.blake2b(repr((self.rules.sources, self.is_ignored)).encode(), digest_size=32)
            .hexdigest()
            .encode()
        )


class WatchRules:
    """Makes each folder's scope from its parent's. Paths are relative to the workspace."""

    def __init__(self, root: Path, globs: Globs, earlier: Callable[[str], bytes | None]) -> None:
        """`earlier` gives what a file held when the run began, if the run has changed it."""
        self._prefix = os.path.join(root, "")
        self._globs = globs
        self._earlier = earlier
        # Whether an ignore file may differ from what was read of it.
        self.may_be_stale = False
        # Whether git's index has been rewritten since the last look.
        self.index_changed = False
        self._repositories: list[Repository] = []
        self._root = root
        self.root_rules = FolderRules(self._outer_rules(), self._note(Repository.around(str(root))))

    def absolute(self, path: str) -> str:
        return self._prefix + path if path else str(self._root)

    def enter(
        self, parent: FolderRules, folder: str, listing: bytes, *, is_new: bool
    ) -> FolderRules:
        """A folder that a command has just made brings no rules of its own until the next run."""
        absolute = self.absolute(folder)
        if folder and not parent.is_ignored and parent.rules.hides(absolute, is_folder=True):
            parent = FolderRules(parent.rules, parent.repository, is_ignored=True)
        if b".git" not in listing:
            return parent
        if is_new:
            self.may_be_stale = True
            return parent
        rules, repository = parent.rules, parent.repository
        if folder and (nested := self._note(Repository.at(absolute))):
            rules, repository = IgnoreRules.of(nested, (IGNORE_FILE,)), nested
        source = self._earlier(os.path.join(folder, IGNORE_FILE))
        if source is None:
            source = read_ignore_file(os.path.join(absolute, IGNORE_FILE))
        else:
            self.may_be_stale = True
        return FolderRules(rules.adding(absolute, source), repository, parent.is_ignored)

    def watches(self, scope: FolderRules, path: str, *, is_folder: bool) -> bool:
        absolute = self._prefix + path
        if absolute in _KERNEL_FOLDERS:
            return False
        is_ignored = scope.is_ignored or scope.rules.hides(absolute, is_folder=is_folder)
        return not is_ignored or self.is_forced(scope, path, is_folder=is_folder)

    def is_forced(self, scope: FolderRules, path: str, *, is_folder: bool) -> bool:
        """Whether a path is watched even if it is ignored."""
        if self._globs.may_match_below(path) if is_folder else self._globs.match(path):
            return True
        return scope.repository is not None and scope.repository.tracks(self._prefix + path)

    def check_indexes(self) -> bool:
        """Bring `index_changed` up to date, and return it."""
        for repository in self._repositories:
            self.index_changed |= repository.has_changed()
        return self.index_changed

    def note_change(self, name: str) -> None:
        self.may_be_stale |= name in (IGNORE_FILE, ".git")

    def is_stale(self) -> bool:
        """Whether a new run could have other rules."""
        return self.may_be_stale or self._outer_rules() != self.root_rules.rules

    def _outer_rules(self) -> IgnoreRules:
        return IgnoreRules.above(self._root, (IGNORE_FILE,))

    def _note(self, repository: Repository | None) -> Repository | None:
        if repository is not None:
            self._repositories.append(repository)
        return repository
