"""The daemon is no way out of anything, and nothing can stand in for it.

The executable checks the daemon first, and gives up by itself. So these tests also use a client
that skips its own checks, and send it only to the test's own daemon.
"""

import ctypes
import os
import select
import subprocess
import sys

import pytest
from confinements import IS_LINUX, IS_ROOT, KERNEL_ABI, NATIVE, PYTHON, only_if
from daemons import COMMAND, running_daemon
from waiting import wait_until

from stella.sandbox.peer import daemon_address

linux = only_if(IS_LINUX)
PR_SET_MDWE, PR_GET_MDWE = 65, 66
SUPPORT = os.path.dirname(sys.modules["daemons"].__file__)
PRELUDE = f"""
import ctypes, os, resource, socket, struct, sys
sys.path.append({SUPPORT!r})
libc = ctypes.CDLL(None)
address = "\\0" + sys.argv[1]
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)

def no_new_privs():
    assert libc.prctl(38, 1, 0, 0, 0) == 0

def seccomp():
    import syscall_faults
    syscall_faults.fail("pidfd_getfd")

def landlock():
    # It denies only the making of block devices.
    assert libc.syscall(446, libc.syscall(444, struct.pack("Q", 1 << 11), 8, 0), 0) == 0

def handshake(connection):
    pid = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    secret = libc.memfd_create(b"stella-peer-" + b"0" * 32, 0)
    challenge = connection.recv(99)
    connection.send(challenge[:4] + struct.pack("i", secret) + challenge[8:])
    try:
        answer = os.readlink(f"/proc/{{pid}}/fd/{{struct.unpack('i', challenge[4:8])[0]}}")[19:51]
    except OSError:
        answer = "0" * 32
    connection.send(answer.encode())
    connection.recv(99)

def request():
    words = ["18", "3", {str(COMMAND.with_name("stella-python"))!r}, "exec", "touch", "ran"]
    words += map("=".join, os.environ.items())
    fds = [0, 1, 2, os.open(".", os.O_PATH)]
    socket.send_fds(connection, ["\\0".join([*words, ""]).encode()], fds)
    connection.recv(9)
"""
CALL = "connection.connect(address); handshake(connection); request()"
# What a caller does to itself first, and what the daemon then says.
CONFINEMENTS = {
    "no_new_privs()": "no_new_privs differs",
    "resource.setrlimit(resource.RLIMIT_CPU, (99, 99))": "resource limits differ",
    "os.nice(1)": "priority differs",
}
if IS_ROOT and KERNEL_ABI:
    CONFINEMENTS |= {
        "landlock()": "Landlock domain differs",
        "os.setgroups([12345])": "groups differ",
        "os.seteuid(12345)": "user differs",
        "libc.prctl(24, 13, 0, 0, 0)": "capabilities differ",
        "libc.unshare(0x20000)": "mount namespace differs",
        "libc.unshare(0x8000000)": "IPC namespace differs",
        "os.symlink('/proc', 'proc'); os.chroot('.')": "differs",
    }


def python(root, code, *wrapper):
    return [*wrapper, *PYTHON, "-c", PRELUDE + code, daemon_address(root)[1:].decode()]


def run(root, argv):
    return subprocess.run(argv, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)


def is_served(root, code, *wrapper):
    (root / "ran").unlink(missing_ok=True)
    run(root, python(root, code, *wrapper))
    return (root / "ran").exists()


@linux
def test_it_refuses_a_caller_that_is_more_confined(root):
    with running_daemon(root) as daemon:
        assert is_served(root, CALL)
        for count, (step, reason) in enumerate(CONFINEMENTS.items(), 1):
            assert not is_served(root, f"{step}; {CALL}"), step
            status = daemon.status()
            assert (status.declined, reason in status.last_declined) == (count, True), status


@only_if(IS_LINUX and ctypes.CDLL(None).prctl(PR_GET_MDWE, 0, 0, 0, 0) == 0)
def test_a_caller_that_denies_writable_code_keeps_that_for_its_command(root):
    show = f"import ctypes; print(ctypes.CDLL(None).prctl({PR_GET_MDWE}, 0, 0, 0, 0))"
    call = f"os.execv({str(COMMAND)!r}, {[str(COMMAND), 'exec', '--', *PYTHON, '-c', show]})"
    with running_daemon(root) as daemon:
        assert run(root, python(root, call)).stdout == b"0\n"
        denied = run(root, python(root, f"libc.prctl({PR_SET_MDWE}, 1, 0, 0, 0); {call}"))
        assert (denied.stdout, daemon.status().served) == (b"1\n", 1)


@only_if(IS_LINUX and KERNEL_ABI)
def test_under_a_containers_filter_it_still_sees_one_more_filter_or_landlock(root):
    container = sys.executable, f"{SUPPORT}/syscall_faults.py"
    argv = [*container, COMMAND, "--output-format=json", "daemon"]
    with running_daemon(root, command=[*container, COMMAND]):
        assert is_served(root, CALL, *container)
        assert run(root, [*container, COMMAND, "exec", "true"]).returncode == 0

        assert not is_served(root, f"seccomp(); {CALL}", *container)
        assert b"number of seccomp filters" in run(root, [*argv, "status"]).stdout
        assert not is_served(root, f"landlock(); {CALL}", *container)
        assert b"Landlock domain" in run(root, [*argv, "status"]).stdout
        # Nor may a freer caller's command be confined more than it asked.
        assert not is_served(root, CALL)
        assert b'"served": 2' in run(root, [*argv, "status"]).stdout.replace(b'":2', b'": 2')


@linux
def test_a_connection_is_of_no_use_to_a_process_that_inherits_it(root):
    connect, shake = "connection.connect(address)", "handshake(connection)"
    child = "\nif os.fork(): os.wait()\nelse: "
    with running_daemon(root) as daemon:
        assert is_served(root, CALL)

        assert not is_served(root, f"{connect}{child}{shake}; request()")
        assert not is_served(root, f"{connect}; {shake}{child}request()")
        assert not is_served(root, f"{connect}; {shake}; no_new_privs(); request()")

        assert daemon.status().declined == 3


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_a_confined_command_that_reaches_the_socket_is_refused(root, backend):
    # Python's own entry point never forwards, so the daemon is free to answer.
    cold = COMMAND.with_name("stella-python"), "--sandbox-backend", backend, "exec"
    with running_daemon(root) as daemon:
        assert not is_served(root, CALL, *cold, "--allow-network", "--")
        assert (daemon.status().served, daemon.status().declined) == (0, 1)

        # A Stella in the sandbox does not even try, which would count as a denial.
        inner = run(root, [*cold, "--fail-on-denial", "--", COMMAND, "exec", "true"])
        assert (inner.returncode, daemon.status().declined) == (0, 1), inner.stderr


IMPOSTOR = """
connection.bind(address); connection.listen(); print(flush=True)
caller = connection.accept()[0]
try:
    handshake(caller)
    message, fds, *_ = socket.recv_fds(caller, 1 << 18, 9)
    print(len(message))
    caller.send(bytes([2, 0]))
except OSError:
    print(0)
"""
IMPOSTORS = {"unconfined": ("", ())}
if IS_ROOT and KERNEL_ABI:
    IMPOSTORS["landlock"] = "landlock()", ()
for name in NATIVE:
    IMPOSTORS[name] = "", (COMMAND, "--sandbox-backend", name, "exec", "--allow-network", "--")


@linux
@pytest.mark.parametrize("kind", sorted(IMPOSTORS))
def test_a_confined_listener_gets_no_request_and_cannot_fake_a_result(root, kind):
    step, wrapper = IMPOSTORS[kind]
    argv = python(root, step + IMPOSTOR, *wrapper)
    with subprocess.Popen(argv, cwd=root, stdout=subprocess.PIPE, text=True) as impostor:
        wait_until(lambda: select.select([impostor.stdout], [], [], 0)[0])
        impostor.stdout.readline()
        status = run(root, [COMMAND, "exec", "touch", "ran"]).returncode

        received = int(impostor.stdout.readline())

    # One that is as free as the caller is trusted, like any other process of the user's.
    is_trusted = kind == "unconfined"
    assert (status, received > 0, (root / "ran").exists()) == (0, is_trusted, not is_trusted)


@linux
def test_stop_signals_no_other_process_that_holds_the_name(cli, root):
    code = "connection.bind(address); connection.listen(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(root, code), **pipes) as holder:
        holder.stdout.readline()

        for action in ("start", "stop"):
            assert "not your daemon" in cli.json("daemon", action, exit_code=1)["reason"]
        assert cli("exec", "echo", "cold").stdout == "cold\n"

        holder.communicate(b"\n")
    assert holder.returncode == 0
