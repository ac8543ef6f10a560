"""What `--hide-secrets` adds to a paced launch in a session, in a small tree and a large one."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import stella
from stella.sandbox.diagnostics import probe

PAUSE_S, ROUNDS, LAUNCHES, WARM_UP = 0.02, 10, 20, 3
STELLA = Path(sys.executable).with_name("stella")
KEYS = ".ssh/id_ed25519", ".aws/credentials", ".netrc", ".npmrc", ".config/gh/hosts.yml"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in (*KEYS, *(f"folder{number}/file" for number in range(40))):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("made up\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("STELLA_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module", params=[100, 100_000])
def tree(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for number in range(request.param):
        path = root / f"package{number // 2000}/module{number // 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n")
    (root / ".gitignore").write_text(".env\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=root, check=True)
    return root, request.param


def paced(session):
    time.sleep(PAUSE_S)
    started = time.perf_counter()
    assert session.call("bash", {"command": "true"}).ok
    return time.perf_counter() - started


def exec_true(root, *flags):
    started = time.perf_counter()
    subprocess.run([STELLA, "exec", *flags, "--", "true"], cwd=root, check=True)
    return time.perf_counter() - started


@pytest.mark.parametrize("backend", ["namespaces", "seccomp"])
def test_hiding_secrets_adds_at_most_a_tenth_to_a_launch(tree, backend, tmp_path, report):
    if not probe(backend).available:
        pytest.skip(f"{backend} does not work here")
    root, files = tree
    for name in (".env", "package0/module1/.env"):
        (root / name).write_text("KEY=made up\n")
        if backend == "seccomp":
            # It cannot hide one, but must still keep looking for them.
            (root / name).unlink()
    flags = {"sandbox": "all", "sandbox_backend": backend}
    times = {False: [], True: []}
    with ExitStack() as stack:
        sessions = {}
        for hides in times:
            state = tmp_path.with_name(f"state-{backend}-{files}-{hides}")
            session = stella.Session(root, hide_secrets=hides, state_dir=state, **flags)
            sessions[hides] = stack.enter_context(session)
        for _ in range(ROUNDS):
            for hides, session in sessions.items():
                times[hides] += [paced(session) for _ in range(WARM_UP + LAUNCHES)][WARM_UP:]
    plain, hidden = (statistics.median(times[hides]) for hides in (False, True))
    flags = "--no-track", "--sandbox-backend", backend, "--state-dir", state
    once = [min(exec_true(root, *flags, *x) for _ in range(3)) for x in ((), ("--hide-secrets",))]

    row = {"backend": backend, "files": f"{files:,}", "plain ms": f"{plain * 1000:.2f}"}
    row |= {"hidden ms": f"{hidden * 1000:.2f}", "ratio": f"{hidden / plain:.3f}"}
    report("--hide-secrets", {**row, "adds to exec, ms": f"{(once[1] - once[0]) * 1000:.0f}"})
    assert hidden <= 1.1 * plain
