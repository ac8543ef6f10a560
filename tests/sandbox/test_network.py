"""`network`, `host-sockets` and `private-loopback`: every route, on all that claims to stop it."""

import os
import platform
import socket
import subprocess
from pathlib import Path

import pytest
from confinements import (
    CURRENT,
    IS_LINUX,
    IS_ROOT,
    KERNEL_ABI,
    NATIVE,
    PYTHON,
    named,
    on,
    only_if,
    promising,
)

from stella.policy import NetworkPolicy
from stella.sandbox import Command

ROUTES = (*PYTHON, Path(__file__).with_name("routes.py"))
UNRELATED = ("mirror.example.com", "localhost:1")
# Each route with the kind of listener that it aims at.
TO_PORTS = [("tcp4",) * 2, ("tcp6",) * 2, ("udp4",) * 2, ("udp6",) * 2]
TO_PORTS += [("mapped", "tcp4"), ("sendmsg", "udp4"), ("dns", "udp4")]
TO_SOCKETS = [("stream", "path-stream"), ("symlink", "path-stream")]
TO_SOCKETS += [(route, "path-datagram") for route in ("datagram", "pair-sendto")]
if IS_LINUX:
    TO_PORTS += [("mptcp", "tcp4"), ("fast-open", "tcp4")]
    TO_SOCKETS += [("stream", "abstract-stream"), ("pair-connect", "path-datagram")]
    TO_SOCKETS += [(route, "abstract-datagram") for route in ("datagram", "pair-sendto")]


def on_each_route(guarantee, routes):
    """Every route with this kernel's Landlock and with none. The first with those in between."""
    cases = [
        pytest.param(machine, *route, id="-".join((str(machine), *route)))
        for machine in promising(guarantee)
        for route in (routes if machine.abi in (0, KERNEL_ABI) else routes[:1])
    ]
    return pytest.mark.parametrize(("machine", "route", "kind"), cases, indirect=["machine"])


@pytest.fixture(scope="session")
def compiled_routes(tmp_path_factory):
    program = tmp_path_factory.mktemp("routes") / "routes"
    subprocess.run(["cc", "-o", program, Path(__file__).with_name("routes.c")], check=True)
    return program


@pytest.fixture
def assert_stopped(run, root, machine):
    """With an empty list, and on a backend that takes one, with a list of other hosts too."""

    def check(argv, listener):
        control = subprocess.run(argv, cwd=root, capture_output=True, check=False)
        if control.returncode != 0:
            pytest.skip(f"this machine has no such route: {control.stderr[-200:]}")
        assert listener is None or listener.was_reached(wait=5)

        for hosts in [UNRELATED] * (machine.backend in NATIVE) + [()]:
            outcome = run(argv, settings={"allow_hosts": hosts})

            assert ("allowlist" in outcome.guarantees) == bool(hosts)
            assert not listener.was_reached() if listener else outcome.exit_code != 0
        return outcome

    return check


@on_each_route("network", TO_PORTS)
def test_no_route_reaches_the_hosts_loopback(assert_stopped, listen, route, kind):
    listener = listen(kind)
    assert "network" in assert_stopped([*ROUTES, route, listener.target], listener).guarantees


@on(promising("network", CURRENT) * IS_LINUX)
@pytest.mark.parametrize("route", ["io_uring"] + ["i386"] * (platform.machine() == "x86_64"))
def test_no_other_way_into_the_kernel_reaches_it(assert_stopped, listen, compiled_routes, route):
    listener = listen("tcp4")
    assert_stopped([compiled_routes, route, listener.target], listener)


@on_each_route("host-sockets", TO_SOCKETS)
def test_no_route_reaches_a_unix_socket_outside(assert_stopped, listen, route, kind):
    listener = listen(kind)
    assert "host-sockets" in assert_stopped([*ROUTES, route, listener.target], listener).guarantees


@on(promising("host-sockets"))
def test_a_hosts_socket_is_out_of_reach_even_inside_the_workspace(run, bare, listen):
    listener = listen("path-stream")
    bare([*ROUTES, "stream", listener.target])
    assert listener.was_reached()

    run([*ROUTES, "stream", listener.target], workspace=listen.folder)

    assert not listener.was_reached()


@on(named(*NATIVE))
@pytest.mark.parametrize("route", ["vsock"] + ["raw", "packet"] * IS_ROOT)
def test_sockets_that_need_no_route_do_not_open(assert_stopped, route):
    assert b"PermissionError" in assert_stopped([*ROUTES, route, "0"], None).stderr


@on(promising("network", CURRENT))
def test_an_inheritable_connection_is_not_inherited(run, bare, listen):
    listener = listen("udp4")
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect(listener.socket.getsockname())
        os.set_inheritable(client.fileno(), True)
        send = [*PYTHON, "-c", f"import os; os.write({client.fileno()}, b'x')"]
        bare(send, close_fds=False)
        assert listener.was_reached(wait=5)

        assert run(send).exit_code != 0

    assert not listener.was_reached()


@on(CURRENT)
def test_an_allowed_command_reaches_the_network_and_keeps_the_rest(run, machine, listen, outside):
    listener = listen("tcp4")

    outcome = run([*ROUTES, "tcp4", listener.target], network=NetworkPolicy.ALLOW)
    run(f"touch {outside}/file", network=NetworkPolicy.ALLOW)

    assert listener.was_reached(wait=5)
    lost = ("network", "host-sockets", "private-loopback")
    assert outcome.guarantees == tuple(each for each in machine.promised if each not in lost)
    assert (outside / "file").exists() == ("writes" not in machine.promised)


@on(promising("network", CURRENT))
def test_a_waiver_does_not_open_a_network_that_can_be_denied(run, listen):
    listener = listen("tcp4")

    outcome = run([*ROUTES, "tcp4", listener.target], network=NetworkPolicy.DENY_IF_POSSIBLE)

    assert "network" in outcome.guarantees
    assert not listener.was_reached()


@on(named("namespaces", machines=promising("private-loopback")))
def test_a_command_serves_itself_on_a_port_that_the_host_is_using(run, listen):
    listener = listen("tcp4")
    script = f"""
import socket
for host, family in (("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)):
    server = socket.create_server((host, {listener.target}), family=family)
    socket.create_connection((host, {listener.target})).send(b"hi")
    print(server.accept()[0].recv(2).decode())
"""
    outcome = run([*PYTHON, "-c", script])

    assert (outcome.stdout, outcome.denials) == (b"hi\nhi\n", ())
    assert not listener.was_reached()


@only_if("namespaces" in NATIVE)
def test_two_calls_never_share_a_network(sandbox_of, root):
    sandbox = sandbox_of("namespaces")
    command = Command(("sh", "-c", "readlink /proc/self/ns/net; cat"), root, timeout=60)
    calls = [sandbox.start_service(command, confined=True) for _ in range(2)]
    pipes = [call.take_pipes() for call in calls]

    networks = {os.read(stdout, 100) for _, stdout in pipes}

    for call, (stdin, stdout) in zip(calls, pipes, strict=True):
        os.close(stdin)
        assert call.wait().exit_code == 0
        os.close(stdout)
    assert len(networks) == 2
