"""Hold the files of large contents open, so that they outlive a command that removes `.stella`.

A file that has lost its name can still be read through a descriptor, as the database can through
its connection. So holding one costs no copy and no space.
"""

import os
import resource
import time
from pathlib import Path

# Descriptors stay under 1024, which is all that `select` takes, and most are left for other work.
_MOST_HELD = 256
_SHARE_OF_LIMIT = 4
# The coarsest clock tick of any file system: two changes within it can leave the same time.
_TICK_NS = 2_020_000_000


class Lifeline:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._held: dict[str, int] = {}
        self._names: set[str] = set()
        self._listed_ns = 0

    def hold(self) -> None:
        """Take in what was saved or dropped since the last time. The latest files come first."""
        try:
            if os.stat(self._folder).st_ctime_ns + _TICK_NS >= self._listed_ns:
                self._catch_up()
        except OSError:
            # There are no large contents yet, or the rest go unheld.
            pass

    def descriptors(self) -> list[int]:
        return list(self._held.values())

    def release(self) -> None:
        self._let_go(set(self._held))
        self._names, self._listed_ns = set(), 0

    def _catch_up(self) -> None:
        self._listed_ns = time.time_ns()
        names, room = set(os.listdir(self._folder)), _room()
        self._let_go(self._held.keys() - names)
        for name in sorted(names - self._names, key=self._saved_at)[-room:]:
            if len(self._held) >= room:
                self._let_go({next(iter(self._held))})
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            self._held[name] = os.open(f"{self._folder}/{name}", flags)
            self._names.add(name)
        self._names = names

    def _saved_at(self, name: str) -> int:
        return os.lstat(f"{self._folder}/{name}").st_mtime_ns

    def _let_go(self, names: set[str]) -> None:
        for name in names:
            os.close(self._held.pop(name))


def _room() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_ample = limit == resource.RLIM_INFINITY or limit >= _MOST_HELD * _SHARE_OF_LIMIT
    return _MOST_HELD if is_ample else limit // _SHARE_OF_LIMIT
