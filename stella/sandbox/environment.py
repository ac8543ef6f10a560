"""The variables that a command gets."""

import os
import re
from collections.abc import Collection, Mapping
from functools import lru_cache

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


class Environment:
    """Stella's own variables as they are now, in the form that exec takes."""

    def __init__(self, pass_env: Collection[str]) -> None:
        self._pass_env = pass_env
        self._cached: tuple[dict[bytes, bytes], dict[bytes, bytes]] = ({}, {})

    def entries(self, added: Mapping[str, str], *, whole: bool) -> list[bytes]:
        entries = _entries(os.environb) if whole else self._without_secrets().copy()
        for name, value in added.items():
            entries[os.fsencode(name)] = os.fsencode(f"{name}={value}")
        return list(entries.values())

    def _without_secrets(self) -> dict[bytes, bytes]:
        # Walking `os.environ` costs a tenth of a launch. Comparing the dict behind it is free.
        now = getattr(os.environb, "_data", None) or dict(os.environb)
        source, entries = self._cached
        if now != source:
            source = dict(now)
            kept = {name: value for name, value in source.items() if self._passes(name)}
            entries = _entries(kept)
            self._cached = source, entries
        return entries

    def _passes(self, name: bytes) -> bool:
        text = os.fsdecode(name)
        # When one tool calls another, the first one's input must not pass for the second's.
        return text in self._pass_env or not (is_secret(text) or text.startswith("STELLA_INPUT_"))


def _entries(variables: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return {name: name + b"=" + value for name, value in variables.items()}
