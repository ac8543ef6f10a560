"""Count the lines that a change added and removed, on a file's text in whatever encoding."""

import os
from collections.abc import Callable, Iterable

from stella.core.events import Emit, FileChange, Notice, Source
from stella.core.log import ignored
from stella.diff import LineDelta, compare_files, line_delta
from stella.fs.encoding import MAX_BOM_BYTES, declared_encoding, to_utf8
from stella.fs.files import read_regular
from stella.store import Store
from stella.store.blobs import blob_file, load_blob
from stella.store.records import Transition


def text_delta(old: bytes, new: bytes) -> LineDelta:
    return line_delta(_text_of(old), _text_of(new))


def count_changes(
    store: Store, transitions: Iterable[Transition], reason: str, source: Source, emit: Emit
) -> list[FileChange]:
    """An event for each file that changed, counted from its blobs. A folder has no event."""
    changes = []
    for transition in transitions:
        if event := transition.event:
            path = transition.path
            delta = _blob_delta(store, transition, _progress(path, emit))
            if delta is None:
                emit(Notice(f"{path} changed, but is not counted: it could not be saved"))
            added, removed = delta or LineDelta(0, 0)
            changes.append(FileChange(path, event, reason, added, removed, source))
    return changes


def _text_of(data: bytes) -> bytes | memoryview:
    """As `to_utf8`, but UTF-8 is not copied just to leave out its BOM."""
    encoding = declared_encoding(data)
    return to_utf8(data)[0] if encoding.codec else memoryview(data)[len(encoding.bom) :]


def _blob_delta(
    store: Store, transition: Transition, progress: Callable[[float], None]
) -> LineDelta | None:
    """None if either side is not saved."""
    digests = [side.digest if side else None for side in (transition.old, transition.new)]
    if digests[0] == digests[1]:
        return LineDelta(0, 0)
    old_file, new_file = (_plain_file(store, each) if each else os.devnull for each in digests)
    if old_file and new_file:
        return compare_files(old_file, new_file, progress=progress)[0]
    old, new = (load_blob(store, each) if each else b"" for each in digests)
    return None if old is None or new is None else text_delta(old, new)


def _plain_file(store: Store, digest: str) -> str | None:
    """A blob's file, if it has one and no BOM. The diff core then reads it, which is faster."""
    file = blob_file(store, digest)
    try:
        return None if declared_encoding(read_regular(file, MAX_BOM_BYTES)).bom else str(file)
    except FileNotFoundError:
        # The usual case: a small blob has no file.
        return None
    except OSError as error:
        ignored(error)
        return None


def _progress(path: str, emit: Emit) -> Callable[[float], None]:
    """Report a slow count, at its start and after each tenth."""
    shown = -1

    def show(done: float) -> None:
        nonlocal shown
        if (tenths := int(done * 10)) > shown:
            shown = tenths
            emit(Notice(f"counting the changed lines of {path}: {done:.0%}"))

    return show
