"""Which site a client's first bytes ask for, since one address can serve many.

This reads the server name of a TLS ClientHello (RFC 8446 and RFC 6066) and the Host of an HTTP/1
request (RFC 9112). It is given what a confined command sent, and never more than `MAX_BYTES`.
"""

import re
from enum import Enum, auto

from stella.config.hosts import split_port

MAX_BYTES = 1 << 16

# From change_cipher_spec to heartbeat.
_TLS_RECORD_TYPES = range(20, 25)
_TLS_HANDSHAKE, _TLS_MAJOR_VERSION, _CLIENT_HELLO, _SERVER_NAME = 22, 3, 1, 0
# RFC 5246's limit for an encrypted record. A server refuses a longer one.
_MAX_RECORD_BYTES = (1 << 14) + 2048
_RECORD_HEADER_BYTES, _HANDSHAKE_HEADER_BYTES, _VERSION_AND_RANDOM_BYTES = 5, 4, 34

_METHOD = rb"[\w!#$%&'*+.^`|~-]{1,32}+"
# Some servers take a space in a path or a URL.
_PATH_OR_URL = rb"(?:/|[a-z][a-z0-9+.-]*+://).*"
_REQUEST_LINE = re.compile(
    _METHOD + rb"[ \t]++(?=(\S++))(?:%s[ \t]|\S++[ \t]++)HTTP/1\.[0-9]\s*" % _PATH_OR_URL,
    re.IGNORECASE,
)
# Every start of a request line must match, or cutting the line would hide its site.
_START_OF_TARGET = _PATH_OR_URL + rb"|\S*+(?:[ \t]++(?:H|HT|HTT|HTTP|HTTP/.*)?)?"
_START_OF_REQUEST_LINE = re.compile(
    rb"(?:%s(?:[ \t]++(?:%s))?)?" % (_METHOD, _START_OF_TARGET), re.IGNORECASE
)
_AUTHORITY_OF_URL = re.compile(rb"[a-z][a-z0-9+.-]*+://([^/?#]*)", re.IGNORECASE)
_HOST_HEADER = re.compile(rb"^[ \t]*+host[ \t]*+:(.*)", re.IGNORECASE | re.MULTILINE)
_END_OF_HEADERS = re.compile(rb"\n\r?\n")


class Undecided(Enum):
    """More bytes are needed."""

    # It is TLS or HTTP, so nothing more may be sent on until the site is known.
    HOLD = auto()
    # It may be another protocol, which is now waiting for a reply. No web server acts on it yet.
    FORWARD = auto()


class UnreadableRequest(ValueError):
    """It is TLS or HTTP, but malformed or too long, so the site cannot be known."""


def requested_sites(data: bytes) -> list[str] | Undecided:
    """Each host that is named, unchecked. There is none in any other protocol."""
    data = data[:MAX_BYTES]
    if not _may_start_record(data):
        sites = _http_sites(data)
    elif _may_start_hello(data):
        sites = _tls_sites(data)
    else:
        sites = _sites_after_other_record(data)
    if isinstance(sites, Undecided):
        if len(data) == MAX_BYTES:
            raise UnreadableRequest(f"its start is longer than {MAX_BYTES >> 10} KiB")
        return sites
    return [site.decode("ascii", "backslashreplace") for site in sites]


class _Reader:
    """Reads TLS's vectors, each of which starts with its length."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def read(self, size: int) -> bytes:
        if self._at + size > len(self._data):
            raise UnreadableRequest("its TLS hello is malformed")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.read(size), "big")

    def vector(self, length_size: int) -> bytes:
        return self.read(self.number(length_size))


def _may_start_record(data: bytes) -> bool:
    return data[0] in _TLS_RECORD_TYPES and data[1:2] in (b"", bytes([_TLS_MAJOR_VERSION]))


def _may_start_hello(record: bytes) -> bool:
    first = record[_RECORD_HEADER_BYTES : _RECORD_HEADER_BYTES + 1]
    return record[0] == _TLS_HANDSHAKE and first in (b"", bytes([_CLIENT_HELLO]))


def _sites_after_other_record(data: bytes) -> list[bytes] | Undecided:
    """A little-endian length, as MongoDB starts with, can look like the header of a TLS record.

    A server may skip a record or a message, and read a hello behind it. So this is taken for
    another protocol only if it has no hello, and what follows it is not a record.
    """
    if len(data) < _RECORD_HEADER_BYTES:
        return Undecided.FORWARD
    if (size := int.from_bytes(data[3:_RECORD_HEADER_BYTES], "big")) > _MAX_RECORD_BYTES:
        return []
    end = _RECORD_HEADER_BYTES + size
    has_hello = data[0] == _TLS_HANDSHAKE and _has_hello(data[_RECORD_HEADER_BYTES:end])
    following = data[end : end + 2]
    if has_hello or (len(following) == 2 and _may_start_record(following)):
        raise UnreadableRequest("it starts with a TLS record that is not a hello")
    return [] if len(following) == 2 else Undecided.FORWARD


def _has_hello(messages: bytes) -> bool:
    at = 0
    while at < len(messages) and messages[at] != _CLIENT_HELLO:
        body = at + _HANDSHAKE_HEADER_BYTES
        at = body + int.from_bytes(messages[at + 1 : body], "big")
    return at < len(messages)


def _tls_sites(data: bytes) -> list[bytes] | Undecided:
    hello = _client_hello(data)
    if hello is None:
        return Undecided.HOLD
    hello.read(_VERSION_AND_RANDOM_BYTES)
    # The session ID, the cipher suites and the compression methods.
    for length_size in (1, 2, 1):
        hello.vector(length_size)
    extensions = _Reader(hello.vector(2) if hello else b"")
    sites = []
    while extensions:
        kind, body = extensions.number(2), _Reader(extensions.vector(2))
        names = _Reader(body.vector(2) if kind == _SERVER_NAME else b"")
        while names:
            names.number(1)
            sites.append(names.vector(2))
    return sites


def _client_hello(data: bytes) -> _Reader | None:
    """The hello's body, which may be spread over many records. None if some of it is to come."""
    message, at = bytearray(), 0
    while len(data) >= at + _RECORD_HEADER_BYTES:
        start = at + _RECORD_HEADER_BYTES
        is_handshake = data[at] == _TLS_HANDSHAKE
        at = start + int.from_bytes(data[start - 2 : start], "big")
        message += data[start:at]
        if not is_handshake or (message and message[0] != _CLIENT_HELLO):
            raise UnreadableRequest("it starts with a TLS record that is not a hello")
        end = _HANDSHAKE_HEADER_BYTES + int.from_bytes(message[1:_HANDSHAKE_HEADER_BYTES], "big")
        if len(message) >= end:
            return _Reader(bytes(message[_HANDSHAKE_HEADER_BYTES:end]))
    return None


def _http_sites(data: bytes) -> list[bytes] | Undecided:
    # Servers skip empty lines before a request.
    data = data.lstrip()
    line, has_ended, _ = data.partition(b"\n")
    if not has_ended:
        return Undecided.FORWARD if _START_OF_REQUEST_LINE.fullmatch(line) else []
    if not (request := _REQUEST_LINE.fullmatch(line)):
        return []
    if not (end := _END_OF_HEADERS.search(data)):
        return Undecided.HOLD
    authorities = _HOST_HEADER.findall(data, len(line), end.start())
    # A whole URL in the request line overrides the header.
    if url := _AUTHORITY_OF_URL.match(request[1]):
        authorities.append(url[1])
    return [split_port(each.strip().decode("latin-1"))[0].encode("latin-1") for each in authorities]
