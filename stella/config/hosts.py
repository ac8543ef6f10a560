"""The syntax of `HOST[:PORT]`, as `allow_hosts` and `expected_denials` take it."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple, TypeAlias

from stella.core.report import Denial

IPAddress: TypeAlias = IPv4Address | IPv6Address

LOCALHOST = "localhost"
LOCALHOST_V4, LOCALHOST_V6 = "127.0.0.1", "::1"
# RFC 1035's limits. An underscore is not valid in a host name, but Docker's service names have it.
_NAME = r"(?=.{1,253}\Z)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}"
# inet_aton reads 127.1 and 0x7f000001 as addresses, so no name may end in a number.
_ENDS_IN_NUMBER = r"(.*\.)?([0-9]+|0x[0-9a-f]*)"
_WEB_PORTS = (80, 443)


class HostPattern(NamedTuple):
    """A name, `*.` and a name, or an address, each in one spelling, and perhaps a port."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        """Raises a ValueError that says what is wrong, and what to write instead."""
        if "/" in text or "@" in text:
            raise ValueError("give only a host and its port, with no scheme, user, path or mask")
        host, port = split_port(text)
        if port is not None and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 1 << 16):
            raise ValueError("the port must be a number from 1 to 65535")
        if host.rstrip(".") == "*":
            raise ValueError("a bare * would match every host; name each, or use *.example.com")
        if "*" in host.removeprefix("*."):
            raise ValueError("* can stand only for the first labels, as in *.example.com")
        if not host.isascii():
            raise ValueError("write an international name in its ASCII form, which has xn-- in it")
        if address := parse_address(host):
            host = str(address)
        elif name := parse_name(host.removeprefix("*.")):
            host = f"*.{name}" if host.startswith("*.") else name
        else:
            raise ValueError("that is neither a host name nor an IP address")
        return cls(host, None if port is None else int(port))

    @classmethod
    def parse_allowed(cls, text: str) -> "HostPattern":
        """The same for an entry of `allow_hosts`, where only a name has default ports."""
        pattern = cls.parse(text)
        if pattern.port is None and (pattern.host == LOCALHOST or parse_address(pattern.host)):
            # Without brackets, `::1:80` is an address, but it was probably meant as `[::1]:80`.
            host, _, port = text.rpartition(":")
            has_port = port.isdigit() and int(port) > 0 and parse_address(host)
            example = join_port(host, int(port)) if has_port else join_port(pattern.host, 5432)
            raise ValueError(f"an address or localhost needs its port, as in {example}")
        return pattern

    @property
    def ports(self) -> tuple[int, ...]:
        """The ports that it allows."""
        return _WEB_PORTS if self.port is None else (self.port,)

    def matches(self, host: str) -> bool:
        """Whether it covers a host, as `parse_name` or `parse_address` spells that."""
        if self.host.startswith("*."):
            return host.endswith(self.host[1:])
        return self.host in (host, listed_as(host))


def listed_as(host: str) -> str:
    """How a list names a host: `localhost` stands for both of the loopback's usual addresses."""
    return LOCALHOST if host in (LOCALHOST_V4, LOCALHOST_V6) else host


def is_socket(entry: str) -> bool:
    """Whether an expected denial is of a Unix socket: an absolute path, or @ and a name."""
    return entry.startswith(("/", "@"))


def entry_to_expect(denial: Denial) -> str | None:
    """The narrowest entry of `expected_denials` that covers a denial, if any can."""
    address = denial.address or ""
    if is_socket(address):
        return address if address.isprintable() else None
    host, port = split_port(address)
    # The command chose the name, and `*.example.com` would be a wildcard.
    name = denial.name or listed_as(host)
    if not (parse_name(name) or parse_address(name)):
        return None
    return name if denial.is_lookup or port in (None, "0") else join_port(name, int(port or 0))


def parse_name(text: str) -> str | None:
    """The host name in lower case and without a last dot, or None if it is not one."""
    name = text.lower().removesuffix(".")
    is_name = text.isascii() and re.fullmatch(_NAME, name)
    return name if is_name and not re.fullmatch(_ENDS_IN_NUMBER, name) else None


def parse_address(text: str) -> IPAddress | None:
    """The IP address, or the IPv4 one inside an IPv4-mapped one. None if it is not an address."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return None if address.scope_id else address.ipv4_mapped or address
    return address


def split_port(text: str) -> tuple[str, str | None]:
    """The two parts of HOST:PORT or [IPv6]:PORT, unchecked."""
    if bracketed := re.fullmatch(r"\[(.*:.*)\](?::(.*))?", text):
        return bracketed[1], bracketed[2]
    host, _, port = text.partition(":")
    return (host, port) if text.count(":") == 1 else (text, None)


def join_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
