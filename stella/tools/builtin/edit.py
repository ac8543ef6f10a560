"""The `write_file`, `edit_file` and `delete_file` tools. The ledger does the I/O and records it.

An edit leaves every other byte as it was, the encoding and the line endings included.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import LimitError, ToolError
from stella.core.limits import MAX_DIFF_BYTES
from stella.core.text import counted
from stella.diff import hunks
from stella.diff.blobs import count_newlines
from stella.fs.blob import Blob, BlobSlice, MemoryBlob
from stella.fs.encoding import Encoding, to_utf8
from stella.ledger import VERBS, Splice, WriteResult, require_within_limit
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, encoded_argument, object_schema
from stella.tools.builtin.read import PATH_SCHEMA, REASON_SCHEMA
from stella.tools.builtin.spans import CRLF, LF, segments, spans

_PLACES_NAMED = 5
_MAX_PLACES_COUNTED = 100_000
# The bytes that continue a character in UTF-8.
_CONTINUATION = bytes(range(0x80, 0xC0))


def _write(arguments: Arguments, context: RunContext) -> ToolResult:
    content = encoded_argument(arguments, "content")

    def transform(old: Blob) -> Splice:
        encoding = old.declared_encoding()
        if encoding.codec and old.size <= MAX_DIFF_BYTES:
            encoding = to_utf8(old.read())[1]
        # A BOM in the content would otherwise be written twice.
        text = content.removeprefix("\ufeff".encode()) if encoding.bom else content
        return Splice(0, old.size, [_reencoded(text, encoding)])

    return _result(context.run.files.write(arguments["path"], arguments.get("reason"), transform))


def _edit(arguments: Arguments, context: RunContext) -> ToolResult:
    old_string = encoded_argument(arguments, "old_string")
    new_string = encoded_argument(arguments, "new_string")
    replaces_all = arguments.get("replace_all", False)
    places = 0

    def transform(old: Blob) -> Splice:
        nonlocal places
        encoding = old.declared_encoding()
        bom = len(encoding.bom)
        text = _decoded(old, encoding) if encoding.codec else BlobSlice(old, bom, old.size)
        if replaces_all:
            splice, places = replace_all(text, old_string, new_string)
        else:
            splice = replace_one(text, old_string, new_string)
        if encoding.codec:
            return Splice(0, old.size, [_reencoded(b"".join(splice.applied(text)), encoding)])
        return Splice(bom + splice.start, bom + splice.end, splice.pieces)

    written = context.run.files.edit(arguments["path"], arguments.get("reason"), transform)
    return _result(written, f" in {counted(places, 'place')}" if replaces_all else "")


def _delete(arguments: Arguments, context: RunContext) -> ToolResult:
    return _result(context.run.files.delete(arguments["path"], arguments.get("reason")))


def _decoded(file: Blob, declared: Encoding) -> Blob:
    if file.size > MAX_DIFF_BYTES:
        raise LimitError(
            f"the file is {declared.codec}, which is edited only up to {MAX_DIFF_BYTES >> 30} GiB; "
            "convert it to UTF-8, or change it with a shell command"
        )
    text, encoding = to_utf8(file.read())
    if encoding != declared:
        # Edited as bytes, every character after the change could be misaligned.
        raise ToolError(
            f"the file's byte order mark says {declared.codec}, but the rest is not valid as "
            "that; repair it with a shell command, or replace it with write_file"
        )
    return MemoryBlob(text)


def _reencoded(text: bytes, encoding: Encoding) -> bytes:
    try:
        return encoding.encode(text)
    except UnicodeDecodeError:
        raise ToolError(f"the file is {encoding.codec}, so the new text must be Unicode") from None


def _result(written: WriteResult, detail: str = "") -> ToolResult:
    change = written.change
    counts = f"+{change.lines_added} -{change.lines_removed}"
    counts = counts if change.counted else "too much differs to count the lines"
    output = f"{VERBS[change.event]} {change.path}{detail} ({counts})"
    if written.other_names:
        others = counted(written.other_names, "other name")
        output += f"; it was a hard link, and only this name changed, not its {others}"
    return ToolResult(ok=True, output=output)


def replace_one(text: Blob, old: bytes, new: bytes) -> Splice:
    """The edit that replaces the only match of `old`."""
    matches = spans(text, old, overlapping=True)
    found = list(islice(matches, _PLACES_NAMED))
    if not found:
        raise ToolError(f"old_string is not in the file; {_advice(text, old)}")
    if len(found) > 1:
        count = len(found) + sum(1 for _ in islice(matches, _MAX_PLACES_COUNTED - len(found)))
        times = f"{'at least ' * (count == _MAX_PLACES_COUNTED)}{count:,} times"
        places = "; ".join(_places(text, [start for start, _ in found]))
        raise ToolError(
            f"old_string matches more than once ({times}, {'first ' * (count > len(found))}at "
            f"{places}); add the text around it to make it unique, or set replace_all"
        )
    [(start, end)] = found
    if not _is_literal(old, new):
        new = _with_line_endings(text.read(start, end), old, new, _line_ending_at(text, start)[0])
    return Splice(start, end, [new])


def replace_all(text: Blob, old: bytes, new: bytes) -> tuple[Splice, int]:
    """The edit that replaces every match, and how many there are."""
    is_exact = _is_literal(old, new) or text.find(b"\r") < 0
    wanted, replacement = old, new
    if not is_exact and (is_exact := _has_only_crlf(text)):
        # `bytes.replace` then does it all, which is far faster where there are millions of places.
        wanted, replacement = (x.replace(CRLF, LF).replace(LF, CRLF) for x in (old, new))
    if is_exact:
        count = sum(each.count(wanted) for each in segments(text, wanted))
        growth = -(-len(replacement) // len(wanted))
        pieces = (each.replace(wanted, replacement) for each in segments(text, wanted, growth))
        splice = Splice(0, text.size, pieces)
    else:
        count = sum(1 for _ in spans(text, old, overlapping=False))
        splice = Splice(0, text.size, _replace_each(text, old, new))
    if not count:
        raise ToolError(f"old_string is not in the file; {_advice(text, old)}")
    require_within_limit("the result", text.size + count * (len(replacement) - len(wanted)))
    return splice, count


def _is_literal(old: bytes, new: bytes) -> bool:
    # An `old` that holds a CR is about the line endings themselves, so nothing is converted.
    return b"\r" in old or LF not in old + new


def _has_only_crlf(text: Blob) -> bool:
    return 0 < sum(each.count(CRLF) for each in segments(text, CRLF)) == count_newlines(text)


def _replace_each(text: Blob, old: bytes, new: bytes) -> Iterator[bytes]:
    with_line_endings = lru_cache(maxsize=64)(_with_line_endings)
    done, ending, line_end = 0, LF, -1
    for start, end in spans(text, old, overlapping=False):
        # Looked up once a line, or a long line with many matches would be quadratic.
        if start > line_end:
            ending, line_end = _line_ending_at(text, start)
        yield from text.pieces(done, start)
        yield with_line_endings(text.read(start, end), old, new, ending)
        done = end
    yield from text.pieces(done)


def _places(text: Blob, starts: list[int]) -> Iterator[str]:
    """Each as a line, and a column in characters."""
    line, column, done = 1, 1, 0
    for start in starts:
        if (line_start := text.rfind(LF, done, start) + 1) > 0:
            line += count_newlines(BlobSlice(text, done, line_start))
            column, done = 1, line_start
        column += sum(len(x.translate(None, _CONTINUATION)) for x in text.pieces(done, start))
        done = start
        yield f"line {line}, column {column}"


def _advice(text: Blob, old: bytes) -> str:
    if LF in old and text.find(LF) < 0 <= text.find(b"\r"):
        return r"its lines end in a bare CR, so write \r in place of each \n"
    shown = re.search(rb"\\x([89a-f][0-9a-f])", old)
    if shown and text.find(shown[0]) < 0 <= text.find(bytes.fromhex(shown[1].decode())):
        # Told to copy it exactly, a model would send the same call again.
        return (
            f"{shown[0].decode()} is only how a byte that is not UTF-8 is shown, so edit the text "
            "on either side of it, or use a shell command"
        )
    return (
        "read that part again and copy it exactly, with its indentation and trailing spaces and "
        "without the line numbers"
    )


def _line_ending_at(text: Blob, position: int) -> tuple[bytes, int]:
    """The ending of the line at `position` and where it is. A last line uses the one before's."""
    line_end = text.find(LF, position)
    newline = line_end if line_end >= 0 else text.rfind(LF)
    ending = CRLF if newline > 0 and text.read(newline - 1, newline) == b"\r" else LF
    return ending, line_end if line_end >= 0 else text.size


def _with_line_endings(matched: bytes, old: bytes, new: bytes, default: bytes) -> bytes:
    """`new`, with its LFs changed to the line endings of the text that it replaces."""
    endings = re.findall(rb"\r?\n", matched)
    *lines, last = new.split(LF)
    if len(set(endings)) <= 1:
        chosen = [default] * len(lines)
    else:
        chosen = _mixed_endings(old.split(LF)[:-1], endings, lines)
    # A line that brings its own CR needs no second one.
    ended = (
        line + (LF if line.endswith(b"\r") else end)
        for line, end in zip(lines, chosen, strict=True)
    )
    return b"".join(ended) + last


def _mixed_endings(old_lines: list[bytes], endings: list[bytes], lines: list[bytes]) -> list[bytes]:
    """A kept or replaced line keeps its ending, and an inserted one copies the line above."""
    patch = hunks(*(b"".join(line + LF for line in side) for side in (old_lines, lines)))
    chosen: list[bytes] = []
    replaced: deque[bytes] = deque()
    passed = 0
    for row in patch.split(LF)[:-1]:
        if row.startswith(b"-"):
            replaced.append(endings[passed])
            passed += 1
        elif row.startswith(b"+"):
            chosen.append(replaced.popleft() if replaced else endings[max(passed - 1, 0)])
        else:
            header = re.match(rb"@@ -(\d+)", row)
            kept_until = int(header[1]) - 1 if header else passed + 1
            chosen += endings[passed:kept_until]
            passed = kept_until
            replaced.clear()
    return chosen + endings[passed:]


WRITE_FILE = Tool(
    ToolSpec(
        "write_file",
        "Create a file, or replace all of it. Makes parent folders.",
        object_schema(
            ["path", "content"], path=PATH_SCHEMA, content={"type": "string"}, reason=REASON_SCHEMA
        ),
    ),
    _write,
)
EDIT_FILE = Tool(
    ToolSpec(
        "edit_file",
        "Replace exact text in a file. old_string must match once, unless replace_all is set.",
        object_schema(
            ["path", "old_string", "new_string"],
            path=PATH_SCHEMA,
            old_string={"type": "string", "minLength": 1},
            new_string={"type": "string"},
            replace_all={"type": "boolean"},
            reason=REASON_SCHEMA,
        ),
    ),
    _edit,
)
DELETE_FILE = Tool(
    ToolSpec(
        "delete_file",
        "Delete one file.",
        object_schema(["path"], path=PATH_SCHEMA, reason=REASON_SCHEMA),
    ),
    _delete,
)
