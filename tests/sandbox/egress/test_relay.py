"""The relay carries its own call's bytes faithfully, and nobody else's."""

import random
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from confinements import on
from network_client import BOTH, EVERY_CAP, REFUSED, WITH_AND_WITHOUT_LANDLOCK, counts
from network_servers import DISCARD, ECHO, page
from private_network import HOST, WEB
from waiting import wait_until

REQUEST = b"GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n"
# It outlives Stella if it can, tries each way out, and says that it has.
SURVIVOR = f"""
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
socket.setdefaulttimeout(0.5)
early = [socket.socket() for _ in range(2)]
open("ready", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
for made, address in zip(early, ("{WEB}", "127.0.0.1")):
    attempt(made.connect, (address, 80))
for host in ("{WEB}", "127.0.0.1", "{HOST}", "other.test"):
    attempt(get, host)
attempt(send_datagram, "{WEB}", {ECHO}, b"ping")
open("tried", "w").close()
"""


def listening_ports(network):
    """The host's TCP ports that are listened on."""
    tables = (Path(f"/proc/{network.host.pid}/net/{name}").read_text() for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@on(EVERY_CAP)
def test_no_other_process_or_call_can_use_it(control, confined, network, servers):
    before = listening_ports(network)
    assert 8080 in before
    owner, other = confined("allowed.test"), confined("second.test")
    [address] = owner.lookup("allowed.test")
    connection = owner.connect(address, 80)
    ports = listening_ports(network) - before | {owner.peer(connection)[1]} - {80}

    for stranger in (control, other):
        for port in ports:
            for loopback in ("127.0.0.1", "::1"):
                assert stranger.exchange(loopback, port, REQUEST) in (b"", *REFUSED)
    assert other.get(address, site="allowed.test") in REFUSED

    owner.send(connection, REQUEST)
    assert owner.receive(connection).endswith(page("allowed.test").encode())
    assert counts(owner.finish()) == {("allowed.test", 80): 1}
    assert other.finish().connections == ()
    assert servers.reached() == [(WEB, 80)]
    assert listening_ports(network) == before


@on(WITH_AND_WITHOUT_LANDLOCK)
def test_bytes_arrive_unchanged_both_ways_across_a_half_close(confined):
    data = b"\0" + random.Random(0).randbytes(8 << 20)
    client = confined(f"allowed.test:{ECHO}")

    is_unchanged = client.echo("allowed.test", ECHO, data) == data

    assert is_unchanged


@on(EVERY_CAP)
@pytest.mark.parametrize("data", [b"GET", bytes(4 << 20)], ids=["undecided", "large"])
def test_what_is_sent_just_before_the_command_exits_still_arrives(confined, servers, root, data):
    (root / "data").write_bytes(data)
    client = confined(f"allowed.test:{DISCARD}")
    send = f"send(connect('allowed.test', {DISCARD}), open('data', 'rb').read())"

    client.begin("execute", f"try: {send}\nfinally: os._exit(0)")

    assert counts(client.call.outcome()) == {("allowed.test", DISCARD): 1}
    assert len(servers.received()) == len(data)


@on(BOTH)
def test_a_closed_port_refuses_the_connection_and_is_no_denial(control, confined):
    assert control.connect("allowed.test", 81) == "ECONNREFUSED"
    client = confined("allowed.test:81", "localhost:81")

    assert client.get("allowed.test", 81) in REFUSED
    # A script that waits for a database takes a successful connect to mean that it is up.
    assert client.connect("127.0.0.1", 81) == "ECONNREFUSED"

    outcome = client.finish()
    assert outcome.denials == outcome.connections == ()


@on(BOTH)
def test_a_server_that_stalls_holds_up_neither_another_connection_nor_the_end(confined, network):
    with network.remote.socket(WEB) as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        stalled.bind((WEB, 81))
        stalled.listen()
        client = confined("allowed.test", "allowed.test:81")
        client.connect("allowed.test", 81)
        fill = "held[0].settimeout(0.2)\nwhile True: held[0].send(bytes(1 << 20))"
        assert client.execute(fill) == "TimeoutError"

        assert client.get("allowed.test") == page("allowed.test")

        assert not client.finish().timed_out


@on(WITH_AND_WITHOUT_LANDLOCK)
@pytest.mark.parametrize("victim", ["stella", "init", "relay"])
def test_nothing_opens_when_a_part_of_stella_dies(
    control, confined, own_stella, servers, root, victim
):
    (root / "go").touch()
    control.execute(f"os.chdir('{root}'){SURVIVOR}socket.setdefaulttimeout(15)")
    assert len(servers.visits()) == 7
    for name in ("ready", "go", "tried"):
        (root / name).unlink()
    client = confined("allowed.test", stella=own_stella)
    assert client.get("allowed.test") == page("allowed.test")
    servers.forget()
    client.begin("execute", SURVIVOR)
    wait_until((root / "ready").exists)
    [init] = own_stella.process.children()
    [command] = init.children()

    if victim == "relay":
        # It is a part of Stella's process, and can do nothing without descriptors.
        own_stella.process.rlimit(psutil.RLIMIT_NOFILE, (3, 3))
    else:
        (init if victim == "init" else own_stella.process).kill()
    (root / "go").touch()

    wait_until(lambda: has_ended(command) or (root / "tried").exists())
    assert servers.visits(dns=True) == []
