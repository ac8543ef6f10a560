"""Find the words that differ between two versions of a line, however long it is.

A short stretch gets the exact diff, with one word to a line. Splitting megabytes into words would
take seconds, so a long stretch is first trimmed and bisected at text that both sides share. What is
reported always turns the old line into the new one, but in a long line it may not be minimal.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from stella.diff import hunks, line_delta

# A decimal number, a run of letters or of blanks, or one character. Scripts with three bytes to a
# character are mostly written without spaces, so each of theirs is a word.
_WORD = re.compile(
    rb"\d+(?:\.\d+)+|(?:\w+|[\xc3-\xdf][\x80-\xbf])+|[ \t]+|[\xc2-\xf4][\x80-\xbf]{1,3}|.",
    re.DOTALL,
)
_HUNK_STARTS = re.compile(rb"@@ -(\d+)\S* \+(\d+)")
_EXACT_BYTES = 4 << 10
# Trimming leaves this much on each side, so that it does not cut a changed word in two.
_MARGIN = 32
_ANCHOR_BYTES = 2 * _MARGIN
_ANCHOR_EIGHTHS = (4, 2, 6, 1, 3, 5, 7, 0, 8)
_COMPARED_BYTES = 1 << 16
_LIKENESS_BYTES = 256


class WordChange(NamedTuple):
    """Bytes of the old line, and the bytes of the new one that replace them."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def outline(line: bytes) -> bytes:
    """The words at a line's two ends, one to a line, for `likeness`."""
    if len(line) > 2 * _LIKENESS_BYTES:
        line = line[:_LIKENESS_BYTES] + line[-_LIKENESS_BYTES:]
    return b"\n".join([*filter(bytes.strip, _WORD.findall(line)), b""])


def likeness(old_outline: bytes, new_outline: bytes) -> float:
    """The share of their words that two lines have in common, from 0 to 1."""
    words = old_outline.count(b"\n") + new_outline.count(b"\n")
    return 1 - sum(line_delta(old_outline, new_outline)) / (words or 1)


def character_start(line: bytes, at: int) -> int:
    """The offset of the UTF-8 character that holds this byte."""
    for start in range(at, max(at - 4, -1), -1):
        if start >= len(line) or line[start] & 0xC0 != 0x80:
            return start
    return at


def word_changes(old: bytes, new: bytes) -> Iterator[WordChange]:
    """The changes from left to right. Each is looked for only when it is asked for."""
    pending = [WordChange(0, len(old), 0, len(new))]
    while pending:
        part = pending.pop()
        if _longer_side(part) > _EXACT_BYTES:
            part = _trimmed(old, new, part)
        if _longer_side(part) <= _EXACT_BYTES:
            yield from _exact(old, new, part)
        elif split := _anchor(old, new, part) or _dense_split(old, new, part):
            pending.append(WordChange(split[0], part.old_end, split[1], part.new_end))
            pending.append(WordChange(part.old_start, split[0], part.new_start, split[1]))
        else:
            yield _trimmed(old, new, part, margin=0)


def _longer_side(part: WordChange) -> int:
    return max(part.old_end - part.old_start, part.new_end - part.new_start)


def _exact(old: bytes, new: bytes, part: WordChange) -> list[WordChange]:
    old_words = _WORD.findall(old, part.old_start, part.old_end)
    new_words = _WORD.findall(new, part.new_start, part.new_end)
    if not (old_words and new_words):
        return [part] if old_words or new_words else []
    old_at = list(accumulate(map(len, old_words), initial=part.old_start))
    new_at = list(accumulate(map(len, new_words), initial=part.new_start))
    changes: list[WordChange] = []
    i = j = 0
    for line in hunks(b"\n".join([*old_words, b""]), b"\n".join([*new_words, b""])).split(b"\n"):
        sign = line[:1]
        if sign == b"@" and (starts := _HUNK_STARTS.match(line)):
            i, j = int(starts[1]) - 1, int(starts[2]) - 1
        elif sign == b" ":
            i, j = i + 1, j + 1
        elif sign:
            old_start, new_start = old_at[i], new_at[j]
            i, j = i + (sign == b"-"), j + (sign == b"+")
            # Changed words with one space between them read better as one change.
            if changes and old[changes[-1].old_end : old_start] in (b"", b" "):
                old_start, _, new_start, _ = changes.pop()
            changes.append(WordChange(old_start, old_at[i], new_start, new_at[j]))
    return changes


def _trimmed(old: bytes, new: bytes, part: WordChange, margin: int = _MARGIN) -> WordChange:
    """The part without the start and the end that its two sides share."""
    old_start, old_end, new_start, new_end = part
    shorter = min(old_end - old_start, new_end - new_start)
    head = _shared(old, old_start, new, new_start, shorter, backward=False)
    tail = _shared(old, old_end, new, new_end, shorter - head, backward=True)
    head = max(character_start(old, old_start + max(head - margin, 0)) - old_start, 0)
    tail = max(tail - margin, 0)
    while tail and old[old_end - tail] & 0xC0 == 0x80:
        tail -= 1
    return WordChange(old_start + head, old_end - tail, new_start + head, new_end - tail)


def _shared(old: bytes, i: int, new: bytes, j: int, most: int, *, backward: bool) -> int:
    """How many bytes are equal from these offsets, found by comparing ever smaller blocks."""
    length, step = 0, _COMPARED_BYTES
    while step := min(step, most - length):
        offset = -length - step if backward else length
        if old[i + offset : i + offset + step] == new[j + offset : j + offset + step]:
            length += step
        else:
            step //= 2
    return length


def _anchor(old: bytes, new: bytes, part: WordChange) -> tuple[int, int] | None:
    """An offset in each line, in the middle of some text that both sides of the part hold."""
    old_start, old_end, new_start, new_end = part
    if old_end - old_start > new_end - new_start:
        found = _anchor(new, old, WordChange(new_start, new_end, old_start, old_end))
        return found and (found[1], found[0])
    room = old_end - old_start - _ANCHOR_BYTES
    for eighth in _ANCHOR_EIGHTHS if room > _ANCHOR_BYTES else ():
        at = old_start + room * eighth // 8
        text, expected = old[at : at + _ANCHOR_BYTES], new_start + at - old_start
        # The nearest copy, since data repeats itself.
        after = new.find(text, expected, new_end)
        earliest = new_start if after < 0 else max(new_start, 2 * expected - after)
        before = new.rfind(text, earliest, expected + _ANCHOR_BYTES)
        if (match := after if before < 0 else before) >= 0:
            middle = character_start(old, at + _MARGIN)
            return middle, match + middle - at
    return None


def _dense_split(old: bytes, new: bytes, part: WordChange) -> tuple[int, int] | None:
    """Where to split a part whose changes are too dense for an anchor, if its sides are alike."""
    old_start, old_end, new_start, new_end = part
    if min(old_end - old_start, new_end - new_start) < _EXACT_BYTES // 2:
        return None
    head = WordChange(
        old_start, old_start + _EXACT_BYTES // 2, new_start, new_start + _EXACT_BYTES // 2
    )
    changes = _exact(old, new, head)
    changed = sum(map(_longer_side, changes))
    if len(changes) < 3 or changed > _longer_side(head) * 3 // 4:
        return None
    # Toward the end, the alignment is an artefact of where the two sides were cut.
    middle = changes[len(changes) // 2]
    return middle.old_end, middle.new_end
