"""The `read_file` tool: a numbered range of lines, in bounded memory however large the file is."""

import codecs
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import counted, one_line, readable_size
from stella.diff import count_lines, is_binary
from stella.fs.blob import FileBlob
from stella.fs.encoding import utf8_chunks
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, object_schema, with_notes
from stella.tools.builtin import notebooks
from stella.tools.builtin.text import charsets, foreign_text
from stella.tools.builtin.text.line_endings import style_of

PATH_SCHEMA = {"type": "string", "minLength": 1, "description": "Relative to the workspace"}
REASON_SCHEMA = {"type": "string", "description": "Why, in a few words"}
DEFAULT_LINES = 2000
_SHOWN_LINE_BYTES = 4000
# Leaves room for the closing notes.
_TEXT_BYTES = MAX_OUTPUT_BYTES - 512
_BINARY_BYTES = 2000
# The end of a longer line is not searched for, or one line of a disk image would read it all.
_SCAN_BYTES = 64 << 20
# A larger file is nearly always data, of which a sample tells a model as much as a full page.
_LARGE_FILE_BYTES = 256 << 10
_SHORT_PAGE_LINES = 50
_SHORT_PAGE_BYTES = 6 << 10
_CHECKED_BYTES = 8 << 20
_ENDING_NOTES: dict[str | None, str] = {
    "CRLF": "its lines end in CRLF",
    "mixed": "some lines end in CRLF, and some in LF",
}
_BARE_CR = "this file's lines end in a bare CR, so they count as one"
_MORE = "[more lines follow; go on with offset={}]"


class _Row(NamedTuple):
    """A numbered line as it is shown. After one that `is_unfinished`, nothing more was read."""

    number: int
    text: str
    is_unfinished: bool = False


def _read(arguments: Arguments, context: RunContext) -> ToolResult:
    offset, limit = int(arguments.get("offset", 1)), int(arguments.get("limit", DEFAULT_LINES))
    codec = charsets.named_codec(arguments)
    with context.run.files.open(arguments["path"], arguments.get("reason")) as file:
        size = os.fstat(file.fileno()).st_size
        content = FileBlob(file.fileno(), size)
        encoding = charsets.encoding_of(content, codec)
        first = next(chunks := context.cancellable(utf8_chunks(file, encoding)), None)
        output = shown = excerpt(chain([first] if first else [], chunks), offset, limit)
        # What was not shown is checked only so far, or a page of a huge file would read it all.
        checked = max(_CHECKED_BYTES, file.tell() if foreign_text.has_escape(output) else 0)
        foreign = foreign_text.warning(content, encoding, checked)
        notes = [f"file size: {readable_size(size)}"] if size else []
        is_notebook = notebooks.is_notebook(arguments["path"])
        if is_notebook and (notebook := notebooks.load(file, encoding)):
            lines = notebooks.folded_lines(notebook)
            rows = (_notebook_row(*line) for line in lines if line.last >= offset)
            shown = _page(rows, limit, _TEXT_BYTES)
            notes += [notebooks.EXPLANATION] if notebooks.has_placeholder(shown) else []
        elif size > _LARGE_FILE_BYTES and "limit" not in arguments:
            shown = _shortened(output)
            notes[0] += "; search it, or set limit to read more at once" * (shown != output)
    style = style_of([first.removesuffix(b"\r")]) if first and not is_binary(first) else None
    notes = [_ENDING_NOTES[style], *notes] if style in _ENDING_NOTES else notes
    for warning in filter(None, [foreign, _BARE_CR * (style == "CR")]):
        output, shown = _with_warning(output, warning), _with_warning(shown, warning)
    return ToolResult(True, output, for_model=with_notes(shown, notes))


def _with_warning(page: str, warning: str) -> str:
    """How to go on stays the last line, where a script looks for it."""
    rows, _, last = page.rpartition("\n")
    return f"{rows}\n[{warning}]\n{last}" if last.startswith("[more") else f"{page}\n[{warning}]"


def excerpt(chunks: Iterator[bytes], offset: int, limit: int) -> str:
    first = next(chunks, None)
    if first is None:
        return "[the file is empty]"
    binary = is_binary(first)
    lines = _lines(_skip_to_line(chain([first], chunks), offset))
    rows = (
        _Row(number, _numbered(number, head, size, binary), size > _SCAN_BYTES)
        for number, (head, size) in enumerate(lines, offset)
    )
    if binary:
        page = _page(rows, limit, _BINARY_BYTES)
        return f"[this is a binary file; a shell command such as od shows it better]\n{page}"
    return _page(rows, limit, _TEXT_BYTES)


def _page(rows: Iterable[_Row], limit: int, bytes_left: int) -> str:
    """The rows that fit, at least one, and how to go on."""
    shown: list[str] = []
    for number, text, is_unfinished in rows:
        bytes_left -= len(text.encode()) + 1
        if shown and (len(shown) == limit or bytes_left < 0):
            shown.append(_MORE.format(number))
            break
        shown.append(text)
        if is_unfinished:
            shown.append(f"[more lines may follow; go on with offset={number + 1}]")
            break
    return "\n".join(shown)


def _shortened(page: str) -> str:
    """The first few rows of a page. Cutting it saves a second pass to a deep offset."""
    rows, bytes_left = page.split("\n"), _SHORT_PAGE_BYTES
    for index, row in enumerate(rows):
        bytes_left -= len(row.encode()) + 1
        number = row.partition("\t")[0]
        if index and number.isdigit() and (index >= _SHORT_PAGE_LINES or bytes_left < 0):
            return "\n".join([*rows[:index], _MORE.format(number)])
    return page


def _notebook_row(first: int, _last: int, line: bytes, is_folded: bool) -> _Row:
    # Colab and Kaggle save a whole notebook as one line.
    room = _TEXT_BYTES - 512 if b'"cell_type"' in line else _SHOWN_LINE_BYTES
    if not is_folded or len(line) <= room:
        return _Row(first, _numbered(first, line[:room], len(line), binary=False))
    # Its bytes are not at their places in the file, so there is no range to go on from.
    text = codecs.utf_8_decode(line[:room], "backslashreplace", False)[0]
    return _Row(first, f"{first}\t{text} [cut: search for the rest of this line]")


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
        f"Read a file as numbered lines, {DEFAULT_LINES} at a time, with its size. Of a file over "
        f"{_LARGE_FILE_BYTES >> 10} KiB you get {_SHORT_PAGE_LINES} lines unless you set limit. "
        "A notebook's images are omitted.",
        object_schema(
            ["path"],
            path=PATH_SCHEMA,
            offset={"type": "integer", "minimum": 1, "description": "The first line, from 1"},
            limit={"type": "integer", "minimum": 1, "description": "How many lines"},
            reason=REASON_SCHEMA,
            encoding=charsets.ENCODING_SCHEMA,
        ),
        read_only=True,
    ),
    _read,
)
