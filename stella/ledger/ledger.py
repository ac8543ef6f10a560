"""`Ledger`, which starts and ends a session's runs, and `Run`, which records what one changes."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TypeAlias

from stella.config.settings import LedgerSettings
from stella.core.errors import StoreError, UsageError
from stella.core.events import Emit
from stella.core.report import Status, Violation
from stella.core.signals import uninterrupted
from stella.ledger import restore
from stella.ledger.counting import count_changes
from stella.ledger.files import VERBS, ReadTracker, RecordedFiles
from stella.ledger.history import path_patch
from stella.ledger.maintenance import StoreMaintenance
from stella.ledger.tracking.tracker import Tracker
from stella.ledger.writer import Writer
from stella.policy import PathPolicy
from stella.store import runs
from stella.store.records import FileState, Transition, add_changes, load_transitions

# What each path that the run had changed by then held. Any other still had its first old state.
Checkpoint: TypeAlias = Mapping[str, FileState | None]


class Run:
    """A run in progress: its file operations, its commands' changes, and its checkpoints."""

    def __init__(
        self,
        run_id: int,
        paths: PathPolicy,
        writer: Writer,
        reads: ReadTracker,
        tracker: Tracker | None,
        maintenance: StoreMaintenance,
        emit: Emit,
    ) -> None:
        self.id = run_id
        self.store = writer.store
        self._paths, self._writer, self._reads = paths, writer, reads
        self._tracker, self._maintenance, self._emit = tracker, maintenance, emit
        self.files = RecordedFiles(
            run_id, paths, writer, reads, emit, maintenance.recreate_if_removed
        )
        self.violations: list[Violation] = []
        # Blobs that a checkpoint needs, and that no row of the store names.
        self._pinned: set[str] = set()

    @contextmanager
    def track_changes(self, reason: str) -> Iterator[None]:
        """Attribute to this run whatever changes in the workspace during the block."""
        self._maintenance.recreate_if_removed()
        if tracker := self._tracker:
            tracker.refresh(self.id)
        # After the refresh, which may have saved some.
        self._maintenance.keep_blobs_open()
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
                    with uninterrupted(), self._maintenance.recovering():
                        self._record(tracker.scan(), reason)

    def checkpoint(self) -> Checkpoint:
        """The workspace as it is now, to compare with or to restore."""
        with self._writer.lock():
            states = {path: self._writer.state_of(path, save=True) for path in self.changed_paths()}
        self._pinned.update(state.digest for state in states.values() if state and state.digest)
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
                if now not in (change.old, change.new) and self._tracker:
                    conflicts.append(change.path)
                elif now != change.old:
                    steps.append(Transition(change.path, now, change.old))
            why = "left as it is, since something else has changed it"
            restore.notify_paths(self._emit, why, conflicts)
            steps = restore.without_moved_in(self.store, self.id, steps, self._emit)
            restore.require_restorable(self.store, steps)
            restore.Restore(self._writer, self.id, self._emit).run(steps, reason)
        for step in steps:
            self._reads.forget(step.path)

    def _record(self, transitions: list[Transition], reason: str) -> None:
        if not transitions:
            return
        changes = count_changes(self.store, transitions, reason, "shell", self._emit)
        for change in changes:
            self._emit(change)
            if not self._paths.allows_change(change.path):
                what = f"a command {VERBS[change.event]} {change.path}"
                detail = f"{what}, outside {self._paths.only_write}"
                self.violations.append(Violation("only-write", detail))
        try:
            add_changes(self.store, self.id, transitions, changes)
        except StoreError as error:
            raise StoreError(
                f"{error}. What this command changed is not in the ledger, and cannot be undone"
            ) from None
        self._maintenance.collect_garbage(self.id, self._pinned)


class Ledger:
    """A session's ledger. It owns the store and all else that outlasts a run, and lends them."""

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
        self._paths = paths
        self.emit = emit
        self.writer = restore.open_store(paths.root, emit)
        self.store = self.writer.store
        self._reads = ReadTracker()
        cap = settings.max_saved_mb << 20
        self._session_id: int | None = None
        self._tracker = None
        if settings.track:
            self._tracker = Tracker(paths, self.writer, cap, emit, has_one_command)
        self._maintenance = StoreMaintenance(self.writer, self._tracker, cap, emit)

    def start_run(self, kind: str, task: str, model: str | None = None) -> Run:
        self._maintenance.recreate_if_removed()
        with self.store.transaction():
            session_id = self._session_id or runs.start_session(self.store)
            run_id = runs.start_run(self.store, session_id, kind, task, model)
            self._maintenance.lock_run(run_id)
        self._session_id = session_id
        return Run(
            run_id,
            self._paths,
            self.writer,
            self._reads,
            self._tracker,
            self._maintenance,
            self.emit,
        )

    def end_run(
        self, run: Run, status: Status, reason: str | None = None, cost_usd: float | None = 0.0
    ) -> None:
        """Save the blobs that the run's patch and undo need, and record how it ended."""
        with uninterrupted():
            try:
                self._maintenance.recreate_if_removed()
                self.writer.recover()
                self.writer.save_new_blobs(run.id, self.emit)
                self._maintenance.collect_garbage(run.id)
                runs.end_run(self.store, run.id, status, reason, cost_usd)
            finally:
                self._maintenance.unlock_run(run.id)

    def close(self) -> None:
        with closing(self.store):
            self._maintenance.close()
            if self._tracker:
                self._tracker.close()
