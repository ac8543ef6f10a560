"""Carry one allowed connection between the command's socket and the real host.

Each has two threads. One answers the supervisor and then copies what the command sends, and the
other dials and then copies what the host sends. They block, so a slow side slows the other down.
"""

import errno
import socket
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from stella.config.hosts import IPAddress, join_port, parse_address, parse_name
from stella.core import log
from stella.core.report import Denial
from stella.core.text import one_line
from stella.policy.allowlist import Allowlist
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

    @property
    def is_local(self) -> bool:
        return self.proxy is None and all(each.is_loopback for each in self.addresses)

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
        self._has_client = threading.Event()
        self._has_dialed = threading.Event()
        self._has_uploaded = threading.Event()

    def start(self, answer: Callable[[int], None], on_end: Callable[["Relay"], None]) -> None:
        """`answer` lets the command's `connect` return, with an errno or 0. After 0, `attach`.

        Raises RuntimeError if no thread can be started.
        """
        # A command may poll for a local service, and only what it reached is worth listing.
        if not self._route.is_local:
            self._record_connection()
        threading.Thread(target=self._run, args=(answer, on_end), daemon=True).start()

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
            target = self._route.target
            self._record.note(f"{target} did not take all that the command sent before it ended")

    def close(self) -> None:
        """End both threads. What the kernel has already taken is still delivered."""
        self._end(_shut_down)

    def _end(self, wake: Callable[[socket.socket], None]) -> None:
        with self._lock:
            self._is_ending = True
            for each in filter(None, (self._client, self._server)):
                wake(each)
        self._has_client.set()

    def _run(self, answer: Callable[[int], None], on_end: Callable[["Relay"], None]) -> None:
        downloader = threading.Thread(target=self._dial_and_download, daemon=True)
        try:
            downloader.start()
        except RuntimeError as error:
            log.ignored(error)
            self._dial_errno = errno.EAGAIN
            self._has_dialed.set()
        try:
            self._has_dialed.wait(self._route.dial_wait)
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
            if not sent and not self._has_dialed.is_set():
                return False
            self._copy(client, self._connected_server())
        except UnreadableRequest as error:
            self._deny_site(None)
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
        if host is None or not self._allowlist.allows(host, route.port):
            self._deny_site(host or one_line(site, _MAX_NAME))
            return False
        if self._allowlist.allows_all:
            # The list that is learned must allow this name too.
            self._record.connect(host, route.port, route.program)
        return True

    def _deny_site(self, name: str | None) -> None:
        self._record.deny(Denial("connect", self._route.target, self._route.program, name))

    def _record_connection(self) -> None:
        self._record.connect(self._route.host, self._route.port, self._route.program)

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        buffer = memoryview(bytearray(_BUFFER_BYTES))
        while (size := source.recv_into(buffer)) and not self._is_ending:
            target.sendall(buffer[:size], socket.MSG_NOSIGNAL)
        if not self._is_ending:
            target.shutdown(socket.SHUT_WR)

    def _connected_server(self) -> socket.socket:
        self._has_dialed.wait()
        if self._server is None or self._dial_errno:
            raise ConnectionAbortedError
        return self._server

    def _dial_and_download(self) -> None:
        try:
            server = self._dial()
        except OSError as error:
            number = error.errno or errno.ETIMEDOUT
            # A failed lookup of the proxy has a negative number.
            self._dial_errno = number if number > 0 else errno.EHOSTUNREACH
            if not (self._is_ending or self._route.is_local):
                why = error.strerror or "timed out"
                via = " through the proxy" if self._route.proxy else ""
                self._record.note(
                    f"{self._route.target} is allowed, but was not reached{via}: {why}"
                )
            self._has_dialed.set()
            self._end(_reset)
            return
        if self._route.is_local:
            self._record_connection()
        self._has_dialed.set()
        self._has_client.wait()
        try:
            if self._client:
                self._copy(server, self._client)
        except OSError as error:
            log.ignored(error)
            self._end(_reset)

    def _dial(self) -> socket.socket:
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
            server = self._connect(hosts[-1], port, _DIAL_TIMEOUT_S)
        if proxy:
            server.settimeout(_DIAL_TIMEOUT_S)
            proxy.open_tunnel(server, route.host, route.port)
        return _blocking(server)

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


def _reset(connection: socket.socket) -> None:
    """Wake a thread that reads a socket, and let its peer see an error when it is closed."""
    with log.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        connection.shutdown(socket.SHUT_RD)


def _shut_down(connection: socket.socket) -> None:
    with log.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
