"""A hint names what would really have let the attempt through."""

import pytest
from confinements import on
from network_client import BOTH
from network_servers import ECHO, PROXY_PORT
from private_network import OTHER, PROXY, WEB

UNREADABLE = b"\x16\x03\x01\0\x06\x01\0\0\x02\x03\x03"
# What is tried with allowed.test and inward.test listed, and the words that a hint must have.
ATTEMPTS = {
    "name": (("lookup", "other.test"), "--allow-host other.test (for ports 80 and 443, or else"),
    "port": (("get", "allowed.test", 8080), "--allow-host allowed.test:8080; the flag replaces"),
    "address": (("get", OTHER), f"--allow-host {OTHER}:80"),
    "site": (("get", "allowed.test", 80, "other.test"), "--allow-host other.test:80"),
    "inward": (("get", "inward.test"), "--allow-host localhost:80"),
    "udp": (("send_datagram", WEB, ECHO, b"ping"), "by UDP, and a list allows only TCP"),
    "udp-connect": (("route_to", OTHER, 80), f"--expect-denial {OTHER}:80"),
    "unreadable": (("exchange", "allowed.test", 80, UNREADABLE), "was ended, since"),
}


@on(BOTH)
@pytest.mark.parametrize(("attempt", "words"), ATTEMPTS.values(), ids=ATTEMPTS)
def test_a_hint_suggests_only_a_host_that_the_list_lacks(confined, servers, attempt, words):
    servers.zone["inward.test"] = ("127.0.0.1",)
    client = confined("allowed.test", "inward.test", fail_on_denial=True)

    getattr(client, attempt[0])(*attempt[1:])

    hints = "\n".join(client.finish().hints)
    assert words in hints
    assert hints.count("--allow-host") == words.count("--allow-host")


@on(BOTH)
def test_a_hint_does_not_suggest_allowing_the_proxy_itself(confined, environ):
    environ["https_proxy"] = f"http://user:made-up-word@{PROXY}:{PROXY_PORT}/"
    client = confined(fail_on_denial=True)

    client.connect(PROXY, PROXY_PORT)

    [hint] = client.finish().hints
    assert hint.startswith(f"{PROXY}:{PROXY_PORT} is the proxy in https_proxy")
