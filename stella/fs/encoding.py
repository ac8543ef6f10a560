"""Decode a file's text: UTF-8, unless a byte order mark (BOM) declares another encoding.

Notepad and PowerShell write BOMs. Nothing else is ever guessed.
"""

import codecs
from collections.abc import Iterator
from io import FileIO
from typing import NamedTuple

MAX_BOM_BYTES = 4
_CHUNK_BYTES = 1 << 20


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


def utf8_chunks(file: FileIO) -> Iterator[bytes]:
    """A user's file of any size as UTF-8, for display, in bounded memory. No chunk is empty."""
    bom, codec = declared_encoding(file.read(MAX_BOM_BYTES))
    file.seek(len(bom))
    decoder = codecs.getincrementaldecoder(codec)("replace") if codec else None
    while chunk := file.read(_CHUNK_BYTES):
        if text := (decoder.decode(chunk).encode() if decoder else chunk):
            yield text


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
