"""A session's hold on the workspace: it starts and ends runs, and ends those whose process died."""

from contextlib import suppress

from stella.core.errors import StellaError
from stella.core.events import Emit, Notice
from stella.core.settings import LedgerSettings
from stella.core.signals import uninterrupted
from stella.core.summary import Status
from stella.ledger import disk
from stella.ledger.run import Run
from stella.ledger.sightings import Sightings
from stella.ledger.workspace import Workspace
from stella.ledger.writer import Writer
from stella.store import Store, runs
from stella.store.contents import discard_incoming, has_content, save_content
from stella.store.locks import Lock
from stella.store.pending import pending_writes
from stella.store.records import load_transitions


class Ledger:
    def __init__(
        self, workspace: Workspace, emit: Emit, settings: LedgerSettings | None = None
    ) -> None:
        self.store = Store(workspace.root)
        self._workspace = workspace
        self._emit = emit
        self._writer = Writer(workspace.root, self.store)
        self._sightings = Sightings()
        self._session_id: int | None = None
        # Each is held for as long as its run lasts, which is how others tell that it is alive.
        self._run_locks: dict[int, Lock] = {}
        try:
            if self.store.is_temporary:
                emit(Notice(f"{workspace.root}/.stella is read-only, so no ledger will be kept"))
            self._recover()
        except BaseException:
            self.close()
            raise

    def start_run(self, kind: str, task: str, model: str | None = None) -> Run:
        with self.store.transaction():
            session_id = self._session_id or runs.start_session(self.store)
            run_id = runs.start_run(self.store, session_id, kind, task, model)
            self._run_locks[run_id] = self._lock_of(run_id)
            # Another process may be holding it for a moment, to see if an earlier try was alive.
            self._run_locks[run_id].acquire()
        self._session_id = session_id
        return Run(run_id, self._workspace, self.store, self._sightings, self._emit)

    def end_run(
        self, run: Run, status: Status, reason: str | None = None, cost_usd: float | None = 0.0
    ) -> None:
        with uninterrupted():
            try:
                self._finish(run.id, status, reason, cost_usd)
            finally:
                self._run_locks.pop(run.id).discard()

    def close(self) -> None:
        while self._run_locks:
            self._run_locks.popitem()[1].release()
        self.store.close()

    def _recover(self) -> None:
        for run_id in runs.unfinished_runs(self.store):
            lock = self._lock_of(run_id)
            if lock.acquire(wait=False):
                try:
                    with self._writer.exclusive():
                        discard_incoming(self.store)
                    self._finish(run_id, "aborted", "its process ended before the run did", None)
                finally:
                    lock.discard()

    def _finish(self, run_id: int, status: Status, reason: str | None, cost: float | None) -> None:
        # A run that wrote nothing does not wait for another process's long edit.
        if pending_writes(self.store) or load_transitions(self.store, run_id):
            with self._writer.exclusive():
                self._save_last_contents(run_id)
        runs.end_run(self.store, run_id, status, reason, cost)

    def _save_last_contents(self, run_id: int) -> None:
        for transition in load_transitions(self.store, run_id):
            wanted = transition.new and transition.new.digest
            # Another run that has replaced the file since saved this as its own old content.
            if not wanted or has_content(self.store, wanted):
                continue
            with suppress(OSError, StellaError):
                entry = disk.read_entry(self._workspace.root, transition.path)
                if entry is not None and entry.digest == wanted:
                    save_content(self.store, wanted, entry.data)
                    continue
            self._emit(Notice(f"run {run_id}'s version of {transition.path} could not be saved"))

    def _lock_of(self, run_id: int) -> Lock:
        return Lock(self.store, f"run-{run_id}")
