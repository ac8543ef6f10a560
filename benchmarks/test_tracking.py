"""What watching a large tree costs, beside a small tree, a shadow repository and `git status`."""

import os
import statistics
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

import stella

FILES, FILES_PER_FOLDER, LARGE_BYTES = 100_000, 50, 10**9
STELLA = Path(sys.executable).with_name("stella")
TITLE = "Tracking, in a tree of 100,000 files and one of 1 GB"


def make_tree(root, files):
    for number in range(files):
        folder = number // FILES_PER_FOLDER
        path = root / f"package{folder // 40}/module{folder}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value_{number} = {number}\n" * 40)
    (root / ".gitignore").write_text("__pycache__/\n*.log\n/build/\n")
    (root / "ignored.log").write_text("")


def git(root, *arguments):
    identity = [
        "-c",
        "user.name=Bench",
        "-c",
        "user.email=bench@example.invalid",
        "-c",
        "gc.auto=0",
    ]
    command = ["git", *identity, "-c", "core.compression=0", *arguments]
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)


def seconds(action, rounds=1):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def exec_true(root, *flags):
    subprocess.run([STELLA, "exec", *flags, "--", "true"], cwd=root, check=True)


def row(what, ours, peer, theirs):
    times = {"ms": f"{ours * 1000:.1f}", "beside": peer, "its ms": f"{theirs * 1000:.1f}"}
    return {"work": what, **times, "ratio": f"{ours / theirs:.3f}"}


@pytest.fixture(scope="module")
def large(tmp_path_factory, report):
    root = tmp_path_factory.mktemp("large").resolve()
    make_tree(root, FILES)
    with (root / "large.bin").open("wb") as file:
        for _ in range(1000):
            file.write(os.urandom(LARGE_BYTES // 1000))
    git(root, "init", "-q")
    added = seconds(lambda: git(root, "add", "-A"))
    git(root, "commit", "-qm", "all")
    first_pass = seconds(lambda: exec_true(root))
    report(TITLE, row("the first pass", first_pass, "git add -A, uncompressed", added))
    kept = sum(path.stat().st_blocks * 512 for path in root.glob(".stella/**/*"))
    watched = sum(path.stat().st_size for path in root.glob("package*/*/*")) + LARGE_BYTES
    report("Disk use", {"watched MB": watched // 10**6, "in .stella, MB": kept // 10**6})
    os.sync()
    return root


def test_a_warm_call_costs_what_it_changed(large, tmp_path, report):
    make_tree(tmp_path, 100)
    git(tmp_path, "init", "-q")
    numbers, path = count(), "package0/module0/file0.py"

    def change(session):
        assert session.call("bash", {"command": f"echo {next(numbers)} >> {path}"}).ok

    def snapshot():
        with (large / path).open("a") as file:
            file.write(f"{next(numbers)}\n")
        git(large, "add", "-A")
        git(large, "write-tree")

    with stella.Session(large) as big, stella.Session(tmp_path) as small:
        # Alternating, so that a busy moment falls on both.
        pairs = [(seconds(lambda: change(big)), seconds(lambda: change(small))) for _ in range(201)]
        assert big.end_turn().shell_changes[0].lines_added == len(pairs)
    in_large, in_small = map(statistics.median, zip(*pairs[1:], strict=True))
    shadow = seconds(snapshot, 7)

    report(TITLE, row("a warm call", in_large, "the same in 100 files", in_small))
    report(TITLE, row("a warm call", in_large, "git add -A, git write-tree", shadow))
    assert in_large / in_small <= 1.5
    assert shadow / in_large >= 20


def test_a_repeated_exec_adds_little_to_git_status(large, report):
    exec_true(large)

    added = seconds(lambda: exec_true(large), 7) - seconds(
        lambda: exec_true(large, "--no-track"), 7
    )
    status = seconds(lambda: git(large, "status"), 7)

    report(TITLE, row("what tracking adds to exec", added, "git status", status))
    assert added / status <= 3
