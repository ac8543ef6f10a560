"""The policy that `stella exec --learn` writes, which allows just what one command reached."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from stella.config.hosts import entry_to_expect, join_port, parse_address, parse_name
from stella.config.settings import SandboxSettings
from stella.config.toml import parse_toml
from stella.core.errors import UsageError
from stella.core.report import Connection, Denial
from stella.fs.encoding import declared_encoding, decode_text, with_lf


class LearnedPolicy(NamedTuple):
    """The keys of a `[sandbox]` table, each sorted."""

    allow_hosts: tuple[str, ...]
    allow_sockets: tuple[str, ...]
    expected_denials: tuple[str, ...]

    @classmethod
    def of(
        cls, connections: Iterable[Connection], denials: Sequence[Denial], given: SandboxSettings
    ) -> "LearnedPolicy":
        """The command did without all that it was denied, so that is expected, and not allowed.

        The sockets and denials that were `given` are kept, since the command ran with them.
        """
        reached = {(each.host, each.port) for each in connections if _is_one_host(each.host)}
        # An entry with a port covers the lookup of its name too.
        covered = {host for host, _ in reached} | {x.name for x in denials if not x.is_lookup}
        needed = (each for each in denials if not (each.is_lookup and each.name in covered))
        expected = {*filter(None, map(entry_to_expect, needed)), *given.expected_denials}
        return cls(
            allow_hosts=tuple(join_port(host, port) for host, port in sorted(reached)),
            allow_sockets=tuple(sorted(set(map(str, given.allow_sockets)))),
            expected_denials=tuple(sorted(expected)),
        )


class PolicyDocument:
    """A policy file's text, in which only the learned keys change."""

    def __init__(self, path: Path, source: bytes = b"") -> None:
        """Raises if it cannot be edited, so make one before the command runs."""
        advice = "fix it, or give --learn another file"
        table = parse_toml(source, path).get("sandbox", {})
        lists = (table.get(key, []) for key in LearnedPolicy._fields)
        if not (isinstance(table, dict) and all(map(_is_list_of_text, lists))):
            raise UsageError(f"{path} is not a policy with lists in a [sandbox] table; {advice}")
        self._encoding, text = declared_encoding(source), decode_text(source)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        try:
            self._document = tomlkit.parse(with_lf(text))
        except TOMLKitError as error:
            raise UsageError(f"cannot edit {path}: {error}; {advice}") from None

    def updated(self, learned: LearnedPolicy, root: Path) -> bytes:
        """The file's new bytes. A relative path in it starts at `root`."""
        table = self._document.setdefault("sandbox", tomlkit.table())
        # No socket is ever learned as allowed, so those that the file has stay.
        sockets = [*table.get("allow_sockets", ())]
        known = {os.path.realpath(root / os.path.expanduser(each)) for each in sockets}
        sockets += [each for each in learned.allow_sockets if each not in known]
        for key, entries in learned._replace(allow_sockets=tuple(sockets))._asdict().items():
            if key in table:
                _update_array(table[key], entries)
            elif entries or key == "allow_hosts":
                table[key] = _update_array(tomlkit.array(), entries)
        text = self._document.as_string().replace("\n", self._newline)
        try:
            return self._encoding.encode(text.encode())
        except UnicodeError:
            raise UsageError("a socket's path is not UTF-8, which TOML needs; rename it") from None


def _update_array(array: Any, entries: Sequence[str]) -> Any:
    """An entry that stays keeps its comment. One to a line, a change shows plainly in a review."""
    if set(array) == set(entries):
        return array
    for index in reversed(range(len(array))):
        if array[index] not in entries:
            del array[index]
    for index, entry in enumerate(entries):
        if entry not in array:
            array.insert(index, entry)
    return array.multiline(bool(entries))


def _is_list_of_text(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(x, str) and "\0" not in x for x in value)


def _is_one_host(text: str) -> bool:
    # The command chose the text, and `*.example.com` in a policy would be a wildcard.
    return parse_name(text) is not None or parse_address(text) is not None
