"""Locks in the store's private folder. The kernel releases one if its holder dies."""

import fcntl
import json
import os
import re

from stella.core import log
from stella.fs.files import open_regular
from stella.store.database import Database


class Lock:
    """A named `flock`."""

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


class RunLock(Lock):
    """Held for as long as a run lasts, which is how other processes tell that it is alive.

    Its file's first line names the command whose changes are not yet recorded, if there is one. A
    row would do the same, but two commits would add 3% to the launch of a foundry tool.
    """

    def __init__(self, store: Database, run_id: int) -> None:
        super().__init__(store, f"run-{run_id}")
        self.command: str | None = None

    def log_command(self, reason: str | None) -> None:
        assert self._fd is not None
        try:
            os.pwrite(self._fd, b"\n" if reason is None else f"{json.dumps(reason)}\n".encode(), 0)
        except OSError as error:
            raise self._store.cannot_write(error) from None
        self.command = reason

    def take_over(self) -> bool:
        """Acquire the lock of a run whose process has died, and read its command."""
        if not self.acquire(wait=False):
            return False
        assert self._fd is not None
        line = os.pread(self._fd, os.fstat(self._fd).st_size, 0).partition(b"\n")[0]
        # If the line is cut short, the command never started.
        with log.suppress(ValueError):
            self.command = str(json.loads(line)) if line else None
        return True

    def renew(self) -> None:
        """Make the file again, after a command has removed it."""
        self.release()
        self.acquire()
        self.log_command(self.command)

    def discard(self) -> None:
        """Release the lock, and remove its file."""
        assert self._fd is not None
        with log.suppress(FileNotFoundError):
            # In a store that has replaced ours, the name is another run's.
            if os.path.samestat(os.fstat(self._fd), os.lstat(self._path)):
                self._path.unlink()
        self.release()


def runs_with_lock_files(store: Database) -> set[int]:
    try:
        names = os.listdir(store.private)
    except OSError as error:
        raise store.cannot_write(error) from None
    return {int(found[1]) for name in names if (found := re.fullmatch(r"run-(\d+)\.lock", name))}
