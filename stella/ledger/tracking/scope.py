"""Which paths are watched: all but the ignored ones, unless git tracks them or the user asks."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from stella.core.frozen import frozen
from stella.ledger.globs import Globs
from stella.ledger.ignore import IgnoreRules, read_ignore_file
from stella.ledger.repository import Repository
from stella.ledger.tracking.fingerprints import fingerprint_of

IGNORE_FILE = ".gitignore"
# Only a workspace at the root of the disk holds these. Reading their files can block for ever.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


@frozen
class Scope:
    """What decides about one folder's entries. It is fixed for a run, so no command can hide."""

    rules: IgnoreRules
    repository: Repository | None
    # The folder is ignored, and was entered only for the sake of something in it.
    is_ignored: bool = False

    @functools.cached_property
    def key(self) -> bytes:
        """Equal for two scopes with the same rules, in any process."""
        return fingerprint_of(repr((self.rules.sources, self.is_ignored)).encode()).encode()


class Scopes:
    """Makes each folder's scope from its parent's. Paths are relative to the workspace."""

    def __init__(self, root: Path, globs: Globs, earlier: Callable[[str], bytes | None]) -> None:
        """`earlier` gives what a file held when the run began, if the run has changed it."""
        self._prefix = os.path.join(root, "")
        self._globs = globs
        self._earlier = earlier
        # Whether an ignore file may differ from what was read of it.
        self.are_doubtful = False
        # Whether git's index has been rewritten since the last look.
        self.may_track_more = False
        self._repositories: list[Repository] = []
        self._root = root
        self.outermost = Scope(self._outer_rules(), self._note(Repository.around(str(root))))

    def absolute(self, path: str) -> str:
        return self._prefix + path if path else str(self._root)

    def enter(self, parent: Scope, folder: str, listing: bytes, *, is_new: bool) -> Scope:
        """A folder that a command has just made brings no rules of its own until the next run."""
        absolute = self.absolute(folder)
        if folder and not parent.is_ignored and parent.rules.hides(absolute, is_folder=True):
            parent = Scope(parent.rules, parent.repository, is_ignored=True)
        if b".git" not in listing:
            return parent
        if is_new:
            self.are_doubtful = True
            return parent
        rules, repository = parent.rules, parent.repository
        if folder and (nested := self._note(Repository.at(absolute))):
            rules, repository = IgnoreRules.of(nested, (IGNORE_FILE,)), nested
        source = self._earlier(os.path.join(folder, IGNORE_FILE))
        if source is None:
            source = read_ignore_file(os.path.join(absolute, IGNORE_FILE))
        else:
            self.are_doubtful = True
        return Scope(rules.adding(absolute, source), repository, parent.is_ignored)

    def watches(self, scope: Scope, path: str, *, is_folder: bool) -> bool:
        absolute = self._prefix + path
        if absolute in _KERNEL_FOLDERS:
            return False
        is_ignored = scope.is_ignored or scope.rules.hides(absolute, is_folder=is_folder)
        return not is_ignored or self.insists_on(scope, path, is_folder=is_folder)

    def insists_on(self, scope: Scope, path: str, *, is_folder: bool) -> bool:
        """Whether a path is watched even if it is ignored."""
        if self._globs.may_match_below(path) if is_folder else self._globs.match(path):
            return True
        return scope.repository is not None and scope.repository.tracks(self._prefix + path)

    def check_indexes(self) -> bool:
        """Bring `may_track_more` up to date, and return it."""
        for repository in self._repositories:
            self.may_track_more |= repository.has_changed()
        return self.may_track_more

    def note_change(self, name: str) -> None:
        self.are_doubtful |= name in (IGNORE_FILE, ".git")

    def are_outdated(self) -> bool:
        """Whether a new run could have other rules."""
        return self.are_doubtful or self._outer_rules() != self.outermost.rules

    def _outer_rules(self) -> IgnoreRules:
        return IgnoreRules.above(self._root, (IGNORE_FILE,))

    def _note(self, repository: Repository | None) -> Repository | None:
        if repository is not None:
            self._repositories.append(repository)
        return repository
