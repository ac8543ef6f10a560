"""Keep the store whole and bounded while runs use it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from stella.core.events import Emit, Notice
from stella.core.text import counted, numbered
from stella.ledger.tracking.tracker import Tracker
from stella.ledger.writer import Writer
from stella.store import collection, tree_index
from stella.store.locks import RunLock
from stella.store.open_packs import OpenPacks


class StoreMaintenance:
    """Holds the locks of live runs, collects garbage, and puts back a store that was removed.

    The rows then come from the open connection, and the packs from descriptors kept open for it.
    """

    def __init__(self, writer: Writer, tracker: Tracker | None, cap: int, emit: Emit) -> None:
        self._writer = writer
        self._store = writer.store
        self._tracker = tracker
        self._cap = cap
        self._emit = emit
        self._open_packs = OpenPacks(writer.store)
        self._run_locks: dict[int, RunLock] = {}
        # The store was put back, so the tree index may name blobs that were lost.
        self._is_index_suspect = False

    def lock_run(self, run_id: int) -> RunLock:
        self._run_locks[run_id] = lock = RunLock(self._store, run_id)
        # This may wait while another process checks whether an earlier attempt is alive.
        lock.acquire()
        return lock

    def unlock_run(self, run_id: int) -> None:
        lock = self._run_locks.pop(run_id)
        # The file stays if it names a command that the next process must record.
        (lock.discard if lock.command is None else lock.release)()

    def keep_packs_open(self) -> None:
        self._open_packs.refresh()

    def collect_garbage(self, run_id: int, pinned: Iterable[str] = ()) -> None:
        store, index = self._store, self._tracker.index if self._tracker else None
        if collection.is_collection_due(store, self._cap):
            pinned = chain(pinned, index.unstored_digests() if index else ())
            with self._writer.lock():
                if swept := collection.sweep(store, self._cap, run_id, pinned):
                    if index:
                        index.note_own_collection()
                    self._report_lost(swept.lost_runs)
                    collection.compact(store, self._cap, swept)
        # A removed pack takes up space for as long as it is open.
        self._open_packs.refresh()

    def recreate_if_removed(self) -> None:
        """Put `.stella` back if a command, such as `git clean -x`, has removed it."""
        if self._is_index_suspect or not self._store.is_in_place():
            with self.recovering():
                pass

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Put a removed store back before the block, and reset the tracker only after it.

        So the block can still scan for what the command that removed the store has changed. While
        a command still runs, in the background, the reset waits for its end.
        """
        lost = 0
        if was_removed := self._store.recreate_if_removed():
            for lock in self._run_locks.values():
                lock.renew()
            with self._writer.lock():
                lost = self._open_packs.write_out()
        yield
        if was_removed:
            notice = "a command removed .stella; the ledger was put back"
            if lost:
                what = f"{counted(lost, 'pack')} of saved contents"
                notice += f", but without {what}: a run that needs one cannot be undone"
            self._emit(Notice(notice))
            self._is_index_suspect = True
        if self._is_index_suspect and all(x.command is None for x in self._run_locks.values()):
            tree_index.clear_folders(self._store)
            self._is_index_suspect = False
            if self._tracker:
                self._tracker.drop_index("the store was removed")

    def close(self) -> None:
        self._open_packs.close()
        for lock in self._run_locks.values():
            lock.release()

    def _report_lost(self, lost: list[int]) -> None:
        if lost:
            runs = numbered("run", lost)
            why = "old contents were dropped to keep under [ledger] max_saved_mb"
            self._emit(Notice(f"{runs} can no longer be undone, since {why}"))
