"""The core under threads, signals, truncated files and memory limits."""

import random
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest

from stella.diff import compare_files, file_delta, hunks, line_delta


def unrelated(seed, lines):
    """Two of these are the quadratic case."""
    text = bytearray(b"\n" * 2 * lines)
    text[::2] = random.Random(seed).randbytes(lines).translate(b"abcdefghijklmnop" * 16)
    return bytes(text)


@pytest.fixture(scope="module")
def slow_pair(tmp_path_factory):
    """Files that take minutes to compare, so that a test passes only by stopping it."""
    paths = [tmp_path_factory.mktemp("slow") / "lines" for _ in range(2)]
    for seed, path in enumerate(paths):
        path.write_bytes(unrelated(seed, 8_000_000))
    return paths


def run_python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)


def test_threads_get_the_same_answers_as_a_single_thread(tmp_path):
    def compare(seed):
        old, new = (b"kept\n" * 120_000 + unrelated(seed + n, 2000) for n in range(2))
        (old_path := tmp_path / f"{seed}.old").write_bytes(old)
        (new_path := tmp_path / f"{seed}.new").write_bytes(new)
        answers = {(file_delta(old_path, new_path), hunks(old, new)) for _ in range(10)}
        return answers, oracle.delta(old[600_000:], new[600_000:])

    with ThreadPoolExecutor(6) as pool:
        for ((delta, _),), expected in pool.map(compare, range(6)):
            assert delta == expected


def test_a_long_search_reports_progress_and_an_error_there_stops_it(slow_pair):
    fractions = []

    def progress(fraction):
        fractions.append(fraction)
        if len(fractions) >= 4 and fraction > 0:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        compare_files(*slow_pair, progress=progress)
    assert fractions == sorted(fractions)
    assert 0 <= fractions[0] <= fractions[-1] < 1
    assert fractions[-1] > 0


@pytest.mark.parametrize(
    "call",
    [
        "stella.file_delta(*paths)",
        "stella.unified_diff(*(open(path, 'rb').read() for path in paths))",
        "stella.file_delta(f'/dev/fd/{os.pipe()[0]}', os.devnull)",
        "os.mkfifo(paths[0] + '.fifo'); stella.file_delta(paths[0] + '.fifo', os.devnull)",
        "stella.file_digest('/dev/zero')",
    ],
    ids=["counts", "patch", "silent pipe", "unopened fifo", "digest"],
)
def test_ctrl_c_stops_a_call(slow_pair, call):
    # A Python thread sends the signal, which it can do only if the call has released the GIL.
    code = f"""
        import os, signal, sys, threading, stella.diff
        paths = sys.argv[1:]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        main = threading.get_ident()
        threading.Timer(0.6, signal.pthread_kill, [main, signal.SIGINT]).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("stopped", *stella.line_delta(b"a", b"b"))
    """
    assert run_python(code, *slow_pair).stdout == "stopped 1 1\n"


@pytest.mark.parametrize("size", [0, 6, (1 << 20) - 6])
def test_a_file_truncated_after_it_was_mapped_is_read_again(tmp_path, size):
    (path := tmp_path / "old").write_bytes(b"x\n" * (1 << 19))
    # The FIFO is opened only after the file is mapped, so the truncation comes after too.
    code = """
        import os, sys, threading, stella
        path, fifo = sys.argv[1], sys.argv[1] + ".fifo"
        os.mkfifo(fifo)
        def truncate():
            with open(fifo, "wb") as pipe:
                os.truncate(path, int(sys.argv[2]))
                pipe.write(b"new\\n")
        threading.Thread(target=truncate).start()
        print(*stella.file_delta(path, fifo))
    """
    done = run_python(code, path, str(size))
    assert (done.returncode, done.stdout) == (0, f"1 {size // 2}\n")


def test_an_unrelated_sigbus_reaches_the_previous_handler(tmp_path):
    (path := tmp_path / "old").write_bytes(b"x\n" * (1 << 19))
    code = """
        import faulthandler, mmap, os, resource, sys, threading, stella
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable()
        path, fifo = sys.argv[1], sys.argv[1] + ".fifo"
        os.mkfifo(fifo)
        def fault():
            with open(fifo, "wb"), open(path, "r+b") as file:
                mapped = mmap.mmap(file.fileno(), 0)
                file.truncate(0)
                mapped[0]
        threading.Thread(target=fault).start()
        stella.file_delta(path, fifo)
    """
    done = run_python(code, path)
    assert done.returncode == -signal.SIGBUS
    assert "Bus error" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_running_out_of_memory_raises_and_the_next_call_works():
    code = """
        import resource, stella.diff
        old, new = b"a\\n" * 20_000_000, b"b\\n" * 20_000_000
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
        for call, sides in [
            (stella.line_delta, (old, new)),
            (stella.unified_diff, (old, new)),
            (stella.file_delta, ("/dev/zero", "/dev/null")),
        ]:
            try:
                call(*sides)
            except MemoryError:
                print(*stella.line_delta(b"a\\nb\\n", b"b\\nc\\n"))
    """
    assert run_python(code).stdout == "1 1\n" * 3


def test_the_core_fits_a_thread_with_a_small_stack():
    old, new = unrelated(1, 20_000), unrelated(2, 20_000)
    before = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            patch = pool.submit(hunks, old, new).result()
    finally:
        threading.stack_size(before)
    assert oracle.apply_hunks(old, patch) == (new, line_delta(old, new))
