"""The $TMPDIR that a session's commands share."""

import os
import stat
import threading
import weakref

from stella.core.log import suppress
from stella.fs.files import rmtree
from stella.sandbox.backends.base import make_temp_folder


class SessionTemp:
    """A private folder that is made when first needed, and lasts until `close`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._path = ""
        self._remove: weakref.finalize[[str, int], SessionTemp] | None = None

    def path(self) -> str:
        """The folder. It is a new one if a cleaner has removed the last."""
        with self._lock:
            if not self._is_usable():
                self._path = make_temp_folder()
                self._remove = weakref.finalize(self, _remove, self._path, os.getpid())
            return self._path

    def close(self) -> None:
        with self._lock:
            if self._remove:
                self._remove()
            self._path, self._remove = "", None

    def _is_usable(self) -> bool:
        if not self._path:
            return False
        with suppress(OSError):
            status = os.lstat(self._path)
            # Once it is gone, another user can take its name.
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                if stat.S_IMODE(status.st_mode) != stat.S_IRWXU:
                    os.chmod(self._path, stat.S_IRWXU)
                return True
        if self._remove:
            self._remove.detach()
        return False


def _remove(folder: str, owner_pid: int) -> None:
    # A fork of Stella has this object too, but the folder belongs to the parent.
    if owner_pid == os.getpid() and not os.path.islink(folder):
        rmtree(folder)
