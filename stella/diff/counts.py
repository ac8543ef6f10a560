"""How many lines were added and removed, exactly."""

# With postponed annotations, NamedTuple would compile its fields' types, which slows each start.
from typing import TYPE_CHECKING, NamedTuple

from stella.diff import _core

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath

    from stella.diff._core import Progress


class LineDelta(NamedTuple):
    """The fewest lines to add and to remove that turn one text into another."""

    added: int
    removed: int


def line_delta(old: "ReadableBuffer | str", new: "ReadableBuffer | str") -> LineDelta:
    """Count the lines added and removed. Line endings and the final newline do not count."""
    return LineDelta(*_core.count_buffers(_encoded(old), _encoded(new)))


def file_delta(old_path: "StrOrBytesPath", new_path: "StrOrBytesPath") -> LineDelta:
    """Count the lines added and removed between two files, as `line_delta` does."""
    added, removed, _ = _core.count_files(old_path, new_path, None)
    return LineDelta(added, removed)


def compare_files(
    old_path: "StrOrBytesPath", new_path: "StrOrBytesPath", *, progress: "Progress | None" = None
) -> tuple[LineDelta, bool]:
    """Count the changed lines and tell whether any byte differs. Either path may be a pipe.

    `progress` gets the share of the work done, from 0 to 1, but only once a search has run long.
    """
    added, removed, same_bytes = _core.count_files(old_path, new_path, progress)
    return LineDelta(added, removed), same_bytes


def count_lines(data: "ReadableBuffer | str") -> int:
    """The number of lines. A last line counts with or without its newline."""
    return _core.count_lines(_encoded(data))


def _encoded(text: "ReadableBuffer | str") -> "ReadableBuffer":
    # Unlike surrogateescape, surrogatepass takes every string and keeps different ones different.
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
