"""The cached tree index: `pictured_folders`, one row a folder. If lost, every file is read."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stella.store.database import Database, load_path, path_to_column

# Released, so never edited: see `store.migrations`.
FORMAT_1 = (
    """CREATE TABLE pictured_folders (
        path TEXT PRIMARY KEY,
        fingerprint TEXT,
        outline TEXT NOT NULL,
        files BLOB NOT NULL
    )""",
)


class FolderRow(NamedTuple):
    """One folder. `outline` (its subfolders and unwatched names) and `files` are JSON."""

    path: str
    # Only ever compared, so one in another release's form is just a cache miss.
    fingerprint: bytes | str | None
    outline: str
    files: bytes


def load_folders(store: Database) -> list[FolderRow]:
    rows = store.query("SELECT path, fingerprint, outline, files FROM pictured_folders")
    return [FolderRow(load_path(path), *rest) for path, *rest in rows]


def save_folders(store: Database, rows: Iterable[FolderRow], removed: Iterable[str]) -> None:
    with store.transaction():
        store.execute_many(
            "INSERT OR REPLACE INTO pictured_folders (path, fingerprint, outline, files)"
            " VALUES (?, ?, ?, ?)",
            ((path_to_column(path), *rest) for path, *rest in rows),
        )
        store.execute_many(
            "DELETE FROM pictured_folders WHERE path = ?",
            ([path_to_column(path)] for path in removed),
        )


def clear_folders(store: Database) -> None:
    store.query("DELETE FROM pictured_folders")


def indexed_digests(store: Database) -> Iterator[str]:
    for (files,) in store.query("SELECT files FROM pictured_folders"):
        yield from digests_in(files)


def digests_in(files: bytes) -> list[str]:
    """The digests in a row's `files`. A name that looks like one is harmlessly listed too."""
    return re.findall(r'"([0-9a-f]{64})"', files.decode())
