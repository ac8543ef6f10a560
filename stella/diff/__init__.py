"""Exact line counts, minimal unified diffs and SHA-256 digests, from the C core in native/diff."""

# Annotations are quoted, not postponed: NamedTuple would compile its fields' types at each start.
from typing import TYPE_CHECKING, NamedTuple

from stella.diff import _core  # noqa: TID251
from stella.diff._core import (  # noqa: TID251
    COLOURS,
    CONTEXT_LINES,
    DiffCommand,
    allows_colour,
    digest,
    file_digest,
    git_header,
    in_colour,
    patch_header,
)

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath

    from stella.diff._core import Progress  # noqa: TID251

__all__ = [
    "COLOURS",
    "CONTEXT_LINES",
    "DiffCommand",
    "LineDelta",
    "allows_colour",
    "compare_buffers",
    "compare_files",
    "count_lines",
    "diff_files",
    "digest",
    "file_delta",
    "file_digest",
    "git_header",
    "hunks",
    "in_colour",
    "is_binary",
    "line_delta",
    "patch_header",
    "unified_diff",
]


class LineDelta(NamedTuple):
    """The fewest lines to add and to remove that turn one text into another."""

    added: int
    removed: int


def line_delta(old: "ReadableBuffer | str", new: "ReadableBuffer | str") -> LineDelta:
    """Count the lines added and removed. Line endings and the final newline do not count."""
    return LineDelta(*_core.count_buffers(_encoded(old), _encoded(new)))


def compare_buffers(
    old: "ReadableBuffer", new: "ReadableBuffer", progress: "Progress | None"
) -> LineDelta:
    """`line_delta`, with the `progress` of `compare_files`."""
    return LineDelta(*_core.count_buffers(old, new, progress))


def file_delta(old_path: "StrOrBytesPath", new_path: "StrOrBytesPath") -> LineDelta:
    """Count the lines added and removed between two files, as `line_delta` does."""
    added, removed, _ = _core.count_files(old_path, new_path, None)
    return LineDelta(added, removed)


def compare_files(
    old_path: "StrOrBytesPath", new_path: "StrOrBytesPath", *, progress: "Progress | None" = None
) -> tuple[LineDelta, bool]:
    """Count the changed lines and tell whether any byte differs. Either path may be a pipe.

    `progress` is called with the finished fraction, from 0 to 1, but only during a long search.
    """
    added, removed, same_bytes = _core.count_files(old_path, new_path, progress)
    return LineDelta(added, removed), same_bytes


def count_lines(data: "ReadableBuffer | str") -> int:
    """The number of lines. A last line counts with or without its newline."""
    return _core.count_lines(_encoded(data))


def unified_diff(
    old: "ReadableBuffer", new: "ReadableBuffer", *, old_name: str = "old", new_name: str = "new"
) -> bytes:
    """A minimal patch that turns `old` into `new` byte for byte, or `b""` if they are equal.

    If either side is binary, the result is a one-line note instead.
    """
    patch = _core.patch_buffers(old, new, patch_header(old_name, new_name), True)
    return _core.binary_note(old_name, new_name) if patch is None else patch


def diff_files(
    old_path: "StrOrBytesPath", new_path: "StrOrBytesPath", *, progress: "Progress | None" = None
) -> bytes:
    """`unified_diff` of two files, named by their paths. Either may be a pipe.

    `progress` is called with the finished fraction, from 0 to 1, but only during a long search.
    """
    patch = _core.patch_files(old_path, new_path, patch_header(old_path, new_path), progress)
    return _core.binary_note(old_path, new_path) if patch is None else patch


def hunks(old: "ReadableBuffer", new: "ReadableBuffer") -> bytes:
    """Only the `@@` hunks of a minimal patch, even for binary content."""
    return _core.patch_buffers(old, new, b"", False) or b""


def is_binary(data: "ReadableBuffer") -> bool:
    """Whether the first 8,000 bytes hold a NUL, which is how git decides."""
    return _core.is_binary(data)


def _encoded(text: "ReadableBuffer | str") -> "ReadableBuffer":
    # Unlike surrogateescape, surrogatepass encodes every string, and no two alike.
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
