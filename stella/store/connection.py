"""Open the store without ever overwriting one, and turn SQLite's errors into advice."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stella.config.locations import STATE_FOLDER, STORE_FILE
from stella.core.errors import StoreError
from stella.store import folder
from stella.store.migrations import APPLICATION_ID, FORMAT, migrations

_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
BUSY_TIMEOUT_S = 30.0
# SQLite's own wait cannot be interrupted, so it waits in slices that let Ctrl-C through.
_BUSY_SLICE_S = 0.1


class Store:
    """One connection, for one thread at a time. The other modules here hold the queries."""

    def __init__(self, root: Path, *, only_reads: bool = False) -> None:
        """Open the workspace's store. Where it cannot be written, `is_temporary` is set."""
        self.is_temporary = False
        self._place(root / STATE_FOLDER)
        if only_reads:
            folder.refuse_links(self.path.parent)
        else:
            self._lay_out()
        self._connect(only_reads=only_reads)

    @staticmethod
    def exists(root: Path) -> bool:
        return os.path.lexists(root / STATE_FOLDER / STORE_FILE)

    @staticmethod
    def is_writable(root: Path) -> bool:
        return folder.is_writable(root / STATE_FOLDER)

    def is_in_place(self) -> bool:
        """Whether `path` still names the file that is open. Rows written to any other are lost."""
        return _inode_at(self.path) == self._inode

    def revive(self) -> bool:
        """Write the store out again if a command, such as `git clean -x`, has removed it.

        The open connection still has every row. Returns whether that was needed.
        """
        if self.is_in_place():
            return False
        if os.path.lexists(self.path):
            self._require_revived_by_another()
            self._connection.close()
        else:
            self._write_out()
        self._connect(only_reads=False)
        return True

    def close(self) -> None:
        self._connection.close()
        if self.is_temporary:
            import shutil

            shutil.rmtree(self.path.parent, ignore_errors=True)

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

    def insert(self, sql: str, values: Sequence[object]) -> int:
        """Add one row, and return its id."""
        self.query(sql, values)
        return self._cursor.lastrowid or 0

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        with self.transaction():
            try:
                self._connection.executemany(sql, rows)
            except sqlite3.DatabaseError as error:
                raise self._explain(error) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Inside another transaction, it joins that one."""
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

    def cannot_write(self, error: OSError) -> StoreError:
        advice = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "mend that"
        place = error.filename or self.path.parent
        return StoreError(f"cannot write {place}: {error.strerror}; {advice} and try again")

    def _write_out(self) -> None:
        copy = self.private / "revived.db"
        try:
            folder.lay_out(self.path.parent)
            folder.create_private(copy)
            with closing(sqlite3.connect(copy)) as target:
                self._connection.backup(target)
            # Before the new file is in place, or closing would remove its journal by name.
            self._connection.close()
            copy.rename(self.path)
        except OSError as error:
            raise self.cannot_write(error) from None
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None

    def _require_revived_by_another(self) -> None:
        """Another session may have written it out first. In any other store, ids would clash."""
        with closing(Store(self.path.parent.parent)) as other:
            for latest in self.query("SELECT id, started_at FROM runs ORDER BY id DESC LIMIT 1"):
                if not other.query("SELECT 1 FROM runs WHERE id = ? AND started_at = ?", latest):
                    raise StoreError(
                        f"{self.path} was replaced while this session had it open, so the session "
                        "can record nothing more; start Stella again"
                    )

    def _place(self, state_folder: Path) -> None:
        self.path = state_folder / STORE_FILE
        self.private = state_folder / folder.PRIVATE_FOLDER
        self.contents_folder = self.private / folder.CONTENTS_FOLDER

    def _lay_out(self) -> None:
        try:
            folder.lay_out(self.path.parent)
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise self.cannot_write(error) from None
            self._move_to_temporary_folder()

    def _move_to_temporary_folder(self) -> None:
        import tempfile

        try:
            self._place(Path(tempfile.mkdtemp(prefix="stella-store-")))
            self.is_temporary = True
            folder.lay_out(self.path.parent)
        except OSError as error:
            raise self.cannot_write(error) from None

    def _connect(self, *, only_reads: bool) -> None:
        try:
            self._connection = sqlite3.connect(
                _read_only_uri(self.path) if only_reads else self.path,
                timeout=_BUSY_SLICE_S,
                isolation_level=None,
                check_same_thread=False,
                uri=only_reads,
            )
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None
        self._cursor = self._connection.cursor()
        self._inode = _inode_at(self.path)
        try:
            # Asked first, so that nothing is written to a file that turns out not to be ours.
            version = self._version()
            if version == 0:
                self.query("PRAGMA auto_vacuum = INCREMENTAL")
            if not only_reads:
                self.query("PRAGMA journal_mode = WAL")
                # With WAL this survives a killed process, and a power cut costs the last rows.
                self.query("PRAGMA synchronous = NORMAL")
            if version < FORMAT:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def _version(self) -> int:
        # One statement, or another process's first migration could come between its parts.
        [(owner, version, has_tables)] = self.query(
            "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if owner != APPLICATION_ID and (has_tables or version):
            raise StoreError(f"{self.path} is not a Stella store; move it away and try again")
        if version > FORMAT:
            raise StoreError(
                f"{self.path} was written by a newer Stella (format {version}; this one reads up "
                f"to {FORMAT}) and was left as it is; upgrade Stella"
            )
        return int(version)

    def _migrate(self) -> None:
        with self.transaction():
            # Another process may have got here first.
            for migration in migrations()[self._version() :]:
                for statement in migration:
                    self.query(statement)
            self.query(f"PRAGMA application_id = {APPLICATION_ID}")
            self.query(f"PRAGMA user_version = {FORMAT}")

    def _explain(self, error: sqlite3.DatabaseError) -> StoreError:
        match _code(error):
            case sqlite3.SQLITE_BUSY:
                advice = "is locked by another program; close that program and try again"
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                advice = f"cannot be written ({error}); free some disk space and try again"
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                advice = f"cannot be opened ({error}); check its owner and permissions"
            case _:
                advice = (
                    f"is damaged ({error}) and was left as it is; move it away to start a new "
                    "one, or rescue its rows with sqlite3's .recover"
                )
        return StoreError(f"{self.path} {advice}")


def _inode_at(path: Path) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


def _code(error: sqlite3.DatabaseError) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _read_only_uri(path: Path) -> str:
    # SQLite wants to make a journal even to read. With none there, nobody is writing.
    has_journal = os.path.lexists(f"{path}-wal")
    return f"{path.as_uri()}?{'mode=ro' if has_journal else 'immutable=1'}"
