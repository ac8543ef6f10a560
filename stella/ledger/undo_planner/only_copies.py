"""Revise an undo's steps for contents that are not saved, so that it loses no last copy."""

import stat
from collections import defaultdict
from collections.abc import Iterator

from stella.fs.files import lstat_beneath
from stella.ledger.undo_planner.decisions import Decisions, Refusal
from stella.store import undos
from stella.store.journal import Rename
from stella.store.transitions import Transition, is_folder


def rename_unsaved(plan: Decisions) -> Iterator[Rename]:
    """A file that the run only moved needs no blob, since it can be moved back."""
    if not plan.lacking:
        return
    going = (x for x in plan.steps.values() if x.old and stat.S_ISREG(x.old.mode))
    holders: dict[str | None, list[str]] = defaultdict(list)
    for step in (x for x in going if not (x.keeps_content or is_folder(x.new))):
        holders[step.digests[0]].append(step.path)
    for step in list(plan.lacking):
        sources = holders[step.digests[1]]
        is_file = step.new is not None and stat.S_ISREG(step.new.mode) and not is_folder(step.old)
        if not (sources and is_file) or plan.why_unsaveable(step):
            continue
        if (status := lstat_beneath(plan.writer.root, sources[-1])) and plan.add(
            step, is_renamed=True
        ):
            del plan.conflicts[step.path]
            yield Rename(sources.pop(), step.path, status.st_ino)


def protect_only_copies(plan: Decisions, unsaved: list[Rename]) -> None:
    """While an old content cannot come back, another of the run's files may hold it."""
    for rename in unsaved:
        if rename.source in plan.steps and rename.target in plan.steps:
            plan.renames.append(rename)
        elif rename.target in plan.steps:
            plan.refuse(rename.target, Refusal(f"it was moved to {rename.source}, which stays"))
    rest = (x.transition for path, x in plan.left.items() if path not in plan.steps)
    lost = [x for x in rest if x.path not in plan.done and _lacks_old_content(plan, x)]
    # As after `gzip`. A saved copy would not do, since history is dropped in time.
    deleted = next((x.path for x in lost if x.event == "D"), None)
    sources = {rename.source for rename in plan.renames}
    for step in [x for x in plan.steps.values() if x.path not in sources] if lost else ():
        if plan.why_unsaveable(step):
            why = f"it cannot be saved first, and may be all that is left of {lost[0].path}"
            plan.refuse(step.path, Refusal(why))
        elif deleted and step.event == "D" and not plan.force:
            why = f"it may be all that is left of {deleted}"
            plan.refuse(step.path, Refusal(why, can_force=True))


def protect_other_runs_only_copies(plan: Decisions) -> None:
    """As after `cp big copy` and then `rm big`, where neither could be saved."""
    unsaved = unsaveable_steps(plan)
    lost = undos.unsaved_old_contents(plan.writer.store, plan.run_id) if unsaved else {}
    for step in unsaved:
        if (path := lost.get(step.digests[0] or "")) and not plan.force:
            why = f"it cannot be saved first, and may be all that is left of {path}"
            plan.refuse(step.path, Refusal(why, can_force=True))


def unsaveable_steps(plan: Decisions) -> list[Transition]:
    """Those that replace a content which is neither saved nor moved elsewhere."""
    sources = {rename.source for rename in plan.renames}
    return [x for x in plan.steps.values() if x.path not in sources and plan.why_unsaveable(x)]


def _lacks_old_content(plan: Decisions, change: Transition) -> bool:
    return plan.obstacles.why_lacking(change.reversed()) is not None
