"""Put many paths back as they were: all of them or none, whenever the process dies.

The steps are logged first, with both sides saved as blobs. Each step is idempotent, so the next
command finishes a restore that was killed by running it again. Whoever runs a `Restore` holds the
write lock.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing

from stella.core.errors import StellaError, StoreError
from stella.core.events import Emit, FileChange, Notice
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.core.text import counted
from stella.fs import files
from stella.fs.files import AtomicReplace, LastFolder, Metadata, open_parent
from stella.fs.paths import folders_above, is_within
from stella.fs.spelling import respelled
from stella.ledger.counting import LineCounter, changes_of
from stella.ledger.notices import CAUSES, ProgressTimer, notify_paths
from stella.ledger.writer import Writer
from stella.policy import is_internal
from stella.store import blobs, chunks, journal, records, undos
from stella.store.journal import PendingRestore as PendingRestore
from stella.store.journal import Rename
from stella.store.transitions import FileState, FolderMove, Transition, add_folder_moves, is_folder

_MAX_GIT_FILE_BYTES = 8 << 10
# An unlink mostly waits for the disk. On ext4 with `discard`, eight threads took a third as long.
_REMOVAL_THREADS = 8
_REMOVALS_PER_TASK = 500


class UnfinishedRestore(StoreError):
    """A restore could not be committed. Leave its run open, and the next command finishes it."""


def require_outside_git(writer: Writer, restore: PendingRestore) -> None:
    """A store can arrive with a cloned repository, so its rows may not reach git's hooks."""
    paths = [path for each in restore.renames for path in (each.source, each.target)]
    paths = [path.removesuffix("/.git") for path in paths]
    paths += [
        os.path.dirname(step.path) if _is_git_pointer(writer, step) else step.path
        for step in restore.steps
        # Both `.git` and `.stella` start a name with a dot.
        if "/." in f"/{step.path}" and step.old != step.new
    ]
    for path in paths:
        if any(map(is_internal, [*folders_above(path.casefold()), path.casefold()])):
            raise StellaError(f"{writer.store.path} is damaged (it names {path}); move it away")


def is_safe_git_file(writer: Writer, step: Transition) -> bool:
    """False if a step writes a `.git` that could make git obey files which a clone brought."""
    if step.new is None or os.path.basename(step.path) != ".git" or step.keeps_content:
        return True
    data = blobs.load_blob(writer.store, step.new.digest or "", _MAX_GIT_FILE_BYTES + 1) or b""
    text = os.fsdecode(data).rstrip("\r\n")
    if len(data) > _MAX_GIT_FILE_BYTES or not text.startswith("gitdir: ") or "\0" in text:
        return False
    root = str(writer.root)
    target = os.path.realpath(os.path.join(root, os.path.dirname(step.path), text[8:]))
    return not is_within(target, root) or ".git" in target.removeprefix(root).split("/")


def unsafe_respellings(
    respelled: Mapping[str, str], changes: Iterable[Transition], steps: Mapping[str, Transition]
) -> dict[str, str]:
    """The steps that cannot take back a change of case, where case is ignored, each with why.

    A file gets its old spelling by being removed and written again, so it takes both steps or
    neither. A folder may hold files that are not watched, and cannot be treated so.
    """
    unsafe: dict[str, str] = {}
    for change in changes:
        path, listed = change.path, respelled.get(change.path)
        if listed is None or change.old is None:
            continue
        if is_folder(change.old) or os.path.dirname(path) != os.path.dirname(listed):
            why = "a folder's name changed only in case; rename it back, and undo again"
        elif path in steps and listed in steps and steps[listed].new is None:
            continue
        else:
            why = f"{path} and {listed} are one file here, and cannot be undone apart"
        unsafe |= {each: why for each in (path, listed) if each in steps}
    return unsafe


def _is_git_pointer(writer: Writer, step: Transition) -> bool:
    """Whether a step is on the `.git` file of a submodule or a linked worktree."""
    are_files = all(stat.S_ISREG(side.mode) for side in (step.old, step.new) if side)
    return os.path.basename(step.path) == ".git" and are_files and is_safe_git_file(writer, step)


class _Progress:
    """Tells how far a long restore has got."""

    def __init__(self, steps: Sequence[Transition], emit: Emit) -> None:
        self._emit, self._done, self._total = emit, 0, len(steps)
        self._timer = ProgressTimer()

    def note(self, done: int) -> None:
        self._done += done
        if self._done < self._total and self._timer.is_due():
            # A listener that fails must not leave the restore half done.
            with suppress(Exception):
                self._emit(Notice(f"restoring: {self._done:,} of {counted(self._total, 'path')}"))


class Restore:
    """One run's restore. Each step goes from its `old` state, which is on the disk, to `new`."""

    def __init__(self, writer: Writer, run_id: int, emit: Emit) -> None:
        self._writer, self._root, self._store = writer, writer.root, writer.store
        self._state_of = writer.contents.state_of
        self._run_id, self._emit = run_id, emit
        self._temp_name = f".stella-restore-{run_id}.tmp"
        self._counts: Mapping[Transition, FileChange] = {}

    def run(
        self, restore: PendingRestore, counts: Mapping[Transition, FileChange] | None = None
    ) -> None:
        """`counts` has the steps whose lines have been counted, or given up on."""
        self._require_possible(restore)
        self._counts = counts or {}
        with uninterrupted():
            journal.log_restore(self._store, self._run_id, restore)
            try:
                self._complete(restore)
            except StoreError as error:
                # Not even a failure could be recorded, so the steps are still in the journal.
                raise UnfinishedRestore(
                    f"{error}. The next command will finish restoring the files"
                ) from None

    def finish(self, restore: PendingRestore) -> None:
        """Finish the restore that this run's process died in."""
        with uninterrupted():
            try:
                self._require_possible(restore)
            except StellaError:
                self._commit(PendingRestore(restore.reason, []), is_complete=False)
                raise
            self._discard_temp_files(restore.steps)
            safe = list(self._without_conflicts(restore.steps, restore.renames))
            changed = {step.path for step in restore.steps} - {step.path for step in safe}
            for path in sorted(changed):
                self._emit(Notice(f"{path} has changed again, and is left as it is"))
            self._complete(restore._replace(steps=safe))

    def _require_possible(self, restore: PendingRestore) -> None:
        require_outside_git(self._writer, restore)
        renamed = {rename.target for rename in restore.renames}
        written = (x for x in restore.steps if x.new and not (x.keeps_content or x.path in renamed))
        needed = {digest: step for step in written if (digest := step.digests[1])}
        small = blobs.small_sizes(self._store, needed)
        for wanted, step in needed.items():
            if not (wanted in small or blobs.has_blob(self._store, wanted)):
                why = CAUSES[blobs.why_unusable(self._store, wanted) or "damaged"]
                raise StellaError(
                    f"nothing was restored, because the old content of {step.path} is not saved: "
                    f"{why}"
                )

    def _complete(self, restore: PendingRestore) -> None:
        try:
            left = self._apply(restore.steps, restore.renames)
        except StellaError as error:
            raise StellaError(f"{error}; {self._roll_back(restore)}") from None
        outermost = [path for path in sorted(left) if path.rpartition("/")[0] not in left]
        notify_paths(self._emit, "a folder stays, since it holds other files", outermost)
        done = [Transition(x.path, x.old, x.old) if x.path in left else x for x in restore.steps]
        self._commit(restore._replace(steps=done), is_complete=True)

    def _roll_back(self, restore: PendingRestore) -> str:
        """Reverse the steps, record any that could not be, and say which it was."""
        steps = [step for step in restore.steps if step.old != step.new]
        self._discard_temp_files(steps)
        with suppress(StellaError):
            back = [step.reversed() for step in self._without_conflicts(steps, restore.renames)]
            now = self._states_of(back)
            needed = [step for step in back if now[step.path] != step.new]
            self._apply(needed, [each.reversed() for each in restore.renames])
        now = self._states_of(steps)
        reached = (Transition(step.path, step.old, now[step.path]) for step in steps)
        changed = [step for step in reached if step.old != step.new]
        self._commit(PendingRestore(restore.reason, changed), is_complete=False)
        return "`stella files` lists what was changed" if changed else "nothing was changed"

    def _states_of(self, steps: Sequence[Transition]) -> dict[str, FileState | None]:
        """Where two of the paths are spellings of one file, only the one that is listed exists."""
        unlisted = respelled(str(self._root), (step.path for step in steps))
        return {x.path: None if x.path in unlisted else self._state_of(x.path) for x in steps}

    def _commit(self, done: PendingRestore, *, is_complete: bool) -> None:
        store, run_id, known = self._store, self._run_id, self._counts
        with store.transaction():
            tick = journal.commit_restore(store, run_id, done.steps)
            changed = [step for step in done.steps if step.event]
            counts = [known.get(step) for step in changed]
            rest = [step for step, x in zip(changed, counts, strict=True) if not (x and x.counted)]
            pending = changes_of(store, rest, done.reason, "file_tool", tick)
            queue = iter(pending)
            records.add_touches(
                store, run_id, [x if x and x.counted else next(queue) for x in counts]
            )
            add_folder_moves(store, run_id, self._folder_moves(done))
            if is_complete:
                undos.put_in_force(store, run_id)
        unknown = [x for step, x in zip(rest, pending, strict=True) if step not in known]
        counter = LineCounter(self._writer, self._emit, unknown)
        counter.count_quickly()
        counter.save(run_id)
        for change in [*filter(None, counts), *counter.changes]:
            self._emit(change)

    def _folder_moves(self, done: PendingRestore) -> Iterator[FolderMove]:
        """So that a redo takes the same unwatched files along."""
        recorded = (
            {step.path for step in done.steps if step.old != step.new} if done.renames else ()
        )
        carried = (each[:2] for each in done.renames if each.target not in recorded)
        for source, target in {tuple(map(os.path.dirname, each)) for each in carried}:
            if status := files.lstat_beneath(self._root, target):
                yield FolderMove(source, target, status.st_ino)

    def _without_conflicts(
        self, steps: Sequence[Transition], renames: Sequence[Rename]
    ) -> Iterator[Transition]:
        """The steps whose path nobody else has written since the restore began."""
        changed, sources = set(), {rename.source for rename in renames}
        for step in steps:
            now = step.old if step.old == step.new else self._state_of(step.path)
            was_folder = is_folder(step.old)
            # Half-way, a folder has a temporary mode, or a path that changes kind is empty.
            if now:
                is_half_done = is_folder(now) and (was_folder or is_folder(step.new))
            else:
                is_half_done = was_folder != is_folder(step.new) or step.path in sources
            if not (is_half_done or now in (step.old, step.new)):
                changed.add(step.path)
        # The two ends of a rename stand or fall together.
        changed.update(*(each[:2] for each in renames if not changed.isdisjoint(each[:2])))
        return (step for step in steps if step.path not in changed)

    def _apply(self, steps: Iterable[Transition], renames: Sequence[Rename]) -> set[str]:
        """Change the disk, and return the folders that could not be removed."""
        parents_first = sorted((x for x in steps if x.old != x.new), key=lambda step: step.path)
        left, path, sources = set(), "", {rename.source for rename in renames}
        paths, progress = (
            {step.path for step in parents_first},
            _Progress(parents_first, self._emit),
        )
        try:
            to_clear = [step for step in parents_first if step.path not in sources]
            with closing(LastFolder(self._root)) as folder:
                for step in self._after_bulk_removal(to_clear, progress):
                    self._clear_or_make_folder(folder, path := step.path, step.new)
                    progress.note(not step.digests[1])
            renamed = {
                path for x in renames if self._rename(x, replaces=(path := x.target) in paths)
            }
            for step in reversed(parents_first):
                if is_folder(step.old) and not self._remove_folder(path := step.path, step.new):
                    left.add(path)
            for step in parents_first:
                if step.new and step.new.digest:
                    self._write_file(
                        path := step.path, step.new, step.keeps_content or path in renamed
                    )
                    progress.note(1)
            for step in reversed(parents_first):
                if (last := step.old if step.path in left else step.new) and is_folder(last):
                    self._set_mode(path := step.path, last.mode)
        except OSError as error:
            raise StellaError(f"cannot restore {path}: {error.strerror}") from None
        return left

    def _after_bulk_removal(self, steps: list[Transition], progress: _Progress) -> list[Transition]:
        """Remove many files at once, and give the steps that are left, with any that failed."""
        paths = [step.path for step in steps if step.new is None and not is_folder(step.old)]
        removed: set[str] = set()
        if len(paths) >= 2 * _REMOVALS_PER_TASK:
            from concurrent.futures import ThreadPoolExecutor

            firsts = range(0, len(paths), _REMOVALS_PER_TASK)
            tasks = (paths[first : first + _REMOVALS_PER_TASK] for first in firsts)
            # If no thread can be started, this one does the work.
            with suppress(RuntimeError), ThreadPoolExecutor(_REMOVAL_THREADS, "unlink") as pool:
                for done in pool.map(self._unlink_all, tasks):
                    removed.update(done)
                    progress.note(len(done))
        return [step for step in steps if step.path not in removed]

    def _unlink_all(self, paths: list[str]) -> list[str]:
        done = []
        with suppress(OSError), closing(LastFolder(self._root)) as folder:
            for path in paths:
                dir_fd, name = folder.parent(path)
                os.unlink(name, dir_fd=dir_fd)
                done.append(path)
        return done

    def _clear_or_make_folder(
        self, folder: LastFolder, path: str, wanted: FileState | None
    ) -> None:
        """Remove a file that no other replaces, and leave any folder here writable for now."""
        status = folder.lstat(path)
        if status and stat.S_ISDIR(status.st_mode):
            self._set_mode(path, status.st_mode | stat.S_IRWXU)
            return
        if status and (wanted is None or is_folder(wanted)):
            dir_fd, name = folder.parent(path)
            os.unlink(name, dir_fd=dir_fd)
        if is_folder(wanted):
            with open_parent(self._root, path, create=True) as (dir_fd, name):
                os.mkdir(name, 0o700, dir_fd=dir_fd)

    def _rename(self, rename: Rename, *, replaces: bool) -> bool:
        """Whether the target is the file by now."""
        source, target = (files.lstat_beneath(self._root, path) for path in rename[:2])
        if source and source.st_ino == rename.inode and (replaces or not target):
            with (
                open_parent(self._root, rename.source) as (source_fd, source_name),
                open_parent(self._root, rename.target) as (target_fd, target_name),
            ):
                os.rename(source_name, target_name, src_dir_fd=source_fd, dst_dir_fd=target_fd)
            return True
        return target is not None and target.st_ino == rename.inode

    def _remove_folder(self, path: str, wanted: FileState | None) -> bool:
        """False if a folder that is only to be removed is not empty."""
        status = files.lstat_beneath(self._root, path)
        if status and stat.S_ISDIR(status.st_mode) and not is_folder(wanted):
            with open_parent(self._root, path) as (dir_fd, name):
                try:
                    os.rmdir(name, dir_fd=dir_fd)
                except OSError as error:
                    if wanted or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                        raise
                    return False
        return True

    def _write_file(self, path: str, wanted: FileState, has_content: bool) -> None:
        with open_parent(self._root, path, create=True) as (dir_fd, name):
            status = files.lstat_at(dir_fd, name) if has_content else None
            if status and stat.S_ISREG(status.st_mode):
                os.chmod(name, stat.S_IMODE(wanted.mode), dir_fd=dir_fd)
            else:
                temp = AtomicReplace(name, self._temp_name, dir_fd)
                self._write_temp(temp, path, wanted)
                temp.commit()

    def _write_temp(self, temp: AtomicReplace, path: str, wanted: FileState) -> None:
        if (blob := blobs.open_blob(self._store, wanted.digest)) is None:
            raise chunks.damaged()
        if stat.S_ISLNK(wanted.mode):
            temp.symlink(blob.read())
        else:
            old = None
            with suppress(OSError), files.open_beneath(self._root, path) as file:
                old = Metadata.of(file.fileno())
            temp.write(blob.pieces(), like=old, mode=wanted.mode)

    def _set_mode(self, path: str, mode: int) -> None:
        with open_parent(self._root, path) as (dir_fd, name):
            if stat.S_IMODE(os.lstat(name, dir_fd=dir_fd).st_mode) != stat.S_IMODE(mode):
                os.chmod(name, stat.S_IMODE(mode), dir_fd=dir_fd)

    def _discard_temp_files(self, steps: Iterable[Transition]) -> None:
        for step in steps:
            with suppress(OSError), open_parent(self._root, step.path) as (dir_fd, name):
                AtomicReplace(name, self._temp_name, dir_fd).discard()
