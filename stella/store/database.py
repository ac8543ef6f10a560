"""Run SQL on one connection, and turn SQLite's errors into advice.

Each subject's module is written against `Database`, which knows no table. `Store` extends it with
opening, migration and recovery, and so can depend on those modules.
"""

import errno
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from stella.config.locations import PRIVATE_FOLDER, STORE_FILE, StoreLocation
from stella.core.errors import StoreError, StoreFull
from stella.fs.files import lstat_at

BUSY_TIMEOUT_S = 30.0
# SQLite's own wait cannot be interrupted, so it waits in slices that let Ctrl-C through.
_BUSY_SLICE_S = 0.1


class Database:
    """One connection, for one thread at a time, and the paths of the files that go with it."""

    def __init__(self, location: StoreLocation) -> None:
        self.location, self.root = location, location.root
        self.path = location.folder / STORE_FILE
        self.private = location.folder / PRIVATE_FOLDER
        self.pack_folder = self.private / "contents"

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Run one statement, waiting out other writers, and return all its rows."""
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        while True:
            try:
                return self._cursor.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._explain(error) from None
                # Some conflicts, such as two first opens, come back at once.
                time.sleep(0.002)

    def insert(self, table: str, row: Mapping[str, object], on_conflict: str = "ABORT") -> int:
        """Add one row, given by column, and return its id."""
        self.query(_insert_statement(table, tuple(row), on_conflict), list(row.values()))
        return self._cursor.lastrowid or 0

    def execute_many(self, sql: str, rows: Iterable[Sequence[object] | dict[str, object]]) -> None:
        with self.transaction():
            try:
                self._connection.executemany(sql, rows)
            except sqlite3.DatabaseError as error:
                raise self._explain(error) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all of the block or none. Inside another transaction, it joins that one."""
        if self._connection.in_transaction:
            yield
            return
        try:
            self.query("BEGIN IMMEDIATE")
            yield
            self.query("COMMIT")
        finally:
            if self._connection.in_transaction:
                self._connection.rollback()

    def drop_page_cache(self) -> None:
        self.query("PRAGMA shrink_memory")

    def cannot_write(self, error: OSError) -> StoreError:
        what = f"cannot write {error.filename or self.path.parent}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return StoreFull(f"{what}; free some space and try again")
        return StoreError(f"{what}; fix that and try again")

    def _explain(self, error: sqlite3.DatabaseError) -> StoreError:
        match _code(error):
            case sqlite3.SQLITE_BUSY:
                advice = "is locked by another program; close that program and try again"
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                advice = f"cannot be written ({error}); free some disk space and try again"
                return StoreFull(f"{self.path} {advice}")
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                advice = f"cannot be opened ({error}); check its owner and permissions"
            case _:
                advice = (
                    f"is damaged ({error}) and was left as it is; move it away to start a new "
                    "one, or rescue its rows with sqlite3's .recover"
                )
        return StoreError(f"{self.path} {advice}")

    def _connect(self, *, read_only: bool) -> None:
        # SQLite wants to create a write-ahead log even to read. With none there, nobody is writing.
        log = lstat_at(None, f"{self.path}-wal") if read_only else None
        option = "mode=ro" if log and log.st_size else "immutable=1"
        try:
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?{option}" if read_only else self.path,
                timeout=_BUSY_SLICE_S,
                isolation_level=None,
                check_same_thread=False,
                uri=read_only,
            )
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None
        self._cursor = self._connection.cursor()


def _code(error: sqlite3.DatabaseError) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def path_to_column(path: str) -> str | bytes:
    """A path by its bytes: TEXT if they are UTF-8, and a BLOB if not."""
    if path.isascii():
        return path
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def path_to_json(path: str) -> str:
    """A path by its bytes. JSON has none, so one that is not UTF-8 becomes a lone surrogate."""
    return path if path.isascii() else os.fsencode(path).decode(errors="surrogateescape")


def load_path(saved: str | bytes) -> str:
    """The inverse of `path_to_column` and of `path_to_json`."""
    if isinstance(saved, str) and saved.isascii():
        return saved
    return os.fsdecode(saved.encode(errors="surrogateescape") if isinstance(saved, str) else saved)


@cache
def _insert_statement(table: str, columns: tuple[str, ...], on_conflict: str) -> str:
    """Cached, since every launch of a foundry tool waits for an insert."""
    marks = ", ".join("?" * len(columns))
    return f"INSERT OR {on_conflict} INTO {table} ({', '.join(columns)}) VALUES ({marks})"
