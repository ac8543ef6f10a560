"""The `write_file`, `edit_file` and `delete_file` tools. The ledger does the I/O and records it.

An edit leaves every other byte as it was, the encoding and the line endings included.
"""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from itertools import islice

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_FILE_BYTES
from stella.core.text import counted
from stella.diff import count_lines, hunks
from stella.fs.encoding import Encoding, declared_encoding, to_utf8
from stella.ledger import VERBS, Splice, WriteResult, require_within_limit
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, encoded_argument, object_schema
from stella.tools.builtin.read import PATH_SCHEMA, REASON_SCHEMA

_LINES_NAMED = 5
LF, CRLF = b"\n", b"\r\n"
# An anchor is a line of the wanted text, and a few narrow the search as well as all would. Each is
# cut short because `rfind` costs the needle's length at each position in repetitive text.
_MAX_ANCHORS = 8
_ANCHOR_BYTES = 32


def _write(arguments: Arguments, context: RunContext) -> ToolResult:
    content = encoded_argument(arguments, "content")

    def transform(old: bytes) -> bytes:
        encoding = to_utf8(old)[1]
        # A BOM in the content would otherwise be written twice.
        text = content.removeprefix("\ufeff".encode()) if encoding.bom else content
        return _reencoded(text, encoding)

    return _result(context.run.files.write(arguments["path"], arguments.get("reason"), transform))


def _edit(arguments: Arguments, context: RunContext) -> ToolResult:
    old_string = encoded_argument(arguments, "old_string")
    new_string = encoded_argument(arguments, "new_string")
    replaces_all = arguments.get("replace_all", False)
    places = 0

    def transform(old: bytes) -> bytes | Splice:
        nonlocal places
        text, encoding = _decoded(old, old_string)
        if replaces_all:
            edited, places = replace_all(text, old_string, new_string)
            return _reencoded(edited, encoding)
        splice = replace_one(text, old_string, new_string)
        return _reencoded(splice.applied(text), encoding) if encoding.bom else splice

    written = context.run.files.edit(arguments["path"], arguments.get("reason"), transform)
    return _result(written, f" in {counted(places, 'place')}" if replaces_all else "")


def _delete(arguments: Arguments, context: RunContext) -> ToolResult:
    return _result(context.run.files.delete(arguments["path"], arguments.get("reason")))


def _decoded(data: bytes, old_string: bytes) -> tuple[bytes, Encoding]:
    declared = declared_encoding(data)
    if not declared.codec and old_string[0] not in declared.bom:
        # No match can start in the BOM, and leaving it in place saves two copies of the file.
        return data, Encoding()
    text, encoding = to_utf8(data)
    if encoding != declared:
        # Edited as bytes, every character after the change could be misaligned.
        raise ToolError(
            f"the file's byte order mark says {declared.codec}, but the rest is not valid as "
            "that; repair it with a shell command, or replace it with write_file"
        )
    return text, encoding


def _reencoded(text: bytes, encoding: Encoding) -> bytes:
    try:
        return encoding.encode(text)
    except UnicodeDecodeError:
        raise ToolError(f"the file is {encoding.codec}, so the new text must be Unicode") from None


def _result(written: WriteResult, detail: str = "") -> ToolResult:
    change = written.change
    counts = f"+{change.lines_added} -{change.lines_removed}"
    output = f"{VERBS[change.event]} {change.path}{detail} ({counts})"
    if written.other_names:
        others = counted(written.other_names, "other name")
        output += f"; it was a hard link, and only this name changed, not its {others}"
    return ToolResult(ok=True, output=output)


def replace_one(text: bytes, old: bytes, new: bytes) -> Splice:
    """The edit that replaces the only match of `old`."""
    is_literal = _is_literal(text, old, new)
    spans: Iterator[tuple[int, int]]
    if is_literal or LF not in old:
        spans = ((start, start + len(old)) for start in _find_all(text, old, overlapping=True))
    else:
        spans = spans_across_endings(text, old, overlapping=True)
    found = list(islice(spans, _LINES_NAMED + 1))
    if not found:
        raise ToolError(f"old_string is not in the file; {_advice(text, old)}")
    if len(found) > 1:
        lines = ", ".join(str(text.count(LF, 0, start) + 1) for start, _ in found[:_LINES_NAMED])
        more = " and more" if len(found) > _LINES_NAMED else ""
        raise ToolError(
            f"old_string matches more than once (lines {lines}{more}); add the "
            "text around it to make it unique, or set replace_all"
        )
    [(start, end)] = found
    if not is_literal:
        new = _with_line_endings(text[start:end], old, new, _line_ending_at(text, start)[0])
    return Splice(start, end, new)


def replace_all(text: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    """The new text, and how many places changed."""
    if _is_literal(text, old, new):
        edited, count = _replace_exact(text, old, new)
    elif _has_only_crlf(text):
        # One call then does it all, which is far faster where there are millions of places.
        as_crlf = (each.replace(CRLF, LF).replace(LF, CRLF) for each in (old, new))
        edited, count = _replace_exact(text, *as_crlf)
    else:
        edited, count = _replace_each(text, old, new)
    if not count:
        raise ToolError(f"old_string is not in the file; {_advice(text, old)}")
    return edited, count


def _is_literal(text: bytes, old: bytes, new: bytes) -> bool:
    # An `old` that holds a CR is about the line endings themselves, so nothing is converted.
    return b"\r" in old or LF not in old + new or b"\r" not in text


def _replace_exact(text: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    count = text.count(old)
    require_within_limit("the result", len(text) + count * (len(new) - len(old)))
    return text.replace(old, new, count), count


def _has_only_crlf(text: bytes) -> bool:
    return 0 < text.count(CRLF) == count_lines(text) - (not text.endswith(LF))


def _replace_each(text: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    # Counted beforehand only where the result could be too large.
    if len(text) + len(text) // len(old) * len(new) > MAX_FILE_BYTES:
        count = text.replace(CRLF, LF).count(old)
        require_within_limit("the result", len(text) + count * (len(new) - len(old)))
    with_line_endings = lru_cache(maxsize=64)(_with_line_endings)
    result, view = BytesIO(), memoryview(text)
    count, done, ending, line_end = 0, 0, LF, -1
    for start, end in spans_across_endings(text, old, overlapping=False):
        # Looked up once a line, or a long line with many matches would be quadratic.
        if start > line_end:
            ending, line_end = _line_ending_at(text, start)
        result.write(view[done:start])
        result.write(with_line_endings(text[start:end], old, new, ending))
        count, done = count + 1, end
    result.write(view[done:])
    return result.getvalue(), count


def _advice(text: bytes, old: bytes) -> str:
    if LF in old and LF not in text and b"\r" in text:
        return r"its lines end in a bare CR, so write \r in place of each \n"
    shown = re.search(rb"\\x([89a-f][0-9a-f])", old)
    if shown and shown[0] not in text and int(shown[1], 16) in text:
        # Told to copy it exactly, a model would send the same call again.
        return (
            f"{shown[0].decode()} is only how a byte that is not UTF-8 is shown, so edit the text "
            "on either side of it, or use a shell command"
        )
    return (
        "read that part again and copy it exactly, with its indentation and trailing spaces and "
        "without the line numbers"
    )


def _find_all(text: bytes, wanted: bytes, *, overlapping: bool) -> Iterator[int]:
    """Where each exact match starts."""
    place = text.find(wanted)
    while place >= 0:
        yield place
        place = text.find(wanted, place + (1 if overlapping else len(wanted)))


def spans_across_endings(
    text: bytes, wanted: bytes, *, overlapping: bool
) -> Iterator[tuple[int, int]]:
    """Each match of `wanted`, whose LFs match CRLFs too, in time linear in the two."""
    start, high = _search_range(text, wanted)
    normalized = text[start:high].replace(CRLF, LF)
    passed = 0
    for place in _find_all(normalized, wanted, overlapping=overlapping):
        start, passed = _advance(text, start, place - passed), place
        yield start, _advance(text, start, len(wanted))


def _search_range(text: bytes, wanted: bytes) -> tuple[int, int]:
    """A range that holds every match. It is usually tiny, and only it has to be copied."""
    low, high, reach = 0, len(text), 2 * len(wanted) + 1
    lines = dict.fromkeys(line.strip()[:_ANCHOR_BYTES] for line in wanted.split(LF))
    for anchor in sorted(lines, key=len, reverse=True)[:_MAX_ANCHORS]:
        first = text.find(anchor, low, high)
        if first < 0:
            return 0, 0
        # Forwards first, which is faster, and which usually finds no other.
        is_alone = text.find(anchor, first + 1, high) < 0
        last = first if is_alone else text.rfind(anchor, first, high)
        low, high = max(low, first - reach), min(high, last + reach)
    return low, high


def _advance(text: bytes, position: int, distance: int) -> int:
    """Move on by `distance` bytes, counting a CRLF as one."""
    while distance:
        # The next round adds one byte for each CRLF passed, and is at most half as long.
        start, position = position, position + distance
        distance = text.count(CRLF, start, position + 1)
    return position


def _line_ending_at(text: bytes, position: int) -> tuple[bytes, int]:
    """The ending of the line at `position` and where it is. A last line uses the one before's."""
    line_end = text.find(LF, position)
    newline = line_end if line_end >= 0 else text.rfind(LF)
    ending = CRLF if newline > 0 and text[newline - 1 : newline] == b"\r" else LF
    return ending, line_end if line_end >= 0 else len(text)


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
