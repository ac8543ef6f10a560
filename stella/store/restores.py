"""Restores that are under way, and which runs are undone."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from stella.store.connection import Store
from stella.store.records import DIFFERS, Transition
from stella.store.runs import find_run


class Target(NamedTuple):
    run_id: int
    task: str
    undone_by: int | None


def announce(store: Store, run_id: int, reason: str, steps: Iterable[Transition]) -> None:
    text = json.dumps([step.to_json() for step in steps])
    store.query(
        "INSERT INTO pending_restores (run_id, reason, steps) VALUES (?, ?, ?)",
        [run_id, reason, text],
    )


def pending(store: Store, run_id: int) -> tuple[str, list[Transition]] | None:
    rows = store.query("SELECT reason, steps FROM pending_restores WHERE run_id = ?", [run_id])
    for reason, steps in rows:
        return reason, [Transition.from_json(step) for step in json.loads(steps)]
    return None


def conclude(store: Store, run_id: int, *, is_whole: bool) -> None:
    store.query("DELETE FROM pending_restores WHERE run_id = ?", [run_id])
    # Undoing an undo puts it out of force, which puts the one that it undid back in, and so on.
    holds = True
    while is_whole and (undone := target_of(store, run_id)) is not None and undone < run_id:
        store.query("UPDATE undos SET is_in_force = ? WHERE run_id = ?", [holds, run_id])
        run_id, holds = undone, not holds


def note_undo(store: Store, run_id: int, undone_run_id: int) -> None:
    store.query("INSERT INTO undos (run_id, undone_run_id) VALUES (?, ?)", [run_id, undone_run_id])


def target_of(store: Store, run_id: int) -> int | None:
    """The run that this one undoes, if it is an undo."""
    rows = store.query("SELECT undone_run_id FROM undos WHERE run_id = ?", [run_id])
    return int(rows[0][0]) if rows else None


def is_in_force(store: Store, run_id: int) -> bool:
    return bool(store.query("SELECT 1 FROM undos WHERE run_id = ? AND is_in_force", [run_id]))


def find_target(store: Store, run_id: int | None) -> Target | None:
    """The run that is named, or else the latest that an undo would take back."""
    found = _latest_undoable(store) if run_id is None else find_run(store, run_id)
    rows = store.query(
        """SELECT id, task, (SELECT max(run_id) FROM undos WHERE undone_run_id = id AND is_in_force)
        FROM runs WHERE id = ?""",
        [found],
    )
    return Target(*rows[0]) if rows else None


def _latest_undoable(store: Store) -> int | None:
    rows = store.query(
        f"""SELECT run_id FROM transitions WHERE {DIFFERS}
            AND run_id NOT IN (SELECT run_id FROM undos)
            AND run_id NOT IN (SELECT undone_run_id FROM undos WHERE is_in_force)
        ORDER BY run_id DESC LIMIT 1"""
    )
    return int(rows[0][0]) if rows else None
