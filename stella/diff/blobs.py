"""Count and patch blobs of any size, holding only what lies between their common start and end."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stella.core import limits
from stella.core.errors import LimitError
from stella.diff import CONTEXT_LINES, LineDelta, compare_buffers, count_lines, hunks
from stella.fs.blob import PIECE_BYTES, Blob, BlobSlice
from stella.fs.encoding import to_utf8

if TYPE_CHECKING:
    from stella.diff._core import Progress  # noqa: TID251

LF = b"\n"
# Below this, the core finds the common ends sooner than Python does.
_MIN_TRIMMED_BYTES = 256 << 10
_FIRST_WINDOW_BYTES = 4 << 10
_HUNK_HEADER = re.compile(rb"\n@@ -(\d+)(,\d+)? \+(\d+)")


def count_newlines(blob: Blob, end: int | None = None) -> int:
    # `count_lines` is vectorised, and `bytes.count` is not.
    return sum(count_lines(x) - (not x.endswith(LF)) for x in blob.pieces(0, end) if x)


def text_delta(
    old: Blob, new: Blob, shared: tuple[int, int] | None = None, progress: "Progress | None" = None
) -> LineDelta:
    """Count lines in the text that each side holds, whatever its byte order mark (BOM).

    `shared` is how many bytes at the start and at the end are known to be equal. A `LimitError`
    means that what lies between is too much for the diff.
    """
    encodings = old.declared_encoding(), new.declared_encoding()
    if encodings[0].codec or encodings[1].codec:
        # In UTF-16, an LF byte is not the end of a line.
        return compare_buffers(to_utf8(_held(old))[0], to_utf8(_held(new))[0], progress)
    head, tail = _common_lines(old, new, shared, 0)
    old, new = (
        BlobSlice(side, max(head, len(encoding.bom)), side.size - tail)
        for side, encoding in zip((old, new), encodings, strict=True)
    )
    if not (old.size and new.size):
        return LineDelta(_count_lines(new), _count_lines(old))
    return compare_buffers(_held(old), _held(new), progress)


def blob_hunks(old: Blob, new: Blob) -> Iterator[bytes]:
    """The hunks of a minimal patch, in pieces. A `LimitError` comes before the first."""
    if not (old.size and new.size):
        return _one_sided_hunk(old, new)
    head, tail = _common_lines(old, new, None, CONTEXT_LINES)
    body = hunks(*(_held(BlobSlice(side, head, side.size - tail)) for side in (old, new)))
    return _renumbered(body, count_newlines(old, head)) if head else iter([body] if body else [])


def _one_sided_hunk(old: Blob, new: Blob) -> Iterator[bytes]:
    blob, sign = (old, b"-") if old.size else (new, b"+")
    if lines := _count_lines(blob):
        span = b"1" if lines == 1 else b"1,%d" % lines
        yield b"@@ -%b +%b @@\n%b" % (*((span, b"0,0") if old.size else (b"0,0", span)), sign)
        has_last_newline = blob.read(blob.size - 1) == LF
        for piece in blob.pieces(0, blob.size - has_last_newline):
            yield piece.replace(LF, LF + sign)
        yield LF if has_last_newline else b"\n\\ No newline at end of file\n"


def _renumbered(body: bytes, skipped: int) -> Iterator[bytes]:
    def shifted(match: re.Match[bytes]) -> bytes:
        old, new = int(match[1]) + skipped, int(match[3]) + skipped
        return b"\n@@ -%d%b +%d" % (old, match[2] or b"", new)

    start = 0
    while start < len(body):
        end = body.find(LF, start + PIECE_BYTES) + 1 or len(body)
        yield _HUNK_HEADER.sub(shifted, LF + body[start:end])[1:]
        start = end


def _count_lines(blob: Blob) -> int:
    return blob.size and count_newlines(blob) + (blob.read(blob.size - 1) != LF)


def _held(blob: Blob) -> bytes:
    if blob.size > limits.MAX_DIFF_BYTES:
        raise LimitError(
            f"the part that differs is over the diff's limit of {limits.MAX_DIFF_BYTES >> 30} GiB"
        )
    return blob.read()


def _common_lines(
    old: Blob, new: Blob, shared: tuple[int, int] | None, context: int
) -> tuple[int, int]:
    """The bytes in the whole lines that both start with, and end with, less `context` lines."""
    if max(old.size, new.size) < _MIN_TRIMMED_BYTES:
        return 0, 0
    head, tail = shared or old.shared_ends(new)
    shortest = min(old.size, new.size)
    head = _common_length(old, new, head, shortest, from_end=False)
    # From the start of the line, so that an inserted line which begins like the next stays whole.
    head = old.rfind(LF, 0, head) + 1
    tail = _common_length(old, new, min(tail, shortest - head), shortest - head, from_end=True)
    end = old.size - tail
    is_whole = tail < shortest and _starts_line(old, tail) and _starts_line(new, tail)
    for _ in range(context + (not is_whole)):
        end = old.find(LF, end) + 1 or old.size
    for _ in range(context):
        head = head and old.rfind(LF, 0, head - 1) + 1
    return head, old.size - end


def _starts_line(blob: Blob, tail: int) -> bool:
    return blob.read(blob.size - tail - 1, blob.size - tail) == LF


def _common_length(old: Blob, new: Blob, known: int, most: int, *, from_end: bool) -> int:
    def window(blob: Blob, length: int) -> bytes:
        start = blob.size - known - length if from_end else known
        return blob.read(start, start + length)

    step, longest_step = _FIRST_WINDOW_BYTES, PIECE_BYTES
    # The step doubles up to the first difference, and then halves down to it.
    while step := min(step, longest_step, most - known):
        if window(old, step) == window(new, step):
            known, step = known + step, 2 * step
        else:
            longest_step = step // 2
    return known
