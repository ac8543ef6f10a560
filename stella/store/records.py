"""The ledger's rows: each touch of a path, and what the path held before and after the run."""

import json
import stat
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, TypeAlias

from stella.core.events import Crud, FileChange, Source
from stella.core.frozen import frozen
from stella.core.report import FileRecord, Touch
from stella.core.text import well_formed
from stella.store.database import Database, load_path, path_to_column, path_to_json

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    *(
        f"""CREATE TABLE {table} (
            id INTEGER PRIMARY KEY,
            run_id INTEGER NOT NULL REFERENCES runs,
            path TEXT NOT NULL,
            crud TEXT NOT NULL,
            lines_added INTEGER NOT NULL,
            lines_removed INTEGER NOT NULL,
            events TEXT NOT NULL,
            UNIQUE (run_id, path)
        )"""
        for table in ("files_touched", "shell_changes")
    ),
    # Adding to `events` rewrites it whole. So once that is long, a live run's further entries wait
    # here, and join it when the run ends. The row's other columns are always up to date.
    """CREATE TABLE pending_touches (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        source TEXT NOT NULL,
        record_id INTEGER NOT NULL,
        event TEXT NOT NULL
    )""",
    # A null mode means that nothing was at the path. A folder has a mode and no digest.
    """CREATE TABLE transitions (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        old_mode INTEGER,
        old_digest TEXT,
        new_mode INTEGER,
        new_digest TEXT,
        UNIQUE (run_id, path)
    )""",
    # Paths that a run changed, but that also hold work that it did not do.
    """CREATE TABLE outside_work (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        kind TEXT NOT NULL,
        UNIQUE (run_id, path, kind)
    )""",
)
IS_NET_CHANGE = "(old_mode IS NOT new_mode OR old_digest IS NOT new_digest)"
_TABLES: dict[Source, str] = {"file_tool": "files_touched", "shell": "shell_changes"}
# Past this, a row would no longer fit in a page.
_IS_LONG = "length(events) > 3000"
# A file came from an unwatched place, or someone else changed it between two of the run's changes.
OutsideWork: TypeAlias = Literal["moved_in", "edited"]


@frozen
class FileState:
    """What is at a path: `st_mode`, and the digest of a file's bytes or of a link's target."""

    mode: int
    digest: str | None = None


@frozen
class Transition:
    """A path's state before and after a change. None means that nothing was there."""

    path: str
    old: FileState | None
    new: FileState | None

    def to_json(self) -> list[object]:
        """The columns of `transitions`, for a restore or a write that is not yet recorded."""
        return [path_to_json(self.path), *_columns(self.old), *_columns(self.new)]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Transition":
        return cls(load_path(row[0]), _state(*row[1:3]), _state(*row[3:]))

    def reversed(self) -> "Transition":
        return Transition(self.path, self.new, self.old)

    @property
    def event(self) -> Crud | None:
        """What happened to the file or link at the path. None if neither side has one."""
        had_file, has_file = (bool(side and side.digest) for side in (self.old, self.new))
        if had_file:
            return "U" if has_file else "D"
        return "C" if has_file else None

    @property
    def keeps_content(self) -> bool:
        """Whether a file or link differs in nothing but its mode."""
        old, new = self.old, self.new
        if old is None or new is None or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
            return False
        return old.digest is not None and old.digest == new.digest


def add_changes(
    store: Database, run_id: int, transitions: Iterable[Transition], changes: Iterable[FileChange]
) -> None:
    with store.transaction():
        for change in changes:
            add_touch(store, run_id, change)
        for transition in transitions:
            _add_transition(store, run_id, transition)


def add_touch(store: Database, run_id: int, change: FileChange) -> None:
    table, path = _TABLES[change.source], path_to_column(change.path)
    added, removed = change.lines_added, change.lines_removed
    event = json.dumps(vars(Touch(change.event, well_formed(change.reason), added, removed)))
    with store.transaction():
        store.query(
            f"""INSERT INTO pending_touches (run_id, source, record_id, event)
            SELECT run_id, ?, id, ? FROM {table} WHERE run_id = ? AND path = ? AND {_IS_LONG}""",
            [change.source, event, run_id, path],
        )
        store.query(
            f"""INSERT INTO {table} (run_id, path, crud, lines_added, lines_removed, events)
                VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (run_id, path) DO UPDATE SET
                crud = crud || CASE WHEN instr(crud, excluded.crud) THEN '' ELSE excluded.crud END,
                lines_added = lines_added + excluded.lines_added,
                lines_removed = lines_removed + excluded.lines_removed,
                events = CASE WHEN {_IS_LONG} THEN events
                    ELSE rtrim(events, ']') || ', ' || ltrim(excluded.events, '[') END""",
            [run_id, path, change.event, added, removed, f"[{event}]"],
        )


def join_pending_touches(store: Database, run_id: int) -> None:
    """Append a finished run's `pending_touches` to its `events`."""
    rows = store.query(
        "SELECT source, record_id, event FROM pending_touches WHERE run_id = ?"
        " ORDER BY source, record_id, id",
        [run_id],
    )
    for (source, record_id), group in groupby(rows, lambda row: row[:2]):
        with store.transaction():
            store.query(
                f"UPDATE {_TABLES[source]} SET events = rtrim(events, ']') || ? WHERE id = ?",
                ["".join(f", {event}" for *_, event in group) + "]", record_id],
            )
            store.query(
                "DELETE FROM pending_touches WHERE source = ? AND record_id = ?",
                [source, record_id],
            )


def load_records(store: Database, run_id: int, source: Source) -> tuple[FileRecord, ...]:
    # One statement, so that a run which ends meanwhile has each touch listed once.
    rows = store.query(
        f"""SELECT id, 0, path, events FROM {_TABLES[source]} WHERE run_id = ?
        UNION ALL SELECT record_id, id, NULL, '[' || event || ']' FROM pending_touches
            WHERE run_id = ? AND source = ?
        ORDER BY 1, 2""",
        [run_id, run_id, source],
    )
    records = []
    for _, group in groupby(rows, lambda row: row[0]):
        parts = list(group)
        touches = (Touch(**touch) for *_, events in parts for touch in json.loads(events))
        records.append(FileRecord.of(load_path(parts[0][2]), touches))
    return tuple(records)


def _add_transition(store: Database, run_id: int, transition: Transition) -> None:
    """Record a change. A run keeps only a path's first old state and its last new one."""
    path, old, new = path_to_column(transition.path), transition.old, transition.new
    if (earlier := load_transition(store, run_id, transition.path)) and earlier.new != old:
        add_outside_work(store, run_id, transition.path, "edited")
    store.query(
        """INSERT INTO transitions (run_id, path, old_mode, old_digest, new_mode, new_digest)
            VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (run_id, path) DO UPDATE SET
            new_mode = excluded.new_mode, new_digest = excluded.new_digest""",
        [run_id, path, *_columns(old), *_columns(new)],
    )


def add_outside_work(store: Database, run_id: int, path: str, kind: OutsideWork) -> None:
    row = {"run_id": run_id, "path": path_to_column(path), "kind": kind}
    store.insert("outside_work", row, "IGNORE")


def outside_work(store: Database, run_id: int, kind: OutsideWork) -> set[str]:
    rows = store.query(
        "SELECT path FROM outside_work WHERE run_id = ? AND kind = ?", [run_id, kind]
    )
    return {load_path(path) for (path,) in rows}


def load_transition(store: Database, run_id: int, path: str) -> Transition | None:
    found = _load(store, "run_id = ? AND path = ?", [run_id, path_to_column(path)])
    return found[0] if found else None


def load_transitions(store: Database, run_id: int, *, net: bool = True) -> list[Transition]:
    """The paths that the run changed; if `net`, only those that it did not change back."""
    return _load(store, f"run_id = ? AND {IS_NET_CHANGE}" if net else "run_id = ?", [run_id])


def digests_by_run(store: Database) -> Iterator[set[str]]:
    """The blobs that each run's patch and undo need, the latest run first."""
    # A run that is still going may yet change a path that it has changed back.
    rows = store.query(
        f"""SELECT run_id, old_digest, new_digest FROM transitions
        WHERE {IS_NET_CHANGE} OR run_id IN (SELECT id FROM runs WHERE status = 'running')
        ORDER BY run_id DESC"""
    )
    for _, group in groupby(rows, lambda row: row[0]):
        yield {digest for row in group for digest in row[1:] if digest}


def _load(store: Database, condition: str, values: list[object]) -> list[Transition]:
    rows = store.query(
        f"""SELECT path, old_mode, old_digest, new_mode, new_digest FROM transitions
        WHERE {condition} ORDER BY id""",
        values,
    )
    return [Transition.from_row(row) for row in rows]


def _columns(state: FileState | None) -> tuple[int | None, str | None]:
    return (state.mode, state.digest) if state else (None, None)


def _state(mode: int | None, digest: str | None) -> FileState | None:
    return None if mode is None else FileState(mode, digest)
