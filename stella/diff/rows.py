"""The rows of a review, and how a block of removed and added lines becomes them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple, TypeAlias

from stella.core.text import printable
from stella.diff.patch_reader import PatchLine
from stella.diff.words import (
    WordChange,
    character_start,
    likeness,
    outline,
    word_changes,
)

# A changed line longer than this is shown as windows.
_LONG_LINE = 240
_WINDOWS = 10
# What comes before a change, such as a record's key, says more about it than what follows.
# With these, a small change fits in 80 columns.
_BEFORE, _AFTER = 44, 12
# How many added lines are tried as a removed line's new version.
_CANDIDATES = 8
# The share of their words that two lines must have in common to be versions of one line.
_ALIKE = 0.5
_DECODED_BYTES = 1 << 20

Role: TypeAlias = Literal["text", "word", "omission"]
Span: TypeAlias = tuple[str, Role]
_ELLIPSIS: Span = ("…", "omission")


class ReviewRow(NamedTuple):
    """A line of a file or a window into one, in printable spans. With no sign, it is a remark."""

    sign: Literal["-", "+", " ", ""]
    spans: Sequence[Span]
    # In the old file for a removed line, and otherwise in the new one.
    number: int = 0
    # Of a window's first change, in characters from 1.
    column: int = 0
    # Whether an earlier window showed another part of this line.
    continues: bool = False


# Rows that belong side by side: a review that is cut short keeps as many of each.
Sides: TypeAlias = tuple[list[ReviewRow], list[ReviewRow]]


def remark(text: str) -> ReviewRow:
    return ReviewRow("", [(text, "omission")])


def plain_row(sign: Literal["-", "+", " "], line: PatchLine, number: int, width: int) -> ReviewRow:
    return ReviewRow(sign, _clipped(line.text, 0, line.size, width, "text"), number)


class ChangedBlock:
    """Removed lines, and the added lines that follow them. `numbers` has the first of each."""

    def __init__(
        self, old: list[PatchLine], new: list[PatchLine], numbers: tuple[int, int], width: int
    ) -> None:
        if len({line.ends_in_cr for line in (*old, *new)}) > 1:
            old, new = list(map(_with_cr, old)), list(map(_with_cr, new))
        self._old, self._new, self._width = old, new, width
        self._old_number, self._new_number = numbers

    def sides(self) -> Iterable[Sides]:
        """Each line above its new version, or for code that was rewritten, in a patch's order."""
        pairs = list(self._pairs())
        is_rewritten = len(pairs) < max(len(self._old), len(self._new)) * 3 / 4
        if not is_rewritten or any(self._is_long(*pair) for pair in pairs):
            return self._interleaved(pairs)
        old, new = zip(*self._interleaved(pairs), strict=True)
        return [(list(chain(*old)), list(chain(*new)))]

    def _interleaved(self, pairs: Iterable[tuple[int, int]]) -> Iterator[Sides]:
        i = j = 0
        for next_i, next_j in pairs:
            yield self._plain(range(i, next_i), range(j, next_j))
            yield from self._marked(next_i, next_j)
            i, j = next_i + 1, next_j + 1
        yield self._plain(range(i, len(self._old)), range(j, len(self._new)))

    def _pairs(self) -> Iterator[tuple[int, int]]:
        if len(self._old) == len(self._new) == 1:
            yield 0, 0
            return
        new = [outline(line.text) for line in self._new] if self._old else []
        start = skipped = 0
        for i, line in enumerate(self._old):
            if start == len(new):
                return
            words = outline(line.text)
            # After lines that were rewritten past recognition, the partner is as far on.
            ahead = start + skipped
            near = {*range(start, start + _CANDIDATES), *range(ahead, ahead + _CANDIDATES)}
            scores = {j: likeness(words, new[j]) for j in sorted(near) if j < len(new)}
            # Rows of a table are all much alike, so a tie goes to the one in the same place.
            best = max(scores, key=lambda j: scores[j] - abs(j - ahead) / 50)
            if scores[best] >= _ALIKE:
                yield i, best
                start, skipped = best + 1, 0
            else:
                skipped += 1

    def _is_long(self, i: int, j: int) -> bool:
        return max(self._old[i].size, self._new[j].size) > min(_LONG_LINE, self._width)

    def _plain(self, old: range, new: range) -> Sides:
        return (
            [plain_row("-", self._old[i], self._old_number + i, self._width) for i in old],
            [plain_row("+", self._new[j], self._new_number + j, self._width) for j in new],
        )

    def _marked(self, i: int, j: int) -> Iterator[Sides]:
        old = _MarkedLine("-", self._old[i].text, self._old_number + i, self._width)
        new = _MarkedLine("+", self._new[j].text, self._new_number + j, self._width)
        if old.text == new.text:
            yield self._plain(range(i, i + 1), range(j, j + 1))
            return
        changes = word_changes(old.text, new.text)
        if not self._is_long(i, j):
            found = _worth_marking(list(changes), len(old.text) + len(new.text))
            yield [old.whole([x[:2] for x in found])], [new.whole([x[2:] for x in found])]
            return
        windows = list(islice(_windows(changes, min(_LONG_LINE, self._width) // 2), _WINDOWS + 1))
        for window, following in zip(windows[:_WINDOWS], [*windows[1:], None], strict=False):
            # The text after a change stops where the next change starts.
            room = following[0].old_start - window[-1].old_end if following else _AFTER
            yield (
                [old.window([x[:2] for x in window], room)],
                [new.window([x[2:] for x in window], room)],
            )
        if len(windows) > _WINDOWS:
            column = new.column(windows[-1][0].new_start)
            more = remark(f"… line {new.number} has more changes, from column {column}")
            yield [], [more._replace(continues=True)]


class _MarkedLine:
    """One version of a line. Its windows are asked for from left to right."""

    def __init__(self, sign: Literal["-", "+"], text: bytes, number: int, width: int) -> None:
        self.text, self.number = text, number
        self._sign, self._width = sign, width
        self._counted, self._characters = 0, 0
        self._last_change: int | None = None

    def whole(self, changes: Sequence[tuple[int, int]]) -> ReviewRow:
        return ReviewRow(self._sign, self._spans(0, len(self.text), changes), self.number)

    def window(self, changes: Sequence[tuple[int, int]], room: int) -> ReviewRow:
        first, last = changes[0][0], changes[-1][1]
        before, after = min(_BEFORE, self._width // 2), min(_AFTER, self._width // 4, room)
        start = character_start(self.text, max(first - before, self._last_change or 0))
        end = character_start(self.text, min(last + after, len(self.text)))
        spans = [_ELLIPSIS] * (start > 0) + self._spans(start, end, changes)
        spans += [_ELLIPSIS] * (end < len(self.text))
        continues, self._last_change = self._last_change is not None, last
        return ReviewRow(self._sign, spans, self.number, self.column(first), continues)

    def column(self, offset: int) -> int:
        while self._counted < offset:
            end = min(offset, character_start(self.text, self._counted + _DECODED_BYTES))
            self._characters += len(self.text[self._counted : end].decode(errors="surrogateescape"))
            self._counted = end
        return self._characters + 1

    def _spans(self, at: int, end: int, changes: Sequence[tuple[int, int]]) -> list[Span]:
        spans: list[Span] = []
        for start, stop in changes:
            spans += _clipped(self.text, at, start, self._width, "text")
            spans += _clipped(self.text, start, stop, self._width, "word")
            at = stop
        return spans + _clipped(self.text, at, end, self._width, "text")


def _worth_marking(changes: list[WordChange], size: int) -> list[WordChange]:
    """Marks all over a line, or in many places of much of it, only make it harder to read."""
    changed = sum(x.old_end - x.old_start + x.new_end - x.new_start for x in changes)
    return [] if changed == size or (len(changes) > 3 and changed > size / 4) else changes


def _windows(changes: Iterator[WordChange], reach: int) -> Iterator[list[WordChange]]:
    """The changes, with those that are close together in one window."""
    window: list[WordChange] = []
    for change in changes:
        if window and (
            change.old_start - window[-1].old_end > _BEFORE
            or change.old_end - window[0].old_start > reach
            or change.new_end - window[0].new_start > reach
        ):
            yield window
            window = []
        window.append(change)
    if window:
        yield window


def _with_cr(line: PatchLine) -> PatchLine:
    is_whole = len(line.text) == line.size
    return (
        PatchLine(line.text + b"\r", line.size + 1, False) if line.ends_in_cr and is_whole else line
    )


def _clipped(text: bytes, start: int, end: int, width: int, role: Role) -> list[Span]:
    """At most `width` bytes of this part of a line, and a count of the rest."""
    if start >= end:
        return []
    stop = end if end - start <= width else character_start(text, start + width)
    shown = _escaped(text[start:stop], role)
    if (size := len(shown.encode())) > max(width, 2 * (stop - start)):
        # Mostly escapes, each of which is four bytes or more.
        stop = character_start(text, start + (stop - start) * width // size)
        shown = _escaped(text[start:stop], role)
    rest: list[Span] = [(f"…({end - stop:,} more bytes)", "omission")] if stop < end else []
    return [(shown, role), *rest]


def _escaped(text: bytes, role: Role) -> str:
    shown = printable(text.decode(errors="surrogateescape").replace("\r", r"\r"))
    if role != "word" or shown.isprintable():
        return shown
    # A change of a no-break or a zero-width space would otherwise look like no change.
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown)
