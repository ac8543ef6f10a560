"""Writes that have been announced but not yet recorded, so that a crash can be cleared up."""

import json
import os
from dataclasses import asdict, dataclass

from stella.core.events import FileChange
from stella.store.connection import Store, stored_path
from stella.store.records import Transition, add_changes


@dataclass(frozen=True)
class Effect:
    """What to record if the write takes place."""

    change: FileChange
    transitions: tuple[Transition, ...]


@dataclass(frozen=True)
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
    effect = write.effect and json.dumps(asdict(write.effect))
    store.query(
        "INSERT OR REPLACE INTO pending_writes VALUES (?, ?, ?, ?, ?, ?)",
        [write.token, write.run_id, stored_path(write.path), write.new_folders, inode, effect],
    )


def conclude(store: Store, write: PendingWrite, *, happened: bool) -> None:
    with store.transaction():
        if happened and write.effect:
            add_changes(store, write.run_id, write.effect.transitions, [write.effect.change])
        store.query("DELETE FROM pending_writes WHERE token = ?", [write.token])


def pending_writes(store: Store) -> list[PendingWrite]:
    return [
        PendingWrite(
            token, run_id, os.fsdecode(path), folders, inode and int(inode), _effect(effect)
        )
        for token, run_id, path, folders, inode, effect in store.query(
            "SELECT token, run_id, path, new_folders, old_inode, effect FROM pending_writes"
        )
    ]


def _effect(text: str | None) -> Effect | None:
    if text is None:
        return None
    saved = json.loads(text)
    transitions = map(Transition.from_json, saved["transitions"])
    return Effect(FileChange(**saved["change"]), tuple(transitions))
