"""Each `bash` call, kept for the foundry to read at the end of the turn."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from stella.core.text import well_formed
from stella.store.database import Database

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    # `shape` is null until the foundry has read the command, and empty if it has no shape.
    """CREATE TABLE bash_calls (
        id INTEGER PRIMARY KEY,
        session_id INTEGER NOT NULL REFERENCES sessions,
        command TEXT NOT NULL,
        ok INTEGER NOT NULL,
        duration_ms REAL NOT NULL,
        shape TEXT,
        arguments TEXT
    )""",
    "CREATE INDEX calls_by_shape ON bash_calls (shape, id, session_id, ok, arguments)",
    """CREATE TABLE bash_sessions (
        session_id INTEGER PRIMARY KEY REFERENCES sessions,
        first_call INTEGER NOT NULL,
        last_call INTEGER NOT NULL
    )""",
    "CREATE INDEX recent_bash_sessions ON bash_sessions (last_call)",
    """CREATE TRIGGER note_bash_session AFTER INSERT ON bash_calls BEGIN
        INSERT INTO bash_sessions VALUES (new.session_id, new.id, new.id)
            ON CONFLICT (session_id) DO UPDATE SET last_call = new.id;
    END""",
    # A gap for which a tool has been attempted. `tool` is null if authoring failed, for `reason`.
    """CREATE TABLE drafts (
        gap_id TEXT PRIMARY KEY,
        tool TEXT,
        reason TEXT,
        after_call INTEGER NOT NULL
    ) WITHOUT ROWID""",
)
# `timeout_ms` is null unless the call named one.
FORMAT_2 = ("ALTER TABLE bash_calls ADD COLUMN timeout_ms INTEGER",)
# A longer command is a program, and nobody repeats one with other arguments.
MAX_COMMAND_CHARACTERS = 4096
_IN_WINDOW = "id >= ? AND session_id IN (SELECT value FROM json_each(?))"
_LATEST = f"FROM bash_calls WHERE shape = ? AND {_IN_WINDOW} ORDER BY id DESC LIMIT ?"


def add_bash_call(
    store: Database,
    run_id: int,
    command: str,
    ok: bool,
    duration_ms: float,
    timeout_ms: int | None = None,
) -> None:
    is_kept = len(command) <= MAX_COMMAND_CHARACTERS and well_formed(command) == command
    store.query(
        "INSERT INTO bash_calls (session_id, command, ok, duration_ms, timeout_ms, shape)"
        " SELECT session_id, ?, ?, ?, ?, ? FROM runs WHERE id = ?",
        [command if is_kept else "", ok, duration_ms, timeout_ms, None if is_kept else "", run_id],
    )


def unread_calls(store: Database, run_id: int) -> list[tuple[int, str]]:
    """The calls with no shape yet, except other live sessions', which read their own."""
    return store.query(
        """SELECT id, command FROM bash_calls WHERE shape IS NULL AND session_id NOT IN (
            SELECT session_id FROM runs WHERE status = 'running' AND id != ?
        )""",
        [run_id],
    )


# Named tuples load several times faster than dataclasses, and most turns load this module.
class Window(NamedTuple):
    """The calls that detection looks at: of each shape, the latest `depth` in these sessions."""

    first_call: int
    sessions: str
    depth: int

    def after(self, call: int) -> "Window":
        return self._replace(first_call=max(self.first_call, call + 1))


class Tally(NamedTuple):
    """Counts over the calls of one shape."""

    occurrences: int
    distinct_arguments: int
    successes: int


class BashCall(NamedTuple):
    """One call, with the values that fill its shape's parameters."""

    command: str
    ok: bool
    duration_ms: float
    arguments: tuple[str, ...]
    timeout_ms: int | None = None


class DraftRow(NamedTuple):
    """An attempt to write a tool for a gap. `after_call` was then the latest call's id."""

    tool: str | None
    reason: str | None
    after_call: int


def save_shapes(store: Database, shapes: Iterable[tuple[int, str, tuple[str, ...]]]) -> None:
    store.execute_many(
        "UPDATE bash_calls SET shape = ?, arguments = ? WHERE id = ?",
        [(shape, json.dumps(arguments), call) for call, shape, arguments in shapes],
    )


def recent_window(store: Database, sessions: int, depth: int, run_id: int | None = None) -> Window:
    """The latest sessions with calls, or all for -1. The given run's is always one of them."""
    select = "SELECT session_id, first_call FROM bash_sessions"
    own = store.query(
        f"{select} WHERE session_id = (SELECT session_id FROM runs WHERE id = ?)", [run_id]
    )
    latest = store.query(f"{select} ORDER BY last_call DESC LIMIT ?", [sessions])
    rows = list(dict.fromkeys([*own, *latest]))[: None if sessions < 0 else sessions]
    first_call = min((first for _, first in rows), default=0)
    return Window(first_call, json.dumps([session for session, _ in rows]), depth)


def tally(store: Database, shape: str, window: Window) -> Tally:
    [row] = store.query(
        "SELECT count(*), count(DISTINCT arguments), coalesce(sum(ok), 0)"
        f" FROM (SELECT arguments, ok {_LATEST})",
        [shape, window.first_call, window.sessions, window.depth],
    )
    return Tally(*row)


def calls_of(store: Database, shape: str, window: Window) -> list[BashCall]:
    """The calls of one shape, the latest first."""
    rows = store.query(
        f"SELECT command, ok, duration_ms, arguments, timeout_ms {_LATEST}",
        [shape, window.first_call, window.sessions, window.depth],
    )
    return [
        BashCall(command, bool(ok), duration_ms, tuple(json.loads(arguments)), timeout_ms)
        for command, ok, duration_ms, arguments, timeout_ms in rows
    ]


def repeated_shapes(store: Database, window: Window) -> list[str]:
    """The shapes that occur more than once, the most used first."""
    rows = store.query(
        f"SELECT shape FROM bash_calls WHERE shape > '' AND {_IN_WINDOW}"
        " GROUP BY shape HAVING count(*) > 1 ORDER BY count(*) DESC, max(id) DESC",
        [window.first_call, window.sessions],
    )
    return [shape for (shape,) in rows]


def save_draft(store: Database, gap_id: str, tool: str | None, reason: str | None = None) -> None:
    store.query(
        "INSERT OR REPLACE INTO drafts SELECT ?, ?, ?, coalesce(max(id), 0) FROM bash_calls",
        [gap_id, tool, reason and well_formed(reason)],
    )


def drafts(store: Database) -> dict[str, DraftRow]:
    rows = store.query("SELECT gap_id, tool, reason, after_call FROM drafts")
    return {gap_id: DraftRow(*rest) for gap_id, *rest in rows}
