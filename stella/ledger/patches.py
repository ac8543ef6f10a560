"""One path's change as a git patch."""

import stat

from stella.core.events import Emit, Notice
from stella.diff import hunks, is_binary, patch_name
from stella.store import Store
from stella.store.blobs import load_blob
from stella.store.transitions import FileState, Transition, is_folder


def path_patch(store: Store, transition: Transition, emit: Emit) -> bytes:
    """One path's patch. It is empty for a folder, and for a file that a notice names."""
    path = transition.path
    old_mode, new_mode = _git_mode(transition.old), _git_mode(transition.new)
    if path.rpartition("/")[2] == ".git":
        emit(Notice(f"{path} is left out of the patch: git would refuse it"))
        return b""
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
    if state is None or is_folder(state):
        return None
    if stat.S_ISLNK(state.mode):
        return stat.S_IFLNK
    return 0o100755 if state.mode & stat.S_IXUSR else 0o100644


def _saved_content(store: Store, state: FileState | None) -> bytes | None:
    return load_blob(store, state.digest) if state and state.digest else b""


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
