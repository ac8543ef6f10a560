"""Read a file of any size as text, a bounded piece at a time."""

import codecs
from collections.abc import Iterator
from io import FileIO

from stella.core.encoding import LONGEST_MARK, declared_encoding
from stella.tools.tool import Context

_PIECE_BYTES = 1 << 20


def text_pieces(file: FileIO, context: Context) -> Iterator[bytes]:
    """The file's text as UTF-8, without its byte order mark. No piece is empty."""
    encoding = declared_encoding(file.read(LONGEST_MARK))
    file.seek(len(encoding.mark))
    decoder = codecs.getincrementaldecoder(encoding.codec)("replace") if encoding.codec else None
    while piece := file.read(_PIECE_BYTES):
        context.stop_if_cancelled()
        if text := (decoder.decode(piece).encode() if decoder else piece):
            yield text
