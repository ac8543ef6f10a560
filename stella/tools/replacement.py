"""Replace a piece of text and leave every other byte, line endings included, as it was."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from stella.core.errors import ToolError
from stella.diff import hunks
from stella.ledger.disk import require_within_limit

_LF, _CRLF = b"\n", b"\r\n"
# The look-behind keeps one CRLF from matching twice, once whole and once as its LF.
_EITHER_ENDING = rb"(?:\r\n|(?<!\r)\n)"
_LINES_NAMED = 5


def replace(text: bytes, old: bytes, new: bytes, *, everywhere: bool) -> tuple[bytes, int]:
    """The new text, and how many places changed."""
    # An `old` that spells out a CR is about the endings themselves, so both are taken as written.
    is_literal = b"\r" in old or _LF not in old + new or b"\r" not in text
    if not is_literal and 0 < text.count(_CRLF) == text.count(_LF):
        # With only one kind of ending, a plain search does, and stays linear in repetitive text.
        old, new = (each.replace(_CRLF, _LF).replace(_LF, _CRLF) for each in (old, new))
        is_literal = True
    pattern = (
        None if is_literal else re.compile(_EITHER_ENDING.join(map(re.escape, old.split(_LF))))
    )
    found = list(islice(_spans(text, old, pattern), 1 if everywhere else _LINES_NAMED + 1))
    if not found:
        raise ToolError(f"old_string is not in the file; {_advice(text, old)}")
    if len(found) > 1:
        raise ToolError(
            f"old_string matches more than once (lines {_line_numbers(text, found)}); add the "
            "text around it to make it unique, or set replace_all"
        )
    if not everywhere:
        start, end = found[0]
        fitted = new if is_literal else _fitted(text, start, end, old, new)
        # Views, so that a large file is copied once and not three times.
        return b"".join((memoryview(text)[:start], fitted, memoryview(text)[end:])), 1
    count = text.count(old) if pattern is None else sum(1 for _ in pattern.finditer(text))
    require_within_limit("the result", len(text) + count * (len(new) - len(old)))
    if pattern is None:
        return text.replace(old, new), count
    return _replace_each(text, pattern, old, new), count


def _advice(text: bytes, old: bytes) -> str:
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


def _spans(text: bytes, old: bytes, pattern: re.Pattern[bytes] | None) -> Iterator[tuple[int, int]]:
    """Every match, overlapping ones too."""
    start = -1
    while True:
        if pattern is None:
            start = text.find(old, start + 1)
            if start < 0:
                return
            yield start, start + len(old)
        elif match := pattern.search(text, start + 1):
            start = match.start()
            yield match.span()
        else:
            return


def _replace_each(text: bytes, pattern: re.Pattern[bytes], old: bytes, new: bytes) -> bytes:
    result = bytearray()
    done, ending, line_end = 0, _LF, -1
    for match in pattern.finditer(text):
        start, end = match.span()
        # Looked up once a line, or a long line with many matches would be quadratic.
        if start > line_end:
            ending, line_end = _line_ending(text, start)
        result += text[done:start]
        result += _with_endings(match[0], old, new, ending)
        done = end
    result += memoryview(text)[done:]
    return bytes(result)


def _fitted(text: bytes, start: int, end: int, old: bytes, new: bytes) -> bytes:
    return _with_endings(text[start:end], old, new, _line_ending(text, start)[0])


def _line_ending(text: bytes, position: int) -> tuple[bytes, int]:
    """The ending of the line at `position` and where it is. A last line borrows the one before."""
    line_end = text.find(_LF, position)
    newline = line_end if line_end >= 0 else text.rfind(_LF)
    ending = _CRLF if newline > 0 and text[newline - 1 : newline] == b"\r" else _LF
    return ending, line_end if line_end >= 0 else len(text)


def _with_endings(matched: bytes, old: bytes, new: bytes, usual: bytes) -> bytes:
    """`new`, with each line that it keeps ending as it did and the others as their neighbour."""
    endings = re.findall(_EITHER_ENDING, matched)
    *lines, last = new.split(_LF)
    if len(set(endings)) <= 1:
        chosen = [usual] * len(lines)
    else:
        chosen = _mixed_endings(old.split(_LF)[:-1], endings, lines)
    # A line that brings its own CR needs no second one.
    ended = (
        line + (_LF if line.endswith(b"\r") else end)
        for line, end in zip(lines, chosen, strict=True)
    )
    return b"".join(ended) + last


def _mixed_endings(old_lines: list[bytes], endings: list[bytes], lines: list[bytes]) -> list[bytes]:
    """A line ends as the one that it is or replaces did, or else as the one above it."""
    patch = hunks(*(b"".join(line + _LF for line in side) for side in (old_lines, lines)))
    chosen: list[bytes] = []
    replaced: deque[bytes] = deque()
    passed = 0
    for row in patch.split(_LF)[:-1]:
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


def _line_numbers(text: bytes, spans: list[tuple[int, int]]) -> str:
    numbers = [str(text.count(_LF, 0, start) + 1) for start, _ in spans[:_LINES_NAMED]]
    return ", ".join(numbers) + (" and more" if len(spans) > _LINES_NAMED else "")
