"""The journal: writes and restores whose intent is logged, but which are not yet committed.

After a crash, these rows say what the next process must finish or roll back.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

from stella.core.events import FileChange
from stella.core.frozen import frozen
from stella.store.database import Database, load_path, path_to_column
from stella.store.records import Transition, add_changes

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
        effect = json.dumps({"touch": touch, "transitions": transitions})
    store.query(
        "INSERT OR REPLACE INTO pending_writes"
        " (token, run_id, path, new_folders, old_inode, effect) VALUES (?, ?, ?, ?, ?, ?)",
        [write.token, write.run_id, path_to_column(write.path), write.new_folders, inode, effect],
    )


def commit_write(store: Database, write: PendingWrite) -> None:
    """Record the write's change, if it has one, and remove it from the journal."""
    with store.transaction():
        if write.change:
            add_changes(store, write.run_id, write.transitions, [write.change])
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
            change = FileChange(write.path, *saved["touch"])
            write = replace(write, change=change, transitions=transitions)
        writes.append(write)
    return writes


def log_restore(store: Database, run_id: int, reason: str, steps: Iterable[Transition]) -> None:
    saved = json.dumps([step.to_json() for step in steps])
    store.insert("pending_restores", {"run_id": run_id, "reason": reason, "steps": saved})


def commit_restore(
    store: Database, run_id: int, done: Iterable[Transition], changes: Iterable[FileChange]
) -> None:
    """Record the steps that took place, and remove the restore from the journal."""
    with store.transaction():
        add_changes(store, run_id, done, changes)
        store.query("DELETE FROM pending_restores WHERE run_id = ?", [run_id])


def pending_restore(store: Database, run_id: int) -> tuple[str, list[Transition]] | None:
    """The reason and the steps of this run's uncommitted restore, if it has one."""
    rows = store.query("SELECT reason, steps FROM pending_restores WHERE run_id = ?", [run_id])
    for reason, steps in rows:
        return reason, [Transition.from_row(step) for step in json.loads(steps)]
    return None
