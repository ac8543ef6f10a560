"""Recover from a process that died during a run, and from a command that removed `.stella`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stella.core.errors import StellaError, StoreError
from stella.core.events import Emit, Event, Notice
from stella.core.log import suppress
from stella.core.text import counted
from stella.ledger.restore import Restore
from stella.ledger.tracking import Tracker
from stella.ledger.writer import Writer
from stella.store import Store, blobs, runs, tree_index
from stella.store.locks import RunLocks


def open_store(root: Path, emit: Emit) -> tuple[Store, Writer]:
    """Open a workspace's store for writing, and end the runs whose process has died."""
    store = Store(root)
    try:
        if store.is_temporary:
            emit(Notice(f"{root}/.stella is read-only, so no ledger will be kept"))
        writer = Writer(root, store)
        with closing(RunLocks(store)) as locks:
            unfinished = runs.unfinished_runs(store)
            if stale := locks.on_disk().difference(unfinished):
                _discard_stale_locks(store, locks, stale)
            for run_id in unfinished:
                if locks.acquire(run_id, wait=False):
                    try:
                        _end_dead_run(writer, run_id, emit)
                    finally:
                        locks.discard(run_id)
    except BaseException:
        store.close()
        raise
    return store, writer


def _discard_stale_locks(store: Store, locks: RunLocks, run_ids: set[int]) -> None:
    """Remove the lock of a run that died just before its start was committed, or after its end."""
    # A run takes its lock in the transaction that starts it, so none is starting meanwhile.
    with store.transaction():
        for run_id in run_ids.difference(runs.unfinished_runs(store)):
            if locks.acquire(run_id, wait=False):
                locks.discard(run_id)


def _end_dead_run(writer: Writer, run_id: int, emit: Emit) -> None:
    def emit_notices(event: Event) -> None:
        # The dead run's file changes must not count as this session's.
        if isinstance(event, Notice):
            emit(event)

    with writer.lock():
        blobs.discard_temp_file(writer.store)
        try:
            if Restore(writer, run_id, emit_notices).recover():
                emit(Notice(f"run {run_id} died while restoring files; that is now done"))
        except StellaError as error:
            emit(Notice(f"run {run_id} died while restoring files, and {error}"))
    writer.save_new_blobs(run_id, emit)
    if runs.is_undo_in_force(writer.store, run_id):
        runs.end_run(writer.store, run_id, "completed", None, 0.0)
    else:
        runs.end_run(writer.store, run_id, "aborted", "its process ended before the run did", None)


class RemovalRecovery:
    """Puts `.stella` back after a command, such as `git clean -x`, has removed it.

    The rows come from the open connection, and the large blobs from descriptors kept open for this.
    """

    def __init__(
        self, writer: Writer, locks: RunLocks, tracker: Tracker | None, emit: Emit
    ) -> None:
        self._writer, self._locks, self._tracker, self._emit = writer, locks, tracker, emit
        self._store = writer.store
        self._open_blobs = blobs.OpenBlobs(writer.store)

    def keep_blobs_open(self) -> None:
        self._open_blobs.refresh()

    def recover(self) -> None:
        if not self._store.is_in_place():
            with self.recovering():
                pass

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Put the store back before the block, and reset the tracker only after it.

        So the block can still scan for what the command that removed the store has changed.
        """
        if was_removed := self._store.recreate_if_removed():
            with suppress(StoreError), self._writer.lock():
                self._open_blobs.save_again()
            self._open_blobs.close()
        yield
        if was_removed:
            notice = "a command removed .stella; the ledger was put back"
            if lost := blobs.remove_lost(self._store):
                notice += (
                    f", but without {counted(lost, 'saved content')} of over 128 KiB: a run that "
                    "changed such a file cannot be undone"
                )
            self._emit(Notice(notice))
            self._locks.reacquire()
            # The index may name blobs that were lost.
            tree_index.clear_folders(self._store)
            if self._tracker:
                self._tracker.drop_index("the store was removed")

    def close(self) -> None:
        self._open_blobs.close()
