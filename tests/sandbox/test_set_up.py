"""A backend claims what its probe showed, and a command never starts on less than was required."""

import errno
import gc
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import syscall_faults
from confinements import (
    AVAILABLE,
    CURRENT,
    IS_LINUX,
    KERNEL_ABI,
    NATIVE,
    OLDER,
    Machine,
    eventually,
    named,
    on,
    only_if,
    promising,
)
from syscall_faults import CLONE_NEWUSER, AnyBit

import stella
from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.policy import NetworkPolicy
from stella.sandbox import Command, Sandbox, backends, native, wrappers
from stella.sandbox.layout import Plan
from stella.sandbox.probe import probe

BOTH, NAMESPACES = ("namespaces", "seccomp"), ("namespaces",)
WITH_LANDLOCK = BOTH if KERNEL_ABI > 1 else ()
# The step, where it is taken, and the system call that is made to fail.
STEPS = [
    ("start the launcher", BOTH, "socketpair", {}),
    ("start the init", ("seccomp",), "clone", {0: 0x100}),
    ("create the user namespace", NAMESPACES, "clone", {0: AnyBit(CLONE_NEWUSER)}),
    ("close inherited descriptors", BOTH, "dup3", {}),
    ("leave the terminal", BOTH, "setsid", {}),
    ("map the user", NAMESPACES, "openat", {2: os.O_WRONLY}),
    ("create the network namespace", NAMESPACES, "unshare", {0: 0x40000000}),
    ("bring up the loopback", NAMESPACES, "ioctl", {1: 0x8914}),
    ("create the mount namespace", NAMESPACES, "unshare", {0: 0x20000}),
    ("make the mounts private", NAMESPACES, "mount", {3: AnyBit(1 << 18)}),
    ("copy a mount", NAMESPACES, "open_tree", {}),
    ("make the files read-only", NAMESPACES, "mount_setattr", {2: 0x8000}),
    ("mount a tmpfs", NAMESPACES, "mount", {3: 6}),
    ("attach a mount", NAMESPACES, "move_mount", {}),
    ("protect a control file", NAMESPACES, "mount_setattr", {2: 0x9000}),
    ("mount the overlay", NAMESPACES, "umount2", {}),
    ("mount /proc", NAMESPACES, "mount", {3: 15}),
    ("forbid new privileges", BOTH, "prctl", {0: 38}),
    ("create the Landlock ruleset", WITH_LANDLOCK, "landlock_create_ruleset", {}),
    ("add a Landlock rule", WITH_LANDLOCK, "landlock_add_rule", {}),
    ("enforce the Landlock ruleset", WITH_LANDLOCK, "landlock_restrict_self", {}),
    ("watch for exits", BOTH, "signalfd4", {}),
    ("start the command", BOTH, "clone", {0: 0x200511}),
    ("tie the command to the init", BOTH, "prctl", {0: 1}),
    ("reset signals", BOTH, "rt_sigaction", {0: 13, 2: 0}),
    ("drop capabilities", BOTH, "capset", {}),
    ("listen for denials", BOTH, "seccomp", {}),
    ("install the seccomp filter", BOTH, "seccomp", {}),
    ("hand over the command", BOTH, "sendmsg", {}),
    ("receive the command", BOTH, "recvmsg", {}),
    ("enter the folder", BOTH, "chdir", {}),
]


def on_own_thread(*steps):
    """A seccomp filter stays on the thread that installed it, and goes with it."""
    with ThreadPoolExecutor(1) as pool:
        return [pool.submit(step).result() for step in steps][-1]


@pytest.fixture
def fresh_probes():
    probe.cache_clear()
    yield
    probe.cache_clear()


@only_if(os.environ.get("CI"))
def test_ci_has_the_backends_that_it_is_meant_to_test():
    default = "namespaces,seccomp,unshare" if IS_LINUX else "seatbelt"
    expected = os.environ.get("EXPECTED_BACKENDS", default).split(",")
    assert expected == AVAILABLE, [probe(name).why_not for name in expected]


@on([*CURRENT, *OLDER, Machine("none")])
def test_the_guarantees_reported_are_those_documented(machine, run, sandbox_of):
    assert sandbox_of(machine.backend).enforced() == (machine.backend, machine.promised)
    assert run("true", network=NetworkPolicy.DENY_IF_POSSIBLE).guarantees == machine.promised


@only_if(NATIVE)
@pytest.mark.parametrize(
    ("backend", "step", "call", "arguments"),
    [
        pytest.param(backend, step, call, arguments, id=f"{backend}-{step}")
        for step, where, call, arguments in STEPS
        for backend in where
        if backend in NATIVE
    ],
)
def test_a_failed_step_stops_the_launch_and_is_named(
    sandbox_of, root, backend, step, call, arguments
):
    (root / "stella.toml").touch()
    sandbox = sandbox_of(backend)
    command = Command(
        ("sh", "-c", "echo > ran"),
        root,
        view="overlay" if "overlay" in step else "workspace",
        network=NetworkPolicy.ALLOW if "filter" in step else NetworkPolicy.DENY,
    )
    sandbox.enforced()

    with pytest.raises(SandboxError, match=f"not started: cannot {step}"):
        on_own_thread(
            lambda: syscall_faults.fail(call, arguments),
            lambda: sandbox.run(command, confined=True),
        )

    sandbox.close()
    assert not (root / "ran").exists()


@on(named(*NATIVE))
def test_descriptors_are_closed_without_close_range(run):
    with socket.socket(socket.AF_UNIX) as spare:
        os.set_inheritable(spare.fileno(), True)

        outcome = on_own_thread(
            lambda: syscall_faults.fail("close_range", error=errno.ENOSYS),
            lambda: run("ls /proc/$$/fd; true"),
        )

    assert outcome.stdout.split() == [b"0", b"1", b"2"]


@only_if("seccomp" in NATIVE)
def test_without_user_namespaces_seccomp_is_chosen(sandbox_of, fresh_probes):
    chosen = on_own_thread(syscall_faults.refuse_user_namespaces, sandbox_of(None).enforced)

    assert chosen == ("seccomp", Machine("seccomp").promised)
    assert "cannot create the user namespace" in probe("namespaces").why_not.reason
    with pytest.raises(SandboxError, match="namespaces backend is not available"):
        sandbox_of("namespaces").enforced()


@only_if("namespaces" in NATIVE)
def test_running_out_of_processes_does_not_choose_a_weaker_backend(sandbox_of, fresh_probes):
    with pytest.raises(SandboxError, match="temporarily unavailable"):
        on_own_thread(
            lambda: syscall_faults.fail("clone", {0: AnyBit(CLONE_NEWUSER)}, errno.EAGAIN),
            sandbox_of(None).enforced,
        )

    assert sandbox_of(None).enforced()[0] == "namespaces"


@only_if(IS_LINUX)
def test_where_nothing_works_nothing_runs(root, fresh_probes):
    with pytest.raises(SandboxError, match="no backend works here"):
        on_own_thread(
            syscall_faults.refuse_user_namespaces,
            lambda: syscall_faults.fail("seccomp"),
            lambda: stella.run_sandboxed(["touch", "ran"], cwd=root),
        )

    assert not (root / "ran").exists()


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_a_native_sandbox_that_confines_nothing_is_found_out(backend, monkeypatch, fresh_probes):
    def unconfined(plan, _confinement, temp, **options):
        return native.NativeProcess(plan, None, temp, **options)

    monkeypatch.setattr(backends, "NativeProcess", unconfined)

    assert set(probe(backend).guarantees) <= {"private-loopback"}
    assert "in the probe" in probe(backend).gaps["network"].reason


def test_a_wrapper_that_confines_nothing_is_found_out(monkeypatch, fresh_probes):
    name = "unshare" if IS_LINUX else "seatbelt"
    monkeypatch.setitem(wrappers.WRAPPERS, name, ("env", lambda program, *_: [program]))

    assert (probe(name).why_not, probe(name).guarantees) == (None, ())


def test_no_path_becomes_a_part_of_the_macos_profile():
    hostile = '/work") (allow default) ("'

    argv = wrappers.seatbelt_prefix(
        "sandbox-exec", Plan((hostile,), frozen=(f"{hostile}/x",)), "/t"
    )

    profile = argv[2]
    assert "allow default" not in profile
    assert f"P0={hostile}" in argv
    assert all(f'(param "{word.partition("=")[0]}")' in profile for word in argv[4:-1:2])


@on([Machine("none")])
def test_only_the_default_guarantee_can_be_waived(run, root):
    for fields in (
        {},
        {"network": NetworkPolicy.DENY_IF_POSSIBLE, "settings": {"require": ("network",)}},
    ):
        with pytest.raises(SandboxError, match="network guarantee is required"):
            run("touch ran", **fields)
        assert not (root / "ran").exists()

    assert run("true", network=NetworkPolicy.DENY_IF_POSSIBLE).exit_code == 0


@on(promising("network", CURRENT))
def test_an_allowance_does_not_beat_a_requirement(run):
    with pytest.raises(SandboxError, match="allowed the network"):
        run("true", network=NetworkPolicy.ALLOW, settings={"require": ("network",)})


@on(named(*NATIVE))
def test_many_launches_from_eight_threads_leak_nothing(machine, root, outside, monkeypatch):
    launches = int(os.environ.get("LEAK_TEST_LAUNCHES", "80"))
    monkeypatch.setenv("TMPDIR", str(outside))
    me = psutil.Process()

    def holdings():
        gc.collect()
        mounts = Path("/proc/self/mountinfo").read_text()
        return me.num_fds(), me.children(recursive=True), mounts, os.listdir(outside)

    def launch(number):
        command = Command(("sh", "-c", f"echo {number}"), root, timeout=60)
        return sandbox.run(command, confined=True).stdout

    # An earlier test's loop of run_sandboxed may still have its sandbox.
    assert eventually(lambda: not me.children())
    before = holdings()
    sandbox = Sandbox.standalone(root, SandboxSettings(backend=machine.backend))
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(launch, range(launches)))
    sandbox.close()

    assert outputs == [b"%d\n" % number for number in range(launches)]
    assert holdings() == before


@on(named(*NATIVE))
def test_a_sandbox_that_is_never_closed_still_cleans_up(machine, root, outside):
    script = f"""
from pathlib import Path
from stella.config.settings import SandboxSettings
from stella.sandbox import Command, Sandbox
sandbox = Sandbox.standalone(Path.cwd(), SandboxSettings(backend="{machine.backend}"))
sandbox.run(Command(("true",), Path.cwd()), confined=True)
"""
    env = {**os.environ, "TMPDIR": str(outside)}

    subprocess.run([sys.executable, "-c", script], cwd=root, env=env, check=True)

    assert os.listdir(outside) == []


@on(named(*NATIVE))
def test_a_prepared_call_has_a_temporary_folder_that_goes_with_it(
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
@pytest.mark.parametrize("mishap", ["failed", "killed"])
def test_a_call_runs_though_the_sandbox_prepared_for_it_is_lost(machine, root, sandbox_of, mishap):
    me, sandbox = psutil.Process(), sandbox_of(machine.backend)
    command = Command(("echo", "ran"), root)

    def kill_waiting_command():
        with suppress(psutil.NoSuchProcess):
            return [each.kill() for init in me.children() for each in init.children()]

    assert eventually(lambda: not me.children())
    if mishap == "failed":
        sandbox.run(command, confined=True)
        # This call gets the good one, and the one that it prepares inherits the fault.
        on_own_thread(
            lambda: syscall_faults.fail("setsid"), lambda: sandbox.run(command, confined=True)
        )
    else:
        sandbox.run(command, confined=True)
        assert eventually(kill_waiting_command)
        assert eventually(lambda: not me.children())

    assert sandbox.run(command, confined=True).stdout == b"ran\n"


@only_if({"namespaces", "unshare"} <= {*AVAILABLE})
def test_a_prepared_call_sees_what_was_mounted_meanwhile(root):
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

            assert list(pool.map(Sandbox.close, [sandbox] * 2)) == [None] * 2
