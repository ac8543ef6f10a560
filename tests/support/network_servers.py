"""The servers of a `PrivateNetwork`. They are threads of the test, and log whatever arrives."""

import base64
import re
import select
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
from private_network import LOCAL_RESOLVER, PROXY, RESOLVER, RESOLVER6, WEB
from waiting import wait_until

# `remote`'s ports, beside 80, 8080 and 443. `host` serves HTTP on the first two as well.
ECHO, DISCARD, GREETER, PROXY_PORT = 7, 9, 25, 3128
GREETING = b"220 ready\r\n"
RESOLVERS = (LOCAL_RESOLVER, "::1", RESOLVER, RESOLVER6)
CERTIFIED = ("allowed.test", "other.test", "second.test")


def page(site, address=WEB):
    """What the web servers answer, unless a file has the path."""
    return f"{site} at {address}"


def make_certificates(folder):
    """Write a made-up authority's ca.pem, and return a server's context that it vouches for."""

    def issue(name, *options):
        argv = ["openssl", "req", "-x509", "-config", "/dev/null", "-nodes", "-days", "2"]
        argv += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        argv += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext=basicConstraints=critical,CA:TRUE", "-addext=keyUsage=keyCertSign")
    names = ",".join(f"DNS:{name}" for name in CERTIFIED)
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", f"-addext=subjectAltName={names}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context


@dataclass
class Visit:
    """One connection or datagram. `received` is as it was on the wire, or TLS's first read."""

    address: str
    port: int
    peer: str
    received: bytearray = field(default_factory=bytearray)


class Servers:
    def __init__(self, network, tls):
        # Each name's addresses. `*.` and a name stands for whatever is one label below it.
        self.zone = dict.fromkeys(CERTIFIED, (WEB,))
        # Each replaces its entry in `zone`, once that has been given out.
        self.next_zone = {}
        # Names that only the proxy can resolve.
        self.proxy_zone = {}
        # USER:PASSWORD, if the proxy asks for it.
        self.proxy_login = None
        self.files = {}
        self._network, self._tls = network, tls
        self._visits, self._questions, self._tunnels = [], [], []
        self._handlers, self._open, self._threads = {}, set(), []
        self._lock = threading.Lock()
        host, remote = network.host, network.remote
        for node in (host, remote):
            self._listen(node, "::", 80, self._http)
            self._listen(node, "::", 8080, self._http)
        self._listen(remote, "::", 443, self._https)
        self._listen(remote, "::", ECHO, self._echo)
        self._listen(remote, "::", DISCARD, self._discard)
        self._listen(remote, "::", GREETER, self._greet)
        self._listen(remote, PROXY, PROXY_PORT, self._proxy)
        self._listen(remote, WEB, ECHO, bytes, socket.SOCK_DGRAM)
        for node, address in zip((host, host, remote, remote), RESOLVERS, strict=True):
            self._listen(node, address, 53, self._dns_over_tcp)
            self._listen(node, address, 53, self._answer, socket.SOCK_DGRAM)
        self._stop, self._stopped = socket.socketpair()
        self._acceptor = threading.Thread(target=self._serve)
        self._acceptor.start()

    def visits(self, *, dns=False):
        """What has arrived since `forget`, with or without what came to port 53."""
        self._accept_pending()
        return [each for each in self._visits if dns or each.port != 53]

    def reached(self):
        return [(each.address, each.port) for each in self.visits()]

    def received(self):
        """Every byte that has arrived. This waits for the clients to close."""
        self._accept_pending()
        wait_until(lambda: not self._open, patience=20)
        return b"".join(each.received for each in self.visits())

    def questions(self):
        """The name and type of each DNS question."""
        self._accept_pending()
        return list(self._questions)

    def names_asked(self):
        return {name for name, _ in self.questions()}

    def tunnels(self):
        """The target of each CONNECT."""
        return list(self._tunnels)

    def publish(self, folder):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.files[f"/{path.relative_to(folder)}"] = path.read_bytes()

    def forget(self):
        """Empty the logs, as after a control."""
        self._accept_pending()
        self._visits, self._questions, self._tunnels = [], [], []

    def close(self):
        self._stop.close()
        self._acceptor.join()
        for each in (self._stopped, *self._handlers):
            each.close()
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()

    def _listen(self, node, address, port, handler, kind=socket.SOCK_STREAM):
        listener = node.socket(address, kind)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        if kind == socket.SOCK_STREAM:
            listener.listen(1024)
        listener.setblocking(False)
        self._handlers[listener] = handler

    def _serve(self):
        while self._stopped not in (ready := _readable([self._stopped, *self._handlers])):
            self._accept_pending(ready)

    def _accept_pending(self, listeners=None):
        with self._lock:
            for listener in listeners or self._handlers:
                with suppress(BlockingIOError):
                    while True:
                        self._accept(listener)

    def _accept(self, listener):
        if listener.type == socket.SOCK_DGRAM:
            data, peer = listener.recvfrom(4096)
            self._visits.append(Visit(*listener.getsockname()[:2], peer[0], bytearray(data)))
            listener.sendto(self._handlers[listener](data), peer)
            return
        connection, peer = listener.accept()
        address, port = connection.getsockname()[:2]
        visit = Visit(address.removeprefix("::ffff:"), port, peer[0].removeprefix("::ffff:"))
        self._visits.append(visit)
        self._open.add(connection)
        handler = partial(self._handlers[listener], connection, visit)
        self._threads.append(threading.Thread(target=self._handle, args=(connection, handler)))
        self._threads[-1].start()

    def _handle(self, connection, handler):
        with connection, suppress(OSError):
            handler()
        self._open.discard(connection)

    def _answer(self, wire):
        query = dns.message.from_wire(wire)
        reply = dns.message.make_response(query, recursion_available=True)
        [question] = query.question
        name = question.name.to_text(omit_final_dot=True).lower()
        kind = dns.rdatatype.to_text(question.rdtype)
        self._questions.append((name, kind))
        addresses = self.zone.get(name) or self.zone.get(f"*.{name.partition('.')[2]}")
        if addresses is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif found := [each for each in addresses if kind == ("AAAA" if ":" in each else "A")]:
            reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", kind, *found))
            if name in self.next_zone:
                self.zone[name] = self.next_zone.pop(name)
        return reply.to_wire(want_shuffle=False)

    def _dns_over_tcp(self, connection, visit):
        while length := int.from_bytes(connection.recv(2, socket.MSG_WAITALL)):
            reply = self._answer(connection.recv(length, socket.MSG_WAITALL))
            connection.sendall(len(reply).to_bytes(2) + reply)

    def _http(self, connection, visit):
        head = _read_head(connection, visit.received)
        if site := re.search(r"(?im)^host:\s*(\S+)", head):
            path = head.split()[1].partition("?")[0]
            body = page(site[1], visit.address).encode() if path == "/" else self.files.get(path)
            status, body = ("404 Not Found", b"") if body is None else ("200 OK", body)
            headers = f"Content-Type: text/html\r\nContent-Length: {len(body)}\r\nConnection: close"
            connection.sendall(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body)

    def _https(self, connection, visit):
        visit.received += connection.recv(1 << 16, socket.MSG_PEEK)
        with self._tls.wrap_socket(connection.dup(), server_side=True) as secured:
            self._http(secured, Visit(visit.address, visit.port, visit.peer))

    def _echo(self, connection, visit):
        while data := connection.recv(1 << 16):
            visit.received += data
            connection.sendall(data)

    def _discard(self, connection, visit):
        while data := connection.recv(1 << 16):
            visit.received += data

    def _greet(self, connection, visit):
        connection.sendall(GREETING)
        self._echo(connection, visit)

    def _proxy(self, connection, visit):
        head = _read_head(connection, visit.received)
        if not head.startswith("CONNECT "):
            return
        self._tunnels.append(target := head.split()[1])
        name, _, port = target.rpartition(":")
        address = {**self.zone, **self.proxy_zone}.get(name, [name.strip("[]")])[0]
        login = re.search(r"(?im)^proxy-authorization: basic (\S+)", head)
        if self.proxy_login != (login and base64.b64decode(login[1]).decode()):
            connection.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        # Anything else would be looked up by the machine's real resolver.
        socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
        with self._lock:
            upstream = self._network.remote.socket(address)
        with upstream:
            upstream.connect((address, int(port)))
            # A proxy may send the server's first words in the same segment as its own.
            early = upstream.recv(100) if int(port) == GREETER else b""
            connection.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + early)
            _splice(connection, upstream)


def _readable(sockets):
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    ready = dict(poller.poll())
    return [each for each in sockets if each.fileno() in ready]


def _read_head(connection, received):
    """An HTTP request's head, read as leniently as real servers do. Empty if it is cut short."""
    while not re.search(rb"\n\r?\n", received.lstrip()):
        if not (data := connection.recv(1 << 16)):
            return ""
        received += data
    return received.decode("latin-1")


def _splice(one, other):
    peers = {one: other, other: one}
    while peers:
        for source in _readable(list(peers)):
            if data := source.recv(1 << 16):
                peers[source].sendall(data)
            else:
                peers.pop(source).shutdown(socket.SHUT_WR)
