"""Find the text that `old_string` nearly matches, and say what differs.

Both are compared as skeletons, which have no spacing, case or typography. That is slow, so in a
large file it is done only where a quick test on the bytes passes, and only so often.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from stella.diff.blobs import count_newlines
from stella.fs.blob import Blob
from stella.fs.lookalikes import contrast, differences, revealed, skeleton

_WINDOW_BYTES = 128 << 10
_MAX_OLD_BYTES = 256 << 10
# This much of a file is compared whatever it holds, this much at most, and this much is tested.
_ALWAYS_BYTES = 2 << 20
_COMPARED_BYTES = 8 << 20
_TESTED_BYTES = 512 << 20
_NOT_ALPHANUMERIC = bytes(x for x in range(256) if not bytes([x]).isalnum())
_LOWER_CASE = bytes(range(256)).lower()
_MAX_CANDIDATES = 20
_MAX_DIFFERENCES = 50
_DIFFERENCES_NAMED = 3
_SHOWN_CHARACTERS = 200
# Of a skeleton that is not in the file, this much of its start or its end must be.
_MIN_SHARED = 6
_MIN_SHARED_FRACTION = 0.4
_ALWAYS_ENOUGH = 40


class _Window(NamedTuple):
    """A part of the file that starts at byte `start`, with LFs for its CRLFs."""

    start: int
    text: str
    skeleton: str


class _Place(NamedTuple):
    """A character of a window."""

    window: _Window
    at: int


def near_miss(file: Blob, old: bytes) -> str | None:
    """Advice that gives the line nearest to `old`, which is not in the file, if one is near."""
    given = old.decode(errors="surrogateescape")
    if len(old) > _MAX_OLD_BYTES or not (wanted := skeleton(given)):
        return None
    alike: list[tuple[_Window, list[tuple[int, str, str]]]] = []
    shared, nearest = 0, None
    for window in _windows(file, given):
        room = _MAX_CANDIDATES - len(alike)
        alike += ((window, found) for found in islice(_differences_in(window, given), room))
        if len(alike) == _MAX_CANDIDATES:
            break
        if not alike and (partly := _longest_end(window, given, wanted, shared)):
            shared, nearest = partly
    if alike:
        return _what_differs(file, *min(alike, key=lambda each: _distance(each[1])))
    enough = min(max(_MIN_SHARED, len(wanted) * _MIN_SHARED_FRACTION), _ALWAYS_ENOUGH)
    if nearest is None or shared < enough:
        return None
    place, given_at = nearest
    return (
        f"the nearest is line {_line_number(file, place)}, {_line(place.window.text, place.at)}, "
        f"where old_string has {_line(given, given_at)}"
    )


def _windows(file: Blob, given: str) -> Iterator[_Window]:
    # Between the characters that are not ASCII, letters and digits are the same in any near miss.
    stretches = re.findall(r"[\0-\x7f]+", unicodedata.normalize("NFC", given))
    letters = (x.encode().translate(_LOWER_CASE, _NOT_ALPHANUMERIC) for x in stretches)
    anchor = max(letters, key=len, default=b"")
    if len(anchor) < _MIN_SHARED and (runs := re.findall(r"[^\W\0-\x7f]+", given)):
        forms = [unicodedata.normalize(x, max(runs, key=len)).encode() for x in ("NFC", "NFD")]
    else:
        forms = []
    reach = 4 * len(given) + 4096
    step, compared = max(_WINDOW_BYTES, reach), 0
    for start in range(0, min(file.size, _TESTED_BYTES), step):
        data = file.read(start, start + step + reach)
        if (
            start < _ALWAYS_BYTES
            or any(form in data for form in forms)
            or (not forms and anchor in data.translate(_LOWER_CASE, _NOT_ALPHANUMERIC))
        ):
            text = data.decode(errors="surrogateescape")
            text = text if "\r" in given else text.replace("\r\n", "\n")
            yield _Window(start, text, skeleton(text))
            if (compared := compared + step) >= _COMPARED_BYTES:
                return


def _differences_in(window: _Window, given: str) -> Iterator[list[tuple[int, str, str]]]:
    """For each passage with the skeleton of `given`, what differs, at its place in the window."""
    wanted = skeleton(given)
    leading, trailing = given[: _index(given, 0)], given[_index(given, len(wanted) - 1) + 1 :]
    place = window.skeleton.find(wanted)
    while place >= 0:
        start, end = _index(window.text, place), _index(window.text, place + len(wanted) - 1) + 1
        start -= _spacing(window.text[:start][::-1], leading[::-1])
        end += _spacing(window.text[end:], trailing)
        found = islice(differences(window.text[start:end], given), _MAX_DIFFERENCES)
        if listed := [(start + at, actual, other) for at, actual, other in found]:
            yield listed
        place = window.skeleton.find(wanted, place + len(wanted))


def _spacing(text: str, given: str) -> int:
    """How much of the spacing that `text` starts with stands for the spacing `given`."""
    if text.startswith(given):
        return len(given)
    lines = text[: _index(text, 0)].split("\n")[: given.count("\n") + 1]
    if given.endswith("\n") and len(lines) > given.count("\n"):
        lines[-1] = ""
    return len("\n".join(lines))


def _longest_end(
    window: _Window, given: str, wanted: str, to_beat: int
) -> tuple[int, tuple[_Place, int]] | None:
    """The length of the longest start or end of `wanted` in a window, and where each side parts."""
    best = None
    for is_start in (True, False):
        low, high, found = to_beat, len(wanted), -1
        # Most windows fail at the first try.
        size = low + 1
        while low < high:
            if (place := window.skeleton.find(wanted[:size] if is_start else wanted[-size:])) < 0:
                high = size - 1
            else:
                low, found = size, place
            size = (low + high + 1) // 2
        if found >= 0:
            at, given_at = (found + low, low) if is_start else (found - 1, len(wanted) - low - 1)
            to_beat, (at, given_at) = low, _parting(window.text, at, given, given_at, is_start)
            best = low, (_Place(window, at), given_at)
    return best


def _parting(text: str, at: int, given: str, given_at: int, is_start: bool) -> tuple[int, int]:
    """Where two skeletons part, in their texts. If one side's line ends there, that is the line."""
    step = -1 if is_start else 1
    parts = _index(text, at), _index(given, given_at)
    shared = _index(text, at + step), _index(given, given_at + step)
    sides = zip((text, given), parts, shared, strict=True)
    ends_line = ["\n" in side[min(one, other) : max(one, other)] for side, one, other in sides]
    return parts if all(ends_line) else shared


def _index(text: str, count: int) -> int:
    """The index of the character that gives the skeleton its character number `count`, from 0."""
    low, high = 0, len(text)
    # Each half is measured alone, so that the whole search is linear.
    while high - low > 1:
        middle = (low + high) // 2
        if (size := len(skeleton(text[low:middle]))) > count:
            high = middle
        else:
            low, count = middle, count - size
    return low if len(skeleton(text[low:high])) > count else high


def _distance(found: list[tuple[int, str, str]]) -> tuple[int, int]:
    """Another case is further than any spacing, since it makes another name."""
    return sum(a.isalpha() and a.lower() == b.lower() for _, a, b in found), len(found)


def _what_differs(file: Blob, window: _Window, found: list[tuple[int, str, str]]) -> str:
    told: dict[str, int] = {}
    for at, actual, given in found:
        shared = 0
        # The lines of a run of spacing that are the same on both sides.
        while (end := actual.find("\n", shared) + 1) and actual[:end] == given[:end]:
            shared = end
        at, actual, given = at + shared, actual[shared:], given[shared:]
        if "\n" in actual and actual.count("\n") == given.count("\n"):
            actual, given = actual.partition("\n")[0], given.partition("\n")[0]
        what = contrast(actual, given, "old_string")
        if not skeleton(actual + given) and "\n" not in actual + given:
            if window.text[at + len(actual) : at + len(actual) + 1] in ("\n", ""):
                what += ", as trailing space"
            elif window.text[at - 1 : at] in ("\n", ""):
                what += ", as indentation"
        told.setdefault(what, at)
    first = next(iter(told.values()))
    number = _line_number(file, _Place(window, first))
    parts = []
    for what, at in islice(told.items(), _DIFFERENCES_NAMED):
        lines_on = window.text.count("\n", first, at)
        parts.append(f"{f'line {number + lines_on}' if lines_on else 'it'} has {what}")
    more = "; and more differs" * (len(told) > _DIFFERENCES_NAMED)
    return f"the nearest is line {number}, {_line(window.text, first)}: {'; '.join(parts)}{more}"


def _line_number(file: Blob, place: _Place) -> int:
    window, at = place
    return count_newlines(file, window.start) + window.text.count("\n", 0, at) + 1


def _line(text: str, at: int) -> str:
    """The line that holds a character, in backticks. Of a long one, the part around it."""
    start, end = text.rfind("\n", 0, at) + 1, (text + "\n").find("\n", at)
    low = max(start, min(at - _SHOWN_CHARACTERS // 2, end - _SHOWN_CHARACTERS))
    high = min(end, low + _SHOWN_CHARACTERS)
    return f"{'...' * (low > start)}`{revealed(text[low:high])}`{'...' * (high < end)}"
