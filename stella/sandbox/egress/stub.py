"""The DNS stub: it answers for allowed names, and says "no such name" for the rest.

The supervisor bounds both a query's size and how many are unanswered, and so the threads here.
"""

import os
import socket
import threading
from collections.abc import Callable

import dns.exception
import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import dns.reversename
import dns.rrset
from dns.rdataclass import IN
from dns.rdatatype import AAAA, A

from stella.config.hosts import LOCALHOST, LOCALHOST_V4, LOCALHOST_V6, parse_address, parse_name
from stella.core import log
from stella.policy.allowlist import Allowlist
from stella.sandbox.egress.names import STAND_INS, TTL_S, Names

_LOOPBACK = {A: LOCALHOST_V4, AAAA: LOCALHOST_V6}


class DnsStub:
    """Answers one command's queries. `is_proxied` says which names an upstream proxy resolves."""

    def __init__(
        self, allowlist: Allowlist, names: Names, is_proxied: Callable[[str], bool]
    ) -> None:
        self._allowlist = allowlist
        self._names = names
        self._is_proxied = is_proxied

    def handle(self, message: bytes, reply: Callable[[bytes], None] | None) -> str | None:
        """Call `reply` once, perhaps later from another thread. With no `reply`, resolve nothing.

        Returns the name to record as a denial, if any. It is empty if this is no query at all.
        """
        send = reply or (lambda _: None)
        query = _parse(message)
        if query is None:
            send(b"")
            return ""
        question = query.question[0]
        # Bytes that no host name has are escaped, which makes the name invalid.
        text = question.name.to_text(omit_final_dot=True).lower()
        if _is_this_machine(text):
            self._names.note_query(text, is_allowed=False)
            send(_response(query, address=_LOOPBACK.get(question.rdtype)))
            return None
        if (address := _reverse_address(query)) is not None:
            send(_response(query, dns.rcode.NXDOMAIN))
            return None if self._is_known_address(address) else text
        is_allowed = parse_name(text) is not None and self._allowlist.allows(text)
        self._names.note_query(text, is_allowed)
        if not is_allowed:
            send(_response(query, dns.rcode.NXDOMAIN))
        elif question.rdtype != A or reply is None:
            send(_response(query))
        else:
            self._answer(query, text, reply)
        return text if self._allowlist.allows_all or not is_allowed else None

    def _is_known_address(self, text: str) -> bool:
        """Servers look up the names of their own address and their peers', and carry on without."""
        address = parse_address(text)
        return address is not None and (
            address.is_loopback
            or address.is_unspecified
            or address in STAND_INS
            or (self._allowlist.allows(str(address)) and not self._allowlist.allows_all)
        )

    def _answer(
        self, query: dns.message.Message, name: str, reply: Callable[[bytes], None]
    ) -> None:
        known = self._names.add(name, ()) if self._is_proxied(name) else self._names.fresh(name)
        if known:
            reply(_response(query, address=str(known.stand_in)))
            return
        try:
            threading.Thread(target=lambda: reply(self._resolve(query, name)), daemon=True).start()
        except RuntimeError as error:
            log.ignored(error)
            reply(_response(query, dns.rcode.SERVFAIL))

    def _resolve(self, query: dns.message.Message, name: str) -> bytes:
        try:
            found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
        except OSError as error:
            log.debug("cannot resolve %s: %s", name, error.strerror)
            is_absent = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            return _response(query, dns.rcode.NXDOMAIN if is_absent else dns.rcode.SERVFAIL)
        addresses = tuple(filter(None, (parse_address(str(each[4][0])) for each in found)))
        if not addresses:
            return _response(query, dns.rcode.NXDOMAIN)
        return _response(query, address=str(self._names.add(name, addresses).stand_in))


def _parse(message: bytes) -> dns.message.Message | None:
    """The query, if it is an ordinary one. Nothing after its question is read."""
    # dnspython wraps whatever goes wrong in a DNSException, except an unknown opcode.
    with log.suppress(dns.exception.DNSException, ValueError):
        query = dns.message.from_wire(message, question_only=True)
        is_query = query.opcode() == dns.opcode.QUERY and not query.flags & dns.flags.QR
        if is_query and len(query.question) == 1 and query.question[0].rdclass == IN:
            return query
    return None


def _response(
    query: dns.message.Message,
    rcode: dns.rcode.Rcode = dns.rcode.NOERROR,
    address: str | None = None,
) -> bytes:
    response = dns.message.make_response(query, recursion_available=True)
    response.set_rcode(rcode)
    if address:
        question = query.question[0]
        response.answer = [dns.rrset.from_text(question.name, TTL_S, IN, question.rdtype, address)]
    return response.to_wire()


def _is_this_machine(name: str) -> bool:
    """As RFC 6761 and systemd-resolved have it. A minimal /etc/hosts may lack these."""
    return name.rpartition(".")[2] == LOCALHOST or name == os.uname()[1].lower()


def _reverse_address(query: dns.message.Message) -> str | None:
    name = query.question[0].name
    zones = dns.reversename.ipv4_reverse_domain, dns.reversename.ipv6_reverse_domain
    if any(map(name.is_subdomain, zones)):
        with log.suppress(dns.exception.DNSException, ValueError):
            return dns.reversename.to_address(name)
    return None
