"""Which hosts a command may reach, and which of its denials are expected. Nothing here does I/O."""

import os
from collections.abc import Collection, Iterable
from ipaddress import ip_network

from stella.config.hosts import HostPattern, IPAddress, is_socket, parse_address, split_port
from stella.core.report import Denial

# Linux takes 0.0.0.0 for the loopback, and RFC 1122 reserves the rest for "this network".
_THIS_NETWORK = ip_network("0.0.0.0/8")
_BROADCAST = "255.255.255.255"


class Allowlist:
    """The entries of `allow_hosts`. A host is spelled as `config.hosts` spells it."""

    def __init__(self, entries: Iterable[str] = (), *, allows_all: bool = False) -> None:
        self._patterns = [HostPattern.parse_allowed(entry) for entry in entries]
        # For `--learn`.
        self.allows_all = allows_all

    def allows(self, host: str, port: int | None = None) -> bool:
        """Whether this name or address is listed, on `port` or else on any."""
        return self.allows_all or any(
            each.matches(host) and (port is None or port in each.ports) for each in self._patterns
        )

    def usable_addresses(
        self, addresses: Iterable[IPAddress], port: int, own: Collection[IPAddress]
    ) -> list[IPAddress]:
        """Those of an allowed name's addresses that may be dialed. `own` are this machine's."""
        return [x for x in addresses if not points_inward(x, own) or self.allows(str(x), port)]


def points_inward(address: IPAddress, own: Collection[IPAddress]) -> bool:
    """Whether an address leads to this machine or its link, where metadata services are.

    Private ranges do not, since company mirrors are there.
    """
    address = getattr(address, "ipv4_mapped", None) or address
    return (
        address.is_loopback
        or address.is_unspecified
        or address.is_link_local
        or address.is_multicast
        or address in _THIS_NETWORK
        or str(address) == _BROADCAST
        or address in own
    )


def is_expected(denial: Denial, entries: Iterable[str]) -> bool:
    """Whether `expected_denials` covers a denial. An entry with no port covers every port."""
    return any(_covers(entry, denial) for entry in entries)


def _covers(entry: str, denial: Denial) -> bool:
    address = denial.address or ""
    if is_socket(entry) or is_socket(address):
        return os.path.normpath(entry) == os.path.normpath(address)
    pattern, (host, port) = HostPattern.parse(entry), split_port(address)
    hosts = [denial.name or host]
    if not denial.is_lookup and (ip := parse_address(host)):
        hosts.append(str(ip))
    # A lookup has no port yet.
    has_port = pattern.port is None or denial.is_lookup or str(pattern.port) == port
    return has_port and any(map(pattern.matches, hosts))
