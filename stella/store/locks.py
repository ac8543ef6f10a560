"""Locks between processes, by `flock`. The kernel releases them when their holder dies."""

import fcntl
import os

from stella.core.log import suppress
from stella.fs.files import open_regular
from stella.store.database import Database


class Lock:
    """A named lock in the store's private folder."""

    def __init__(self, store: Database, name: str) -> None:
        self._store = store
        self._path = store.private / f"{name}.lock"
        self._fd: int | None = None

    def acquire(self, *, wait: bool = True) -> bool:
        try:
            self._fd, _ = open_regular(self._path, os.O_RDWR | os.O_CREAT, follow=False)
            fcntl.flock(self._fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BaseException as error:
            self.release()
            if isinstance(error, BlockingIOError):
                return False
            if isinstance(error, OSError):
                raise self._store.cannot_write(error) from None
            raise
        return True

    def release(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def discard(self) -> None:
        """Release a lock whose name will never be used again, and remove its file."""
        assert self._fd is not None
        with suppress(FileNotFoundError):
            # In a store that has replaced ours, the name is another run's.
            if os.path.samestat(os.fstat(self._fd), os.lstat(self._path)):
                self._path.unlink()
        self.release()


class RunLocks:
    """The run locks that this process holds. A run is alive for as long as its lock is held."""

    def __init__(self, store: Database) -> None:
        self._store = store
        self._held: dict[int, Lock] = {}

    def acquire(self, run_id: int, *, wait: bool = True) -> bool:
        self._held[run_id] = lock = Lock(self._store, f"run-{run_id}")
        if not lock.acquire(wait=wait):
            del self._held[run_id]
        return run_id in self._held

    def reacquire(self) -> None:
        """Take every lock again, after the files were removed."""
        for run_id in list(self._held):
            self._held.pop(run_id).release()
            self.acquire(run_id)

    def discard(self, run_id: int) -> None:
        self._held.pop(run_id).discard()

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    def on_disk(self) -> set[int]:
        """The runs that have a lock file, whoever holds it."""
        try:
            names = os.listdir(self._store.private)
        except OSError as error:
            raise self._store.cannot_write(error) from None
        ids = (name[4:-5] for name in names if name.startswith("run-") and name.endswith(".lock"))
        return {int(each) for each in ids if each.isdecimal()}
