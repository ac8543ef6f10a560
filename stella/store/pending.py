"""Writes that have been announced but not yet recorded, so that a crash can be cleared up."""

import json

from stella.core.events import FileChange
from stella.core.frozen import frozen
from stella.store.connection import Store
from stella.store.paths import loaded_path, stored_path
from stella.store.records import Transition, add_changes


@frozen
class Effect:
    """What to record if the write takes place."""

    change: FileChange
    transitions: tuple[Transition, ...]


@frozen
class PendingWrite:
    token: str
    run_id: int
    path: str
    # How many of the folders above the path the write makes.
    new_folders: int
    old_inode: int | None
    # None until the new content is whole and only the rename is left.
    effect: Effect | None = None


def announce(store: Store, write: PendingWrite) -> None:
    # An inode number can overflow SQLite's signed integers.
    inode = None if write.old_inode is None else str(write.old_inode)
    effect = write.effect and _to_json(write.effect)
    store.query(
        "INSERT OR REPLACE INTO pending_writes"
        " (token, run_id, path, new_folders, old_inode, effect) VALUES (?, ?, ?, ?, ?, ?)",
        [write.token, write.run_id, stored_path(write.path), write.new_folders, inode, effect],
    )


def conclude(store: Store, write: PendingWrite, *, happened: bool) -> None:
    with store.transaction():
        if happened and write.effect:
            add_changes(store, write.run_id, write.effect.transitions, [write.effect.change])
        store.query("DELETE FROM pending_writes WHERE token = ?", [write.token])


def pending_writes(store: Store) -> list[PendingWrite]:
    writes = []
    for token, run_id, saved_path, folders, inode, text in store.query(
        "SELECT token, run_id, path, new_folders, old_inode, effect FROM pending_writes"
    ):
        path = loaded_path(saved_path)
        effect = None if text is None else _from_json(path, text)
        writes.append(PendingWrite(token, run_id, path, folders, inode and int(inode), effect))
    return writes


def _to_json(effect: Effect) -> str:
    """Spelled out, because this is part of the store's format and the classes are not."""
    change = effect.change
    touch = change.event, change.reason, change.lines_added, change.lines_removed
    return json.dumps({"touch": touch, "transitions": [t.to_json() for t in effect.transitions]})


def _from_json(path: str, text: str) -> Effect:
    saved = json.loads(text)
    transitions = map(Transition.from_json, saved["transitions"])
    return Effect(FileChange(path, *saved["touch"]), tuple(transitions))
