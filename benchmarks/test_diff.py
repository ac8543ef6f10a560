"""The diff core beside its peers: is it exact, and how much faster?"""

import math
import runpy
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import oracle
import pytest
from rapidfuzz.distance import LCSseq

import stella
from stella.diff import _core, diff_files, is_binary

# Each tool gets about this long on a pair, in as many rounds as fit. Its best round counts.
SECONDS_EACH = 0.4
ROUNDS = range(2, 1001)

# The targets are set for these pairs together. On any others, Stella only has to win.
STANDARD_PAIRS = {
    *runpy.run_path(str(Path(__file__).with_name("shapes.py")))["SHAPES"],
    *runpy.run_path(str(Path(__file__).with_name("real_pairs.py")))["PAIRS"],
}

GIT = ["git", "diff", "--no-index", "--no-ext-diff", "--no-color", "--text", "--minimal"]
GNU = ["diff", "--text", "--minimal"]


def output_of(command, pair):
    done = subprocess.run([*command, pair.old, pair.new], stdout=subprocess.PIPE, check=False)
    assert done.returncode in (0, 1)
    return done.stdout


def rapidfuzz_counts(pair):
    # The quickest way to use it: it hashes the lines itself.
    old, new = pair.old.read_bytes().splitlines(), pair.new.read_bytes().splitlines()
    common = LCSseq.similarity(old, new)
    return len(new) - common, len(old) - common


COUNT_COMMANDS = {
    "git": [*GIT, "--numstat", "--ignore-cr-at-eol"],
    "gnu": [*GNU, "--strip-trailing-cr"],
}
PATCH_COMMANDS = {"git": GIT, "gnu": [*GNU, "--unified"]}
COUNTS_IN_OUTPUT = {
    # For a binary file, git gives a dash in place of each count.
    "git": lambda output: tuple(map(int, output.replace(b"-", b"-1").split()[:2])) or (0, 0),
    "gnu": lambda output: (output.count(b"\n> "), output.count(b"\n< ")),
}
RAPIDFUZZ_ALONE = [
    sys.executable,
    "-c",
    "import sys; from rapidfuzz.distance import LCSseq;"
    "LCSseq.similarity(*(open(path, 'rb').read().splitlines() for path in sys.argv[1:]))",
]
STELLA_PATCHES = {
    "diff_files": lambda pair: diff_files(pair.old, pair.new),
    "unified_diff": lambda pair: stella.unified_diff(pair.old.read_bytes(), pair.new.read_bytes()),
}


def checked_delta(pair, claimed, split):
    """The oracle's counts. It searches only for answers as good as the claim, to save minutes."""
    old, new = split(pair.old.read_bytes()), split(pair.new.read_bytes())
    common = oracle.rapidfuzz_length(old, new, at_least=len(new) - claimed[0])
    return len(new) - common, len(old) - common


@cache
def true_counts(pair):
    return checked_delta(pair, stella.file_delta(pair.old, pair.new), oracle.lines)


class Race:
    """Every tool's best time on each pair."""

    def __init__(self, name, timeout):
        self.name, self.timeout = name, timeout
        self.seconds = defaultdict(dict)
        self.wrong = set()

    def ends_in_time(self, pair, tool, command):
        try:
            command = [*command, pair.old, pair.new]
            subprocess.run(command, stdout=subprocess.DEVNULL, timeout=self.timeout, check=False)
        except subprocess.TimeoutExpired:
            self.seconds[pair.name][tool] = math.inf
            return False
        return True

    def time(self, benchmark, pair, tool, call):
        start = time.perf_counter()
        call()
        fitting = int(SECONDS_EACH / (time.perf_counter() - start))
        benchmark.group = f"{self.name}: {pair.name}"
        result = benchmark.pedantic(call, rounds=max(ROUNDS[0], min(ROUNDS[-1], fitting)))
        self.seconds[pair.name][tool] = benchmark.stats["min"]
        return result

    def cell(self, name, tool):
        seconds = self.seconds[name][tool]
        if seconds == math.inf:
            return f">{self.timeout * 1000:.0f}"
        return f"{seconds * 1000:.3f}{' wrong' * ((name, tool) in self.wrong)}"

    def peer_seconds(self, name, peers):
        """The fastest exact peer. One that was stopped is taken to have finished just then."""
        right = [self.seconds[name][peer] for peer in peers if (name, peer) not in self.wrong]
        return min([self.timeout, *right])

    def summarise(self, report, title, ours, peers):
        """Print the table, and return each of our tools' ratios."""
        ratios = defaultdict(list)
        for name, seconds in self.seconds.items():
            if not seconds.keys() >= {*ours, *peers}:
                continue
            row = {"pair": name, **{tool: self.cell(name, tool) for tool in (*ours, *peers)}}
            best = self.peer_seconds(name, peers)
            for tool in ours:
                ratios[tool].append(best / seconds[tool])
                row[f"{tool} ratio"] = f"{'>' * (best == self.timeout)}{ratios[tool][-1]:.1f}"
            report(title, row)
        if not ratios:
            pytest.skip("no pair was timed with every tool")
        for label, sum_up in [("lowest", min), ("geometric mean", geometric_mean)]:
            cells = {f"{tool} ratio": f"{sum_up(ratios[tool]):.1f}" for tool in ours}
            report(title, {"pair": label, **cells})
        return ratios

    def has_targets(self):
        return self.seconds.keys() == STANDARD_PAIRS and _core.KERNELS[0] != "portable"


@pytest.fixture(scope="module")
def counts(pytestconfig):
    return Race("counts", pytestconfig.getoption("peer_timeout"))


@pytest.fixture(scope="module")
def patches(pytestconfig):
    return Race("patches", pytestconfig.getoption("peer_timeout"))


def test_counts_equal_the_oracles_on_every_kernel(pair):
    old, new = pair.old.read_bytes(), pair.new.read_bytes()
    assert stella.file_delta(pair.old, pair.new) == true_counts(pair)
    for kernel in _core.KERNELS:
        assert _core.forced(old, new, kernel=kernel, search="any")[0] == true_counts(pair)


def test_the_patch_is_minimal_and_applies(pair, tmp_path):
    old, new = pair.old.read_bytes(), pair.new.read_bytes()
    if old == new or is_binary(old) or is_binary(new):
        pytest.skip("equal or binary files have no patch to apply")
    patch = stella.unified_diff(old, new, old_name="a/file", new_name="b/file")
    for command in (["git", "apply", "--whitespace=nowarn"], ["patch", "--binary", "-sfF0", "-p1"]):
        shutil.copyfile(pair.old, tmp_path / "file")
        subprocess.run(command, input=patch, cwd=tmp_path, check=True)
        assert (tmp_path / "file").read_bytes() == new
    (tmp_path / "file").unlink()

    changed = patch.count(b"\n+") - 1, patch.count(b"\n-")
    if b"\r" in old + new or old.endswith(b"\n") != new.endswith(b"\n"):
        assert changed == checked_delta(pair, changed, oracle.ended_lines)
    else:
        assert changed == true_counts(pair)


@pytest.mark.parametrize("tool", ["stella", *COUNT_COMMANDS, "rapidfuzz"])
def test_time_to_counts(benchmark, counts, pair, tool):
    if tool == "stella":
        found = counts.time(benchmark, pair, tool, lambda: stella.file_delta(pair.old, pair.new))
        assert found == true_counts(pair)
        return
    command = COUNT_COMMANDS.get(tool, RAPIDFUZZ_ALONE)
    if not counts.ends_in_time(pair, tool, command):
        pytest.skip("the peer ran out of time")
    if tool == "rapidfuzz":
        found = counts.time(benchmark, pair, tool, lambda: rapidfuzz_counts(pair))
    else:
        output = counts.time(benchmark, pair, tool, lambda: output_of(command, pair))
        found = COUNTS_IN_OUTPUT[tool](output)
    if found != true_counts(pair):
        counts.wrong.add((pair.name, tool))


def test_counts_come_faster_than_from_any_exact_peer(counts, report):
    title = f"Two files to counts, in ms ({_core.KERNELS[0]} kernels)"
    ratios = counts.summarise(report, title, ["stella"], [*COUNT_COMMANDS, "rapidfuzz"])
    mean, lowest = (20, 4) if counts.has_targets() else (1, 1)
    assert geometric_mean(ratios["stella"]) >= mean
    assert min(ratios["stella"]) >= lowest


@pytest.mark.parametrize("tool", [*STELLA_PATCHES, *PATCH_COMMANDS])
def test_time_to_patch(benchmark, patches, pair, tool):
    if tool in STELLA_PATCHES:
        patches.time(benchmark, pair, tool, lambda: STELLA_PATCHES[tool](pair))
    elif patches.ends_in_time(pair, tool, PATCH_COMMANDS[tool]):
        patches.time(benchmark, pair, tool, lambda: output_of(PATCH_COMMANDS[tool], pair))
    else:
        pytest.skip("the peer ran out of time")


def test_patches_come_faster_than_from_either_command(patches, report):
    title = f"Two files to a patch, in ms ({_core.KERNELS[0]} kernels)"
    ratios = patches.summarise(report, title, list(STELLA_PATCHES), list(PATCH_COMMANDS))
    assert min(map(geometric_mean, ratios.values())) >= (3 if patches.has_targets() else 1)
