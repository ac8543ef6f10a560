"""Read a patch of any size, from pieces that may be split anywhere."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class PatchLine(NamedTuple):
    """A line without its first byte or its ending. `text` may be only the start of its `size`."""

    text: bytes
    size: int
    ends_in_cr: bool


class PatchReader:
    """Reads or skips lines, and holds one piece at a time. A line's first byte is its sign."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        # The lines passed so far, by sign. Of skipped lines, only `+`, `-` and `@` are counted.
        self.counts: Counter[bytes] = Counter()
        self._pieces = filter(None, pieces)
        self._piece, self._at = b"", 0

    def peek(self) -> bytes:
        """The next byte, or nothing at the end."""
        if self._at == len(self._piece):
            self._piece, self._at = next(self._pieces, b""), 0
        return self._piece[self._at : self._at + 1]

    def read(self, limit: int | None = None) -> PatchLine:
        """The next line, of which at most `limit` bytes are kept."""
        self.counts[self.peek()] += 1
        self._at += 1
        parts, size, ends_in_cr, newline = [], 0, False, -1
        while newline < 0 and self.peek():
            piece, start = self._piece, self._at
            newline = piece.find(b"\n", start)
            end = len(piece) if newline < 0 else newline
            if limit is None or size < limit:
                kept = end if limit is None else min(end, start + limit - size)
                parts.append(memoryview(piece)[start:kept])
            if end > start:
                ends_in_cr = piece.endswith(b"\r", start, end)
            size += end - start
            self._at = end + (newline >= 0)
        size -= ends_in_cr
        return PatchLine(b"".join(parts)[:size], size, ends_in_cr)

    def skip(self, signs: bytes) -> None:
        """Pass every line up to the first whose sign is not one of `signs`."""
        other = re.compile(b"\n[^%b]" % re.escape(signs))
        counted = [sign for sign in (b"+", b"-", b"@") if sign in signs]
        starts_line = True
        while first := self.peek():
            if starts_line:
                if first not in signs:
                    return
                self.counts[first] += 1
            piece, start = self._piece, self._at
            found = other.search(piece, start)
            self._at = found.start() + 1 if found else len(piece)
            for sign in counted:
                self.counts[sign] += piece.count(b"\n" + sign, start, self._at)
            starts_line = piece.endswith(b"\n", start, self._at)
