"""Escape and shorten text from a model, file or tool, for display and for storage."""

import re
from collections.abc import Iterable, Sequence

_MARKER_BYTES = 64
_SURROGATES = "[\ud800-\udfff]"
# Controls can drive a terminal, and separators and direction overrides can disguise a line.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
# ECMA-48: a control sequence, a control string such as a title or a link, or a short escape.
# Each may have lost its end to a cut.
_ESCAPE_SEQUENCE = (
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)"
)
# How `man` writes bold and underlined letters.
_OVERSTRIKE = r"(.)\x08(?=\1)|_\x08"
_CONTINUATION_BYTES = rb"[\x80-\xbf]{0,3}"
_UNFINISHED_CHARACTER = rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"


def well_formed(text: str) -> str:
    r"""Spell bytes that are not UTF-8 as `\xNN`, so that any encoder or JSON parser takes it."""
    return text if text.isascii() else re.sub(_SURROGATES, _escape, text)


def printable(text: str) -> str:
    """Text that a terminal will only display. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, _escape, text.replace("\r\n", "\n"))


def plain_output(text: str) -> str:
    """A command's output without escape codes, and with only the last state of a progress bar."""
    if "\x1b" in text:
        text = re.sub(_ESCAPE_SEQUENCE, "", text)
    if "\b" in text:
        text = re.sub(_OVERSTRIKE, "", text)
    return "\n".join(map(_last_state, text.split("\n"))) if "\r" in text else text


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
        head, tail = whole_head(bytes(self._kept[:half])), whole_tail(bytes(self._kept[half:]))
        return head + f"\n[{self.total - len(head) - len(tail):,} bytes dropped]\n".encode() + tail

    def _trim(self) -> None:
        half = self._limit // 2
        del self._kept[half : half + len(self._kept) - self._limit]


def whole_head(data: bytes) -> bytes:
    """The start of some UTF-8, without the part of a character that a cut left at its end."""
    return data[:-3] + re.sub(_UNFINISHED_CHARACTER, b"", data[-3:])


def whole_tail(data: bytes) -> bytes:
    """The end of some UTF-8, without the part of a character that a cut left at its start."""
    return re.sub(_CONTINUATION_BYTES, b"", data, count=1)


def head_and_tail(text: str, max_bytes: int) -> str:
    """At most `max_bytes` of UTF-8: both ends of the text, and a count of what was between."""
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    cut = HeadAndTail(max_bytes - _MARKER_BYTES)
    cut.add(data)
    return cut.value().decode()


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


def _last_state(line: str) -> str:
    """A line that was redrawn after carriage returns. A single one may be data, and stays."""
    states = [each for each in line.split("\r") if each.strip()]
    return f"[redrawn {len(states) - 1} times] {states[-1]}" if len(states) > 2 else line


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return f"\\x{code:02x}" if code <= 0xFF else f"\\u{code:04x}"
