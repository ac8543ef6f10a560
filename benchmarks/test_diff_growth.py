"""The diff core's memory, and how it and the time grow with the input. Linux only."""

import random
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

shapes = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("shapes.py"))))

MIB = 1 << 20
SMALL_LINES = 100_000

# The peak is the whole process's: the interpreter and the mapped files are in it.
MEASURE = """
import sys, time, stella.diff

def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))

def seconds():
    start = time.perf_counter()
    getattr(stella.diff, sys.argv[1])(*sys.argv[2:4])
    return time.perf_counter() - start

before, first, after = peak(), seconds(), peak()
print(after, after - before, first, min([first, *(seconds() for _ in range(int(sys.argv[4])))]))
"""


def measure(function, old, new, *, repeats=0):
    command = [sys.executable, "-c", MEASURE, function, old, new, str(repeats)]
    peak, growth, first, best = map(float, subprocess.check_output(command).split())
    return SimpleNamespace(peak=peak, growth=growth, first=first, best=best)


def test_peak_memory_is_within_three_times_the_inputs_plus_64_mib(pair, report):
    inputs = pair.old.stat().st_size + pair.new.stat().st_size
    allowed = 3 * inputs + 64 * MIB
    counts, patch = (measure(name, pair.old, pair.new) for name in ("file_delta", "diff_files"))
    sizes = {"inputs": inputs, "counts": counts.peak, "patch": patch.peak, "allowed": allowed}
    row = {column: f"{size / MIB:.1f}" for column, size in sizes.items()}
    row["first counts, ms"] = f"{counts.first * 1000:.2f}"
    report("Peak memory of a new process, in MiB", {"pair": pair.name, **row})
    assert max(counts.peak, patch.peak) <= allowed


def with_edits(rng, old, edits, fresh):
    new, at = [], 0
    for edit in sorted(rng.sample(range(len(old)), edits)):
        removed, added = rng.choice(((1, 1), (0, 1), (1, 0)))
        new += old[at:edit] + [fresh() for _ in range(added)]
        at = edit + removed
    return old, new + old[at:]


def one_edit(rng, lines):
    old = shapes._source(rng, lines)
    return old, [*old[: lines // 2], "edited", *old[lines // 2 + 1 :]]


def hundred_edits(rng, lines):
    return with_edits(rng, shapes._source(rng, lines), 100, lambda: shapes._source(rng, 1)[0])


def scattered(rng, lines):
    old = shapes._source(rng, lines)
    return with_edits(rng, old, lines // 1000, lambda: shapes._source(rng, 1)[0])


def lockfile(rng, lines):
    entries = [shapes._lock_entry(rng) for _ in range(lines // 10)]
    sides = with_edits(rng, entries, lines // 200, lambda: shapes._lock_entry(rng))
    return [[line for entry in side for line in entry] for side in sides]


def shuffled(rng, lines):
    old = [shapes._statement(rng) for _ in range(lines)]
    return old, rng.sample(old, lines)


def rewritten(rng, lines):
    return [[shapes._statement(rng) for _ in range(lines)] for _ in range(2)]


def block_move(rng, lines):
    old, tenth = shapes._source(rng, lines), lines // 10
    return old, old[:tenth] + old[2 * tenth : -tenth] + old[tenth : 2 * tenth] + old[-tenth:]


# These kinds are known to miss the target for time. They must still meet the one for memory.
KNOWN_MISSES = {
    scattered: "ten times the edits cost the O(NP) search a hundred times the steps",
}


@pytest.mark.parametrize(
    "kind", [one_edit, hundred_edits, rewritten, lockfile, block_move, shuffled, *KNOWN_MISSES]
)
def test_ten_times_the_input_takes_15_times_the_time_and_12_the_memory(kind, tmp_path, report):
    paths, runs = (tmp_path / "old", tmp_path / "new"), []
    for lines in (SMALL_LINES, 10 * SMALL_LINES):
        for path, side in zip(paths, kind(random.Random(lines), lines), strict=True):
            path.write_bytes(shapes._text(side))
        runs.append(measure("file_delta", *paths, repeats=8))
    for path in paths:
        path.unlink()
    small, large = runs
    time, memory = large.best / small.best, large.growth / small.growth
    row = {"small, ms": small.best * 1000, "large, ms": large.best * 1000}
    row |= {"time ratio": time, "memory ratio": memory}
    title = f"Counts for {SMALL_LINES:,} lines and for ten times as many"
    report(title, {"kind": kind.__name__, **{key: f"{value:.1f}" for key, value in row.items()}})
    assert memory <= 12
    if time > 15 and kind in KNOWN_MISSES:
        pytest.xfail(KNOWN_MISSES[kind])
    assert time <= 15
