"""What each path held before a run and after it: the rows that patches and undo are made from.

Runs can overlap, so their ids do not say which change came first. The store's clock does. It ticks
whenever a process looks at the tree or changes it, which it does only under the write lock.
"""

import stat
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from stella.core.events import Crud
from stella.store.database import Database, load_path, path_to_column, path_to_json

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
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
FORMAT_2 = (
    # When each side was seen.
    "ALTER TABLE transitions ADD COLUMN old_tick INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE transitions ADD COLUMN new_tick INTEGER NOT NULL DEFAULT 0",
    "UPDATE transitions SET old_tick = id, new_tick = id",
    # One row. `index_tick` is when the tree index was last written.
    "CREATE TABLE clock (tick INTEGER NOT NULL, index_tick INTEGER NOT NULL)",
    "INSERT INTO clock SELECT coalesce(max(id), 0), 0 FROM transitions",
    # Renamed folders that hold unwatched files, which no transition describes.
    """CREATE TABLE folder_moves (
        run_id INTEGER NOT NULL REFERENCES runs,
        old_path TEXT NOT NULL,
        new_path TEXT NOT NULL,
        inode TEXT NOT NULL,
        UNIQUE (run_id, inode)
    )""",
)
# A file came from an unwatched place, or someone else changed it between two of the run's changes.
OutsideWork: TypeAlias = Literal["moved_in", "edited"]
COLUMNS = "path, old_mode, old_digest, new_mode, new_digest"
_ABSENT = None, None


def is_net_sql(table: str) -> str:
    """The condition that a row of `transitions`, under this name, changed its path."""
    sides = (f"{table}.old_{each} IS NOT {table}.new_{each}" for each in ("mode", "digest"))
    return f"({' OR '.join(sides)})"


class FileState(NamedTuple):
    """What is at a path: `st_mode`, and the digest of a file's bytes or of a link's target."""

    mode: int
    digest: str | None = None


def is_folder(state: FileState | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


class Transition(NamedTuple):
    """A path's state before and after a change. None means that nothing was there."""

    path: str
    old: FileState | None
    new: FileState | None

    def to_json(self) -> list[object]:
        """The columns of `transitions`, for a restore or a write that is not yet recorded."""
        return [path_to_json(self.path), *(self.old or _ABSENT), *(self.new or _ABSENT)]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> "Transition":
        return cls(load_path(row[0]), _state(row[1], row[2]), _state(row[3], row[4]))

    def reversed(self) -> "Transition":
        return Transition(self.path, self.new, self.old)

    @property
    def digests(self) -> tuple[str | None, str | None]:
        return self.old.digest if self.old else None, self.new.digest if self.new else None

    @property
    def event(self) -> Crud | None:
        """What happened to the file or link at the path. None if nothing did."""
        _, old, new = self
        if old and old.digest:
            return ("U" if old != new else None) if new and new.digest else "D"
        return "C" if new and new.digest else None

    @property
    def keeps_content(self) -> bool:
        """Whether a file or link differs in nothing but its mode."""
        old, new = self.old, self.new
        if old is None or new is None or stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
            return False
        return old.digest is not None and old.digest == new.digest


class FolderMove(NamedTuple):
    """A folder that was renamed. Its inode identifies it if the same run moves it again."""

    old_path: str
    new_path: str
    inode: int


def last_tick(store: Database) -> int:
    [(tick,)] = store.query("SELECT tick FROM clock")
    return int(tick)


def next_tick(store: Database) -> int:
    with store.transaction():
        store.query("UPDATE clock SET tick = tick + 1")
        return last_tick(store)


def add_transitions(
    store: Database, run_id: int, transitions: Iterable[Transition], old_tick: int, new_tick: int
) -> None:
    """Record changes. A run keeps only a path's first old state and its last new one."""
    rows = [
        (run_id, path_to_column(each.path), *(each.old or _ABSENT), *(each.new or _ABSENT))
        for each in transitions
    ]
    with store.transaction():
        has_rows = store.query("SELECT 1 FROM transitions WHERE run_id = ? LIMIT 1", [run_id])
        # Where a file replaces a folder, a path has two. The second starts where the first ended.
        firsts = {row[1]: row[:4] for row in reversed(rows)} if has_rows else {}
        store.execute_many(
            """INSERT OR IGNORE INTO outside_work SELECT run_id, path, 'edited' FROM transitions
            WHERE run_id = ? AND path = ? AND (new_mode IS NOT ? OR new_digest IS NOT ?)""",
            firsts.values(),
        )
        store.execute_many(
            f"""INSERT INTO transitions (run_id, {COLUMNS}, old_tick, new_tick)
                VALUES (?, ?, ?, ?, ?, ?, {old_tick:d}, {new_tick:d})
            ON CONFLICT (run_id, path) DO UPDATE SET new_mode = excluded.new_mode,
                new_digest = excluded.new_digest, new_tick = excluded.new_tick""",
            rows,
        )


def load_transition(store: Database, run_id: int, path: str) -> Transition | None:
    found = _load(store, "run_id = ? AND path = ?", [run_id, path_to_column(path)])
    return found[0] if found else None


def load_transitions(store: Database, run_id: int, *, net: bool = True) -> list[Transition]:
    """The paths that the run changed; if `net`, only those that it did not change back."""
    is_wanted = is_net_sql("transitions") if net else "1"
    return _load(store, f"run_id = ? AND {is_wanted}", [run_id])


def written_since(store: Database, run_id: int, tick: int) -> dict[str, FileState | None]:
    """What the run has left at each path that it changed after a tick."""
    # Nearly always so, and the query would read all of the run's rows.
    if last_tick(store) == tick:
        return {}
    return {x.path: x.new for x in _load(store, "run_id = ? AND new_tick > ?", [run_id, tick])}


def add_moved_in(store: Database, run_id: int, paths: Iterable[str]) -> None:
    store.execute_many(
        "INSERT OR IGNORE INTO outside_work VALUES (?, ?, 'moved_in')",
        ((run_id, path_to_column(path)) for path in paths),
    )


def outside_work(store: Database, run_id: int, kind: OutsideWork) -> set[str]:
    rows = store.query(
        "SELECT path FROM outside_work WHERE run_id = ? AND kind = ?", [run_id, kind]
    )
    return {load_path(path) for (path,) in rows}


def add_folder_moves(store: Database, run_id: int, moves: Iterable[FolderMove]) -> None:
    """A folder that the run moves again keeps its first path."""
    store.execute_many(
        """INSERT INTO folder_moves VALUES (?, ?, ?, ?)
        ON CONFLICT (run_id, inode) DO UPDATE SET new_path = excluded.new_path""",
        # An inode number can overflow SQLite's signed integers.
        ((run_id, *map(path_to_column, move[:2]), str(move.inode)) for move in moves),
    )


def load_folder_moves(store: Database, run_id: int) -> list[FolderMove]:
    rows = store.query(
        "SELECT old_path, new_path, inode FROM folder_moves"
        " WHERE run_id = ? AND old_path != new_path ORDER BY new_path",
        [run_id],
    )
    return [FolderMove(load_path(old), load_path(new), int(inode)) for old, new, inode in rows]


def _load(store: Database, condition: str, values: list[object]) -> list[Transition]:
    rows = store.query(f"SELECT {COLUMNS} FROM transitions WHERE {condition} ORDER BY id", values)
    return [Transition.from_row(row) for row in rows]


def _state(mode: int | None, digest: str | None) -> FileState | None:
    return None if mode is None else FileState(mode, digest)
