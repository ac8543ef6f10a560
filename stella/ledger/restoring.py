"""Put many paths back as they were: all of them or none, whenever the process dies.

The steps are saved first, with the contents of both sides. Each step can be made twice, so the next
command finishes a restore that was killed by running it again. Callers hold the writer's lock.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stella.core.errors import StellaError, StoreError
from stella.core.events import Emit, Notice
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.fs.files import lstat_at, lstat_beneath, open_beneath, open_parent
from stella.fs.paths import folders_above
from stella.fs.replace import AtomicReplace, Metadata
from stella.fs.statkey import StatKey
from stella.ledger.capture import capture
from stella.ledger.cautions import tell
from stella.ledger.changes import counted_changes
from stella.policy import is_internal
from stella.store import Store, restores
from stella.store.blobs import has_blob, load_blob
from stella.store.records import FileState, Transition, add_changes


class UnfinishedRestore(StoreError):
    """Its run must be left as if it had died, so that the next command takes it up."""


def state_on_disk(root: Path, store: Store, path: str, *, save: bool) -> FileState | None:
    try:
        status = lstat_beneath(root, path)
    except OSError as error:
        raise StellaError(f"cannot look at {path}: {error.strerror}; mend that first") from None
    if status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
        return status and FileState(status.st_mode)
    now = capture(store, str(root / path), StatKey.of(status), save=save, known=None)
    return now.state if now else None


def require_restorable(store: Store, steps: Iterable[Transition]) -> None:
    for step in steps:
        # A store can arrive with a cloned repository, so its rows may not reach git's hooks.
        if any(map(is_internal, [*folders_above(step.path.casefold()), step.path.casefold()])):
            raise StellaError(f"{store.path} is damaged (it names {step.path}); move it away")
        wanted = step.new and step.new.digest
        if wanted and not step.keeps_content and not has_blob(store, wanted):
            raise StellaError(
                f"nothing was restored, because the old content of {step.path} is not saved: it "
                "was unreadable, over 2 GiB, removed with .stella, or dropped to keep under "
                "[ledger] max_saved_mb"
            )


class Restore:
    """Each step goes from its `old` state, which is on the disk and saved, to its `new` one."""

    def __init__(self, root: Path, store: Store, run_id: int, emit: Emit) -> None:
        self._root = root
        self._store = store
        self._run_id = run_id
        self._emit = emit
        self._staged_name = f".stella-restore-{run_id}.tmp"

    def carry_out(self, steps: Sequence[Transition], reason: str) -> None:
        with uninterrupted():
            restores.announce(self._store, self._run_id, reason, steps)
            try:
                self._complete(steps, reason)
            except StoreError as error:
                # Not even a failure could be recorded, so the steps are still announced.
                raise UnfinishedRestore(
                    f"{error}. The next command will finish restoring the files"
                ) from None

    def resume(self) -> bool:
        """Finish this run's restore, if its process died in one."""
        if (pending := restores.pending(self._store, self._run_id)) is None:
            return False
        reason, steps = pending
        with uninterrupted():
            try:
                require_restorable(self._store, steps)
            except StellaError:
                restores.conclude(self._store, self._run_id, is_whole=False)
                raise
            self._discard_staged(steps)
            ours = list(self._still_ours(steps))
            for path in sorted({step.path for step in steps} - {step.path for step in ours}):
                self._emit(Notice(f"{path} has changed again, and is left as it is"))
            self._complete(ours, reason)
        return True

    def _complete(self, steps: Sequence[Transition], reason: str) -> None:
        try:
            left = self._apply(steps)
        except StellaError as error:
            raise self._roll_back(steps, reason, error) from None
        outermost = [path for path in sorted(left) if path.rpartition("/")[0] not in left]
        tell(self._emit, "a folder stays, since it holds other files", outermost)
        self._conclude([step for step in steps if step.path not in left], reason, is_whole=True)

    def _roll_back(self, steps: Sequence[Transition], reason: str, why: Exception) -> StellaError:
        self._discard_staged(steps)
        with suppress(StellaError):
            back = (Transition(step.path, step.new, step.old) for step in self._still_ours(steps))
            self._apply([step for step in back if self._state(step.path) != step.new])
        reached = (Transition(step.path, step.old, self._state(step.path)) for step in steps)
        changed = [step for step in reached if step.old != step.new]
        self._conclude(changed, reason, is_whole=False)
        outcome = "`stella files` lists what was changed" if changed else "nothing was changed"
        return StellaError(f"{why}; {outcome}")

    def _conclude(self, done: Sequence[Transition], reason: str, *, is_whole: bool) -> None:
        changes = counted_changes(self._store, done, reason, "file_tool", self._emit)
        with self._store.transaction():
            add_changes(self._store, self._run_id, done, changes)
            restores.conclude(self._store, self._run_id, is_whole=is_whole)
        for change in changes:
            self._emit(change)

    def _still_ours(self, steps: Iterable[Transition]) -> Iterator[Transition]:
        """The steps whose path nobody else has written since the restore began."""
        for step in steps:
            now = self._state(step.path)
            is_between = _is_folder(now) if now else _is_folder(step.old) != _is_folder(step.new)
            if now in (step.old, step.new) or (is_between and _has_folder(step)):
                yield step

    def _state(self, path: str) -> FileState | None:
        return state_on_disk(self._root, self._store, path, save=False)

    def _apply(self, steps: Sequence[Transition]) -> set[str]:
        """Returns the folders that could not be removed."""
        inward = sorted(steps, key=lambda step: step.path)
        left = set()
        step = None
        try:
            for step in inward:
                self._open_up(step.path)
            for step in reversed(inward):
                if not self._clear(step):
                    left.add(step.path)
            for step in inward:
                self._make(step)
            for step in reversed(inward):
                if (last := step.old if step.path in left else step.new) and _is_folder(last):
                    self._set_mode(step.path, last.mode)
        except OSError as error:
            raise StellaError(f"cannot restore {step and step.path}: {error.strerror}") from None
        return left

    def _open_up(self, path: str) -> None:
        """A read-only folder must take its files before it gets its mode."""
        status = lstat_beneath(self._root, path)
        if status and stat.S_ISDIR(status.st_mode) and ~status.st_mode & stat.S_IRWXU:
            self._set_mode(path, status.st_mode | stat.S_IRWXU)

    def _clear(self, step: Transition) -> bool:
        """Remove what a rename could not replace."""
        status = lstat_beneath(self._root, step.path)
        if status is None or (step.new and _is_folder(step.new) == stat.S_ISDIR(status.st_mode)):
            return True
        with open_parent(self._root, step.path) as (folder, name):
            try:
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=folder)
            except OSError as error:
                if step.new or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                return False
        return True

    def _make(self, step: Transition) -> None:
        if step.new is None:
            return
        with open_parent(self._root, step.path, create=True) as (folder, name):
            status = lstat_at(folder, name)
            if _is_folder(step.new):
                if status is None:
                    os.mkdir(name, 0o700, dir_fd=folder)
            elif status and stat.S_ISREG(status.st_mode) and step.keeps_content:
                os.chmod(name, stat.S_IMODE(step.new.mode), dir_fd=folder)
            else:
                staged = AtomicReplace(name, self._staged_name, folder)
                self._stage(staged, step.path, step.new)
                staged.commit()

    def _stage(self, staged: AtomicReplace, path: str, wanted: FileState) -> None:
        data = load_blob(self._store, wanted.digest or "")
        if data is None:
            raise OSError(errno.ENOENT, "its saved content is missing or damaged")
        if stat.S_ISLNK(wanted.mode):
            staged.symlink(data)
        else:
            old = None
            with suppress(OSError), open_beneath(self._root, path) as file:
                old = Metadata.of(file.fileno())
            staged.write([data], like=old, mode=wanted.mode)

    def _set_mode(self, path: str, mode: int) -> None:
        with open_parent(self._root, path) as (folder, name):
            if stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode) != stat.S_IMODE(mode):
                os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)

    def _discard_staged(self, steps: Iterable[Transition]) -> None:
        for step in steps:
            with suppress(OSError), open_parent(self._root, step.path) as (folder, _):
                os.unlink(self._staged_name, dir_fd=folder)


def _is_folder(state: FileState | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


def _has_folder(step: Transition) -> bool:
    return _is_folder(step.old) or _is_folder(step.new)
