"""client.py REQUESTS REPLIES: call the functions that a test names, through two FIFOs.

An OSError is answered by its name, such as "EACCES" or "EAI_NONAME".
"""

import errno
import marshal
import os
import socket
import sys
import time
from contextlib import suppress

socket.setdefaulttimeout(15)
held = []


def lookup(name):
    return sorted({each[4][0] for each in socket.getaddrinfo(name, 80)})


def connect(host, port):
    """Open a connection and keep it. Returns its index, for the functions below."""
    held.append(socket.create_connection((host, port)))
    return len(held) - 1


def send(index, data):
    held[index].sendall(data)


def receive(index):
    return held[index].recv(1 << 16)


def peer(index):
    return held[index].getpeername()[:2]


def close_all():
    while held:
        held.pop().close()


def listen(address, port):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    held.append(socket.create_server((address, port), family=family))


def get(host, port=80, site=None, authority=None):
    """The front page of `site`, or else of `host`. With an authority's file, by TLS."""
    site = site or host
    with socket.create_connection((host, port)) as connection:
        if not authority:
            return _get(connection, site)
        import ssl

        context = ssl.create_default_context(cafile=authority)
        with context.wrap_socket(connection, server_hostname=site.removesuffix(".")) as secured:
            return _get(secured, site)


def _get(connection, site):
    site = f"[{site}]" if site.count(":") > 1 else site
    connection.sendall(f"GET / HTTP/1.1\r\nHost: {site}\r\n\r\n".encode())
    return _read_all(connection).partition(b"\r\n\r\n")[2].decode() or "EOF"


def _read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def exchange(host, port, *pieces):
    """Send each piece in a segment of its own, and return the start of the reply, if any."""
    with socket.create_connection((host, port)) as connection, suppress(ConnectionError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.005)
        return connection.recv(1 << 16)
    return b""


def echo(host, port, data):
    """Send and read at once, and half-close, as `nc -N` does. Returns all that came back."""
    from concurrent.futures import ThreadPoolExecutor

    with socket.create_connection((host, port)) as connection, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(_read_all, connection)
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return reply.result()


def _datagram_socket(address):
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)


def send_datagram(address, port, data):
    with _datagram_socket(address) as sender:
        return sender.sendto(data, (address, port))


def route_to(address, port):
    """Connect a UDP socket, which sends nothing. Programs find their own address like this."""
    with _datagram_socket(address) as sender:
        sender.connect((address, port))


def ask(resolver, query, transport):
    """Send a DNS message by "sendto", "connect" or "tcp", and return the reply."""
    if transport == "tcp":
        with socket.create_connection((resolver, 53)) as stream:
            stream.sendall(len(query).to_bytes(2) + query)
            with stream.makefile("rb") as replies:
                return replies.read(int.from_bytes(replies.read(2))) or "EOF"
    with _datagram_socket(resolver) as datagrams:
        if transport == "connect":
            datagrams.connect((resolver, 53))
            datagrams.send(query)
        else:
            datagrams.sendto(query, (resolver, 53))
        return datagrams.recv(4096)


def execute(source):
    """Run statements that can use all of the above, and return what they left in `result`."""
    scope = {**globals(), "result": None}
    exec(source, scope)
    return scope["result"]


def attempt(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except socket.gaierror as error:
        return next(n for n, v in vars(socket).items() if n[:4] == "EAI_" and v == error.errno)
    except OSError as error:
        if type(error).__module__ == "ssl" or error.errno is None:
            return type(error).__name__
        return errno.errorcode[error.errno]


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as requests, open(sys.argv[2], "wb") as replies:
        while request := marshal.load(requests):
            name, arguments, keywords = request
            marshal.dump(attempt(globals()[name], *arguments, **keywords), replies)
            replies.flush()
    # With no clean-up, so that whatever is held is still open when the process ends.
    os._exit(0)
