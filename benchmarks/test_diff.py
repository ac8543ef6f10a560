"""The diff core and the `stella diff` command beside their peers: exact, and how much faster?"""

import math
import os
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

import stella
from stella.diff import _core, diff_files, is_binary

# Each tool gets about this long on a pair, in as many rounds as fit. Its best round counts.
SECONDS_EACH = 0.4
ROUNDS = range(2, 1001)

# A peer that needs this many times as long as another, and time to start, cannot be the fastest.
HOPELESS_FACTOR, START_SECONDS = 4, 0.5

# A process chooses its kernels as it starts, so each of the slower ones is timed in its own.
TIME_COUNTS = f"""
import sys, timeit, stella
timer = timeit.Timer(lambda: stella.file_delta(*sys.argv[1:]))
taken = []
while len(taken) < {ROUNDS[0]} or sum(taken) < {SECONDS_EACH} and len(taken) < {ROUNDS[-1]}:
    taken.append(timer.timeit(1))
print(min(taken))
"""
KERNEL_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON", "portable": "Portable"}

PEERS_SCRIPT = str(Path(__file__).with_name("diff_peers.py"))
_PEERS = runpy.run_path(PEERS_SCRIPT)
LIBRARIES, EXACT_LIBRARIES = _PEERS["LIBRARIES"], _PEERS["EXACT"]

# The targets are set for each of these sets as a whole. On any other, Stella only has to win.
_REAL = runpy.run_path(str(Path(__file__).with_name("real_pairs.py")))
SETS = {
    "standard": {
        *runpy.run_path(str(Path(__file__).with_name("shapes.py")))["SHAPES"],
        *_REAL["PAIRS"],
    },
    "others": set(_REAL["OTHERS"]),
    "held_out": set(_REAL["HELD_OUT"]),
}

STELLA = [str(Path(sys.executable).with_name("stella")), "diff"]
GIT = ["git", "diff", "--no-index", "--no-ext-diff", "--no-color", "--text", "--minimal"]
GNU = ["diff", "--text", "--minimal"]


def output_of(command, pair):
    done = subprocess.run([*command, pair.old, pair.new], stdout=subprocess.PIPE, check=False)
    assert done.returncode in (0, 1)
    return done.stdout


COUNT_COMMANDS = {
    "git": [*GIT, "--numstat", "--ignore-cr-at-eol"],
    "gnu": [*GNU, "--strip-trailing-cr"],
}
COUNT_PEERS = [*COUNT_COMMANDS, *EXACT_LIBRARIES]
PATCH_COMMANDS = {"git": GIT, "gnu": [*GNU, "--unified"]}
COUNTS_IN_OUTPUT = {
    # For a binary file, git gives a dash in place of each count.
    "git": lambda output: tuple(map(int, output.replace(b"-", b"-1").split()[:2])) or (0, 0),
    "gnu": lambda output: (output.count(b"\n> "), output.count(b"\n< ")),
}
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


@cache
def ends_within(argv, seconds):
    try:
        subprocess.run(argv, stdout=subprocess.DEVNULL, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return False
    return True


def peer_versions():
    versions = (subprocess.check_output([each[0], "--version"], text=True) for each in (GIT, GNU))
    return " and ".join(version.partition("\n")[0] for version in versions)


class Race:
    """Every tool's best time on each pair."""

    def __init__(self, name, timeout):
        self.name, self.timeout = name, timeout
        self.seconds = defaultdict(dict)
        self.stopped_at = {}
        self.wrong = set()

    def ends_in_time(self, pair, tool, command, rivals=()):
        """`rivals` are the exact peers. Those that have been timed may shorten the wait."""
        best = self.peer_seconds(pair.name, self.seconds[pair.name].keys() & set(rivals))
        limit = min(self.timeout, START_SECONDS + HOPELESS_FACTOR * best)
        if ends_within((*command, pair.old, pair.new), limit):
            return True
        self.seconds[pair.name][tool], self.stopped_at[pair.name, tool] = math.inf, limit
        return False

    def time(self, benchmark, pair, tool, call):
        start = time.perf_counter()
        call()
        first = time.perf_counter() - start
        rounds = max(ROUNDS[0], min(ROUNDS[-1], int(SECONDS_EACH / first)))
        benchmark.group = f"{self.name}: {pair.name}"
        result = benchmark.pedantic(call, rounds=rounds - 1)
        self.seconds[pair.name][tool] = min(first, benchmark.stats["min"])
        return result

    def cell(self, name, tool):
        seconds = self.seconds[name][tool]
        if seconds == math.inf:
            return f">{self.stopped_at[name, tool] * 1000:.0f}"
        return f"{seconds * 1000:.3f}{' wrong' * ((name, tool) in self.wrong)}"

    def peer_seconds(self, name, peers):
        """The fastest exact peer. One that was stopped is taken to have finished just then."""
        right = [self.seconds[name][peer] for peer in peers if (name, peer) not in self.wrong]
        return min([self.timeout, *right])

    def summarise(self, report, title, ours, peers, shown=()):
        """Print the table, and return each of our tools' ratios. `shown` do not count in them."""
        ratios = defaultdict(list)
        for name, seconds in self.seconds.items():
            if not seconds.keys() >= {*ours, *peers}:
                continue
            row = {"pair": name, **{tool: self.cell(name, tool) for tool in (*ours, *peers)}}
            row |= {tool: self.cell(name, tool) for tool in shown if tool in seconds}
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

    def target(self, otherwise=1, **by_set):
        for name, target in by_set.items():
            if self.seconds.keys() == SETS[name] and _core.KERNELS[0] != "portable":
                return target
        return otherwise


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


@pytest.mark.parametrize("tool", ["stella", *COUNT_COMMANDS, *LIBRARIES])
def test_time_to_counts(benchmark, counts, pair, tool):
    if tool == "stella":
        found = counts.time(benchmark, pair, tool, lambda: stella.file_delta(pair.old, pair.new))
        assert found == true_counts(pair)
        return
    command = COUNT_COMMANDS.get(tool, [sys.executable, PEERS_SCRIPT, tool])
    if not counts.ends_in_time(pair, tool, command, COUNT_PEERS if tool in COUNT_PEERS else ()):
        pytest.skip("the peer ran out of time")
    if tool in LIBRARIES:
        found = counts.time(benchmark, pair, tool, lambda: LIBRARIES[tool](pair.old, pair.new))
    else:
        output = counts.time(benchmark, pair, tool, lambda: output_of(command, pair))
        found = COUNTS_IN_OUTPUT[tool](output)
    if found != true_counts(pair):
        counts.wrong.add((pair.name, tool))


@pytest.mark.parametrize("kernel", _core.KERNELS[1:])
def test_time_on_slower_kernels(counts, pair, kernel):
    command = [sys.executable, "-c", TIME_COUNTS, pair.old, pair.new]
    output = subprocess.check_output(command, env={**os.environ, "STELLA_SIMD": kernel})
    counts.seconds[pair.name][kernel] = float(output)


def test_counts_come_faster_than_from_any_exact_peer(counts, report):
    title = f"Two files to counts, in ms ({_core.KERNELS[0]} kernels)"
    ratios = counts.summarise(report, title, ["stella"], COUNT_PEERS, ["imarapy"])
    assert geometric_mean(ratios["stella"]) >= counts.target(standard=20, others=22, held_out=22)
    assert min(ratios["stella"]) >= counts.target(standard=4)


@pytest.mark.parametrize("tool", [*STELLA_PATCHES, *PATCH_COMMANDS])
def test_time_to_patch(benchmark, patches, pair, tool):
    if tool in STELLA_PATCHES:
        patches.time(benchmark, pair, tool, lambda: STELLA_PATCHES[tool](pair))
    elif patches.ends_in_time(pair, tool, PATCH_COMMANDS[tool], PATCH_COMMANDS):
        patches.time(benchmark, pair, tool, lambda: output_of(PATCH_COMMANDS[tool], pair))
    else:
        pytest.skip("the peer ran out of time")


def test_patches_come_faster_than_from_either_command(patches, report):
    title = f"Two files to a patch, in ms ({_core.KERNELS[0]} kernels)"
    ratios = patches.summarise(report, title, list(STELLA_PATCHES), list(PATCH_COMMANDS))
    assert min(map(geometric_mean, ratios.values())) >= patches.target(standard=3)


def test_print_the_table_of_the_docs(counts, patches, report):
    kernels = [KERNEL_NAMES[kernel] for kernel in _core.KERNELS]
    columns = [(counts, tool, COUNT_PEERS) for tool in ("stella", *_core.KERNELS[1:])]
    columns.append((patches, "unified_diff", PATCH_COMMANDS))

    def figure(value):
        return f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}"

    rows, ratios = [], []
    for name in counts.seconds:
        if not all(race.seconds[name].keys() >= {tool, *peers} for race, tool, peers in columns):
            pytest.skip("not every tool was timed")
        rows.append([f"`{name}`", figure(counts.seconds[name]["stella"] * 1000)])
        ratios.append([])
        for race, tool, peers in columns:
            best = race.peer_seconds(name, peers)
            ratios[-1].append(best / race.seconds[name][tool])
            rows[-1].append(">" * (best == race.timeout) + figure(ratios[-1][-1]))
    if not rows:
        pytest.skip("no pair was timed")
    first, *rest = (figure(geometric_mean(column)) for column in zip(*ratios, strict=True))
    heading = f"| Pair | Counts with {kernels[0]}, ms | {' | '.join(kernels)} | Patch |"
    for cells in [*rows, ["**Geometric mean**", "", f"**{first}**", *rest]]:
        report(f"For the docs, beside {peer_versions()}", {heading: f"| {' | '.join(cells)} |"})


WHOLE_COMMANDS = {
    "diff": {"stella": STELLA, **PATCH_COMMANDS},
    "numstat": {"stella": [*STELLA, "--numstat"], **COUNT_COMMANDS},
}


@pytest.fixture(scope="module")
def processes(pytestconfig):
    return {form: Race(form, pytestconfig.getoption("peer_timeout")) for form in WHOLE_COMMANDS}


def process_seconds(argv):
    """From its start to its exit, with no shell and its output discarded, as in `hyperfine -N`."""
    program, environment = shutil.which(argv[0]), dict(os.environb)
    to_null = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(program, argv, environment, file_actions=to_null), 0)
    seconds = time.perf_counter() - start
    assert os.waitstatus_to_exitcode(status) in (0, 1)
    return seconds


@pytest.mark.parametrize("form", WHOLE_COMMANDS)
def test_time_of_whole_processes(processes, pair, form):
    race, commands = processes[form], WHOLE_COMMANDS[form]
    output = output_of(commands["stella"], pair)
    if form == "numstat":
        assert tuple(map(int, output.split()[:2])) == true_counts(pair)
    else:
        assert output == diff_files(pair.old, pair.new)

    times = {tool: [] for tool, argv in commands.items() if race.ends_in_time(pair, tool, argv)}
    # By turns, and a tool drops out once it has had its time.
    for turn in range(ROUNDS[-1]):
        for tool, taken in times.items():
            if turn < ROUNDS[0] or sum(taken) < SECONDS_EACH:
                taken.append(process_seconds([*commands[tool], pair.old, pair.new]))
    race.seconds[pair.name] |= {tool: min(taken) for tool, taken in times.items()}


@pytest.mark.parametrize(("form", "target"), [("diff", 12), ("numstat", 20)])
def test_whole_processes_beat_git_and_gnu_diff(processes, report, form, target):
    race, title = processes[form], f"Whole processes, {form}, in ms, beside {peer_versions()}"
    ratios = race.summarise(report, title, ["stella"], ["git", "gnu"])["stella"]
    assert geometric_mean(ratios) >= race.target(standard=target)
    assert min(ratios) >= 1
