"""What was refused is recorded, and what is routine is not."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from confinements import AVAILABLE, CURRENT, KERNEL_ABI, NATIVE, OLDER, PYTHON, named, on

from stella.core.errors import SandboxError
from stella.core.report import Denial
from stella.policy import NetworkPolicy
from stella.sandbox.egress import MAX_DENIALS

ROUTES = (*PYTHON, Path(__file__).with_name("routes.py"))
PROGRAM = os.path.basename(os.path.realpath(sys.executable))
# Recording differs only with whether Landlock confines Unix sockets.
WITH_AND_WITHOUT_LANDLOCK = CURRENT + [each for each in OLDER if each.abi == 0]


@on(named("seccomp", machines=WITH_AND_WITHOUT_LANDLOCK))
@pytest.mark.parametrize(
    ("route", "kind", "call"),
    [
        ("tcp4", "tcp4", "connect"),
        ("tcp6", "tcp6", "connect"),
        ("udp4", "udp4", "sendto"),
        ("sendmsg", "udp4", "sendmsg"),
    ],
)
def test_a_refused_address_is_recorded_with_its_call_and_program(run, listen, route, kind, call):
    listener = listen(kind)

    outcome = run([*ROUTES, route, listener.target])

    assert outcome.denials == (Denial(call, listener.address, PROGRAM),)
    assert outcome.violations == ()
    assert b"PermissionError" in outcome.stderr


@on(named(*NATIVE, machines=WITH_AND_WITHOUT_LANDLOCK))
@pytest.mark.parametrize("kind", ["path-stream", "abstract-stream"])
def test_a_refused_unix_socket_is_recorded(run, listen, kind):
    listener = listen(kind)

    outcome = run([*ROUTES, "stream", listener.target])

    assert outcome.denials == (Denial("connect", listener.address, PROGRAM),)


@on(named(*NATIVE) * ("unshare" in AVAILABLE))
def test_another_host_and_the_resolver_are_refused_and_recorded(machine, bare):
    script = Path(__file__).with_name("own_network.py")

    printed = bare(["unshare", "-rnm", sys.executable, script, machine.backend])

    assert json.loads(printed) == [0, 2, ["127.0.0.53:53", "192.0.2.7:80"]]


@on(named("seccomp"))
def test_a_client_that_sets_options_and_binds_first_still_names_its_address(run, listen):
    listener = listen("tcp4")
    script = f"""
import socket
client = socket.socket()
client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.bind(("", 0))
client.settimeout(5)
client.connect(("127.0.0.1", {listener.target}))
"""
    assert [each.address for each in run([*PYTHON, "-c", script]).denials] == [listener.address]


@on(named(*NATIVE) * ("unshare" in AVAILABLE))
def test_what_is_sent_to_a_resolver_is_recorded_even_if_it_is_no_query(machine, bare, cli):
    script = "import socket as s; s.socket(type=s.SOCK_DGRAM).sendto(b'x', ('127.0.0.53', 53))"
    options = ("--sandbox-backend", machine.backend, "--report", "/dev/stdout")

    printed = bare(["unshare", "-rn", cli.path, "exec", *options, "--", *PYTHON, "-c", script])

    denial = {"call": "sendto", "address": "127.0.0.53:53", "program": PROGRAM, "name": None}
    assert json.loads(printed)["denials"] == [denial]


@on(named("seccomp"))
def test_node_is_recorded_too(run, listen):
    if not shutil.which("node"):
        pytest.skip("needs node")
    listener = listen("tcp4")

    outcome = run(["node", "-e", f"require('net').connect({listener.target}, '127.0.0.1')"])

    assert [each.address for each in outcome.denials] == [listener.address]


@on(named(*NATIVE, machines=WITH_AND_WITHOUT_LANDLOCK))
def test_routine_probes_are_not_denials(run):
    script = """
import pwd, socket
pwd.getpwall()
socket.if_nameindex()
socket.getaddrinfo("localhost", None)
try:
    socket.socket(socket.AF_INET6).bind(("::1", 0))
except OSError:
    pass
raise SystemExit(3)
"""
    outcome = run([*PYTHON, "-c", script])

    assert (outcome.exit_code, outcome.denials, outcome.hints) == (3, (), ())


@on(named(*NATIVE) * (KERNEL_ABI >= 9))
def test_a_commands_own_unix_sockets_work_and_are_not_denials(run, listen):
    script = """
import os, socket
for bound, reached in (("own", os.path.abspath("own")), (f"\\0own-{os.getcwd()}",) * 2):
    server = socket.socket(socket.AF_UNIX)
    server.bind(bound)
    server.listen()
    socket.socket(socket.AF_UNIX).connect(reached)
"""
    outcome = run([*PYTHON, "-c", script], workspace=listen.folder)

    assert (outcome.exit_code, outcome.denials) == (0, ())


@on(named("seccomp"))
def test_a_flood_of_denials_is_capped_and_counted(run, listen):
    listener = listen("tcp4")
    attempt = f"s.socket().connect_ex(('127.0.0.1', {listener.target}))"

    outcome = run([*PYTHON, "-c", f"import _socket as s\nfor _ in range(1500): {attempt}"])

    assert len(outcome.denials) == MAX_DENIALS
    assert outcome.hints == ("500 more denials followed the first 1,000",)


@on(named(*NATIVE))
def test_fail_on_denial_makes_a_denial_a_violation(run, listen):
    listener = listen("path-stream")

    outcome = run([*ROUTES, "stream", listener.target], settings={"fail_on_denial": True})

    [violation] = outcome.violations
    assert violation.rule == "denial"
    assert listener.address in violation.detail


@on(CURRENT)
def test_fail_on_denial_refuses_to_start_where_nothing_would_be_recorded(run, machine, root):
    network = NetworkPolicy.ALLOW if machine.backend in NATIVE else NetworkPolicy.DENY

    with pytest.raises(SandboxError, match="--fail-on-denial needs a record"):
        run("touch ran", settings={"fail_on_denial": True}, network=network)

    assert not (root / "ran").exists()


@on(named(*NATIVE))
@pytest.mark.parametrize("network", [NetworkPolicy.DENY, NetworkPolicy.ALLOW])
def test_a_command_gets_no_seccomp_listener_of_its_own(run, bare, network):
    script = """
import ctypes, os, struct
libc = ctypes.CDLL(None, use_errno=True)
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
number = 277 if os.uname().machine == "aarch64" else 317
print(libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0)
"""
    assert bare([*PYTHON, "-c", script]) == b"True\n"
    assert run([*PYTHON, "-c", script], network=network).stdout == b"False\n"
