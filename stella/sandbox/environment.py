"""The variables that a command gets."""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from stella.core.errors import SandboxError
from stella.sandbox.backends import Cell
from stella.sandbox.values import Command

# Whole words where the letters are common: TOKENIZERS_PARALLELISM, KEYBOARD and PWD are no secrets.
_SECRET_NAME = (
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|CUSTOM_HEADERS"
    r"|(TOKEN|(API|ACCESS|PRIVATE)KEY)(_|$)|(^|_)(KEYS?|PASS|PAT|JWT|COOKIE|DSN)(_|$)|_(PWD|AUTH)$"
)
# Git refuses to start if one of its numbered settings is missing.
_HARMLESS_NAME = r"GIT_CONFIG_KEY_\d+"


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name.upper())) and not re.fullmatch(_HARMLESS_NAME, name)


class _Inherited(NamedTuple):
    # What it was made from.
    source: dict[bytes, bytes]
    way: tuple[bool, bool, bool]
    entries: dict[str, bytes]
    block: bytes


class Environment:
    """Stella's own variables as they are now, in the form that exec takes."""

    def __init__(self, pass_env: Collection[str]) -> None:
        self._pass_env = pass_env
        self._inherited: _Inherited | None = None

    def block(self, command: Command, cell: Cell) -> bytes:
        """Each variable as NAME=VALUE and a NUL."""
        # Walking `os.environ` costs a tenth of a launch. Comparing the dict behind it is free.
        now = getattr(os.environb, "_data", None) or dict(os.environb)
        way, inherited = (command.passthrough, bool(cell.temp), cell.runs_as_root), self._inherited
        if inherited is None or inherited.way != way or inherited.source != now:
            self._inherited = inherited = self._inherit(dict(now), way)
        added = {"TMPDIR": cell.temp, **command.env} if cell.temp else command.env
        _, _, entries, block = inherited
        if not entries.keys().isdisjoint(added):
            block = b"".join(entry for name, entry in entries.items() if name not in added)
        text = "\0".join([*map("=".join, added.items()), ""])
        if text.count("\0") != len(added):
            raise SandboxError("a variable holds a NUL, which no program can take")
        return block + os.fsencode(text)

    def _inherit(self, source: dict[bytes, bytes], way: tuple[bool, bool, bool]) -> _Inherited:
        is_whole, has_own_temp, runs_as_root = way
        values = {os.fsdecode(name): value for name, value in source.items()}
        if has_own_temp:
            values.pop("TMPDIR", None)
        if runs_as_root:
            # tar takes uid 0 to mean that it may give files away, and fails when it cannot.
            values["TAR_OPTIONS"] = (b"--no-same-owner " + values.get("TAR_OPTIONS", b"")).strip()
        entries = {
            name: b"%s=%s\0" % (os.fsencode(name), value)
            for name, value in values.items()
            if is_whole or self._passes(name)
        }
        return _Inherited(source, way, entries, b"".join(entries.values()))

    def _passes(self, name: str) -> bool:
        # When one tool calls another, the first one's input must not pass for the second's.
        return name in self._pass_env or not (is_secret(name) or name.startswith("STELLA_INPUT_"))
