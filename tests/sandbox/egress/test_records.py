"""`connections`, the names in denials, expected denials, and learning a list."""

import os
import sys
from pathlib import Path

import pytest
from confinements import PYTHON, on
from network_client import BOTH, EVERY_CAP, NO_SUCH_NAME, REFUSED, counts, refusals
from network_servers import ECHO, page
from private_network import HOST, LOCAL_RESOLVER, OTHER, RESOLVER, WEB

from stella.config.hosts import join_port
from stella.config.learning import LearnedPolicy
from stella.config.settings import SandboxSettings
from stella.core.report import Connection
from stella.policy import NetworkPolicy

PROGRAM = Path(os.path.realpath(sys.executable)).name
CURL = "curl -qs -o /dev/null"


@on(EVERY_CAP)
def test_connections_and_denials_are_listed_by_program(start):
    fetch = "import socket; socket.create_connection(('allowed.test', 80)); socket.getaddrinfo"
    line = f"{CURL} allowed.test; {CURL} allowed.test; {CURL} allowed.test:8080; {CURL} other.test"
    line += f"""; {" ".join(PYTHON)} -c "{fetch}('other.test', 80)" """

    outcome = start([["sh", "-c", line]], "allowed.test", "allowed.test:8080").outcome()

    assert set(outcome.connections) == {
        Connection("allowed.test", 80, "curl", 2),
        Connection("allowed.test", 8080, "curl", 1),
        Connection("allowed.test", 80, PROGRAM, 1),
    }
    assert [(each.program, each.name) for each in outcome.denials] == [
        ("curl", "other.test"),
        (PROGRAM, "other.test"),
    ]
    assert any("other.test" in each for each in outcome.hints)


@on(BOTH)
def test_each_command_of_a_sandbox_has_its_own_records(start):
    """All but the first run in an instance that was started ahead of time."""
    sites = ["allowed.test", "other.test", "allowed.test", "other.test"]

    call = start([["curl", "-qs", each] for each in sites], "allowed.test")

    outcomes = [call.outcome() for _ in sites]
    assert [(each.stdout.decode(), counts(each), refusals(each)) for each in outcomes] == [
        (page("allowed.test"), {("allowed.test", 80): 1}, []),
        ("", {}, [("other.test", f"{LOCAL_RESOLVER}:53")]),
    ] * 2


@on(BOTH)
def test_a_refused_connect_to_port_53_is_not_taken_for_a_lookup(control, confined, servers):
    servers.zone["allowed.test"] = (RESOLVER,)
    assert control.connect("allowed.test", 53) == 0
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test", RESOLVER)
    assert client.connect("allowed.test", 53) in REFUSED

    assert [each.describe() for each in client.finish().denials] == ["connect to allowed.test:53"]


@on(BOTH)
def test_fail_on_denial_counts_only_what_the_list_refuses(confined):
    client = confined("allowed.test", fail_on_denial=True)

    assert client.get("allowed.test") == page("allowed.test")
    assert client.get("other.test") == NO_SUCH_NAME

    [violation] = client.finish().violations
    assert violation.rule == "denial"
    assert "other.test" in violation.detail


@on(BOTH)
@pytest.mark.parametrize(
    ("expected", "attempt", "is_violation"),
    [
        ("other.test", ("other.test", 80), False),
        ("other.test:443", ("other.test", 443), False),
        ("*.test", ("other.test", 80), False),
        ("a.other.test", ("other.test", 80), True),
        (OTHER, (OTHER, 8080), False),
        (f"{OTHER}:80", (OTHER, 80), False),
        (f"{OTHER}:80", (OTHER, 8080), True),
        ("localhost:8080", ("127.0.0.1", 8080), False),
        ("allowed.test:8080", ("allowed.test", 8080), False),
        ("allowed.test:8081", ("allowed.test", 8080), True),
        ("other.test", ("allowed.test", 80, "other.test"), False),
        ("allowed.test", ("allowed.test", 80, "other.test"), True),
    ],
    ids=lambda each: "-".join(map(str, each)) if isinstance(each, tuple) else None,
)
def test_an_expected_denial_is_blocked_and_listed_but_no_violation(
    control, confined, servers, expected, attempt, is_violation
):
    assert control.connect(*attempt[:2]) == 0
    control.close_all()
    client = confined("allowed.test", fail_on_denial=True, expected_denials=(expected,))

    assert client.get(*attempt) in (NO_SUCH_NAME, *REFUSED)

    outcome = client.finish()
    assert (len(outcome.denials), len(outcome.violations)) == (1, is_violation)
    assert servers.received() == b""


@on(BOTH)
def test_a_flood_of_expected_denials_does_not_hide_another(confined):
    client = confined(fail_on_denial=True, expected_denials=(OTHER,))
    client.execute(f"for port in range(1, 1500): attempt(connect, '{OTHER}', port)")

    assert client.get("other.test") == NO_SUCH_NAME

    assert client.finish().violations


@on(EVERY_CAP)
def test_learning_lets_a_command_connect_and_lists_where(confined, servers, authority):
    servers.zone["inward.test"] = ("127.0.0.1",)

    def work(client):
        assert client.get("allowed.test", 443, authority=authority) == page("allowed.test")
        assert client.get("other.test", 8080) == page("other.test")
        assert client.get("second.test", site="other.test") == page("other.test")
        assert client.exchange(OTHER, ECHO, b"ping") == b"ping"
        assert client.get("127.0.0.1", 8080) == page("127.0.0.1", "127.0.0.1")
        assert client.get("inward.test") == page("inward.test", "127.0.0.1")
        return client.finish()

    outcome = work(confined(policy=NetworkPolicy.LEARN))

    assert outcome.denials == ()
    assert not {"network", "allowlist", "host-sockets", "private-loopback"} & {*outcome.guarantees}
    assert set(counts(outcome)) - {("other.test", 80)} == {
        ("allowed.test", 443),
        ("other.test", 8080),
        ("second.test", 80),
        (OTHER, ECHO),
        ("localhost", 8080),
        ("inward.test", 80),
        ("localhost", 80),
    }
    learned = [join_port(*each) for each in counts(outcome)]
    assert work(confined(*learned)).denials == ()


@on(BOTH)
def test_learning_lists_a_lone_lookup_and_not_the_commands_own_server(confined):
    client = confined(policy=NetworkPolicy.LEARN)

    assert client.lookup("other.test") not in (NO_SUCH_NAME, [WEB])
    client.listen("127.0.0.1", 5000)
    assert client.connect("127.0.0.1", 5000) == 1
    assert client.connect("127.0.0.1", 5001) in REFUSED

    outcome = client.finish()
    assert outcome.connections == ()
    assert [each.describe() for each in outcome.denials] == ["a lookup of other.test"]


@on(BOTH)
def test_a_udp_connect_is_a_denial_unless_that_host_and_port_are_listed(control, confined):
    assert control.route_to(OTHER, 9) is None
    client = confined(f"{OTHER}:443", "allowed.test")
    [stand_in] = client.lookup("allowed.test")

    for address in (OTHER, stand_in):
        assert client.route_to(address, 443) == client.route_to(address, 9) == "EACCES"

    assert refusals(client.finish()) == [(None, f"{OTHER}:9"), ("allowed.test", "allowed.test:9")]


@on(BOTH)
def test_what_is_learned_replays_with_no_violation(confined, network, servers):
    network.add_host(OTHER, "listed-in-hosts.test")
    servers.zone["inward.test"] = ("127.0.0.1",)

    def work(client):
        assert client.get("allowed.test") == page("allowed.test")
        assert client.get("listed-in-hosts.test") == page("listed-in-hosts.test", OTHER)
        assert client.get(HOST, 8080) == page(HOST, HOST)
        assert client.route_to(OTHER, 9) == client.send_datagram(WEB, ECHO, b"ping") == "EACCES"
        for host in ("allowed.test", "second.test", "inward.test", OTHER, HOST, "127.0.0.1"):
            assert client.get(host, 81) in (NO_SUCH_NAME, *REFUSED)
        assert client.lookup("absent.test") == NO_SUCH_NAME
        return client.finish()

    outcome = work(confined(policy=NetworkPolicy.LEARN))
    hosts, _, expected = LearnedPolicy.of(outcome.connections, outcome.denials, SandboxSettings())

    assert hosts == (f"{HOST}:8080", "allowed.test:80", "listed-in-hosts.test:80")
    assert {"listed-in-hosts.test:9", f"{WEB}:{ECHO}", "second.test:81"} < {*expected}
    assert work(confined(*hosts, expected_denials=expected, fail_on_denial=True)).violations == ()
