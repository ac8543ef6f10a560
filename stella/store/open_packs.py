"""Keep the newest packs open, so that they outlive a command that removes `.stella`."""

import os
import resource
import time

from stella.core import log
from stella.fs.blob import FileBlob
from stella.fs.files import AtomicReplace, StatKey, open_regular
from stella.store.database import Database

# Descriptors stay under 1024, which is all that `select` takes, and most are left for other work.
_MAX_OPEN = 256
_NOFILE_DIVISOR = 4


class OpenPacks:
    """Their descriptors. An unlinked file can be read through one, at no cost in time or space."""

    def __init__(self, store: Database) -> None:
        self._store = store
        self._folder = str(store.pack_folder)
        self._fds: dict[str, int] = {}
        self._listed: set[str] = set()
        self._listed_ns = 0

    def refresh(self) -> None:
        """Open the packs made since the last call, and close those that were collected."""
        try:
            if StatKey.of(os.stat(self._folder)).is_racy(self._listed_ns):
                self._list()
        except FileNotFoundError:
            # Nothing is saved yet.
            pass
        except OSError as error:
            log.ignored(error)

    def write_out(self) -> int:
        """Put back the packs that are gone, and count those that could not be."""
        lost = 0
        for name in self._in_store():
            path = f"{self._folder}/{name}"
            if (fd := self._fds.get(name)) is not None and not os.path.lexists(path):
                with log.suppress(OSError), AtomicReplace(path, f"{path}.tmp") as temp:
                    self._store.pack_folder.mkdir(mode=0o700, exist_ok=True)
                    temp.write(FileBlob(fd, os.fstat(fd).st_size).pieces(), mode=0o600)
                    temp.commit()
                    # At once, since a background command may remove it again at any moment.
                    self._fds[name], _ = open_regular(path, follow=False)
                    os.close(fd)
            lost += not os.path.lexists(path)
        return lost

    def close(self) -> None:
        self._close(set(self._fds))
        self._listed, self._listed_ns = set(), 0

    def _list(self) -> None:
        self._listed_ns = time.time_ns()
        names, most = set(os.listdir(self._folder)), _max_open()
        if gone := self._fds.keys() - names:
            # One that still has its row was not collected: a command is removing the store.
            self._close(gone - self._in_store())
        for name in sorted(names - self._listed - self._fds.keys(), key=self._saved_at)[-most:]:
            if len(self._fds) >= most:
                self._close({next(iter(self._fds))})
            self._fds[name], _ = open_regular(f"{self._folder}/{name}", follow=False)
            self._listed.add(name)
        self._listed = names

    def _in_store(self) -> set[str]:
        return {name for (name,) in self._store.query("SELECT name FROM packs")}

    def _saved_at(self, name: str) -> int:
        return os.lstat(f"{self._folder}/{name}").st_mtime_ns

    def _close(self, names: set[str]) -> None:
        for name in names:
            os.close(self._fds.pop(name))


def _max_open() -> int:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    is_unlimited = limit == resource.RLIM_INFINITY
    return _MAX_OPEN if is_unlimited else min(_MAX_OPEN, limit // _NOFILE_DIVISOR)
