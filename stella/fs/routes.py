"""Put back the folders and symlinks that lead to a file, after a command may have changed them.

Whoever comes next finds a file by its name, so every step on the way counts as much as the file.
This runs outside the sandbox, and so follows no link that the command may have left.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.log import suppress
from stella.fs.files import AtomicReplace, lstat_at, open_parent, read_regular


class RouteEntry(NamedTuple):
    """What is at one path: a folder, a symlink and its target, or a file and its bytes."""

    mode: int
    content: bytes = b""
    # Of a folder that is another user's.
    owner: int | None = None

    def signature(self) -> tuple[int, bytes]:
        """The part that must not change. A command is free to `chmod` a folder."""
        return self.mode if stat.S_ISREG(self.mode) else stat.S_IFMT(self.mode), self.content


def read_entry(path: str) -> RouteEntry | None:
    """None if nothing can be read there."""
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISLNK(mode := status.st_mode):
            return RouteEntry(mode, os.readlink(os.fsencode(path)))
        if stat.S_ISREG(mode):
            return RouteEntry(mode, read_regular(path, MAX_SETTINGS_BYTES, follow=False))
        return RouteEntry(mode, owner=None if status.st_uid == os.geteuid() else status.st_uid)
    return None


def restore_route(route: Mapping[str, RouteEntry | None]) -> list[str]:
    """Make each path hold its entry, or nothing for None. Each comes after the folder it is in.

    Returns the paths where a folder, or a step that the route passes through, had to make way.
    """
    displaced = []
    with ExitStack() as modes:

        def unlock(folder: str, access: int) -> None:
            """Get that access to a folder, which has its entry's mode afterwards."""
            if (entry := route.get(folder)) and not os.access(folder, access):
                _chmod(folder, stat.S_IRWXU)
                modes.callback(_chmod, folder, entry.mode)

        for path, entry in route.items():
            if not _holds(path, entry):
                unlock(os.path.dirname(path) or os.curdir, os.W_OK | os.X_OK)
                displaced += [path] * _replace(path, entry)
            if entry and stat.S_ISDIR(entry.mode):
                unlock(path, os.X_OK)
    return displaced


def _holds(path: str, entry: RouteEntry | None) -> bool:
    if entry is None:
        return lstat_at(None, path) is None
    now = read_entry(path)
    # In another user's folder, Stella could not remove what passes for the file.
    return bool(now and now.signature() == entry.signature() and now.owner in (None, entry.owner))


def _replace(path: str, entry: RouteEntry | None) -> bool:
    with _open_parent(path) as (folder, name):
        suffix, now = os.urandom(8).hex(), lstat_at(folder, name)
        was_folder = bool(now and stat.S_ISDIR(now.st_mode))
        is_folder = bool(entry and stat.S_ISDIR(entry.mode))
        if was_folder:
            # It may hold the user's files, so it is moved aside and not removed.
            os.rename(name, f"{name[:50]}.{suffix}", src_dir_fd=folder, dst_dir_fd=folder)
        elif now and (is_folder or entry is None):
            os.unlink(name, dir_fd=folder)
        if entry and is_folder:
            os.mkdir(name, stat.S_IMODE(entry.mode), dir_fd=folder)
        elif entry:
            # Replaced, not written: the command may have left a hard link to another file.
            with AtomicReplace(name, f".stella-{suffix}.tmp", folder) as replacement:
                if stat.S_ISLNK(entry.mode):
                    replacement.symlink(entry.content)
                else:
                    replacement.write([entry.content], mode=entry.mode)
                replacement.commit()
    return was_folder or bool(now and entry and not stat.S_ISREG(entry.mode))


def _chmod(path: str, mode: int) -> None:
    if path == os.curdir:
        os.chmod(path, stat.S_IMODE(mode))
        return
    with _open_parent(path) as (folder, name):
        os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)


def _open_parent(path: str) -> AbstractContextManager[tuple[int, str]]:
    return open_parent("/" if os.path.isabs(path) else os.curdir, path.lstrip("/"))
