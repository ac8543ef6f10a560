"""What a sandboxed launch costs, as a multiple of a bare spawn and beside the usual wrappers."""

import compileall
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import pytest

import stella
from stella.core.settings import SandboxSettings
from stella.sandbox import Command, Sandbox
from stella.sandbox.policy import BEST_FIRST
from stella.sandbox.probe import probe

SCRIPT = "#!/bin/sh\necho hello\n"
BARE = "subprocess.run"
# Contenders take turns in blocks, so that a noisy moment falls on all of them alike.
BLOCKS, LAUNCHES_EACH = 8, 12
# A model takes far longer than this between calls.
PAUSES = {"paced, 20 ms apart": 0.02, "back to back": 0}
START_UPS = 25


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A repository with settings, so that there are control files to protect and to check."""
    monkeypatch.setenv("STELLA_HOME", str(tmp_path / "scope"))
    folder = tmp_path / "workspace"
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / ".stella/tools").mkdir(parents=True)
    (folder / "stella.toml").touch()
    (folder / "tool.sh").write_text(SCRIPT)
    return folder


def wrappers(workspace):
    isolated = ["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    known = {
        "unshare -rn": ["unshare", "-rn", "--"],
        "bubblewrap": ["bwrap", *isolated, "--proc", "/proc", "--bind", workspace, workspace],
    }
    for name, (program, *options) in known.items():
        prefix = [shutil.which(program), *options]
        if prefix[0] and subprocess.run([*prefix, "true"], check=False).returncode == 0:
            yield name, prefix


def launch_once(command):
    with closing(Sandbox(command.cwd, SandboxSettings())) as sandbox:
        return sandbox.run(command, confined=True, is_last=True)


def contenders(workspace, stack):
    argv = ("/bin/sh", "tool.sh")
    spawn = partial(subprocess.run, cwd=workspace, capture_output=True, check=True)
    found = {BARE: partial(spawn, argv)}
    for backend in BEST_FIRST:
        if not probe(backend).why_not:
            sandbox = Sandbox(workspace, SandboxSettings(backend=backend))
            stack.enter_context(closing(sandbox))
            found[f"Sandbox.run, {backend}"] = partial(
                sandbox.run, Command(argv, workspace), confined=True
            )
    found["run_sandboxed"] = partial(stella.run_sandboxed, argv, cwd=workspace)
    found["first launch, unprepared"] = partial(launch_once, Command(argv, workspace))
    return found | {name: partial(spawn, [*prefix, *argv]) for name, prefix in wrappers(workspace)}


def seconds_taken(launch):
    started = time.perf_counter()
    launch()
    return time.perf_counter() - started


@pytest.mark.parametrize("pace", PAUSES)
def test_launch_beside_a_bare_spawn(workspace, report, pace):
    with ExitStack() as stack:
        launches = contenders(workspace, stack)
        times = {name: [] for name in launches}
        for _ in range(BLOCKS):
            for name, launch in launches.items():
                # Untimed, and after the kernel has cleared up behind the last contender.
                time.sleep(0.05)
                assert [launch().stdout for _ in range(2)] == [b"hello\n"] * 2
                for _ in range(LAUNCHES_EACH):
                    time.sleep(PAUSES[pace])
                    times[name].append(seconds_taken(launch))
    for name, taken in times.items():
        row = {
            "launch": name,
            "median ms": f"{median(taken) * 1000:.2f}",
            "p99 ms": f"{quantiles(taken, n=100)[-1] * 1000:.2f}",
            "times bare": f"{median(taken) / median(times[BARE]):.2f}",
        }
        report(f"A two-line script, {pace}", row)


def test_exec_beside_importing_click(workspace, report):
    # As an install does. A checkout may never have been allowed to write its bytecode.
    compileall.compile_dir(Path(stella.__file__).parent, quiet=1)
    commands = {
        "import click": [sys.executable, "-c", "import click"],
        "stella exec -- true": [Path(sys.executable).with_name("stella"), "exec", "--", "true"],
    }
    times = {name: [] for name in commands}
    for _ in range(START_UPS):
        for name, argv in commands.items():
            times[name].append(
                seconds_taken(partial(subprocess.run, argv, cwd=workspace, check=True))
            )
    for name, taken in times.items():
        row = {
            "command": name,
            "median ms": f"{median(taken) * 1000:.1f}",
            "times click": f"{median(taken) / median(times['import click']):.2f}",
        }
        report("Start-up", row)
