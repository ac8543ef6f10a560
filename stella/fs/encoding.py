"""Decode a file's text: UTF-8, unless a byte order mark (BOM) declares another encoding.

Notepad and PowerShell write BOMs. Any other encoding must be named, and is never guessed.
"""

import codecs
import os
from collections.abc import Iterable, Iterator
from functools import partial
from io import FileIO
from typing import NamedTuple

from stella.core.errors import ToolError

MAX_BOM_BYTES = 4
_CHUNK_BYTES = 1 << 20
_KEEP_BYTES = "stella.keep_bytes"


class Encoding(NamedTuple):
    """How a file holds its text. With no `codec`, the bytes are the text, valid UTF-8 or not."""

    bom: bytes = b""
    codec: str | None = None

    def encode(self, text: bytes) -> bytes:
        """The file's bytes for this UTF-8 text."""
        if self.codec:
            text = text.decode(errors="surrogatepass").encode(self.codec, "surrogatepass")
        return self.bom + text


class NotTextError(ValueError):
    """Bytes that are not text. The message gives the cause, and the caller adds the file."""


# Longest first: the BOM of UTF-32 LE starts with that of UTF-16 LE.
_ENCODINGS = (
    Encoding(codecs.BOM_UTF32_LE, "utf-32-le"),
    Encoding(codecs.BOM_UTF32_BE, "utf-32-be"),
    Encoding(codecs.BOM_UTF8),
    Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16-be"),
)
BOMS = tuple(each.bom for each in _ENCODINGS)


def declared_encoding(start: bytes) -> Encoding:
    return next((each for each in _ENCODINGS if start.startswith(each.bom)), Encoding())


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode a file that Stella itself must understand. Line endings stay as they are."""
    bom, codec = declared_encoding(data)
    try:
        text = str(memoryview(data)[len(bom) :], codec or "utf-8", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotTextError(f"line {line} is not UTF-8; save it as UTF-8") from None
    # ASCII in UTF-16 is valid UTF-8 too, with a NUL beside each letter.
    if "\0" in text[:2]:
        raise NotTextError("it is binary, or UTF-16 with no byte order mark; save it as UTF-8")
    # A program that adds a BOM to a file that has one leaves two.
    return text.lstrip("\ufeff")


def to_utf8(data: bytes) -> tuple[bytes, Encoding]:
    """A user's file as UTF-8, and the encoding that turns it back into exactly these bytes."""
    encoding = declared_encoding(data)
    text = data[len(encoding.bom) :]
    if encoding.codec:
        try:
            text = text.decode(encoding.codec, "surrogatepass").encode(errors="surrogatepass")
        except UnicodeDecodeError:
            return data, Encoding()
    return text, encoding


def utf8_chunks(file: FileIO, encoding: Encoding | None = None) -> Iterator[bytes]:
    """A user's file of any size as UTF-8, for display, in bounded memory. No chunk is empty."""
    bom, codec = encoding or declared_encoding(os.pread(file.fileno(), MAX_BOM_BYTES, 0))
    file.seek(len(bom))
    return transcoded(iter(partial(file.read, _CHUNK_BYTES), b""), codec)


def transcoded(pieces: Iterable[bytes], codec: str | None) -> Iterator[bytes]:
    """Text as UTF-8. Bytes that the codec does not know stay, as they do where there is none."""
    if codec is None:
        yield from pieces
        return
    try:
        for text in codecs.iterdecode(pieces, codec, _KEEP_BYTES):
            yield text.encode(errors="surrogateescape")
    except UnicodeError:
        # An ISO-2022 decoder gives up on an escape sequence that does not end.
        raise ToolError(f"the file is not valid {codec}; give the encoding that it has") from None


def is_utf8(pieces: Iterable[bytes], *, is_whole: bool = True) -> bool:
    """Unless `is_whole`, the last character may be cut."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for piece in pieces:
            if decoder.getstate()[0] or not piece.isascii():
                decoder.decode(piece)
        decoder.decode(b"", is_whole)
    except UnicodeDecodeError:
        return False
    return True


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """Like `surrogateescape`, which fails on the bytes below 0x80 that UTF-16 can leave over."""
    assert isinstance(error, UnicodeDecodeError)
    unknown = error.object[error.start : error.end]
    return "".join(chr(0xDC00 + x) if x >= 0x80 else f"\\x{x:02x}" for x in unknown), error.end


codecs.register_error(_KEEP_BYTES, _keep_bytes)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
