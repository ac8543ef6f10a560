"""The journal: writes and restores whose intent is logged, but which are not yet committed.

After a crash, these rows say what the next process must finish or roll back.
"""

import json
from collections.abc import Iterable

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
class WriteEffect:
    """What to record if a write takes place."""

    change: FileChange
    transitions: tuple[Transition, ...]


@frozen
class PendingWrite:
    """The intent to replace or remove one file. `token` also names its temp file."""

    token: str
    run_id: int
    path: str
    # How many of the folders above the path the write creates.
    new_folders: int
    old_inode: int | None
    # None until the temp file is complete and only the rename is left.
    effect: WriteEffect | None = None


def log_write(store: Database, write: PendingWrite) -> None:
    # An inode number can overflow SQLite's signed integers.
    inode = None if write.old_inode is None else str(write.old_inode)
    effect = write.effect and _to_json(write.effect)
    store.query(
        "INSERT OR REPLACE INTO pending_writes"
        " (token, run_id, path, new_folders, old_inode, effect) VALUES (?, ?, ?, ?, ?, ?)",
        [write.token, write.run_id, path_to_column(write.path), write.new_folders, inode, effect],
    )


def commit_write(store: Database, write: PendingWrite) -> None:
    """Record the write's effect, if it has one, and remove it from the journal."""
    with store.transaction():
        if write.effect:
            add_changes(store, write.run_id, write.effect.transitions, [write.effect.change])
        store.query("DELETE FROM pending_writes WHERE token = ?", [write.token])


def pending_writes(store: Database) -> list[PendingWrite]:
    writes = []
    for token, run_id, saved_path, folders, inode, text in store.query(
        "SELECT token, run_id, path, new_folders, old_inode, effect FROM pending_writes"
    ):
        path = load_path(saved_path)
        effect = None if text is None else _from_json(path, text)
        writes.append(PendingWrite(token, run_id, path, folders, inode and int(inode), effect))
    return writes


def _to_json(effect: WriteEffect) -> str:
    # Field by field, because this is part of the store's format and the classes are not.
    change = effect.change
    touch = change.event, change.reason, change.lines_added, change.lines_removed
    return json.dumps({"touch": touch, "transitions": [t.to_json() for t in effect.transitions]})


def _from_json(path: str, text: str) -> WriteEffect:
    saved = json.loads(text)
    transitions = map(Transition.from_json, saved["transitions"])
    return WriteEffect(FileChange(path, *saved["touch"]), tuple(transitions))


def log_restore(store: Database, run_id: int, reason: str, steps: Iterable[Transition]) -> None:
    store.query(
        "INSERT INTO pending_restores (run_id, reason, steps) VALUES (?, ?, ?)",
        [run_id, reason, json.dumps([step.to_json() for step in steps])],
    )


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
        return reason, [Transition.from_json(step) for step in json.loads(steps)]
    return None
