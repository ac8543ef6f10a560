"""Open, migrate and check a workspace's store, and write it out again if it is removed.

A file that is damaged, foreign or from a newer release is never overwritten.
"""

import errno
import os
import sqlite3
import stat
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Literal

from stella.config.locations import PRIVATE_FOLDER, STORE_FILE, StoreLocation
from stella.core import log
from stella.core.errors import StoreError
from stella.core.events import Emit
from stella.core.frozen import frozen
from stella.core.text import counted, readable_size
from stella.fs.blob import Blob
from stella.fs.files import AtomicReplace, lstat_at, open_regular, rmtree
from stella.fs.mounts import network_file_system
from stella.store import (
    bash_calls,
    blobs,
    chunks,
    collection,
    journal,
    records,
    runs,
    transitions,
    tree_index,
    turns,
    undos,
)
from stella.store.database import Database
from stella.store.room import release_reserve_if_full

# "STLA", so that someone else's database at our path is never taken for an empty store.
APPLICATION_ID = 0x53544C41
FORMAT = 2
# A read-only store cannot be migrated. What `stella runs` and `stella files` read from one has not
# changed since this format.
_OLDEST_READABLE_FORMAT = 1
_GITIGNORE = (
    "# Stella's own state. Tools, skills and settings are not hidden.\n"
    f"/.gitignore\n/{STORE_FILE}*\n/{PRIVATE_FOLDER}/\n"
)


def migrations() -> tuple[tuple[str | Callable[[Database, Emit], None], ...], ...]:
    """The steps that lead to each format. A store's `user_version` counts those it has had.

    Released DDL is never edited, since users' stores were made from it. To change the format, add
    a `FORMAT_3` to each module concerned, append a step here, raise `FORMAT`, and add a fixture of
    the new format in tests/store/.
    """
    # At the top, these would add 3 ms to `stella exec`, which needs neither.
    from stella.store import conversations, format1, tools

    ledger = runs, records, transitions, undos, blobs, journal, tree_index
    subjects = *ledger, bash_calls, tools, conversations
    first = tuple(statement for subject in subjects for statement in subject.FORMAT_1)
    second = (
        statement
        for subject in (*ledger, chunks, collection, turns, conversations, bash_calls)
        for statement in subject.FORMAT_2
    )
    return first, (*second, format1.convert_contents, *format1.DROPPED)


class Store(Database):
    """A workspace's database, which only its owner may read. Opening it to write migrates it."""

    def __init__(
        self, location: StoreLocation, *, read_only: bool = False, emit: Emit = lambda _: None
    ) -> None:
        """Where its folder cannot be written, use a temporary folder and set `is_temporary`."""
        super().__init__(location)
        self.is_temporary, self.is_read_only, self._emit = False, read_only, emit
        try:
            if read_only:
                self._refuse_symlinks()
            else:
                self._create_files()
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise self.cannot_write(error) from None
            log.ignored(error)
            self._use_temporary_folder()
        # SQLite's write-ahead log needs shared memory, which two machines do not have.
        self.network_file_system = network_file_system(str(self.path.parent))
        self._open(read_only=read_only)

    @staticmethod
    def exists(location: StoreLocation) -> bool:
        return os.path.lexists(location.folder / STORE_FILE)

    @staticmethod
    def is_writable(location: StoreLocation) -> bool:
        folder = location.folder
        # The folder itself counts, since SQLite creates its write-ahead log there.
        paths = folder, f"{folder}/{STORE_FILE}", f"{folder}/{PRIVATE_FOLDER}"
        return all(os.access(path, os.W_OK) or not os.path.lexists(path) for path in paths)

    def open_blob(self, digest: str | None) -> Blob | None:
        """As `blobs.open_blob`, but also in a read-only store that could not be migrated."""
        if self.format == 1 and digest:
            from stella.store import format1

            return format1.open_content(self, digest)
        return blobs.open_blob(self, digest)

    def is_in_place(self) -> bool:
        """Whether `path` still names the file that is open. Rows written to any other are lost."""
        return _inode_at(self.path) == self._inode

    def recreate_if_removed(self) -> bool:
        """Write the database out again if a command, such as `git clean -x`, has removed it.

        The open connection still has every row. Returns whether it had been removed.
        """
        if self.is_in_place():
            return False
        if os.path.lexists(self.path):
            self._require_same_history()
            self._connection.close()
        else:
            self._write_out()
        self._open(read_only=False)
        return True

    def close(self) -> None:
        self._connection.close()
        if self.is_temporary:
            rmtree(str(self.root))

    def _write_out(self) -> None:
        temp = self.private / "revived.db"
        replacement = AtomicReplace(self.path, temp)
        try:
            self._create_files()
            replacement.discard()
            replacement.write([], mode=0o600)
            with closing(sqlite3.connect(temp)) as target:
                self._connection.backup(target)
            # Before the new file is in place, or closing would remove its write-ahead log by name.
            self._connection.close()
            replacement.commit()
        except OSError as error:
            raise self.cannot_write(error) from None
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None

    def _require_same_history(self) -> None:
        """Accept a store that another session wrote out first. In any other, ids would clash."""
        with closing(Store(self.location)) as other:
            for latest in self.query("SELECT id, started_at FROM runs ORDER BY id DESC LIMIT 1"):
                if not other.query("SELECT 1 FROM runs WHERE id = ? AND started_at = ?", latest):
                    raise StoreError(
                        f"{self.path} was replaced while this session had it open, so the session "
                        "can record nothing more; start Stella again"
                    )

    def _create_files(self) -> None:
        """Create what is missing, and raise an OSError unless the store can then be written."""
        self._refuse_symlinks()
        self.private.mkdir(mode=0o700, parents=True, exist_ok=True)
        release_reserve_if_full(self)
        gitignore = self.path.with_name(".gitignore")
        # A kill or a full disk can leave it empty.
        if not os.path.lexists(gitignore) or os.lstat(gitignore).st_size == 0:
            fd, _ = open_regular(gitignore, os.O_WRONLY | os.O_CREAT, 0o666, follow=False)
            with open(fd, "w", encoding="utf-8") as file:
                file.write(_GITIGNORE)
        # An existing database must not even be opened: closing it would drop this process's locks.
        if not os.path.lexists(self.path):
            with log.suppress(FileExistsError):
                # SQLite gives its write-ahead log the same mode.
                os.close(open_regular(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)[0])
        if not self.is_writable(self.location):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        self._mend_after_stash()

    def _mend_after_stash(self) -> None:
        """`git stash pop` brings back those of the store's files that are missing, for all to read.

        SQLite gives a log its database's mode. So one with a wider mode is from an older copy of
        the database, and replaying it would wreck this one.
        """
        logs, mode = [f"{self.path}-wal", f"{self.path}-shm"], os.lstat(self.path).st_mode
        with log.suppress(OSError):
            for path in (*logs, str(self.path), str(self.private)):
                if (status := lstat_at(None, path)) and status.st_mode & stat.S_IROTH:
                    if path in logs and not mode & stat.S_IROTH:
                        os.unlink(path)
                    elif not stat.S_ISLNK(status.st_mode):
                        os.chmod(path, status.st_mode & stat.S_IRWXU)

    def _refuse_symlinks(self) -> None:
        for path in (self.location.folder, self.private, self.pack_folder, self.path):
            if os.path.islink(path):
                raise StoreError(f"{path} is a symlink, which Stella never follows; remove it")

    def _use_temporary_folder(self) -> None:
        import tempfile

        try:
            super().__init__(StoreLocation(Path(tempfile.mkdtemp(prefix="stella-store-"))))
            self.is_temporary = True
            self._create_files()
        except OSError as error:
            raise self.cannot_write(error) from None

    def _open(self, *, read_only: bool) -> None:
        self._connect(read_only=read_only)
        self._inode = _inode_at(self.path)
        try:
            # Asked first, so that nothing is written to a file that turns out not to be ours.
            self.format = version = self._version()
            if version == 0:
                self.query("PRAGMA auto_vacuum = INCREMENTAL")
            if not read_only:
                mode = "TRUNCATE" if self.network_file_system else "WAL"
                self.query(f"PRAGMA journal_mode = {mode}")
                # With WAL this survives a killed process, and a power cut costs the last rows.
                self.query("PRAGMA synchronous = NORMAL")
                # At most, in KiB. Digests arrive in no order, so their index should stay in memory.
                self.query("PRAGMA cache_size = -65536")
            if version < (_OLDEST_READABLE_FORMAT if read_only else FORMAT):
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
                for step in migration:
                    if isinstance(step, str):
                        self.query(step)
                    else:
                        step(self, self._emit)
            self.query(f"PRAGMA application_id = {APPLICATION_ID}")
            self.query(f"PRAGMA user_version = {FORMAT}")
        self.format = FORMAT


@frozen
class StoreHealth:
    """What `stella doctor` says about the store."""

    path: Path
    status: Literal["ok", "absent", "read-only", "unusable"]
    detail: str
    # The database and the saved contents.
    size_bytes: int = 0


def check_store(location: StoreLocation) -> StoreHealth:
    """Check the workspace's store, without creating one."""
    path = location.folder / STORE_FILE
    if not Store.exists(location):
        return StoreHealth(path, "absent", "the first run will make it")
    if not Store.is_writable(location):
        return StoreHealth(path, "read-only", "runs here keep no ledger; make it writable")
    try:
        with closing(Store(location)) as store:
            [(verdict,)] = store.query("PRAGMA quick_check(1)")
            [(count,)] = store.query("SELECT count(*) FROM runs")
            size, short = collection.store_bytes(store), chunks.short_packs(store)
    except StoreError as error:
        return StoreHealth(path, "unusable", str(error))
    if verdict != "ok":
        return StoreHealth(path, "unusable", f"{verdict}; move it away to start a new one")
    detail = f"runs recorded: {count:,}; {readable_size(size)} on disk"
    if short:
        detail += f"; {counted(len(short), 'pack')} missing or cut short, so an undo may fail"
    return StoreHealth(path, "ok", detail, size)


def _inode_at(path: Path) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError as error:
        log.ignored(error)
        return None
