"""The stored tree index, one row a folder, and each run's baseline.

A run's baseline is the index as the run last saved it, which is the tree as its next command finds
it. If the run's process dies, the next one compares the tree with that. Runs share the rows, so a
save first copies those that it replaces for every other run that has a baseline.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from stella.store.database import Database, load_path, path_to_column
from stella.store.transitions import next_tick

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    """CREATE TABLE pictured_folders (
        path TEXT PRIMARY KEY,
        fingerprint TEXT,
        outline TEXT NOT NULL,
        files BLOB NOT NULL
    )""",
)
FORMAT_2 = (
    # It is only a cache, and its digests are SHA-256.
    "DROP TABLE pictured_folders",
    """CREATE TABLE indexed_folders (
        path TEXT PRIMARY KEY,
        fingerprint TEXT,
        outline TEXT NOT NULL,
        files BLOB NOT NULL
    )""",
    # `settings` is JSON: what else a scan for this run needs.
    """CREATE TABLE baselines (
        run_id INTEGER PRIMARY KEY REFERENCES runs,
        tick INTEGER NOT NULL,
        settings TEXT NOT NULL
    )""",
    # The rows that another process has replaced. A null outline means that there was none.
    """CREATE TABLE baseline_folders (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        fingerprint TEXT,
        outline TEXT,
        files BLOB,
        UNIQUE (run_id, path)
    )""",
    # The paths that another process has seen differ from the baseline.
    """CREATE TABLE baseline_changes (
        run_id INTEGER NOT NULL REFERENCES runs,
        path TEXT NOT NULL,
        UNIQUE (run_id, path)
    )""",
)
_BASELINE_TABLES = ("baselines", "baseline_folders", "baseline_changes")
_COLUMNS = "path, fingerprint, outline, files"


class FolderRow(NamedTuple):
    """One folder. `outline` (its subfolders and unwatched names) and `files` are JSON."""

    path: str
    # Only ever compared, so one in another release's form is just a cache miss.
    fingerprint: bytes | str | None
    outline: str
    files: bytes


def load_folders(store: Database, run_id: int | None = None) -> dict[str, FolderRow]:
    """The index as it was last saved, or as it was in one run's baseline."""
    rows = store.query(f"SELECT {_COLUMNS} FROM indexed_folders")
    rows += store.query(f"SELECT {_COLUMNS} FROM baseline_folders WHERE run_id = ?", [run_id])
    folders = {row.path: row for row in (FolderRow(load_path(path), *rest) for path, *rest in rows)}
    return {path: row for path, row in folders.items() if row.outline is not None}


def index_tick(store: Database) -> int:
    [(tick,)] = store.query("SELECT index_tick FROM clock")
    return int(tick)


def load_folder(store: Database, path: str) -> FolderRow | None:
    sql = "SELECT fingerprint, outline, files FROM indexed_folders WHERE path = ?"
    return next((FolderRow(path, *row) for row in store.query(sql, [path_to_column(path)])), None)


def known_digests(store: Database, folder: str) -> dict[str, tuple[Sequence[int], str]]:
    """By name, a stat key and the digest that any file with that key has."""
    files = json.loads(row.files) if (row := load_folder(store, folder)) else {}
    return {name: (key, digest) for name, (key, digest, _, is_sure) in files.items() if is_sure}


def save_folders(store: Database, rows: Mapping[str, FolderRow | None], tick: int) -> None:
    """Replace these folders' rows. None removes one."""
    paths = [[path_to_column(path)] for path in rows]
    with store.transaction():
        store.execute_many(
            """INSERT OR IGNORE INTO baseline_folders
            SELECT run_id, wanted, fingerprint, outline, files
            FROM baselines, (SELECT ? AS wanted) LEFT JOIN indexed_folders ON path = wanted""",
            paths,
        )
        store.execute_many("DELETE FROM indexed_folders WHERE path = ?", paths)
        store.execute_many(
            f"INSERT INTO indexed_folders ({_COLUMNS}) VALUES (?, ?, ?, ?)",
            ((path_to_column(row.path), *row[1:]) for row in rows.values() if row),
        )
        store.query("UPDATE clock SET index_tick = ?", [tick])


def remove_folders_holding(store: Database, is_wanted: Callable[[str], bool]) -> None:
    """Remove each folder that has such a path saved. The next scan reads its files again."""
    holding = [
        folder
        for folder, row in load_folders(store).items()
        for name, (_, _, is_saved, _) in json.loads(row.files).items()
        if is_saved and is_wanted(f"{folder}/{name}".lstrip("/"))
    ]
    if holding:
        save_folders(store, dict.fromkeys(holding), next_tick(store))


def clear_folders(store: Database) -> None:
    with store.transaction():
        for table in ("indexed_folders", *_BASELINE_TABLES):
            store.query(f"DELETE FROM {table}")
        store.query("UPDATE clock SET index_tick = ?", [next_tick(store)])


def add_baseline(store: Database, run_id: int, tick: int, settings: str) -> None:
    store.insert("baselines", {"run_id": run_id, "tick": tick, "settings": settings})


def load_baseline(store: Database, run_id: int) -> tuple[int, str] | None:
    """Its tick and its settings."""
    rows = store.query("SELECT tick, settings FROM baselines WHERE run_id = ?", [run_id])
    return rows[0] if rows else None


def has_baselines(store: Database) -> bool:
    return bool(store.query("SELECT 1 FROM baselines LIMIT 1"))


def remove_baseline(store: Database, run_id: int) -> None:
    with store.transaction():
        for table in _BASELINE_TABLES:
            store.query(f"DELETE FROM {table} WHERE run_id = ?", [run_id])


def remove_all_baselines(store: Database) -> None:
    with store.transaction():
        for table in _BASELINE_TABLES:
            store.query(f"DELETE FROM {table}")


def note_changes(store: Database, paths: Iterable[str]) -> None:
    """Tell every run that has a baseline that these paths no longer match it."""
    store.execute_many(
        "INSERT OR IGNORE INTO baseline_changes SELECT run_id, ? FROM baselines",
        ([path_to_column(path)] for path in paths),
    )


def changes_seen_by_others(store: Database, run_id: int) -> Collection[str]:
    rows = store.query("SELECT path FROM baseline_changes WHERE run_id = ?", [run_id])
    return {load_path(path) for (path,) in rows}


def indexed_digests(store: Database) -> Iterator[str]:
    """Of the baselines too, since another agent's turn that has ended may go on from its own."""
    for table in ("indexed_folders", "baseline_folders"):
        for (files,) in store.query(f"SELECT files FROM {table} WHERE files IS NOT NULL"):
            yield from digests_in(files)


def digests_in(files: bytes) -> list[str]:
    """The digests of the saved entries in a row's `files`."""
    return re.findall(r'"([0-9a-f]{64})",true', files.decode())
