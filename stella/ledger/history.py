"""Read past runs, and their net changes as git patches. Nothing here creates a store."""

import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from stella.core.errors import StellaError
from stella.core.events import Emit, Notice
from stella.core.frozen import frozen
from stella.core.report import FileRecord
from stella.core.text import counted
from stella.diff import hunks, is_binary, patch_name
from stella.fs.paths import cache_folder
from stella.ledger.restore import open_store
from stella.ledger.writer import load_file
from stella.store import Store, records, runs
from stella.store.blobs import load_blob
from stella.store.records import FileState, Transition


@frozen
class RunFiles:
    """A run's two lists of records."""

    run_id: int
    files_touched: tuple[FileRecord, ...]
    shell_changes: tuple[FileRecord, ...]


def recent_runs(root: Path, limit: int, emit: Emit) -> list[runs.RunRow]:
    if not Store.exists(root):
        return []
    with _open(root, emit) as store:
        return runs.recent_runs(store, limit)


def files_of(root: Path, run_id: int | None, emit: Emit) -> RunFiles:
    with _open_run(root, run_id, emit) as (store, found):
        touched = records.load_records(store, found, "file_tool")
        return RunFiles(found, touched, records.load_records(store, found, "shell"))


def patch_of(root: Path, run_id: int | None, emit: Emit) -> Iterator[bytes]:
    """A run's patch, one file at a time. Notices say which files it leaves out."""
    left_out: list[object] = []
    with _open_run(root, run_id, emit) as (store, found):
        for transition in records.load_transitions(store, found):
            if not cache_folder(transition.path):
                yield path_patch(store, transition, emit)
            elif transition.event == "C":
                # It already exists wherever the project's checks have run, and git would refuse.
                left_out.append(transition)
            else:
                yield path_patch(store, transition, left_out.append)
    if left_out:
        files = counted(len(left_out), "file")
        emit(Notice(f"the patch leaves out {files} in cache folders, which the ledger lists"))


def net_patch(root: Path, run_ids: Sequence[int], path: str) -> bytes | str:
    """The hunks of a file's net change over these runs, or a sentence that says why there are none.

    It opens its own connection to the store, so any thread may call it during a turn.
    """
    # A command may have removed the store. Opening would create an empty one in its place.
    if not Store.exists(root):
        return "The diff cannot be shown, because the workspace has no store."
    try:
        with closing(Store(root)) as store:
            steps = [step for run in run_ids if (step := records.load_transition(store, run, path))]
            if not steps:
                return "It was only read."
            before, after = steps[0].old, steps[-1].new
            if before == after:
                return "It is as it was before this chat."
            old, new = (_saved_or_on_disk(root, store, path, each) for each in (before, after))
    except (StellaError, OSError, MemoryError) as error:
        return f"The diff cannot be shown: {error or 'out of memory'}"
    if old is None or new is None:
        return "The diff cannot be shown, because the file's contents are not saved."
    if is_binary(old) or is_binary(new):
        return f"It is a binary file, which went from {len(old):,} to {len(new):,} bytes."
    if before and after and old == new:
        return f"Its mode went from {stat.filemode(before.mode)} to {stat.filemode(after.mode)}."
    return hunks(old, new) if old != new else "It is an empty file."


def path_patch(store: Store, transition: Transition, emit: Emit) -> bytes:
    """One path's patch. It is empty for a folder, and for a file that a notice names."""
    path = transition.path
    old_mode, new_mode = _git_mode(transition.old), _git_mode(transition.new)
    if transition.keeps_content:
        return _file_patch(path, old_mode, b"", new_mode, b"")
    old, new = _saved_content(store, transition.old), _saved_content(store, transition.new)
    if old is None or new is None:
        emit(Notice(f"{path} is left out of the patch: its contents are not saved"))
    elif is_binary(old) or is_binary(new):
        # git refuses a whole patch that holds a note about a binary file.
        emit(Notice(f"{path} is left out of the patch: it is a binary file"))
    elif (old_mode == stat.S_IFLNK) == (new_mode == stat.S_IFLNK):
        return _file_patch(path, old_mode, old, new_mode, new)
    else:
        removal = _file_patch(path, old_mode, old, None, b"")
        return removal + _file_patch(path, None, b"", new_mode, new)
    return b""


def _git_mode(state: FileState | None) -> int | None:
    """git's mode for a symlink, an executable or another file. A folder has none."""
    if state is None or stat.S_ISDIR(state.mode):
        return None
    if stat.S_ISLNK(state.mode):
        return stat.S_IFLNK
    return 0o100755 if state.mode & stat.S_IXUSR else 0o100644


def _saved_content(store: Store, state: FileState | None) -> bytes | None:
    if state is None or stat.S_ISDIR(state.mode):
        return b""
    return load_blob(store, state.digest) if state.digest else None


def _saved_or_on_disk(root: Path, store: Store, path: str, state: FileState | None) -> bytes | None:
    if (saved := _saved_content(store, state)) is not None:
        return saved
    # What a file tool wrote is saved only when its run ends.
    file = load_file(root, path)
    return file.data if file and state and file.content.digest == state.digest else None


def _file_patch(
    path: str, old_mode: int | None, old: bytes, new_mode: int | None, new: bytes
) -> bytes:
    body = hunks(old, new)
    if old_mode == new_mode and not body:
        return b""
    old_name, new_name = patch_name(f"a/{path}"), patch_name(f"b/{path}")
    header = b"diff --git %s %s\n" % (old_name, new_name)
    if old_mode is None and new_mode is not None:
        header += b"new file mode %o\n" % new_mode
        old_name = b"/dev/null"
    elif new_mode is None and old_mode is not None:
        header += b"deleted file mode %o\n" % old_mode
        new_name = b"/dev/null"
    elif old_mode != new_mode:
        header += b"old mode %o\nnew mode %o\n" % (old_mode or 0, new_mode or 0)
    if body:
        header += b"--- %s\n+++ %s\n" % (old_name, new_name)
    return header + body


def _open(root: Path, emit: Emit) -> "closing[Store]":
    is_writable = Store.is_writable(root)
    return closing(open_store(root, emit).store if is_writable else Store(root, read_only=True))


@contextmanager
def _open_run(root: Path, run_id: int | None, emit: Emit) -> Iterator[tuple[Store, int]]:
    if Store.exists(root):
        with _open(root, emit) as store:
            if (found := runs.find_run(store, run_id)) is not None:
                yield store, found
                return
    if run_id is None:
        raise StellaError(f"{root} has no runs yet; start one with `stella run`")
    raise StellaError(f"{root} has no run {run_id}; `stella runs` lists them")
