"""One path's change as a git patch, in pieces."""

import stat
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeAlias

from stella.core.errors import LimitError, StellaError
from stella.diff import git_header, is_binary, patch_header
from stella.diff.blobs import blob_hunks
from stella.fs.blob import Blob, MemoryBlob
from stella.policy import PathPolicy
from stella.store import Store
from stella.store.transitions import FileState, Transition, is_folder

# Is told of a file that a patch cannot hold, and why.
LeftOut: TypeAlias = Callable[[str, str], None]
# All that `is_binary` looks at.
_SNIFFED_BYTES = 8000


def is_binary_blob(blob: Blob) -> bool:
    return is_binary(blob.read(0, _SNIFFED_BYTES))


def readable_patch(
    store: Store, paths: PathPolicy, transition: Transition, left_out: LeftOut
) -> Iterator[bytes]:
    """`path_patch` for a model, which must not be shown a file whose reading is denied."""
    if paths.is_denied(transition.path):
        left_out(transition.path, "it may not be read")
        return iter(())
    return path_patch(store, transition, left_out)


def path_patch(store: Store, transition: Transition, left_out: LeftOut) -> Iterator[bytes]:
    """One path's patch. It is empty for a folder, and for a file that is left out."""
    path, has_begun = transition.path, False
    try:
        patch = _patch(store, transition)
        for piece in () if isinstance(patch, str) else patch:
            has_begun = True
            yield piece
    except LimitError as error:
        patch = str(error)
    except MemoryError:
        patch = "there is not enough memory to compare it"
    except OSError as error:
        if has_begun:
            raise StellaError(f"the patch stops inside {path}: {error.strerror}") from None
        patch = f"its saved content cannot be read ({error.strerror})"
    if isinstance(patch, str):
        left_out(path, patch)


def _patch(store: Store, transition: Transition) -> Iterator[bytes] | str:
    """Or why there is none."""
    path, empty = transition.path, MemoryBlob()
    old_mode, new_mode = _git_mode(transition.old), _git_mode(transition.new)
    if path.rpartition("/")[2] == ".git":
        return "git would refuse it"
    if transition.keeps_content:
        return _file_patch(path, old_mode, empty, new_mode, empty)
    old, new = map(store.open_blob, transition.digests)
    if old is None or new is None:
        return "its contents are not saved"
    if is_binary_blob(old) or is_binary_blob(new):
        # git refuses a whole patch that holds a note about a binary file.
        return "it is a binary file"
    if (old_mode == stat.S_IFLNK) == (new_mode == stat.S_IFLNK):
        return _file_patch(path, old_mode, old, new_mode, new)
    removal = _file_patch(path, old_mode, old, None, empty)
    return chain(removal, _file_patch(path, None, empty, new_mode, new))


def _git_mode(state: FileState | None) -> int | None:
    """git's mode for a symlink, an executable or another file. A folder has none."""
    if state is None or is_folder(state):
        return None
    if stat.S_ISLNK(state.mode):
        return stat.S_IFLNK
    return 0o100755 if state.mode & stat.S_IXUSR else 0o100644


def _file_patch(
    path: str, old_mode: int | None, old: Blob, new_mode: int | None, new: Blob
) -> Iterator[bytes]:
    body = blob_hunks(old, new)
    first = next(body, b"")
    if old_mode == new_mode and not first:
        return
    old_name, new_name = f"a/{path}", f"b/{path}"
    header = git_header(old_name, new_name, old_mode or 0, new_mode or 0)
    if first:
        header += patch_header(
            old_name if old_mode else "/dev/null", new_name if new_mode else "/dev/null"
        )
    yield header + first
    yield from body
