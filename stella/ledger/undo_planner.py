"""Decide, path by path, what undoing a run must do, and what stands in its way.

Each path ends up in one of four ways. It is a step, from what is there now to what the run found.
It is done, and needs no step. It is a conflict. Or it is left for a later undo, because it was not
asked for, or waits for an overlapping run, or is a folder that holds a path which is left.

Overlapping runs are undone in the order of their last changes, and two things follow. A run's undo
may put a path back to a time before, or in the middle of, another run's change, which must not then
count as a conflict. And each of two runs may have changed some path last, so that the first to be
undone must leave those paths until the other has been.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.fs.files import lstat_beneath
from stella.fs.paths import cache_folder, folders_above
from stella.fs.spelling import respelled
from stella.ledger.contents import SeenPaths
from stella.ledger.obstacles import Obstacles
from stella.ledger.restore import unsafe_respellings
from stella.ledger.writer import Writer
from stella.policy import Globs, is_internal
from stella.store import transitions, undos
from stella.store.journal import Rename
from stella.store.transitions import FileState, FolderMove, Transition, is_folder
from stella.store.undos import Change

CHANGED = "changed since"
_NEW_FOLDER = FileState(stat.S_IFDIR | 0o755)


class Refusal(NamedTuple):
    """Why a path is a conflict, and whether `--force` would restore it."""

    reason: str
    can_force: bool = False


def _folders_of(paths: Iterable[str]) -> set[str]:
    parents = {path[: path.rfind("/") + 1] for path in paths}
    return {folder for parent in parents for folder in folders_above(f"{parent}name")}


class UndoPlanner:
    """One look at the disk, under the write lock. It changes no file."""

    def __init__(
        self, writer: Writer, run_id: int, obstacles: Obstacles, *, force: bool, save: bool
    ) -> None:
        """With `save`, what is about to be replaced is saved, so that the undo can be redone."""
        self._writer, self._root, self._run_id = writer, writer.root, run_id
        self._obstacles, self._force, self._save = obstacles, force, save
        self._own = {x.transition.path: x for x in undos.changes_of_run(writer.store, run_id)}
        self.left = {path: x for path, x in self._own.items() if not x.is_undone}
        # Where case is ignored, the paths that only seem to exist, and the spelling that does.
        self._respelled = respelled(str(self._root), self.left)
        self._moved_in = transitions.outside_work(writer.store, run_id, "moved_in")
        self._overlapping: dict[str, list[Change]] = defaultdict(list)
        self._last_ticks: dict[int, int] = defaultdict(int)
        self._last_ticks[run_id] = max((x.new_tick for x in self.left.values()), default=0)
        for change in undos.overlapping_changes(writer.store, run_id):
            self._overlapping[change.transition.path].append(change)
            if not change.is_undone:
                last = self._last_ticks[change.run_id]
                self._last_ticks[change.run_id] = max(last, change.new_tick)
        self.seen = SeenPaths(writer.root)
        self.steps: dict[str, Transition] = {}
        self.done: dict[str, FileState | None] = {}
        self.conflicts: dict[str, Refusal] = {}
        self.renames: list[Rename] = []
        # The steps that were refused, and whose content the store does not have.
        self._lacking: list[Transition] = []
        # The overlapping run that each of these must wait for.
        self.waiting: dict[str, int] = {}
        # What the user should hear of: paths that are forced, or done without being restored.
        self.forced: list[str] = []
        self.unsaved: list[str] = []
        self.kept_moved_in: set[str] = set()
        self.kept_caches: set[str] = set()
        self.kept_folders: list[str] = []

    def plan(self, globs: Globs) -> None:
        asked = set(filter(globs.match, self.left) if globs else self.left)
        sides = [self.left[path].transition.digests for path in asked]
        self._obstacles.start_plan({old for old, new in sides if old and old != new})
        with self._writer.contents.surveying((new for _, new in sides if new), self.seen):
            self._plan(asked)

    def _plan(self, asked: set[str]) -> None:
        # A file cannot come back without its folder, and an emptied new folder should go.
        implied = {
            folder
            for folder in _folders_of(asked) - asked
            if (change := self.left.get(folder))
            and is_folder(change.transition.old) != is_folder(change.transition.new)
        }
        for path in sorted(asked | implied):
            try:
                self._decide(self.left[path])
            except StellaError as error:
                self.conflicts[path] = Refusal(str(error))
        unsaved = list(self._rename_unsaved())
        self._keep_used_caches()
        self._provide_folders()
        self._protect_only_copies(unsaved)
        self._protect_other_runs_only_copies()
        self._protect_respelled()
        moves = transitions.load_folder_moves(self._writer.store, self._run_id)
        self.renames += [rename for move in moves for rename in self._renames(move)]
        self._leave_to_renames()
        self._empty_folders()
        targets = {rename.target for rename in self.renames}
        written = (step for path, step in self.steps.items() if path not in targets)
        for path, why in self._obstacles.without_room(written):
            self._refuse(path, Refusal(why))
        self.unsaved = [step.path for step in self._unsaveable_steps()]

    def shared_with(self, path: str) -> Iterator[int]:
        """The overlapping runs whose change to this path goes too, if it is restored."""
        own = self.left.get(path)
        for other in self._overlapping.get(path, ()) if own else ():
            is_net = other.transition.old != other.transition.new
            if own and is_net and not other.is_undone and other.new_tick > own.old_tick:
                yield other.run_id

    def _decide(self, change: Change) -> None:
        path, old, new = change.transition.path, change.transition.old, change.transition.new
        others = self._overlapping.get(path, [])
        if old == new and not others:
            self.done[path] = old
            return
        contents = self._writer.contents
        now = None if path in self._respelled else contents.state_of(path, save=self._save)
        # The overlapping runs whose undo has put the path in this state.
        restored = [x for x in others if x.is_undone and x.transition.old == now] if others else ()
        # An overlapping run's change to a folder's mode does not stand in the way of its undo.
        is_as_left = now == new or bool(others and is_folder(now) and is_folder(new))
        is_further_back = restored and any(x.old_tick < change.old_tick for x in restored)
        if now == old or is_further_back or (now is None and self._outlives_its_folder(change)):
            self.done[path] = now
        elif old is None and self._moved_in and self._moved_in & {*folders_above(path), path}:
            self.done[path] = now
            self.kept_moved_in.add(path)
        elif is_as_left or any(x.old_tick < change.new_tick for x in restored):
            self._add(Transition(path, now, old))
        elif self._waits(path, path, after=change.new_tick):
            pass
        elif old == new:
            self.done[path] = now
        else:
            self._force_or_refuse(Transition(path, now, old), CHANGED)

    def _outlives_its_folder(self, change: Change) -> bool:
        """Whether a path was an overlapping run's work, in a folder that is undone to before it."""
        path = change.transition.path
        is_others_work = any(
            x.is_undone or (x.old_tick < change.old_tick and x.transition.old is None)
            for x in self._overlapping.get(path, ())
        )
        return is_others_work and any(
            x.old_tick < change.old_tick
            and not is_folder(x.transition.old)
            and (x.is_undone or (x.run_id == self._run_id and x.transition.old is not None))
            for folder in folders_above(path)
            for x in (*self._overlapping.get(folder, ()), *filter(None, [self._own.get(folder)]))
        )

    def _waits(self, path: str, obstacle: str, after: int = 0) -> bool:
        """Leave a path for later, if the obstacle is the work of a run that is undone next."""
        blockers = [
            other.run_id
            for other in self._overlapping.get(obstacle, ())
            if not other.is_undone
            and other.new_tick > after
            and self._last_ticks[other.run_id] < self._last_ticks[self._run_id]
        ]
        if blocker := self.waiting.get(obstacle) or max(blockers, default=None):
            self.waiting[path] = blocker
            self.steps.pop(path, None)
        return bool(blocker)

    def _add(self, step: Transition, *, is_renamed: bool = False) -> bool:
        if why := self._obstacles.of_step(step, self.steps, is_renamed=is_renamed):
            self._lacking += [step] if self._obstacles.why_lacking(step) else []
            return self._refuse(step.path, Refusal(why))
        self.done.pop(step.path, None)
        self.steps[step.path] = step
        return True

    def _force_or_refuse(self, step: Transition, reason: str) -> bool:
        if why := self._obstacles.of_step(step, self.steps):
            return self._refuse(step.path, Refusal(why))
        if not self._force:
            return self._refuse(step.path, Refusal(reason, can_force=True))
        if why := self._why_unsaveable(step):
            return self._refuse(step.path, Refusal(why))
        self.forced.append(step.path)
        return self._add(step)

    def _refuse(self, path: str, conflict: Refusal) -> bool:
        self.steps.pop(path, None)
        self.conflicts[path] = conflict
        return False

    def _rename_unsaved(self) -> Iterator[Rename]:
        """A file that the run only moved needs no blob, since it can be moved back."""
        if not self._lacking:
            return
        going = (x for x in self.steps.values() if x.old and stat.S_ISREG(x.old.mode))
        holders: dict[str | None, list[str]] = defaultdict(list)
        for step in (x for x in going if not (x.keeps_content or is_folder(x.new))):
            holders[step.digests[0]].append(step.path)
        for step in list(self._lacking):
            sources = holders[step.digests[1]]
            is_file = (
                step.new is not None and stat.S_ISREG(step.new.mode) and not is_folder(step.old)
            )
            if not (sources and is_file) or self._why_unsaveable(step):
                continue
            if (status := lstat_beneath(self._root, sources[-1])) and self._add(
                step, is_renamed=True
            ):
                del self.conflicts[step.path]
                yield Rename(sources.pop(), step.path, status.st_ino)

    def _protect_only_copies(self, unsaved: list[Rename]) -> None:
        """While an old content cannot come back, another of the run's files may hold it."""
        for rename in unsaved:
            if rename.source in self.steps and rename.target in self.steps:
                self.renames.append(rename)
            elif rename.target in self.steps:
                self._refuse(
                    rename.target, Refusal(f"it was moved to {rename.source}, which stays")
                )
        rest = (x.transition for path, x in self.left.items() if path not in self.steps)
        lost = [x for x in rest if x.path not in self.done and self._lacks_old_content(x)]
        # As after `gzip`. A saved copy would not do, since history is dropped in time.
        deleted = next((x.path for x in lost if x.event == "D"), None)
        sources = {rename.source for rename in self.renames}
        for step in [x for x in self.steps.values() if x.path not in sources] if lost else ():
            if self._why_unsaveable(step):
                why = f"it cannot be saved first, and may be all that is left of {lost[0].path}"
                self._refuse(step.path, Refusal(why))
            elif deleted and step.event == "D" and not self._force:
                why = f"it may be all that is left of {deleted}"
                self._refuse(step.path, Refusal(why, can_force=True))

    def _protect_other_runs_only_copies(self) -> None:
        """As after `cp big copy` and then `rm big`, where neither could be saved."""
        unsaved = self._unsaveable_steps()
        lost = undos.unsaved_old_contents(self._writer.store, self._run_id) if unsaved else {}
        for step in unsaved:
            if (path := lost.get(step.digests[0] or "")) and not self._force:
                why = f"it cannot be saved first, and may be all that is left of {path}"
                self._refuse(step.path, Refusal(why, can_force=True))

    def _unsaveable_steps(self) -> list[Transition]:
        """Those that replace a content which is neither saved nor moved elsewhere."""
        sources = {rename.source for rename in self.renames}
        return [x for x in self.steps.values() if x.path not in sources and self._why_unsaveable(x)]

    def _protect_respelled(self) -> None:
        changes = (self.left[path].transition for path in self._respelled)
        for path, why in unsafe_respellings(self._respelled, changes, self.steps).items():
            self._refuse(path, Refusal(why))
            self.renames = [rename for rename in self.renames if rename.target != path]

    def _lacks_old_content(self, change: Transition) -> bool:
        return self._obstacles.why_lacking(change.reversed()) is not None

    def _why_unsaveable(self, step: Transition) -> str | None:
        return self._obstacles.of_saving(step, is_saved_by_now=self._save)

    def _keep_used_caches(self) -> None:
        """Leave out the cache folders that a later check rewrote, so that they block no undo."""
        changed = [*self.conflicts, *self.forced]
        self.kept_caches = {cache for path in changed if (cache := cache_folder(f"{path}/"))}
        # The whole folder, since a part of a cache may be wrong, and may no longer ignore itself.
        for path in [*self.steps, *self.conflicts] if self.kept_caches else ():
            if cache_folder(f"{path}/") in self.kept_caches:
                self._settle(path, self.left[path].transition.new)

    def _settle(self, path: str, state: FileState | None) -> None:
        self.steps.pop(path, None)
        self.conflicts.pop(path, None)
        self.done[path] = state

    def _provide_folders(self) -> None:
        """See that each path which comes back has its folders."""
        known: dict[str, bool] = {}
        for path in sorted(path for path, step in self.steps.items() if step.new):
            for folder in folders_above(path):
                if folder not in known:
                    known[folder] = self._provide_folder(folder)
                if not known[folder] and not self._waits(path, folder):
                    can_force = self.conflicts.get(folder, Refusal("")).can_force
                    self._refuse(path, Refusal(f"{folder} is not a folder now", can_force))
                if not known[folder]:
                    break

    def _provide_folder(self, path: str) -> bool:
        if step := self.steps.get(path):
            return is_folder(step.new or step.old)
        if is_folder(now := self._writer.contents.state_of(path)) or path in self.conflicts:
            return is_folder(now)
        if self._waits(path, path):
            return False
        if now is None:
            return self._add(Transition(path, None, _NEW_FOLDER))
        now = self._writer.contents.state_of(path, save=self._save)
        return self._force_or_refuse(Transition(path, now, _NEW_FOLDER), CHANGED)

    def _holding_the_rest(self) -> set[str]:
        """The folders above the paths that this undo does not finish."""
        rest = self.left.keys() - self.steps.keys() - self.done.keys()
        return _folders_of(rest)

    def _renames(self, move: FolderMove) -> Iterator[Rename]:
        """All else that a moved folder holds goes back with it, once the run's own files do."""
        own, step = self.left.get(move.new_path), self.steps.get(move.old_path)
        is_asked = own is None or move.new_path in self.steps or move.new_path in self.done
        if not is_asked or move.new_path in self._holding_the_rest():
            return
        with suppress(OSError, StellaError):
            # It need not be the same inode, since an undo or a redo makes each folder anew.
            is_there = is_folder(self._writer.contents.state_of(move.new_path))
            if is_there and is_folder(
                step.new if step else self._writer.contents.state_of(move.old_path)
            ):
                self._remove_copies(move.new_path, move.old_path)
                later = undos.changed_since(self._writer.store, own.new_tick if own else 0)
                recorded = {x for path in later for x in (*folders_above(path), path)}
                for name in sorted(os.listdir(self._root / move.new_path)):
                    inode = os.lstat(self._root / move.new_path / name).st_ino
                    rename = Rename(f"{move.new_path}/{name}", f"{move.old_path}/{name}", inode)
                    if self._is_free_to(rename) and (
                        rename.source in self.kept_moved_in or rename.source not in recorded
                    ):
                        yield rename

    def _remove_copies(self, folder: str, old_folder: str) -> None:
        """A file that is ignored only at its new place comes back by a step, not by a rename."""
        for path in self._children(folder):
            back = self.steps.get(old_folder + path.removeprefix(folder))
            if back and back.old is None and path not in self.left:
                step = Transition(path, self._writer.contents.state_of(path, save=self._save), None)
                if step.old == back.new and not self._obstacles.of_step(step, self.steps):
                    self._add(step)
                    if is_folder(step.old):
                        self._remove_copies(path, back.path)

    def _is_free_to(self, rename: Rename) -> bool:
        is_taken = rename.target in self.steps or lstat_beneath(self._root, rename.target)
        is_ours = is_internal(rename.target) and not rename.target.endswith("/.git")
        return not (is_taken or is_ours or rename.source in self.steps)

    def _leave_to_renames(self) -> None:
        sources = {rename.source for rename in self.renames}
        for path in list(self.kept_moved_in):
            if not sources.isdisjoint([*folders_above(path), path]):
                self.kept_moved_in.remove(path)
                self.done[path] = None

    def _empty_folders(self) -> None:
        """See that each folder which is to go will be empty by then."""
        going = {rename.source for rename in self.renames}
        filled = {os.path.dirname(path) for path, step in self.steps.items() if step.new}
        filled |= {os.path.dirname(rename.target) for rename in self.renames}
        holding = self._holding_the_rest()
        emptied = (x for x, step in self.steps.items() if is_folder(step.old) > is_folder(step.new))
        for path in sorted(emptied, reverse=True):
            step = self.steps[path]
            staying = [x for x in self._children(path) if x not in going and not self._goes(x)]
            if any(self._waits(path, child) for child in staying):
                continue
            if step.new and staying:
                self._clear_for_file(path, staying)
            elif staying or path in filled:
                del self.steps[path]
                if path not in holding:
                    self.done[path] = step.old
                    self.kept_folders.append(path)

    def _goes(self, path: str) -> bool:
        return path in self.steps and self.steps[path].new is None

    def _clear_for_file(self, folder: str, staying: list[str]) -> None:
        reason, steps = "a folder with other files is in its place", []
        while self._force and staying:
            path = staying.pop()
            step = Transition(path, self._writer.contents.state_of(path, save=self._save), None)
            why = "Stella never removes it" if is_internal(path) else None
            why = why or self._obstacles.of_step(step, self.steps)
            if why := why or self._why_unsaveable(step):
                self._refuse(folder, Refusal(f"{reason}, with {path}: {why}"))
                return
            steps.append(step)
            staying += self._children(path) if is_folder(step.old) else []
        if not self._force:
            self._refuse(folder, Refusal(reason, can_force=True))
        for step in steps:
            self.forced.append(step.path)
            self._add(step)

    def _children(self, folder: str) -> list[str]:
        # If it cannot be listed, the restore makes it readable, and finds out.
        with suppress(OSError):
            return [f"{folder}/{name}" for name in os.listdir(self._root / folder)]
        return []
