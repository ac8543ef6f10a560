"""Sessions, their runs, what each run was denied, and what is uncertain about it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap

from stella.core.frozen import frozen
from stella.core.report import Denial
from stella.core.text import well_formed
from stella.store.database import Database
from stella.store.records import IS_UNCOUNTED, join_pending_touches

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
)
FORMAT_2 = (
    "ALTER TABLE denials ADD COLUMN name TEXT",
    "ALTER TABLE runs ADD COLUMN is_recovered INTEGER NOT NULL DEFAULT 0",
    # Two runs that were in progress at one time have a row each.
    """CREATE TABLE overlaps (
        run_id INTEGER NOT NULL REFERENCES runs,
        other_id INTEGER NOT NULL REFERENCES runs,
        PRIMARY KEY (run_id, other_id)
    ) WITHOUT ROWID""",
    # What a run did or may have done, beyond what its records hold and an undo can take back.
    """CREATE TABLE caveats (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        text TEXT NOT NULL,
        UNIQUE (run_id, text)
    )""",
)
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
    counted: bool


RECOVERED = "the end of a call was not seen, so its changes may hold later edits, such as yours"


@frozen
class RunDoubts:
    """The ways in which a run's records may differ from what it did."""

    # Its process died in a command, or another agent's call sent no end.
    recovered: bool = False
    overlapped: tuple[int, ...] = ()
    caveats: tuple[str, ...] = ()


def start_session(store: Database) -> int:
    return store.insert("sessions", {"started_at": time.time()})


def start_run(store: Database, session_id: int, kind: str, task: str, model: str | None) -> int:
    row = {"session_id": session_id, "kind": kind, "task": _text(task), "model": _text(model)}
    with store.transaction():
        others = unfinished_runs(store)
        run_id = store.insert("runs", {**row, "started_at": time.time()})
        pairs = [pair for other in others for pair in ((run_id, other), (other, run_id))]
        store.execute_many("INSERT INTO overlaps VALUES (?, ?)", pairs)
    return run_id


def end_run(
    store: Database, run_id: int, status: str, reason: str | None, cost: float | None
) -> None:
    join_pending_touches(store, run_id)
    store.query(
        "UPDATE runs SET status = ?, reason = ?, cost_usd = ?, ended_at = ?"
        " WHERE id = ? AND status = 'running'",
        [status, _text(reason), cost, time.time(), run_id],
    )


def add_cost(store: Database, run_id: int, cost: float | None) -> None:
    """For what is spent on a run after its end. An unknown cost makes the total unknown."""
    store.query("UPDATE runs SET cost_usd = round(cost_usd + ?, 9) WHERE id = ?", [cost, run_id])


def reopen_run(store: Database, run_id: int) -> None:
    """Make it as if the run had never ended, and so had overlapped each that has started since."""
    with store.transaction():
        sql = "SELECT id FROM runs WHERE id > ? OR status = 'running'"
        others = [other for (other,) in store.query(sql, [run_id]) if other != run_id]
        pairs = [pair for other in others for pair in ((run_id, other), (other, run_id))]
        store.execute_many("INSERT OR IGNORE INTO overlaps VALUES (?, ?)", pairs)
        store.query(
            "UPDATE runs SET status = 'running', reason = NULL, ended_at = NULL WHERE id = ?",
            [run_id],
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
        f"""WITH recent AS (SELECT * FROM runs ORDER BY id DESC LIMIT ?),
        changed AS (
            SELECT run_id, path, lines_added, lines_removed, events FROM files_touched
                WHERE crud != 'R' AND run_id IN (SELECT id FROM recent)
            UNION ALL
            SELECT run_id, path, lines_added, lines_removed, events FROM shell_changes
                WHERE run_id IN (SELECT id FROM recent)
        )
        SELECT id, started_at, status, task, count(DISTINCT path),
            coalesce(sum(lines_added), 0), coalesce(sum(lines_removed), 0), cost_usd,
            NOT total({IS_UNCOUNTED})
        FROM recent LEFT JOIN changed ON run_id = id GROUP BY id ORDER BY id DESC""",
        [min(limit, _LARGEST_ID)],
    )
    return [replace(run, counted=bool(run.counted)) for run in starmap(RunRow, rows)]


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


def mark_recovered(store: Database, run_id: int, *, is_recovered: bool = True) -> None:
    store.query("UPDATE runs SET is_recovered = ? WHERE id = ?", [is_recovered, run_id])


def add_caveats(store: Database, run_id: int, caveats: Sequence[str]) -> None:
    if caveats:
        rows = [(run_id, _text(text)) for text in caveats]
        store.execute_many("INSERT OR IGNORE INTO caveats (run_id, text) VALUES (?, ?)", rows)


def doubts_of(store: Database, run_id: int) -> RunDoubts:
    [(is_recovered,)] = store.query("SELECT is_recovered FROM runs WHERE id = ?", [run_id])
    others = store.query("SELECT other_id FROM overlaps WHERE run_id = ? ORDER BY 1", [run_id])
    caveats = store.query("SELECT text FROM caveats WHERE run_id = ? ORDER BY id", [run_id])
    return RunDoubts(bool(is_recovered), tuple(x for (x,) in others), tuple(x for (x,) in caveats))


def later_caveats(store: Database, run_id: int) -> list[tuple[int, str]]:
    """The caveats of the later runs that recorded no change, and that an undo so passes over."""
    return store.query(
        """SELECT run_id, text FROM caveats c WHERE run_id > ?
            AND NOT EXISTS (SELECT 1 FROM transitions WHERE run_id = c.run_id) ORDER BY id""",
        [run_id],
    )


def _text(text: str | None) -> str | None:
    return text and well_formed(text)
