"""Start-up: whole commands, beside an interpreter that only imports click."""

import compileall
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest

import stella

ROUNDS = 60
STELLA = str(Path(sys.executable).with_name("stella"))
PEER = [sys.executable, "-c", "import click"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    # As an install does. A checkout may never have been allowed to write its bytecode.
    compileall.compile_dir(Path(stella.__file__).parent, quiet=1)
    monkeypatch.setenv("STELLA_HOME", str(tmp_path / "home"))
    root = tmp_path / "project"
    subprocess.run(["git", "init", "-q", root], check=True)
    lines = [f"line {number}\n" for number in range(200)]
    (root / "old").write_text("".join(lines))
    (root / "new").write_text("".join([*lines[:50], "changed\n", *lines[52:]]))
    return root


def seconds(argv, folder, exit_code):
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, stdout=subprocess.DEVNULL)
    taken = time.perf_counter() - start
    assert done.returncode == exit_code
    return taken


@pytest.mark.parametrize(
    ("arguments", "exit_code", "most"),
    [("--help", 0, 1.5), ("diff old new", 1, 1.5), ("exec -- true", 0, 2.5)],
)
def test_a_command_starts_nearly_as_fast_as_click(project, report, arguments, exit_code, most):
    argv = [STELLA, *arguments.split()]
    first = seconds(argv, project, exit_code)
    rounds = [(seconds(PEER, project, 0), seconds(argv, project, exit_code)) for _ in range(ROUNDS)]

    peer, ours = map(median, zip(*rounds, strict=True))
    row = {
        "command": f"stella {arguments}",
        "first ms": f"{first * 1000:.1f}",
        "median ms": f"{ours * 1000:.1f}",
        "import click ms": f"{peer * 1000:.1f}",
        "ratio": f"{ours / peer:.2f}",
    }
    report("Start-up", row)
    assert ours / peer <= most
