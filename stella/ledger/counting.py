"""Count the lines that a change added and removed, on a file's text in whatever encoding."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence

from stella.core.errors import Interrupted, StellaError, StoreFull
from stella.core.events import Emit, FileChange, Notice, Source, UncountedChange
from stella.core.log import ignored, suppress
from stella.diff import LineDelta, compare_files, line_delta
from stella.fs.encoding import MAX_BOM_BYTES, declared_encoding, to_utf8
from stella.fs.files import read_regular
from stella.ledger.notices import notify_paths
from stella.ledger.writer import Writer, load_file
from stella.store import Store
from stella.store.blobs import blob_file, load_blob
from stella.store.records import PendingCount, save_counts
from stella.store.transitions import Transition


def text_delta(old: bytes, new: bytes) -> LineDelta:
    return line_delta(_text_of(old), _text_of(new))


def uncounted(
    transitions: Iterable[Transition], reason: str, source: Source, tick: int = 0
) -> list[PendingCount]:
    """A change for each file that differs, ready to be recorded. A folder has none."""
    return [
        PendingCount(UncountedChange(each.path, event, reason, 0, 0, source), each.digests, tick)
        for each in transitions
        if (event := each.event)
    ]


class _TooSlow(Exception):
    """A count has become a long search, which nobody asked to wait for."""


class LineCounter:
    """Counts changes one by one. It can be stopped anywhere, and keeps what it has counted."""

    def __init__(self, writer: Writer, emit: Emit, pending: Sequence[PendingCount] = ()) -> None:
        self._writer, self._emit = writer, emit
        self.pending = pending
        self._counted: dict[int, FileChange] = {}

    @property
    def changes(self) -> list[FileChange]:
        return [self._counted.get(place, each.change) for place, each in enumerate(self.pending)]

    def count(self, cancel: threading.Event | None = None) -> None:
        """Count them all, however long it takes, and name those that cannot be."""
        failed: dict[str, list[str]] = {}
        for place, each in enumerate(self.pending):
            if why := self._count(place, _progress(each.change.path, self._emit, cancel)):
                failed.setdefault(why, []).append(each.change.path)
        for why, paths in failed.items():
            notify_paths(self._emit, f"changed, but not counted, since {why}", paths)

    def count_quickly(self) -> None:
        """Count those that need no long search."""
        for place in range(len(self.pending)):
            with suppress(_TooSlow):
                self._count(place, _give_up)

    def save(self, run_id: int) -> None:
        counts = [(self.pending[place], change) for place, change in self._counted.items()]
        # They are then counted again when asked for.
        with suppress(StoreFull):
            if counts:
                save_counts(self._writer.store, run_id, counts)

    def _count(self, place: int, progress: Callable[[float], None]) -> str | None:
        """Returns why it could not."""
        change, digests, _ = self.pending[place]
        try:
            delta = _delta(self._writer, change.path, digests, progress)
        except MemoryError:
            return "there was not enough memory (`stella files` tries again)"
        except OSError as error:
            return f"a content could not be read ({error.strerror}; `stella files` tries again)"
        if delta is None:
            return "a content is not saved"
        what = change.path, change.event, change.reason
        self._counted[place] = FileChange(*what, *delta, change.source)
        return None


def saved_or_on_disk(writer: Writer, path: str, digest: str | None) -> bytes | None:
    """A content, from its blob or else from the file that still holds it."""
    data = load_blob(writer.store, digest) if digest else b""
    if data is None:
        with suppress(StellaError, OSError):
            if (file := load_file(writer.root, path)) and file.content.digest == digest:
                return file.data
    return data


def _text_of(data: bytes) -> bytes | memoryview:
    """As `to_utf8`, but UTF-8 is not copied just to leave out its BOM."""
    encoding = declared_encoding(data)
    return to_utf8(data)[0] if encoding.codec else memoryview(data)[len(encoding.bom) :]


def _delta(
    writer: Writer, path: str, digests: Sequence[str | None], progress: Callable[[float], None]
) -> LineDelta | None:
    """None if either side cannot be had."""
    if digests[0] == digests[1]:
        return LineDelta(0, 0)
    old_file, new_file = (_plain_file(writer.store, x) if x else os.devnull for x in digests)
    if old_file and new_file:
        return compare_files(old_file, new_file, progress=progress)[0]
    if (old := saved_or_on_disk(writer, path, digests[0])) is None:
        return None
    new = saved_or_on_disk(writer, path, digests[1])
    return None if new is None else text_delta(old, new)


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


def _give_up(_done: float) -> None:
    raise _TooSlow


def _progress(path: str, emit: Emit, cancel: threading.Event | None) -> Callable[[float], None]:
    """Report a slow count, at its start and after each tenth."""
    shown = -1

    def show(done: float) -> None:
        nonlocal shown
        if cancel and cancel.is_set():
            raise Interrupted
        if (tenths := int(done * 10)) > shown:
            shown = tenths
            emit(Notice(f"counting the changed lines of {path}: {done:.0%}"))

    return show
