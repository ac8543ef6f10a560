"""Remember what a session has read, so that it never overwrites a change that it has not seen."""

import os

from stella.core.frozen import frozen
from stella.diff import digest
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

    def note(self, path: str, status: os.stat_result, data: bytes | None) -> None:
        """`data` is the whole content, and is needed only up to DIGESTED_BYTES."""
        is_small = data is not None and len(data) <= DIGESTED_BYTES
        self._seen[path] = _Sighting(signature(status), digest(data or b"") if is_small else None)

    def forget(self, path: str) -> None:
        self._seen.pop(path, None)

    def is_stale(self, path: str, now: Entry) -> bool:
        seen = self._seen.get(path)
        if seen is None:
            return False
        return seen.digest != now.digest if seen.digest else seen.signature != signature(now.status)
