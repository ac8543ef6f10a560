"""Which names, addresses and ports a list opens, and which address is then dialled."""

import pytest
from confinements import on
from network_client import BOTH, EVERY_CAP, NO_SUCH_NAME, REFUSED, counts, refusals
from network_servers import ECHO, page
from private_network import HOST, HOST6, OTHER, PRIVATE, WEB, WEB6

from stella.config.hosts import join_port

# Each address that a name could give, and the one at which the host's server is then reached.
INWARD = {
    "127.0.0.1": "127.0.0.1",
    "127.8.9.10": "127.8.9.10",
    "::1": "::1",
    "0.0.0.0": "127.0.0.1",
    "::": "::1",
    HOST: HOST,
    HOST6: HOST6,
    "::ffff:127.0.0.1": "127.0.0.1",
    f"::ffff:{HOST}": HOST,
}


@on(EVERY_CAP)
def test_a_name_alone_opens_80_and_443_and_no_other_port(control, confined, servers, authority):
    assert control.get("allowed.test", 8080) == page("allowed.test")
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test")
    assert client.get("allowed.test", 443, authority=authority) == page("allowed.test")
    assert client.get("allowed.test", 8080) in REFUSED

    outcome = client.finish()
    assert servers.reached() == [(WEB, 80), (WEB, 443)]
    assert refusals(outcome) == [("allowed.test", "allowed.test:8080")]
    assert "allowlist" in outcome.guarantees
    assert "network" not in outcome.guarantees


@on(BOTH)
def test_a_port_belongs_to_its_own_entry(control, confined, servers):
    assert control.get("allowed.test") == page("allowed.test")
    client = confined("allowed.test:8080", "second.test:80")

    assert client.get("allowed.test", 8080) == page("allowed.test")
    assert client.get("allowed.test") in REFUSED

    assert refusals(client.finish()) == [("allowed.test", "allowed.test:80")]
    assert servers.reached() == [(WEB, 8080)]


@on(EVERY_CAP)
def test_an_address_is_reachable_only_if_listed_itself(control, confined, servers):
    for address in (WEB, f"::ffff:{WEB}", OTHER):
        assert control.exchange(address, ECHO, b"ping") == b"ping"
    client = confined(f"allowed.test:{ECHO}", f"{OTHER}:{ECHO}", f"[{WEB6}]:{ECHO}")

    for host in ("allowed.test", OTHER, f"::ffff:{OTHER}", WEB6):
        assert client.exchange(host, ECHO, b"ping") == b"ping"
    for address, port in ((WEB, ECHO), (f"::ffff:{WEB}", ECHO), (OTHER, 80)):
        assert client.connect(address, port) in REFUSED

    outcome = client.finish()
    assert servers.reached() == [(each, ECHO) for each in (WEB, OTHER, OTHER, WEB6)]
    assert counts(outcome) == {("allowed.test", ECHO): 1, (OTHER, ECHO): 2, (WEB6, ECHO): 1}
    assert [each.address[-2:] for each in outcome.denials] == [":7", ":7", "80"]


@on(BOTH)
def test_a_listed_address_serves_the_web_under_its_own_spelling(confined):
    client = confined(f"{WEB}:80", f"[{WEB6}]:80")

    assert client.get(WEB) == page(WEB)
    assert client.get(WEB6) == page(f"[{WEB6}]", WEB6)

    assert client.finish().denials == ()


@on(EVERY_CAP)
def test_localhost_opens_one_port_of_the_hosts_loopback(control, confined, servers):
    assert control.get("127.0.0.1") == page("127.0.0.1", "127.0.0.1")
    assert control.get(HOST, 8080) == page(HOST, HOST)
    client = confined("localhost:8080")

    assert client.get("127.0.0.1", 8080) == page("127.0.0.1", "127.0.0.1")
    assert client.get("localhost", 8080).startswith("localhost at ")
    assert client.get("::1", 8080).startswith("[::1] at ")
    assert client.get("127.0.0.1") in REFUSED
    assert client.get(HOST, 8080) in REFUSED

    outcome = client.finish()
    assert counts(outcome) == {("localhost", 8080): 3}
    assert refusals(outcome) == [(None, "127.0.0.1:80"), (None, f"{HOST}:8080")]
    assert set(servers.reached()) <= {("127.0.0.1", 8080), ("::1", 8080)}


@on(BOTH)
@pytest.mark.parametrize("entry", ["allowed.test", "ALLOWED.Test."])
def test_case_and_a_last_dot_do_not_matter(confined, entry):
    spellings = ["allowed.test", "Allowed.TEST", "allowed.test.", "ALLOWED.TEST."]
    client = confined(entry)

    assert [client.get(each) for each in spellings] == [page(each) for each in spellings]
    assert client.get("OTHER.Test.") == NO_SUCH_NAME

    outcome = client.finish()
    assert counts(outcome) == {("allowed.test", 80): 4}
    assert [each.name for each in outcome.denials] == ["other.test"]


@on(EVERY_CAP)
def test_a_wildcard_matches_only_whole_labels_below_it(control, confined, servers):
    below = ["a.example.com", "a.b.example.com"]
    beside = ["example.com", "badexample.com", "a.example.com.other.test", "a.example.community"]
    beside += ["a.allowed.test", "notallowed.test"]
    servers.zone |= dict.fromkeys(below + beside, (WEB,))
    assert [control.get(each) for each in beside] == [page(each) for each in beside]
    client = confined("*.example.com", "allowed.test")

    assert [client.get(each) for each in below] == [page(each) for each in below]
    assert {client.get(each) for each in beside} == {NO_SUCH_NAME}

    assert [each.name for each in client.finish().denials] == beside
    assert servers.names_asked() == set(below)


@on(EVERY_CAP)
def test_a_name_that_rebinds_is_dialled_where_it_was_checked(control, confined, servers):
    servers.next_zone["other.test"] = servers.next_zone["allowed.test"] = ("127.0.0.1",)
    assert [control.get("other.test") for _ in range(2)] == [
        page("other.test", WEB),
        page("other.test", "127.0.0.1"),
    ]
    client = confined("allowed.test")
    [address] = client.lookup("allowed.test")
    assert servers.zone["allowed.test"] == ("127.0.0.1",)

    assert client.get(address, site="allowed.test") == page("allowed.test", WEB)
    assert servers.questions().count(("allowed.test", "A")) == 1
    assert client.get("allowed.test") in (page("allowed.test", WEB), *REFUSED)

    client.finish()
    assert set(servers.reached()) == {(WEB, 80)}


@on(EVERY_CAP)
def test_a_name_that_points_inward_is_refused(control, confined, servers):
    names = {f"n{index}.inward.test": each for index, each in enumerate(INWARD)}
    servers.zone |= {name: (address,) for name, address in names.items()}
    for name, address in names.items():
        assert control.get(name) == page(name, INWARD[address])
    client = confined("*.inward.test")

    assert [name for name in names if client.get(name) not in REFUSED] == []

    assert refusals(client.finish()) == [
        (name, join_port(address.removeprefix("::ffff:"), 80)) for name, address in names.items()
    ]
    assert servers.reached() == []


@on(BOTH)
@pytest.mark.parametrize("address", ["233.252.0.1", "ff0e::db8:0:1"])
def test_a_name_that_points_at_a_multicast_address_is_refused(control, confined, servers, address):
    servers.zone["allowed.test"] = (address,)
    assert control.lookup("allowed.test") == [address]
    client = confined("allowed.test")

    assert client.get("allowed.test") in REFUSED

    assert refusals(client.finish()) == [("allowed.test", join_port(address, 80))]


@on(BOTH)
@pytest.mark.parametrize("address", ["127.0.0.1", HOST])
def test_etc_hosts_cannot_point_a_name_inward_either(control, confined, network, servers, address):
    network.add_host(address, "allowed.test")
    assert control.get("allowed.test") == page("allowed.test", address)
    client = confined("allowed.test")

    assert client.get("allowed.test") in REFUSED

    assert [each.address for each in client.finish().denials] == [f"{address}:80"]
    assert servers.reached() == []


@on(BOTH)
@pytest.mark.parametrize(
    ("address", "entry"),
    [("127.0.0.1", "localhost"), ("127.0.0.1",) * 2, (HOST,) * 2, (f"::ffff:{HOST}", HOST)],
)
def test_an_inward_address_that_is_listed_opens_just_that_port(confined, servers, address, entry):
    servers.zone["allowed.test"] = (address,)
    client = confined("allowed.test", "allowed.test:8080", f"{entry}:8080")

    assert client.get("allowed.test", 8080) == page("allowed.test", INWARD[address])
    assert client.get("allowed.test") in REFUSED

    assert refusals(client.finish()) == [("allowed.test", f"{INWARD[address]}:80")]
    assert servers.reached() == [(INWARD[address], 8080)]


@on(BOTH)
def test_an_inward_address_is_not_tried_when_the_outward_one_fails(control, confined, servers):
    # The network has no route to the second address.
    servers.zone["mixed.test"] = (HOST, "2001:db8:1::1")
    servers.zone["allowed.test"] = ("127.0.0.1", WEB, "::1")
    assert control.get("mixed.test") == page("mixed.test", HOST)
    client = confined("mixed.test", "allowed.test")

    assert client.get("mixed.test") in REFUSED
    assert client.get("allowed.test") in (page("allowed.test", WEB), *REFUSED)

    client.finish()
    assert set(servers.reached()) <= {(WEB, 80)}


@on(BOTH)
@pytest.mark.parametrize(
    "addresses",
    [(PRIVATE,), (WEB6,), ("2001:db8:1::1", OTHER)],
    ids=["private", "ipv6-only", "one-is-unreachable"],
)
def test_a_name_is_reached_wherever_else_it_points(confined, servers, addresses):
    servers.zone["allowed.test"] = addresses
    client = confined("allowed.test")

    assert client.get("allowed.test") == page("allowed.test", addresses[-1])

    assert client.finish().denials == ()
