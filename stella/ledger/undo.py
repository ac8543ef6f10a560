"""Take back all that a run changed, as a run of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from stella.core.errors import StellaError
from stella.core.events import FileChange
from stella.core.text import counted, one_line
from stella.fs.paths import cache_folder
from stella.ledger.cautions import sparing_arrivals, tell, warn_of_losses
from stella.ledger.changes import counted_changes
from stella.ledger.ledger import Ledger
from stella.ledger.restoring import Restore, UnfinishedRestore, require_restorable, state_on_disk
from stella.ledger.run import Run
from stella.ledger.writer import Writer
from stella.store import restores, runs
from stella.store.records import Transition, load_transitions

__all__ = [
    "UndoPlan",
    "UnfinishedRestore",
    "apply_undo",
    "can_undo",
    "nothing_to_undo",
    "plan_undo",
]

_PATHS_NAMED = 50


@dataclass(frozen=True)
class UndoPlan:
    run_id: int
    task: str
    steps: tuple[Transition, ...]
    # The steps that concern files, as the undo's own ledger will show them.
    changes: tuple[FileChange, ...]

    @property
    def reason(self) -> str:
        return _reason(self.run_id)


def plan_undo(ledger: Ledger, run_id: int | None) -> UndoPlan:
    """With no id, the latest run that changed something, and is neither undone nor an undo."""
    store = ledger.store
    target = restores.find_target(store, run_id)
    if target is None:
        raise nothing_to_undo(run_id)
    if target.run_id in runs.unfinished_runs(store):
        raise StellaError(f"run {target.run_id} is still going; stop it or wait for it to end")
    if target.undone_by:
        raise StellaError(
            f"run {target.run_id} is already undone; `stella undo {target.undone_by}` redoes it"
        )
    steps = sorted(load_transitions(store, target.run_id), key=lambda step: step.path)
    if not steps:
        raise StellaError(f"run {target.run_id} changed nothing; `stella runs` lists the others")
    back = [Transition(step.path, step.new, step.old) for step in steps]
    back = sparing_arrivals(store, target.run_id, back, ledger.emit)
    with Writer(ledger.paths.root, store).exclusive():
        back = _sparing_caches(ledger, back)
        _require_possible(ledger, target.run_id, back, save=False)
    warn_of_losses(store, target.run_id, back, ledger.emit)
    changes = counted_changes(store, back, _reason(target.run_id), "file_tool", lambda _: None)
    return UndoPlan(target.run_id, target.task, tuple(back), tuple(changes))


def apply_undo(ledger: Ledger, run: Run, plan: UndoPlan) -> None:
    """Carry out a plan, as the work of `run`."""
    restores.note_undo(ledger.store, run.id, plan.run_id)
    with Writer(ledger.paths.root, ledger.store).exclusive():
        # Again, since a person may have been looking at the plan for a while.
        _require_possible(ledger, plan.run_id, plan.steps, save=True)
        Restore(ledger.paths.root, ledger.store, run.id, ledger.emit).carry_out(
            plan.steps, plan.reason
        )


def nothing_to_undo(run_id: int | None) -> StellaError:
    what = "no run is left to undo" if run_id is None else f"there is no run {run_id}"
    return StellaError(f"{what}; `stella runs` lists them")


def _sparing_caches(ledger: Ledger, steps: Sequence[Transition]) -> list[Transition]:
    """Any later check rewrites a cache, and that must not stand in the way of the real work."""
    root, store = ledger.paths.root, ledger.store
    caches = {step.path: cache_folder(f"{step.path}/") for step in steps}
    # The whole folder, since a part of a cache may be wrong, and may no longer ignore itself.
    used = {
        cache
        for step in steps
        if (cache := caches[step.path])
        and state_on_disk(root, store, step.path, save=False) != step.old
    }
    tell(ledger.emit, "a cache that has been used since is left as it is", sorted(used))
    return [step for step in steps if caches[step.path] not in used]


def _require_possible(
    ledger: Ledger, run_id: int, steps: Sequence[Transition], *, save: bool
) -> None:
    root, store = ledger.paths.root, ledger.store
    require_restorable(store, steps)
    changed = [s.path for s in steps if state_on_disk(root, store, s.path, save=save) != s.old]
    if changed:
        names = "".join(f"\n  {one_line(path)}" for path in changed[:_PATHS_NAMED])
        more = f"\n  and {len(changed) - _PATHS_NAMED:,} more" * (len(changed) > _PATHS_NAMED)
        raise StellaError(
            f"nothing was undone, because {counted(len(changed), 'path')} changed since run "
            f"{run_id}; undo the later runs first. What no run recorded, such as a change to a "
            f"file that is ignored by now, must be put back as `stella files {run_id} --diff` "
            f"shows it:{names}{more}"
        )


def _reason(run_id: int) -> str:
    return f"undo run {run_id}"


def can_undo(ledger: Ledger, run_id: int) -> bool:
    """Whether the run changed something, and is neither undone nor an undo."""
    target = restores.find_target(ledger.store, run_id)
    if target is None or target.undone_by or restores.target_of(ledger.store, run_id):
        return False
    return bool(load_transitions(ledger.store, run_id))
