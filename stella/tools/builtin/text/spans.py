"""Find the text that an edit replaces, in a content of any size, one window at a time."""

from collections.abc import Iterator

from stella.fs.blob import PIECE_BYTES, Blob

LF, CRLF = b"\n", b"\r\n"
# An anchor is a line of the wanted text, and a few narrow the search as well as all would. Each is
# cut short because `rfind` costs the needle's length at each position in repetitive text.
_MAX_ANCHORS = 8
_ANCHOR_BYTES = 32


def spans(text: Blob, wanted: bytes, *, overlapping: bool) -> Iterator[tuple[int, int]]:
    """Each match's start and end. Unless `wanted` holds a CR, its LFs match CRLFs too."""
    is_exact = b"\r" in wanted or LF not in wanted
    reach = 2 * len(wanted)
    low, step = 0, max(PIECE_BYTES, reach)
    while low < text.size:
        window = text.read(low, low + step + reach)
        # The matches that start before this are the window's. It never splits a CRLF.
        own = following = step + (window[step - 1 : step + 1] == CRLF)
        found: Iterator[tuple[int, int]]
        if is_exact or b"\r" not in window:
            starts = _find_all(window, wanted, overlapping=overlapping)
            found = ((start, start + len(wanted)) for start in starts)
        else:
            found = _spans_across_endings(window, wanted, overlapping=overlapping)
        for start, end in found:
            if start >= own:
                break
            yield low + start, low + end
            following = own if overlapping else max(own, end)
        low += following


def segments(text: Blob, wanted: bytes, growth: int = 1) -> Iterator[bytes]:
    """The text in pieces that no exact match straddles, small enough to grow `growth` times."""
    low, step = 0, max(PIECE_BYTES // max(growth, 1), len(wanted))
    while low < text.size:
        window, cut = text.read(low, low + step + len(wanted) - 1), step
        if window.find(wanted, step - len(wanted) + 1) >= 0:
            # Whether that match counts depends on the ones before it.
            cut = max(step, len(window) - len(window.split(wanted)[-1]))
        yield window[:cut]
        low += cut


def _find_all(text: bytes, wanted: bytes, *, overlapping: bool) -> Iterator[int]:
    """Where each exact match starts."""
    place = text.find(wanted)
    while place >= 0:
        yield place
        place = text.find(wanted, place + (1 if overlapping else len(wanted)))


def _spans_across_endings(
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
