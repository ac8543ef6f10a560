"""Sessions, their runs, what each run was denied, and which runs are undone."""

import time
from collections.abc import Sequence

from stella.core.frozen import frozen
from stella.core.report import Denial
from stella.core.text import well_formed
from stella.store.database import Database
from stella.store.records import IS_NET_CHANGE, join_pending_touches

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    # Times are seconds since 1970.
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        started_at REAL NOT NULL
    )""",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        session_id INTEGER NOT NULL REFERENCES sessions,
        kind TEXT NOT NULL,
        task TEXT NOT NULL,
        model TEXT,
        status TEXT NOT NULL DEFAULT 'running',
        reason TEXT,
        cost_usd REAL,
        started_at REAL NOT NULL,
        ended_at REAL
    )""",
    "CREATE INDEX unfinished_runs ON runs (id) WHERE status = 'running'",
    """CREATE TABLE denials (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        call TEXT NOT NULL,
        address TEXT,
        program TEXT
    )""",
    "CREATE INDEX denials_by_run ON denials (run_id)",
    # An undo is in force from when it is complete until it is itself undone.
    """CREATE TABLE undos (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        undone_run_id INTEGER NOT NULL REFERENCES runs,
        is_in_force INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX undos_by_undone_run ON undos (undone_run_id)",
)
FORMAT_2 = ("ALTER TABLE denials ADD COLUMN name TEXT",)
_LARGEST_ID = (1 << 63) - 1


@frozen
class RunRow:
    """A run in brief. `files` counts the paths that it changed, so reads are left out."""

    run_id: int
    started_at: float
    status: str
    task: str
    files: int
    lines_added: int
    lines_removed: int
    cost_usd: float | None


def start_session(store: Database) -> int:
    return store.insert("sessions", {"started_at": time.time()})


def start_run(store: Database, session_id: int, kind: str, task: str, model: str | None) -> int:
    row = {"session_id": session_id, "kind": kind, "task": _text(task), "model": _text(model)}
    return store.insert("runs", {**row, "started_at": time.time()})


def end_run(
    store: Database, run_id: int, status: str, reason: str | None, cost: float | None
) -> None:
    join_pending_touches(store, run_id)
    store.query(
        "UPDATE runs SET status = ?, reason = ?, cost_usd = ?, ended_at = ?"
        " WHERE id = ? AND status = 'running'",
        [status, _text(reason), cost, time.time(), run_id],
    )


def unfinished_runs(store: Database) -> list[int]:
    return [run_id for (run_id,) in store.query("SELECT id FROM runs WHERE status = 'running'")]


def find_run(store: Database, run_id: int | None) -> int | None:
    """`run_id` if there is such a run. With no id, the latest run's."""
    low, high = (0, _LARGEST_ID) if run_id is None else (min(run_id, _LARGEST_ID),) * 2
    [(found,)] = store.query("SELECT max(id) FROM runs WHERE id BETWEEN ? AND ?", [low, high])
    return None if found is None else int(found)


def recent_runs(store: Database, limit: int) -> list[RunRow]:
    rows = store.query(
        """WITH recent AS (SELECT * FROM runs ORDER BY id DESC LIMIT ?),
        changed AS (
            SELECT run_id, path, lines_added, lines_removed FROM files_touched
                WHERE crud != 'R' AND run_id IN (SELECT id FROM recent)
            UNION ALL
            SELECT run_id, path, lines_added, lines_removed FROM shell_changes
                WHERE run_id IN (SELECT id FROM recent)
        )
        SELECT id, started_at, status, task, count(DISTINCT path),
            coalesce(sum(lines_added), 0), coalesce(sum(lines_removed), 0), cost_usd
        FROM recent LEFT JOIN changed ON run_id = id GROUP BY id ORDER BY id DESC""",
        [min(limit, _LARGEST_ID)],
    )
    return [RunRow(*row) for row in rows]


def task_of(store: Database, run_id: int) -> str:
    [(task,)] = store.query("SELECT task FROM runs WHERE id = ?", [run_id])
    return str(task)


def recent_tasks(store: Database, limit: int) -> tuple[str, ...]:
    """Each task once, with the latest last."""
    rows = store.query(
        "SELECT task FROM runs WHERE kind = 'run' GROUP BY task ORDER BY max(id) DESC LIMIT ?",
        [limit],
    )
    return tuple(str(task) for (task,) in reversed(rows))


def add_denials(store: Database, run_id: int, denials: Sequence[Denial]) -> None:
    if denials:
        store.execute_many(
            "INSERT INTO denials (run_id, call, address, program, name) VALUES (?, ?, ?, ?, ?)",
            [(run_id, x.call, *map(_text, (x.address, x.program, x.name))) for x in denials],
        )


def _text(text: str | None) -> str | None:
    return text and well_formed(text)


def add_undo(store: Database, run_id: int, undone_run_id: int) -> None:
    store.insert("undos", {"run_id": run_id, "undone_run_id": undone_run_id})


def put_undo_in_force(store: Database, run_id: int) -> None:
    """Note that this run's restore is complete. It does nothing unless the run is an undo."""
    # Undoing an undo puts it out of force, which puts the one that it undid back in, and so on.
    in_force = True
    while (undone := undone_run(store, run_id)) is not None and undone < run_id:
        store.query("UPDATE undos SET is_in_force = ? WHERE run_id = ?", [in_force, run_id])
        run_id, in_force = undone, not in_force


def undone_run(store: Database, run_id: int) -> int | None:
    """The run that this one undoes, if it is an undo."""
    rows = store.query("SELECT undone_run_id FROM undos WHERE run_id = ?", [run_id])
    return int(rows[0][0]) if rows else None


def is_undo_in_force(store: Database, run_id: int) -> bool:
    return bool(store.query("SELECT 1 FROM undos WHERE run_id = ? AND is_in_force", [run_id]))


def undone_by(store: Database, run_id: int) -> int | None:
    """The undo in force that has taken this run back, if there is one."""
    sql = "SELECT max(run_id) FROM undos WHERE undone_run_id = ? AND is_in_force"
    [(undo,)] = store.query(sql, [run_id])
    return None if undo is None else int(undo)


def latest_undoable(store: Database) -> int | None:
    rows = store.query(
        f"""SELECT run_id FROM transitions WHERE {IS_NET_CHANGE}
            AND run_id NOT IN (SELECT run_id FROM undos)
            AND run_id NOT IN (SELECT undone_run_id FROM undos WHERE is_in_force)
        ORDER BY run_id DESC LIMIT 1"""
    )
    return int(rows[0][0]) if rows else None
