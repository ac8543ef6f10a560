"""Remember what a session has read, so that it never overwrites a change that it has not seen."""

import os

from stella.core.frozen import frozen
from stella.ledger.content import Content
from stella.ledger.disk import Entry, signature

# Up to here the bytes decide. Past it, a digest would make reading one range cost the whole file.
DIGESTED_BYTES = 8 << 20


@frozen
class _Sighting:
    signature: tuple[int, ...]
    digest: str | None


class Sightings:
    def __init__(self) -> None:
        self._seen: dict[str, _Sighting] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._seen

    def note(self, path: str, status: os.stat_result, content: Content | None) -> None:
        """`content` is needed only up to DIGESTED_BYTES."""
        digest = content.digest if content and content.size <= DIGESTED_BYTES else None
        self._seen[path] = _Sighting(signature(status), digest)

    def forget(self, path: str) -> None:
        self._seen.pop(path, None)

    def is_stale(self, path: str, now: Entry) -> bool:
        seen = self._seen.get(path)
        if seen is None:
            return False
        if seen.digest:
            return seen.digest != now.content.digest
        return seen.signature != signature(now.status)
