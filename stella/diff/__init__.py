"""Exact line counts, minimal patches and digests."""

from stella.diff._core import digest, file_digest
from stella.diff.counts import LineDelta, compare_files, count_lines, file_delta, line_delta
from stella.diff.patches import diff_files, hunks, is_binary, patch_name, quote_name, unified_diff

__all__ = [
    "LineDelta",
    "compare_files",
    "count_lines",
    "diff_files",
    "digest",
    "file_delta",
    "file_digest",
    "hunks",
    "is_binary",
    "line_delta",
    "patch_name",
    "quote_name",
    "unified_diff",
]
