"""The names behind the addresses that one command connects to."""

import os
import threading
import time
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from typing import NamedTuple

from stella.config.hosts import IPAddress, parse_address, parse_name
from stella.core.log import suppress

# Reserved for benchmarks by RFC 2544, so no real host has one.
STAND_INS = IPv4Network("198.18.0.0/15")
# How long an answer is used, here and by the command.
TTL_S = 60
_MAX_NAMES = 4096


class ResolvedName(NamedTuple):
    """An allowed name, the address that the command was given for it, and its real ones."""

    name: str
    stand_in: IPAddress
    # Empty if an upstream proxy will resolve it.
    addresses: tuple[IPAddress, ...]
    resolved_at: float = 0.0


class Names:
    """What the command has looked up. Past `_MAX_NAMES`, the oldest are forgotten."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_name: dict[str, ResolvedName] = {}
        self._by_stand_in: dict[IPAddress, ResolvedName] = {}
        self._issued = 0
        # Whether each name that was asked for is allowed.
        self._asked: dict[str, bool] = {}

    def note_query(self, name: str, is_allowed: bool) -> None:
        with self._lock:
            self._asked[name] = is_allowed
            if len(self._asked) > _MAX_NAMES:
                del self._asked[next(iter(self._asked))]

    def names_meant(self, name: str) -> list[str]:
        """The names to list for a lookup of this one.

        Only `--learn` lists a name that resolved. Once that is refused, a resolver that had added a
        search domain goes on to the bare name.
        """
        if name in self._by_name:
            return [name, *self._stems(name)]
        return [] if self._is_search_attempt(name) else [name]

    def _stems(self, name: str) -> list[str]:
        return [name.removesuffix(each) for each in self._search_domains if name.endswith(each)]

    def _is_search_attempt(self, name: str) -> bool:
        """Whether a resolver made this name by adding a search domain to the one that was meant.

        It was, if the bare name was asked for too, or if another search domain gave an allowed one.
        """
        domains, asked = self._search_domains, self._asked
        return any(
            stem in asked or any(asked.get(stem + x) for x in domains if stem + x != name)
            for stem in self._stems(name)
        )

    def fresh(self, name: str) -> ResolvedName | None:
        found = self._by_name.get(name)
        return found if found and time.monotonic() - found.resolved_at < TTL_S else None

    def add(self, name: str, addresses: tuple[IPAddress, ...]) -> ResolvedName:
        """Remember what a name resolved to. It keeps the stand-in that it had."""
        with self._lock:
            known = self._by_name.get(name)
            stand_in = known.stand_in if known else self._next_stand_in()
            resolved = ResolvedName(name, stand_in, addresses, time.monotonic())
            self._by_name[name] = self._by_stand_in[stand_in] = resolved
            if len(self._by_name) > _MAX_NAMES:
                oldest = self._by_name.pop(next(iter(self._by_name)))
                del self._by_stand_in[oldest.stand_in]
            return resolved

    def behind(self, address: IPAddress) -> list[ResolvedName]:
        """The names that the command can have meant by this address.

        It reads /etc/hosts for itself, so a name that is there has only its real address.
        """
        if resolved := self._by_stand_in.get(address):
            return [resolved]
        names = () if address.is_loopback else self._hosts_file.get(address, ())
        return [ResolvedName(name, address, (address,)) for name in names]

    def is_this_machine(self, address: IPAddress) -> bool:
        """Whether /etc/hosts gives this address for the machine's own name."""
        return os.uname()[1].lower() in self._hosts_file.get(address, ())

    def _next_stand_in(self) -> IPv4Address:
        self._issued += 1
        return STAND_INS[1 + self._issued % (STAND_INS.num_addresses - 2)]

    @cached_property
    def _hosts_file(self) -> dict[IPAddress, list[str]]:
        table: dict[IPAddress, list[str]] = {}
        for first, *names in _fields_of("/etc/hosts"):
            if address := parse_address(first):
                table.setdefault(address, []).extend(filter(None, map(parse_name, names)))
        return table

    @cached_property
    def _search_domains(self) -> tuple[str, ...]:
        """Each that resolv.conf(5) says a resolver may add, with its leading dot."""
        domains = [*os.environ.get("LOCALDOMAIN", "").split(), os.uname()[1].partition(".")[2]]
        for keyword, *values in _fields_of("/etc/resolv.conf"):
            domains += values if keyword in ("search", "domain") else []
        return tuple(f".{name}" for name in map(parse_name, domains) if name)


def _fields_of(path: str) -> list[list[str]]:
    with suppress(OSError), open(path, encoding="ascii", errors="replace") as file:
        return [fields for line in file if (fields := line.partition("#")[0].split())]
    return []
