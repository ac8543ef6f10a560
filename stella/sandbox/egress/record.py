"""The denials and connections of one command, in bounded memory. Any thread may add to them."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from stella.core.report import Connection, Denial
from stella.sandbox.egress import MAX_DENIALS, NetworkActivity, Remedy

_MAX_CONNECTIONS = 10_000
_MAX_NOTES = 5
# Every port, and as many Unix sockets again.
_MAX_SERVED = 1 << 17
_NO_REMEDY = Remedy()

# A host and a port, or None for any port.
Target: TypeAlias = tuple[str, int | None]


class _Entry(NamedTuple):
    denial: Denial
    remedy: Remedy
    unless_served: int | str | None
    unless_reached: Target | None


class NetworkRecord:
    """Counts each distinct denial, so that a flood of one cannot push another out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._served: dict[int | str, None] = {}
        self._clear()

    def deny(
        self,
        denial: Denial,
        remedy: Remedy = _NO_REMEDY,
        *,
        unless_served: int | str | None = None,
        unless_reached: Target | None = None,
    ) -> None:
        """`unless_served` is a port or a socket, which the command may be waiting to serve.

        `unless_reached` is for `--learn`, whose list will allow only what was reached.
        """
        with self._lock:
            if unless_served in self._served:
                return
            key = _Entry(denial, remedy, unless_served, unless_reached)
            if key not in self._denials and len(self._denials) >= MAX_DENIALS:
                self._unlisted += 1
            elif denial.is_lookup:
                # A resolver asks several times for one name.
                self._denials[key] = 1
            else:
                self._denials[key] += 1

    def serve(self, port_or_socket: int | str) -> None:
        with self._lock:
            self._served[port_or_socket] = None
            if len(self._served) > _MAX_SERVED:
                del self._served[next(iter(self._served))]

    def connect(self, host: str, port: int, program: str | None) -> None:
        with self._lock:
            key = host, port, program
            if key in self._connections or len(self._connections) < _MAX_CONNECTIONS:
                self._connections[key] += 1
                return
        self.note(f"connections lists only the first {_MAX_CONNECTIONS:,} hosts")

    def note(self, text: str) -> None:
        with self._lock:
            if len(self._notes) < _MAX_NOTES:
                self._notes[text] = None

    def take(self, names_meant: Callable[[str], Iterable[str]]) -> NetworkActivity:
        """`names_meant` gives the names to list for one that was looked up."""
        with self._lock:
            counts, connections = self._denials, self._connections
            unlisted, notes = self._unlisted, tuple(self._notes)
            self._clear()
            entries = [each for each in counts if each.unless_served not in self._served]
        reached = {(host, each) for host, port, _ in connections for each in (port, None)}
        kept: Counter[Denial] = Counter()
        remedies: dict[Denial, Remedy] = {}
        for entry in entries:
            denial = entry.denial
            if entry.unless_reached in reached:
                continue
            if denial.is_lookup:
                for name in names_meant(denial.name or ""):
                    kept[replace(denial, name=name)] = 1
            else:
                kept[denial] += counts[entry]
            # Of a TCP and a UDP attempt on one address, only the first can be allowed.
            if entry.remedy.hosts or denial not in remedies:
                remedies[denial] = entry.remedy
        denials: list[Denial] = []
        room_for_repeats = max(0, MAX_DENIALS - len(kept))
        for denial, count in kept.items():
            repeats = min(count - 1, room_for_repeats)
            room_for_repeats -= repeats
            denials += [denial] * (1 + repeats)
        return NetworkActivity(
            tuple(denials),
            dropped=sum(kept.values()) - len(denials) + unlisted,
            is_incomplete=unlisted > 0,
            connections=tuple(Connection(*key, count) for key, count in connections.items()),
            notes=notes,
            remedies=remedies,
        )

    def _clear(self) -> None:
        self._denials: Counter[_Entry] = Counter()
        self._connections: Counter[tuple[str, int, str | None]] = Counter()
        self._notes: dict[str, None] = {}
        self._unlisted = 0
