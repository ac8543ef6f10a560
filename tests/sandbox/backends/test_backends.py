"""A backend claims what its probe showed, and a command never starts on less than was required."""

import errno
import logging
import os
import socket
from contextlib import ExitStack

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
    named,
    on,
    only_if,
    promising,
)
from syscall_faults import CLONE_NEWUSER, AnyBit, on_own_thread

import stella
from stella.config.options import BACKENDS
from stella.core.errors import SandboxError
from stella.policy import NetworkPolicy
from stella.sandbox import Command
from stella.sandbox.backends import REGISTRY, base, capabilities_of, wrappers
from stella.sandbox.backends import probe as probe_module
from stella.sandbox.backends.base import Backend
from stella.sandbox.backends.wrappers import SeatbeltBackend
from stella.sandbox.diagnostics import probe
from stella.sandbox.plan import LaunchPlan, MountPlan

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
    # On the sandbox's end of the channel.
    ("receive the command", BOTH, "recvmsg", {0: 4}),
    ("enter the folder", BOTH, "chdir", {}),
]


@pytest.fixture
def fresh_probes():
    capabilities_of.cache_clear()
    yield
    capabilities_of.cache_clear()


@only_if(os.environ.get("CI"))
def test_ci_has_the_backends_that_it_is_meant_to_test():
    default = "namespaces,seccomp,unshare" if IS_LINUX else "seatbelt"
    expected = os.environ.get("EXPECTED_BACKENDS", default).split(",")
    assert expected == AVAILABLE, [probe(name).why_not for name in expected]


def test_the_registry_has_the_backends_that_the_settings_accept():
    assert tuple(REGISTRY) == BACKENDS


@on([*CURRENT, *OLDER, Machine("none")])
def test_the_guarantees_reported_are_those_documented(machine, run, sandbox_of):
    assert sandbox_of(machine.backend).enforced() == (machine.backend, machine.promised)
    # As a foundry tool runs, which may not listen on the host's loopback.
    lost = ["private-loopback"] * (machine.backend == "seccomp")
    held = run("true", network=NetworkPolicy.DENY_IF_POSSIBLE).guarantees
    assert held == tuple(each for each in machine.promised if each not in lost)
    assert {type(each) for each in sandbox_of(machine.backend).enforced()[1]} <= {str}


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


@on(named(*NATIVE))
def test_only_named_descriptors_stay_open_without_close_range(run, root):
    with ExitStack() as stack:
        files = [stack.enter_context(open(root / name, "w")) for name in ("a", "b", "c")]
        below, passed, above = (file.fileno() for file in files)
        for fd in (below, passed, above):
            os.set_inheritable(fd, True)
        line = f"ls /proc/$$/fd > /dev/fd/{passed}; true"

        on_own_thread(
            lambda: syscall_faults.fail("close_range", error=errno.ENOSYS),
            lambda: run(line, passthrough=True),
        )

    assert set(map(int, (root / "b").read_text().split())) == {0, 1, 2, passed}


@on([each for each in OLDER if each.backend == "seccomp" and each.abi == 1])
def test_the_first_landlock_is_blamed_for_a_rename_unless_a_signal_ended_the_command(run):
    fail = "echo Invalid cross-device link >&2"

    assert ["Linux 5.19" in each for each in run(f"{fail}; exit 1").hints] == [True]
    assert run(f"{fail}; kill -KILL $$").hints == ()


@only_if("seccomp" in NATIVE)
def test_without_user_namespaces_seccomp_is_chosen(sandbox_of, fresh_probes):
    chosen = on_own_thread(syscall_faults.refuse_user_namespaces, sandbox_of(None).enforced)

    assert chosen == ("seccomp", Machine("seccomp").promised)
    assert "cannot create the user namespace" in probe("namespaces").why_not
    with pytest.raises(SandboxError, match="namespaces backend is not available"):
        sandbox_of("namespaces").enforced()


@only_if("seccomp" in NATIVE)
def test_the_debug_log_says_which_backend_was_chosen_and_why(sandbox_of, fresh_probes, caplog):
    with caplog.at_level(logging.DEBUG, "stella"):
        on_own_thread(syscall_faults.refuse_user_namespaces, sandbox_of(None).enforced)

    assert "passed over namespaces: cannot create the user namespace" in caplog.text
    assert f"seccomp confirmed: {', '.join(Machine('seccomp').promised)}" in caplog.text
    assert "chose seccomp" in caplog.text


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
    monkeypatch.setattr(REGISTRY[backend], "create_process", Backend.create_process)

    assert set(probe(backend).guarantees) <= {"private-loopback"}
    assert "in the probe" in probe(backend).gaps["network"].reason


@pytest.mark.parametrize(
    "has_launcher", sorted({IS_LINUX, False}), ids=lambda each: ["portable", "launcher"][each]
)
def test_a_wrapper_that_confines_nothing_is_found_out(monkeypatch, fresh_probes, has_launcher):
    name = "unshare" if IS_LINUX else "seatbelt"
    monkeypatch.setattr(probe_module, "_HAS_NATIVE_LISTEN", has_launcher)
    monkeypatch.setattr(REGISTRY[name], "program_name", "env")
    monkeypatch.setattr(REGISTRY[name], "wrapper_argv", lambda self, *_: [self.program])

    assert (probe(name).why_not, probe(name).guarantees) == (None, ())


def test_no_path_becomes_a_part_of_the_macos_profile():
    hostile = '/work") (allow default) ("'

    argv = SeatbeltBackend().wrapper_argv(
        LaunchPlan(MountPlan((hostile,), read_only=(f"{hostile}/x",))), "/t"
    )

    profile = argv[2]
    assert "allow default" not in profile
    assert f"P0={hostile}" in argv
    assert all(f'(param "{word.partition("=")[0]}")' in profile for word in argv[4:-1:2])


def test_on_macos_the_users_temporary_folder_moves_to_the_private_one(outside, monkeypatch):
    link = outside.with_name("var")
    link.symlink_to(outside)
    for module in (base, wrappers):
        monkeypatch.setattr(module, "darwin_user_temp", lambda: f"{link}/")
    monkeypatch.delenv("TMPDIR", raising=False)

    variables = SeatbeltBackend().added_variables(base.make_temp_folder())

    [name] = os.listdir(outside)
    assert variables == f"DIRHELPER_USER_DIR_SUFFIX={name}\0".encode()
    assert SeatbeltBackend().added_variables(f"/elsewhere/{name}") == b""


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
def test_allowing_the_network_does_not_waive_a_requirement(run):
    with pytest.raises(SandboxError, match="allowed the network"):
        run("true", network=NetworkPolicy.ALLOW, settings={"require": ("network",)})
