"""Read past runs, and their net changes as git patches. Nothing here creates a store."""

import shlex
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from stella.config.locations import StoreLocation
from stella.core.errors import StellaError, StoreFull
from stella.core.events import Emit, Notice
from stella.core.frozen import frozen
from stella.core.log import ignored
from stella.core.report import FileRecord
from stella.core.text import counted
from stella.diff.blobs import blob_hunks
from stella.fs.blob import Blob
from stella.fs.paths import cache_folder
from stella.git.head import patch_prefix
from stella.ledger.contents import Contents
from stella.ledger.counting import LineCounter
from stella.ledger.patches import LeftOut, is_binary_blob, path_patch
from stella.ledger.recovery import open_store
from stella.ledger.writer import Writer
from stella.policy import Globs
from stella.store import Store, records, runs, transitions, undos
from stella.store.runs import RunDoubts, RunRow
from stella.store.transitions import Transition

_NOT_ENDED = "the last command's changes may not be recorded yet, since the run has not ended"


@frozen
class PastRun(RunDoubts, RunRow):
    """A run as `stella runs` lists it."""

    undo: undos.UndoState | None = None


@frozen
class RunFiles:
    """A run's two lists of records."""

    run_id: int
    files_touched: tuple[FileRecord, ...]
    shell_changes: tuple[FileRecord, ...]
    doubts: RunDoubts


def recent_runs(location: StoreLocation, limit: int, emit: Emit) -> list[PastRun]:
    if not Store.exists(location):
        return []
    with _open(location, emit) as store:
        return [
            PastRun(**vars(run), **vars(_doubts(store, run.run_id)), undo=_undo_state(store, run))
            for run in runs.recent_runs(store, limit)
        ]


def files_of(location: StoreLocation, run_id: int | None, emit: Emit) -> RunFiles:
    """A run's records. Lines that it could not count are counted now."""
    with _open_run(location, run_id, emit) as (store, found):
        has_ended = found not in runs.unfinished_runs(store)
        if has_ended and not store.is_read_only:
            counter = LineCounter(
                Writer(location.root, store), emit, records.pending_counts(store, found)
            )
            try:
                counter.count()
            finally:
                counter.save(found)
        touched = records.load_records(store, found, "file_tool")
        changed = records.load_records(store, found, "shell")
        return RunFiles(found, touched, changed, _doubts(store, found))


def patch_of(
    location: StoreLocation,
    run_id: int | None,
    emit: Emit,
    globs: Globs | None = None,
    *,
    on_left_out: LeftOut | None = None,
) -> Iterator[bytes]:
    """A run's patch, or its part that matches `globs`. Notices say which files it leaves out.

    `on_left_out` hears of those instead, for a patch that is to be read and not applied.
    """

    def notify(path: str, why: str) -> None:
        emit(Notice(f"{path} is left out of the patch: {why}"))

    left_out: list[str] = []
    with _open_run(location, run_id, emit) as (store, found):
        changes = [each for each in transitions.load_transitions(store, found) if each.event]
        changes = [each for each in changes if not globs or globs.match(each.path)]
        for transition in changes:
            if not cache_folder(transition.path):
                yield from path_patch(store, transition, on_left_out or notify)
            elif transition.event == "C":
                # It already exists wherever the project's checks have run, and git would refuse.
                left_out.append(transition.path)
            else:
                yield from path_patch(store, transition, lambda path, _: left_out.append(path))
    if left_out:
        files = counted(len(left_out), "file")
        emit(Notice(f"the patch leaves out {files} in cache folders, which the ledger lists"))
    if changes and not on_left_out and (prefix := patch_prefix(str(location.root))):
        emit(
            Notice(
                "the patch's paths start at the workspace, and git reads them from the top of the "
                f"repository; apply it with `git apply --directory={shlex.quote(prefix)}`"
            )
        )


def net_patch(location: StoreLocation, run_ids: Sequence[int], path: str) -> bytes | str:
    """The hunks of a file's net change over these runs, or a sentence that says why there are none.

    It opens its own connection to the store, so any thread may call it during a turn.
    """
    # A command may have removed the store. Opening would create an empty one in its place.
    if not Store.exists(location):
        return "The diff cannot be shown, because the workspace has no store."
    try:
        with closing(Store(location)) as store:
            steps = [x for run in run_ids if (x := transitions.load_transition(store, run, path))]
            if not steps:
                return "It was only read."
            change = Transition(path, steps[0].old, steps[-1].new)
            if change.old == change.new:
                return "It is as it was before this chat."
            # What a file tool wrote is saved only when its run ends.
            content, digests = Contents(location.root, store).saved_or_on_disk, change.digests
            with content(path, digests[0]) as old, content(path, digests[1]) as new:
                if old and new:
                    return _hunks_or_why_not(change, old, new)
    except (StellaError, OSError, MemoryError) as error:
        return f"The diff cannot be shown: {error or 'out of memory'}"
    return "The diff cannot be shown, because the file's contents are not saved."


def _hunks_or_why_not(change: Transition, old: Blob, new: Blob) -> bytes | str:
    if is_binary_blob(old) or is_binary_blob(new):
        return f"It is a binary file, which went from {old.size:,} to {new.size:,} bytes."
    if change.old and change.new and change.old.digest == change.new.digest:
        modes = (stat.filemode(side.mode) for side in (change.old, change.new))
        return f"Its mode went from {' to '.join(modes)}."
    return b"".join(blob_hunks(old, new)) or "It is an empty file."


def _doubts(store: Store, run_id: int) -> RunDoubts:
    """A read-only store of format 1 has no such tables."""
    doubts = runs.doubts_of(store, run_id) if store.format > 1 else RunDoubts()
    if run_id in runs.unfinished_runs(store):
        return replace(doubts, caveats=(*doubts.caveats, _NOT_ENDED))
    return doubts


def _undo_state(store: Store, run: RunRow) -> undos.UndoState | None:
    is_known = store.format > 1 and run.status != "running"
    return undos.undo_state(store, run.run_id) if is_known else None


def _open(location: StoreLocation, emit: Emit) -> "closing[Store]":
    try:
        if Store.is_writable(location):
            return closing(open_store(location, emit).store)
    except StoreFull as error:
        ignored(error)
    return closing(Store(location, read_only=True))


@contextmanager
def _open_run(
    location: StoreLocation, run_id: int | None, emit: Emit
) -> Iterator[tuple[Store, int]]:
    if Store.exists(location):
        with _open(location, emit) as store:
            if (found := runs.find_run(store, run_id)) is not None:
                yield store, found
                return
    if run_id is None:
        raise StellaError(f"{location.root} has no runs yet; start one with `stella run`")
    raise StellaError(f"{location.root} has no run {run_id}; `stella runs` lists them")
