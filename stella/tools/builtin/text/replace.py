"""Turn `old_string` and `new_string` into an edit of a text, or say why they do not fit it."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from stella.core.errors import ToolError
from stella.diff.blobs import count_newlines
from stella.fs.blob import Blob, BlobSlice
from stella.ledger import Splice, require_within_limit
from stella.tools.builtin.text.line_endings import ending_at, style_of, with_endings_of
from stella.tools.builtin.text.near_misses import near_miss
from stella.tools.builtin.text.spans import CRLF, LF, segments, spans

_PLACES_NAMED = 5
_MAX_PLACES_COUNTED = 100_000
# The bytes that continue a character in UTF-8.
_CONTINUATION = bytes(range(0x80, 0xC0))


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
        new = with_endings_of(text.read(start, end), old, new, ending_at(text, start)[0])
    return Splice(start, end, [new])


def replace_all(text: Blob, old: bytes, new: bytes) -> tuple[Splice, int]:
    """The edit that replaces every match, and how many there are."""
    is_exact = _is_literal(old, new) or text.find(b"\r") < 0
    wanted, replacement = old, new
    if not is_exact and (is_exact := style_of(text.pieces()) == "CRLF"):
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


def replacements(text: Blob, old: bytes, new: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each match's start and end, and what takes its place."""
    with_endings, is_literal = lru_cache(maxsize=64)(with_endings_of), _is_literal(old, new)
    ending, line_end = LF, -1
    for start, end in spans(text, old, overlapping=False):
        # Looked up once a line, or a long line with many matches would be quadratic.
        if start > line_end:
            ending, line_end = ending_at(text, start)
        yield (
            start,
            end,
            new if is_literal else with_endings(text.read(start, end), old, new, ending),
        )


def _replace_each(text: Blob, old: bytes, new: bytes) -> Iterator[bytes]:
    done = 0
    for start, end, replacement in replacements(text, old, new):
        yield from text.pieces(done, start)
        yield replacement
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
    return near_miss(text, old) or (
        "read that part again and copy it exactly, with its indentation and trailing spaces and "
        "without the line numbers"
    )
