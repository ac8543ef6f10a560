"""Decide, path by path, what undoing a run must do, and what stands in its way.

Each path ends up in one of four ways. It is a step, from what is there now to what the run found.
It is done, and needs no step. It is a conflict. Or it is left for a later undo, because it was not
asked for, or waits for an overlapping run, or is a folder that holds a path which is left.

Overlapping runs are undone in the order of their last changes, and two things follow. A run's undo
may put a path back to a time before, or in the middle of, another run's change, which must not then
count as a conflict. And each of two runs may have changed some path last, so that the first to be
undone must leave those paths until the other has been.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stella.fs.paths import folders_above
from stella.fs.spelling import respelled
from stella.ledger.obstacles import Obstacles
from stella.ledger.writer import Writer
from stella.store import transitions, undos
from stella.store.journal import Rename
from stella.store.transitions import FileState, Transition, is_folder
from stella.store.undos import Change

CHANGED = "changed since"


class Refusal(NamedTuple):
    """Why a path is a conflict, and whether `--force` would restore it."""

    reason: str
    can_force: bool = False


def folders_of(paths: Iterable[str]) -> set[str]:
    parents = {path[: path.rfind("/") + 1] for path in paths}
    return {folder for parent in parents for folder in folders_above(f"{parent}name")}


class Decisions:
    """What becomes of each of a run's paths: decided one by one, and then open to revision."""

    def __init__(
        self, writer: Writer, run_id: int, obstacles: Obstacles, *, force: bool, save: bool
    ) -> None:
        """With `save`, what is about to be replaced is saved, so that the undo can be redone."""
        self.writer, self.run_id = writer, run_id
        self.obstacles, self.force, self.save = obstacles, force, save
        self._own = {x.transition.path: x for x in undos.changes_of_run(writer.store, run_id)}
        self.left = {path: x for path, x in self._own.items() if not x.is_undone}
        # Where case is ignored, the paths that only seem to exist, and the spelling that does.
        self.respelled = respelled(str(writer.root), self.left)
        self._moved_in = transitions.outside_work(writer.store, run_id, "moved_in")
        self._overlapping: dict[str, list[Change]] = defaultdict(list)
        self._last_ticks: dict[int, int] = defaultdict(int)
        self._last_ticks[run_id] = max((x.new_tick for x in self.left.values()), default=0)
        for change in undos.overlapping_changes(writer.store, run_id):
            self._overlapping[change.transition.path].append(change)
            if not change.is_undone:
                last = self._last_ticks[change.run_id]
                self._last_ticks[change.run_id] = max(last, change.new_tick)
        self.steps: dict[str, Transition] = {}
        self.done: dict[str, FileState | None] = {}
        self.conflicts: dict[str, Refusal] = {}
        self.renames: list[Rename] = []
        # The steps that were refused, and whose content the store does not have.
        self.lacking: list[Transition] = []
        # The overlapping run that each of these must wait for.
        self.waiting: dict[str, int] = {}
        # What the user should hear of: paths that are forced, or done without being restored.
        self.forced: list[str] = []
        self.unsaved: list[str] = []
        self.kept_moved_in: set[str] = set()
        self.kept_caches: set[str] = set()
        self.kept_folders: list[str] = []

    def shared_with(self, path: str) -> Iterator[int]:
        """The overlapping runs whose change to this path goes too, if it is restored."""
        own = self.left.get(path)
        for other in self._overlapping.get(path, ()) if own else ():
            is_net = other.transition.old != other.transition.new
            if own and is_net and not other.is_undone and other.new_tick > own.old_tick:
                yield other.run_id

    def decide(self, change: Change) -> None:
        path, old, new = change.transition.path, change.transition.old, change.transition.new
        others = self._overlapping.get(path, [])
        if old == new and not others:
            self.done[path] = old
            return
        contents = self.writer.contents
        now = None if path in self.respelled else contents.state_of(path, save=self.save)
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
            self.add(Transition(path, now, old))
        elif self.waits(path, path, after=change.new_tick):
            pass
        elif old == new:
            self.done[path] = now
        else:
            self.force_or_refuse(Transition(path, now, old), CHANGED)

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
            and (x.is_undone or (x.run_id == self.run_id and x.transition.old is not None))
            for folder in folders_above(path)
            for x in (*self._overlapping.get(folder, ()), *filter(None, [self._own.get(folder)]))
        )

    def waits(self, path: str, obstacle: str, after: int = 0) -> bool:
        """Leave a path for later, if the obstacle is the work of a run that is undone next."""
        blockers = [
            other.run_id
            for other in self._overlapping.get(obstacle, ())
            if not other.is_undone
            and other.new_tick > after
            and self._last_ticks[other.run_id] < self._last_ticks[self.run_id]
        ]
        if blocker := self.waiting.get(obstacle) or max(blockers, default=None):
            self.waiting[path] = blocker
            self.steps.pop(path, None)
        return bool(blocker)

    def add(self, step: Transition, *, is_renamed: bool = False) -> bool:
        if why := self.obstacles.of_step(step, self.steps, is_renamed=is_renamed):
            self.lacking += [step] if self.obstacles.why_lacking(step) else []
            return self.refuse(step.path, Refusal(why))
        self.done.pop(step.path, None)
        self.steps[step.path] = step
        return True

    def force_or_refuse(self, step: Transition, reason: str) -> bool:
        if why := self.obstacles.of_step(step, self.steps):
            return self.refuse(step.path, Refusal(why))
        if not self.force:
            return self.refuse(step.path, Refusal(reason, can_force=True))
        if why := self.why_unsaveable(step):
            return self.refuse(step.path, Refusal(why))
        self.forced.append(step.path)
        return self.add(step)

    def refuse(self, path: str, conflict: Refusal) -> bool:
        self.steps.pop(path, None)
        self.conflicts[path] = conflict
        return False

    def settle(self, path: str, state: FileState | None) -> None:
        self.steps.pop(path, None)
        self.conflicts.pop(path, None)
        self.done[path] = state

    def why_unsaveable(self, step: Transition) -> str | None:
        return self.obstacles.of_saving(step, is_saved_by_now=self.save)
