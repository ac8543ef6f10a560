"""A patch as a person or the judge reads it: the view behind `--review` and the chat's viewer.

Only what is shown is held in memory, and the rest of a patch is counted as it goes by. Each row has
a rank, and a review is shortened by dropping the highest ranks, so that what is left of a block has
both its removed and its added side.
"""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count
from typing import NamedTuple, TypeAlias

from stella.core.frozen import frozen
from stella.core.text import counted, one_line
from stella.diff.patch_reader import PatchLine, PatchReader
from stella.diff.rows import ChangedBlock, ReviewRow, Sides, plain_row, remark

__all__ = ["FileReview", "ReviewLimits", "StyledLine", "review_files", "review_patch"]

_BULK_SAMPLE_RANKS = 20
_CONTEXT_WIDTH = 200
# Past this, the further lines of one side of a block are only counted.
_HELD_BYTES = 32 << 20
# The escaped form of the longest name, twice.
_HEADER_BYTES = 64 << 10
_IN_HUNKS = b"@ -+\\"
_HUNK_STARTS = re.compile(rb"@ -(\d+)\S* \+(\d+)")
_LAST_NAME = re.compile(rb' ("(?:[^"\\]|\\.)*"|[^ "]+)( differ)?$')
_MARKS = {"-": "[-{}-]", "+": "{{+{}+}}"}
_COLOURS = {"-": "red", "+": "green"}
# What a row takes besides its text: its number, its sign and some marks.
_ROW_BYTES = 16
# `review_patch` shows files in full up to so many rows, and then samples up to so many files.
_FULL_ROWS, _SAMPLED_FILES = 5000, 200

# Text with styles such as "bold" and "reverse red", which Rich and the command line both know.
StyledLine: TypeAlias = list[tuple[str, str]]


class ReviewLimits(NamedTuple):
    """How much of one file's change is shown."""

    # A change of more lines than this is a bulk change, of which only the start is shown.
    lines: int = 2000
    # The bytes shown of one line, or of one changed stretch of it.
    width: int = 1000
    # No line is started once the changed ones have taken this many bytes.
    size: int = 256 << 10


@frozen
class FileReview:
    """One file's change: its totals, and the rows that are shown, each with its rank."""

    path: str
    notes: tuple[str, ...]
    added: int = 0
    removed: int = 0
    hunks: int = 0
    rows: Sequence[tuple[int, ReviewRow]] = ()

    def lines(self, *, colour: bool) -> Iterator[StyledLine]:
        """The rows below the heading. Without colour, words are marked as git's word diff does."""
        rows = [row for _, row in self.rows]
        places = [_place(row) for row in rows]
        width = max(map(len, places), default=0)
        for place, row in zip(places, rows, strict=True):
            yield [(f"{place:>{width}} ", "dim"), *_styled(row, colour)]
        if rows and (rest := self._rest(rows)):
            yield [(" " * (width + 1) + rest, "dim")]

    def heading(self) -> StyledLine:
        line = [(f"{one_line(self.path)}:", "bold")]
        if self.hunks:
            line += [(f" +{self.added}", "green"), (f" -{self.removed}", "red")]
        if self.notes:
            line.append((f"{',' if self.hunks else ''} {', '.join(self.notes)}", "none"))
        return line

    def text(self) -> str:
        lines = [self.heading(), *self.lines(colour=False)]
        return "".join("".join(text for text, _ in line) + "\n" for line in lines)

    def size(self) -> int:
        return len(self.text().encode())

    def shortened(self, size: int) -> "FileReview":
        """As much as fits in `size` bytes, but at least the first change. Context goes first."""
        if not self.rows or self.size() <= size:
            return self
        changes = replace(self, rows=[each for each in self.rows if each[1].sign != " "])
        costs: Counter[int] = Counter()
        for rank, row in changes.rows:
            costs[rank] += _cost(row)
        # The estimate bounds the search, in which each step measures the real text.
        most = bisect_right(list(accumulate(costs[rank] for rank in sorted(costs))), 2 * size)
        fitting = bisect_right(range(2, most + 2), size, key=lambda n: changes.first(n).size())
        return changes.first(fitting + 1)

    def first(self, ranks: int) -> "FileReview":
        kept: list[tuple[int, ReviewRow]] = []
        is_line_cut = False
        for rank, row in self.rows:
            if rank < ranks:
                kept.append((rank, row))
            elif rank == ranks and row.continues:
                is_line_cut = True
        if is_line_cut:
            more = remark(f"… line {kept[-1][1].number} has more changes")
            kept.append((ranks, more._replace(continues=True)))
        return replace(self, rows=kept)

    def _rest(self, rows: Sequence[ReviewRow]) -> str:
        shown = Counter(row.sign for row in rows if not row.continues)
        added, removed = self.added - shown["+"], self.removed - shown["-"]
        if not (added or removed):
            return ""
        hunks = self.hunks - 1 - rows.count(_GAP)
        where = f", in {counted(hunks, 'more hunk')}" if hunks else ""
        return f"… not shown: {counted(added, 'line')} added and {removed:,} removed{where}"


_GAP = remark("⋮")


def review_files(patch: Iterable[bytes], limits: ReviewLimits) -> Iterator[FileReview]:
    """Each file of a patch, which may be git's, a plain unified diff or only hunks."""
    reader = PatchReader(patch)
    while reader.peek():
        yield _read_file(reader, limits)


def review_patch(patch: Iterable[bytes]) -> Iterator[FileReview]:
    """Every file of a patch, for a person: the first in full, then samples, then only totals."""
    reader, rows = PatchReader(patch), 0
    for position in count():
        if not reader.peek():
            return
        if rows < _FULL_ROWS:
            review = _read_file(reader, limits := ReviewLimits())
            if sum(_cost(row) for _, row in review.rows if row.sign != " ") > limits.size:
                review = review.first(_BULK_SAMPLE_RANKS)
        elif position < _SAMPLED_FILES:
            review = _read_file(reader, ReviewLimits(size=1 << 10)).first(3)
        else:
            review = _read_file(reader, ReviewLimits(lines=0))
        # A file counts for more than its rows, or there could be thousands of small ones.
        rows += max(len(review.rows), _FULL_ROWS // _SAMPLED_FILES)
        yield review


def _read_file(reader: PatchReader, limits: ReviewLimits) -> FileReview:
    path, notes = _read_header(reader)
    reader.counts.clear()
    rows = _HunkReader(reader, limits, notes).rows() if limits.lines else []
    reader.skip(_IN_HUNKS)
    added, removed, hunks = (reader.counts[sign] for sign in (b"+", b"-", b"@"))
    review = FileReview(path, notes, added, removed, hunks, rows)
    return review.first(_BULK_SAMPLE_RANKS) if added + removed > limits.lines else review


def _read_header(reader: PatchReader) -> tuple[str, tuple[str, ...]]:
    notes: list[str] = []
    path, old_mode = None, ""
    while (sign := reader.peek()) not in (b"", b"@"):
        if sign == b"d" and (notes or old_mode):
            # The next file's `diff --git`: `deleted file mode` is never preceded by a note.
            break
        line = sign + reader.read(_HEADER_BYTES).text
        mode = line[-6:].decode(errors="replace")
        if line.startswith(b"diff --git "):
            path = _last_name(line).removeprefix("b/")
        elif line.startswith((b"new file mode", b"deleted file mode")):
            notes.append("created" if sign == b"n" else "deleted")
            notes += {"120000": ["a symlink"], "100755": ["executable"]}.get(mode, [])
        elif line.startswith(b"old mode"):
            old_mode = mode
        elif line.startswith(b"new mode"):
            notes.append(f"mode {old_mode} to {mode}")
        elif line.startswith((b"+++ ", b"Binary files ")):
            notes += ["binary, and differs"] * (sign == b"B")
            path = _last_name(line) if path is None else path
    return path or "", tuple(notes)


def _last_name(line: bytes) -> str:
    if line.startswith(b"Binary files ") and not line.endswith(b'" differ'):
        # There, a name with a space is not quoted.
        return os.fsdecode(line.removesuffix(b" differ").rpartition(b" and ")[2])
    name = found[1] if (found := _LAST_NAME.search(line)) else b""
    if name.startswith(b'"'):
        name = name[1:-1].decode("unicode_escape").encode("latin-1")
    return os.fsdecode(name)


class _HunkReader:
    """Turns one file's hunks into ranked rows, until they end or a limit is reached."""

    def __init__(self, reader: PatchReader, limits: ReviewLimits, notes: Sequence[str]) -> None:
        self._reader, self._limits = reader, limits
        self._is_deleted, self._is_link = "deleted" in notes, "a symlink" in notes
        self._rows: list[tuple[int, ReviewRow]] = []
        self._rank = self._size = 0
        self._old_number = self._new_number = 0

    def rows(self) -> list[tuple[int, ReviewRow]]:
        reader = self._reader
        while (sign := reader.peek()) and sign in _IN_HUNKS:
            if sign in b"-+":
                if not self._read_block():
                    break
            elif sign == b" ":
                width = min(self._limits.width, _CONTEXT_WIDTH)
                row = plain_row(" ", reader.read(width + 1), self._new_number, width)
                self._rows.append((self._rank, row))
                self._old_number += 1
                self._new_number += 1
            elif starts := _HUNK_STARTS.match(reader.read(_CONTEXT_WIDTH).text):
                if not self._has_room:
                    break
                self._rows += [(self._rank, _GAP)] * bool(self._rows)
                self._old_number, self._new_number = int(starts[1]), int(starts[2])
        return self._rows

    @property
    def _lines_left(self) -> int:
        return self._limits.lines - self._reader.counts[b"-"] - self._reader.counts[b"+"]

    @property
    def _has_room(self) -> bool:
        return self._lines_left > 0 and self._size <= self._limits.size

    def _read_block(self) -> bool:
        """Read removed lines and the added ones after them. False if some are not shown."""
        if not self._has_room:
            return False
        most = min(self._lines_left, (self._limits.size - self._size) // _ROW_BYTES + 1)
        old, is_old_whole, old_lacks_newline = self._read_side(b"-", most, not self._is_deleted)
        new, is_new_whole, new_lacks_newline = self._read_side(b"+", most, bool(old))
        is_whole = is_old_whole and is_new_whole
        if self._lines_left < 0:
            del old[2 * _BULK_SAMPLE_RANKS :], new[2 * _BULK_SAMPLE_RANKS :]
            is_whole = False
        numbers = self._old_number, self._new_number
        for sides in ChangedBlock(old, new, numbers, self._limits.width).sides():
            if self._size > self._limits.size and not any(x.continues for x in sides[1][:1]):
                return False
            self._add(sides)
        if is_whole and new and old_lacks_newline != new_lacks_newline and not self._is_link:
            what = "no newline" if new_lacks_newline else "now with a newline"
            self._rows.append((self._rank - 1, remark(f"{what} at the end of the file")))
        self._old_number += len(old)
        self._new_number += len(new)
        return is_whole

    def _read_side(
        self, sign: bytes, most: int, may_pair: bool
    ) -> tuple[list[PatchLine], bool, bool]:
        """The first lines of this sign, whether that is all, and whether they lack a last newline.

        A line that may have a partner is read whole, and any other only as far as it is shown.
        """
        reader, held = self._reader, 0
        lines: list[PatchLine] = []
        while reader.peek() == sign and len(lines) < most and held < _HELD_BYTES:
            lines.append(reader.read(None if may_pair else self._limits.width + 1))
            held += len(lines[-1].text)
        is_whole = reader.peek() != sign
        if not is_whole:
            reader.skip(sign)
        if lacks_newline := reader.peek() == b"\\":
            reader.read(0)
        return lines, is_whole, lacks_newline

    def _add(self, sides: Sides) -> None:
        for side in sides:
            self._rows += enumerate(side, self._rank)
            self._size += sum(map(_cost, side))
        self._rank += max(map(len, sides))


def _cost(row: ReviewRow) -> int:
    """At most the bytes that the row takes as text."""
    return sum(len(text) for text, _ in row.spans) + 3


def _place(row: ReviewRow) -> str:
    return f"{row.number}:{row.column}" if row.column else str(row.number or "")


def _styled(row: ReviewRow, colour: bool) -> StyledLine:
    style = _COLOURS.get(row.sign, "none")
    line: StyledLine = [(row.sign, style)]
    for text, role in row.spans:
        if role != "word":
            line.append((text, style if role == "text" else "dim"))
        elif colour:
            line.append((text, f"reverse {style}"))
        else:
            line.append((_MARKS[row.sign].format(text), style))
    return line
