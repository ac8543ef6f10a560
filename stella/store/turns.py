"""The latest turn of each session of another agent, and its tool calls that have not ended.

No process owns a turn's run, since each of the agent's hooks is a process of its own.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stella.core.events import Source
from stella.core.text import well_formed
from stella.store.database import Database, load_path, path_to_json

FORMAT_2 = (
    # `session` is the agent's own name for it. `violations` is a JSON list of sentences.
    """CREATE TABLE turns (
        session TEXT PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        violations TEXT NOT NULL DEFAULT '[]'
    ) WITHOUT ROWID""",
    # `call_id` may repeat, where an agent gives none. `paths` is a JSON list.
    """CREATE TABLE open_calls (
        id INTEGER PRIMARY KEY,
        run_id INTEGER NOT NULL REFERENCES runs,
        call_id TEXT NOT NULL,
        source TEXT NOT NULL,
        reason TEXT NOT NULL,
        paths TEXT NOT NULL,
        has_changes INTEGER NOT NULL DEFAULT 0
    )""",
)
_SELECT = """SELECT session, run_id, session_id, task, status, ended_at
    FROM turns JOIN runs ON runs.id = run_id"""
_LATEST_CALL = "id = (SELECT max(id) FROM open_calls WHERE run_id = ? AND call_id = ?)"


class TurnRow(NamedTuple):
    """A turn, with what its run's row says of it."""

    session: str
    run_id: int
    session_id: int
    task: str
    status: str
    ended_at: float | None

    @property
    def is_open(self) -> bool:
        return self.status == "running"


class AgentCall(NamedTuple):
    """A call of another agent's tool. An edit tool changes only its `paths`, and a shell any."""

    call_id: str
    source: Source
    reason: str
    paths: tuple[str, ...] = ()


def add_turn(store: Database, session: str, run_id: int) -> None:
    store.insert("turns", {"session": session, "run_id": run_id})


def remove_turn(store: Database, turn: TurnRow) -> None:
    with store.transaction():
        store.query("DELETE FROM turns WHERE session = ?", [turn.session])
        store.query("DELETE FROM open_calls WHERE run_id = ?", [turn.run_id])


def find_turn(store: Database, session: str) -> TurnRow | None:
    return next(map(TurnRow._make, store.query(f"{_SELECT} WHERE session = ?", [session])), None)


def all_turns(store: Database) -> list[TurnRow]:
    return [*map(TurnRow._make, store.query(f"{_SELECT} ORDER BY run_id"))]


def runs_with_processes(store: Database) -> list[int]:
    """The unfinished runs that are not turns, and so have ended if their process has."""
    sql = "SELECT id FROM runs WHERE status = 'running' AND id NOT IN (SELECT run_id FROM turns)"
    return [run_id for (run_id,) in store.query(sql)]


def violations_of(store: Database, run_id: int) -> list[str]:
    rows = store.query("SELECT violations FROM turns WHERE run_id = ?", [run_id])
    return [str(each) for (saved,) in rows for each in json.loads(saved)]


def add_violations(store: Database, run_id: int, details: Sequence[str], most: int) -> None:
    """Keep the turn's first `most`."""
    if details:
        with store.transaction():
            kept = [*dict.fromkeys([*violations_of(store, run_id), *details])][:most]
            sql = "UPDATE turns SET violations = ? WHERE run_id = ?"
            store.query(sql, [json.dumps(kept), run_id])


def open_calls(store: Database, run_id: int) -> list[AgentCall]:
    """The latest comes first."""
    sql = "SELECT call_id, source, reason, paths FROM open_calls WHERE run_id = ? ORDER BY id DESC"
    return [
        AgentCall(call_id, source, reason, tuple(map(load_path, json.loads(paths))))
        for call_id, source, reason, paths in store.query(sql, [run_id])
    ]


def add_call(store: Database, run_id: int, call: AgentCall) -> None:
    paths = json.dumps([*map(path_to_json, call.paths)])
    row = {"call_id": call.call_id, "source": call.source, "reason": well_formed(call.reason)}
    store.insert("open_calls", {**row, "run_id": run_id, "paths": paths})


def mark_has_changes(store: Database, run_id: int, call_ids: Iterable[str]) -> None:
    for each in call_ids:
        store.query(f"UPDATE open_calls SET has_changes = 1 WHERE {_LATEST_CALL}", [run_id, each])


def calls_with_changes(store: Database, run_id: int) -> list[str]:
    """The open calls to which a change has been attributed."""
    sql = "SELECT call_id FROM open_calls WHERE run_id = ? AND has_changes"
    return [call_id for (call_id,) in store.query(sql, [run_id])]


def remove_call(store: Database, run_id: int, call_id: str) -> None:
    store.query(f"DELETE FROM open_calls WHERE {_LATEST_CALL}", [run_id, call_id])


def remove_calls(store: Database, run_id: int, but: str | None) -> None:
    store.query("DELETE FROM open_calls WHERE run_id = ? AND call_id IS NOT ?", [run_id, but])
