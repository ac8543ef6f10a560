"""Keep the store whole and bounded while runs use it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from stella.core.errors import StoreError
from stella.core.events import Emit, Notice
from stella.core.log import suppress
from stella.core.text import counted
from stella.ledger.tracking.tracker import Tracker
from stella.ledger.writer import Writer
from stella.store import Lock, blobs, tree_index
from stella.store.store import run_lock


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
        self._open_blobs = blobs.OpenBlobs(writer.store)
        self._run_locks: dict[int, Lock] = {}

    def lock_run(self, run_id: int) -> None:
        self._run_locks[run_id] = run_lock(self._store, run_id)
        # This may wait while another process checks whether an earlier attempt is alive.
        self._run_locks[run_id].acquire()

    def unlock_run(self, run_id: int) -> None:
        self._run_locks.pop(run_id).discard()

    def keep_blobs_open(self) -> None:
        self._open_blobs.refresh()

    def collect_garbage(self, run_id: int, pinned: Iterable[str] = ()) -> None:
        if blobs.is_collection_due(self._store, self._cap):
            index = self._tracker.index if self._tracker else None
            pinned = chain(pinned, index.uncached_digests() if index else ())
            if blobs.collect_garbage(self._store, self._cap, run_id, pinned) and index:
                index.note_own_collection()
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
            # The locks' files were removed too.
            for lock in self._run_locks.values():
                lock.release()
                lock.acquire()
            # The index may name blobs that were lost.
            tree_index.clear_folders(self._store)
            if self._tracker:
                self._tracker.drop_index("the store was removed")

    def close(self) -> None:
        self._open_blobs.close()
        for lock in self._run_locks.values():
            lock.release()
