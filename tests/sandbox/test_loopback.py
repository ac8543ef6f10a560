"""`private-loopback` and a command's own Unix sockets: they work, and lead nowhere else."""

import os
import shutil
import socket
import sys
import textwrap
from pathlib import Path

import pytest
from confinements import (
    AVAILABLE,
    CURRENT,
    KERNEL_ABI,
    NATIVE,
    OLDER,
    PYTHON,
    named,
    on,
)

from stella.core.errors import SandboxError
from stella.core.report import Denial
from stella.policy import NetworkPolicy
from stella.sandbox import Command, Service

PROGRAM = os.path.basename(os.path.realpath(sys.executable))
EVERY_KERNEL = named(*NATIVE, machines=CURRENT + OLDER)
# The supervisor does the least with this kernel's Landlock, and the most with none.
BOTH_ENDS = [each for each in EVERY_KERNEL if each.abi in (0, KERNEL_ABI)]
ON_THE_HOST = named("seccomp", machines=BOTH_ENDS)
PRELUDE = """
import ctypes, errno, os, select, socket, struct, sys, threading, time
def attempt(address, family=socket.AF_INET, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as client:
        return errno.errorcode.get(client.connect_ex(address), "ok")
def unix_server(path, backlog=8):
    server = socket.socket(socket.AF_UNIX)
    server.bind(path)
    server.listen(backlog)
    return server
"""


def python(script, *arguments):
    return [*PYTHON, "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]


def words(outcome):
    assert (outcome.exit_code, outcome.stderr) == (0, b"")
    return outcome.stdout.decode().split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def as_unconfined(run, bare):
    """Assert that a script prints the same in the sandbox as outside it, with no denial."""

    def check(script, expected, **options):
        assert bare(python(script)).decode().split() == expected
        outcome = run(python(script), **options)
        assert (words(outcome), outcome.denials) == (expected, ())

    return check


@pytest.fixture
def start(machine, root, sandbox_of, request):
    """Start a script that the test talks to, a line at a time."""

    def start(script, *arguments):
        command = Command(tuple(python(script, *arguments)), root, timeout=60)
        service = Service(sandbox_of(machine.backend).start_service(command, confined=True))
        request.addfinalizer(service.close)
        return service

    return start


@on(EVERY_KERNEL)
@pytest.mark.parametrize("hosts", [(), ("mirror.example.com",)])
def test_a_command_reaches_its_own_listeners_under_every_spelling(as_unconfined, hosts):
    script = """
    V4, V6 = socket.AF_INET, socket.AF_INET6
    for family, bound, targets in (
        (V4, "127.0.0.1", [(V4, "127.0.0.1"), (V4, "0.0.0.0"), (V6, "::ffff:127.0.0.1")]),
        (V4, "", [(V4, "127.0.0.1"), (V4, "127.0.0.9")]),
        (V6, "::1", [(V6, "::1"), (V6, "::")]),
        (V6, "::", [(V6, "::1"), (V4, "127.0.0.1")]),
    ):
        server = socket.create_server((bound, 0), family=family, dualstack_ipv6=bound == "::")
        for client_family, host in targets:
            client = socket.socket(client_family)
            client.connect((host, server.getsockname()[1]))
            client.send(b"hi")
            print(server.accept()[0].recv(2).decode())
    """
    as_unconfined(script, ["hi"] * 9, settings={"allow_hosts": hosts})


@on(BOTH_ENDS)
def test_a_socket_keeps_its_options_and_its_place_in_an_epoll(as_unconfined):
    script = """
    server, client, poller = socket.socket(), socket.socket(), select.epoll()
    server.listen()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.setblocking(False)
    poller.register(client, select.EPOLLIN)
    client.connect_ex(server.getsockname())
    server.accept()[0].send(b"x")
    print(len(poller.poll(10)), client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
    print(os.get_blocking(client.fileno()), os.get_inheritable(client.fileno()))
    print(errno.errorcode.get(client.connect_ex(server.getsockname()), "EISCONN"))
    """
    as_unconfined(script, ["1", "1", "False", "False", "EISCONN"])


@on(BOTH_ENDS)
def test_a_port_that_was_found_by_binding_and_closing_is_free(as_unconfined):
    script = """
    for _ in range(3):
        with socket.socket() as finder:
            finder.bind(("127.0.0.1", 0))
            address = finder.getsockname()
        with socket.socket() as server:
            server.bind(address)
            server.listen()
            print(attempt(address))
        print(attempt(address))
    """
    as_unconfined(script, ["ok", "ECONNREFUSED"] * 3)


@on(BOTH_ENDS)
def test_a_socket_that_was_passed_to_a_child_and_left_idle_still_works(as_unconfined):
    script = """
    server, client = socket.create_server(("127.0.0.1", 0)), socket.socket()
    if os.fork() == 0:
        moved = client.dup()
        client.close()
        time.sleep(0.8)
        print(moved.connect_ex(server.getsockname()), flush=True)
        os._exit(0)
    client.close()
    os.wait()
    """
    as_unconfined(script, ["0"])


@on(BOTH_ENDS)
def test_a_connect_waits_while_the_backlog_is_full_and_others_go_on(as_unconfined):
    script = """
    def overflow(server, family):
        def connect():
            results.append(attempt(server.getsockname(), family))
        results, threads = [], [threading.Thread(target=connect) for _ in range(2)]
        for each in threads:
            each.start()
        time.sleep(0.2)
        socket.socket().close()
        accepted = [server.accept() for _ in threads]
        for each in threads:
            each.join()
        print(*results)
    overflow(socket.create_server(("127.0.0.1", 0), backlog=0), socket.AF_INET)
    overflow(unix_server(f"s{time.monotonic_ns()}", backlog=0), socket.AF_UNIX)
    """
    as_unconfined(script, ["ok"] * 4)


@on(BOTH_ENDS)
def test_ten_thousand_connections_and_five_thousand_servers_in_a_row(run):
    script = """
    def visit(server):
        with socket.create_connection(server.getsockname()) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            server.accept()[0].close()
    first = socket.create_server(("127.0.0.1", 0))
    for _ in range(10_000):
        visit(first)
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as server:
            visit(server)
    print(attempt(first.getsockname()))
    """
    assert words(run(python(script))) == ["ok"]


@on(BOTH_ENDS)
def test_a_reset_reaches_the_client(as_unconfined):
    script = """
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname(), timeout=10)
    server.accept()[0].close()
    try:
        for _ in range(1000):
            client.send(b"x")
            time.sleep(0.001)
    except BrokenPipeError:
        print("reset")
    """
    as_unconfined(script, ["reset"])


@on(BOTH_ENDS)
def test_waiting_for_ones_own_server_is_never_a_denial(as_unconfined):
    script = f"""
    port, name = ("127.0.0.1", {free_port()}), f"own-{{time.monotonic_ns()}}"
    client = socket.socket()
    for _ in range(200):
        results = attempt(port), attempt(name, socket.AF_UNIX), client.connect_ex(port) > 0
    servers = socket.create_server(port), unix_server(name)
    print(*results, attempt(port), attempt(name, socket.AF_UNIX), client.connect_ex(port))
    servers[1].close()
    print(attempt(name, socket.AF_UNIX))
    """
    as_unconfined(script, ["ECONNREFUSED", "ENOENT", "True", "ok", "ok", "0", "ECONNREFUSED"])


@on([each for each in EVERY_KERNEL if each.backend == "namespaces" or each.abi >= 6])
def test_waiting_for_ones_own_abstract_socket_is_not_a_denial_either(as_unconfined):
    script = """
    name = f"\\0own-{os.urandom(8).hex()}"
    print(*{attempt(name, socket.AF_UNIX) for _ in range(1500)})
    server = unix_server(name)
    print(attempt(name, socket.AF_UNIX))
    """
    as_unconfined(script, ["ECONNREFUSED", "ok"])


@on(BOTH_ENDS)
@pytest.mark.parametrize("hosts", [(), ("mirror.example.com",)])
def test_a_loopback_port_is_a_denial_if_the_host_listens_there(run, machine, listen, hosts):
    listener = listen("tcp4")
    script = "print(*(attempt(('127.0.0.1', int(port))) for port in sys.argv[1:]))"

    outcome = run(python(script, listener.target, free_port()), settings={"allow_hosts": hosts})

    refusal = "EACCES" if machine.backend == "seccomp" else "ECONNREFUSED"
    assert words(outcome) == [refusal, "ECONNREFUSED"]
    assert outcome.denials == (Denial("connect", listener.address, PROGRAM),)
    assert not listener.was_reached()


@on(BOTH_ENDS)
def test_it_is_no_denial_if_the_command_goes_on_to_serve_that_port(run, listen):
    listener = listen("tcp4")
    script = """
    port = int(sys.argv[1])
    for _ in range(1500):
        attempt(("127.0.0.1", port))
    server = socket.create_server(("::1", port), family=socket.AF_INET6)
    print(attempt(("::1", port), socket.AF_INET6), attempt(("127.0.0.1", port)) == "ok")
    """
    outcome = run(python(script, listener.target), settings={"fail_on_denial": True})

    assert (words(outcome), outcome.denials, outcome.violations) == (["ok", "False"], (), ())
    assert not listener.was_reached()


@on(ON_THE_HOST)
def test_a_port_that_the_command_has_left_and_the_host_has_taken_is_refused(start):
    service = start("""
    server = socket.create_server(("127.0.0.1", 0), backlog=0)
    address, waiting = server.getsockname(), [socket.socket() for _ in range(3)]
    for client in waiting:
        client.setblocking(False)
        client.connect_ex(address)
    server.close()
    print(address[1], flush=True)
    input()
    # The clients that did not fit in the backlog would send their SYN again after a second.
    time.sleep(1.3)
    print(attempt(address), flush=True)
    """)
    with socket.create_server(("127.0.0.1", int(service.stdout.readline()))) as host:
        service.stdin.write(b"\n")

        assert service.stdout.readline() == b"EACCES\n"

        host.setblocking(False)
        with pytest.raises(BlockingIOError):
            host.accept()


@on(BOTH_ENDS)
def test_one_call_does_not_reach_the_listener_of_another(start, run, bare, machine):
    service = start("""
    server = socket.create_server(("127.0.0.1", 0))
    print(server.getsockname()[1], flush=True)
    input()
    """)
    client = python(
        "print(attempt(('127.0.0.1', int(sys.argv[1]))))", int(service.stdout.readline())
    )

    assert words(run(client)) != ["ok"]
    # The documented difference: on seccomp, the port is the host's.
    assert (bare(client) == b"ok\n") == (machine.backend == "seccomp")


@on(ON_THE_HOST)
@pytest.mark.parametrize("bound", ["127.0.0.1", "0.0.0.0"])
def test_a_command_cannot_share_a_port_with_a_host_listener(run, bare, bound):
    script = """
    try:
        socket.create_server((sys.argv[1], int(sys.argv[2])), reuse_port=True)
    except OSError as error:
        print(errno.errorcode[error.errno])
    """
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as host:
        argv = python(script, bound, host.getsockname()[1])
        assert bare(argv) == b""

        assert words(run(argv)) == ["EADDRINUSE"]


@on(EVERY_KERNEL)
def test_a_socket_is_never_connected_a_second_time(run, bare, listen):
    listener = listen("tcp4")
    script = """
    server = socket.create_server(("127.0.0.1", 0))
    client = socket.create_connection(server.getsockname())
    for each in (client, server.accept()[0]):
        ctypes.CDLL(None).connect(each.fileno(), bytes(16), 16)
        print(each.connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0)
    """
    assert bare(python(script, listener.target)).split() == [b"True"] * 2
    assert listener.was_reached()

    assert words(run(python(script, listener.target))) == ["False"] * 2
    assert not listener.was_reached()


@on(ON_THE_HOST)
def test_the_options_that_confine_a_socket_cannot_be_changed(run, bare):
    script = """
    IP_MINTTL, TCP_FASTOPEN_CONNECT = 21, 30
    for level, name, value in (
        (socket.IPPROTO_IP, IP_MINTTL, 7),
        (socket.IPPROTO_IP, socket.IP_TTL, 7),
        (socket.IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1),
    ):
        with socket.socket() as each:
            try:
                each.setsockopt(level, name, value)
            except OSError:
                pass
            print(each.getsockopt(level, name) == value)
    with socket.socket() as each:
        try:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
        except PermissionError:
            pass
        print(each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"")
    """
    assert bare(python(script)).split() == [b"True"] * 4
    assert words(run(python(script))) == ["False"] * 4


@on(named("seccomp") * ("unshare" in AVAILABLE))
def test_nothing_off_the_machine_connects_in_and_no_privileged_port_is_lent(machine, bare):
    if not shutil.which("ip"):
        pytest.skip("needs ip")
    script = Path(__file__).with_name("second_host.py")

    printed = bare(["unshare", "-rn", sys.executable, script])

    assert printed.decode().splitlines() == ["unconfined True True", "confined False False"]


@on(ON_THE_HOST)
def test_a_fully_denied_command_cannot_listen_on_the_host(run):
    script = """
    for serve in (lambda: socket.create_server(("127.0.0.1", 0)), lambda: socket.socket().listen()):
        try:
            serve()
            print("served")
        except OSError:
            print("refused")
    """
    assert words(run(python(script))) == ["served"] * 2
    assert words(run(python(script), network=NetworkPolicy.DENY)) == ["refused"] * 2


@on(named("seccomp"))
def test_a_udp_server_is_told_why_it_failed_with_only_flags_that_apply(run):
    outcome = run(python("socket.socket(type=socket.SOCK_DGRAM).bind(('127.0.0.1', 8125))"))

    [hint] = outcome.hints
    assert "127.0.0.1:8125 (UDP)" in hint
    assert "--allow-network" not in hint


@on(BOTH_ENDS)
def test_a_datagram_to_a_port_that_nobody_listens_on_is_lost_as_it_is_outside(as_unconfined):
    script = f"""
    address, client = ("127.0.0.1", {free_port()}), socket.socket(type=socket.SOCK_DGRAM)
    print(client.sendto(b"metric:1|c", address), client.connect_ex(address))
    print(client.getsockname()[0])
    """
    as_unconfined(script, ["10", "0", "127.0.0.1"])


@on(named("namespaces", machines=BOTH_ENDS))
def test_udp_works_inside_a_network_namespace(as_unconfined):
    script = """
    server, client = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
    server.bind(("127.0.0.1", 0))
    client.sendto(b"a", server.getsockname())
    client.connect(server.getsockname())
    client.send(b"b")
    print(server.recv(1).decode(), server.recv(1).decode())
    """
    as_unconfined(script, ["a", "b"])


@on(EVERY_KERNEL)
def test_a_command_reaches_its_own_unix_socket_under_any_name(run):
    script = """
    path = os.path.join(os.environ["TMPDIR"], "first")
    server = unix_server(path)
    os.rename(path, path := path.replace("first", "second"))
    os.symlink(path, "link")
    print(attempt(path, socket.AF_UNIX), attempt("link", socket.AF_UNIX))
    os.chdir(os.environ["TMPDIR"])
    print(attempt("second", socket.AF_UNIX))
    """
    outcome = run(python(script))

    assert (words(outcome), outcome.denials) == (["ok"] * 3, ())


@on(EVERY_KERNEL)
def test_a_hosts_socket_that_takes_the_name_of_the_commands_own_is_not_reached(run, bare, listen):
    listener = listen("path-stream")
    script = """
    server = unix_server(name := f"own{time.monotonic_ns()}")
    os.unlink(name)
    os.link(sys.argv[1], name)
    print(attempt(name, socket.AF_UNIX))
    """
    assert bare(python(script, listener.target), cwd=listen.folder) == b"ok\n"
    assert listener.was_reached()

    assert words(run(python(script, listener.target), workspace=listen.folder)) == ["EACCES"]
    assert not listener.was_reached()


@on(named(*NATIVE) * (KERNEL_ABI >= 9))
def test_an_allowed_socket_is_reached_and_its_neighbour_is_not(run, machine, listen):
    # Through the layer over /tmp, nothing is bound to a socket's file.
    refusals = {"EACCES", "ECONNREFUSED"} if machine.backend == "namespaces" else {"EACCES"}
    allowed, other = listen("path-stream"), listen("path-stream")
    argv = python("print(*(attempt(x, socket.AF_UNIX) for x in sys.argv[1:]))")
    argv += [allowed.target, other.target]
    settings = {"allow_sockets": (Path(allowed.target),)}

    outcome = run(argv, settings=settings)

    assert words(outcome) in [["ok", each] for each in refusals]
    assert (allowed.was_reached(), other.was_reached()) == (True, False)
    assert outcome.denials == (Denial("connect", other.address, PROGRAM),)
    assert "network" in outcome.guarantees
    assert "host-sockets" not in outcome.guarantees
    # As a foundry tool runs.
    assert set(words(run(argv, settings=settings, network=NetworkPolicy.DENY))) <= refusals
    assert not allowed.was_reached()


@on(named(*NATIVE) * (KERNEL_ABI >= 9))
def test_an_allowed_socket_is_reached_after_its_server_restarts(machine, sandbox_of, root, listen):
    path = listen.folder / "db"
    sandbox = sandbox_of(machine.backend, allow_sockets=(path,))
    command = Command(tuple(python("print(attempt(sys.argv[1], socket.AF_UNIX))", path)), root, 60)
    for _ in range(3):
        with socket.create_server(str(path), family=socket.AF_UNIX):
            assert words(sandbox.run(command, confined=True)) == ["ok"]
        path.unlink()

    with pytest.raises(SandboxError, match="start its server first"):
        sandbox.run(command, confined=True)
    path.mkdir()
    with pytest.raises(SandboxError, match="it is not a Unix socket"):
        sandbox.run(command, confined=True)


@on([each for each in CURRENT + OLDER if each.backend not in NATIVE or each.abi < 9])
def test_an_allowed_socket_that_cannot_be_enforced_stops_the_launch(run, root, listen):
    settings = {"allow_sockets": (Path(listen("path-stream").target),)}

    with pytest.raises(SandboxError, match="--allow-socket cannot be enforced"):
        run("touch ran", settings=settings)

    assert not (root / "ran").exists()
