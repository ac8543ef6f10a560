"""Remove a tree of any depth and with any modes, such as a command's temporary folder."""

import os
import stat

from stella.core.log import suppress

_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def rmtree(folder: str) -> None:
    """`shutil.rmtree` gives up on a read-only folder, as Go's caches are, and on a very deep one.

    Each subfolder is moved to the top before it is emptied, so depth costs nothing.
    """
    with suppress(OSError):
        os.chmod(folder, 0o700)
        top = os.open(folder, _AS_FOLDER)
        try:
            waiting = _empty(".", top)
            while waiting:
                name = waiting.pop()
                with suppress(OSError):
                    waiting += _empty(name, top)
                    os.rmdir(name, dir_fd=top)
        finally:
            os.close(top)
        os.rmdir(folder)


def _empty(name: str, top: int) -> list[str]:
    """Unlink a folder's files, and return the new names of its subfolders."""
    moved = []
    fd = os.open(name, _AS_FOLDER, dir_fd=top)
    try:
        for entry in os.listdir(fd):
            with suppress(OSError):
                if stat.S_ISDIR(os.lstat(entry, dir_fd=fd).st_mode):
                    os.chmod(entry, 0o700, dir_fd=fd)
                    os.rename(entry, new := os.urandom(8).hex(), src_dir_fd=fd, dst_dir_fd=top)
                    moved.append(new)
                else:
                    os.unlink(entry, dir_fd=fd)
    finally:
        os.close(fd)
    return moved
