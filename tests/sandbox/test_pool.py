"""Prewarmed sandboxes: when one is used, when it is replaced, and that none leaks."""

import gc
import logging
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import syscall_faults
from confinements import (
    AVAILABLE,
    NATIVE,
    eventually,
    named,
    on,
    only_if,
)
from syscall_faults import on_own_thread

from stella.config.settings import SandboxSettings
from stella.policy import NetworkPolicy
from stella.sandbox import Command, WorkspaceSandbox
from stella.sandbox.backends.native import NativeBackend


@on(named(*NATIVE))
def test_many_launches_from_eight_threads_leak_nothing(machine, root, outside, monkeypatch):
    launches = int(os.environ.get("LEAK_TEST_LAUNCHES", "80"))
    monkeypatch.setenv("TMPDIR", str(outside))
    me = psutil.Process()

    def resources():
        gc.collect()
        mounts = Path("/proc/self/mountinfo").read_text()
        return me.num_fds(), me.children(recursive=True), mounts, os.listdir(outside)

    def launch(number):
        command = Command(("sh", "-c", f"echo {number}"), root, timeout=60)
        return sandbox.run(command, confined=True).stdout

    # An earlier test's loop of run_sandboxed may still have its sandbox.
    assert eventually(lambda: not me.children())
    before = resources()
    sandbox = WorkspaceSandbox.standalone(root, SandboxSettings(backend=machine.backend))
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(launch, range(launches)))
    sandbox.close()

    assert outputs == [b"%d\n" % number for number in range(launches)]
    assert resources() == before


@on(named(*NATIVE))
def test_a_sandbox_that_is_never_closed_still_cleans_up(machine, root, outside):
    script = f"""
from pathlib import Path
from stella.config.settings import SandboxSettings
from stella.sandbox import Command, WorkspaceSandbox
sandbox = WorkspaceSandbox.standalone(Path.cwd(), SandboxSettings(backend="{machine.backend}"))
sandbox.run(Command(("true",), Path.cwd()), confined=True)
"""
    env = {**os.environ, "TMPDIR": str(outside)}

    subprocess.run([sys.executable, "-c", script], cwd=root, env=env, check=True)

    assert os.listdir(outside) == []


@on(named(*NATIVE))
def test_a_prewarmed_call_has_a_temporary_folder_that_goes_with_it(
    machine, root, outside, sandbox_of, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(outside))
    sandbox = sandbox_of(machine.backend)
    command = Command(("sh", "-c", "ls -A $TMPDIR; mkdir -p $TMPDIR/a/b && echo $TMPDIR"), root)

    folders = [sandbox.run(command, confined=True).stdout for _ in range(4)]
    sandbox.close()

    assert len({Path(each.decode().strip()).relative_to(outside) for each in folders}) == 4
    assert os.listdir(outside) == []


@on(named(*NATIVE))
def test_a_call_runs_though_the_place_for_temporary_folders_has_gone(
    machine, root, outside, sandbox_of, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(outside))
    sandbox = sandbox_of(machine.backend)
    command = Command(("sh", "-c", "touch $TMPDIR/file"), root)
    # Long enough for the next call's sandbox to be ready.
    sandbox.run(Command(("sleep", "0.1"), root), confined=True)

    outside.rename(outside.with_name("moved"))

    assert [sandbox.run(command, confined=True).exit_code for _ in range(3)] == [0] * 3


@on(named(*NATIVE))
@pytest.mark.parametrize("fault", ["failed", "killed"])
def test_a_call_runs_though_the_sandbox_prewarmed_for_it_is_lost(
    machine, root, sandbox_of, fault, caplog
):
    me, sandbox = psutil.Process(), sandbox_of(machine.backend)
    command = Command(("echo", "ran"), root)

    def kill_waiting_command():
        with suppress(psutil.NoSuchProcess):
            return [each.kill() for init in me.children() for each in init.children()]

    assert eventually(lambda: not me.children())
    if fault == "failed":
        sandbox.run(command, confined=True)
        # This call gets the good one, and the one that it prewarms inherits the fault.
        on_own_thread(
            lambda: syscall_faults.fail("setsid"), lambda: sandbox.run(command, confined=True)
        )
    else:
        sandbox.run(command, confined=True)
        assert eventually(kill_waiting_command)
        assert eventually(lambda: not me.children())

    with caplog.at_level(logging.DEBUG, "stella"):
        assert sandbox.run(command, confined=True).stdout == b"ran\n"
    assert "the sandbox was stale" in caplog.text


@only_if({"namespaces", "unshare"} <= {*AVAILABLE})
def test_a_prewarmed_call_sees_what_was_mounted_meanwhile(root):
    script = """
import os, stella
for _ in range(2):
    stella.run_sandboxed(["sleep", "0.03"])
assert os.system("mkdir disk && mount -t tmpfs tmpfs disk && touch disk/file") == 0
outcome = stella.run_sandboxed(["ls", "disk"])
assert (outcome.backend, outcome.stdout) == ("namespaces", b"file\\n"), outcome
"""
    subprocess.run(["unshare", "-rm", sys.executable, "-c", script], cwd=root, check=True)


@on(named(*NATIVE))
def test_two_threads_may_close_one_sandbox(machine, root, sandbox_of):
    """As when a program exits just as its loop of `run_sandboxed` is found idle."""
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            sandbox = sandbox_of(machine.backend)
            sandbox.run(Command(("true",), root), confined=True)

            assert list(pool.map(WorkspaceSandbox.close, [sandbox] * 2)) == [None] * 2


@on(named(*NATIVE))
@pytest.mark.parametrize(
    ("network", "shared_on"),
    [
        (NetworkPolicy.DENY_IF_POSSIBLE, ("namespaces", "seccomp")),
        # On seccomp, only this one may listen.
        (NetworkPolicy.LISTED, ("namespaces",)),
        (NetworkPolicy.ALLOW, ()),
    ],
)
def test_a_prewarmed_sandbox_serves_each_policy_that_needs_the_same_one(
    machine, root, outside, sandbox_of, monkeypatch, network, shared_on
):
    is_shared = machine.backend in shared_on
    sandbox = sandbox_of(machine.backend)
    sandbox.run(Command(("true",), root, network=NetworkPolicy.DENY), confined=True)
    # Only an instance that is created from here on has its temporary folder there.
    monkeypatch.setenv("TMPDIR", str(outside))

    outcome = sandbox.run(
        Command(("sh", "-c", "echo $TMPDIR"), root, network=network), confined=True
    )

    assert outcome.stdout.startswith(bytes(outside)) != is_shared


@on(named(*NATIVE))
def test_prewarming_is_delayed_after_a_pause_though_the_spare_did_not_fit(
    machine, root, sandbox_of, monkeypatch
):
    sandbox, delays, create = sandbox_of(machine.backend), [], NativeBackend.create_process
    sandbox.run(Command(("true",), root), confined=True)
    time.sleep(0.05)

    def record(backend, plan, temp, delay_ms):
        delays.append(delay_ms)
        return create(backend, plan, temp, delay_ms)

    monkeypatch.setattr(NativeBackend, "create_process", record)
    sandbox.run(Command(("true",), root, network=NetworkPolicy.ALLOW), confined=True)

    own_delay, spare_delay = delays
    assert own_delay is None
    assert spare_delay > 0
