"""Open the store without ever overwriting one, and turn SQLite's errors into advice."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from stella.core.errors import StoreError
from stella.core.scopes import STATE_FOLDER, STORE_FILE
from stella.store.migrations import APPLICATION_ID, MIGRATIONS

_PRIVATE_FOLDER = "private"
_GITIGNORE = (
    "# Stella's own state. Tools, skills and settings are not hidden.\n"
    f"/.gitignore\n/{STORE_FILE}*\n/{_PRIVATE_FOLDER}/\n"
)
_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
BUSY_TIMEOUT_S = 30.0
# SQLite's own wait cannot be interrupted, so it waits in slices that let Ctrl-C through.
_BUSY_SLICE_S = 0.1


class Store:
    """One connection, for one thread at a time. The other modules here hold the queries."""

    def __init__(self, root: Path) -> None:
        """Open the workspace's store. Where it cannot be written, `is_temporary` is set."""
        self.is_temporary = False
        self._place(root / STATE_FOLDER)
        try:
            self._create_files()
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise self.cannot_write(error) from None
            self._move_to_temporary_folder()
        self._connect()

    @staticmethod
    def exists(root: Path) -> bool:
        return os.path.lexists(root / STATE_FOLDER / STORE_FILE)

    def revive(self) -> bool:
        """Write the store out again if a command, such as `git clean -x`, has removed it.

        The open connection still has every row. Returns whether that was needed.
        """
        if os.path.lexists(self.path):
            return False
        copy = self.private / "revived.db"
        try:
            self._create_files()
            _create(copy, 0o600, "")
            with closing(sqlite3.connect(copy)) as target:
                self._connection.backup(target)
            # Before the new file is in place, or closing would remove its journal by name.
            self._connection.close()
            copy.rename(self.path)
        except OSError as error:
            raise self.cannot_write(error) from None
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None
        self._connect()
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
                return self._connection.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._explain(error) from None
                # Some conflicts, such as two first opens, come back at once.
                time.sleep(0.002)

    def insert(self, sql: str, values: Sequence[object]) -> int:
        """Add one row, and return its id."""
        self.query(sql, values)
        return int(self.query("SELECT last_insert_rowid()")[0][0])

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

    def _place(self, folder: Path) -> None:
        self.path = folder / STORE_FILE
        self.private = folder / _PRIVATE_FOLDER

    def _create_files(self) -> None:
        for path in (self.private, self.private / "contents", self.path):
            if os.path.islink(path):
                raise StoreError(f"{path} is a symlink, which Stella never follows; remove it")
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        _create(self.path.with_name(".gitignore"), 0o666, _GITIGNORE)
        # SQLite gives its journal the database's mode.
        _create(self.path, 0o600, "")
        if not (os.access(self.path, os.W_OK) and os.access(self.private, os.W_OK)):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _move_to_temporary_folder(self) -> None:
        import tempfile

        try:
            self._place(Path(tempfile.mkdtemp(prefix="stella-store-")))
            self.is_temporary = True
            self._create_files()
        except OSError as error:
            raise self.cannot_write(error) from None

    def _connect(self) -> None:
        try:
            self._connection = sqlite3.connect(
                self.path, _BUSY_SLICE_S, isolation_level=None, check_same_thread=False
            )
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None
        try:
            # Asked first, so that nothing is written to a file that turns out not to be ours.
            version = self._version()
            if version == 0:
                self.query("PRAGMA auto_vacuum = INCREMENTAL")
            self.query("PRAGMA journal_mode = WAL")
            # In WAL mode this survives a killed process, and a power cut costs only the last rows.
            self.query("PRAGMA synchronous = NORMAL")
            if version < len(MIGRATIONS):
                self._migrate()
        except BaseException:
            self.close()
            raise

    def _version(self) -> int:
        [(owner, version, tables)] = self.query(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer Stella (format {version}; this one reads up "
                f"to {len(MIGRATIONS)}) and was left as it is; upgrade Stella"
            )
        if tables and owner != APPLICATION_ID:
            raise StoreError(f"{self.path} is not a Stella store; move it away and try again")
        return int(version)

    def _migrate(self) -> None:
        with self.transaction():
            # Another process may have got here first.
            for migration in MIGRATIONS[self._version() :]:
                for statement in migration:
                    self.query(statement)
            self.query(f"PRAGMA application_id = {APPLICATION_ID}")
            self.query(f"PRAGMA user_version = {len(MIGRATIONS)}")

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


def stored_path(path: str) -> str | bytes:
    """A path as a column holds it. `os.fsdecode` is the way back."""
    raw = os.fsencode(path)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def _code(error: sqlite3.DatabaseError) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _create(path: Path, mode: int, text: str) -> None:
    # An existing database must not even be opened: closing it would drop this process's locks.
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        return
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
