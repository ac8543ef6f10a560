"""The report of one `stella exec`, which never holds a secret's value."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from stella.core import __version__
from stella.core.frozen import frozen
from stella.core.jsonform import plain
from stella.core.report import Connection, Denial, FileRecord, Violation
from stella.core.text import one_line, well_formed

# A shorter value, such as the 1 of USE_KEY=1, would be found everywhere, and protects nothing.
_SHORTEST_SECRET = 4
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
        spellings = {
            spelling
            for secret in map(str.strip, secrets)
            if len(secret) >= _SHORTEST_SECRET
            # As it is, in a quoted command line, and in a message.
            for spelling in (secret, secret.replace("'", "'\"'\"'"), one_line(secret))
        }
        if not spellings:
            return keys
        longest_first = sorted(map(well_formed, spellings), key=len, reverse=True)
        # In any case, since a name that was looked up is reported in lower case.
        pattern = re.compile("|".join(map(re.escape, longest_first)), re.IGNORECASE)
        mask = cache(lambda text: pattern.sub("***", text))

        def masked(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: x if key in _NEVER_MASKED else masked(x) for key, x in value.items()}
            if isinstance(value, list):
                return [*map(masked, value)]
            return mask(value) if isinstance(value, str) else value

        return dict(masked(keys))
