"""The file tools' `encoding` argument: decode a file as it says, and encode text without loss."""

import codecs
from collections.abc import Iterable

from stella.core.errors import LimitError, ToolError
from stella.core.limits import MAX_DIFF_BYTES
from stella.core.log import suppress
from stella.core.text import one_line
from stella.fs.blob import Blob, BlobSlice, MemoryBlob
from stella.fs.encoding import Encoding
from stella.tools import Arguments

ENCODING_SCHEMA = {"type": "string", "description": "If not UTF-8, such as cp1252"}
EXAMPLES = "such as cp1252, shift_jis or utf-16-le"
# Python counts these as text encodings, but they escape text, and no editor saves in them.
_ESCAPES = ("unicode-escape", "raw-unicode-escape", "idna", "punycode", "utf-7", "charmap")
# What a file that has no such BOM yet is written as.
_MARKED = {
    "utf-8-sig": Encoding(codecs.BOM_UTF8),
    "utf-16": Encoding(codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-32": Encoding(codecs.BOM_UTF32_LE, "utf-32-le"),
}


def named_codec(arguments: Arguments) -> str | None:
    """Python's own name for the call's `encoding`."""
    if not (name := arguments.get("encoding")):
        return None
    with suppress(LookupError, ValueError):
        # This refuses the codecs that are not for text, such as base64.
        "a".encode(name)
        if (codec := codecs.lookup(name).name) not in _ESCAPES:
            return codec
    raise ToolError(f"{one_line(name, 40)} is not a text encoding; give one {EXAMPLES}")


def encoding_of(file: Blob, codec: str | None) -> Encoding:
    """How to read a file, by its BOM and the codec that the call names. They must agree."""
    declared = file.declared_encoding()
    if codec is None or _agrees(declared, codec):
        return declared
    if declared.bom:
        raise ToolError(
            f"the file's byte order mark says {declared.codec or 'utf-8'}, not {codec}; "
            "leave out encoding"
        )
    if codec in ("utf-16", "utf-32") and file.size:
        raise ToolError(
            f"the file has no byte order mark; give encoding as {codec}-le or {codec}-be"
        )
    return Encoding() if codec in (*_MARKED, "utf-8") else Encoding(codec=codec)


def for_overwriting(file: Blob, codec: str | None) -> tuple[Encoding, Blob]:
    """The encoding that `write_file` writes, and as far as it is known, the text that goes."""
    old = new = file.declared_encoding()
    if codec and not _agrees(old, codec):
        new = _MARKED.get(codec, Encoding(codec=None if codec == "utf-8" else codec))
        old = old if old.bom or new.bom else new
    text: Blob = BlobSlice(file, len(old.bom), file.size)
    try:
        return new, decoded(text, old) if old.codec else text
    except LimitError:
        return new, file
    except ToolError:
        # What looked like a BOM was none, so it is not kept.
        return new if codec else Encoding(), file


def decoded(data: Blob, encoding: Encoding) -> Blob:
    """What follows a file's BOM, as UTF-8."""
    assert encoding.codec
    if data.size > MAX_DIFF_BYTES:
        raise LimitError(
            f"the file is {encoding.codec}, which is edited only up to {MAX_DIFF_BYTES >> 30} GiB; "
            "convert it to UTF-8, or change it with a shell command"
        )
    try:
        return MemoryBlob(_decode(data.read(), encoding.codec))
    except UnicodeDecodeError as error:
        if encoding.bom:
            # Edited as bytes, every character after the change could be misaligned.
            raise ToolError(
                f"the file's byte order mark says {encoding.codec}, but the rest is not valid as "
                "that; repair it with a shell command, or replace it with write_file"
            ) from None
        line = error.object[: error.start].decode(encoding.codec, "replace").count("\n") + 1
        raise ToolError(
            f"line {line} of the file is not valid {encoding.codec}; give the encoding that it "
            "has, or change it with a shell command"
        ) from None


def encoded(text: bytes, encoding: Encoding) -> bytes:
    """A whole file for this UTF-8 text."""
    return encoding.bom + (_encode(text, encoding.codec) if encoding.codec else text)


def reencoded(
    data: bytes, codec: str, before: bytes, after: bytes, edits: Iterable[tuple[int, int, bytes]]
) -> bytes:
    """`data`, whose text is `before`, with the `edits` that make it `after`. No other byte changes.

    Decoding and encoding may not give the same bytes: cp932 and Big5 have two codes for some
    characters. The edits are then made in `data` itself.
    """
    if _exactly(before.decode(errors="surrogatepass"), codec) == data:
        return _encode(after, codec)
    cursor, pieces, done = _Cursor(data, codec), list[bytes](), 0
    for start, end, new in edits:
        pieces += data[done : cursor.advance_to(start)], _encode(new, codec)
        done = cursor.advance_to(end)
    result = b"".join([*pieces, data[done:]])
    with suppress(UnicodeError):
        if _decode(result, codec) == after:
            return result
    raise ToolError(
        f"in the encoding {codec}, this edit would change other characters too; replace whole "
        "lines, or use write_file"
    )


class _Cursor:
    """Finds the place in encoded bytes of each place in their UTF-8, in order."""

    def __init__(self, data: bytes, codec: str) -> None:
        self._data, self._decoder = data, codecs.getincrementaldecoder(codec)()
        self._read = self._decoded = 0

    def advance_to(self, place: int) -> int:
        while self._decoded < place and self._read < len(self._data):
            # A byte is at most three of UTF-8, and a character may be pending.
            end = self._read + max((place - self._decoded - 8) // 3, 1)
            self._decoded += len(self._decoder.decode(self._data[self._read : end]).encode())
            self._read = end
        return self._read


def _agrees(declared: Encoding, codec: str) -> bool:
    return bool(declared.bom) and (declared.codec or "utf-8").startswith(codec.removesuffix("-sig"))


def _decode(data: bytes, codec: str) -> bytes:
    return data.decode(codec, "surrogatepass").encode(errors="surrogatepass")


def _encode(text: bytes, codec: str) -> bytes:
    """Refuses text that would not be read back the same, as `¥` would not in Shift-JIS."""
    try:
        characters = text.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise ToolError(f"the file is {codec}, so the new text must be Unicode") from None
    if (data := _exactly(characters, codec)) is not None:
        return data
    lost = next((x for x in dict.fromkeys(characters) if _exactly(x, codec) is None), None)
    what = f"{one_line(lost)} (U+{ord(lost):04X})" if lost else "this text"
    raise ToolError(
        f"the encoding {codec} cannot hold {what}; write something else, or ask the user whether "
        "to convert the file"
    )


def _exactly(characters: str, codec: str) -> bytes | None:
    try:
        data = characters.encode(codec, "surrogatepass")
        return data if data.decode(codec, "surrogatepass") == characters else None
    except UnicodeError:
        return None
