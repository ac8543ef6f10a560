"""Comparing and digesting files, pipes and devices, and the errors for paths that fail."""

import hashlib
import os
import random
import subprocess
import sys
import threading

import pytest

from stella.core import limits
from stella.core.errors import LimitError
from stella.diff import compare_files, count_lines, digest, file_delta, file_digest


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.fixture
def fifo(tmp_path):
    """A named pipe that a thread fills."""
    threads = []

    def make(data):
        os.mkfifo(path := tmp_path / f"fifo{len(threads)}")
        threads.append(threading.Thread(target=path.write_bytes, args=[data], daemon=True))
        threads[-1].start()
        return path

    yield make
    for thread in threads:
        thread.join(10)


@pytest.mark.parametrize("size", [0, 4096, 65536, (2 << 20) - 2, 2 << 20])
def test_files_and_pipes_are_read_to_the_last_byte(write, fifo, size):
    data = b"x\n" * (size // 2)
    old = write("old", data)
    assert compare_files(old, write("same", data)) == ((0, 0), True)
    assert compare_files(old, write("more", data + b"y")) == ((1, 0), False)
    assert compare_files(fifo(data), old) == ((0, 0), True)
    assert compare_files(fifo(b"y\n" + data), fifo(data + b"z")) == ((1, 1), False)


def test_files_of_one_size_that_differ_only_in_endings_are_not_the_same_bytes(write):
    assert compare_files(write("a", b"1\r\n2\n"), write("b", b"1\n2\r\n")) == ((0, 0), False)


def test_a_pipe_named_twice_equals_itself(fifo):
    path = fifo(b"a\n")
    assert compare_files(path, path) == ((0, 0), True)


def test_standard_input_can_be_a_side(write):
    code = "import sys, stella; print(*stella.file_delta('/dev/stdin', sys.argv[1]))"
    command = [sys.executable, "-c", code, write("new", b"a\nc\nd\n")]
    assert subprocess.check_output(command, input=b"a\nb\n") == b"2 1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_file_that_reports_no_size_is_still_read():
    with open("/proc/filesystems", "rb") as file:
        lines = count_lines(file.read())
    assert file_delta(os.devnull, "/proc/filesystems") == (lines, 0) != (0, 0)


def test_a_name_that_is_not_a_file_raises_as_open_does(write, tmp_path):
    good = write("good", b"")
    with pytest.raises(FileNotFoundError) as raised:
        file_delta(good, tmp_path / "missing")
    assert raised.value.filename == str(tmp_path / "missing")
    with pytest.raises(IsADirectoryError) as raised:
        file_delta(tmp_path, good)
    assert raised.value.filename == str(tmp_path)
    with pytest.raises(ValueError, match="null"):
        file_delta(f"{good}\0more", good)


def test_no_descriptor_is_left_open(write, tmp_path):
    small, large = write("small", b"a"), write("large", b"a\n" * (1 << 20))
    before = os.listdir("/dev/fd")
    file_delta(small, large)
    with pytest.raises(IsADirectoryError):
        file_delta(large, tmp_path)
    assert os.listdir("/dev/fd") == before


def test_a_file_over_the_limit_is_refused_by_name(write):
    os.truncate(huge := write("huge", b""), limits.MAX_DIFF_BYTES + 1)
    with pytest.raises(LimitError, match="huge is over the 2 GiB limit"):
        file_delta(os.devnull, huge)


def test_an_endless_stream_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DIFF_BYTES", 1 << 20)
    with pytest.raises(LimitError, match="/dev/zero"):
        file_delta("/dev/zero", os.devnull)


@pytest.mark.parametrize("size", [0, 1, 256 << 10, (32 << 20) + 1])
def test_digests_are_sha256(write, size):
    data = (random.Random(size).randbytes(1009) * (size // 1009 + 1))[:size]
    expected = hashlib.sha256(data).hexdigest()
    assert digest(data) == digest(bytearray(data)) == file_digest(write("file", data)) == expected
