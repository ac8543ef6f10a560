"""`Blob`: bytes that may be too many to hold, with the few methods of `bytes` that Stella needs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator

from stella.fs.encoding import MAX_BOM_BYTES, Encoding, declared_encoding

PIECE_BYTES = 1 << 20
# A search starts with this much and doubles it, since what it seeks is usually near.
_FIRST_WINDOW_BYTES = 4 << 10


class Blob(ABC):
    """A content of a fixed size. Only `read` takes memory in proportion to its range."""

    size: int

    @abstractmethod
    def _read(self, start: int, end: int) -> bytes:
        """The range is within the blob, and not empty."""

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        end = self._clamped(end)
        return self._read(start, end) if start < end else b""

    def pieces(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self._clamped(end)
        for place in range(start, end, PIECE_BYTES):
            yield self._read(place, min(place + PIECE_BYTES, end))

    def find(self, wanted: bytes, start: int = 0, end: int | None = None) -> int:
        end, step = self._clamped(end), _FIRST_WINDOW_BYTES
        while start < end:
            window = self._read(start, min(start + step + len(wanted) - 1, end))
            if (found := window.find(wanted)) >= 0:
                return start + found
            start, step = start + step, min(2 * step, PIECE_BYTES)
        return -1

    def rfind(self, byte: bytes, start: int = 0, end: int | None = None) -> int:
        end, step = self._clamped(end), _FIRST_WINDOW_BYTES
        while start < end:
            low = max(start, end - step)
            if (found := self._read(low, end).rfind(byte)) >= 0:
                return low + found
            end, step = low, min(2 * step, PIECE_BYTES)
        return -1

    def declared_encoding(self) -> Encoding:
        return declared_encoding(self.read(0, MAX_BOM_BYTES))

    def shared_ends(self, other: "Blob") -> tuple[int, int]:
        """How many bytes at the start, and at the end, are known to be equal without reading."""
        return 0, 0

    def _clamped(self, end: int | None) -> int:
        return self.size if end is None else min(end, self.size)


class MemoryBlob(Blob):
    """Bytes that are held."""

    def __init__(self, data: bytes = b"") -> None:
        self.size, self._data = len(data), data

    def _read(self, start: int, end: int) -> bytes:
        return self._data[start:end]


class FileBlob(Blob):
    """The first `size` bytes of a file that its owner keeps open. If it shrinks, so do reads."""

    def __init__(self, fd: int, size: int) -> None:
        self.size, self._fd = size, fd

    def _read(self, start: int, end: int) -> bytes:
        data = os.pread(self._fd, end - start, start)
        # One call reads under 2 GiB.
        while len(data) < end - start and (
            more := os.pread(self._fd, end - start - len(data), start + len(data))
        ):
            data += more
        return data


class BlobSlice(Blob):
    """A range of another blob."""

    def __init__(self, whole: Blob, start: int, end: int) -> None:
        self.size, self._whole, self._start = end - start, whole, start

    def _read(self, start: int, end: int) -> bytes:
        return self._whole.read(self._start + start, self._start + end)
