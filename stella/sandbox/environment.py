"""The variables that a command gets."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from stella.core.errors import SandboxError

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


def own_variables() -> Mapping[bytes, bytes]:
    """Walking `os.environ` costs a tenth of a launch. The dict behind it is nearly free."""
    return getattr(os.environb, "_data", None) or dict(os.environb)


class _Inherited(NamedTuple):
    source: dict[bytes, bytes]
    kept: dict[str, bytes]
    block: bytes


class Environment:
    """Stella's own variables as they are now, in the form that exec takes."""

    def __init__(self, pass_env: Collection[str]) -> None:
        self._pass_env = pass_env
        self._inherited = _Inherited({}, {}, b"")

    def block(self, added: Mapping[str, str], *, whole: bool) -> bytes:
        """Each variable as NAME=VALUE and a NUL."""
        _, kept, block = _inherit(dict(os.environb)) if whole else self._without_secrets()
        if not kept.keys().isdisjoint(added):
            block = b"".join(entry for name, entry in kept.items() if name not in added)
        text = "\0".join([*map("=".join, added.items()), ""])
        if text.count("\0") != len(added):
            raise SandboxError("a variable holds a NUL, which no program can take")
        return block + os.fsencode(text)

    def _without_secrets(self) -> _Inherited:
        now = own_variables()
        if now != self._inherited.source:
            self._inherited = _inherit(dict(now), self._passes)
        return self._inherited

    def _passes(self, name: str) -> bool:
        # When one tool calls another, the first one's input must not pass for the second's.
        return name in self._pass_env or not (is_secret(name) or name.startswith("STELLA_INPUT_"))


def _inherit(source: dict[bytes, bytes], passes: Callable[[str], bool] = bool) -> _Inherited:
    entries = {os.fsdecode(name): b"%s=%s\0" % (name, value) for name, value in source.items()}
    kept = {name: entry for name, entry in entries.items() if passes(name)}
    return _Inherited(source, kept, b"".join(kept.values()))
