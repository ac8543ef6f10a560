"""Replace or remove one file so that, whenever the process dies, the file and the store agree.

A write logs its intent, writes a temp file beside the target, logs what it will record, renames the
temp file into place, and commits. If its process dies, the next holder of the write lock tells from
the disk whether the rename took place, and commits the write or rolls it back.
"""

import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from stella.core.errors import LimitError, StellaError, StoreError, StoreFull, ToolError
from stella.core.events import Emit, FileChange
from stella.core.limits import MAX_FILE_BYTES
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.fs import files
from stella.fs.files import AtomicReplace, Metadata, StatKey, open_parent
from stella.fs.paths import folders_above
from stella.ledger.notices import notify_paths
from stella.policy import credentials_in
from stella.store import Lock, Store, blobs, journal
from stella.store.blobs import Cause
from stella.store.journal import PendingWrite
from stella.store.records import written_paths
from stella.store.room import has_room
from stella.store.transitions import FileState, Transition, load_transition, load_transitions

# Below this, starting a thread costs more than it saves.
_MIN_THREAD_BYTES = 1 << 20


class Content:
    """A file's bytes, in one piece or several, with a digest that is computed at most once."""

    def __init__(self, *pieces: bytes | memoryview) -> None:
        self.pieces = pieces
        self.size = sum(map(len, pieces))
        self._digest: str | None = None
        self._worker: threading.Thread | None = None

    def start_digest(self) -> None:
        """Compute the digest on another thread, while the caller searches and writes."""
        if self.size >= _MIN_THREAD_BYTES and not (self._worker or self._digest):
            worker = threading.Thread(target=self._try_digest, name="digest", daemon=True)
            # If no thread can be started, `digest` does the work itself.
            with suppress(RuntimeError):
                worker.start()
                self._worker = worker

    @property
    def digest(self) -> str:
        if self._worker:
            self._worker.join()
        self._digest = self._digest or self._compute_digest()
        return self._digest

    def _try_digest(self) -> None:
        # `digest` then fails again on the caller's thread, where the error can be reported.
        with suppress(Exception):
            self._digest = self._compute_digest()

    def _compute_digest(self) -> str:
        from hashlib import sha256

        state = sha256()
        for piece in self.pieces:
            state.update(piece)
        return state.hexdigest()


class LoadedFile(NamedTuple):
    """A file with its bytes, or a symlink with its target."""

    metadata: Metadata
    data: bytes
    content: Content

    @property
    def key(self) -> StatKey:
        return StatKey.of(self.metadata.status)


def load_file(root: Path, path: str) -> LoadedFile | None:
    """Read what is at a workspace path, following no symlink. None if nothing is there."""
    try:
        with open_parent(root, path) as (dir_fd, name):
            status = os.lstat(name, dir_fd=dir_fd)
            if stat.S_ISLNK(status.st_mode):
                data = os.readlink(os.fsencode(name), dir_fd=dir_fd)
                return LoadedFile(Metadata(status), data, Content(data))
        with files.open_beneath(root, path) as file:
            metadata = Metadata.of(file.fileno())
            require_within_limit(path, metadata.status.st_size)
            data = file.readall()
            return LoadedFile(metadata, data, Content(data))
    except FileNotFoundError:
        return None


def require_within_limit(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(
            f"{path} at {size:,} bytes is past the limit of {MAX_FILE_BYTES >> 30} GiB for "
            "changing a file; read it by range, and change it with a shell command"
        )


class Writer:
    """A workspace's write lock, and the journalled write. It also decides what may be saved."""

    def __init__(self, root: Path, store: Store) -> None:
        self.root = root
        self.store = store

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep every other Stella from writing files or blobs here. It is not reentrant."""
        lock = Lock(self.store, "writes")
        lock.acquire()
        try:
            # A write that is pending while nobody holds the lock has lost its process.
            for write in journal.pending_writes(self.store):
                self._finish(write, happened=self._happened(write))
                blobs.discard_temp_file(self.store)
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
        change: FileChange,
        old: LoadedFile | None,
        new: Content | None,
        emit: Emit,
        is_own: bool,
    ) -> StatKey | None:
        """Put `new` in the place of `old`, under the lock, and return the new file's key.

        None means no file. `is_own` says that this run wrote `old`, so its digest is known.
        """
        path = change.path
        folders = [p for p in folders_above(path) if not (old or os.path.lexists(self.root / p))]
        inode = old.key.inode if old else None
        write = PendingWrite(os.urandom(8).hex(), run_id, path, len(folders), inode)
        happened = False
        try:
            journal.log_write(self.store, write)
            with open_parent(self.root, path, create=old is None) as (dir_fd, name):
                temp = AtomicReplace(name, _temp_name(write), dir_fd)
                mode = temp.write(new.pieces, like=old.metadata if old else None) if new else 0
                before = self._save_old(run_id, path, old, is_own) if old else None
                # Only now, so that both writes overlap the work on this digest.
                changed = Transition(path, before, FileState(mode, new.digest) if new else None)
                created = (Transition(each, None, self.state_of(each)) for each in folders)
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
                return _key_at(dir_fd, name)
        finally:
            # If the store fails now, the write stays in the journal for the next command.
            with uninterrupted(), suppress(StoreError):
                self._finish(write, happened=happened)

    def state_of(self, path: str, *, save: bool = False) -> FileState | None:
        """What is at a workspace path now. To save it as a blob too, hold the lock."""
        try:
            status = files.lstat_beneath(self.root, path)
        except OSError as error:
            raise StellaError(f"cannot reach {path}: {error.strerror}; fix that first") from None
        if status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return status and FileState(status.st_mode)
        key = StatKey.of(status)
        hashed: tuple[str, Cause | None] | None = None
        if save:
            with suppress(StoreFull):
                hashed = self.save(path, key, self.why_not_save(path, key), is_likely_saved=True)
        hashed = hashed or blobs.hash_file(self.store, f"{self.root}/{path}", key, save=False)
        return FileState(status.st_mode, hashed[0]) if hashed else None

    def why_not_save(self, path: str, key: StatKey, set_aside: int = 0) -> Cause | None:
        """`set_aside` is how much of the disk something else is about to need."""
        if key.size > MAX_FILE_BYTES:
            return "too_large"
        if self._is_credential(path):
            return "credential"
        return None if has_room(self.store, key.size, set_aside) else "no_room"

    def save(
        self, path: str, key: StatKey, refusal: Cause | None, *, is_likely_saved: bool
    ) -> tuple[str, Cause | None] | None:
        """Digest a file and, unless refused, save it. Gives its digest, and why it has no blob."""
        store, absolute = self.store, f"{self.root}/{path}"
        hashed = blobs.hash_file(
            store, absolute, key, save=not refusal, is_likely_saved=is_likely_saved
        )
        if hashed is None:
            return None
        digest, cause = hashed[0], hashed[1] or refusal
        if cause is None or blobs.has_blob(store, digest):
            return digest, None
        blobs.note_unsaved(store, digest, cause)
        return digest, cause

    def save_new_blobs(self, run_id: int, emit: Emit) -> None:
        """Save what a run last wrote to each path. `write` does not, so that 500 edits save one."""
        written, unsaved = written_paths(self.store, run_id), []
        for change in load_transitions(self.store, run_id) if written else ():
            _, digest = change.digests
            # Another run that has replaced the file since saved this as its own old content.
            if digest and change.path in written and not blobs.has_blob(self.store, digest):
                with suppress(StellaError), self.lock():
                    self.state_of(change.path, save=True)
                if not blobs.has_blob(self.store, digest):
                    unsaved.append(change.path)
        notify_paths(emit, f"not saved, so run {run_id}'s patch will leave it out", unsaved)

    @cached_property
    def _is_credential(self) -> Callable[[str], bool]:
        return credentials_in(str(self.root))

    def _save_old(self, run_id: int, path: str, old: LoadedFile, is_own: bool) -> FileState | None:
        """Return the old state, and save its blob if this is the run's first change to the path."""
        earlier = load_transition(self.store, run_id, path)
        if earlier and is_own:
            return earlier.new
        if not earlier:
            if self._is_credential(path):
                blobs.note_unsaved(self.store, old.content.digest, "credential")
            else:
                blobs.save_blob(self.store, old.content.digest, old.data)
        return FileState(old.key.mode, old.content.digest)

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


def _temp_name(write: PendingWrite) -> str:
    return f".stella-{write.token.replace('/', '')}.tmp"


def _key_at(dir_fd: int, name: str) -> StatKey | None:
    status = files.lstat_at(dir_fd, name)
    return StatKey.of(status) if status else None
