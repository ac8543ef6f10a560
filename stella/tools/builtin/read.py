"""The `read_file` tool: a numbered range of lines, in bounded memory however large the file is."""

import codecs
from collections.abc import Iterator
from itertools import chain

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import counted, one_line
from stella.diff import count_lines, is_binary
from stella.fs.encoding import utf8_chunks
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, object_schema

PATH_SCHEMA = {"type": "string", "minLength": 1, "description": "Relative to the workspace"}
REASON_SCHEMA = {"type": "string", "description": "Why, in a few words"}
DEFAULT_LINES = 2000
_SHOWN_LINE_BYTES = 4000
# Leaves room for the closing note.
_TEXT_BYTES = MAX_OUTPUT_BYTES - 512
_BINARY_BYTES = 2000
# The end of a longer line is not searched for, or one line of a disk image would read it all.
_SCAN_BYTES = 64 << 20


def _read(arguments: Arguments, context: RunContext) -> ToolResult:
    offset, limit = int(arguments.get("offset", 1)), int(arguments.get("limit", DEFAULT_LINES))
    with context.run.files.open(arguments["path"], arguments.get("reason")) as file:
        chunks = context.cancellable(utf8_chunks(file))
        return ToolResult(ok=True, output=excerpt(chunks, offset, limit))


def excerpt(chunks: Iterator[bytes], offset: int, limit: int) -> str:
    first = next(chunks, None)
    if first is None:
        return "[the file is empty]"
    binary = is_binary(first)
    rows = ["[this is a binary file; a shell command such as od shows it better]"] if binary else []
    bytes_left = _BINARY_BYTES if binary else _TEXT_BYTES
    lines = _lines(_skip_to_line(chain([first], chunks), offset))
    for number, (head, size) in enumerate(lines, offset):
        row = _numbered(number, head, size, binary)
        bytes_left -= len(row.encode()) + 1
        if number > offset and (number >= offset + limit or bytes_left < 0):
            rows.append(f"[more lines follow; go on with offset={number}]")
            break
        rows.append(row)
        if size > _SCAN_BYTES:
            rows.append(f"[more lines may follow; go on with offset={number + 1}]")
            break
    return "\n".join(rows)


def _skip_to_line(chunks: Iterator[bytes], offset: int) -> Iterator[bytes]:
    """Counts the lines of whole chunks, which is far faster than splitting them."""
    passed, is_mid_line = 0, False
    for chunk in chunks:
        is_mid_line = not chunk.endswith(b"\n")
        newlines = count_lines(chunk) - is_mid_line
        to_skip = offset - 1 - passed
        if to_skip <= newlines and (rest := chunk.split(b"\n", to_skip)[-1]):
            return chain([rest], chunks)
        passed += newlines
    length = counted(passed + is_mid_line, "line")
    raise ToolError(f"offset {offset} is past the end: the file has {length}")


def _lines(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each line's first bytes and its whole length, without its ending. Stops after a huge one."""
    head, size, ends_in_cr = b"", 0, False
    for chunk in chunks:
        position = 0
        while position < len(chunk):
            newline = chunk.find(b"\n", position)
            end = len(chunk) if newline < 0 else newline
            if end > position:
                head += chunk[position : min(end, position + _SHOWN_LINE_BYTES - len(head))]
                size += end - position
                ends_in_cr = chunk[end - 1] == ord("\r")
            if newline >= 0:
                yield head[: size - ends_in_cr], size - ends_in_cr
                head, size, ends_in_cr = b"", 0, False
            position = end + 1
        if size > _SCAN_BYTES:
            break
    if size:
        yield head, size


def _numbered(number: int, head: bytes, size: int, binary: bool) -> str:
    # A character that the cut splits is left for the next part.
    text, shown = codecs.utf_8_decode(head, "backslashreplace", size <= len(head))
    if binary:
        return f"{number}\t{one_line(text, 200)}"
    if size <= len(head):
        return f"{number}\t{text}"
    length = f"{size:,} bytes" if size <= _SCAN_BYTES else f"over {_SCAN_BYTES >> 20} MiB"
    return (
        f"{number}\t{text} [cut: this line has {length}; search it, or go on in bash with "
        f"sed -n {number}p FILE | cut -b {shown + 1}-{shown + len(head)}]"
    )


READ_FILE = Tool(
    ToolSpec(
        "read_file",
        f"Read a file as numbered lines, {DEFAULT_LINES} at a time. Read a large file by range.",
        object_schema(
            ["path"],
            path=PATH_SCHEMA,
            offset={"type": "integer", "minimum": 1, "description": "The first line, from 1"},
            limit={"type": "integer", "minimum": 1, "description": "How many lines"},
            reason=REASON_SCHEMA,
        ),
        read_only=True,
    ),
    _read,
)
