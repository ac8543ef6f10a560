"""A session's hold on the workspace: it starts and ends runs, and ends those whose process died."""

from itertools import chain
from typing import TYPE_CHECKING

from stella.config.settings import LedgerSettings
from stella.core.errors import StellaError, StoreError, UsageError
from stella.core.events import Emit, Event, Notice
from stella.core.log import suppress
from stella.core.report import Status
from stella.core.signals import uninterrupted
from stella.core.text import counted
from stella.ledger import retention
from stella.ledger.files import Sightings
from stella.ledger.run import Run
from stella.ledger.writer import Writer
from stella.policy import PathPolicy
from stella.store import Store, blobs, pictures, runs
from stella.store.locks import Lock, locked_runs, run_lock

if TYPE_CHECKING:
    from stella.ledger.tracking import Tracker
    from stella.store.lifeline import Lifeline


class Ledger:
    def __init__(
        self,
        paths: PathPolicy,
        emit: Emit,
        settings: LedgerSettings | None = None,
        *,
        has_one_command: bool = False,
    ) -> None:
        self._has_one_command = has_one_command
        self._settings = settings = settings or LedgerSettings()
        if paths.only_write and not settings.track:
            raise UsageError(
                "--only-write cannot be kept with --no-track, which hides what commands change; "
                "remove one of them"
            )
        self.store = Store(paths.root)
        self.paths = paths
        self.emit = emit
        self.sightings = Sightings()
        self._writer = Writer(paths.root, self.store)
        self._tracker: Tracker | None = None
        self._lifeline: Lifeline | None = None
        self._session_id: int | None = None
        self._run_locks: dict[int, Lock] = {}
        try:
            if self.store.is_temporary:
                emit(Notice(f"{paths.root}/.stella is read-only, so no ledger will be kept"))
            self._recover()
        except BaseException:
            self.close()
            raise

    def start_run(self, kind: str, task: str, model: str | None = None) -> Run:
        self.revive()
        with self.store.transaction():
            session_id = self._session_id or runs.start_session(self.store)
            run_id = runs.start_run(self.store, session_id, kind, task, model)
            self._hold(run_id)
        self._session_id = session_id
        return Run(run_id, self)

    def end_run(
        self, run: Run, status: Status, reason: str | None = None, cost_usd: float | None = 0.0
    ) -> None:
        with uninterrupted():
            try:
                self.revive()
                self._writer.settle_leftovers()
                run.save_last_contents()
                run.pinned.clear()
                self.tidy(run)
                runs.end_run(self.store, run.id, status, reason, cost_usd)
            finally:
                self._run_locks.pop(run.id).discard()

    def tracker(self) -> "Tracker | None":
        """Made for the first command, so that file tools alone never pay for it."""
        if self._tracker is None and self._settings.track:
            from stella.ledger.tracking import Tracker

            self._tracker = Tracker(self.paths, self.store, self._cap, self.emit)
            if not self._has_one_command:
                self._tracker.listen()
        return self._tracker

    def tidy(self, run: Run) -> None:
        if retention.is_due(self.store, self._cap):
            pinned = chain(run.pinned, self._tracker.pictured_digests() if self._tracker else ())
            if retention.sweep(self.store, self._cap, run.id, pinned) and self._tracker:
                self._tracker.count_own_sweep()
            if self._lifeline:
                # What was dropped takes up space for as long as it is held.
                self._lifeline.hold()

    def revive(self) -> None:
        if self.put_store_back():
            self.recover_from_removal()

    def hold_contents(self) -> None:
        """Just before a command, which may remove `.stella` as `git clean -x` does."""
        if self._lifeline is None:
            from stella.store.lifeline import Lifeline

            self._lifeline = Lifeline(self.store.contents_folder)
        self._lifeline.hold()

    def put_store_back(self) -> bool:
        """Returns whether it had been removed. If so, `recover_from_removal` comes next."""
        if not self.store.revive():
            return False
        if self._lifeline:
            with suppress(StoreError), self._writer.exclusive():
                for descriptor in self._lifeline.descriptors():
                    blobs.save_copy(self.store, descriptor)
            self._lifeline.release()
        return True

    def recover_from_removal(self) -> None:
        """Take the runs' locks again, and say what could not be put back."""
        notice = "a command removed .stella; the ledger was put back"
        if lost := blobs.forget_lost(self.store):
            notice += (
                f", but without {counted(lost, 'saved content')} of over 128 KiB: a run that "
                "changed such a file cannot be undone"
            )
        self.emit(Notice(notice))
        for run_id in list(self._run_locks):
            self._run_locks.pop(run_id).release()
            self._hold(run_id)
        pictures.forget_folders(self.store)
        if self._tracker:
            self._tracker.forget()

    def close(self) -> None:
        if self._lifeline:
            self._lifeline.release()
        while self._run_locks:
            self._run_locks.popitem()[1].release()
        try:
            if self._tracker:
                # The stored picture is only a cache.
                with suppress(StoreError):
                    self._tracker.close()
        finally:
            self.store.close()

    @property
    def _cap(self) -> int:
        return self._settings.max_saved_mb << 20

    def _hold(self, run_id: int) -> None:
        self._run_locks[run_id] = run_lock(self.store, run_id)
        # Another process may be holding it for a moment, to see if an earlier try was alive.
        self._run_locks[run_id].acquire()

    def _recover(self) -> None:
        unfinished = runs.unfinished_runs(self.store)
        if strays := locked_runs(self.store).difference(unfinished):
            self._discard_locks(strays)
        for run_id in unfinished:
            lock = run_lock(self.store, run_id)
            if lock.acquire(wait=False):
                try:
                    self._end_dead_run(Run(run_id, self))
                finally:
                    lock.discard()

    def _discard_locks(self, run_ids: set[int]) -> None:
        """Their process died just before its run's start was committed, or just after its end."""
        # A run takes its lock in the transaction that starts it, so none is starting meanwhile.
        with self.store.transaction():
            for run_id in run_ids.difference(runs.unfinished_runs(self.store)):
                if (lock := run_lock(self.store, run_id)).acquire(wait=False):
                    lock.discard()

    def _end_dead_run(self, run: Run) -> None:
        """Its events are not this session's, so only the notices are passed on."""
        from stella.ledger.restoring import Restore
        from stella.store import restores

        with self._writer.exclusive():
            blobs.discard_incoming(self.store)
            try:
                if Restore(self.paths.root, self.store, run.id, self._only_notices).resume():
                    self.emit(Notice(f"run {run.id} died while restoring files; that is now done"))
            except StellaError as error:
                self.emit(Notice(f"run {run.id} died while restoring files, and {error}"))
        run.save_last_contents()
        if restores.is_in_force(self.store, run.id):
            runs.end_run(self.store, run.id, "completed", None, 0.0)
        else:
            runs.end_run(
                self.store, run.id, "aborted", "its process ended before the run did", None
            )

    def _only_notices(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.emit(event)
