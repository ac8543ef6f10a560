"""Large files and bulk changes: whole commands from a cold start, beside the plain tool."""

import compileall
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

import stella

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses GNU sed and time")

STELLA = str(Path(sys.executable).with_name("stella"))
GB, MB = 10**9, 10**6
MAX_MIB = 200
ROUNDS = 3
MAKE_FILES = (
    'for d in {1..200}; do mkdir $d; for f in {1..1000}; do echo "$d $f" > $d/$f; done; done'
)


class Cost(NamedTuple):
    seconds: float
    mib: float
    output: str


def run(root, *argv, warm_bytes=0):
    """GNU time reads the peak, since a child of this process would start at this one's size."""
    # A virtual machine may have given its free memory back, and pay ten times a write to get it.
    with (root.parent / "ballast").open("wb") as ballast:
        ballast.writelines([bytes(MB)] * (warm_bytes // MB))
    os.unlink(ballast.name)
    os.sync()
    peak, started = root.parent / "peak", time.perf_counter()
    done = subprocess.run(["time", "-f%M", "-o", peak, *argv], cwd=root, capture_output=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stderr
    return Cost(seconds, int(peak.read_text()) / 1024, done.stdout.decode())


def median(costs):
    return statistics.median(each.seconds for each in costs)


def row(work, costs, peer, peers):
    ratio = median(costs) / median(peers)
    mib = max(each.mib for each in costs)
    times = {"s": f"{median(costs):.2f}", "peer": peer, "peer s": f"{median(peers):.2f}"}
    return {"work": work, **times, "ratio": round(ratio, 2), "MiB": round(mib)}


@pytest.fixture
def root(tmp_path, monkeypatch):
    compileall.compile_dir(Path(stella.__file__).parent, quiet=1)
    monkeypatch.setenv("STELLA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STELLA_SANDBOX_BACKEND", "seccomp")
    (tmp_path / "root").mkdir()
    yield tmp_path / "root"
    shutil.rmtree(tmp_path)


def write_csv(path, size):
    """Returns how many rows it has. Each starts with its number."""
    chance, count = random.Random(1), 0
    cities = ["Paris", "Oslo", "Lyon", "Rome"]
    tails = [
        f",{chance.choice(cities)},{chance.uniform(0, 999):.2f},{chance.getrandbits(128):032x}\n"
        for _ in range(100_000)
    ]
    with path.open("w") as file:
        while file.tell() < size:
            file.write("".join([f"#{count + n}{tail}" for n, tail in enumerate(tails)]))
            count += len(tails)
    return count


def edit(old, new):
    arguments = {"path": "big.csv", "old_string": old, "new_string": new}
    return STELLA, "call", "edit_file", json.dumps(arguments)


def store_bytes(root):
    return sum(path.stat().st_blocks * 512 for path in (root / ".stella").rglob("*"))


def test_one_line_of_a_gigabyte_costs_no_more_than_sed(root, report):
    middle = write_csv(root / "big.csv", GB) // 2
    seds, edits, undos, appends = [], [], [], []
    for number in range(middle, middle + 2 * ROUNDS, 2):
        seds.append(run(root, "sed", "-i", f"s/^#{number},/#{number}s,/", "big.csv", warm_bytes=GB))
        run(root, STELLA, "exec", "--", "true")
        appends.append(run(root, STELLA, "exec", "--", "sh", "-c", "echo new,row >> big.csv"))
        edits.append(run(root, *edit(f"#{number + 1},", f"#{number + 1}e,"), warm_bytes=GB))
        undos.append(run(root, STELLA, "undo", "--yes", warm_bytes=GB))
        assert ("(+1 -1)" in edits[-1].output, "+1 -1" in undos[-1].output) == (True, True)

    work = {"edit a line": (edits, 1.0), "undo that": (undos, 1.0), "append a line": (appends, 0.5)}
    rows = [(row(name, costs, "sed -i", seds), most) for name, (costs, most) in work.items()]
    for each, _ in rows:
        report("Large files and bulk changes", each)
    assert all(each["ratio"] <= most and each["MiB"] <= MAX_MIB for each, most in rows)


def test_a_hundred_runs_add_little_to_the_store(root, report):
    count, chance = write_csv(root / "big.csv", GB), random.Random(2)
    run(root, STELLA, "exec", "--", "true")
    before = store_bytes(root)
    with stella.Session(root) as session, (root / "big.csv").open() as original:
        wanted = set(chance.sample(range(count), 100))
        lines = [line for number, line in enumerate(original) if number in wanted]
        chance.shuffle(lines)
        for number, line in enumerate(lines):
            new = [f"changed {line}", f"{line}inserted\n", ""][number % 3]
            arguments = {"path": "big.csv", "old_string": line, "new_string": new}
            assert session.call("edit_file", arguments).ok
            session.end_turn()

    grown = store_bytes(root) - before
    runs = json.loads(run(root, STELLA, "--output-format=json", "runs", "--limit=100").output)
    report("The store", {"after 100 runs on 1 GB, MB added": round(grown / MB, 1)})
    assert {each["undo"] for each in runs["runs"]} == {"available"}
    assert grown <= 50 * MB


def test_five_gigabytes_are_edited_and_undone_in_the_same_memory(root, report):
    number = write_csv(root / "big.csv", 5 * GB) * 9 // 10
    (root.parent / "home").mkdir()
    (root.parent / "home/stella.toml").write_text("[ledger]\nmax_saved_mb = 16384\n")
    digest = stella.file_digest(root / "big.csv")

    edited = run(root, *edit(f"#{number},", f"one\ntwo\n#{number}e,"))
    undone = run(root, STELLA, "undo", "--yes")

    for work, cost in ("edit a line of 5 GB, untracked", edited), ("undo that", undone):
        cells = {"work": work, "s": f"{cost.seconds:.2f}", "MiB": round(cost.mib)}
        report("Large files and bulk changes", cells)
    assert ("(+3 -1)" in edited.output, stella.file_digest(root / "big.csv")) == (True, digest)
    assert max(edited.mib, undone.mib) <= MAX_MIB


def make_repository(folder):
    """20,000 files and about 210 MB, most of them small, as in a large project."""
    chance = random.Random(3)
    for number in range(20_000):
        path = folder / f"package{number % 40}/module{number % 2000}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        size = min(int(chance.lognormvariate(8, 1.6)), 4 * MB)
        path.write_text(chance.randbytes(size // 2).hex("\n", 25))
    (folder / ".gitignore").write_text("__pycache__/\n*.py[cod]\n/build\n.env\n*.log\n")
    git = ["git", "-c", "user.name=T", "-c", "user.email=t@example.test", "-c", "gc.auto=0"]
    for arguments in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "all"],
        ["repack", "-ad", "--window=0"],
    ):
        subprocess.run([*git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


def test_the_first_command_in_a_clone_adds_little_more_than_a_copy(root, report, pytestconfig):
    origin = pytestconfig.getoption("repository") or make_repository(root.with_name("origin"))
    copies, added = [], []
    for number in range(ROUNDS):
        run(root, "git", "clone", "-q", origin, clone := root.with_name(f"clone{number}"))
        # Without `.git`, which Stella does not copy either.
        names = [name for name in os.listdir(clone) if name != ".git"]
        root.with_name(f"copy{number}").mkdir()
        copies.append(run(clone, "cp", "-r", *names, f"../copy{number}", warm_bytes=GB))
        first = run(clone, STELLA, "exec", "--", "true", warm_bytes=GB)
        untracked = run(root, STELLA, "--no-track", "exec", "--", "true")
        added.append(first._replace(seconds=first.seconds - untracked.seconds))

    report("Large files and bulk changes", each := row("a first pass", added, "cp -r", copies))
    assert each["ratio"] <= 1.5


def test_making_and_undoing_200_000_files(root, report):
    bares, removals, makes, undos = [], [], [], []
    for number in range(ROUNDS):
        for name in "bare", "tracked":
            root.with_name(f"{name}{number}").mkdir()
        bare, tracked = root.with_name(f"bare{number}"), root.with_name(f"tracked{number}")
        bares.append(run(bare, "bash", "-c", MAKE_FILES, warm_bytes=GB))
        makes.append(run(tracked, STELLA, "exec", "--", "bash", "-c", MAKE_FILES, warm_bytes=GB))
        removals.append(run(root, "rm", "-r", bare))
        undos.append(run(tracked, STELLA, "undo", "--yes"))
        assert os.listdir(tracked) == [".stella"]

    rows = row("make 200,000 files", makes, "bare", bares), row("undo that", undos, "bare", bares)
    for each in *rows, row("undo that", undos, "rm -r", removals):
        report("Large files and bulk changes", each)
    assert all(each["ratio"] <= 2.5 for each in rows)
