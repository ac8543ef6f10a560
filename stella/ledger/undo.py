"""Take back all that a run changed, as a run of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from stella.core.errors import StellaError
from stella.core.events import Emit, FileChange
from stella.core.text import counted, one_line
from stella.fs.paths import cache_folder
from stella.ledger.counting import count_changes
from stella.ledger.ledger import Ledger, Run
from stella.ledger.restore import Restore, notify_paths, require_restorable, without_moved_in
from stella.ledger.restore import UnfinishedRestore as UnfinishedRestore
from stella.ledger.writer import Writer
from stella.store import Store, runs
from stella.store.blobs import has_blob
from stella.store.records import Transition, load_transitions, outside_work

_MAX_CONFLICTS_SHOWN = 50


@dataclass(frozen=True)
class UndoPlan:
    """The steps that take a run back, to be shown before they are applied."""

    run_id: int
    task: str
    reason: str
    steps: tuple[Transition, ...]
    # The steps that concern files, as the undo's own records will show them.
    changes: tuple[FileChange, ...]


def plan_undo(ledger: Ledger, run_id: int | None) -> UndoPlan:
    """Plan to undo a run: by default the latest for which `can_undo` is true."""
    store, writer, emit = ledger.store, ledger.writer, ledger.emit
    found = runs.latest_undoable(store) if run_id is None else runs.find_run(store, run_id)
    if found is None:
        raise nothing_to_undo(run_id)
    run_id = found
    if run_id in runs.unfinished_runs(store):
        raise StellaError(f"run {run_id} is still going; stop it or wait for it to end")
    if undone_by := runs.undone_by(store, run_id):
        raise StellaError(f"run {run_id} is already undone; `stella undo {undone_by}` redoes it")
    done = sorted(load_transitions(store, run_id), key=lambda step: step.path)
    if not done:
        raise StellaError(f"run {run_id} changed nothing; `stella runs` lists the others")
    steps = without_moved_in(store, run_id, [step.reversed() for step in done], emit)
    with writer.lock():
        steps = _without_used_caches(writer, steps, emit)
        _require_possible(writer, run_id, steps, save=False)
    _warn_of_losses(store, run_id, steps, emit)
    reason = f"undo run {run_id}"
    changes = count_changes(store, steps, reason, "file_tool", lambda _: None)
    return UndoPlan(run_id, runs.task_of(store, run_id), reason, tuple(steps), tuple(changes))


def apply_undo(ledger: Ledger, run: Run, plan: UndoPlan) -> None:
    """Carry out a plan, as the work of `run`."""
    runs.add_undo(ledger.store, run.id, plan.run_id)
    with ledger.writer.lock():
        # Again, since a person may have been looking at the plan for a while.
        _require_possible(ledger.writer, plan.run_id, plan.steps, save=True)
        Restore(ledger.writer, run.id, ledger.emit).run(plan.steps, plan.reason)


def can_undo(ledger: Ledger, run_id: int) -> bool:
    """Whether the run changed something, and is neither undone nor an undo."""
    if runs.undone_by(ledger.store, run_id) or runs.undone_run(ledger.store, run_id):
        return False
    return bool(load_transitions(ledger.store, run_id))


def nothing_to_undo(run_id: int | None) -> StellaError:
    what = "no run is left to undo" if run_id is None else f"there is no run {run_id}"
    return StellaError(f"{what}; `stella runs` lists them")


def _without_used_caches(writer: Writer, steps: list[Transition], emit: Emit) -> list[Transition]:
    """Leave out the cache folders that a later check rewrote, so that they block no undo."""
    caches = {step.path: cache_folder(f"{step.path}/") for step in steps}
    # The whole folder, since a part of a cache may be wrong, and may no longer ignore itself.
    used = {cache for s in steps if (cache := caches[s.path]) and writer.state_of(s.path) != s.old}
    notify_paths(emit, "a cache that has been used since is left as it is", sorted(used))
    return [step for step in steps if caches[step.path] not in used]


def _require_possible(
    writer: Writer, run_id: int, steps: Sequence[Transition], *, save: bool
) -> None:
    require_restorable(writer.store, steps)
    if changed := [s.path for s in steps if writer.state_of(s.path, save=save) != s.old]:
        names = "".join(f"\n  {one_line(path)}" for path in changed[:_MAX_CONFLICTS_SHOWN])
        if (more := len(changed) - _MAX_CONFLICTS_SHOWN) > 0:
            names += f"\n  and {more:,} more"
        raise StellaError(
            f"nothing was undone, because {counted(len(changed), 'path')} changed since run "
            f"{run_id}; undo the later runs first. What no run recorded, such as a change to a "
            f"file that is ignored by now, must be put back as `stella files {run_id} --diff` "
            f"shows it:{names}"
        )


def _warn_of_losses(store: Store, run_id: int, steps: list[Transition], emit: Emit) -> None:
    outside = outside_work(store, run_id, "moved_in") | outside_work(store, run_id, "edited")
    shared = [step.path for step in steps if step.path in outside]
    warning = f"this also takes back work that run {run_id} was not seen to do, in"
    notify_paths(emit, warning, shared)
    replaced = ((s.path, s.old.digest) for s in steps if s.old and not s.keeps_content)
    unsaved = [path for path, digest in replaced if digest and not has_blob(store, digest)]
    notify_paths(emit, "not saved, so a redo may not bring it back", unsaved)
