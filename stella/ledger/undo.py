"""Take back what a run changed, as a run of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from stella.core.errors import StellaError
from stella.core.events import Emit, FileChange, Notice
from stella.core.frozen import frozen
from stella.core.text import counted, one_line, some_of
from stella.ledger.contents import SeenPaths
from stella.ledger.counting import LineCounter, changes_of
from stella.ledger.ledger import Ledger, Run
from stella.ledger.notices import notify_paths
from stella.ledger.obstacles import Obstacles
from stella.ledger.restore import PendingRestore, Restore, require_outside_git
from stella.ledger.restore import UnfinishedRestore as UnfinishedRestore
from stella.ledger.turns import end_open_turns
from stella.ledger.undo_planner import CHANGED, UndoPlanner
from stella.policy import Globs
from stella.store import Store, runs, undos
from stella.store.collection import collection_count
from stella.store.transitions import Transition, is_folder, last_tick, outside_work

_MAX_CONFLICTS_SHOWN = 50


class UndoOptions(NamedTuple):
    """Which of a run's paths to take back, and what to do about those that have changed since."""

    paths: Sequence[str] = ()
    skip_conflicts: bool = False
    force: bool = False
    # Nobody will be asked between the plan and its undo, so it need not be made twice.
    is_confirmed: bool = False


@frozen
class Conflict:
    """A path that an undo cannot restore."""

    path: str
    reason: str


class UndoRefused(StellaError):
    """An undo has conflicts, and was not asked to skip them. Nothing was changed."""

    conflicts: tuple[Conflict, ...]


class UndoPlan(NamedTuple):
    """What takes a run back, to be shown before it is applied."""

    run_id: int
    task: str
    options: UndoOptions
    restore: PendingRestore
    # For each step on a file, its change as the undo's own record will show it.
    changes: Mapping[Transition, FileChange]
    skipped: tuple[Conflict, ...]
    # Whether a later undo of the same run will have anything to do.
    is_partial: bool
    # Whether the run did something, such as a commit, that no undo takes back.
    has_caveats: bool
    # The files that it replaces without saving them, which a redo cannot bring back.
    unsaved: Sequence[str]
    obstacles: Obstacles
    # Whether it can still be applied as it is, with no new look at each path. Ask under the lock.
    is_current: Callable[[], bool] = lambda: False

    @property
    def folders(self) -> int:
        """How many steps are on folders alone."""
        return sum(step.old != step.new for step in self.restore.steps) - len(self.changes)

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.folders or self.restore.renames)


def plan_undo(ledger: Ledger, run_id: int | None, options: UndoOptions) -> UndoPlan:
    """Plan to undo a run: by default the one that made the last change which is not undone."""
    ledger.recover()
    end_open_turns(ledger, run_id)
    store, obstacles = ledger.store, Obstacles(ledger.writer)
    passed_over: list[int] = []
    while True:
        chosen = _find(store, run_id, passed_over)
        with ledger.writer.lock():
            # Only a confirmed plan may be applied as it is, and so must know if it still holds.
            seen = SeenPaths(ledger.writer.root) if options.is_confirmed else None
            planner = _look(ledger, chosen, options, obstacles, save=False, seen=seen)
            version = _version(store)
        # Repeating the command goes on to another run if all that is left of this one must wait,
        # or has been skipped before.
        is_skipped = options.skip_conflicts and undos.undone_by(store, chosen)
        is_stuck = not (planner.steps or planner.done) and (planner.waiting or is_skipped)
        if run_id is not None or not is_stuck:
            break
        passed_over.append(chosen)
        why = "must wait for an overlapping run" if planner.waiting else "has conflicts"
        ledger.emit(Notice(f"run {chosen} is passed over, since all that is left of it {why}"))
    if run_id is None:
        for later, caveat in runs.later_caveats(store, chosen):
            ledger.emit(Notice(f"run {later} is later, but has nothing to undo; {caveat}"))
    plan = _plan(ledger, chosen, options, planner, obstacles, {})
    _warn(store, chosen, planner, ledger.emit)
    notify_paths(ledger.emit, "not saved, so a redo may not bring it back", plan.unsaved)
    has_all_saved = not (obstacles.expects_to_save or plan.unsaved or plan.restore.renames)
    if not (seen and has_all_saved):
        return plan
    return plan._replace(is_current=lambda: _version(store) == version and seen.are_unchanged())


def apply_undo(ledger: Ledger, run: Run, shown: UndoPlan) -> UndoPlan:
    """Carry out a plan, as the work of `run`, and return it as it was carried out."""
    undos.add_undo(ledger.store, run.id, shown.run_id)
    with ledger.writer.lock():
        plan = shown
        if not shown.is_current():
            # Again, since a person may have been looking at it for a while, and to save what goes.
            run_id, options, obstacles = shown.run_id, shown.options, shown.obstacles
            planner = _look(ledger, run_id, options, obstacles, save=True)
            plan = _plan(ledger, run_id, options, planner, obstacles, shown.changes)
        Restore(ledger.writer, run.id, ledger.emit).run(plan.restore, plan.changes)
    for step in plan.restore.steps:
        ledger.reads.follow(step.path, step.digests)
    return plan


def shares_work(ledger: Ledger, run_id: int) -> list[int]:
    """The overlapping runs whose work an undo of this one may take back too."""
    store = ledger.store
    paths = {each.transition.path for each in undos.changes_of_run(store, run_id)}
    sharing = {
        x.run_id for x in undos.overlapping_changes(store, run_id) if x.transition.path in paths
    }
    going = set(runs.doubts_of(store, run_id).overlapped).intersection(runs.unfinished_runs(store))
    return sorted(sharing | going)


def can_undo(ledger: Ledger, run_id: int) -> bool:
    """Whether the run has a change that is not undone, and is not an undo."""
    store = ledger.store
    return not undos.undone_run(store, run_id) and undos.is_left_to_undo(store, run_id)


def nothing_to_undo(run_id: int | None) -> StellaError:
    what = "no run is left to undo" if run_id is None else f"there is no run {run_id}"
    return StellaError(f"{what}; `stella runs` lists them")


def _version(store: Store) -> tuple[int, int]:
    """It changes whenever a Stella process looks at the tree, changes it, or drops blobs."""
    return last_tick(store), collection_count(store)


def _find(store: Store, run_id: int | None, but: Sequence[int]) -> int:
    found = undos.latest_undoable(store, but) if run_id is None else runs.find_run(store, run_id)
    if found is None and run_id is None and (caveats := runs.later_caveats(store, 0)):
        raise StellaError(f"{nothing_to_undo(None)}. In run {caveats[-1][0]}, {caveats[-1][1]}")
    if found is None:
        raise nothing_to_undo(run_id)
    if found in runs.unfinished_runs(store):
        raise StellaError(f"run {found} is still going; stop it or wait for it to end")
    if undos.is_left_to_undo(store, found):
        return found
    if undone_by := undos.undone_by(store, found):
        raise StellaError(f"run {found} is already undone; `stella undo {undone_by}` redoes it")
    if own := runs.doubts_of(store, found).caveats:
        raise StellaError(f"run {found} has no change that can be undone: {'; '.join(own)}")
    raise StellaError(f"run {found} changed nothing; `stella runs` lists the others")


def _look(
    ledger: Ledger,
    run_id: int,
    options: UndoOptions,
    obstacles: Obstacles,
    *,
    save: bool,
    seen: SeenPaths | None = None,
) -> UndoPlanner:
    globs = Globs(options.paths, ledger.writer.root)
    planner = UndoPlanner(ledger.writer, run_id, obstacles, force=options.force, save=save)
    if globs and not any(map(globs.match, planner.left)):
        raise StellaError(
            f"no path of run {run_id} that is left to undo matches {globs}, which reads from the "
            f"workspace root as in .gitignore; `stella files {run_id}` lists them"
        )
    planner.plan(globs, seen)
    return planner


def _plan(
    ledger: Ledger,
    run_id: int,
    options: UndoOptions,
    planner: UndoPlanner,
    obstacles: Obstacles,
    known: Mapping[Transition, FileChange],
) -> UndoPlan:
    conflicts = tuple(_conflicts(ledger.store, run_id, planner))
    if conflicts and not options.skip_conflicts:
        raise _refusal(run_id, planner, conflicts)
    reason = f"undo run {run_id}"
    steps = [planner.steps[path] for path in sorted(planner.steps)]
    done = (Transition(path, state, state) for path, state in planner.done.items())
    restore = PendingRestore(reason, [*steps, *done], planner.renames)
    if not known:
        require_outside_git(ledger.writer, restore)
    changed = [step for step in steps if step.event]
    new = [step for step in changed if step not in known] if known else changed
    counter = LineCounter(
        ledger.writer, ledger.emit, changes_of(ledger.store, new, reason, "file_tool")
    )
    counter.count_quickly()
    counts = dict(zip(new, counter.changes, strict=True))
    if known:
        counts = {step: known.get(step) or counts[step] for step in changed}
    return UndoPlan(
        run_id,
        runs.task_of(ledger.store, run_id),
        options,
        restore,
        counts,
        conflicts,
        any(
            change.transition.old != change.transition.new or path in planner.waiting
            for path, change in planner.left.items()
            if path not in planner.steps and path not in planner.done
        ),
        bool(runs.doubts_of(ledger.store, run_id).caveats),
        planner.unsaved,
        obstacles,
    )


def _conflicts(store: Store, run_id: int, planner: UndoPlanner) -> Iterator[Conflict]:
    if planner.conflicts:
        since = min(change.new_tick for change in planner.left.values())
        last_runs = undos.changed_since(store, since)
        for path, (reason, _) in sorted(planner.conflicts.items()):
            if reason == CHANGED and (last := last_runs.get(path, run_id)) != run_id:
                yield Conflict(path, f"{CHANGED}, by run {last}")
            else:
                yield Conflict(path, reason)


def _refusal(run_id: int, planner: UndoPlanner, conflicts: tuple[Conflict, ...]) -> UndoRefused:
    paths = counted(len(conflicts), "path")
    what = f"{paths} of run {run_id} cannot be restored"
    if all(each.reason.startswith(CHANGED) for each in conflicts):
        what = f"{paths} changed since run {run_id}"
    ways = [
        f"`stella undo {run_id} --skip-conflicts` undoes the rest",
        "--path GLOB undoes only some paths",
    ]
    if not planner.steps:
        ways = ["Nothing else of it is left to do, and `stella undo RUN` undoes another run"]
    if any(each.can_force for each in planner.conflicts.values()):
        ways.append("--force overwrites, after saving what is there so that it can be redone")
    lines = [
        one_line(each.path if each.reason == CHANGED else f"{each.path}: {each.reason}")
        for each in conflicts[:_MAX_CONFLICTS_SHOWN]
    ]
    if (more := len(conflicts) - _MAX_CONFLICTS_SHOWN) > 0:
        lines.append(f"and {more:,} more")
    names = "".join(f"\n  {line}" for line in lines)
    refusal = UndoRefused(f"nothing was undone, because {what}. {'; '.join(ways)}:{names}")
    refusal.conflicts = conflicts
    return refusal


def _warn(store: Store, run_id: int, planner: UndoPlanner, emit: Emit) -> None:
    doubts, steps = runs.doubts_of(store, run_id), planner.steps
    if doubts.recovered:
        emit(Notice(f"in run {run_id}, {runs.RECOVERED}"))
    for caveat in doubts.caveats:
        emit(Notice(f"in run {run_id}, {caveat}"))
    outside = outside_work(store, run_id, "moved_in") | outside_work(store, run_id, "edited")
    shared = {
        path: others
        for path in sorted(steps if doubts.overlapped else ())
        if (others := set(planner.shared_with(path)))
    }
    names = some_of([f"run {each}" for each in sorted(set().union(*shared.values()))])
    notify_paths(emit, f"this also takes back what the overlapping {names} did in", list(shared))
    warning = f"this also takes back work that run {run_id} was not seen to do, in"
    notify_paths(emit, warning, sorted(outside & steps.keys() - shared.keys()))
    names = some_of([f"run {each}" for each in sorted(set(planner.waiting.values()))])
    notify_paths(emit, f"left until the overlapping {names} is undone", sorted(planner.waiting))
    forced = [path for path in planner.forced if path in steps]
    notify_paths(emit, "changed since, and overwritten after it is saved", forced)
    moved_in = sorted(path for path in planner.kept_moved_in if not is_folder(planner.done[path]))
    notify_paths(
        emit, "left in place, since the run only moved it from an unwatched place", moved_in
    )
    notify_paths(
        emit, "a cache that has been used since is left as it is", sorted(planner.kept_caches)
    )
    kept = set(planner.kept_folders)
    outermost = sorted(path for path in kept if path.rpartition("/")[0] not in kept)
    notify_paths(emit, "a folder stays, since it holds other files", outermost)
