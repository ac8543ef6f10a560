"""Carry one allowed connection between the command's socket and the real host.

Each has two threads. One answers the supervisor and then copies what the command sends, and the
other dials and then copies what the host sends. They block, so a slow side slows the other down.
"""

import errno
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

from stella.config.hosts import IPAddress, join_port, listed_as, parse_address, parse_name
from stella.core import log
from stella.core.report import Denial
from stella.core.text import one_line
from stella.policy.allowlist import Allowlist, points_inward
from stella.sandbox.egress import Remedy
from stella.sandbox.egress.record import NetworkRecord
from stella.sandbox.egress.sites import Undecided, UnreadableRequest, requested_sites

if TYPE_CHECKING:
    from stella.sandbox.egress.proxy import Proxy

_BUFFER_BYTES = 1 << 18
# The command's `connect` blocks until it is answered, even on a nonblocking socket. It waits this
# long for the dial, so that a refusal is an ordinary one. A later failure is a reset. Scripts poll
# for a service on a private network, whereas a public host is far away and usually up.
_PRIVATE_DIAL_WAIT_S, _PUBLIC_DIAL_WAIT_S = 0.5, 0.02
_DIAL_TIMEOUT_S = 30.0
# For an address that has others after it.
_SHORT_DIAL_TIMEOUT_S = 4.0
# How long a host may take nothing of what a closed connection sent, when its relay is needed.
_STALLED_S = 2.0
# Linux's value, which `select` lacks elsewhere.
_POLLRDHUP = 0x2000
_MAX_NAME = 253
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Route(NamedTuple):
    """Where an allowed connection goes: through `proxy`, or else to one of `addresses`."""

    host: str
    port: int
    addresses: tuple[IPAddress, ...]
    proxy: "Proxy | None"
    program: str | None
    # The address that the command connected to.
    asked: IPAddress
    # This machine's addresses.
    own: Collection[IPAddress] = ()

    @property
    def is_local(self) -> bool:
        return self.proxy is None and all(map(self.is_on_machine, self.addresses))

    def is_on_machine(self, address: IPAddress) -> bool:
        return address.is_loopback or address in self.own

    @property
    def dial_wait(self) -> float | None:
        is_private = self.proxy is None and all(each.is_private for each in self.addresses)
        return (
            None if self.is_local else _PRIVATE_DIAL_WAIT_S if is_private else _PUBLIC_DIAL_WAIT_S
        )

    @property
    def target(self) -> str:
        return join_port(self.host, self.port)


class Relay:
    """One connection. It records itself, and any site that it refuses."""

    def __init__(self, route: Route, allowlist: Allowlist, record: NetworkRecord) -> None:
        self._route = route
        self._allowlist = allowlist
        self._record = record
        # Held to change or close the sockets, so that no descriptor is used after its reuse.
        self._lock = threading.Lock()
        self._client: socket.socket | None = None
        self._server: socket.socket | None = None
        self._is_ending = False
        self._dial_errno = 0
        self._is_overdue = False
        self._active_at = time.monotonic()
        self._has_ended = threading.Event()
        self._has_client = threading.Event()
        self._has_dialed = threading.Event()
        self._has_uploaded = threading.Event()

    def start(
        self, answer: Callable[[int], None], on_end: Callable[["Relay"], None], *, is_silent: bool
    ) -> None:
        """`answer` lets the command's `connect` return, with an errno or 0. After 0, `attach`.

        The dial is hardly waited for if the host `is_silent`. Raises RuntimeError if no thread can
        be started.
        """
        route = self._route
        # Trying a closed port of this machine by its address is no denial under any list.
        if self._allowlist.allows_all and not (route.is_local and route.is_on_machine(route.asked)):
            name = parse_name(route.host)
            denial = Denial("connect", route.target, route.program, name)
            self._record.deny(denial, unless_reached=(route.host, route.port))
        wait = _PUBLIC_DIAL_WAIT_S if is_silent else route.dial_wait
        threading.Thread(target=self._run, args=(answer, on_end, wait), daemon=True).start()

    def is_dialing(self, route: Route) -> bool:
        """Whether it has waited in vain for that route's host and port, and still has no answer."""
        is_same = route.target == self._route.target
        return is_same and self._is_overdue and not self._has_dialed.is_set()

    def attach(self, fd: int) -> None:
        """Take the other end of the command's socket, which is -1 if there is none."""
        if fd >= 0:
            client = _blocking(socket.socket(fileno=fd))
            with self._lock:
                if self._is_ending:
                    _reset(client)
                    client.close()
                else:
                    self._client = client
        self._has_client.set()

    def flush(self, timeout: float) -> None:
        """Wait for what a command that has ended sent to be passed on."""
        if self._client and not (self._has_uploaded.wait(timeout) or self._is_ending):
            self._note_loss("it ended")

    @property
    def eviction_order(self) -> tuple[bool, float]:
        """Least for the relay that would lose the least by being ended."""
        return not self._has_uploaded.is_set(), self._active_at

    def evict(self, timeout: float) -> bool:
        """End it if its client has finished, and wait for that. Returns whether it had.

        TCP does not tell a client that has closed from one that has only shut down its sending
        side, so the client is reset, and cannot take this for the end of a reply.
        """
        is_delivered = self._has_uploaded.is_set()
        with self._lock:
            client, is_stalled = self._client, time.monotonic() - self._active_at > _STALLED_S
            if not (client and (is_delivered or is_stalled) and _has_finished(client)):
                return False
            self._is_ending = True
            _reset(client)
            if self._server:
                if not is_delivered:
                    _reset(self._server)
                _shut_down(self._server)
        if not is_delivered:
            self._note_loss("it closed the connection")
        self._has_ended.wait(timeout)
        return True

    def _note_loss(self, event: str) -> None:
        if self._has_dialed.is_set() and not self._dial_errno:
            what = f"did not take all that the command sent before {event}"
            self._record.note(f"{self._route.target} {what}")
        else:
            self._note_unreached("it did not answer in time")

    def _note_unreached(self, why: str) -> None:
        allowed = "" if self._allowlist.allows_all else "is allowed, but "
        via = " through the proxy" if self._route.proxy else ""
        self._record.note(f"{self._route.target} {allowed}was not reached{via}: {why}")

    def close(self) -> None:
        """End both threads. What the kernel has already taken is still delivered."""
        self._end(_shut_down)

    def _end(self, wake: Callable[[socket.socket], None]) -> None:
        with self._lock:
            self._is_ending = True
            for each in filter(None, (self._client, self._server)):
                wake(each)
        self._has_client.set()

    def _run(
        self, answer: Callable[[int], None], on_end: Callable[["Relay"], None], wait: float | None
    ) -> None:
        downloader = threading.Thread(target=self._dial_and_download, daemon=True)
        try:
            downloader.start()
        except RuntimeError as error:
            log.ignored(error)
            self._dial_errno = errno.EAGAIN
            self._has_dialed.set()
        try:
            self._is_overdue = not self._has_dialed.wait(wait)
            error_number = self._dial_errno
            answer(error_number)
            if error_number == 0:
                self._has_client.wait()
            if self._client is None or not self._upload(self._client):
                self._end(_reset)
        finally:
            self._has_uploaded.set()
            if downloader.ident:
                downloader.join()
            with self._lock:
                for each in filter(None, (self._client, self._server)):
                    each.close()
                self._client = self._server = None
                self._is_ending = True
            on_end(self)
            self._has_ended.set()

    def _upload(self, client: socket.socket) -> bool:
        """Returns False if the connection is to be reset."""
        seen, sent = b"", 0
        try:
            sites: list[str] | Undecided = Undecided.FORWARD
            while isinstance(sites, Undecided) and (data := client.recv(_BUFFER_BYTES)):
                seen += data
                sites = requested_sites(seen)
                if isinstance(sites, list) and not all(map(self._check_site, sites)):
                    return False
                if sites is not Undecided.HOLD:
                    self._connected_server().sendall(seen[sent:])
                    sent = len(seen)
            # `--learn` has to know whether a host that was only probed can be reached.
            if not (sent or self._has_dialed.is_set() or self._allowlist.allows_all):
                return False
            self._copy(client, self._connected_server())
        except UnreadableRequest as error:
            self._deny_site(None, Remedy())
            self._record.note(f"a connection to {self._route.target} was ended, since {error}")
            return False
        except BrokenPipeError as error:
            # A server may answer and close before it has read everything.
            log.ignored(error)
        except OSError as error:
            log.ignored(error)
            return False
        return True

    def _check_site(self, site: str) -> bool:
        route, address = self._route, parse_address(site)
        host = str(address) if address else parse_name(site)
        if address == route.asked or host == route.host:
            return True
        if host is None:
            self._deny_site(one_line(site, _MAX_NAME), Remedy())
            return False
        if not self._allowlist.allows(host, route.port):
            self._deny_site(host, Remedy((join_port(listed_as(host), route.port),)))
            return False
        if self._allowlist.allows_all:
            # The list that is learned must allow this name too, if it allows the host.
            self._connected_server()
            self._record.connect(host, route.port, route.program)
        return True

    def _deny_site(self, name: str | None, remedy: Remedy) -> None:
        self._record.deny(Denial("connect", self._route.target, self._route.program, name), remedy)

    def _record_connection(self, dialed: IPAddress | None) -> None:
        route = self._route
        hosts = [route.host]
        if self._allowlist.allows_all and dialed and points_inward(dialed, route.own):
            # The list that is learned must have the address too.
            hosts.append(listed_as(str(dialed)))
        for host in dict.fromkeys(hosts):
            self._record.connect(host, route.port, route.program)

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        buffer = memoryview(bytearray(_BUFFER_BYTES))
        while (size := source.recv_into(buffer)) and not self._is_ending:
            target.sendall(buffer[:size], socket.MSG_NOSIGNAL)
            self._active_at = time.monotonic()
        if not self._is_ending:
            target.shutdown(socket.SHUT_WR)

    def _connected_server(self) -> socket.socket:
        self._has_dialed.wait()
        if self._server is None or self._dial_errno:
            raise ConnectionAbortedError
        return self._server

    def _dial_and_download(self) -> None:
        try:
            server, dialed = self._dial()
        except OSError as error:
            number = error.errno or errno.ETIMEDOUT
            # A failed lookup of the proxy has a negative number.
            self._dial_errno = number if number > 0 else errno.EHOSTUNREACH
            if not (self._is_ending or self._route.is_local):
                self._note_unreached(error.strerror or "timed out")
            self._has_dialed.set()
            self._end(_reset)
            return
        self._record_connection(dialed)
        self._has_dialed.set()
        self._has_client.wait()
        try:
            if self._client:
                self._copy(server, self._client)
        except OSError as error:
            log.ignored(error)
            self._end(_reset)

    def _dial(self) -> tuple[socket.socket, IPAddress | None]:
        """The connection, and the address that answered, unless that is the proxy's."""
        route, proxy = self._route, self._route.proxy
        hosts, port = [str(each) for each in route.addresses], route.port
        if proxy:
            found = socket.getaddrinfo(proxy.host.encode(), None, type=socket.SOCK_STREAM)
            hosts, port = [str(each[4][0]) for each in found], proxy.port
        for host in hosts[:-1]:
            with log.suppress(OSError):
                server = self._connect(host, port, _SHORT_DIAL_TIMEOUT_S)
                break
        else:
            host = hosts[-1]
            server = self._connect(host, port, _DIAL_TIMEOUT_S)
        if proxy:
            server.settimeout(_DIAL_TIMEOUT_S)
            proxy.open_tunnel(server, route.host, route.port)
        return _blocking(server), None if proxy else parse_address(host)

    def _connect(self, host: str, port: int, timeout: float) -> socket.socket:
        with self._lock:
            if self._is_ending:
                raise ConnectionAbortedError(errno.ECONNABORTED, "the command gave up")
            if self._server:
                self._server.close()
            self._server = server = socket.socket(
                socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        server.settimeout(timeout)
        server.connect((host, port))
        return server


def _blocking(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    # Each side has already decided when to send.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _has_finished(client: socket.socket) -> bool:
    """Whether a client has stopped sending, and has no reply waiting for it to read."""
    poller, wanted = select.poll(), _POLLRDHUP | select.POLLOUT
    poller.register(client, wanted)
    return any(events & wanted == wanted for _, events in poller.poll(0))


def _reset(connection: socket.socket) -> None:
    """Wake a thread that reads a socket, and let its peer see an error when it is closed."""
    with log.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        connection.shutdown(socket.SHUT_RD)


def _shut_down(connection: socket.socket) -> None:
    with log.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
