"""Revise an undo's steps for their folders: those to make, to move back and to remove."""

import os
import stat
from collections.abc import Iterator

from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.fs.files import lstat_beneath
from stella.fs.paths import folders_above
from stella.ledger.undo_planner.decisions import CHANGED, Decisions, Refusal, folders_of
from stella.policy import is_internal
from stella.store import transitions, undos
from stella.store.journal import Rename
from stella.store.transitions import FileState, FolderMove, Transition, is_folder

_NEW_FOLDER = FileState(stat.S_IFDIR | 0o755)


def provide_folders(plan: Decisions) -> None:
    """See that each path which comes back has its folders."""
    known: dict[str, bool] = {}
    for path in sorted(path for path, step in plan.steps.items() if step.new):
        for folder in folders_above(path):
            if folder not in known:
                known[folder] = _provide_folder(plan, folder)
            if not known[folder] and not plan.waits(path, folder):
                can_force = plan.conflicts.get(folder, Refusal("")).can_force
                plan.refuse(path, Refusal(f"{folder} is not a folder now", can_force))
            if not known[folder]:
                break


def _provide_folder(plan: Decisions, path: str) -> bool:
    if step := plan.steps.get(path):
        return is_folder(step.new or step.old)
    if is_folder(now := plan.writer.contents.state_of(path)) or path in plan.conflicts:
        return is_folder(now)
    if plan.waits(path, path):
        return False
    if now is None:
        return plan.add(Transition(path, None, _NEW_FOLDER))
    now = plan.writer.contents.state_of(path, save=plan.save)
    return plan.force_or_refuse(Transition(path, now, _NEW_FOLDER), CHANGED)


def move_folders_back(plan: Decisions) -> None:
    moves = transitions.load_folder_moves(plan.writer.store, plan.run_id)
    plan.renames += [rename for move in moves for rename in _renames(plan, move)]
    _leave_to_renames(plan)


def _holding_the_rest(plan: Decisions) -> set[str]:
    """The folders above the paths that this undo does not finish."""
    rest = plan.left.keys() - plan.steps.keys() - plan.done.keys()
    return folders_of(rest)


def _renames(plan: Decisions, move: FolderMove) -> Iterator[Rename]:
    """All else that a moved folder holds goes back with it, once the run's own files do."""
    own, step = plan.left.get(move.new_path), plan.steps.get(move.old_path)
    is_asked = own is None or move.new_path in plan.steps or move.new_path in plan.done
    if not is_asked or move.new_path in _holding_the_rest(plan):
        return
    with suppress(OSError, StellaError):
        # It need not be the same inode, since an undo or a redo makes each folder anew.
        is_there = is_folder(plan.writer.contents.state_of(move.new_path))
        if is_there and is_folder(
            step.new if step else plan.writer.contents.state_of(move.old_path)
        ):
            _remove_copies(plan, move.new_path, move.old_path)
            later = undos.changed_since(plan.writer.store, own.new_tick if own else 0)
            recorded = {x for path in later for x in (*folders_above(path), path)}
            for name in sorted(os.listdir(plan.writer.root / move.new_path)):
                inode = os.lstat(plan.writer.root / move.new_path / name).st_ino
                rename = Rename(f"{move.new_path}/{name}", f"{move.old_path}/{name}", inode)
                if _is_free_to(plan, rename) and (
                    rename.source in plan.kept_moved_in or rename.source not in recorded
                ):
                    yield rename


def _remove_copies(plan: Decisions, folder: str, old_folder: str) -> None:
    """A file that is ignored only at its new place comes back by a step, not by a rename."""
    for path in _children(plan, folder):
        back = plan.steps.get(old_folder + path.removeprefix(folder))
        if back and back.old is None and path not in plan.left:
            step = Transition(path, plan.writer.contents.state_of(path, save=plan.save), None)
            if step.old == back.new and not plan.obstacles.of_step(step, plan.steps):
                plan.add(step)
                if is_folder(step.old):
                    _remove_copies(plan, path, back.path)


def _is_free_to(plan: Decisions, rename: Rename) -> bool:
    is_taken = rename.target in plan.steps or lstat_beneath(plan.writer.root, rename.target)
    is_ours = is_internal(rename.target) and not rename.target.endswith("/.git")
    return not (is_taken or is_ours or rename.source in plan.steps)


def _leave_to_renames(plan: Decisions) -> None:
    sources = {rename.source for rename in plan.renames}
    for path in list(plan.kept_moved_in):
        if not sources.isdisjoint([*folders_above(path), path]):
            plan.kept_moved_in.remove(path)
            plan.done[path] = None


def empty_folders(plan: Decisions) -> None:
    """See that each folder which is to go will be empty by then."""
    going = {rename.source for rename in plan.renames}
    filled = {os.path.dirname(path) for path, step in plan.steps.items() if step.new}
    filled |= {os.path.dirname(rename.target) for rename in plan.renames}
    holding = _holding_the_rest(plan)
    emptied = (x for x, step in plan.steps.items() if is_folder(step.old) > is_folder(step.new))
    for path in sorted(emptied, reverse=True):
        step = plan.steps[path]
        staying = [x for x in _children(plan, path) if x not in going and not _goes(plan, x)]
        if any(plan.waits(path, child) for child in staying):
            continue
        if step.new and staying:
            _clear_for_file(plan, path, staying)
        elif staying or path in filled:
            del plan.steps[path]
            if path not in holding:
                plan.done[path] = step.old
                plan.kept_folders.append(path)


def _goes(plan: Decisions, path: str) -> bool:
    return path in plan.steps and plan.steps[path].new is None


def _clear_for_file(plan: Decisions, folder: str, staying: list[str]) -> None:
    reason, steps = "a folder with other files is in its place", []
    while plan.force and staying:
        path = staying.pop()
        step = Transition(path, plan.writer.contents.state_of(path, save=plan.save), None)
        why = "Stella never removes it" if is_internal(path) else None
        why = why or plan.obstacles.of_step(step, plan.steps)
        if why := why or plan.why_unsaveable(step):
            plan.refuse(folder, Refusal(f"{reason}, with {path}: {why}"))
            return
        steps.append(step)
        staying += _children(plan, path) if is_folder(step.old) else []
    if not plan.force:
        plan.refuse(folder, Refusal(reason, can_force=True))
    for step in steps:
        plan.forced.append(step.path)
        plan.add(step)


def _children(plan: Decisions, folder: str) -> list[str]:
    # If it cannot be listed, the restore makes it readable, and finds out.
    with suppress(OSError):
        return [f"{folder}/{name}" for name in os.listdir(plan.writer.root / folder)]
    return []
