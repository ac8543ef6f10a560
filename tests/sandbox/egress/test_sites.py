"""An allowed address may serve other sites, so a hello or a request must name an allowed one."""

import ssl
from contextlib import suppress

import pytest
from confinements import on
from network_client import BOTH, EVERY_CAP, REFUSED, refusals
from network_servers import ECHO, GREETER, GREETING, page

HANDSHAKE = b"\x16"


def hello(name):
    """A real TLS ClientHello, in one record."""
    sent = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLWantReadError):
        client.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def cut(data, *offsets):
    return [data[start:end] for start, end in zip((0, *offsets), (*offsets, None), strict=True)]


def in_records(name, *offsets):
    record = hello(name)
    return [record[:3] + len(each).to_bytes(2) + each for each in cut(record[5:], *offsets)]


def inside_the_name(name):
    return hello(name).index(name.encode()) + 3


def request(text):
    return lambda name: [each.encode() for each in text.format(name).split("|")]


# Each gives the writes that ask for a site.
HELLOS = {
    "whole": lambda name: [hello(name)],
    "writes": lambda name: cut(hello(name), 1, 3, 5, 9, inside_the_name(name)),
    "records": lambda name: [b"".join(in_records(name, 40, inside_the_name(name) - 5))],
    "records-and-writes": lambda name: in_records(name, 6, 40, inside_the_name(name) - 5),
    "small-records": lambda name: [b"".join(in_records(name, *range(6, 200)))],
}
REQUESTS = {
    "whole": request("GET / HTTP/1.1\r\nHost: {}\r\n\r\n"),
    "writes": request("G|ET| / HT|TP/1.1\r|\nHo|st: |{}|\r\n\r\n"),
    "port": request("GET / HTTP/1.1\r\nHost: {}:80\r\n\r\n"),
    "case-and-space": request("GET / HTTP/1.0\r\nhOST:\t {} \r\n\r\n"),
    "bare-newlines": request("GET / HTTP/1.1\nHost: {}\n\n"),
    "blank-line-first": request("\r\nGET / HTTP/1.1\r\nHost: {}\r\n\r\n"),
    "rare-method": request("VERSION-CONTROL / HTTP/1.1\r\nHost: {}\r\n\r\n"),
    "digit-in-method": request("GET2 / HTTP/1.1\r\nHost: {}\r\n\r\n"),
    "decoy": request("GET / HTTP/1.1\r\nX-Host: allowed.test\r\nHost: {}\r\n\r\n"),
    "late": request("GET / HTTP/1.1\r\nCookie: " + "x" * 7000 + "\r\n|Host: {}\r\n\r\n"),
}


@on(EVERY_CAP)
@pytest.mark.parametrize("port", [80, 443])
def test_another_site_on_an_allowed_address_is_refused(control, confined, servers, authority, port):
    tls = {"authority": authority} if port == 443 else {}
    assert control.get("allowed.test", port, "other.test", **tls) == page("other.test")
    client = confined("allowed.test", "second.test")

    assert client.get("allowed.test", port, "other.test", **tls) in REFUSED
    assert servers.received() == b""
    assert client.get("allowed.test", port, "second.test", **tls) == page("second.test")

    assert refusals(client.finish()) == [("other.test", f"allowed.test:{port}")]
    assert "other.test" not in servers.names_asked()


@on(BOTH)
@pytest.mark.parametrize(
    ("port", "reply", "writes"),
    [pytest.param(443, HANDSHAKE, each, id=f"tls-{way}") for way, each in HELLOS.items()]
    + [pytest.param(80, b"HTTP", each, id=f"http-{way}") for way, each in REQUESTS.items()],
)
def test_the_name_is_found_however_it_is_sent(control, confined, servers, port, reply, writes):
    assert control.exchange("allowed.test", port, *writes("other.test")).startswith(reply)
    client = confined("allowed.test")

    assert client.exchange("allowed.test", port, *writes("other.test")) == b""
    assert b"other.test" not in servers.received()
    assert client.exchange("allowed.test", port, *writes("allowed.test")).startswith(reply)

    assert refusals(client.finish()) == [("other.test", f"allowed.test:{port}")]


@on(BOTH)
@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1\r\n" + f"X-Padding: {'x' * 1000}\r\n" * 300 + "Host: other.test\r\n\r\n",
        f"GET /?{'x' * 300_000} HTTP/1.1\r\nHost: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: other.test\r\nHost: allowed.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost:\r\n other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: allowed.test@other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: other.test\0.allowed.test\r\n\r\n",
    ],
    ids=["long-headers", "long-path", "two-hosts", "folded", "user", "nul"],
)
def test_a_host_that_is_hard_to_read_is_not_let_through(control, confined, servers, head):
    assert b"other.test" in control.exchange("allowed.test", 80, head.encode())
    client = confined("allowed.test", "*.allowed.test")

    assert client.exchange("allowed.test", 80, head.encode()) == b""

    [denial] = client.finish().denials
    assert denial.describe().isprintable()
    assert b"other.test" not in servers.received()


@on(EVERY_CAP)
def test_a_server_that_speaks_first_is_heard(confined):
    client = confined(f"allowed.test:{GREETER}")
    connection = client.connect("allowed.test", GREETER)

    assert client.receive(connection) == GREETING
    for line in (b"EHLO client.test\r\n", b"QUIT\r\n"):
        client.send(connection, line)
        assert client.receive(connection) == line

    assert client.finish().denials == ()


@on(BOTH)
def test_waiting_for_the_server_does_not_get_a_hello_past_the_check(control, confined, servers):
    def greeted_then_hello(client):
        connection = client.connect("allowed.test", GREETER)
        assert client.receive(connection) == GREETING
        client.send(connection, hello("other.test"))
        return client.receive(connection)

    assert b"other.test" in greeted_then_hello(control)
    control.close_all()
    client = confined(f"allowed.test:{GREETER}")

    assert greeted_then_hello(client) in (b"", *REFUSED)

    assert refusals(client.finish()) == [("other.test", f"allowed.test:{GREETER}")]
    assert servers.received() == b""


@on(BOTH)
def test_a_protocol_that_names_no_site_is_not_held_up(confined):
    """Each of these clients waits for a reply before it sends any more."""
    openings = {
        "PostgreSQL": bytes.fromhex("0000000804d2162f"),
        "MongoDB, 788 bytes": (0x314).to_bytes(4, "little") + bytes(784),
        "binary, and shorter than a TLS record": b"\x17\x03\0\x01\0ping",
        "Redis": b"*1\r\n$4\r\nPING\r\n",
        "Redis, inline": b"GET key\r\n",
        "memcached": b"get key\r\n",
        "SSH": b"SSH-2.0-Test\r\n",
        "HTTP/1.0": b"GET / HTTP/1.0\r\n\r\n",
        "TLS to an address": hello("192.0.2.7"),
    }
    client = confined(f"allowed.test:{ECHO}")

    echoed = {name: client.exchange("allowed.test", ECHO, data) for name, data in openings.items()}

    assert echoed == openings
    assert client.finish().denials == ()
