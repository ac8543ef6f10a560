"""A file's lines as text, so that they are edited and counted alike in every encoding."""

from stella.diff import LineDelta, line_delta
from stella.fs.encoding import declared_encoding, to_utf8


def text_delta(old: bytes, new: bytes) -> LineDelta:
    return line_delta(_text_of(old), _text_of(new))


def _text_of(data: bytes) -> bytes | memoryview:
    """As `decode` gives it, but UTF-8 is not copied just to leave out its mark."""
    encoding = declared_encoding(data)
    return to_utf8(data)[0] if encoding.codec else memoryview(data)[len(encoding.bom) :]
