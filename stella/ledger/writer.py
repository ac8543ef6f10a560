"""Replace or remove one file so that, whenever the process dies, file and store agree.

A write is announced in the store, staged beside its target, announced again with what it will
record, and then renamed into place. If its process dies, the next one reads from the disk how far
it got, and settles it the same way: by recording it, or by removing what was staged.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stella.core.errors import StoreError, ToolError
from stella.core.events import FileChange
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.fs.files import lstat_at, open_parent
from stella.fs.paths import folders_above
from stella.fs.replace import AtomicReplace
from stella.fs.statkey import StatKey
from stella.ledger.content import Content
from stella.ledger.disk import Entry
from stella.store import Store
from stella.store.blobs import discard_incoming, save_blob
from stella.store.locks import Lock
from stella.store.pending import Effect, PendingWrite, announce, conclude, pending_writes
from stella.store.records import FileState, Transition, load_transition


class Writer:
    def __init__(self, root: Path, store: Store) -> None:
        self._root = root
        self._store = store
        # The signature that each file had just after this writer replaced it.
        self._written: dict[str, tuple[int, ...]] = {}

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep every other Stella from writing in this workspace, from a read to its write."""
        lock = Lock(self._store, "writes")
        lock.acquire()
        try:
            # A write that is pending while nobody holds the lock has lost its process.
            for write in pending_writes(self._store):
                self._settle(write, happened=self._happened(write))
                discard_incoming(self._store)
            yield
        finally:
            lock.release()

    def settle_leftovers(self) -> None:
        # Asked first, so that a run which wrote nothing never waits for another's long edit.
        if pending_writes(self._store):
            with self.exclusive():
                pass

    def is_as_left(self, path: str, now: Entry) -> bool:
        """What this writer left at a path need not be digested again."""
        return self._written.get(path) == StatKey.of(now.status)

    def apply(
        self,
        run_id: int,
        change: FileChange,
        old: Entry | None,
        new: Content | None,
        on_done: Callable[[FileChange], None],
    ) -> None:
        """Put `new` in the place of `old`, inside `exclusive`. None is the absence of a file."""
        path = change.path
        folders = [] if old else self._missing_folders(path)
        write = PendingWrite(
            os.urandom(8).hex(), run_id, path, len(folders), old.status.st_ino if old else None
        )
        happened = False
        try:
            announce(self._store, write)
            with open_parent(self._root, path, create=old is None) as (folder, name):
                staged = AtomicReplace(name, _staged_name(write), folder)
                mode = staged.write(new.pieces, like=old.metadata if old else None) if new else 0
                before = self._save_first(run_id, path, old)
                # Only now, so that both writes overlap the work on this digest.
                changed = Transition(path, before, FileState(mode, new.digest) if new else None)
                write = replace(write, effect=Effect(change, (*self._made(folders), changed)))
                announce(self._store, write)
                _require_unchanged(path, old, lstat_at(folder, name))
                with uninterrupted():
                    if new is None:
                        os.unlink(name, dir_fd=folder)
                    else:
                        staged.commit()
                    happened = True
                    on_done(change)
                if status := lstat_at(folder, name):
                    self._written[path] = StatKey.of(status)
        finally:
            # If the store fails now, the write stays announced and the next command records it.
            with uninterrupted(), suppress(StoreError):
                self._settle(write, happened=happened)

    def _settle(self, write: PendingWrite, *, happened: bool) -> None:
        if not happened:
            try:
                # First, so that a kill during this clean-up cannot look like a finished rename.
                announce(self._store, replace(write, effect=None))
            finally:
                self._clean_up(write)
        conclude(self._store, write, happened=happened)

    def _happened(self, write: PendingWrite) -> bool:
        if write.effect is None:
            return False
        try:
            with open_parent(self._root, write.path) as (folder, name):
                is_staged = lstat_at(folder, _staged_name(write)) is not None
                now = lstat_at(folder, name)
        except OSError:
            # Someone has since removed the folder. Naming the change is the safer guess.
            return True
        return not is_staged and (now and now.st_ino) != write.old_inode

    def _clean_up(self, write: PendingWrite) -> None:
        with suppress(OSError), open_parent(self._root, write.path) as (folder, _):
            os.unlink(_staged_name(write), dir_fd=folder)
        for made in folders_above(write.path)[::-1][: write.new_folders]:
            with suppress(OSError), open_parent(self._root, made) as (folder, name):
                os.rmdir(name, dir_fd=folder)

    def _save_first(self, run_id: int, path: str, old: Entry | None) -> FileState | None:
        """Save the old content if this is the run's first change to the path."""
        if old is None:
            return None
        if earlier := load_transition(self._store, run_id, path):
            return earlier.new if self.is_as_left(path, old) else old.state
        save_blob(self._store, old.content.digest, old.data)
        return old.state

    def _missing_folders(self, path: str) -> list[str]:
        return [each for each in folders_above(path) if not os.path.lexists(self._root / each)]

    def _made(self, folders: list[str]) -> Iterator[Transition]:
        for folder in folders:
            yield Transition(folder, None, FileState(os.lstat(self._root / folder).st_mode))


def _staged_name(write: PendingWrite) -> str:
    return f".stella-{write.token.replace('/', '')}.tmp"


def _require_unchanged(path: str, old: Entry | None, now: os.stat_result | None) -> None:
    """Editors and other programs do not take our lock."""
    if (old and StatKey.of(old.status)) != (now and StatKey.of(now)):
        raise ToolError(f"another program changed {path} during this call; read it and try again")
