"""Escape and shorten text from a model, file or tool, for display and for storage."""

import re
from collections.abc import Iterable, Sequence

_MARKER_BYTES = 64
_SURROGATES = "[\ud800-\udfff]"
# Controls can drive a terminal, and separators and direction overrides can disguise a line.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def well_formed(text: str) -> str:
    r"""Spell bytes that are not UTF-8 as `\xNN`, so that any encoder or JSON parser takes it."""
    return text if text.isascii() else re.sub(_SURROGATES, _escape, text)


def printable(text: str) -> str:
    """Text that a terminal will only display. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, _escape, text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Printable text that fills one line, cut to `width` characters if given."""
    shown = printable(text[: None if width is None else width + 1].replace("\n", r"\n"))
    shown = shown.replace("\t", r"\t")
    return shown if width is None or len(shown) <= width else shown[: width - 3] + "..."


class HeadAndTail:
    """Keeps the first and last bytes of a stream, `limit` in all, and counts the rest."""

    def __init__(self, limit: int) -> None:
        self.total = 0
        self._limit = limit
        self._kept = bytearray()

    def add(self, data: bytes) -> None:
        self.total += len(data)
        self._kept += data
        if len(self._kept) > 2 * self._limit:
            self._trim()

    def value(self) -> bytes:
        if self.total <= self._limit:
            return bytes(self._kept)
        self._trim()
        half = self._limit // 2
        marker = f"\n[{self.total - self._limit:,} bytes dropped]\n".encode()
        return bytes(self._kept[:half] + marker + self._kept[half:])

    def _trim(self) -> None:
        half = self._limit // 2
        del self._kept[half : half + len(self._kept) - self._limit]


def head_and_tail(text: str, max_bytes: int) -> str:
    """At most `max_bytes` of UTF-8: both ends of the text, and a count of what was between."""
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    cut = HeadAndTail(max_bytes - _MARKER_BYTES)
    cut.add(data)
    return cut.value().decode(errors="ignore")


def counted(count: int, noun: str) -> str:
    """Such as "1 file" or "2,000 files"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def readable_size(size: int) -> str:
    """Such as "512 bytes" or "20.3 MiB"."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return counted(size, "byte")


def some_of(names: Sequence[str], most: int = 20) -> str:
    """The first of many names, on one line, with a count of the rest."""
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as "run 7" or "runs 7, 9"."""
    return f"{noun}{'s' * (len(numbers) > 1)} {some_of(list(map(str, numbers)))}"


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name most like a misspelt one, however unlike it is."""
    import difflib

    return difflib.get_close_matches(name[:80], list(known), 1, 0)[0]


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return f"\\x{code:02x}" if code <= 0xFF else f"\\u{code:04x}"
