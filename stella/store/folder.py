"""The files and folders of a store, which only their owner may read."""

import errno
import os
from pathlib import Path

from stella.config.locations import STORE_FILE
from stella.core.errors import StoreError
from stella.core.log import suppress

PRIVATE_FOLDER = "private"
CONTENTS_FOLDER = "contents"
_GITIGNORE = (
    "# Stella's own state. Tools, skills and settings are not hidden.\n"
    f"/.gitignore\n/{STORE_FILE}*\n/{PRIVATE_FOLDER}/\n"
)


def lay_out(folder: Path) -> None:
    """Make what is missing, and raise an OSError unless the store can then be written."""
    database, private = folder / STORE_FILE, folder / PRIVATE_FOLDER
    refuse_links(folder)
    private.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write_gitignore(folder / ".gitignore")
    create_private(database)
    if not is_writable(folder):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def refuse_links(folder: Path) -> None:
    private = folder / PRIVATE_FOLDER
    for path in (private, private / CONTENTS_FOLDER, folder / STORE_FILE):
        if os.path.islink(path):
            raise StoreError(f"{path} is a symlink, which Stella never follows; remove it")


def is_writable(folder: Path) -> bool:
    """The folder itself counts, since SQLite makes its journal there."""
    paths = folder, folder / STORE_FILE, folder / PRIVATE_FOLDER
    return all(os.access(path, os.W_OK) or not os.path.lexists(path) for path in paths)


def create_private(database: Path) -> None:
    """An empty file, unless there is one. SQLite gives its journal the same mode."""
    # An existing database must not even be opened: closing it would drop this process's locks.
    with suppress(FileExistsError):
        os.close(os.open(database, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def _write_gitignore(path: Path) -> None:
    # An empty one is what a kill or a full disk left.
    if not os.path.lexists(path) or os.lstat(path).st_size == 0:
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(path, flags, 0o666), "w", encoding="utf-8") as file:
            file.write(_GITIGNORE)
