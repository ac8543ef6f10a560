"""Sessions and their runs."""

import time
from collections.abc import Sequence

from stella.core.frozen import frozen
from stella.core.report import Denial
from stella.core.text import well_formed
from stella.store.connection import Store
from stella.store.records import join_pending_touches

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


def start_session(store: Store) -> int:
    return store.insert("INSERT INTO sessions (started_at) VALUES (?)", [time.time()])


def start_run(store: Store, session_id: int, kind: str, task: str, model: str | None) -> int:
    return store.insert(
        "INSERT INTO runs (session_id, kind, task, model, started_at) VALUES (?, ?, ?, ?, ?)",
        [session_id, kind, well_formed(task), model and well_formed(model), time.time()],
    )


def end_run(store: Store, run_id: int, status: str, reason: str | None, cost: float | None) -> None:
    join_pending_touches(store, run_id)
    store.query(
        "UPDATE runs SET status = ?, reason = ?, cost_usd = ?, ended_at = ?"
        " WHERE id = ? AND status = 'running'",
        [status, reason and well_formed(reason), cost, time.time(), run_id],
    )


def unfinished_runs(store: Store) -> list[int]:
    return [run_id for (run_id,) in store.query("SELECT id FROM runs WHERE status = 'running'")]


def find_run(store: Store, run_id: int | None) -> int | None:
    """The id if there is such a run; with no id, the latest run's."""
    low, high = (0, _LARGEST_ID) if run_id is None else (min(run_id, _LARGEST_ID),) * 2
    [(found,)] = store.query("SELECT max(id) FROM runs WHERE id BETWEEN ? AND ?", [low, high])
    return None if found is None else int(found)


def recent_runs(store: Store, limit: int) -> list[RunRow]:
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


def recent_tasks(store: Store, limit: int) -> tuple[str, ...]:
    """Each task once, with the latest last."""
    rows = store.query(
        "SELECT task FROM runs WHERE kind = 'run' GROUP BY task ORDER BY max(id) DESC LIMIT ?",
        [limit],
    )
    return tuple(str(task) for (task,) in reversed(rows))


def add_denials(store: Store, run_id: int, denials: Sequence[Denial]) -> None:
    if denials:
        store.execute_many(
            "INSERT INTO denials (run_id, call, address, program) VALUES (?, ?, ?, ?)",
            [(run_id, each.call, _text(each.address), _text(each.program)) for each in denials],
        )


def _text(name: str | None) -> str | None:
    return name and well_formed(name)
