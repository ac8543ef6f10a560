"""Keep text from a model, file or tool as text, wherever it is shown or stored."""

import re
from collections.abc import Iterable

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


def head_and_tail(text: str, max_bytes: int) -> str:
    """At most `max_bytes` of UTF-8: both ends of the text, and a count of what was between."""
    data = text.encode()
    if len(data) <= max_bytes:
        return text
    kept = (max_bytes - 64) // 2
    head, tail = data[:kept].decode(errors="ignore"), data[-kept:].decode(errors="ignore")
    return f"{head}\n[{len(data) - 2 * kept:,} bytes dropped]\n{tail}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name most like a misspelt one, however unlike it is."""
    import difflib

    return difflib.get_close_matches(name[:80], list(known), 1, 0)[0]


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        code -= 0xDC00
    return f"\\x{code:02x}" if code <= 0xFF else f"\\u{code:04x}"
