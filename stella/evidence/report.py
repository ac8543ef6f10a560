"""The report of one `stella exec`, which never holds a secret's value."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from stella.core import __version__
from stella.core.frozen import frozen
from stella.core.jsonform import plain
from stella.core.report import Connection, Denial, FileRecord, Violation
from stella.core.text import one_line, well_formed

# A switch, as in USE_KEY=1, is no secret.
_SWITCH = r"(?i)[01]?|true|false|yes|no|on|off|none|null"
# A short word or number, such as `postgres`, is also a host, a target or a port. To mask it there
# would hide the evidence and give the password away, so it is masked only where a password goes.
_COMMON = r"(?s).{1,3}|[A-Za-z][a-z]{,9}|[A-Z]{,10}|\d{,5}"
_NAME = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|key|auth)"
# A NUL separates two arguments.
_BEFORE_PASSWORD = (
    rf"""(?:{_NAME}["']?(?:=|: ?)|(?<![\w-])-[\w-]{{,40}}{_NAME}[ \0]|Bearer )["']?"""
    r"|(?<![^\s\0])(?:-p|(?:-u|--user)[ \0=][^\s\0:]*:)"
)
# Stella's own words, which a reader must be able to rely on whatever a variable holds.
_NEVER_MASKED = frozenset(
    "backend guarantees started_at stella_version platform commit "  # noqa: SIM905
    "require network rule call event crud_events".split()
)


@frozen
class ExecReport:
    """What `stella exec --report` writes, key by key. The defaults claim nothing."""

    run_id: int | None
    exit_code: int
    timed_out: bool = False
    duration_ms: float = 0
    backend: str | None = None
    guarantees: tuple[str, ...] = ()
    denials: tuple[Denial, ...] = ()
    violations: tuple[Violation, ...] = ()
    shell_changes: tuple[FileRecord, ...] = ()
    connections: tuple[Connection, ...] = ()
    # The run that took the changes back, under `--undo-on-failure`.
    undo_run_id: int | None = None
    schema_version: int = 1
    command: tuple[str, ...] = ()
    cwd: str | None = None
    started_at: str | None = None
    started: bool = False
    stella_version: str = __version__
    platform: str | None = None
    commit: str | None = None
    records_denials: bool = False
    # None if the settings could not be read.
    policy: Mapping[str, object] | None = None

    def document(self, secrets: Iterable[str]) -> dict[str, Any]:
        """The keys as plain JSON values, with `***` wherever one of `secrets` would be."""
        keys: dict[str, Any] = plain(self)
        if not (values := {x for x in map(str.strip, secrets) if not re.fullmatch(_SWITCH, x)}):
            return keys
        mask = _masker(values)
        if self.command:
            # As one text, since a password may follow its flag.
            keys["command"] = mask("\0".join(keys["command"])).split("\0")

        def masked(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: x if key in _NEVER_MASKED else masked(x) for key, x in value.items()}
            if isinstance(value, list):
                return [*map(masked, value)]
            return mask(value) if isinstance(value, str) else value

        return dict(masked(keys))


def _masker(secrets: set[str]) -> Callable[[str], str]:
    common = {each for each in secrets if re.fullmatch(_COMMON, each)}
    # In any case, since a name that was looked up is reported in lower case.
    anywhere = re.compile(_any_of(secrets - common), re.IGNORECASE)
    word = _any_of(common)
    as_password = re.compile(
        rf"((?i:{_BEFORE_PASSWORD})){word}(?![\w-])|(://(?:[^\s\0/:@]*:)?){word}(?=@)"
    )
    return cache(lambda text: as_password.sub(r"\1\2***", anywhere.sub("***", text)))


def _any_of(secrets: set[str]) -> str:
    """A pattern for each as it is, in a quoted command line, and in a message."""
    spellings = {
        x for each in secrets for x in (each, each.replace("'", "'\"'\"'"), one_line(each))
    }
    longest_first = sorted(map(well_formed, spellings), key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"
