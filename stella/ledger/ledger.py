"""`Ledger`, which starts and ends a session's runs, and `Run`, which records what one changes."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TypeAlias

from stella.config.settings import LedgerSettings
from stella.core.errors import StoreError, StoreFull, UsageError
from stella.core.events import Emit, Event, FileChange, Notice
from stella.core.log import suppress
from stella.core.report import Status, Violation
from stella.core.signals import uninterrupted
from stella.core.text import numbered
from stella.fs.spelling import respelled
from stella.ledger import recovery
from stella.ledger.contents import OpenFile
from stella.ledger.counting import LineCounter
from stella.ledger.files import VERBS, ReadTracker, RecordedFiles
from stella.ledger.maintenance import StoreMaintenance
from stella.ledger.notices import notify_paths
from stella.ledger.tracking.findings import Findings
from stella.ledger.tracking.tracker import Tracker
from stella.policy import PathPolicy
from stella.store import denied_copies, records, room, runs, tree_index
from stella.store.locks import RunLock
from stella.store.records import PendingCount
from stella.store.transitions import FileState, Transition, load_transitions, outside_work

# What each path that the run had changed by then held. Any other still had its first old state.
Checkpoint: TypeAlias = Mapping[str, FileState | None]
UNTRACKED = "what its commands changed is not known, since tracking was off (--no-track)"
# SQLite keeps every page that it has written, and those of past runs are not read again.
_SESSIONS_PER_TRIM = 500


def require_tracking(flag: str, settings: LedgerSettings) -> None:
    if not settings.track:
        raise UsageError(
            f"{flag} cannot be kept with --no-track, which hides what commands change; "
            "remove one of them"
        )


def only_write_violations(tracker: Tracker, changes: Iterable[PendingCount]) -> list[Violation]:
    paths = tracker.paths
    return [
        Violation("only-write", f"a command {VERBS[x.event]} {x.path}, outside {paths.only_write}")
        for x, _, _ in changes
        if not (paths.allows_change(x.path) or tracker.is_watched_only_as_used(x.path))
    ]


class Run:
    """A run in progress: its file operations, its commands' changes, and its checkpoints."""

    def __init__(self, run_id: int, lock: RunLock, ledger: "Ledger") -> None:
        self.id = run_id
        self.store = ledger.store
        self._lock, self._cancel, self._emit = lock, ledger.cancel, ledger.emit
        self._paths, self._writer, self._reads = ledger.paths, ledger.writer, ledger.reads
        self._tracker, self._maintenance = ledger.tracker, ledger.maintenance
        self.files = RecordedFiles(
            run_id,
            self._paths,
            self._writer,
            self._reads,
            self._note_touch,
            self.catch_up,
            self._is_unrecorded,
        )
        self.violations: list[Violation] = []
        # Blobs that a checkpoint needs, and that no row of the store names.
        self._pinned: set[str] = set()
        # What the last command changed, until the store has taken it.
        self._found: Findings | None = None
        self._has_untracked_command = False
        # The reason for what changes between commands, while any runs in the background.
        self._background: str | None = None

    def watch(self, operands: Iterable[str]) -> None:
        """For the rest of the session, watch the files that a command names, even ignored ones."""
        if self._tracker:
            self._tracker.watch(path for each in operands for path in self._paths.named_by(each))

    @contextmanager
    def track_changes(self, reason: str) -> Iterator[None]:
        """Attribute to this run whatever changes in the workspace during the block."""
        self.catch_up()
        tracker = self._tracker
        # A refresh would discard what a background command has changed since `catch_up`.
        if tracker and not self._background:
            tracker.refresh(self.id)
        elif not (tracker or self._has_untracked_command):
            runs.add_caveats(self.store, self.id, [UNTRACKED])
            self._has_untracked_command = True
        # After the refresh, which may have saved some.
        self._maintenance.keep_packs_open()
        if not tracker:
            self._reads.forget_unread()
            yield
            return
        self._lock.log_command(reason)
        try:
            yield
        finally:
            is_unchanged = False
            try:
                # Most commands change nothing, and skip even the cost of `uninterrupted`.
                is_unchanged = tracker.is_clean() and self.store.is_in_place()
            finally:
                # Also if the check above was interrupted.
                if is_unchanged:
                    self._lock.log_command(self._background)
                else:
                    self._record_if_there_is_room(tracker, reason)

    def track_background(self, reason: str | None) -> None:
        """From now on, attribute what changes between commands too. None ends that."""
        with self.track_changes(self._background or reason or ""):
            self._background = reason

    def catch_up(self) -> None:
        """Before anything more changes: record what commands have changed, and mend the store."""
        if self._tracker and self._lock.command is not None:
            self._record(self._tracker, self._lock.command)
        self._maintenance.recreate_if_removed()

    def checkpoint(self) -> Checkpoint:
        """The workspace as it is now, to compare with or to restore."""
        with self._writer.lock():
            states = {
                path: self._writer.contents.state_of(path, save=True)
                for path in self.changed_paths()
            }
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

    def patch_since(self, checkpoint: Checkpoint) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each changed file with its patch, which is empty for a binary, unsaved or denied one."""
        # Here and in `restore`, so that `stella exec` does not load them.
        from stella.ledger.patches import readable_patch

        self._writer.save_new_blobs(self.id, self._emit)
        for change in self.changes_since(checkpoint):
            if change.event:
                yield change.path, readable_patch(self.store, self._paths, change, lambda *_: None)

    def restore(self, checkpoint: Checkpoint, reason: str) -> None:
        """Take back what this run changed since a checkpoint. The ledger keeps both directions."""
        from stella.ledger.restore import PendingRestore, Restore, unsafe_respellings

        self.catch_up()
        steps, conflicts, kept = [], [], []
        moved_in = outside_work(self.store, self.id, "moved_in")
        with self._writer.lock():
            changes, state_of = self.changes_since(checkpoint), self._writer.contents.state_of
            unlisted = respelled(str(self._writer.root), (each.path for each in changes))
            for change in changes:
                now = None if change.path in unlisted else state_of(change.path, save=True)
                # Without tracking, a later change may well be that of the run's own command.
                if now not in (change.old, change.new) and self._tracker:
                    conflicts.append(change.path)
                elif change.old is None and change.path in moved_in:
                    kept.append(change.path)
                elif now != change.old:
                    steps.append(Transition(change.path, now, change.old))
            if unsafe := unsafe_respellings(unlisted, changes, {x.path: x for x in steps}):
                steps = [step for step in steps if step.path not in unsafe]
                notify_paths(self._emit, "left as it is, since its case changed", sorted(unsafe))
            why = "left as it is, since something else has changed it"
            notify_paths(self._emit, why, conflicts)
            why = "left in place, since the run only moved it from an unwatched place"
            notify_paths(self._emit, why, kept)
            Restore(self._writer, self.id, self._emit).run(PendingRestore(reason, steps))
        for step in steps:
            self._reads.follow(step.path, step.digests, if_read=True)

    def _is_unrecorded(self, path: str, now: OpenFile | None) -> bool:
        return bool(self._background and self._tracker and self._tracker.has_missed(path, now))

    def _note_touch(self, event: Event) -> None:
        if self._tracker and isinstance(event, FileChange):
            self._tracker.watch([event.path])
        self._maintenance.keep_packs_open()
        self._emit(event)

    def _record_if_there_is_room(self, tracker: Tracker, reason: str) -> None:
        try:
            self._record(tracker, reason)
        except StoreFull as error:
            self._emit(Notice(f"{error}. Then this command's changes will be recorded"))

    def _record(self, tracker: Tracker, reason: str) -> None:
        """Scan, record, and only then count, so that undo works even if the count never ends."""
        counter = LineCounter(self._writer, self._emit)
        try:
            with uninterrupted(), self._maintenance.recovering(), self._writer.lock():
                room.release_reserve_if_full(self.store)
                if self._found is None:
                    self._found = tracker.scan(reason)
                    counter.pending = self._found.changes if self._found else ()
                    self.violations += only_write_violations(tracker, counter.pending)
                if found := self._found:
                    tracker.commit(found)
                    # Beside a background command, a person's edit is taken for the run's.
                    for each in () if self._background else found.changes:
                        self._reads.follow(each.change.path, each.digests)
                caveats = found.caveats if found else [recovery.UNKNOWN_CHANGES]
                runs.add_caveats(self.store, self.id, () if found else caveats)
                self._found = None
                self._lock.log_command(self._background)
                for caveat in caveats:
                    self._emit(Notice(caveat))
            counter.count(self._cancel)
        finally:
            if counter.pending:
                with uninterrupted():
                    counter.save(self.id)
                    for change in counter.changes:
                        self._emit(change)
        if counter.pending:
            with suppress(StoreFull):
                self._maintenance.collect_garbage(self.id, self._pinned)


class Ledger:
    """A session's ledger. It owns the store and all else that outlasts a run, and lends them."""

    def __init__(
        self,
        paths: PathPolicy,
        emit: Emit,
        settings: LedgerSettings | None = None,
        *,
        cancel: threading.Event | None = None,
        has_one_command: bool = False,
    ) -> None:
        settings = settings or LedgerSettings()
        if paths.only_write:
            require_tracking("--only-write", settings)
        self.paths, self.emit, self.cancel = paths, emit, cancel
        self.writer = recovery.open_store(paths.store, emit)
        self.store = self.writer.store
        self.reads = ReadTracker()
        self.writer.contents.cap = cap = settings.max_saved_mb << 20
        self.writer.contents.is_denied = paths.is_denied
        self._read_rules = paths.reads.workspace_rules() if paths.reads else ""
        self._session_id: int | None = None
        # Whether another agent's tool is at work, and may remove the store meanwhile.
        self.has_open_call = False
        self.tracker = None
        if settings.track:
            self.tracker = Tracker(paths, self.writer, cap, emit, has_one_command)
        self.maintenance = StoreMaintenance(self.writer, self.tracker, cap, emit)
        if kind := self.store.network_file_system:
            how = "so the whole tree is scanned around each command, and the store is slower"
            emit(Notice(f"the workspace is on a network file system ({kind}), {how}"))

    def recover(self) -> None:
        """End the runs whose process has died, even since this session opened."""
        self.maintenance.recreate_if_removed()
        recovery.end_dead_runs(self.writer, self.emit)

    def check_for_denied_copies(self) -> None:
        """Between runs: find out what a sandbox that cannot hide the store must know."""
        self.maintenance.recreate_if_removed()
        if self._read_rules and denied_copies.why_exposed(self.store.path.parent, self._read_rules):
            with self.writer.lock():
                denied_copies.check(self.store, self._read_rules, self.paths.is_denied)

    def prepare_for_run(self) -> None:
        self.maintenance.recreate_if_removed()
        # A dead run that cannot be ended yet counts as one that overlaps this.
        with suppress(StoreError):
            recovery.end_dead_runs(self.writer, self.emit)
        room.keep_reserve(self.store)
        denied_copies.forget_unless(self.store, self._read_rules)
        if self.tracker:
            self.tracker.leave_resumed_run()

    def start_run(self, kind: str, task: str, model: str | None = None) -> Run:
        self.prepare_for_run()
        with self.store.transaction():
            session_id = self._session_id or runs.start_session(self.store)
            run_id = runs.start_run(self.store, session_id, kind, task, model)
            lock = self.maintenance.lock_run(run_id)
        self._session_id = session_id
        return Run(run_id, lock, self)

    def end_run(
        self, run: Run, status: Status, reason: str | None = None, cost_usd: float | None = 0.0
    ) -> None:
        """Save the blobs that the run's patch and undo need, and record how it ended."""
        with uninterrupted():
            try:
                room.release_reserve_if_full(self.store)
                run.catch_up()
                self.writer.recover()
                self.writer.save_new_blobs(run.id, self.emit)
                self.maintenance.collect_garbage(run.id)
                caveats = self.tracker.moved_heads(run.id) if self.tracker else []
                with self.store.transaction():
                    runs.add_caveats(self.store, run.id, caveats)
                    tree_index.remove_baseline(self.store, run.id)
                    runs.end_run(self.store, run.id, status, reason, cost_usd)
            finally:
                self.maintenance.unlock_run(run.id)
            for text in [*caveats, *self._overlap_notice(run.id)]:
                self.emit(Notice(text))

    def end_session(self) -> None:
        """Keep the store open and the tree index warm, but make the next run a new session's."""
        if self._session_id and self._session_id % _SESSIONS_PER_TRIM == 0:
            self.store.drop_page_cache()
        self._session_id, self.reads = None, ReadTracker()
        if self.tracker:
            self.tracker.end_session()

    def is_reusable(self) -> bool:
        """Whether a new session would open this same store. A removed one must stay removed."""
        store = self.store
        # On a network file system nothing is warm, and each session is told so.
        is_ordinary = not (store.is_temporary or store.network_file_system)
        is_there = self.has_open_call or store.is_in_place()
        return is_ordinary and is_there and store.is_writable(self.paths.store)

    def close(self) -> None:
        with closing(self.store):
            self.maintenance.close()
            if self.tracker:
                self.tracker.close()

    def _overlap_notice(self, run_id: int) -> Iterator[str]:
        others = runs.doubts_of(self.store, run_id).overlapped
        if others and records.has_shell_changes(self.store, run_id):
            which = numbered("run", others)
            yield f"run {run_id} overlapped {which}, whose work may be among its shell changes"
