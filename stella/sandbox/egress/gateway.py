"""`Gateway`: takes the supervisor's reports on one command, records them, and answers them."""

import errno
import os
import re
import sys
import threading
import time
from functools import cached_property
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, NamedTuple

from stella.config.hosts import IPAddress, join_port, listed_as, parse_address, parse_name
from stella.core import log
from stella.core.report import Denial
from stella.fs.paths import is_within
from stella.policy.allowlist import Allowlist, points_inward
from stella.sandbox._launch import ffi, lib  # noqa: TID251
from stella.sandbox.egress import EgressRules, NetworkActivity, Remedy
from stella.sandbox.egress.names import Names
from stella.sandbox.egress.record import NetworkRecord

if TYPE_CHECKING:
    from stella.sandbox.egress.proxy import Proxy
    from stella.sandbox.egress.relay import Relay, Route
    from stella.sandbox.egress.stub import DnsStub

# Each takes two descriptors and two threads, and a process often has only 1,024 descriptors.
MAX_RELAYS = 256
# How long what a command sent before it exited may take to leave.
_FLUSH_TIMEOUT_S = 2.0
# How long a relay that is ended to make room may take to free its threads.
_EVICTION_TIMEOUT_S = 1.0
# What fits in an answer: see supervisor/machine.c.
_MAX_MACHINE_ADDRESSES = 32
# To sort a name's addresses, getaddrinfo connects a UDP socket to each: glibc's on the port that
# was asked for, or else 0, and musl's on 65535.
_SORTING_PORTS = (0, 65535)
_DNS_PORT = 53
_UDP = Remedy(is_udp=True)
# Linux's values. `socket` takes longer to import than a whole launch.
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
# The C library asks these about users and hosts before it reads /etc or uses DNS.
_NAME_SERVICES = ("nscd", "systemd/userdb", "systemd/resolve", "avahi-daemon")
_NAME_SERVICE_SOCKETS = (
    *(f"{run}/{name}/" for run in ("/run", "/var/run") for name in _NAME_SERVICES),
    "/var/lib/sss/pipes/nss",
)
# The abstract address that the kernel picks for a socket bound to no name.
_AUTOBIND_ADDRESS = r"@[0-9a-f]{5}"


class _Attempt(NamedTuple):
    """A system call that named an address: an IP address and a port, a Unix socket, or neither."""

    call: str
    program: str | None
    ip: IPAddress | None = None
    port: int = 0
    socket: str | None = None

    @classmethod
    def of(cls, report: Any) -> "_Attempt":
        attempt = cls(_text(report.name), _text(report.program) or None)
        raw = ffi.buffer(report.address, report.address_size)[:]
        family, name = int.from_bytes(raw[:2], sys.byteorder), raw[2:]
        if family in (_AF_INET, _AF_INET6):
            ip = ip_address(raw[4:8] if family == _AF_INET else raw[8:24])
            return attempt._replace(ip=ip, port=int.from_bytes(raw[2:4], "big"))
        if family == _AF_UNIX and name.startswith(b"\0"):
            abstract = os.fsdecode(name.rstrip(b"\0").replace(b"\0", b"@"))
            return attempt._replace(socket=abstract or "@")
        if family == _AF_UNIX and name:
            path = os.path.join(_text(report.path), os.fsdecode(name.partition(b"\0")[0]))
            return attempt._replace(socket=path)
        return attempt

    @property
    def address(self) -> str | None:
        return self.socket if self.ip is None else join_port(str(self.ip), self.port)

    def denial(self, name: str | None = None, address: str | None = None) -> Denial:
        return Denial(self.call, address or self.address, self.program, name)


class Gateway:
    """The network of one command. One thread calls `handle` and `close`; any may call `take`."""

    def __init__(self, channel: int, temp: str, rules: EgressRules, has_own_network: bool) -> None:
        """`temp` is the command's temporary folder."""
        self._channel: int | None = channel
        self._channel_lock = threading.Lock()
        self._temp = temp
        self._has_own_network = has_own_network
        self._allowlist = Allowlist(rules.hosts, allows_all=rules.allows_all_hosts)
        self._sockets, self._proxies = rules.sockets, rules.proxies
        self._record = NetworkRecord()
        self._denied_bind: str | None = None
        self._names = Names()
        self._relays: set[Relay] = set()
        # Those that have allowed a connect, and await its socket.
        self._unattached: dict[int, Relay] = {}

    def handle(self, report: Any) -> None:
        """Act on a `struct report` about the network."""
        kind, attempt = report.kind, _Attempt.of(report)
        if kind == lib.REPORT_QUERY:
            self._query(attempt, report.id, ffi.buffer(report.message, report.number)[:])
        elif kind == lib.REPORT_CONNECT:
            self._connect(attempt, report)
        elif kind == lib.REPORT_CONNECTED:
            self._unattached.pop(report.id).attach(report.fd)
        elif kind == lib.REPORT_ADDRESSES:
            packed = [each.packed for each in self._machine_addresses]
            message = b"".join(each.rjust(6, b"\xff").rjust(16, b"\0") for each in packed)
            self._answer(kind, 0, len(packed), message)
        elif kind == lib.REPORT_BOUND:
            self._record.serve(_real_socket(attempt.socket) if attempt.socket else attempt.port)
        elif kind == lib.REPORT_BIND_DENIED:
            # urllib3 binds there on import, to see if IPv6 works.
            if attempt.address != "[::1]:0" and self._denied_bind is None:
                self._denied_bind = f"{attempt.address}{' (UDP)' * report.is_udp}"
        elif attempt.socket:
            self._refused_socket(attempt, attempt.socket, is_behind_layer=report.is_behind_layer)
        elif kind == lib.REPORT_DENIED or _host_listens(report):
            self._refused_address(attempt, is_udp=report.is_udp)

    def take(self) -> NetworkActivity:
        """What the command has tried since the last call of this."""
        activity = self._record.take(self._names.names_meant)
        return activity._replace(denied_bind=self._denied_bind)

    def close(self) -> None:
        """End its connections. Call this when the command has ended, before its channel closes."""
        with self._channel_lock:
            self._channel = None
        deadline, relays = time.monotonic() + _FLUSH_TIMEOUT_S, self._relays.copy()
        try:
            for relay in relays:
                relay.flush(deadline - time.monotonic())
        finally:
            for relay in relays:
                relay.close()

    def _answer(self, kind: int, question: int, number: int, message: bytes = b"") -> None:
        answer = ffi.new("struct answer *", [kind, number, question, message])
        with self._channel_lock, log.suppress(OSError):
            if self._channel is not None:
                os.write(self._channel, ffi.buffer(answer))

    def _refused_socket(self, attempt: _Attempt, socket: str, *, is_behind_layer: bool) -> None:
        if is_behind_layer and not lib.launch_is_bound(os.fsencode(socket)):
            # The call would fail outside the sandbox too.
            return
        real = _real_socket(socket)
        is_routine = socket.startswith(_NAME_SERVICE_SOCKETS) or re.fullmatch(
            _AUTOBIND_ADDRESS, socket
        )
        if not (is_routine or real in self._sockets or is_within(real, self._temp)):
            remedy = Remedy(socket=None if socket.startswith("@") else socket)
            self._record.deny(attempt.denial(), remedy, unless_served=real)

    def _refused_address(self, attempt: _Attempt, *, is_udp: bool = False) -> None:
        ip, port = attempt.ip, attempt.port
        if ip is None:
            self._record.deny(attempt.denial())
            return
        known = self._names.behind(ip)
        name = known[0].name if known else None
        # A stand-in means nothing to a reader.
        is_stand_in = name and known[0].addresses != (ip,)
        denial = attempt.denial(name, join_port(name, port) if name and is_stand_in else None)
        host, unless_reached = name or listed_as(str(ip)), None
        if is_udp and attempt.call == "connect":
            # It sends nothing. getaddrinfo is sorting its answers, or QUIC will fall back on TCP.
            on_port = None if known and port in _SORTING_PORTS else port
            hosts = [*(each.name for each in known), str(ip)]
            if self._allowlist.allows_all:
                unless_reached = host, on_port
            elif any(self._allowlist.allows(each, on_port) for each in hosts):
                return
        # A name that points inward needs its address listed too.
        is_inward = name and not is_stand_in and points_inward(ip, self._machine_addresses)
        needed = (host, listed_as(str(ip))) if is_inward else (host,)
        self._record.deny(
            denial,
            _UDP if is_udp else self._remedy(needed, port),
            unless_served=port if self._is_local(ip) else None,
            unless_reached=unless_reached,
        )

    def _remedy(self, hosts: tuple[str, ...], port: int) -> Remedy:
        # A connect to port 53 is a resolver falling back on TCP, which must not be let out.
        is_useful = port not in (0, _DNS_PORT)
        lacking = (each for each in hosts if is_useful and not self._allowlist.allows(each, port))
        return Remedy(tuple(join_port(each, port) for each in dict.fromkeys(lacking)))

    @cached_property
    def _machine_addresses(self) -> tuple[IPAddress, ...]:
        """Those off the loopback at which the command reaches itself, its host name's first."""
        with log.suppress(OSError):
            found = (each for each in _own_addresses() if not each.is_loopback)
            ordered = sorted(found, key=lambda x: (not self._names.is_this_machine(x), x.version))
            return tuple(ordered[:_MAX_MACHINE_ADDRESSES])
        return ()

    def _is_local(self, ip: IPAddress) -> bool:
        return ip.is_loopback or ip in self._machine_addresses

    @cached_property
    def _stub(self) -> "DnsStub":
        from stella.sandbox.egress.stub import DnsStub

        return DnsStub(self._allowlist, self._names, lambda name: bool(self._proxy_for(name)))

    def _query(self, attempt: _Attempt, question: int, message: bytes) -> None:
        def reply(response: bytes) -> None:
            self._answer(lib.REPORT_QUERY, question, len(response), response)

        name = self._stub.handle(message, reply if question >= 0 else None)
        if name is not None:
            is_host = parse_name(name) and not name.endswith(".arpa")
            remedy = Remedy((name,) if is_host and not self._allowlist.allows(name) else ())
            self._record.deny(attempt.denial(name or None), remedy, unless_reached=(name, None))

    def _connect(self, attempt: _Attempt, report: Any) -> None:
        ip, question = attempt.ip, report.id
        assert ip is not None
        is_unserved = self._is_local(ip) and not _host_listens(report)
        if is_unserved and not self._allowlist.allows(str(ip), attempt.port):
            error = errno.ECONNREFUSED
        elif (route := self._route(attempt, ip)) is None:
            # The command may be waiting to serve that port itself, if the loopback is its own.
            is_own = self._is_local(ip) and self._has_own_network
            error = errno.ECONNREFUSED if is_own else errno.EACCES
        elif self._start_relay(route, question):
            return
        else:
            self._record.note(f"a connection was refused, since {MAX_RELAYS} were open")
            error = errno.ENOBUFS
        self._answer(lib.REPORT_CONNECT, question, error)

    def _route(self, attempt: _Attempt, ip: IPAddress) -> "Route | None":
        """Where a connect may go. If nowhere, this records the denial."""
        from stella.sandbox.egress.relay import Route

        port, program, allowlist = attempt.port, attempt.program, self._allowlist
        known = self._names.behind(ip)
        if named := next((each for each in known if allowlist.allows(each.name, port)), None):
            if proxy := self._proxy_for(named.name, port):
                return Route(named.name, port, (), proxy, program, ip)
            own = _own_addresses()
            if usable := tuple(allowlist.usable_addresses(named.addresses, port, own)):
                return Route(named.name, port, usable, None, program, ip, own)
            inward = str(named.addresses[0])
            self._record.deny(
                attempt.denial(named.name, join_port(inward, port)),
                self._remedy((listed_as(inward),), port),
                unless_served=port if self._is_local(ip) else None,
            )
        elif allowlist.allows(str(ip), port):
            proxy = None if ip.is_loopback else self._proxy_for(str(ip), port)
            own = set() if ip.is_loopback else set(self._machine_addresses)
            return Route(listed_as(str(ip)), port, (ip,), proxy, program, ip, own)
        else:
            self._refused_address(attempt)
        return None

    def _proxy_for(self, host: str, port: int | None = None) -> "Proxy | None":
        return self._proxies.choose(host, port) if self._proxies else None

    def _start_relay(self, route: "Route", question: int) -> bool:
        from stella.sandbox.egress.relay import Relay

        if len(self._relays) >= MAX_RELAYS and not self._make_room():
            return False

        def answer(error: int) -> None:
            if not error:
                self._unattached[question] = relay
            self._answer(lib.REPORT_CONNECT, question, error)

        relay = Relay(route, self._allowlist, self._record)
        # Otherwise each of many nonblocking connects to a silent host would wait for it in turn.
        is_silent = any(each.is_dialing(route) for each in self._relays.copy())
        self._relays.add(relay)
        with log.suppress(RuntimeError):
            relay.start(answer, self._relays.discard, is_silent=is_silent)
            return True
        self._relays.discard(relay)
        return False

    def _make_room(self) -> bool:
        """End the relay that has been idle longest, of those whose client has finished."""
        for relay in sorted(self._relays.copy(), key=lambda each: each.eviction_order):
            if relay.evict(_EVICTION_TIMEOUT_S):
                break
        return len(self._relays) < MAX_RELAYS


def _host_listens(report: Any) -> bool:
    """Whether a process in Stella's network listens at the report's address."""
    address = ffi.buffer(report.address)[:]
    return bool(lib.launch_has_listener(address, report.address_size, report.is_udp))


def _own_addresses() -> set[IPAddress]:
    import psutil

    found = (each.address for group in psutil.net_if_addrs().values() for each in group)
    return set(filter(None, map(parse_address, found)))


def _real_socket(address: str) -> str:
    return address if address.startswith("@") else os.path.realpath(address)


def _text(field: Any) -> str:
    return os.fsdecode(ffi.string(field))
