"""Minimal patches in the unified format, as `git apply` and `patch` take them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from stella.diff import _core

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath

    from stella.diff._core import Progress

_NAMED_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))


def unified_diff(
    old: ReadableBuffer, new: ReadableBuffer, *, old_name: str = "old", new_name: str = "new"
) -> bytes:
    """A minimal patch that turns `old` into `new` byte for byte, or `b""` if they are equal.

    If either side is binary, the result is a one-line note instead.
    """
    patch = _core.patch_buffers(old, new, _header(old_name, new_name), True)
    return _binary_note(old_name, new_name) if patch is None else patch


def diff_files(
    old_path: StrOrBytesPath, new_path: StrOrBytesPath, *, progress: Progress | None = None
) -> bytes:
    """`unified_diff` of two files, named by their paths. Either may be a pipe.

    `progress` gets the share of the work done, from 0 to 1, but only once a search has run long.
    """
    old_name, new_name = os.fsdecode(old_path), os.fsdecode(new_path)
    patch = _core.patch_files(old_path, new_path, _header(old_name, new_name), progress)
    return _binary_note(old_name, new_name) if patch is None else patch


def hunks(old: ReadableBuffer, new: ReadableBuffer) -> bytes:
    """Only the `@@` hunks of a minimal patch, even for binary content."""
    return _core.patch_buffers(old, new, b"", False) or b""


def is_binary(data: ReadableBuffer) -> bool:
    """Whether the first 8,000 bytes hold a NUL, which is how git decides."""
    return _core.is_binary(data)


def quote_name(name: str) -> bytes:
    """A file name as git writes it: bare if it is plain ASCII, else as a C string."""
    raw = os.fsencode(name)
    escaped = b"".join(map(_escape, raw))
    return raw if escaped == raw else b'"%b"' % escaped


def patch_name(name: str) -> bytes:
    """A file name for any line of a patch's header. A space is quoted too, as GNU diff does.

    Bare, `patch` loses a space at the end, and cannot split a `diff --git` line that holds one.
    """
    quoted = quote_name(name)
    return b'"%b"' % quoted if b" " in quoted and not quoted.startswith(b'"') else quoted


def _escape(byte: int) -> bytes:
    if byte in _NAMED_ESCAPES:
        return b"\\%c" % _NAMED_ESCAPES[byte]
    return b"%c" % byte if 0x20 <= byte < 0x7F else b"\\%03o" % byte


def _header(old_name: str, new_name: str) -> bytes:
    return b"--- %b\n+++ %b\n" % (patch_name(old_name), patch_name(new_name))


def _binary_note(old_name: str, new_name: str) -> bytes:
    return b"Binary files %b and %b differ\n" % (quote_name(old_name), quote_name(new_name))
