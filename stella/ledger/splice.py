"""An edit in one place, which a large file takes without being copied or compared in full."""

from typing import NamedTuple

from stella.core.encoding import LONGEST_MARK, declared_encoding
from stella.diff import LineDelta, line_delta
from stella.ledger.encoding import text_delta


class Splice(NamedTuple):
    """`data` takes the place of the bytes from `start` to `end`."""

    start: int
    end: int
    data: bytes

    def pieces(self, text: bytes) -> tuple[memoryview, bytes, memoryview]:
        return memoryview(text)[: self.start], self.data, memoryview(text)[self.end :]

    def applied(self, text: bytes) -> bytes:
        return b"".join(self.pieces(text))

    def delta(self, text: bytes) -> LineDelta:
        """Exact, since no minimal diff needs the lines that both sides start or end with."""
        new_start = b"".join(piece[:LONGEST_MARK] for piece in self.pieces(text))
        if declared_encoding(text).codec or declared_encoding(new_start).codec:
            # In UTF-16, an LF byte is not the end of a line.
            return text_delta(text, self.applied(text))
        low = text.rfind(b"\n", 0, self.start) + 1
        high = text.find(b"\n", self.end) + 1 or len(text)
        old = text[low:high]
        new = Splice(self.start - low, self.end - low, self.data).applied(old)
        # Only the first line can hold a byte order mark.
        return line_delta(old, new) if low else text_delta(old, new)
