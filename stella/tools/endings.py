"""Find text whatever its lines end in, and give new lines the endings of their surroundings."""

import re
from collections import deque
from collections.abc import Iterator

from stella.diff import hunks

LF, CRLF = b"\n", b"\r\n"
# A few lines narrow a search as well as all would. They are cut short because searching backwards
# costs the needle's length at each place in repetitive text.
_ANCHORS, _ANCHOR_BYTES = 8, 32


def places_of(text: bytes, wanted: bytes, *, overlapping: bool) -> Iterator[int]:
    """Where each exact match starts."""
    place = text.find(wanted)
    while place >= 0:
        yield place
        place = text.find(wanted, place + (1 if overlapping else len(wanted)))


def spans_across_endings(
    text: bytes, wanted: bytes, *, overlapping: bool
) -> Iterator[tuple[int, int]]:
    """Each match of `wanted`, whose LFs match CRLFs too, in time linear in the two."""
    start, high = _window(text, wanted)
    flat = text[start:high].replace(CRLF, LF)
    passed = 0
    for place in places_of(flat, wanted, overlapping=overlapping):
        start, passed = _advance(text, start, place - passed), place
        yield start, _advance(text, start, len(wanted))


def _window(text: bytes, wanted: bytes) -> tuple[int, int]:
    """A range that holds every match. It is usually tiny, and only it has to be copied."""
    low, high, reach = 0, len(text), 2 * len(wanted) + 1
    lines = dict.fromkeys(line.strip()[:_ANCHOR_BYTES] for line in wanted.split(LF))
    for anchor in sorted(lines, key=len, reverse=True)[:_ANCHORS]:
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
        # Each CR that was passed is made up for in the next round, which is at most half as long.
        position, distance = (
            position + distance,
            text.count(CRLF, position, position + distance + 1),
        )
    return position


def ending_at(text: bytes, position: int) -> tuple[bytes, int]:
    """The ending of the line at `position` and where it is. A last line borrows the one before."""
    line_end = text.find(LF, position)
    newline = line_end if line_end >= 0 else text.rfind(LF)
    ending = CRLF if newline > 0 and text[newline - 1 : newline] == b"\r" else LF
    return ending, line_end if line_end >= 0 else len(text)


def with_endings(matched: bytes, old: bytes, new: bytes, usual: bytes) -> bytes:
    """`new`, with each line that it keeps ending as it did and the others as their neighbour."""
    endings = re.findall(rb"\r?\n", matched)
    *lines, last = new.split(LF)
    if len(set(endings)) <= 1:
        chosen = [usual] * len(lines)
    else:
        chosen = _mixed_endings(old.split(LF)[:-1], endings, lines)
    # A line that brings its own CR needs no second one.
    ended = (
        line + (LF if line.endswith(b"\r") else end)
        for line, end in zip(lines, chosen, strict=True)
    )
    return b"".join(ended) + last


def _mixed_endings(old_lines: list[bytes], endings: list[bytes], lines: list[bytes]) -> list[bytes]:
    """A line ends as the one that it is or replaces did, or else as the one above it."""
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
