"""Notice entries that are added to some folders, removed or replaced, without listing them."""

import os
import time
import weakref

from stella.core import log
from stella.fs.files import StatKey
from stella.fs.inotify import Inotify
from stella.fs.mounts import network_file_system

# `stella exec` asks no more often than this, and a `stat` of each folder costs less than its watch.
_CHECKS_WITHOUT_INOTIFY = 2


class FolderWatch:
    """Uses inotify, or else the folders' stat keys. Paths are real and absolute."""

    def __init__(self, tops: tuple[str, ...]) -> None:
        """`tops` are on the file systems that hold the folders."""
        self._tops = tops
        # None for a key that was racy.
        self._keys: dict[str, StatKey | None] = {}
        self._checks = 0
        self._inotify = Inotify(names_only=True)
        self.close = weakref.finalize(self, self._inotify.close)

    def __contains__(self, folder: str) -> bool:
        return folder in self._keys

    def add(self, folder: str) -> None:
        """Call this before looking in a folder, and again if it has been replaced."""
        self._inotify.watch(folder, folder[1:])
        if folder not in self._keys:
            self._keys[folder] = _reliable_key(folder)

    def forget(self, folder: str) -> None:
        self._keys.pop(folder, None)

    def changes(self) -> list[tuple[str, str | None]]:
        """Each changed folder since the last call, with the entry's name if that is known."""
        self._checks += 1
        if self._checks == _CHECKS_WITHOUT_INOTIFY + 1:
            if not any(map(network_file_system, self._tops)):
                self._inotify.start()
                for folder in self._keys:
                    self._inotify.watch(folder, folder[1:])
            return self._compare_keys()
        if not self._inotify.has_events():
            return []
        dirty, why_lost = self._inotify.drain()
        return self._compare_keys() if why_lost else [os.path.split(f"/{x}") for x in dirty]

    def _compare_keys(self) -> list[tuple[str, str | None]]:
        before, self._keys = self._keys, {folder: _reliable_key(folder) for folder in self._keys}
        return [(x, None) for x, key in self._keys.items() if key is None or key != before[x]]


def _reliable_key(folder: str) -> StatKey | None:
    now = time.time_ns()
    with log.suppress(OSError):
        key = StatKey.of(os.lstat(folder))
        return None if key.is_racy(now) else key
    return None
