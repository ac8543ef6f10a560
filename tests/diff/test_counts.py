"""What a line is, and what the counting functions accept."""

import mmap
import os
import subprocess
import sys
from array import array

import pytest

import stella
from stella.core import limits
from stella.core.errors import LimitError
from stella.diff import _core, count_lines, is_binary, line_delta


@pytest.mark.parametrize(
    ("text", "count"),
    [(b"", 0), (b"\n", 1), (b"a", 1), (b"a\n", 1), (b"a\n\n", 2), (b"a\rb\r", 1), (b"a\r\nb", 2)],
)
def test_only_a_newline_ends_a_line(text, count):
    assert count_lines(text) == count
    assert line_delta(b"", text) == (count, 0)
    assert line_delta(text, b"") == (0, count)


@pytest.mark.parametrize(
    ("old", "new", "delta"),
    [
        (b"a\nb\n", b"a\r\nb\r\n", (0, 0)),
        (b"a\nb\n", b"a\nb", (0, 0)),
        (b"a\r", b"a\r\n", (1, 1)),
        (b"a\r", b"a\r\r\n", (0, 0)),
        (b"a\r\n", b"a\r\r\n", (1, 1)),
        (b"a\nb\nc\n", b"b\nc\na\n", (1, 1)),
        (b"\xef\xbb\xbfa\n", b"a\n", (1, 1)),
        (b"a\0\n", b"a\n", (1, 1)),
    ],
)
def test_endings_do_not_count_and_everything_else_does(old, new, delta):
    assert stella.line_delta(old, new) == stella.line_delta(new, old) == delta


def test_any_string_or_contiguous_buffer_is_accepted():
    assert line_delta("é\n\ud800\n", "é\n\ud801\n") == (1, 1)
    assert line_delta("é\n", "é\n".encode()) == (0, 0)
    assert line_delta(bytearray(b"a\n"), memoryview(b"xa\nb\n")[1:]) == (1, 0)
    assert line_delta(array("H", b"a\n"), bytearray()) == (0, 1)


def test_a_buffer_is_released_even_after_an_error():
    buffer = bytearray(b"a\n")
    with pytest.raises(TypeError):
        line_delta(buffer, None)
    buffer += b"still free to grow"


def test_a_common_prefix_or_suffix_may_be_longer_than_one_chunk():
    common = b"0123456789abcde\n" * 600_000
    assert line_delta(common + b"a\n" + common, common + b"b\nc\n" + common) == (2, 1)
    assert line_delta(b"a\n" + common + b"b", common.replace(b"\n", b"\r\n") + b"c") == (1, 2)


def test_a_buffer_over_the_limit_is_refused_by_name():
    with (
        mmap.mmap(-1, limits.MAX_DIFF_BYTES + 1) as huge,
        pytest.raises(LimitError, match="the new text is over the 2 GiB limit"),
    ):
        line_delta(b"", huge)


def test_only_an_early_nul_makes_content_binary():
    assert is_binary(b"x" * 7999 + b"\0")
    assert not is_binary(b"x" * 8000 + b"\0")
    assert not is_binary(b"")


@pytest.mark.parametrize("kernel", _core.KERNELS)
def test_stella_simd_chooses_the_kernel(kernel):
    chosen = subprocess.check_output(
        [sys.executable, "-c", "from stella.diff import _core; print(_core.KERNELS[0])"],
        env={**os.environ, "STELLA_SIMD": kernel},
        text=True,
    )
    assert chosen == f"{kernel}\n"
