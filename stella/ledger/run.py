"""One run: what its commands change, and the way back to an earlier point in it."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from stella.core.errors import StellaError, StoreError
from stella.core.events import Notice
from stella.core.log import suppress
from stella.core.report import Violation
from stella.core.signals import uninterrupted
from stella.ledger.changes import counted_changes, event_of
from stella.ledger.files import VERBS, RecordedFiles
from stella.ledger.writer import Writer
from stella.store.blobs import has_blob
from stella.store.records import FileState, Transition, add_changes, load_transitions

if TYPE_CHECKING:
    from stella.ledger.ledger import Ledger
    from stella.ledger.tracking import Tracker

# What each path that the run had changed by then held. Any other still had its first old state.
Checkpoint: TypeAlias = Mapping[str, FileState | None]


class Run:
    def __init__(self, run_id: int, ledger: "Ledger") -> None:
        self.id, self.store, self.files = run_id, ledger.store, RecordedFiles(run_id, ledger)
        self._ledger, self._paths, self._emit = ledger, ledger.paths, ledger.emit
        self._writer, self._sightings = Writer(ledger.paths.root, ledger.store), ledger.sightings
        self.violations: list[Violation] = []
        # Contents that a mark needs, and that no row of the store names.
        self.pinned: set[str] = set()

    def track_changes(self, reason: str) -> "_Watch":
        """Record what changes in the workspace during the block, however it ends."""
        return _Watch(self, self._ledger, reason)

    def checkpoint(self) -> Checkpoint:
        """The workspace as it is now, to compare with or to come back to."""
        with self._writer.exclusive():
            changed = load_transitions(self.store, self.id, net=False)
            mark = {each.path: self._saved_state(each.path) for each in changed}
        self.pinned.update(state.digest for state in mark.values() if state and state.digest)
        return mark

    def changed_paths(self) -> list[str]:
        """Every path that the run has changed, even if it has changed it back."""
        return [each.path for each in load_transitions(self.store, self.id, net=False)]

    def changes_since(self, mark: Checkpoint) -> list[Transition]:
        since = (
            Transition(each.path, mark.get(each.path, each.old), each.new)
            for each in load_transitions(self.store, self.id, net=False)
        )
        return [each for each in since if each.old != each.new]

    def patch_since(self, mark: Checkpoint) -> Iterator[tuple[str, bytes]]:
        """Each changed file with its patch, which is empty for a binary or unsaved one."""
        from stella.ledger.patch import path_patch

        self.save_last_contents()
        for change in self.changes_since(mark):
            if event_of(change):
                yield change.path, path_patch(self.store, change, lambda _: None)

    def restore(self, mark: Checkpoint, reason: str) -> None:
        """Take back what this run changed since the mark. The ledger keeps both directions."""
        from stella.ledger.cautions import sparing_arrivals
        from stella.ledger.restoring import Restore, require_restorable

        with self._writer.exclusive():
            steps = sparing_arrivals(self.store, self.id, self._steps_back(mark), self._emit)
            require_restorable(self.store, steps)
            Restore(self._paths.root, self.store, self.id, self._emit).carry_out(steps, reason)
        for step in steps:
            self._sightings.forget(step.path)

    def save_last_contents(self) -> None:
        """File tools save a path's new content only now, so that 500 edits save one."""
        for change in load_transitions(self.store, self.id):
            wanted = change.new and change.new.digest
            # Another run that has replaced the file since saved this as its own old content.
            if wanted and not has_blob(self.store, wanted):
                with suppress(StellaError), self._writer.exclusive():
                    self._saved_state(change.path)
                if not has_blob(self.store, wanted):
                    what = f"run {self.id}'s {change.path} could not be saved"
                    self._emit(Notice(f"{what}, so its patch will leave that file out"))

    def _steps_back(self, mark: Checkpoint) -> list[Transition]:
        from stella.ledger.cautions import tell

        steps, left = [], []
        for change in self.changes_since(mark):
            now = self._saved_state(change.path)
            # Without tracking, a later change may well be that of the run's own command.
            if now not in (change.old, change.new) and self._ledger.tracker():
                left.append(change.path)
            elif now != change.old:
                steps.append(Transition(change.path, now, change.old))
        tell(self._emit, "left as it is, since something else has changed it", left)
        return steps

    def _saved_state(self, path: str) -> FileState | None:
        from stella.ledger.restoring import state_on_disk

        return state_on_disk(self._paths.root, self.store, path, save=True)

    def _take_in(self, tracker: "Tracker", reason: str) -> None:
        with uninterrupted():
            was_removed = self._ledger.put_store_back()
            self._blame(tracker.after_command(), reason)
            if was_removed:
                self._ledger.recover_from_removal()

    def _blame(self, transitions: list[Transition], reason: str) -> None:
        if not transitions:
            return
        changes = counted_changes(self.store, transitions, reason, "shell", self._emit)
        allowed = self._paths.only_write
        for change in changes:
            self._emit(change)
            if not self._paths.allows_change(change.path):
                detail = f"a command {VERBS[change.event]} {change.path}, outside {allowed}"
                self.violations.append(Violation("only-write", detail))
        try:
            add_changes(self.store, self.id, transitions, changes)
        except StoreError as error:
            raise StoreError(
                f"{error}. What this command changed is not in the ledger, and cannot be undone"
            ) from None
        self._ledger.tidy(self)


class _Watch:
    """Most commands change nothing, and for those this must cost next to nothing."""

    def __init__(self, run: Run, ledger: "Ledger", reason: str) -> None:
        self._run, self._ledger, self._reason = run, ledger, reason
        self._tracker = ledger.tracker()

    def __enter__(self) -> None:
        self._ledger.revive()
        if self._tracker:
            self._tracker.before_command(self._run.id)
        # Last, since the tracker may just have saved some.
        self._ledger.hold_contents()

    def __exit__(self, *_: object) -> None:
        if self._tracker:
            is_calm = False
            try:
                is_calm = self._tracker.is_up_to_date() and self._ledger.store.is_in_place()
            finally:
                if not is_calm:
                    self._run._take_in(self._tracker, self._reason)
