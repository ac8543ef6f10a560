"""Replace or remove one file so that, whenever the process dies, the file and the store agree.

A write logs its intent, writes a temp file beside the target, logs what it will record, renames the
temp file into place, and commits. If its process dies, the next holder of the write lock tells from
the disk whether the rename took place, and commits the write or rolls it back.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from stella.core.errors import LimitError, StellaError, StoreError, ToolError
from stella.core.events import Emit, FileChange
from stella.core.limits import MAX_FILE_BYTES
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.fs import files
from stella.fs.blob import Blob, FileBlob, MemoryBlob
from stella.fs.files import AtomicReplace, StatKey, open_parent
from stella.fs.paths import folders_above
from stella.ledger.contents import Contents, OpenFile
from stella.ledger.notices import notify_paths
from stella.store import Lock, Store, blobs, journal
from stella.store.journal import PendingWrite
from stella.store.records import written_paths
from stella.store.transitions import FileState, Transition, load_transition, load_transitions
from stella.store.undos import undone_run


class Written(NamedTuple):
    """A write as it was recorded, and the file that it left, if any."""

    change: FileChange
    key: StatKey | None
    digest: str | None


def require_within_limit(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(
            f"{path} at {size:,} bytes is past the limit of {MAX_FILE_BYTES >> 30} GiB for "
            "changing a file; read it by range, and change it with a shell command"
        )


class Writer:
    """A workspace's write lock, and the journalled write."""

    def __init__(self, root: Path, store: Store) -> None:
        self.root = root
        self.store = store
        self.contents = Contents(root, store)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep every other Stella from writing files or blobs here. It is not reentrant."""
        lock = Lock(self.store, "writes")
        lock.acquire()
        try:
            # A write that is pending while nobody holds the lock has lost its process.
            for write in journal.pending_writes(self.store):
                self._finish(write, happened=self._happened(write))
            yield
        finally:
            lock.release()

    def recover(self) -> None:
        """Commit or roll back whatever is left in the journal."""
        # Checked first, so that a run that wrote nothing never waits for another's long edit.
        if journal.pending_writes(self.store):
            with self.lock():
                pass

    def write(
        self,
        run_id: int,
        path: str,
        old: OpenFile | None,
        new: Iterable[bytes] | None,
        describe: Callable[[Blob], FileChange],
        emit: Emit,
        *,
        is_own: bool,
    ) -> Written:
        """Put `new` in the place of `old`, under the lock. None means no file.

        `describe` is given the new content. `is_own` says that this run wrote `old`.
        """
        folders = [p for p in folders_above(path) if not (old or os.path.lexists(self.root / p))]
        inode = old.key.inode if old else None
        write = PendingWrite(os.urandom(8).hex(), run_id, path, len(folders), inode)
        happened = False
        try:
            journal.log_write(self.store, write)
            with open_parent(self.root, path, create=old is None) as (dir_fd, name):
                temp = AtomicReplace(name, _temp_name(write), dir_fd)
                if new is None:
                    after, change = None, describe(MemoryBlob())
                else:
                    after = _write_temp(temp, new, old)
                    change = _describe_temp(dir_fd, _temp_name(write), describe)
                before = self._save_old(run_id, path, old, is_own) if old else None
                changed = Transition(path, before, after)
                created = (Transition(each, None, self.contents.state_of(each)) for each in folders)
                write = replace(write, change=change, transitions=(*created, changed))
                journal.log_write(self.store, write)
                # Editors and other programs do not take our lock.
                if _key_at(dir_fd, name) != (old.key if old else None):
                    raise ToolError(
                        f"another program changed {path} during this call; read it and try again"
                    )
                with uninterrupted():
                    if new is None:
                        os.unlink(name, dir_fd=dir_fd)
                    else:
                        temp.commit()
                    happened = True
                    emit(change)
                return Written(change, _key_at(dir_fd, name), changed.digests[1])
        finally:
            # If the store fails now, the write stays in the journal for the next command.
            with uninterrupted(), suppress(StoreError):
                self._finish(write, happened=happened)

    def save_new_blobs(self, run_id: int, emit: Emit) -> None:
        """Save what a run last wrote to each path. `write` does not, so that 500 edits save one."""
        # An undo writes only what is saved already, or moves what may not be.
        written = set() if undone_run(self.store, run_id) else written_paths(self.store, run_id)
        unsaved = []
        for change in load_transitions(self.store, run_id) if written else ():
            _, digest = change.digests
            # Another run that has replaced the file since saved this as its own old content.
            if digest and change.path in written and not blobs.has_blob(self.store, digest):
                with suppress(StellaError), self.lock():
                    self.contents.save_path(change.path)
                if not blobs.has_blob(self.store, digest):
                    unsaved.append(change.path)
        notify_paths(emit, f"not saved, so run {run_id}'s patch will leave it out", unsaved)

    def _save_old(self, run_id: int, path: str, old: OpenFile, is_own: bool) -> FileState | None:
        """Return the old state, and save its blob if this is the run's first change to the path."""
        earlier = load_transition(self.store, run_id, path)
        if earlier and is_own:
            return earlier.new
        return FileState(
            old.key.mode, old.digest if earlier else self.contents.save_open(path, old)
        )

    def _finish(self, write: PendingWrite, *, happened: bool) -> None:
        if not happened:
            write = replace(write, change=None)
            try:
                # First, so that a kill during the rollback cannot look like a finished rename.
                journal.log_write(self.store, write)
            finally:
                self._roll_back(write)
        journal.commit_write(self.store, write)

    def _happened(self, write: PendingWrite) -> bool:
        if write.change is None:
            return False
        with suppress(OSError), open_parent(self.root, write.path) as (dir_fd, name):
            has_temp = files.lstat_at(dir_fd, _temp_name(write)) is not None
            now = files.lstat_at(dir_fd, name)
            return not has_temp and (now and now.st_ino) != write.old_inode
        # Someone has since removed the folder. Recording the change is the safer guess.
        return True

    def _roll_back(self, write: PendingWrite) -> None:
        with suppress(OSError), open_parent(self.root, write.path) as (dir_fd, name):
            AtomicReplace(name, _temp_name(write), dir_fd).discard()
        for folder in folders_above(write.path)[::-1][: write.new_folders]:
            with suppress(OSError), open_parent(self.root, folder) as (dir_fd, name):
                os.rmdir(name, dir_fd=dir_fd)


def _write_temp(temp: AtomicReplace, pieces: Iterable[bytes], old: OpenFile | None) -> FileState:
    state = blake3()

    def digested() -> Iterator[bytes]:
        for piece in pieces:
            state.update(piece)
            yield piece

    return FileState(temp.write(digested(), like=old.metadata if old else None), state.hexdigest())


def _describe_temp(dir_fd: int, name: str, describe: Callable[[Blob], FileChange]) -> FileChange:
    fd, status = files.open_regular(name, follow=False, dir_fd=dir_fd)
    try:
        return describe(FileBlob(fd, status.st_size))
    finally:
        os.close(fd)


def _temp_name(write: PendingWrite) -> str:
    return f".stella-{write.token.replace('/', '')}.tmp"


def _key_at(dir_fd: int, name: str) -> StatKey | None:
    status = files.lstat_at(dir_fd, name)
    return StatKey.of(status) if status else None
