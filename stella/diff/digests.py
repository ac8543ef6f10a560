"""SHA-256 of contents and files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stella.diff import _core

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath


def digest(data: ReadableBuffer) -> str:
    """The SHA-256 of `data`, in hex."""
    return _core.digest(data)


def file_digest(path: StrOrBytesPath) -> str:
    """The SHA-256 of a file of any size, in hex. Memory use does not grow with the file."""
    return _core.file_digest(path)
