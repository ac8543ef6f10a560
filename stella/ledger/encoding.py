"""See through a byte order mark, so that lines are edited and counted as text."""

import codecs

from stella.core.frozen import frozen
from stella.diff import LineDelta, line_delta


@frozen
class Encoding:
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


def decode(data: bytes) -> tuple[bytes, Encoding]:
    """The text as UTF-8, and the encoding that turns it back into exactly these bytes."""
    encoding = declared_encoding(data)
    text = data[len(encoding.mark) :]
    if encoding.codec:
        try:
            text = text.decode(encoding.codec, "surrogatepass").encode(errors="surrogatepass")
        except UnicodeDecodeError:
            return data, Encoding()
    return text, encoding


def text_delta(old: bytes, new: bytes) -> LineDelta:
    return line_delta(_text_of(old), _text_of(new))


def _text_of(data: bytes) -> bytes | memoryview:
    """As `decode` gives it, but UTF-8 is not copied just to leave out its mark."""
    encoding = declared_encoding(data)
    return decode(data)[0] if encoding.codec else memoryview(data)[len(encoding.mark) :]
