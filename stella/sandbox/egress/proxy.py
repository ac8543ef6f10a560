"""The upstream proxy that Stella's own environment names. Allowed connections go through it."""

import base64
import errno
import re
import socket
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import getproxies_environment

from stella.config.hosts import join_port, parse_address, split_port
from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.core.text import one_line

_HTTP_PORT = 80
_MAX_REPLY_BYTES = 1 << 14


class Proxy(NamedTuple):
    """One HTTP proxy. `credentials` is empty, or a header."""

    host: str
    port: int
    credentials: str

    def open_tunnel(self, connection: socket.socket, host: str, port: int) -> None:
        """Ask for a tunnel on a new connection to the proxy. Raises OSError if it refuses."""
        target = join_port(host, port)
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self.credentials}\r\n"
        connection.sendall(request.encode())
        # By the byte, since what follows belongs to a server that speaks first.
        reply = bytearray()
        while not reply.endswith((b"\n\r\n", b"\n\n")) and len(reply) < _MAX_REPLY_BYTES:
            if not (byte := connection.recv(1)):
                break
            reply += byte
        if not re.match(rb"HTTP/1\.[01] 2[0-9][0-9]\b", reply):
            status = one_line(reply.partition(b"\n")[0].strip().decode(errors="replace"), 80)
            raise OSError(errno.ECONNREFUSED, f"the proxy answered {status or 'nothing'}")


class UpstreamProxies:
    """`https_proxy`, `http_proxy`, `all_proxy` and `no_proxy`, in either case."""

    def __init__(self) -> None:
        urls = getproxies_environment()
        self._for_http = _first_proxy(urls, "http", "all", "https")
        self._for_others = _first_proxy(urls, "https", "all", "http")
        self._no_proxy = urls.get("no", "").lower().replace(",", " ").split()

    def choose(self, host: str, port: int | None = None) -> Proxy | None:
        """The proxy for a host. With no port, None if any port of it is dialed directly."""
        if any(_bypasses(entry, host, port) for entry in self._no_proxy):
            return None
        return self._for_http if port == _HTTP_PORT else self._for_others


def _bypasses(entry: str, host: str, port: int | None) -> bool:
    """Whether an entry of `no_proxy` covers a host. A range covers addresses, and no name."""
    pattern, only_port = split_port(entry)
    if only_port and port is not None and only_port != str(port):
        return False
    if (address := parse_address(host)) and parse_address(pattern.partition("/")[0]):
        with suppress(ValueError):
            return address in ip_network(pattern, strict=False)
    return pattern == "*" or f".{host}".endswith(f".{pattern.removeprefix('*.').strip('.')}")


def _first_proxy(urls: dict[str, str], *schemes: str) -> Proxy | None:
    scheme = next((each for each in schemes if each in urls), None)
    if scheme is None:
        return None
    try:
        url = urlsplit(urls[scheme] if "://" in urls[scheme] else f"http://{urls[scheme]}")
        if url.scheme != "http" or not url.hostname:
            raise ValueError
        port = url.port or _HTTP_PORT
    except ValueError:
        # The value may hold a password, so it is not shown.
        raise SandboxError(
            f"{scheme}_proxy must be an http://HOST:PORT URL for allowed connections to go "
            "through it; change it, or unset it"
        ) from None
    login = base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}")).decode()
    header = "" if url.username is None else f"Proxy-Authorization: Basic {login}\r\n"
    return Proxy(url.hostname, port, header)
