"""Locks between processes. The kernel lets go of them when their holder dies, however it dies."""

import fcntl
import os

from stella.core.log import suppress
from stella.store.connection import Store


class Lock:
    """A named lock in the store's private folder."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._path = store.private / f"{name}.lock"
        self._descriptor: int | None = None

    def acquire(self, *, wait: bool = True) -> bool:
        try:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BaseException as error:
            self.release()
            if isinstance(error, BlockingIOError):
                return False
            if isinstance(error, OSError):
                raise self._store.cannot_write(error) from None
            raise
        return True

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def discard(self) -> None:
        """Release a lock whose name will never be used again."""
        assert self._descriptor is not None
        with suppress(FileNotFoundError):
            # In a store that has replaced ours, the name is another run's.
            if os.path.samestat(os.fstat(self._descriptor), os.lstat(self._path)):
                self._path.unlink()
        self.release()


def run_lock(store: Store, run_id: int) -> Lock:
    """Held for as long as the run lasts, which is how others tell that it is alive."""
    return Lock(store, f"run-{run_id}")


def locked_runs(store: Store) -> set[int]:
    """The runs that have a lock's file, held or not."""
    try:
        names = os.listdir(store.private)
    except OSError as error:
        raise store.cannot_write(error) from None
    numbers = (name[4:-5] for name in names if name.startswith("run-") and name.endswith(".lock"))
    return {int(number) for number in numbers if number.isdecimal()}
