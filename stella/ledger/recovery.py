"""End the runs whose process has died: finish their restores, and record what they changed."""

from stella.config.locations import StoreLocation
from stella.core.errors import StellaError, StoreError, StoreFull
from stella.core.events import Emit, Event, Notice
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.core.text import counted
from stella.ledger.counting import LineCounter
from stella.ledger.tracking.tracker import Tracker
from stella.ledger.writer import Writer
from stella.store import Store, journal, records, runs, tree_index, turns, undos
from stella.store.locks import RunLock, runs_with_lock_files

UNKNOWN_CHANGES = "what its last command changed is not known, since no earlier state was saved"


def open_store(location: StoreLocation, emit: Emit) -> Writer:
    """Open a workspace's store for writing, and end the runs whose process has died."""
    store = Store(location, emit=emit)
    writer = Writer(location.root, store)
    try:
        if store.is_temporary:
            emit(Notice(f"{location.folder} is read-only, so no ledger will be kept"))
        if stale := runs_with_lock_files(store).difference(runs.unfinished_runs(store)):
            _discard_stale_locks(store, stale)
        # The command that opens it may be the one to make room.
        with suppress(StoreFull):
            end_dead_runs(writer, emit)
    except BaseException:
        store.close()
        raise
    return writer


def end_dead_runs(writer: Writer, emit: Emit) -> None:
    def emit_notices(event: Event) -> None:
        # A dead run's file changes must not count as this session's.
        if isinstance(event, Notice):
            emit(event)

    for run_id in turns.runs_with_processes(writer.store):
        lock = RunLock(writer.store, run_id)
        try:
            if lock.take_over():
                _end_dead_run(writer, run_id, lock, emit_notices)
                lock.discard()
        finally:
            lock.release()


def _discard_stale_locks(store: Store, run_ids: set[int]) -> None:
    """Remove the lock of a run that died just before its start was committed, or after its end."""
    # A run takes its lock in the transaction that starts it, so none is starting meanwhile.
    with store.transaction():
        for run_id in run_ids.difference(runs.unfinished_runs(store)):
            lock = RunLock(store, run_id)
            if lock.acquire(wait=False):
                lock.discard()


def _end_dead_run(writer: Writer, run_id: int, lock: RunLock, emit: Emit) -> None:
    store = writer.store
    with writer.lock():
        # It may have ended by itself since it was listed.
        if run_id not in runs.unfinished_runs(store):
            return
        _finish_restore(writer, run_id, emit)
        tracker = Tracker.of_dead_run(writer, run_id, emit)
        if lock.command is not None:
            _record_command(store, tracker, run_id, lock, emit)
    writer.save_new_blobs(run_id, emit)
    with store.transaction():
        runs.add_caveats(store, run_id, tracker.moved_heads(run_id) if tracker else ())
        tree_index.remove_baseline(store, run_id)
        if undos.is_in_force(store, run_id):
            runs.end_run(store, run_id, "completed", None, 0.0)
        else:
            runs.end_run(store, run_id, "aborted", "its process ended before the run did", None)
    counter = LineCounter(writer, emit, records.pending_counts(store, run_id))
    counter.count_quickly()
    counter.save(run_id)


def _finish_restore(writer: Writer, run_id: int, emit: Emit) -> None:
    if pending := journal.pending_restore(writer.store, run_id):
        # So that `stella exec` does not load it.
        from stella.ledger.restore import Restore

        try:
            Restore(writer, run_id, emit).finish(pending)
            emit(Notice(f"run {run_id} died while restoring files; that is now done"))
        except StoreError:
            raise
        except StellaError as error:
            emit(Notice(f"run {run_id} died while restoring files, and {error}"))


def _record_command(
    store: Store, tracker: Tracker | None, run_id: int, lock: RunLock, emit: Emit
) -> None:
    found = tracker.scan(lock.command or "") if tracker else None
    with uninterrupted():
        with store.transaction():
            runs.mark_recovered(store, run_id)
            if tracker and found:
                tracker.commit(found)
            else:
                runs.add_caveats(store, run_id, [UNKNOWN_CHANGES])
        lock.log_command(None)
    what = UNKNOWN_CHANGES
    if found:
        what = f"{counted(len(found.changes), 'change')} found since, which may include later edits"
    emit(Notice(f"run {run_id}'s last command was left unrecorded; now under it: {what}"))
