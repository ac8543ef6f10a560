"""The allowlist's rules, as pure functions. Nothing here sends a packet."""

from ipaddress import ip_address

import pytest

from stella.core.report import Denial
from stella.policy.allowlist import Allowlist, is_expected, points_inward

LIST = Allowlist(
    [
        "Mirror.Example.COM.",
        "*.cdn.test:8443",
        "10.0.0.5:5432",
        "[2001:DB8::1]:25",
        "localhost:6379",
    ]
)
OWN = {ip_address("192.0.2.1"), ip_address("2001:db8::7")}


@pytest.mark.parametrize(
    ("host", "port", "is_allowed"),
    [
        ("mirror.example.com", 80, True),
        ("mirror.example.com", 443, True),
        ("mirror.example.com", 22, False),
        ("a.mirror.example.com", 443, False),
        ("mirror.example.com.other.test", 443, False),
        ("a.cdn.test", 8443, True),
        ("a.b.cdn.test", 8443, True),
        ("a.cdn.test", 443, False),
        ("a.cdn.test", None, True),
        ("cdn.test", 8443, False),
        ("badcdn.test", 8443, False),
        ("10.0.0.5", 5432, True),
        ("10.0.0.5", 80, False),
        ("10.0.0.50", 5432, False),
        ("2001:db8::1", 25, True),
        ("127.0.0.1", 6379, True),
        ("::1", 6379, True),
        ("127.0.0.2", 6379, False),
        ("127.0.0.1", 80, False),
    ],
)
def test_only_what_is_listed_is_allowed(host, port, is_allowed):
    assert LIST.allows(host, port) == is_allowed
    assert not Allowlist().allows(host, port)


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.8.8.8", "::1", "0.0.0.0", "0.1.2.3", "::", "169.254.0.9", "fe80::1"),
        *("224.0.0.1", "ff02::1", "255.255.255.255", "192.0.2.1", "2001:db8::7"),
        *("::ffff:127.0.0.1", "::ffff:169.254.0.9", "::ffff:0.0.0.0", "::ffff:192.0.2.1"),
    ],
)
def test_an_address_of_this_machine_or_its_link_points_inward(address):
    assert points_inward(ip_address(address), OWN)


@pytest.mark.parametrize(
    "address", ["10.1.2.3", "172.16.0.1", "192.168.0.1", "fd00::1", "192.0.2.2", "::ffff:10.1.2.3"]
)
def test_a_private_or_public_address_does_not(address):
    assert not points_inward(ip_address(address), OWN)


def test_an_inward_address_is_usable_only_on_a_port_that_lists_it():
    addresses = [*map(ip_address, ("127.0.0.1", "169.254.0.9", "10.1.2.3"))]

    assert LIST.usable_addresses(addresses, 443, OWN) == addresses[2:]
    assert LIST.usable_addresses(addresses, 6379, OWN) == addresses[::2]


@pytest.mark.parametrize(
    ("entry", "address", "name", "is_covered"),
    [
        ("updates.test", "127.0.0.53:53", "updates.test", True),
        ("updates.test:443", "127.0.0.53:53", "updates.test", True),
        ("*.updates.test", "127.0.0.53:53", "eu.updates.test", True),
        ("updates.test", "127.0.0.53:53", "other.test", False),
        # Naming the resolver must not excuse every lookup.
        ("127.0.0.53:53", "127.0.0.53:53", "other.test", False),
        ("updates.test", "updates.test:22", "updates.test", True),
        ("updates.test:443", "updates.test:22", "updates.test", False),
        # Nor does the host that was connected to excuse another site on it.
        ("mirror.test", "mirror.test:443", "other.test", False),
        ("192.0.2.7:443", "192.0.2.7:443", None, True),
        ("192.0.2.7", "192.0.2.7:443", None, True),
        ("192.0.2.7:80", "192.0.2.7:443", None, False),
        ("localhost:8080", "[::1]:8080", None, True),
        ("localhost", "/run/daemon.sock", None, False),
        ("localhost", None, None, False),
    ],
)
def test_an_expected_denial_is_matched_by_name_or_address(entry, address, name, is_covered):
    assert is_expected(Denial("connect", address, "curl", name), [entry]) == is_covered
