"""The policy that `stella exec --learn` writes, which allows just what one command reached."""

from collections.abc import Iterable
from typing import NamedTuple

import tomlkit

from stella.config.hosts import join_port, parse_address, parse_name
from stella.config.settings import SandboxSettings
from stella.core.errors import UsageError
from stella.core.report import Connection, Denial


class LearnedPolicy(NamedTuple):
    """The keys of a `[sandbox]` table, each sorted."""

    allow_hosts: tuple[str, ...]
    allow_sockets: tuple[str, ...]
    expected_denials: tuple[str, ...]

    @classmethod
    def of(
        cls, connections: Iterable[Connection], denials: Iterable[Denial], given: SandboxSettings
    ) -> "LearnedPolicy":
        """The sockets and denials that were `given` are kept, since the command ran with them."""
        reached = {(each.host, each.port) for each in connections if _is_one_host(each.host)}
        looked_up = {each.name or "" for each in denials if was_only_looked_up(each)}
        unused = looked_up - {host for host, _ in reached}
        return cls(
            allow_hosts=tuple(join_port(host, port) for host, port in sorted(reached)),
            allow_sockets=tuple(sorted(set(map(str, given.allow_sockets)))),
            expected_denials=tuple(sorted({*unused, *given.expected_denials})),
        )

    def to_toml(self) -> bytes:
        """One entry to a line, so that a change shows plainly in a review."""
        table = tomlkit.table()
        for key, entries in self._asdict().items():
            if entries or key == "allow_hosts":
                array = tomlkit.array()
                array.extend(entries)
                table[key] = array.multiline(bool(entries))
        try:
            return tomlkit.dumps({"sandbox": table}).encode()
        except UnicodeEncodeError:
            raise UsageError("a socket's path is not UTF-8, which TOML needs; rename it") from None


def was_only_looked_up(denial: Denial) -> bool:
    """Whether a learning run's denial is a lookup that was answered, and can be listed."""
    return denial.is_lookup and _is_one_host(denial.name or "")


def _is_one_host(text: str) -> bool:
    # The command chose the text, and `*.example.com` in a policy would be a wildcard.
    return parse_name(text) is not None or parse_address(text) is not None
