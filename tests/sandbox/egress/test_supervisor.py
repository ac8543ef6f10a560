"""The supervisor acts outside Landlock, so each refusal is tested against a live listener."""

import pytest
from confinements import named, on
from network_client import BOTH, EVERY_CAP, NO_SUCH_NAME, REFUSED
from network_servers import ECHO, page
from private_network import HOST, HOST6, PRIVATE, WEB, WEB6
from waiting import wait_until

REMOTE = [WEB, WEB6, f"::ffff:{WEB}", PRIVATE, "198.18.0.1", "198.19.255.254"]
LOCAL = [HOST, HOST6, "127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"]
BECOME_UNDUMPABLE = "import ctypes; assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0"


@on(EVERY_CAP)
@pytest.mark.parametrize("hosts", [(), ("allowed.test",)], ids=["empty", "unrelated"])
def test_no_live_listener_is_reached_and_each_attempt_is_listed(control, confined, servers, hosts):
    addresses = REMOTE + LOCAL
    assert [control.connect(each, 80) for each in addresses] == [*range(len(addresses))]
    client = confined(*hosts)

    assert [each for each in addresses if client.connect(each, 80) not in REFUSED] == []

    outcome = client.finish()
    assert servers.visits(dns=True) == []
    assert (len(outcome.denials), outcome.connections) == (len(addresses), ())


@on(EVERY_CAP)
def test_a_list_opens_no_udp(control, confined, servers):
    control.send_datagram("allowed.test", ECHO, b"ping")
    wait_until(lambda: servers.reached() == [(WEB, ECHO)])
    client = confined(f"allowed.test:{ECHO}", f"{WEB}:{ECHO}")

    for host in ("allowed.test", WEB):
        client.send_datagram(host, ECHO, b"ping")

    assert len(client.finish().denials) == 2
    assert servers.reached() == []


@on(EVERY_CAP)
def test_a_process_that_cannot_be_inspected_gains_nothing(control, confined, servers):
    """Root can inspect any process, so Stella is an ordinary user here."""
    targets = [(WEB, 80), ("127.0.0.1", 80), (HOST, 80)]
    assert [control.connect(*each) for each in targets] == [0, 1, 2]
    client = confined("allowed.test", ordinary=True)
    assert client.get("allowed.test") == page("allowed.test")
    servers.forget()
    client.execute("held.extend(socket.socket() for _ in range(3))")

    client.execute(BECOME_UNDUMPABLE)

    for index, target in enumerate(targets):
        assert client.execute(f"held[{index}].connect({target})") in REFUSED
        assert client.connect(*target) in REFUSED
    assert client.lookup("other.test") in (NO_SUCH_NAME, "EAI_AGAIN", "EACCES")
    assert client.finish().denials
    assert servers.visits(dns=True) == []


@on(named("namespaces", machines=EVERY_CAP))
def test_such_a_process_keeps_a_loopback_that_is_the_calls_own(confined):
    client = confined(ordinary=True)
    client.execute(BECOME_UNDUMPABLE)

    assert client.listen("127.0.0.1", 5000) is None
    assert client.connect("127.0.0.1", 5000) == 1

    assert client.finish().denials == ()


@on(EVERY_CAP)
@pytest.mark.parametrize(("wildcard", "address"), [("0.0.0.0", HOST), ("::", HOST6)])
def test_no_other_machine_can_connect_in(control, confined, network, wildcard, address):
    def is_open(port):
        with network.remote.socket(address) as visitor:
            return visitor.connect_ex((address, port)) == 0

    control.listen(wildcard, 5000)
    assert is_open(5000)
    client = confined("allowed.test")

    assert client.listen(wildcard, 5001) is None

    assert not is_open(5001)
    assert client.connect("::1" if ":" in address else "127.0.0.1", 5001) == 1


@on(BOTH)
def test_an_allowed_connection_cannot_be_aimed_anywhere_else(control, confined, servers):
    """A socket that failed to connect, or was refused, can be connected again."""
    reuse = """
reused = socket.socket()
result = [attempt(reused.connect, each) for each in [("allowed.test", 81)] * 2 + [("{}", 80)] * 2]
"""
    assert None in control.execute(reuse.format(WEB))
    client = confined("allowed.test:81")

    for address in (WEB, "127.0.0.1"):
        client.execute(reuse.format(address))

    client.finish()
    assert servers.reached() == []
