"""The ledger's records: each touch of a path, with its line counts.

A change is recorded before its lines are counted. Until then, its touch says `"counted": false`,
and names the two blobs to count.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from stella.core.events import FileChange, Source, UncountedChange
from stella.core.report import FileRecord, Touch, UncountedTouch
from stella.core.text import well_formed
from stella.store.database import Database, load_path, path_to_column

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
)
FORMAT_2 = ("CREATE INDEX pending_touches_by_record ON pending_touches (record_id)",)
_TABLES: dict[Source, str] = {"file_tool": "files_touched", "shell": "shell_changes"}
# Past this, a row would no longer fit in a page.
_IS_LONG = "length(events) > 3000"
# A reason cannot hold this, since its quotes are escaped.
IS_UNCOUNTED = """instr(events, '"counted": false')"""


class PendingCount(NamedTuple):
    """A change with what it takes to count it, unless it is. `tick` tells it from an equal one."""

    change: FileChange
    digests: Sequence[str | None]
    tick: int

    def to_json(self) -> str:
        more = {} if self.change.counted else {"digests": self.digests, "tick": self.tick}
        return _touch_json(self.change, **more)


def add_touches(store: Database, run_id: int, touches: Sequence[FileChange | PendingCount]) -> None:
    """Record touches, which all have one source."""
    rows, source = [], None
    for touch in touches:
        change = touch.change if isinstance(touch, PendingCount) else touch
        text = touch.to_json() if isinstance(touch, PendingCount) else _touch_json(change)
        counts, source = (change.lines_added, change.lines_removed), change.source
        rows.append((text, run_id, path_to_column(change.path), change.event, *counts))
    if source is None:
        return
    with store.transaction():
        sql = f"SELECT 1 FROM {_TABLES[source]} WHERE run_id = ? LIMIT 1"
        may_be_long = len(rows) == 1 or store.query(sql, [run_id])
        store.execute_many(
            f"""INSERT INTO pending_touches (run_id, source, record_id, event)
            SELECT run_id, '{source}', id, ? FROM {_TABLES[source]}
            WHERE run_id = ? AND path = ? AND {_IS_LONG}""",
            (row[:3] for row in rows if may_be_long),
        )
        store.execute_many(
            f"""INSERT INTO {_TABLES[source]}
                    (events, run_id, path, crud, lines_added, lines_removed)
                VALUES ('[' || ? || ']', ?, ?, ?, ?, ?)
            ON CONFLICT (run_id, path) DO UPDATE SET
                crud = crud || CASE WHEN instr(crud, excluded.crud) THEN '' ELSE excluded.crud END,
                lines_added = lines_added + excluded.lines_added,
                lines_removed = lines_removed + excluded.lines_removed,
                events = CASE WHEN {_IS_LONG} THEN events
                    ELSE rtrim(events, ']') || ', ' || ltrim(excluded.events, '[') END""",
            rows,
        )


def save_counts(
    store: Database, run_id: int, counts: Sequence[tuple[PendingCount, FileChange]]
) -> None:
    """Replace each pending count with its result, unless another process has done so."""
    with store.transaction():
        for source, group in groupby(counts, lambda each: each[1].source):
            rows: list[dict[str, object]] = [
                {
                    "run": run_id,
                    "path": path_to_column(change.path),
                    "old": pending.to_json(),
                    "new": _touch_json(change),
                    "added": change.lines_added,
                    "removed": change.lines_removed,
                }
                for pending, change in group
            ]
            table, is_record = _TABLES[source], "run_id = :run AND path = :path"
            store.execute_many(
                f"""UPDATE {table} SET events = replace(events, :old, :new),
                    lines_added = lines_added + :added, lines_removed = lines_removed + :removed
                WHERE {is_record} AND (instr(events, :old) OR EXISTS (
                    SELECT 1 FROM pending_touches WHERE record_id = {table}.id AND event = :old
                ))""",
                rows,
            )
            store.execute_many(
                f"""UPDATE pending_touches SET event = :new WHERE event = :old
                AND record_id = (SELECT id FROM {table} WHERE {is_record})""",
                rows,
            )


def pending_counts(store: Database, run_id: int) -> list[PendingCount]:
    """The counts that a run which has ended still lacks."""
    return [
        PendingCount(
            UncountedChange(load_path(path), touch["event"], touch["reason"], 0, 0, source),
            touch["digests"],
            touch["tick"],
        )
        for source, table in _TABLES.items()
        for path, events in store.query(
            f"SELECT path, events FROM {table} WHERE run_id = ? AND {IS_UNCOUNTED}", [run_id]
        )
        for touch in json.loads(events)
        if "digests" in touch
    ]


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


def written_paths(store: Database, run_id: int) -> set[str]:
    """The paths that a run changed by a file tool or a restore."""
    rows = store.query("SELECT path FROM files_touched WHERE run_id = ? AND crud != 'R'", [run_id])
    return {load_path(path) for (path,) in rows}


def has_shell_changes(store: Database, run_id: int) -> bool:
    return bool(store.query("SELECT 1 FROM shell_changes WHERE run_id = ? LIMIT 1", [run_id]))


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
        touches = (_load_touch(touch) for *_, events in parts for touch in json.loads(events))
        records.append(FileRecord.of(load_path(parts[0][2]), touches))
    return tuple(records)


def _touch_json(change: FileChange, **more: object) -> str:
    text = f'{_touch_start(change.event, change.reason)}, "lines_added": {change.lines_added}'
    text += f', "lines_removed": {change.lines_removed}'
    return text + ("}" if change.counted else f", {json.dumps({'counted': False, **more})[1:]}")


@lru_cache(maxsize=4)
def _touch_start(event: str, reason: str) -> str:
    """Cached, since all of a command's changes have one reason, which may be a long script."""
    return json.dumps({"event": event, "reason": well_formed(reason)})[:-1]


def _load_touch(saved: dict[str, Any]) -> Touch:
    kind = Touch if saved.get("counted", True) else UncountedTouch
    return kind(saved["event"], saved["reason"], saved["lines_added"], saved["lines_removed"])
