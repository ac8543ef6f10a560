"""If Stella's own environment names a proxy, allowed connections go through it, and only those."""

import pytest
from confinements import on
from network_client import BOTH, EVERY_CAP, NO_SUCH_NAME, REFUSED, counts, refusals
from network_servers import ECHO, GREETER, GREETING, PROXY_PORT, page
from private_network import HOST, OTHER, PROXY, WEB, WEB6

from stella.config.hosts import join_port

URL = f"http://{PROXY}:{PROXY_PORT}"
VARIABLES = "result = [name for name in os.environ if name.lower().endswith('_proxy')]"


@pytest.fixture
def proxied(environ):
    environ |= {"http_proxy": URL, "https_proxy": URL}


def dialled_directly(servers):
    return [(each.address, each.port) for each in servers.visits() if each.peer == HOST]


@on(EVERY_CAP)
def test_only_allowed_connections_go_through_it(proxied, bare, confined, servers, authority):
    assert bare(["curl", "-qsS", "--cacert", authority, "https://other.test"])
    assert servers.tunnels() == ["other.test:443"]
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test")
    assert client.get("allowed.test", 443, authority=authority) == page("allowed.test")
    assert client.get("other.test") == NO_SUCH_NAME
    assert client.connect(PROXY, PROXY_PORT) in REFUSED
    assert client.execute(VARIABLES) == []

    outcome = client.finish()
    assert servers.tunnels() == ["allowed.test:80", "allowed.test:443"]
    assert dialled_directly(servers) == [(PROXY, PROXY_PORT)] * 2
    assert counts(outcome) == {("allowed.test", 80): 1, ("allowed.test", 443): 1}


@on(BOTH)
@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"])
def test_each_usual_variable_names_it(confined, environ, servers, authority, variable):
    servers.zone["proxy.test"] = (PROXY,)
    environ[variable] = f"http://proxy.test:{PROXY_PORT}/"
    client = confined("allowed.test")

    assert client.get("allowed.test", 443, authority=authority) == page("allowed.test")

    assert servers.tunnels() == ["allowed.test:443"]


@on(BOTH)
def test_a_name_that_only_the_proxy_can_resolve_is_reached(proxied, control, confined, servers):
    servers.proxy_zone["outside.test"] = (OTHER,)
    assert control.lookup("outside.test") == NO_SUCH_NAME
    client = confined("outside.test")

    assert client.get("outside.test") == page("outside.test", OTHER)

    assert client.finish().denials == ()


@on(BOTH)
def test_addresses_and_other_protocols_go_through_it_too(proxied, confined, servers):
    targets = [f"{OTHER}:{ECHO}", f"[{WEB6}]:{ECHO}", f"allowed.test:{GREETER}"]
    client = confined(*targets)

    assert client.echo(OTHER, ECHO, b"ping") == client.echo(WEB6, ECHO, b"ping") == b"ping"
    assert client.receive(client.connect("allowed.test", GREETER)) == GREETING

    assert servers.tunnels() == targets


@on(BOTH)
def test_another_site_is_refused_behind_it_too(proxied, confined, servers):
    client = confined("allowed.test")

    assert client.get("allowed.test", site="other.test") in REFUSED

    assert refusals(client.finish()) == [("other.test", "allowed.test:80")]
    assert b"other.test" not in servers.received()


@on(BOTH)
def test_its_password_is_sent_to_it_and_hidden_from_the_command(confined, environ, servers):
    servers.proxy_login = "builder:made:up@word"
    environ["all_proxy"] = URL.replace("//", "//builder:made%3Aup%40word@")
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test")
    assert "builder" not in client.execute("result = open('/proc/self/environ').read()")

    assert "builder" not in repr(client.finish())
    [at_the_site] = [each.received for each in servers.visits() if each.port == 80]
    assert b"proxy" not in at_the_site.lower()


@on(BOTH)
@pytest.mark.parametrize("port", [PROXY_PORT, 3129], ids=["wrong-password", "not-listening"])
def test_a_proxy_that_fails_is_not_bypassed(control, confined, environ, servers, port):
    servers.proxy_login = "builder:right"
    environ["all_proxy"] = f"http://builder:made-up-word@{PROXY}:{port}"
    assert control.get("allowed.test") == page("allowed.test")
    client = confined("allowed.test")

    assert client.get("allowed.test") in REFUSED

    outcome = client.finish()
    assert "made-up-word" not in repr(outcome)
    why = "the proxy answered HTTP/1.1 407" if port == PROXY_PORT else "Connection refused"
    [hint] = outcome.hints
    assert f"allowed.test:80 is allowed, but was not reached through the proxy: {why}" in hint
    assert outcome.connections == ()
    assert (WEB, 80) not in servers.reached()


@on(BOTH)
@pytest.mark.parametrize("no_proxy", ["a.inner.test", "x.test, .inner.test", "inner.test"])
def test_no_proxy_hosts_and_localhost_are_dialled_directly(
    proxied, confined, environ, servers, no_proxy
):
    environ["no_proxy"] = no_proxy
    servers.zone |= {"a.inner.test": (OTHER,), "winner.test": (WEB,), "b.inner.test": (OTHER,)}
    client = confined("a.inner.test", "winner.test", "localhost:8080")

    assert client.get("a.inner.test") == page("a.inner.test", OTHER)
    assert client.get("127.0.0.1", 8080) == page("127.0.0.1", "127.0.0.1")
    assert client.get("winner.test") == page("winner.test")
    assert client.get("b.inner.test") == NO_SUCH_NAME

    assert servers.tunnels() == ["winner.test:80"]
    assert dialled_directly(servers) == [(OTHER, 80), (PROXY, PROXY_PORT)]


@on(BOTH)
def test_no_proxy_takes_ranges_and_ports(proxied, confined, environ, servers):
    environ["no_proxy"] = f"192.0.2.8/31,2001:db8::/64,allowed.test:8080,{WEB}:8080"
    direct = [(OTHER, 80), (WEB6, 80), ("allowed.test", 8080), (WEB, 8080)]
    tunnelled = [("allowed.test", 80), (WEB, 80)]
    client = confined(*(join_port(*each) for each in direct + tunnelled))

    for host, port in direct + tunnelled:
        assert " at " in client.get(host, port)

    assert servers.tunnels() == [join_port(*each) for each in tunnelled]


@on(BOTH)
def test_a_no_proxy_host_may_not_point_inward(proxied, control, confined, environ, servers):
    environ["no_proxy"] = "allowed.test"
    servers.zone["allowed.test"] = ("127.0.0.1",)
    assert control.get("allowed.test") == page("allowed.test", "127.0.0.1")
    client = confined("allowed.test")

    assert client.get("allowed.test") in REFUSED

    assert refusals(client.finish()) == [("allowed.test", "127.0.0.1:80")]
    assert servers.reached() == []
