"""What reads a confined command's bytes: the DNS stub, and the site in a TLS hello or a request.

FUZZ_SECONDS=600 FUZZ_SEED=2 pytest -s tests/sandbox/test_parsers.py -k mutated
"""

import os
import random
import ssl
import time
from contextlib import suppress
from itertools import count

import dns.message
import dns.name
import dns.rcode
import pytest

from stella.policy.allowlist import Allowlist
from stella.sandbox.egress.names import Names
from stella.sandbox.egress.sites import MAX_BYTES, Undecided, UnreadableRequest, requested_sites
from stella.sandbox.egress.stub import DnsStub

SECONDS, SEED = float(os.environ.get("FUZZ_SECONDS", "0")), int(os.environ.get("FUZZ_SEED", "1"))
REQUEST = b"GET /a?b HTTP/1.1\r\nAccept: */*\r\nHost: mirror.test:8080\r\n\r\nHost: body.test\r\n"
SERVER = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def client_hello(name, version=ssl.TLSVersion.TLSv1_3):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname, context.maximum_version = False, version
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def in_records(hello, size):
    pieces = [hello[at : at + size] for at in range(5, len(hello), size)]
    return b"".join(hello[:3] + len(each).to_bytes(2, "big") + each for each in pieces)


def name_that_openssl_reads(data):
    names, received = [], ssl.MemoryBIO()
    SERVER.sni_callback = lambda _socket, name, _context: names.append(name)
    received.write(data)
    with suppress(ssl.SSLError):
        SERVER.wrap_bio(received, ssl.MemoryBIO(), server_side=True).do_handshake()
    return names[0] if names else None


def mutations(samples):
    """A fixed number of them, and more until FUZZ_SECONDS have passed."""
    chooser, deadline = random.Random(SEED), time.monotonic() + SECONDS
    for done in count():
        if done >= 4000 and time.monotonic() > deadline:
            print(f"{done:,} inputs")
            return
        data = bytearray(chooser.choice(samples))
        for _ in range(chooser.choice((1, 1, 2, 8))):
            at, other = chooser.randrange(len(data) + 1), chooser.choice(samples)
            start, size = chooser.randrange(len(other)), chooser.choice((0, 1, 1, 1, 2, 40))
            new = chooser.choice(
                (chooser.randbytes(size), other[start : start + size], b"\0", b"\xc0")
            )
            data[at : at + chooser.choice((len(new), len(new), 0, 9))] = new
        yield bytes(data[: chooser.choice((None, None, None, 1 + chooser.randrange(200)))]) or b"\0"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("record_size", [1, 7, 1 << 14])
def test_a_hello_is_held_until_it_is_whole_however_it_is_cut(version, record_size):
    hello = in_records(client_hello("mirror.test", version), record_size)

    assert requested_sites(hello + b"\x17\x03\x03early data") == ["mirror.test"]
    assert {requested_sites(hello[:size]) for size in range(1, len(hello), 3)} == {Undecided.HOLD}


def test_a_hello_with_no_name_asks_for_no_site():
    assert requested_sites(client_hello(None)) == []


@pytest.mark.parametrize(
    ("data", "sites"),
    [
        (REQUEST, ["mirror.test"]),
        (b"\r\nget / http/1.0\nhOsT:\t[::1]:80 \n\n", ["::1"]),
        (b"GET / HTTP/1.1\r\nHost: a.test\r\nHost : b.test\r\n\r\n", ["a.test", "b.test"]),
        (b"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", ["a.test", "b.test"]),
        (b"GET / HTTP/1.1\r\nHost:\r\n b.test\r\n\r\n", [""]),
        (b"GET / HTTP/1.1\r\nHost: \xff.test\r\n\r\n", ["\\xff.test"]),
        (b"GET / HTTP/1.0\r\n\r\n", []),
        (b"GET / HTTP/1.1\r\nHost: a.test\r\n", Undecided.HOLD),
        (b"GET / HT", Undecided.FORWARD),
        (b"PING", Undecided.FORWARD),
        (b"GET key\r\n", []),
        (b"SSH-2.0-OpenSSH_9.2\r\n", []),
        (b"\0\0\0\x08\x04\xd2\x16/", []),
        (b"x" * MAX_BYTES, []),
        *((size.to_bytes(4, "little") + bytes(size - 4), []) for size in range(0x314, 0x319)),
        (b"\x17\x03\0\xff\xff" + bytes(MAX_BYTES), []),
        (b"\x14\x03\0\x01\0 and no more yet", Undecided.FORWARD),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_site_of_a_request_is_every_host_that_it_names(data, sites):
    assert requested_sites(data) == sites


@pytest.mark.parametrize("target", [b"/a b c", b"http://b.test/a b c", b"*", b"b.test:443 \t"])
def test_a_request_is_undecided_wherever_it_is_cut(target):
    request = b"GET %s HTTP/1.1\r\nHost: a.test\r\n\r\n" % target

    assert requested_sites(request)[0] == "a.test"
    assert {requested_sites(request[:size]) for size in range(1, len(request))} == {*Undecided}


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n" + b"Padding: x\r\n" * 6000 + b"Host: b.test\r\n\r\n",
        b"GET /" + b"x" * MAX_BYTES,
        b" " * MAX_BYTES,
        b"\x16\x03\x01\0\0" * 20_000,
        b"\x15\x03\x01\0\x02\x01\0" + client_hello("b.test"),
        b"\x14\x03\x01\0\x01\x01" + client_hello("b.test"),
        b"\x17\x03\x01\0\0" + client_hello("b.test"),
        in_records(b"\x16\x03\x01\0\0" + bytes(4) + client_hello("b.test")[5:], 1 << 14),
        b"\x16\x03\x01\0\x06\x01\0\0\x02\x03\x03",
    ],
    ids=[
        *("headers", "line", "spaces", "empty-records", "alert-first", "cipher-spec-first"),
        *("data-first", "message-first", "short-hello"),
    ],
)
def test_a_start_that_hides_its_site_is_refused(data):
    with pytest.raises(UnreadableRequest):
        requested_sites(data)


# Python's ssl module cannot decode a mutated name that is not ASCII.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_mutated_hello_shows_openssl_a_name_that_was_missed():
    hello = client_hello("mirror.test")
    samples = [hello, in_records(hello, 50), client_hello("b.test", ssl.TLSVersion.TLSv1_2)]
    samples += [b"\x15\x03\x01\0\x02\x01\0" + hello, b"\x16\x03\x01\0\x04\0\0\0\0" + hello]
    compared = 0
    for data in mutations(samples):
        with suppress(UnreadableRequest):
            sites = requested_sites(data)
            if sites is not Undecided.HOLD and (name := name_that_openssl_reads(data)):
                assert name in sites, data
                compared += 1
    assert compared > 100


def test_no_mutated_request_is_read_differently_once_it_is_decided():
    decided = 0
    for data in mutations([REQUEST, b"PUT http://u@b.test:1/ HTTP/1.0\nhost:[::1]\n\n"]):
        with suppress(UnreadableRequest):
            if isinstance(sites := requested_sites(data), list):
                assert requested_sites(data + b"\r\nHost: late.test\r\n\r\n") == sites, data
                decided += bool(sites)
    assert decided > 100


def ask(stub, message):
    replies = []
    denied = stub.handle(message, replies.append)
    [reply] = replies
    assert len(reply) <= 512
    return denied, reply and dns.message.from_wire(reply)


@pytest.fixture
def stub():
    # As behind a proxy, so that nothing is resolved.
    return DnsStub(Allowlist(["*.mirror.test"]), Names(), is_proxied=lambda _: True)


@pytest.mark.parametrize(
    ("labels", "denied", "answer"),
    [
        ((b"A", b"Mirror", b"TEST"), None, "198.18.0.2"),
        ((b"mirror", b"test"), "mirror.test", None),
        ((b"a\n", b"mirror", b"test"), "a\\010.mirror.test", None),
        ((b"other.test\0", b"mirror", b"test"), "other\\.test\\000.mirror.test", None),
        ((b"app", b"localhost"), None, "127.0.0.1"),
        ((b"1", b"0", b"0", b"127", b"in-addr", b"arpa"), None, None),
        ((b"7", b"2", b"0", b"192", b"in-addr", b"arpa"), "7.2.0.192.in-addr.arpa", None),
    ],
)
def test_the_stub_answers_only_for_a_valid_allowed_name(stub, labels, denied, answer):
    query = dns.message.make_query(dns.name.Name([*labels, b""]), "A")

    name, reply = ask(stub, query.to_wire())

    assert name == denied
    assert query.is_response(reply)
    assert [str(each[0]) for each in reply.answer] == [answer] * bool(answer)
    assert reply.rcode() == (dns.rcode.NOERROR if answer else dns.rcode.NXDOMAIN)


def test_each_mutated_query_gets_one_reply_and_no_address_for_another_name(stub):
    names = ("a.mirror.test", "other.test", "1.0.0.127.in-addr.arpa", f"{'0.' * 32}ip6.arpa")
    samples = [
        dns.message.make_query(name, kind, use_edns=edns, id=1).to_wire()
        for name in (*names, f"{'x' * 59}." * 4 + "mirror.test")
        for kind, edns in (("A", False), ("PTR", 0))
    ]
    answered = 0
    for data in mutations(samples):
        _, reply = ask(stub, data[:512])
        if reply and reply.answer:
            assert [x.lower() for x in reply.answer[0].name[-3:]] == [b"mirror", b"test", b""], data
            answered += 1
    assert answered > 10
