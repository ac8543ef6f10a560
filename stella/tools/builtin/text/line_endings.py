"""Line endings: which a text has, which new text gets, and what to say when they change."""

import re
from collections import deque
from collections.abc import Iterable

from stella.core.errors import ToolError
from stella.core.text import counted, one_line
from stella.diff import count_lines, hunks, line_delta
from stella.fs.blob import Blob
from stella.tools import Arguments
from stella.tools.builtin.text.spans import CRLF, LF

CR = b"\r"
NEWLINE_SCHEMA = {"type": "string", "description": "lf or crlf, to set the line endings"}
# By name, as in .editorconfig, and as the characters, as in Python's `open`.
_NEWLINES = {
    name: ending
    for ending, word, escaped in ((LF, "lf", r"\n"), (CRLF, "crlf", r"\r\n"), (CR, "cr", r"\r"))
    for name in (word, escaped, ending.decode())
}
# Of a larger text, the lines whose ending changed are not counted.
_MAX_COUNTED_BYTES = 8 << 20


def named_newline(arguments: Arguments) -> bytes | None:
    name = arguments.get("newline")
    if name and name.lower() not in _NEWLINES:
        raise ToolError(f"newline must be lf, crlf or cr, not {one_line(name, 40)}")
    return _NEWLINES[name.lower()] if name else None


def converted(text: bytes, newline: bytes) -> bytes:
    """A CR alone ends a line only in a text that has no LF."""
    lines = text.replace(CRLF, LF) if LF in text else text.replace(CR, LF)
    return lines.replace(LF, newline)


def style_of(pieces: Iterable[bytes]) -> str | None:
    """LF, CRLF, mixed or CR. None for a text with no line ending."""
    newlines, pairs, has_cr, follows_cr = 0, 0, False, False
    for piece in filter(None, pieces):
        newlines += count_lines(piece) - (not piece.endswith(LF))
        pairs += follows_cr and piece.startswith(LF)
        if CR in piece:
            has_cr, pairs = True, pairs + piece.count(CRLF)
        follows_cr = piece.endswith(CR)
    if not newlines:
        return "CR" if has_cr else None
    return "CRLF" if pairs == newlines else "mixed" if pairs else "LF"


def changed_endings(before: Blob, after: Iterable[bytes]) -> str | None:
    """What became of the line endings, if they changed. A change's counts leave that out."""
    held = b"".join(after) if before.size <= _MAX_COUNTED_BYTES else None
    old, new = style_of(before.pieces()), style_of(after if held is None else [held])
    if not (old and new) or old == new != "mixed":
        return None
    lines = 0
    if held is not None:
        sides = before.read(), held
        marked = (side.replace(CRLF, b"\r\0\n") for side in sides)
        lines = line_delta(*marked).added - line_delta(*sides).added
    how = f" from {old} to {new}" * (old != new)
    how += f", which changes {counted(lines, 'more line')}" * (lines > 0)
    return f"its line endings changed{how}" if how else None


def ending_at(text: Blob, position: int) -> tuple[bytes, int]:
    """The ending of the line at `position` and where it is. A last line uses the one before's."""
    line_end = text.find(LF, position)
    newline = line_end if line_end >= 0 else text.rfind(LF)
    ending = CRLF if newline > 0 and text.read(newline - 1, newline) == b"\r" else LF
    return ending, line_end if line_end >= 0 else text.size


def with_endings_of(matched: bytes, old: bytes, new: bytes, default: bytes) -> bytes:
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
