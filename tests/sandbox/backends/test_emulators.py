"""Commands start under QEMU's user mode and gVisor, or Stella says why not."""

import errno
import json
import os
import subprocess
import sys

import pytest
import syscall_faults
from confinements import IS_LINUX, NATIVE, named, on, only_if
from syscall_faults import AnyBit, on_own_thread
from trees import need

from stella.core.errors import SandboxError
from stella.sandbox import Command
from stella.sandbox._launch import ffi, lib
from stella.sandbox.backends import capabilities_of
from stella.sandbox.diagnostics import probe
from stella.sandbox.process import native

CLONE_CHILD_CLEARTID, PR_SET_CHILD_SUBREAPER = 0x200000, 36
SECCOMP_FILTER_FLAG_TSYNC = 1


@pytest.fixture
def fresh_probes():
    capabilities_of.cache_clear()
    native.why_no_launcher.cache_clear()
    yield
    capabilities_of.cache_clear()
    native.why_no_launcher.cache_clear()


@only_if(IS_LINUX)
def test_under_qemu_commands_run_and_the_compiled_backends_say_why_they_cannot(root):
    program = """
import json, stella
from stella.sandbox.diagnostics import probe
with stella.Session(".") as session:
    output = session.call("bash", {"command": "echo ran"}).output
print(json.dumps([output, probe("namespaces").why_not, probe("seccomp").why_not]))
"""
    need(qemu := f"qemu-{os.uname().machine}")
    argv = [qemu, sys.executable, "-c", program]

    output, *reasons = json.loads(subprocess.check_output(argv, cwd=root, timeout=120))

    assert output.strip() == "ran"
    assert all("cannot start the init" in each and "QEMU" in each for each in reasons)


@only_if(IS_LINUX)
def test_without_subreapers_as_in_an_old_gvisor_the_portable_launcher_takes_over(
    sandbox_of, root, sleepers, fresh_probes
):
    command = Command(("sh", "-c", f"echo ran; {sleepers.command} & wait"), root, timeout=0.5)

    outcome, why_not = on_own_thread(
        lambda: syscall_faults.fail("prctl", {0: PR_SET_CHILD_SUBREAPER}, errno.EINVAL),
        lambda: (sandbox_of(None).run(command, confined=False), probe("seccomp").why_not),
    )

    assert (outcome.stdout, outcome.timed_out, sleepers.alive()) == (b"ran\n", True, [])
    assert "gVisor" in why_not


@only_if(IS_LINUX)
def test_running_out_of_processes_does_not_give_up_on_the_launcher(fresh_probes):
    with pytest.raises(SandboxError, match="temporarily unavailable"):
        on_own_thread(
            lambda: syscall_faults.fail("clone", {0: 0x100}, errno.EAGAIN), native.why_no_launcher
        )

    assert native.why_no_launcher() is None


@only_if("seccomp" in NATIVE)
def test_with_gvisors_answers_the_network_is_denied_and_no_more_is_claimed(
    sandbox_of, root, bare, listen, fresh_probes
):
    def answer_as_gvisor():
        syscall_faults.fail("seccomp", {1: AnyBit(~SECCOMP_FILTER_FLAG_TSYNC & 0xFF)}, errno.EINVAL)
        syscall_faults.fail("landlock_create_ruleset", error=errno.ENOSYS)
        syscall_faults.fail("mount_setattr", error=errno.ENOSYS)

    line = f": > /dev/tcp/127.0.0.1/{listen('tcp4').socket.getsockname()[1]}"
    command = Command(("bash", "-c", f"echo ran; {line}"), root, timeout=60)
    bare(line)

    outcome = on_own_thread(answer_as_gvisor, lambda: sandbox_of(None).run(command, confined=True))

    assert (outcome.stdout, outcome.exit_code) == (b"ran\n", 1)
    assert (outcome.backend, outcome.guarantees) == ("seccomp", ("network", "host-sockets"))


@on(named(*NATIVE))
@pytest.mark.parametrize("refused", ["set_tid_address", "set_robust_list"])
def test_either_way_to_learn_of_the_exec_is_enough(run, refused):
    """musl's clone() rejects the flag, and gVisor ignores it and `set_tid_address` at exec."""

    def refuse():
        syscall_faults.fail("clone", {0: 0x511 | CLONE_CHILD_CLEARTID}, errno.EINVAL)
        syscall_faults.fail(refused, error=errno.ENOSYS)

    outcome = on_own_thread(refuse, lambda: run("echo ran; exit 3", timeout=20))

    assert (outcome.stdout, outcome.exit_code) == (b"ran\n", 3)


@only_if(IS_LINUX)
def test_a_reset_that_repeats_as_on_gvisor_is_the_end_of_the_channel(sandbox_of, root, monkeypatch):
    class Launcher:
        resets = 0

        def __getattr__(self, name):
            return getattr(lib, name)

        def launch_read_report(self, *arguments):
            if size := lib.launch_read_report(*arguments):
                return size
            self.resets += 1
            assert self.resets < 100
            ffi.errno = errno.ECONNRESET
            return -1

    sandbox = sandbox_of("seccomp")
    sandbox.enforced()
    monkeypatch.setattr(native, "lib", launcher := Launcher())

    with pytest.raises(SandboxError, match="cannot leave the terminal"):
        on_own_thread(
            lambda: syscall_faults.fail("setsid"),
            lambda: sandbox.run(Command(("true",), root), confined=True),
        )

    assert launcher.resets
