"""Plan an undo: decide each path by itself, and then revise for what paths need of each other."""

from stella.core.errors import StellaError
from stella.fs.paths import cache_folder
from stella.ledger.contents import SeenPaths
from stella.ledger.restore import unsafe_respellings
from stella.ledger.undo_planner.decisions import CHANGED as CHANGED
from stella.ledger.undo_planner.decisions import Decisions, Refusal, folders_of
from stella.ledger.undo_planner.folders import empty_folders, move_folders_back, provide_folders
from stella.ledger.undo_planner.only_copies import (
    protect_only_copies,
    protect_other_runs_only_copies,
    rename_unsaved,
    unsaveable_steps,
)
from stella.policy import Globs
from stella.store.transitions import is_folder


class UndoPlanner(Decisions):
    """One look at the disk, under the write lock. It changes no file."""

    def plan(self, globs: Globs, seen: SeenPaths | None) -> None:
        """`seen`, if there is one, is told of each path that is looked at."""
        asked = set(filter(globs.match, self.left) if globs else self.left)
        sides = [self.left[path].transition.digests for path in asked]
        self.obstacles.start_plan({old for old, new in sides if old and old != new})
        with self.writer.contents.surveying((new for _, new in sides if new), seen):
            self._plan(asked)

    def _plan(self, asked: set[str]) -> None:
        # A file cannot come back without its folder, and an emptied new folder should go.
        implied = {
            folder
            for folder in folders_of(asked) - asked
            if (change := self.left.get(folder))
            and is_folder(change.transition.old) != is_folder(change.transition.new)
        }
        for path in sorted(asked | implied):
            try:
                self.decide(self.left[path])
            except StellaError as error:
                self.conflicts[path] = Refusal(str(error))
        unsaved = list(rename_unsaved(self))
        self._keep_used_caches()
        provide_folders(self)
        protect_only_copies(self, unsaved)
        protect_other_runs_only_copies(self)
        self._protect_respelled()
        move_folders_back(self)
        empty_folders(self)
        targets = {rename.target for rename in self.renames}
        written = (step for path, step in self.steps.items() if path not in targets)
        for path, why in self.obstacles.without_room(written):
            self.refuse(path, Refusal(why))
        self.unsaved = [step.path for step in unsaveable_steps(self)]

    def _keep_used_caches(self) -> None:
        """Leave out the cache folders that a later check rewrote, so that they block no undo."""
        changed = [*self.conflicts, *self.forced]
        self.kept_caches = {cache for path in changed if (cache := cache_folder(f"{path}/"))}
        # The whole folder, since a part of a cache may be wrong, and may no longer ignore itself.
        for path in [*self.steps, *self.conflicts] if self.kept_caches else ():
            if cache_folder(f"{path}/") in self.kept_caches:
                self.settle(path, self.left[path].transition.new)

    def _protect_respelled(self) -> None:
        changes = (self.left[path].transition for path in self.respelled)
        for path, why in unsafe_respellings(self.respelled, changes, self.steps).items():
            self.refuse(path, Refusal(why))
            self.renames = [rename for rename in self.renames if rename.target != path]
