"""Put many paths back as they were: all of them or none, whenever the process dies.

The steps are logged first, with both sides saved as blobs. Each step is idempotent, so the next
command finishes a restore that was killed by running it again: `open_store` does so as it ends the
runs whose process has died. Whoever runs a `Restore` holds the write lock.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from stella.core.errors import StellaError, StoreError
from stella.core.events import Emit, Event, Notice
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.fs import files
from stella.fs.files import AtomicReplace, Metadata, open_parent
from stella.fs.paths import folders_above
from stella.ledger.counting import count_changes
from stella.ledger.writer import Writer
from stella.policy import is_internal
from stella.store import Store, blobs, journal, runs
from stella.store.records import FileState, Transition, outside_work
from stella.store.store import run_lock, runs_with_lock_files

_MAX_PATHS_SHOWN = 20


class UnfinishedRestore(StoreError):
    """A restore could not be committed. Leave its run open, and the next command finishes it."""


def require_restorable(store: Store, steps: Iterable[Transition]) -> None:
    for step in steps:
        # A store can arrive with a cloned repository, so its rows may not reach git's hooks.
        if any(map(is_internal, [*folders_above(step.path.casefold()), step.path.casefold()])):
            raise StellaError(f"{store.path} is damaged (it names {step.path}); move it away")
        wanted = step.new and step.new.digest
        if wanted and not step.keeps_content and not blobs.has_blob(store, wanted):
            raise StellaError(
                f"nothing was restored, because the old content of {step.path} is not saved: it "
                "was unreadable, over 2 GiB, removed with .stella, or dropped to keep under "
                "[ledger] max_saved_mb"
            )


def without_moved_in(
    store: Store, run_id: int, steps: Sequence[Transition], emit: Emit
) -> list[Transition]:
    """Leave out the steps that would delete a file that the run only moved in."""
    moved_in = outside_work(store, run_id, "moved_in")
    kept = {step.path for step in steps if step.path in moved_in and step.new is None}
    why = "left in place, since the run only moved it from an unwatched place"
    notify_paths(emit, why, sorted(kept))
    return [step for step in steps if step.path not in kept]


def notify_paths(emit: Emit, what: str, paths: Sequence[str]) -> None:
    if paths:
        hidden = len(paths) - _MAX_PATHS_SHOWN
        more = f", and {hidden:,} more" if hidden > 0 else ""
        emit(Notice(f"{what}: {', '.join(map(one_line, paths[:_MAX_PATHS_SHOWN]))}{more}"))


class Restore:
    """One run's restore. Each step goes from its `old` state, which is on the disk, to `new`."""

    def __init__(self, writer: Writer, run_id: int, emit: Emit) -> None:
        self._root, self._store = writer.root, writer.store
        self._state_of = writer.state_of
        self._run_id, self._emit = run_id, emit
        self._temp_name = f".stella-restore-{run_id}.tmp"

    def run(self, steps: Sequence[Transition], reason: str) -> None:
        with uninterrupted():
            journal.log_restore(self._store, self._run_id, reason, steps)
            try:
                self._complete(steps, reason)
            except StoreError as error:
                # Not even a failure could be recorded, so the steps are still in the journal.
                raise UnfinishedRestore(
                    f"{error}. The next command will finish restoring the files"
                ) from None

    def recover(self) -> bool:
        """Finish the restore that this run's process died in. False if there was none."""
        if (pending := journal.pending_restore(self._store, self._run_id)) is None:
            return False
        reason, steps = pending
        with uninterrupted():
            try:
                require_restorable(self._store, steps)
            except StellaError:
                self._commit([], reason, is_complete=False)
                raise
            self._discard_temp_files(steps)
            safe = list(self._without_conflicts(steps))
            for path in sorted({step.path for step in steps} - {step.path for step in safe}):
                self._emit(Notice(f"{path} has changed again, and is left as it is"))
            self._complete(safe, reason)
        return True

    def _complete(self, steps: Sequence[Transition], reason: str) -> None:
        try:
            left = self._apply(steps)
        except StellaError as error:
            raise StellaError(f"{error}; {self._roll_back(steps, reason)}") from None
        outermost = [path for path in sorted(left) if path.rpartition("/")[0] not in left]
        notify_paths(self._emit, "a folder stays, since it holds other files", outermost)
        self._commit([step for step in steps if step.path not in left], reason, is_complete=True)

    def _roll_back(self, steps: Sequence[Transition], reason: str) -> str:
        """Reverse the steps, record any that could not be, and say which it was."""
        self._discard_temp_files(steps)
        with suppress(StellaError):
            back = (step.reversed() for step in self._without_conflicts(steps))
            self._apply([step for step in back if self._state_of(step.path) != step.new])
        reached = (Transition(step.path, step.old, self._state_of(step.path)) for step in steps)
        changed = [step for step in reached if step.old != step.new]
        self._commit(changed, reason, is_complete=False)
        return "`stella files` lists what was changed" if changed else "nothing was changed"

    def _commit(self, done: Sequence[Transition], reason: str, *, is_complete: bool) -> None:
        changes = count_changes(self._store, done, reason, "file_tool", self._emit)
        with self._store.transaction():
            journal.commit_restore(self._store, self._run_id, done, changes)
            if is_complete:
                runs.put_undo_in_force(self._store, self._run_id)
        for change in changes:
            self._emit(change)

    def _without_conflicts(self, steps: Iterable[Transition]) -> Iterator[Transition]:
        """The steps whose path nobody else has written since the restore began."""
        for step in steps:
            now, was_folder = self._state_of(step.path), _is_folder(step.old)
            # Half-way, a folder has a temporary mode, or a path that changes kind is empty.
            if now:
                is_half_done = _is_folder(now) and (was_folder or _is_folder(step.new))
            else:
                is_half_done = was_folder != _is_folder(step.new)
            if is_half_done or now in (step.old, step.new):
                yield step

    def _apply(self, steps: Sequence[Transition]) -> set[str]:
        """Change the disk, and return the folders that could not be removed."""
        parents_first = sorted(steps, key=lambda step: step.path)
        left = set()
        step = None
        try:
            for step in parents_first:
                self._make_writable(step.path)
            for step in reversed(parents_first):
                if not self._remove(step):
                    left.add(step.path)
            for step in parents_first:
                self._create(step)
            for step in reversed(parents_first):
                if (last := step.old if step.path in left else step.new) and _is_folder(last):
                    self._set_mode(step.path, last.mode)
        except OSError as error:
            raise StellaError(f"cannot restore {step and step.path}: {error.strerror}") from None
        return left

    def _make_writable(self, path: str) -> None:
        """A read-only folder gets its final mode only after its files are restored."""
        status = files.lstat_beneath(self._root, path)
        if status and stat.S_ISDIR(status.st_mode) and ~status.st_mode & stat.S_IRWXU:
            self._set_mode(path, status.st_mode | stat.S_IRWXU)

    def _remove(self, step: Transition) -> bool:
        """Remove what a rename could not replace. False if a folder to be removed is not empty."""
        status = files.lstat_beneath(self._root, step.path)
        if status is None or (step.new and _is_folder(step.new) == stat.S_ISDIR(status.st_mode)):
            return True
        with open_parent(self._root, step.path) as (dir_fd, name):
            try:
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=dir_fd)
            except OSError as error:
                if step.new or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                return False
        return True

    def _create(self, step: Transition) -> None:
        if step.new is None:
            return
        with open_parent(self._root, step.path, create=True) as (dir_fd, name):
            status = files.lstat_at(dir_fd, name)
            if _is_folder(step.new):
                if status is None:
                    os.mkdir(name, 0o700, dir_fd=dir_fd)
            elif status and stat.S_ISREG(status.st_mode) and step.keeps_content:
                os.chmod(name, stat.S_IMODE(step.new.mode), dir_fd=dir_fd)
            else:
                temp = AtomicReplace(name, self._temp_name, dir_fd)
                self._write_temp(temp, step.path, step.new)
                temp.commit()

    def _write_temp(self, temp: AtomicReplace, path: str, wanted: FileState) -> None:
        data = blobs.load_blob(self._store, wanted.digest or "")
        if data is None:
            raise OSError(errno.ENOENT, "its saved content is missing or damaged")
        if stat.S_ISLNK(wanted.mode):
            temp.symlink(data)
        else:
            old = None
            with suppress(OSError), files.open_beneath(self._root, path) as file:
                old = Metadata.of(file.fileno())
            temp.write([data], like=old, mode=wanted.mode)

    def _set_mode(self, path: str, mode: int) -> None:
        with open_parent(self._root, path) as (dir_fd, name):
            if stat.S_IMODE(os.lstat(name, dir_fd=dir_fd).st_mode) != stat.S_IMODE(mode):
                os.chmod(name, stat.S_IMODE(mode), dir_fd=dir_fd)

    def _discard_temp_files(self, steps: Iterable[Transition]) -> None:
        for step in steps:
            with suppress(OSError), open_parent(self._root, step.path) as (dir_fd, name):
                AtomicReplace(name, self._temp_name, dir_fd).discard()


def open_store(root: Path, emit: Emit) -> Writer:
    """Open a workspace's store for writing, and end the runs whose process has died."""
    store = Store(root)
    writer = Writer(root, store)
    try:
        if store.is_temporary:
            emit(Notice(f"{root}/.stella is read-only, so no ledger will be kept"))
        unfinished = runs.unfinished_runs(store)
        if stale := runs_with_lock_files(store).difference(unfinished):
            _discard_stale_locks(store, stale)
        for run_id in unfinished:
            lock = run_lock(store, run_id)
            if lock.acquire(wait=False):
                try:
                    _end_dead_run(writer, run_id, emit)
                finally:
                    lock.discard()
    except BaseException:
        store.close()
        raise
    return writer


def _discard_stale_locks(store: Store, run_ids: set[int]) -> None:
    """Remove the lock of a run that died just before its start was committed, or after its end."""
    # A run takes its lock in the transaction that starts it, so none is starting meanwhile.
    with store.transaction():
        for run_id in run_ids.difference(runs.unfinished_runs(store)):
            lock = run_lock(store, run_id)
            if lock.acquire(wait=False):
                lock.discard()


def _end_dead_run(writer: Writer, run_id: int, emit: Emit) -> None:
    def emit_notices(event: Event) -> None:
        # The dead run's file changes must not count as this session's.
        if isinstance(event, Notice):
            emit(event)

    with writer.lock():
        blobs.discard_temp_file(writer.store)
        try:
            if Restore(writer, run_id, emit_notices).recover():
                emit(Notice(f"run {run_id} died while restoring files; that is now done"))
        except StellaError as error:
            emit(Notice(f"run {run_id} died while restoring files, and {error}"))
    writer.save_new_blobs(run_id, emit)
    if runs.is_undo_in_force(writer.store, run_id):
        runs.end_run(writer.store, run_id, "completed", None, 0.0)
    else:
        runs.end_run(writer.store, run_id, "aborted", "its process ended before the run did", None)


def _is_folder(state: FileState | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)
