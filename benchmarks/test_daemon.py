"""`stella exec -- true` with the daemon, tracked, beside bubblewrap. Both are whole processes."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest

from stella.frontends import daemon

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")

STELLA = str(Path(sys.executable).with_name("stella"))
# The first is as `stella bench` has it. The second has no PID namespace, /proc or /dev of its own.
PEERS = {
    "bubblewrap": "--unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc",
    "least bubblewrap": "--unshare-net --ro-bind / /",
}
ROUNDS, BATCH, WARM_UPS = 10, 20, 6
PAUSES = {"20 ms apart": 0.02, "back to back": 0}


@pytest.fixture(scope="module", params=[100, 100_000])
def tree(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("tree").resolve()
    subprocess.run(["git", "init", "-q", root], check=True)
    for number in range(request.param):
        path = root / f"package{number // 2000}/module{number // 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value_{number} = {number}\n" * 40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STELLA_HOME", str(tmp_path_factory.mktemp("home")))
        patch.chdir(root)
        subprocess.run([STELLA, "daemon", "start"], check=True)
        yield root, request.param
        daemon.stop(root)


def milliseconds(argv, pause):
    time.sleep(pause)
    streams = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, os.environb, file_actions=streams), 0)
    taken = time.perf_counter() - start
    assert status == 0
    return taken * 1000


@pytest.mark.parametrize("pace", PAUSES)
@pytest.mark.parametrize("backend", ["namespaces", "seccomp"])
def test_an_audited_command_costs_no_more_than_bubblewrap(tree, report, backend, pace):
    root, files = tree
    commands = {name: [shutil.which("bwrap"), *x.split(), "true"] for name, x in PEERS.items()}
    commands["stella"] = [STELLA, "--sandbox-backend", backend, "exec", "--", "true"]
    times = {name: [] for name in commands}
    milliseconds(commands["stella"], 0)
    os.sync()
    served = daemon.status(root).served

    for _ in range(ROUNDS):
        for name, argv in commands.items():
            # The kernel is still tearing down the last command's namespaces.
            time.sleep(0.1)
            times[name] += [milliseconds(argv, PAUSES[pace]) for _ in range(WARM_UPS + BATCH)][
                WARM_UPS:
            ]

    assert daemon.status(root).served == served + ROUNDS * (WARM_UPS + BATCH)
    medians = {name: median(each) for name, each in times.items()}
    row = {"files": f"{files:,}", "backend": backend, "pace": pace}
    row |= {f"{name} ms": f"{value:.2f}" for name, value in medians.items()}
    row |= {f"x {name}": f"{medians['stella'] / medians[name]:.2f}" for name in PEERS}
    report("stella exec -- true, with the daemon", row)
    assert medians["stella"] <= medians["bubblewrap"]
