"""Keep the store whole and bounded while runs use it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from stella.core.errors import StoreError
from stella.core.events import Emit, Notice
from stella.core.log import suppress
from stella.core.text import counted, some_of
from stella.ledger.tracking.tracker import Tracker
from stella.ledger.writer import Writer
from stella.store import blobs, tree_index
from stella.store.locks import RunLock
from stella.store.open_blobs import OpenBlobs


class StoreMaintenance:
    """Holds the locks of live runs, collects garbage, and puts back a store that was removed.

    The rows then come from the open connection, and large blobs from descriptors kept open for it.
    """

    def __init__(self, writer: Writer, tracker: Tracker | None, cap: int, emit: Emit) -> None:
        self._writer = writer
        self._store = writer.store
        self._tracker = tracker
        self._cap = cap
        self._emit = emit
        self._open_blobs = OpenBlobs(writer.store)
        self._run_locks: dict[int, RunLock] = {}

    def lock_run(self, run_id: int) -> RunLock:
        self._run_locks[run_id] = lock = RunLock(self._store, run_id)
        # This may wait while another process checks whether an earlier attempt is alive.
        lock.acquire()
        return lock

    def unlock_run(self, run_id: int) -> None:
        lock = self._run_locks.pop(run_id)
        # The file stays if it names a command that the next process must record.
        (lock.discard if lock.command is None else lock.release)()

    def keep_blobs_open(self) -> None:
        self._open_blobs.refresh()

    def collect_garbage(self, run_id: int, pinned: Iterable[str] = ()) -> None:
        if blobs.is_collection_due(self._store, self._cap):
            index = self._tracker.index if self._tracker else None
            pinned = chain(pinned, index.unstored_digests() if index else ())
            dropped = blobs.collect_garbage(self._store, self._cap, run_id, pinned)
            if dropped is not None and index:
                index.note_own_collection()
            if dropped:
                runs = f"run{'s' * (len(dropped) > 1)} {some_of(list(map(str, dropped)))}"
                why = "old contents were dropped to keep under [ledger] max_saved_mb"
                self._emit(Notice(f"{runs} can no longer be undone, since {why}"))
            # A removed blob takes up space for as long as it is open.
            self._open_blobs.refresh()

    def recreate_if_removed(self) -> None:
        """Put `.stella` back if a command, such as `git clean -x`, has removed it."""
        if not self._store.is_in_place():
            with self.recovering():
                pass

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Put a removed store back before the block, and reset the tracker only after it.

        So the block can still scan for what the command that removed the store has changed.
        """
        if was_removed := self._store.recreate_if_removed():
            for lock in self._run_locks.values():
                lock.renew()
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
            # The index may name blobs that were lost.
            tree_index.clear_folders(self._store)
            if self._tracker:
                self._tracker.drop_index("the store was removed")

    def close(self) -> None:
        self._open_blobs.close()
        for lock in self._run_locks.values():
            lock.release()
