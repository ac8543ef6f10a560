"""The stored picture of the watched tree, and how much content is saved."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from stella.store.connection import Store
from stella.store.paths import loaded_path, path_to_json, stored_path


class FolderRow(NamedTuple):
    path: str
    fingerprint: str | None
    # Both are JSON.
    outline: str
    files: bytes


class Totals(NamedTuple):
    saved_bytes: int
    # What the last sweep left.
    swept_bytes: int
    sweeps: int


def load_folders(store: Store) -> list[FolderRow]:
    rows = store.query("SELECT path, fingerprint, outline, files FROM pictured_folders")
    return [
        FolderRow(loaded_path(path), fingerprint, *_respelled(outline, files, loaded_path))
        for path, fingerprint, outline, files in rows
    ]


def save_folders(store: Store, rows: Iterable[FolderRow], removed: Iterable[str]) -> None:
    with store.transaction():
        store.execute_many(
            "INSERT OR REPLACE INTO pictured_folders (path, fingerprint, outline, files)"
            " VALUES (?, ?, ?, ?)",
            (
                (stored_path(path), fingerprint, *_respelled(outline, files, path_to_json))
                for path, fingerprint, outline, files in rows
            ),
        )
        store.execute_many(
            "DELETE FROM pictured_folders WHERE path = ?", ([stored_path(path)] for path in removed)
        )


def _respelled(outline: str, files: bytes, spell: Callable[[str], str]) -> tuple[str, bytes]:
    """Names are stored as under UTF-8, which a program that embeds Stella may not be running in."""
    if sys.getfilesystemencoding() == "utf-8":
        return outline, files
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: {spell(k): v for k, v in pairs})
    return json.dumps(decoder.decode(outline)), json.dumps(decoder.decode(files.decode())).encode()


def forget_folders(store: Store) -> None:
    store.query("DELETE FROM pictured_folders")


def pictured_digests(store: Store) -> Iterator[str]:
    for (files,) in store.query("SELECT files FROM pictured_folders"):
        yield from digests_in(files)


def digests_in(files: bytes) -> list[str]:
    """A file that is named like a digest is listed too, which does no harm."""
    return re.findall(r'"([0-9a-f]{64})"', files.decode())


def totals(store: Store) -> Totals:
    return Totals(*store.query("SELECT saved_bytes, swept_bytes, sweeps FROM content_totals")[0])


def count_sweep(store: Store) -> None:
    store.query("UPDATE content_totals SET swept_bytes = saved_bytes, sweeps = sweeps + 1")
