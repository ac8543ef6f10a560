"""A Jupyter notebook with a placeholder for each embedded image, and the way back.

The JSON is never parsed: all but the images must stay byte for byte, so that a model can copy it
into an edit, and a notebook with a merge conflict must still be readable. A placeholder is named
after its content, so an edit that holds one finds the image again with no state kept.
"""

import os
import re
import zlib
from collections.abc import Iterator
from io import BytesIO, FileIO
from itertools import chain
from typing import NamedTuple

from stella.core import log
from stella.core.calls import ToolResult
from stella.core.errors import ToolError
from stella.core.text import readable_size
from stella.diff import is_binary
from stella.fs.blob import MemoryBlob
from stella.fs.encoding import MAX_BOM_BYTES, Encoding, utf8_chunks
from stella.fs.files import open_beneath
from stella.runtime import RunContext
from stella.tools import Arguments, Tool
from stella.tools.builtin.text.charsets import encoding_of, named_codec

EXPLANATION = (
    "each <omitted ...> stands for an embedded image; copied whole into an edit of this file, "
    "it means that image"
)
# A notebook is held in memory. A larger one is read as any other large file is.
_MAX_BYTES = 64 << 20
_MIN_IMAGE_BYTES = 200
_PLACEHOLDER = r"<omitted [\d.]+ \w+, id [0-9a-f]{8}>"
# A key of a MIME bundle, in an output or an attachment. The short ones are nbformat 3's.
_KEY = r'"(?:(?:image|video|audio)\\?/[\w.+-]+|application\\?/pdf|png|jpeg|svg|pdf)"\s*:\s*'
_START = _KEY + r'(?P<list>\[\s*)?(?=")|(?P<uri>;base64,)'
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_BASE64 = r"[A-Za-z0-9+/=]"
# An animation's data URI is wrapped, and so goes on in the next string of the list.
_URI_PART = rf'{_BASE64}+|\\/|(?:\\\\)?\\n(?:",\s*")?(?=(?:{_BASE64}|\\/){{40}})'


class Line(NamedTuple):
    """A line without its ending. If an image spans lines, it runs from `first` to `last`."""

    first: int
    last: int
    text: bytes
    is_folded: bool


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def is_image_line(start: str) -> bool:
    """Whether a line that starts so holds an image and nothing else."""
    return re.match(rf'\s*{_KEY}"', start) is not None


def has_placeholder(text: str) -> bool:
    return re.search(_PLACEHOLDER, text) is not None


def load(file: FileIO, encoding: Encoding) -> bytes:
    """A notebook as UTF-8, or nothing if it is too large or is not text."""
    if os.fstat(file.fileno()).st_size > _MAX_BYTES:
        return b""
    buffer = BytesIO()
    buffer.writelines(utf8_chunks(file, encoding))
    data = buffer.getvalue()
    return b"" if is_binary(data) else data


def folded_lines(data: bytes) -> Iterator[Line]:
    first = last = 1
    position = 0
    parts: list[bytes] = []
    for start, end in chain(_images(data), [(len(data), len(data))]):
        while (newline := data.find(b"\n", position, start)) >= 0:
            text = b"".join([*parts, data[position:newline]]).removesuffix(b"\r")
            yield Line(first, last, text, bool(parts))
            first = last = last + 1
            position, parts = newline + 1, []
        parts.append(data[position:start])
        if start < end:
            parts.append(_placeholder(data, start, end).encode())
            position, last = end, last + data.count(b"\n", start, end)
    if text := b"".join(parts):
        yield Line(first, last, text, len(parts) > 1)


def restoring_images(tool: Tool) -> Tool:
    """A tool that writes files, but with each placeholder in its text turned back to the image."""

    def run(arguments: Arguments, context: RunContext) -> ToolResult:
        if is_notebook(arguments["path"]):
            keys = arguments.keys() & {"content", "old_string", "new_string"}
            if texts := {key: arguments[key] for key in keys if has_placeholder(arguments[key])}:
                path = context.paths.resolve_for_reading(arguments["path"])
                data = b""
                with log.suppress(OSError), open_beneath(context.paths.root, path) as file:
                    start = MemoryBlob(file.read(MAX_BOM_BYTES))
                    data = load(file, encoding_of(start, named_codec(arguments)))
                restored = {key: _unfolded(text, data, path) for key, text in texts.items()}
                arguments = {**arguments, **restored}
        return tool.run(arguments, context)

    return Tool(tool.spec, run)


def _unfolded(text: str, data: bytes, path: str) -> str:
    spans = {_placeholder(data, *span): span for span in _images(data)}
    bytes_left = 2 * _MAX_BYTES

    def image(match: re.Match[str]) -> str:
        nonlocal bytes_left
        if match[0] not in spans:
            if match[0].encode() in data:
                return match[0]
            raise ToolError(
                f"{match[0]} stands for an image that is not in {path}; read the file again, or "
                "use a shell command to copy an image from another notebook"
            )
        start, end = spans[match[0]]
        if (bytes_left := bytes_left - (end - start)) < 0:
            raise ToolError(f"the images are past the limit of {_MAX_BYTES >> 19} MiB; use fewer")
        # With LFs, as the text around it was shown.
        return data[start:end].replace(b"\r\n", b"\n").decode(errors="surrogateescape")

    return re.sub(_PLACEHOLDER, image, text)


def _placeholder(data: bytes, start: int, end: int) -> str:
    checksum = zlib.crc32(memoryview(data)[start:end])
    return f"<omitted {readable_size(end - start)}, id {checksum:08x}>"


def _images(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each image starts and ends, inside the quotes of its string or strings."""
    opening, string, next_string, uri_part = (
        re.compile(each.encode()) for each in (_START, _STRING, rf"\s*,\s*{_STRING}", _URI_PART)
    )
    end = 0
    while found := opening.search(data, end):
        start = end = found.end()
        if found["uri"]:
            end = _after_repeats(uri_part, data, start)
        elif value := string.match(data, start):
            end = _after_repeats(next_string, data, value.end()) if found["list"] else value.end()
            start, end = start + 1, end - 1
        if end - start >= _MIN_IMAGE_BYTES:
            yield start, end


def _after_repeats(part: re.Pattern[bytes], data: bytes, position: int) -> int:
    while match := part.match(data, position):
        position = match.end()
    return position
