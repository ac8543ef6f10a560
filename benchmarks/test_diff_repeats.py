"""A million lines of few kinds: whole `stella diff` commands, beside the quadratic case."""

import compileall
import random
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import stella

STELLA = str(Path(sys.executable).with_name("stella"))
LINES = 1_000_000
ROUNDS = 3
MESSAGES = [f"INFO message {number} of the service\n" for number in range(30)]


def sorted_column(rng):
    column = rng.choices([f"value {number}\n" for number in range(200)], k=LINES)
    return column, sorted(column)


def slid_log(rng):
    log = rng.choices(MESSAGES, k=LINES + LINES // 10)
    return log[:LINES], log[-LINES:]


def unrelated_logs(rng):
    return rng.choices(MESSAGES, k=LINES), rng.choices(MESSAGES, k=LINES)


def write_pair(shape, folder):
    paths = folder / "old", folder / "new"
    for path, lines in zip(paths, shape(random.Random(1)), strict=True):
        path.write_text("".join(lines))
    return paths


def diff(*arguments):
    """The command's least user CPU time, over all its threads, and its output."""
    seconds = []
    for _ in range(ROUNDS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        done = subprocess.run([STELLA, "diff", *arguments], capture_output=True, check=False)
        seconds.append(resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before)
        assert done.returncode == 1, done.stderr
    return min(seconds), done.stdout


@pytest.fixture(scope="module")
def quadratic_seconds(tmp_path_factory):
    # As an install does. A checkout may never have been allowed to write its bytecode.
    compileall.compile_dir(Path(stella.__file__).parent, quiet=1)
    return diff("--numstat", *write_pair(unrelated_logs, tmp_path_factory.mktemp("peer")))[0]


# Without the sweep over runs, the sorted column measured 1.6 times the unrelated logs, and without
# seeds the slid log 0.44 times. The limits are under a tenth of the one and half of the other.
# The counts are rapidfuzz's.
@pytest.mark.parametrize(
    ("shape", "changed", "most"), [(sorted_column, 993_039, 0.15), (slid_log, 100_000, 0.2)]
)
def test_repeated_lines_with_some_order_cost_a_fraction_of_the_quadratic_case(
    shape, changed, most, quadratic_seconds, tmp_path, report
):
    old, new = write_pair(shape, tmp_path)
    seconds, counts = diff("--numstat", old, new)
    patch_seconds, patch = diff(old, new)
    row = {"counts": seconds, "patch": patch_seconds, "unrelated logs' counts": quadratic_seconds}
    row["ratio"] = seconds / quadratic_seconds
    cells = {column: f"{value:.2f}" for column, value in row.items()}
    report("A million lines of few kinds, in CPU seconds", {"pair": shape.__name__, **cells})

    assert counts.split()[:2] == [b"%d" % changed] * 2
    assert (patch.count(b"\n+") - 1, patch.count(b"\n-")) == (changed, changed)
    subprocess.run(["patch", "--binary", "-sfF0", old], input=patch, check=True)
    assert old.read_bytes() == new.read_bytes()
    assert row["ratio"] <= most
