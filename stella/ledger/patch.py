"""A run's net change as a patch in git's format, made from the saved contents."""

import stat
from collections.abc import Iterator

from stella.core.events import Emit, Notice
from stella.core.text import counted
from stella.diff import hunks, is_binary, patch_name
from stella.fs.paths import cache_folder
from stella.ledger.changes import event_of
from stella.store import Store
from stella.store.blobs import load_blob
from stella.store.records import FileState, Transition, load_transitions

_GIT_LINK = 0o120000


def run_patch(store: Store, run_id: int, emit: Emit) -> Iterator[bytes]:
    left_out: list[object] = []
    for transition in load_transitions(store, run_id):
        if not cache_folder(transition.path):
            yield path_patch(store, transition, emit)
        elif event_of(transition) == "C":
            # It already exists wherever the project's checks have run, and git would refuse.
            left_out.append(transition)
        else:
            yield path_patch(store, transition, left_out.append)
    if left_out:
        files = counted(len(left_out), "file")
        emit(Notice(f"the patch leaves out {files} in cache folders, which the ledger lists"))


def path_patch(store: Store, transition: Transition, emit: Emit) -> bytes:
    """Empty for a folder, and for a file that a notice says is left out."""
    path = transition.path
    old_mode, new_mode = _git_mode(transition.old), _git_mode(transition.new)
    if transition.keeps_content:
        return _file_patch(path, old_mode, b"", new_mode, b"")
    old, new = _content(store, transition.old), _content(store, transition.new)
    if old is None or new is None:
        emit(Notice(f"{path} is left out of the patch: its contents are not saved"))
    elif is_binary(old) or is_binary(new):
        # git refuses a whole patch that holds a note about a binary file.
        emit(Notice(f"{path} is left out of the patch: it is a binary file"))
    elif _is_same_kind(old_mode, new_mode):
        return _file_patch(path, old_mode, old, new_mode, new)
    else:
        removal = _file_patch(path, old_mode, old, None, b"")
        return removal + _file_patch(path, None, b"", new_mode, new)
    return b""


def _git_mode(state: FileState | None) -> int | None:
    """Git knows links, programs and other files. It has no entry for a folder."""
    if state is None or stat.S_ISDIR(state.mode):
        return None
    if stat.S_ISLNK(state.mode):
        return _GIT_LINK
    return 0o100755 if state.mode & stat.S_IXUSR else 0o100644


def _is_same_kind(old_mode: int | None, new_mode: int | None) -> bool:
    return (old_mode == _GIT_LINK) == (new_mode == _GIT_LINK)


def _content(store: Store, state: FileState | None) -> bytes | None:
    if state is None or stat.S_ISDIR(state.mode):
        return b""
    return load_blob(store, state.digest) if state.digest else None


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
