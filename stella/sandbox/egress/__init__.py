"""Everything that a confined command tries on the network, as the launcher's supervisor reports it.

    gateway.py  `Gateway`: takes each report, and decides
    record.py   the denials and connections of one command
    names.py    the names that it has looked up, and those that the machine's own files give
    stub.py     answers its DNS queries
    relay.py    carries an allowed connection
    sites.py    reads the site that a TLS hello or an HTTP request asks for
    proxy.py    the upstream proxy

An allowed name is resolved once, here, and the command is given a made-up address that stands for
it. When it connects to that address, the supervisor asks, and joins its socket to the relay, which
dials one of the addresses that were checked. So no program has to know of a proxy, and a name that
is not allowed never reaches a resolver.

This code runs in Stella, and only gives: if it fails or is gone, a call waits or is refused. It is
imported at a command's first report, and the stub and the relay when they are first needed.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from stella.core.report import Connection, Denial

if TYPE_CHECKING:
    from stella.sandbox.egress.proxy import UpstreamProxies

MAX_DENIALS = 1000


class EgressRules(NamedTuple):
    """What one command may reach outside its sandbox."""

    hosts: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    # For `--learn`.
    allows_all_hosts: bool = False
    proxies: "UpstreamProxies | None" = None


class Remedy(NamedTuple):
    """What the lists lack for a refused attempt to go through. Empty if nothing would help."""

    hosts: tuple[str, ...] = ()
    socket: str | None = None
    is_udp: bool = False


class NetworkActivity(NamedTuple):
    """What a command has tried."""

    denials: tuple[Denial, ...] = ()
    # How many more denials there were, and whether any of them is unlike all that are listed.
    dropped: int = 0
    is_incomplete: bool = False
    connections: tuple[Connection, ...] = ()
    # Failures that the command cannot explain by itself.
    notes: tuple[str, ...] = ()
    # The first address that it was not allowed to bind, which is not a denial.
    denied_bind: str | None = None
    remedies: Mapping[Denial, Remedy] = {}
