"""Each `bash` call, kept for the foundry to read at the end of the turn."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from stella.core.text import well_formed
from stella.store.connection import Store

# A longer command is a program, and nobody repeats one with other arguments.
MAX_COMMAND_CHARACTERS = 4096


def add_bash_call(store: Store, run_id: int, command: str, ok: bool, duration_ms: float) -> None:
    is_kept = len(command) <= MAX_COMMAND_CHARACTERS and well_formed(command) == command
    store.query(
        "INSERT INTO bash_calls (session_id, command, ok, duration_ms, shape)"
        " SELECT session_id, ?, ?, ?, ? FROM runs WHERE id = ?",
        [command if is_kept else "", ok, duration_ms, None if is_kept else "", run_id],
    )


def unread_calls(store: Store, run_id: int) -> list[tuple[int, str]]:
    """Those of this run's session, and of sessions that died. A live one reads its own."""
    return store.query(
        """SELECT id, command FROM bash_calls WHERE shape IS NULL AND session_id NOT IN (
            SELECT session_id FROM runs WHERE status = 'running' AND id != ?
        )""",
        [run_id],
    )


_IN_WINDOW = "id >= ? AND session_id IN (SELECT value FROM json_each(?))"
_LATEST = f"FROM bash_calls WHERE shape = ? AND {_IN_WINDOW} ORDER BY id DESC LIMIT ?"


# Named tuples, which load several times faster than dataclasses: most turns pay for this module.
class Window(NamedTuple):
    """The calls that detection looks at: of each shape, the latest `depth` in these sessions."""

    first_call: int
    sessions: str
    depth: int

    def after(self, call: int) -> "Window":
        return self._replace(first_call=max(self.first_call, call + 1))


class Tally(NamedTuple):
    occurrences: int
    distinct_arguments: int
    successes: int


class BashCall(NamedTuple):
    command: str
    ok: bool
    duration_ms: float
    arguments: tuple[str, ...]


class DraftRow(NamedTuple):
    gap_id: str
    tool: str | None
    reason: str | None
    after_call: int


def save_shapes(store: Store, shapes: Iterable[tuple[int, str, tuple[str, ...]]]) -> None:
    store.execute_many(
        "UPDATE bash_calls SET shape = ?, arguments = ? WHERE id = ?",
        [(shape, json.dumps(arguments), call) for call, shape, arguments in shapes],
    )


def recent_window(store: Store, sessions: int, depth: int, run_id: int | None = None) -> Window:
    """The latest sessions with calls, or all for -1. The given run's is always one of them."""
    select = "SELECT session_id, first_call FROM bash_sessions"
    own = store.query(
        f"{select} WHERE session_id = (SELECT session_id FROM runs WHERE id = ?)", [run_id]
    )
    latest = store.query(f"{select} ORDER BY last_call DESC LIMIT ?", [sessions])
    rows = list(dict.fromkeys([*own, *latest]))[: None if sessions < 0 else sessions]
    first_call = min((first for _, first in rows), default=0)
    return Window(first_call, json.dumps([session for session, _ in rows]), depth)


def tally(store: Store, shape: str, window: Window) -> Tally:
    [row] = store.query(
        "SELECT count(*), count(DISTINCT arguments), coalesce(sum(ok), 0)"
        f" FROM (SELECT arguments, ok {_LATEST})",
        [shape, window.first_call, window.sessions, window.depth],
    )
    return Tally(*row)


def calls_of(store: Store, shape: str, window: Window) -> list[BashCall]:
    """The latest first."""
    rows = store.query(
        f"SELECT command, ok, duration_ms, arguments {_LATEST}",
        [shape, window.first_call, window.sessions, window.depth],
    )
    return [
        BashCall(command, bool(ok), duration_ms, tuple(json.loads(arguments)))
        for command, ok, duration_ms, arguments in rows
    ]


def repeated_shapes(store: Store, window: Window) -> list[str]:
    """The most used first."""
    rows = store.query(
        f"SELECT shape FROM bash_calls WHERE shape > '' AND {_IN_WINDOW}"
        " GROUP BY shape HAVING count(*) > 1 ORDER BY count(*) DESC, max(id) DESC",
        [window.first_call, window.sessions],
    )
    return [shape for (shape,) in rows]


def save_draft(store: Store, gap_id: str, tool: str | None, reason: str | None = None) -> None:
    store.query(
        "INSERT OR REPLACE INTO drafts SELECT ?, ?, ?, coalesce(max(id), 0) FROM bash_calls",
        [gap_id, tool, reason and well_formed(reason)],
    )


def drafts(store: Store) -> dict[str, DraftRow]:
    rows = store.query("SELECT gap_id, tool, reason, after_call FROM drafts")
    return {row[0]: DraftRow(*row) for row in rows}
