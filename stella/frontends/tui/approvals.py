"""The commands that the user has chosen to always allow, by workspace."""

from collections.abc import Iterable
from pathlib import Path

from stella.config.locations import user_scope
from stella.config.toml import edit_toml, editing_alone, parse_toml, read_source
from stella.core.errors import UsageError
from stella.core.text import well_formed
from stella.shell.rules import rules_for

APPROVALS_FILE = "approvals.toml"


class Approvals:
    """One workspace's allow rules. They are in the user scope, where no project can add to them."""

    def __init__(self, root: Path) -> None:
        self._workspace = well_formed(str(root))
        self._file = user_scope() / APPROVALS_FILE

    def missing(self, command: str) -> tuple[str, ...] | None:
        """The rules that the command still needs, or None if it must be asked about every time."""
        if (rules := rules_for(command)) is None:
            return None
        allowed = self._allowed(read_source(self._file) or b"")
        return tuple(rule for rule in rules if rule not in allowed)

    def allow(self, rules: Iterable[str]) -> None:
        with editing_alone():
            source = read_source(self._file) or b""
            table = {"allow": sorted({*self._allowed(source), *rules})}
            edit_toml(
                self._file, source, lambda toml: toml.setdefault(self._workspace, {}).update(table)
            )

    def _allowed(self, source: bytes) -> list[str]:
        table = parse_toml(source, self._file).get(self._workspace, {})
        rules = table.get("allow", []) if isinstance(table, dict) else None
        if not (isinstance(rules, list) and all(isinstance(rule, str) for rule in rules)):
            raise UsageError(
                f'{self._file} must give this folder a table with allow = ["RULE"]; fix it'
            )
        return rules
