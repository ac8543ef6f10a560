"""A signal at any moment of a launch leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from confinements import NATIVE, only_if

import stella
from stella.sandbox.backends.base import SandboxInstance

LOOP = Path(__file__).with_name("interrupted_loop.py")


@pytest.fixture
def handle(request):
    def handle(number, handler):
        before = signal.signal(number, handler)
        request.addfinalizer(lambda: signal.signal(number, before))

    return handle


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_ctrl_c_at_random_moments_of_a_loop_leaves_nothing(backend, root, outside):
    argv = [sys.executable, LOOP, backend, os.environ.get("INTERRUPTS", "200")]
    env = {**os.environ, "TMPDIR": str(outside)}

    done = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stderr) == (0, "")
    assert {name: count for name, count in json.loads(done.stdout).items() if count} == {}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM])
def test_a_signal_during_the_set_up_keeps_the_command_from_starting(
    root, handle, monkeypatch, number
):
    stella.run_sandboxed(["true"], cwd=root)
    start, started = SandboxInstance.start, []

    def signal_and_start(*arguments):
        signal.raise_signal(number)
        started.append(False)
        supervisor = start(*arguments)
        started.append(True)
        return supervisor

    handle(number, signal.default_int_handler)
    monkeypatch.setattr(SandboxInstance, "start", signal_and_start)

    with pytest.raises(KeyboardInterrupt):
        stella.run_sandboxed(["true"], cwd=root)

    assert started == [False]
    assert signal.getsignal(number) is signal.default_int_handler


def test_a_handler_runs_while_the_command_does_and_may_install_another(root, handle):
    def release(*_):
        if (root / "waiting").exists():
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            (root / "released").touch()

    handle(signal.SIGALRM, release)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    line = "touch waiting; until [ -e released ]; do sleep 0.01; done"
    try:
        outcome = stella.run_sandboxed(["sh", "-c", line], cwd=root, timeout=20)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)

    assert outcome.exit_code == 0
    assert signal.getsignal(signal.SIGALRM) is signal.SIG_IGN
