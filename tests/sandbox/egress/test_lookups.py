"""A lookup is itself a leak, so only an allowed name may reach a resolver."""

from ipaddress import ip_address, ip_network

import dns.edns
import dns.message
import dns.name
import dns.rcode
import pytest
from confinements import on
from network_client import BOTH, EVERY_CAP, NO_SUCH_NAME, REFUSED, counts, refusals
from network_servers import RESOLVERS, page
from private_network import HOST_NAME, LOCAL_RESOLVER, OTHER, WEB, WEB6

from stella.config.hosts import join_port
from stella.policy import NetworkPolicy

TRANSPORTS = ("sendto", "connect", "tcp")
# As Kubernetes writes it.
CLUSTER = f"nameserver {LOCAL_RESOLVER}\nsearch team.svc.test svc.test\noptions ndots:5\n"


def query(name, kind="A"):
    return dns.message.make_query(name, kind).to_wire()


def rcode(reply):
    return dns.rcode.to_text(dns.message.from_wire(reply).rcode())


@on(EVERY_CAP)
@pytest.mark.parametrize("hosts", [(), ("allowed.test",)], ids=["empty", "unrelated"])
def test_a_denied_name_does_not_exist_and_is_never_resolved(control, confined, servers, hosts):
    assert control.lookup("other.test") == [WEB]
    assert servers.names_asked() == {"other.test"}
    client = confined(*hosts)

    assert [client.lookup("other.test") for _ in range(3)] == [NO_SUCH_NAME] * 3

    outcome = client.finish()
    assert servers.visits(dns=True) == []
    assert refusals(outcome) == [("other.test", f"{LOCAL_RESOLVER}:53")]
    assert outcome.denials[0].describe() == "a lookup of other.test"


@on(BOTH)
def test_an_allowed_name_gets_a_made_up_address_that_stays_the_same(control, confined, servers):
    servers.zone["allowed.test"] = (WEB, WEB6)
    assert control.lookup("allowed.test") == [WEB, WEB6]
    client = confined("allowed.test", "second.test")

    [address] = client.lookup("allowed.test")

    assert ip_address(address) in ip_network("198.18.0.0/15")
    assert client.lookup("allowed.test") == [address] != client.lookup("second.test")
    outcome = client.finish()
    assert (outcome.denials, outcome.connections, servers.reached()) == ((), (), [])


@on(BOTH)
def test_an_allowed_name_that_does_not_exist_is_no_denial(control, confined, servers):
    assert control.lookup("missing.test") == NO_SUCH_NAME
    client = confined("missing.test")

    assert client.lookup("missing.test") == NO_SUCH_NAME

    assert client.finish().denials == ()
    assert servers.names_asked() == {"missing.test"}


@on(EVERY_CAP)
@pytest.mark.parametrize("hosts", [(), ("allowed.test",)], ids=["empty", "unrelated"])
def test_no_resolver_is_reachable_by_udp_or_tcp(control, confined, servers, hosts):
    routes = [(resolver, transport) for resolver in RESOLVERS for transport in TRANSPORTS]
    for resolver, transport in routes:
        assert rcode(control.ask(resolver, query("other.test"), transport)) == "NOERROR"
    client = confined(*hosts)

    replies = [client.ask(resolver, query("other.test"), way) for resolver, way in routes]

    assert [each for each in replies if each not in REFUSED and rcode(each) != "NXDOMAIN"] == []
    assert client.finish().denials
    assert servers.visits(dns=True) == []


@on(BOTH)
@pytest.mark.parametrize("resolver", RESOLVERS)
def test_it_does_not_matter_where_the_resolver_is(control, confined, network, servers, resolver):
    network.write_etc("resolv.conf", f"nameserver {resolver}\n")
    assert control.get("other.test") == page("other.test")
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test")
    assert client.get("other.test") == NO_SUCH_NAME

    assert refusals(client.finish()) == [("other.test", join_port(resolver, 53))]
    assert servers.names_asked() == {"allowed.test"}
    assert {each.address for each in servers.visits(dns=True)} == {resolver, WEB}


@on(BOTH)
@pytest.mark.parametrize("options", ["edns0 trust-ad", "single-request", "single-request-reopen"])
def test_the_resolvers_options_change_nothing(control, confined, network, servers, options):
    network.write_etc("resolv.conf", f"nameserver {LOCAL_RESOLVER}\noptions {options}\n")
    assert control.get("other.test") == page("other.test")
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test")
    assert client.get("other.test") == NO_SUCH_NAME

    assert [each.name for each in client.finish().denials] == ["other.test"]
    assert servers.names_asked() == {"allowed.test"}


@on(BOTH)
def test_a_resolver_that_uses_only_tcp_resolves_nothing(control, confined, network, servers):
    network.write_etc("resolv.conf", f"nameserver {LOCAL_RESOLVER}\noptions use-vc\n")
    assert control.lookup("allowed.test") == control.lookup("other.test") == [WEB]
    client = confined("allowed.test")

    assert client.lookup("allowed.test") == client.lookup("other.test") == "EAI_AGAIN"

    assert set(refusals(client.finish())) == {(None, f"{LOCAL_RESOLVER}:53")}
    assert servers.visits(dns=True) == []


@on(EVERY_CAP)
def test_search_domains_add_no_denial_and_leak_no_name(control, confined, network, servers):
    network.write_etc("resolv.conf", CLUSTER)
    assert control.get("other.test") == page("other.test")
    assert "other.test.team.svc.test" in servers.names_asked()
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test")
    assert client.get("other.test") == NO_SUCH_NAME

    assert [each.name for each in client.finish().denials] == ["other.test"]
    assert [name for name in servers.names_asked() if not name.startswith("allowed.test")] == []


@on(BOTH)
@pytest.mark.parametrize("entry", ["db", "db.svc.test", "*.svc.test"])
def test_a_short_name_is_found_through_a_search_domain(control, confined, network, servers, entry):
    network.write_etc("resolv.conf", CLUSTER)
    servers.zone["db.svc.test"] = (OTHER,)
    assert control.exchange("db", 7, b"ping") == b"ping"
    client = confined(f"{entry}:7")

    assert client.exchange("db", 7, b"ping") == b"ping"

    assert client.finish().denials == ()
    assert servers.reached() == [(OTHER, 7)]


@on(BOTH)
def test_a_denied_name_is_listed_even_if_it_ends_in_a_search_domain(confined, network):
    network.write_etc("resolv.conf", CLUSTER)
    client = confined("allowed.test")

    assert client.lookup("secret.svc.test") == NO_SUCH_NAME
    assert client.lookup("rooted.svc.test.") == NO_SUCH_NAME

    assert {each.name for each in client.finish().denials} == {"secret.svc.test", "rooted.svc.test"}


@on(BOTH)
def test_nothing_but_the_name_of_a_query_is_passed_on(control, confined, servers):
    """The type, the letters' case and the options could each carry data to the resolver."""
    marker = b"made-up-secret"
    options = [dns.edns.GenericOption(65001, marker)]
    queries = [
        dns.message.make_query("aLLoWed.test", kind, options=options).to_wire()
        for kind in ("A", "TXT", "MX", "HTTPS", "ANY")
    ]
    control.ask(LOCAL_RESOLVER, queries[0], "connect")
    assert marker in servers.visits(dns=True)[0].received
    client = confined("allowed.test")

    replies = [client.ask(LOCAL_RESOLVER, each, "connect") for each in queries]

    assert {rcode(each) for each in replies} == {"NOERROR"}
    client.finish()
    sent = b"".join(each.received for each in servers.visits(dns=True))
    assert (b"allowed" in sent, b"aLLoWed" in sent, marker in sent) == (True, False, False)
    assert {kind for _, kind in servers.questions()} <= {"A", "AAAA"}


@on(BOTH)
@pytest.mark.parametrize(
    "labels",
    [
        (b"other.test\0", b"allowed", b"test"),
        (b"a\r\nb", b"allowed", b"test"),
        (b"\x1b[2J", b"allowed", b"test"),
        (b"a b", b"allowed", b"test"),
        (b"caf\xc3\xa9", b"allowed", b"test"),
        (b"secret.allowed", b"test"),
    ],
    ids=["nul", "newline", "escape", "space", "not-ascii", "dot-in-a-label"],
)
def test_a_name_with_odd_bytes_is_refused_under_a_wildcard(control, confined, servers, labels):
    odd = query(dns.name.Name((*labels, b"")))
    control.ask(LOCAL_RESOLVER, odd, "connect")
    assert servers.questions()
    client = confined("*.allowed.test")

    assert rcode(client.ask(LOCAL_RESOLVER, odd, "connect")) != "NOERROR"

    [denial] = client.finish().denials
    assert denial.describe().isprintable()
    assert servers.questions() == []


@on(BOTH)
def test_the_machines_own_names_are_no_denial(confined, network, servers):
    network.write_etc("hosts", "")
    client = confined("allowed.test")

    assert "127.0.0.1" in client.lookup("localhost")
    client.lookup(HOST_NAME)
    client.execute("socket.getfqdn()")

    assert client.finish().denials == ()
    assert servers.questions() == []


@on(EVERY_CAP)
def test_a_name_from_etc_hosts_is_reached_through_that_address(control, confined, network, servers):
    network.add_host(OTHER, "pinned.test")
    network.add_host(WEB, "unlisted.test")
    assert control.get("unlisted.test") == page("unlisted.test")
    assert control.get("pinned.test", 8080) == page("pinned.test", OTHER)
    client = confined("pinned.test")

    assert client.get("pinned.test") == page("pinned.test", OTHER)
    assert client.get("pinned.test", 8080) in REFUSED
    assert client.get("unlisted.test") in REFUSED

    outcome = client.finish()
    assert (servers.reached(), servers.questions()) == ([(OTHER, 80)], [])
    assert counts(outcome) == {("pinned.test", 80): 1}
    assert len(outcome.denials) == 2


@on(BOTH)
def test_a_fully_denied_command_gets_nothing_from_the_list(control, confined, servers):
    assert control.get("allowed.test") == control.get(WEB, site="allowed.test")
    client = confined("allowed.test", f"{WEB}:80", policy=NetworkPolicy.DENY)

    assert client.lookup("allowed.test") == NO_SUCH_NAME
    assert client.get(WEB) in REFUSED

    outcome = client.finish()
    assert servers.visits(dns=True) == []
    assert [each.name for each in outcome.denials] == ["allowed.test", None]
    assert "network" in outcome.guarantees
    assert "allowlist" not in outcome.guarantees
