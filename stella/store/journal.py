"""The journal: writes and restores whose intent is logged, but which are not yet committed.

After a crash, these rows say what the next process must finish or roll back.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stella.core.events import FileChange, UncountedChange
from stella.core.frozen import frozen
from stella.store.database import Database, load_path, path_to_column, path_to_json
from stella.store.records import add_touches
from stella.store.transitions import Transition, add_transitions, next_tick
from stella.store.tree_index import note_changes

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    """CREATE TABLE pending_writes (
        token TEXT PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        new_folders INTEGER NOT NULL,
        old_inode TEXT,
        effect TEXT
    ) WITHOUT ROWID""",
    """CREATE TABLE pending_restores (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        reason TEXT NOT NULL,
        steps TEXT NOT NULL
    )""",
)
FORMAT_2 = ("ALTER TABLE pending_restores ADD COLUMN renames TEXT NOT NULL DEFAULT '[]'",)


class Rename(NamedTuple):
    """What goes back by a rename: an unwatched entry of a moved folder, or an unsaved file."""

    source: str
    target: str
    inode: int

    def reversed(self) -> "Rename":
        return Rename(self.target, self.source, self.inode)


class PendingRestore(NamedTuple):
    """The intent to put paths back. A step whose two sides are equal only marks its path done."""

    reason: str
    steps: Sequence[Transition]
    renames: Sequence[Rename] = ()


@frozen
class PendingWrite:
    """The intent to replace or remove one file. `token` also names its temp file."""

    token: str
    run_id: int
    path: str
    # How many of the folders above the path the write creates.
    new_folders: int
    old_inode: int | None
    # What to record if the write takes place. Unset until only the rename is left to do.
    change: FileChange | None = None
    transitions: tuple[Transition, ...] = ()


def log_write(store: Database, write: PendingWrite) -> None:
    # An inode number can overflow SQLite's signed integers.
    inode = None if write.old_inode is None else str(write.old_inode)
    effect = None
    if change := write.change:
        # Field by field, because this is part of the store's format and the classes are not.
        touch = change.event, change.reason, change.lines_added, change.lines_removed
        transitions = [each.to_json() for each in write.transitions]
        effect = json.dumps({"touch": touch, "counted": change.counted, "transitions": transitions})
    store.query(
        "INSERT OR REPLACE INTO pending_writes"
        " (token, run_id, path, new_folders, old_inode, effect) VALUES (?, ?, ?, ?, ?, ?)",
        [write.token, write.run_id, path_to_column(write.path), write.new_folders, inode, effect],
    )


def commit_write(store: Database, write: PendingWrite) -> None:
    """Record the write's change, if it has one, and remove it from the journal."""
    with store.transaction():
        if write.change:
            add_touches(store, write.run_id, [write.change])
            _add_own_transitions(store, write.run_id, write.transitions)
        store.query("DELETE FROM pending_writes WHERE token = ?", [write.token])


def pending_writes(store: Database) -> list[PendingWrite]:
    writes = []
    for token, run_id, path, folders, inode, effect in store.query(
        "SELECT token, run_id, path, new_folders, old_inode, effect FROM pending_writes"
    ):
        write = PendingWrite(token, run_id, load_path(path), folders, inode and int(inode))
        if effect is not None:
            saved = json.loads(effect)
            transitions = tuple(map(Transition.from_row, saved["transitions"]))
            kind = FileChange if saved.get("counted", True) else UncountedChange
            change = kind(write.path, *saved["touch"])
            write = replace(write, change=change, transitions=transitions)
        writes.append(write)
    return writes


def log_restore(store: Database, run_id: int, restore: PendingRestore) -> None:
    steps = json.dumps([step.to_json() for step in restore.steps])
    renames = json.dumps([[*map(path_to_json, each[:2]), each.inode] for each in restore.renames])
    row = {"run_id": run_id, "reason": restore.reason, "steps": steps, "renames": renames}
    store.insert("pending_restores", row)


def commit_restore(store: Database, run_id: int, done: Sequence[Transition]) -> int:
    """Record the steps that took place, remove the restore from the journal, and give the tick."""
    with store.transaction():
        store.query("DELETE FROM pending_restores WHERE run_id = ?", [run_id])
        return _add_own_transitions(store, run_id, done)


def pending_restore(store: Database, run_id: int) -> PendingRestore | None:
    for reason, steps, renames in store.query(
        "SELECT reason, steps, renames FROM pending_restores WHERE run_id = ?", [run_id]
    ):
        return PendingRestore(
            reason,
            [Transition.from_row(step) for step in json.loads(steps)],
            [Rename._make([*map(load_path, each[:2]), each[2]]) for each in json.loads(renames)],
        )
    return None


def _add_own_transitions(store: Database, run_id: int, transitions: Sequence[Transition]) -> int:
    """Record changes that Stella made itself, and so saw at one instant."""
    tick = next_tick(store)
    add_transitions(store, run_id, transitions, tick, tick)
    note_changes(store, (each.path for each in transitions))
    return tick
