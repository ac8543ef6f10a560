"""Whatever a command does, what Stella and the init hold for it is bounded."""

from typing import NamedTuple

import psutil
import pytest
from confinements import on
from network_client import BOTH, NO_SUCH_NAME, counts
from network_servers import ECHO, page
from private_network import LOCAL_RESOLVER, OTHER, WEB
from waiting import wait_until

from stella.sandbox.egress import MAX_DENIALS

MAX_RELAYED = 256
# Two for each of the 1,024 sockets that the supervisor may hold, and some to spare.
MAX_DESCRIPTORS = 2100
# Queries that are sent without waiting for the replies.
QUERIES = f"""
def question(index):
    label = b"n%d" % index
    name = bytes([len(label)]) + label + {{suffix}}
    return bytes.fromhex("0001 0100 0001 0000 0000 0000") + name + bytes.fromhex("0001 0001")
def open_socket():
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.connect(("{LOCAL_RESOLVER}", 53))
    made.setblocking(False)
    return made
for index in range(2500):
    if index % 2 == 0:
        sender = open_socket()
    attempt(sender.send, question(index))
"""
FLOODS = {
    "unused-sockets": "for _ in range(2500): socket.socket().close()",
    "bound-sockets": "for _ in range(2500): socket.socket().bind(('127.0.0.1', 0))",
    "listeners": "for _ in range(2500): socket.create_server(('127.0.0.1', 0)).close()",
    "unused-udp-sockets": "for _ in range(2500): socket.socket(type=socket.SOCK_DGRAM).close()",
    "denied-connects": f"for _ in range(2500): attempt(connect, '{OTHER}', 80)",
    "denied-lookups": "for index in range(1200): attempt(lookup, f'n{index}.other.test')",
    "denied-queries": QUERIES.format(suffix=b"\5other\4test\0"),
    "allowed-queries": QUERIES.format(suffix=b"\7allowed\4test\0"),
    "allowed-connects": "for _ in range(300): assert get('allowed.test').startswith('allowed')",
}
# One of these requests is made when the copies of closed sockets have taken every descriptor.
AT_THE_LIMIT = """
result = set()
for count in range(1100):
    socket.socket().close()
    if count > 950:
        result.add(attempt(get, "allowed.test"))
"""


class Usage(NamedTuple):
    descriptors: int
    threads: int
    megabytes: int


def usage(stella):
    """The init shares Stella's memory, but not its descriptors."""
    processes = [stella.process, *stella.process.children()]
    return Usage(
        sum(each.num_fds() for each in processes),
        sum(each.num_threads() for each in processes),
        stella.process.memory_info().rss >> 20,
    )


@on(BOTH)
@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_costs_a_bounded_amount_and_the_call_goes_on(confined, own_stella, servers, flood):
    servers.zone["*.allowed.test"] = (WEB,)
    client = confined("allowed.test", "*.allowed.test", stella=own_stella)
    assert client.get("allowed.test") == page("allowed.test")
    before = usage(own_stella)

    assert client.execute(FLOODS[flood]) is None

    after = usage(own_stella)
    assert after.descriptors - before.descriptors < MAX_DESCRIPTORS
    # One for each query that is pending, and those that have answered but not yet exited.
    assert after.threads - before.threads < 100
    assert after.megabytes - before.megabytes < 40
    wait_until(lambda: usage(own_stella).descriptors - before.descriptors < 20, patience=20)
    wait_until(lambda: client.get("allowed.test") == page("allowed.test"), patience=20)
    assert client.lookup("other.test") == NO_SUCH_NAME
    assert len(client.finish().denials) <= MAX_DENIALS


@on(BOTH)
def test_a_flood_fits_in_the_usual_limit_on_descriptors(confined, own_stella):
    own_stella.process.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    client = confined("allowed.test", stella=own_stella)

    result = client.execute(AT_THE_LIMIT)

    assert result == {page("allowed.test")}


@on(BOTH)
def test_only_so_many_connections_are_open_at_once(control, confined, own_stella):
    own_stella.process.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
    hold = f"result = [attempt(connect, 'allowed.test', {ECHO}) for _ in range(300)]"
    assert control.execute(hold) == [*range(300)]
    control.close_all()
    client = confined(f"allowed.test:{ECHO}", stella=own_stella)

    results = client.execute(hold)

    assert results[:MAX_RELAYED] == [*range(MAX_RELAYED)]
    assert set(results[MAX_RELAYED:]) == {"ENOBUFS"}
    client.close_all()
    wait_until(lambda: client.exchange("allowed.test", ECHO, b"\0") == b"\0", patience=20)
    assert counts(client.finish())["allowed.test", ECHO] > MAX_RELAYED


@on(BOTH)
def test_connections_that_the_command_has_closed_do_not_count(confined, network):
    """This server never closes its end, nor even accepts."""
    with network.remote.socket(WEB) as server:
        server.bind((WEB, 0))
        server.listen(1024)
        port = server.getsockname()[1]
        client = confined(f"{WEB}:{port}", f"{WEB}:{ECHO}")
        idle = client.connect(WEB, ECHO)
        brief = f"with socket.create_connection(('{WEB}', {port})) as each: each.send(bytes(1))"

        assert client.execute(f"for _ in range(300):\n    {brief}") is None

        client.send(idle, b"\0")
        assert client.receive(idle) == b"\0"
        assert counts(client.finish())[WEB, port] == 300
        for _ in range(300):
            with server.accept()[0] as each:
                assert each.recv(2) == b"\0"


@on(BOTH)
def test_a_call_leaves_nothing_behind_in_stella(confined, own_stella):
    def call():
        client = confined("allowed.test", f"allowed.test:{ECHO}", stella=own_stella)
        assert client.get("allowed.test") == page("allowed.test")
        assert client.lookup("other.test") == NO_SUCH_NAME
        assert client.connect("allowed.test", ECHO) == 0
        client.finish()

    call()
    wait_until(lambda: not own_stella.process.children())
    before = usage(own_stella)

    for _ in range(8):
        call()

    wait_until(lambda: own_stella.process.num_fds() <= before.descriptors, patience=20)
    wait_until(lambda: own_stella.process.num_threads() <= before.threads, patience=20)
