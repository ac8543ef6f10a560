"""The ledger's rows: each touch of a path, and what the path held before and after the run."""

import json
import os
from dataclasses import dataclass

from stella.core.events import FileChange, Source
from stella.core.summary import FileRecord, Touch
from stella.core.text import well_formed
from stella.store.connection import Store, stored_path

_TABLES: dict[Source, str] = {"file_tool": "files_touched", "shell": "shell_changes"}


@dataclass(frozen=True)
class State:
    """What is at a path: `st_mode`, and the digest of a file's bytes or of a link's target."""

    mode: int
    digest: str | None = None


@dataclass(frozen=True)
class Transition:
    """None stands for nothing at the path."""

    path: str
    old: State | None
    new: State | None


def add_touch(store: Store, run_id: int, change: FileChange) -> None:
    added, removed = change.lines_added, change.lines_removed
    touch = Touch(change.event, well_formed(change.reason), added, removed)
    store.query(
        f"""INSERT INTO {_TABLES[change.source]}
            (run_id, path, crud, lines_added, lines_removed, events) VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (run_id, path) DO UPDATE SET
            crud = CASE WHEN instr(crud, excluded.crud) THEN crud ELSE crud || excluded.crud END,
            lines_added = lines_added + excluded.lines_added,
            lines_removed = lines_removed + excluded.lines_removed,
            events = rtrim(events, ']') || ', ' || ltrim(excluded.events, '[')""",
        [run_id, stored_path(change.path), change.event, added, removed, json.dumps([vars(touch)])],
    )


def load_records(store: Store, run_id: int, source: Source) -> tuple[FileRecord, ...]:
    rows = store.query(
        f"SELECT path, events FROM {_TABLES[source]} WHERE run_id = ? ORDER BY id", [run_id]
    )
    return tuple(
        FileRecord.of(os.fsdecode(path), (Touch(**touch) for touch in json.loads(events)))
        for path, events in rows
    )


def add_transition(store: Store, run_id: int, transition: Transition) -> None:
    """A run keeps a path's first old state and its last new one."""
    path, old, new = stored_path(transition.path), transition.old, transition.new
    store.query(
        """INSERT INTO transitions (run_id, path, old_mode, old_digest, new_mode, new_digest)
            VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (run_id, path) DO UPDATE SET
            new_mode = excluded.new_mode, new_digest = excluded.new_digest""",
        [run_id, path, old and old.mode, old and old.digest, new and new.mode, new and new.digest],
    )


def has_transition(store: Store, run_id: int, path: str) -> bool:
    sql = "SELECT 1 FROM transitions WHERE run_id = ? AND path = ?"
    return bool(store.query(sql, [run_id, stored_path(path)]))


def load_transitions(store: Store, run_id: int) -> list[Transition]:
    """The paths that the run left different from how it found them."""
    rows = store.query(
        """SELECT path, old_mode, old_digest, new_mode, new_digest FROM transitions
        WHERE run_id = ? AND (old_mode IS NOT new_mode OR old_digest IS NOT new_digest)
        ORDER BY id""",
        [run_id],
    )
    return [Transition(os.fsdecode(row[0]), _state(*row[1:3]), _state(*row[3:])) for row in rows]


def _state(mode: int | None, digest: str | None) -> State | None:
    return None if mode is None else State(mode, digest)
