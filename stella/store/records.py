"""The ledger's rows: each touch of a path, and what the path held before and after the run."""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, TypeAlias

from stella.core.events import FileChange, Source
from stella.core.summary import FileRecord, Touch
from stella.core.text import well_formed
from stella.store.connection import Store, stored_path

DIFFERS = "(old_mode IS NOT new_mode OR old_digest IS NOT new_digest)"
_TABLES: dict[Source, str] = {"file_tool": "files_touched", "shell": "shell_changes"}
# A file came from an unwatched place, or someone else changed it between two of the run's changes.
OutsideWork: TypeAlias = Literal["moved_in", "edited"]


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

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> "Transition":
        return cls(row["path"], *(row[side] and State(**row[side]) for side in ("old", "new")))

    @property
    def keeps_content(self) -> bool:
        """Whether a file or link differs in nothing but its mode."""
        old, new = self.old, self.new
        if old is None or new is None or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
            return False
        return old.digest is not None and old.digest == new.digest


def add_changes(
    store: Store, run_id: int, transitions: Iterable[Transition], changes: Iterable[FileChange]
) -> None:
    with store.transaction():
        for change in changes:
            add_touch(store, run_id, change)
        for transition in transitions:
            add_transition(store, run_id, transition)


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
    if (earlier := load_transition(store, run_id, transition.path)) and earlier.new != old:
        note_outside_work(store, run_id, transition.path, "edited")
    store.query(
        """INSERT INTO transitions (run_id, path, old_mode, old_digest, new_mode, new_digest)
            VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (run_id, path) DO UPDATE SET
            new_mode = excluded.new_mode, new_digest = excluded.new_digest""",
        [run_id, path, old and old.mode, old and old.digest, new and new.mode, new and new.digest],
    )


def note_outside_work(store: Store, run_id: int, path: str, kind: OutsideWork) -> None:
    store.query(
        "INSERT OR IGNORE INTO outside_work VALUES (?, ?, ?)", [run_id, stored_path(path), kind]
    )


def outside_work(store: Store, run_id: int, kind: OutsideWork) -> set[str]:
    rows = store.query(
        "SELECT path FROM outside_work WHERE run_id = ? AND kind = ?", [run_id, kind]
    )
    return {os.fsdecode(path) for (path,) in rows}


def load_transition(store: Store, run_id: int, path: str) -> Transition | None:
    found = _load(store, "run_id = ? AND path = ?", [run_id, stored_path(path)])
    return found[0] if found else None


def load_transitions(store: Store, run_id: int, *, net: bool = True) -> list[Transition]:
    """The paths that the run changed; if `net`, only those that it did not change back."""
    return _load(store, f"run_id = ? AND {DIFFERS}" if net else "run_id = ?", [run_id])


def saved_digests_by_run(store: Store) -> Iterator[set[str]]:
    """The contents that each run's patch and undo need, the latest run first."""
    # A run that is still going may yet change a path that it has changed back.
    rows = store.query(
        f"""SELECT run_id, old_digest, new_digest FROM transitions
        WHERE {DIFFERS} OR run_id IN (SELECT id FROM runs WHERE status = 'running')
        ORDER BY run_id DESC"""
    )
    for _, group in groupby(rows, lambda row: row[0]):
        yield {digest for row in group for digest in row[1:] if digest}


def _load(store: Store, condition: str, values: list[object]) -> list[Transition]:
    rows = store.query(
        f"""SELECT path, old_mode, old_digest, new_mode, new_digest FROM transitions
        WHERE {condition} ORDER BY id""",
        values,
    )
    return [Transition(os.fsdecode(row[0]), _state(*row[1:3]), _state(*row[3:])) for row in rows]


def _state(mode: int | None, digest: str | None) -> State | None:
    return None if mode is None else State(mode, digest)
