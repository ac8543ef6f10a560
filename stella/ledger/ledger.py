"""`Ledger`, which starts and ends a session's runs, and `Run`, which records what one changes."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from typing import TypeAlias

from stella.config.settings import LedgerSettings
from stella.core.errors import StoreError, UsageError
from stella.core.events import Emit, Notice
from stella.core.log import suppress
from stella.core.report import Status, Violation
from stella.core.signals import uninterrupted
from stella.core.text import counted
from stella.ledger import restore
from stella.ledger.counting import count_changes
from stella.ledger.files import VERBS, ReadTracker, RecordedFiles
from stella.ledger.history import path_patch
from stella.ledger.tracking.tracker import Tracker
from stella.policy import PathPolicy
from stella.store import Lock, blobs, runs, tree_index
from stella.store.records import FileState, Transition, add_changes, load_transitions
from stella.store.store import run_lock

# What each path that the run had changed by then held. Any other still had its first old state.
Checkpoint: TypeAlias = Mapping[str, FileState | None]


class Run:
    """A run in progress: its file operations, its commands' changes, and its checkpoints."""

    def __init__(self, run_id: int, ledger: "Ledger") -> None:
        self.id = run_id
        self.store = ledger.store
        self._ledger, self._writer, self._emit = ledger, ledger.writer, ledger.emit
        self.files = RecordedFiles(
            run_id, ledger.paths, ledger.writer, ledger.reads, ledger.emit, ledger.recover_store
        )
        self.violations: list[Violation] = []
        # Blobs that a checkpoint needs, and that no row of the store names.
        self.pinned: set[str] = set()

    @contextmanager
    def track_changes(self, reason: str) -> Iterator[None]:
        """Attribute to this run whatever changes in the workspace during the block."""
        self._ledger.recover_store()
        if tracker := self._ledger.tracker:
            tracker.refresh(self.id)
        # After the refresh, which may have saved some.
        self._ledger.open_blobs.refresh()
        try:
            yield
        finally:
            is_unchanged = False
            try:
                # Most commands change nothing, and skip even the cost of `uninterrupted`.
                is_unchanged = not tracker or (tracker.is_clean() and self.store.is_in_place())
            finally:
                # Also if the check above was interrupted.
                if tracker and not is_unchanged:
                    with uninterrupted(), self._ledger.recovering_store():
                        self._record(tracker.scan(), reason)

    def checkpoint(self) -> Checkpoint:
        """The workspace as it is now, to compare with or to restore."""
        with self._writer.lock():
            states = {path: self._writer.state_of(path, save=True) for path in self.changed_paths()}
        self.pinned.update(state.digest for state in states.values() if state and state.digest)
        return states

    def changed_paths(self) -> list[str]:
        """Every path that the run has changed, even if it has changed it back."""
        return [each.path for each in load_transitions(self.store, self.id, net=False)]

    def changes_since(self, checkpoint: Checkpoint) -> list[Transition]:
        since = (
            Transition(each.path, checkpoint.get(each.path, each.old), each.new)
            for each in load_transitions(self.store, self.id, net=False)
        )
        return [each for each in since if each.old != each.new]

    def patch_since(self, checkpoint: Checkpoint) -> Iterator[tuple[str, bytes]]:
        """Each changed file with its patch, which is empty for a binary or unsaved one."""
        self._writer.save_new_blobs(self.id, self._emit)
        for change in self.changes_since(checkpoint):
            if change.event:
                yield change.path, path_patch(self.store, change, lambda _: None)

    def restore(self, checkpoint: Checkpoint, reason: str) -> None:
        """Take back what this run changed since a checkpoint. The ledger keeps both directions."""
        steps, conflicts = [], []
        with self._writer.lock():
            for change in self.changes_since(checkpoint):
                now = self._writer.state_of(change.path, save=True)
                # Without tracking, a later change may well be that of the run's own command.
                if now not in (change.old, change.new) and self._ledger.tracker:
                    conflicts.append(change.path)
                elif now != change.old:
                    steps.append(Transition(change.path, now, change.old))
            why = "left as it is, since something else has changed it"
            restore.notify_paths(self._emit, why, conflicts)
            steps = restore.without_moved_in(self.store, self.id, steps, self._emit)
            restore.require_restorable(self.store, steps)
            restore.Restore(self._writer, self.id, self._emit).run(steps, reason)
        for step in steps:
            self._ledger.reads.forget(step.path)

    def _record(self, transitions: list[Transition], reason: str) -> None:
        if not transitions:
            return
        changes = count_changes(self.store, transitions, reason, "shell", self._emit)
        for change in changes:
            self._emit(change)
            if not self._ledger.paths.allows_change(change.path):
                what = f"a command {VERBS[change.event]} {change.path}"
                detail = f"{what}, outside {self._ledger.paths.only_write}"
                self.violations.append(Violation("only-write", detail))
        try:
            add_changes(self.store, self.id, transitions, changes)
        except StoreError as error:
            raise StoreError(
                f"{error}. What this command changed is not in the ledger, and cannot be undone"
            ) from None
        self._ledger.collect_garbage(self)


class Ledger:
    """A session's ledger. It owns the store and all else that outlasts a run."""

    def __init__(
        self,
        paths: PathPolicy,
        emit: Emit,
        settings: LedgerSettings | None = None,
        *,
        has_one_command: bool = False,
    ) -> None:
        settings = settings or LedgerSettings()
        if paths.only_write and not settings.track:
            raise UsageError(
                "--only-write cannot be kept with --no-track, which hides what commands change; "
                "remove one of them"
            )
        self.paths, self.emit = paths, emit
        self.writer = restore.open_store(paths.root, emit)
        self.store = self.writer.store
        self.reads = ReadTracker()
        self.open_blobs = blobs.OpenBlobs(self.store)
        self._cap = settings.max_saved_mb << 20
        self._session_id: int | None = None
        self._run_locks: dict[int, Lock] = {}
        self.tracker = None
        if settings.track:
            self.tracker = Tracker(paths, self.writer, self._cap, emit, has_one_command)

    def start_run(self, kind: str, task: str, model: str | None = None) -> Run:
        self.recover_store()
        with self.store.transaction():
            session_id = self._session_id or runs.start_session(self.store)
            run_id = runs.start_run(self.store, session_id, kind, task, model)
            self._run_locks[run_id] = run_lock(self.store, run_id)
            # This may wait while another process checks whether an earlier attempt is alive.
            self._run_locks[run_id].acquire()
        self._session_id = session_id
        return Run(run_id, self)

    def end_run(
        self, run: Run, status: Status, reason: str | None = None, cost_usd: float | None = 0.0
    ) -> None:
        """Save the blobs that the run's patch and undo need, and record how it ended."""
        with uninterrupted():
            try:
                self.recover_store()
                self.writer.recover()
                self.writer.save_new_blobs(run.id, self.emit)
                run.pinned.clear()
                self.collect_garbage(run)
                runs.end_run(self.store, run.id, status, reason, cost_usd)
            finally:
                self._run_locks.pop(run.id).discard()

    def collect_garbage(self, run: Run) -> None:
        if blobs.is_collection_due(self.store, self._cap):
            index = self.tracker.index if self.tracker else None
            pinned = chain(run.pinned, index.uncached_digests() if index else ())
            if blobs.collect_garbage(self.store, self._cap, run.id, pinned) and index:
                index.note_own_collection()
            # A removed blob takes up space for as long as it is open.
            self.open_blobs.refresh()

    def recover_store(self) -> None:
        """Put `.stella` back if a command, such as `git clean -x`, has removed it."""
        if not self.store.is_in_place():
            with self.recovering_store():
                pass

    @contextmanager
    def recovering_store(self) -> Iterator[None]:
        """Put a removed store back before the block, and reset the tracker only after it.

        So the block can still scan for what the command that removed the store has changed.
        """
        if was_removed := self.store.recreate_if_removed():
            with suppress(StoreError), self.writer.lock():
                self.open_blobs.save_again()
            self.open_blobs.close()
        yield
        if was_removed:
            notice = "a command removed .stella; the ledger was put back"
            if lost := blobs.remove_lost(self.store):
                notice += (
                    f", but without {counted(lost, 'saved content')} of over 128 KiB: a run that "
                    "changed such a file cannot be undone"
                )
            self.emit(Notice(notice))
            # The locks' files were removed too.
            for lock in self._run_locks.values():
                lock.release()
                lock.acquire()
            # The index may name blobs that were lost.
            tree_index.clear_folders(self.store)
            if self.tracker:
                self.tracker.drop_index("the store was removed")

    def close(self) -> None:
        with closing(self.store):
            self.open_blobs.close()
            for lock in self._run_locks.values():
                lock.release()
            if self.tracker:
                self.tracker.close()
