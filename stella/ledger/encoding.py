"""A file's lines as text, so that they are edited and counted alike in every encoding."""

from stella.core.encoding import Encoding, declared_encoding
from stella.diff import LineDelta, line_delta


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
