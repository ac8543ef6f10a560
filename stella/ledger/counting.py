"""Count the lines that a change added and removed, on a file's text in whatever encoding."""

import threading
from collections.abc import Callable, Iterable, Sequence

from stella.core.errors import Interrupted, LimitError, StoreFull
from stella.core.events import Emit, FileChange, Notice, Source, UncountedChange
from stella.core.log import suppress
from stella.diff import LineDelta
from stella.diff.blobs import text_delta
from stella.ledger.notices import notify_paths
from stella.ledger.writer import Writer
from stella.store import Store, chunks
from stella.store.records import PendingCount, save_counts
from stella.store.transitions import Transition


def changes_of(
    store: Store, transitions: Iterable[Transition], reason: str, source: Source, tick: int = 0
) -> list[PendingCount]:
    """A change for each file that differs, ready to be recorded. A folder has none.

    A small file that was created or deleted is counted already, since the store knows its lines.
    """
    files = [(each.path, event, each.digests) for each in transitions if (event := each.event)]
    alone = (old or new or "" for _, event, (old, new) in files if event != "U")
    lines: dict[str | None, int] = {None: 0}
    lines.update(chunks.line_counts(store, alone).items() if files else ())
    return [
        PendingCount(
            FileChange(path, event, reason, lines[digests[1]], lines[digests[0]], source)
            if event != "U" and (digests[0] or digests[1]) in lines
            else UncountedChange(path, event, reason, 0, 0, source),
            digests,
            tick,
        )
        for path, event, digests in files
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
        for place, each in self._uncounted():
            if why := self._count(place, _progress(each.change.path, self._emit, cancel)):
                failed.setdefault(why, []).append(each.change.path)
        for why, paths in failed.items():
            notify_paths(self._emit, f"changed, but not counted, since {why}", paths)

    def count_quickly(self) -> None:
        """Count those that need no long search."""
        for place, _ in self._uncounted():
            with suppress(_TooSlow):
                self._count(place, _give_up)

    def save(self, run_id: int) -> None:
        counts = [(self.pending[place], change) for place, change in self._counted.items()]
        # They are then counted again when asked for.
        with suppress(StoreFull):
            if counts:
                save_counts(self._writer.store, run_id, counts)

    def _uncounted(self) -> list[tuple[int, PendingCount]]:
        return [(place, each) for place, each in enumerate(self.pending) if not each.change.counted]

    def _count(self, place: int, progress: Callable[[float], None]) -> str | None:
        """Returns why it could not."""
        change, digests, _ = self.pending[place]
        try:
            delta = _delta(self._writer, change.path, digests, progress)
        except LimitError as error:
            return str(error)
        except MemoryError:
            return "there was not enough memory (`stella files` tries again)"
        except OSError as error:
            return f"a content could not be read ({error.strerror}; `stella files` tries again)"
        if delta is None:
            return "a content is not saved"
        what = change.path, change.event, change.reason
        self._counted[place] = FileChange(*what, *delta, change.source)
        return None


def _delta(
    writer: Writer, path: str, digests: Sequence[str | None], progress: Callable[[float], None]
) -> LineDelta | None:
    """None if either side cannot be had."""
    if digests[0] == digests[1]:
        return LineDelta(0, 0)
    content = writer.contents.saved_or_on_disk
    with content(path, digests[0]) as old, content(path, digests[1]) as new:
        return text_delta(old, new, progress=progress) if old and new else None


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
