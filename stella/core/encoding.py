"""See through a byte order mark, as Notepad and PowerShell write one."""

import codecs
from typing import NamedTuple


class Encoding(NamedTuple):
    """How a file holds its text. With no `codec` the bytes are the text, valid UTF-8 or not."""

    mark: bytes = b""
    codec: str | None = None

    def encode(self, text: bytes) -> bytes:
        """The file's bytes for this UTF-8 text."""
        if self.codec:
            text = text.decode(errors="surrogatepass").encode(self.codec, "surrogatepass")
        return self.mark + text


# Longest first: the mark of UTF-32 LE starts with that of UTF-16 LE.
_MARKED = (
    Encoding(codecs.BOM_UTF32_LE, "utf-32-le"),
    Encoding(codecs.BOM_UTF32_BE, "utf-32-be"),
    Encoding(codecs.BOM_UTF8),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be"),
)
LONGEST_MARK = 4


def declared_encoding(start: bytes) -> Encoding:
    return next((each for each in _MARKED if start.startswith(each.mark)), Encoding())


class NotTextError(ValueError):
    """The message names the line and the next step, and the caller adds the file."""


def text_of(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what the mark declares. Line endings stay as they are."""
    mark, codec = declared_encoding(data)
    try:
        text = str(memoryview(data)[len(mark) :], codec or "utf-8", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotTextError(f"line {line} is not UTF-8; save it as UTF-8") from None
    # ASCII in UTF-16 is valid UTF-8 too, with a NUL beside each letter.
    if "\0" in text[:2]:
        raise NotTextError("it is binary, or UTF-16 with no byte order mark; save it as UTF-8")
    # A tool that adds a mark to a file that has one leaves two.
    return text.lstrip("\ufeff")


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
