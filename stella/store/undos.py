"""What is undone, path by path, and what is left to undo.

An undo is a run. It has a transition for every path that it dealt with, even one that it found
restored already, and those are the paths that count as undone.
"""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from stella.store.database import Database, load_path
from stella.store.transitions import COLUMNS, Transition, is_net_sql

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    # An undo is in force from when it is complete until it is itself undone.
    """CREATE TABLE undos (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        undone_run_id INTEGER NOT NULL REFERENCES runs,
        is_in_force INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX undos_by_undone_run ON undos (undone_run_id)",
)
FORMAT_2 = (
    "ALTER TABLE transitions ADD COLUMN is_undone INTEGER NOT NULL DEFAULT 0",
    """UPDATE transitions SET is_undone = 1
        WHERE run_id IN (SELECT undone_run_id FROM undos WHERE is_in_force)""",
    "CREATE INDEX transitions_in_force ON transitions (new_tick) WHERE NOT is_undone",
)
# A path that a run left as it found it still counts if an overlapping run saw it in between.
_MATTERS = f"""({is_net_sql("t")} OR EXISTS (
    SELECT 1 FROM overlaps o JOIN transitions x ON x.run_id = o.other_id AND x.path = t.path
    WHERE o.run_id = t.run_id AND {is_net_sql("x")}
))"""
_IS_LEFT = f"NOT t.is_undone AND {_MATTERS}"
_LACKS_BLOB = """t.old_digest IS NOT NULL AND t.old_digest IS NOT t.new_digest
    AND NOT EXISTS (SELECT 1 FROM chunks WHERE digest = t.old_digest AND pack IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM blobs WHERE digest = t.old_digest)"""
# Whether `stella undo` can take a run back: it can; it can finish doing so; it has; or an old
# content that it needs is not saved.
UndoState: TypeAlias = Literal["available", "partial", "done", "lost"]


class Change(NamedTuple):
    """One run's transition, with its place in time."""

    transition: Transition
    run_id: int
    old_tick: int
    new_tick: int
    is_undone: bool


def add_undo(store: Database, run_id: int, undone_run_id: int) -> None:
    store.insert("undos", {"run_id": run_id, "undone_run_id": undone_run_id})


def put_in_force(store: Database, run_id: int) -> None:
    """Note that this run's restore is complete. It does nothing unless the run is an undo."""
    # Undoing an undo puts it out of force, which puts the one that it undid back in, and so on.
    in_force, missed = True, list[int]()
    while (undone := undone_run(store, run_id)) is not None and undone < run_id:
        # Only the paths that every undo so far has dealt with. `missed` has the rows of the others,
        # which are usually none.
        dealt_with = f"""SELECT path FROM transitions
            WHERE run_id = {run_id:d} AND id NOT IN ({",".join(map(str, missed))})"""
        store.query(
            f"UPDATE transitions SET is_undone = ? WHERE run_id = ? AND path IN ({dealt_with})",
            [in_force, undone],
        )
        store.query("UPDATE undos SET is_in_force = ? WHERE run_id = ?", [in_force, run_id])
        if undone_run(store, undone) is not None:
            sql = f"SELECT id FROM transitions WHERE run_id = ? AND path NOT IN ({dealt_with})"
            missed = [row_id for (row_id,) in store.query(sql, [undone])]
        run_id, in_force = undone, not in_force


def undone_run(store: Database, run_id: int) -> int | None:
    """The run that this one undoes, if it is an undo."""
    rows = store.query("SELECT undone_run_id FROM undos WHERE run_id = ?", [run_id])
    return int(rows[0][0]) if rows else None


def is_in_force(store: Database, run_id: int) -> bool:
    return bool(store.query("SELECT 1 FROM undos WHERE run_id = ? AND is_in_force", [run_id]))


def undone_by(store: Database, run_id: int) -> int | None:
    """The latest undo in force that has taken back this run, or a part of it."""
    sql = "SELECT max(run_id) FROM undos WHERE undone_run_id = ? AND is_in_force"
    [(undo,)] = store.query(sql, [run_id])
    return None if undo is None else int(undo)


def is_left_to_undo(store: Database, run_id: int) -> bool:
    return _any(store, run_id, _IS_LEFT)


def undo_state(store: Database, run_id: int) -> UndoState | None:
    """None for a run that changed nothing."""
    is_begun = _any(store, run_id, f"t.is_undone AND {_MATTERS}")
    if not is_left_to_undo(store, run_id):
        return "done" if is_begun else None
    if _any(store, run_id, f"NOT t.is_undone AND {_LACKS_BLOB}"):
        return "lost"
    return "partial" if is_begun else "available"


def latest_undoable(store: Database, but: Collection[int] = ()) -> int | None:
    """The run, other than an undo, that made the last change which is not undone."""
    rows = store.query(
        f"""SELECT run_id FROM transitions t WHERE {_IS_LEFT}
            AND run_id NOT IN (SELECT run_id FROM undos)
            AND run_id NOT IN ({", ".join(map(str, but))})
        ORDER BY new_tick DESC LIMIT 1"""
    )
    return int(rows[0][0]) if rows else None


def changes_of_run(store: Database, run_id: int) -> list[Change]:
    return _changes(store, "run_id = ?", [run_id])


def overlapping_changes(store: Database, run_id: int) -> list[Change]:
    """All the transitions of the runs that overlapped this one."""
    return _changes(store, "run_id IN (SELECT other_id FROM overlaps WHERE run_id = ?)", [run_id])


def changed_since(store: Database, tick: int) -> dict[str, int]:
    """The paths with a change since this tick that is not undone, and the run that came last."""
    rows = store.query(
        "SELECT path, run_id FROM transitions t WHERE NOT is_undone AND new_tick > ?"
        f" AND {is_net_sql('t')} AND run_id NOT IN (SELECT run_id FROM undos) ORDER BY new_tick",
        [tick],
    )
    return {load_path(path): run_id for path, run_id in rows}


def unsaved_old_contents(store: Database, but: int) -> dict[str, str]:
    """By digest, a path whose old content another run took away, and which is not saved."""
    rows = store.query(
        f"SELECT old_digest, path FROM transitions t WHERE run_id != ? AND NOT is_undone"
        f" AND {_LACKS_BLOB}",
        [but],
    )
    return {digest: load_path(path) for digest, path in rows}


def digests_by_run(store: Database) -> Iterator[tuple[int, set[str]]]:
    """Each run with the blobs that its patch and its undo need, the latest run first."""
    # A run that is still going may yet change a path that it has changed back.
    rows = store.query(
        f"""SELECT run_id, old_digest, new_digest FROM transitions t
        WHERE {_MATTERS} OR run_id IN (SELECT id FROM runs WHERE status = 'running')
        ORDER BY run_id DESC"""
    )
    for run_id, group in groupby(rows, lambda row: row[0]):
        yield run_id, {digest for row in group for digest in row[1:] if digest}


def _any(store: Database, run_id: int, condition: str) -> bool:
    sql = f"SELECT 1 FROM transitions t WHERE run_id = ? AND {condition} LIMIT 1"
    return bool(store.query(sql, [run_id]))


def _changes(store: Database, condition: str, values: list[object]) -> list[Change]:
    rows = store.query(
        f"SELECT {COLUMNS}, run_id, old_tick, new_tick, is_undone FROM transitions"
        f" WHERE {condition}",
        values,
    )
    return [Change(Transition.from_row(row), *row[5:]) for row in rows]
