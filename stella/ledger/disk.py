"""Reach a resolved path without following links, so that none can be swapped in after the check."""

import os
import stat
from functools import cached_property
from pathlib import Path

from stella.core.errors import LimitError
from stella.core.frozen import frozen
from stella.core.limits import MAX_FILE_BYTES
from stella.fs.files import open_beneath, open_parent
from stella.fs.replace import Metadata
from stella.ledger.content import Content
from stella.store.records import FileState


@frozen
class Entry:
    """A file with its bytes, or a symlink with its target."""

    metadata: Metadata
    data: bytes

    @property
    def status(self) -> os.stat_result:
        return self.metadata.status

    @cached_property
    def content(self) -> Content:
        return Content(self.data)

    @property
    def state(self) -> FileState:
        return FileState(self.status.st_mode, self.content.digest)


def read_entry(root: Path, path: str) -> Entry | None:
    """All that is at `path`, or None if nothing is."""
    try:
        with open_parent(root, path) as (folder, name):
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode):
                return Entry(Metadata(status), os.readlink(os.fsencode(name), dir_fd=folder))
        with open_beneath(root, path) as file:
            status = os.fstat(file.fileno())
            require_within_limit(path, status.st_size)
            return Entry(Metadata.of(file.fileno()), file.readall())
    except FileNotFoundError:
        return None


def require_within_limit(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LimitError(
            f"{path} at {size:,} bytes is past the limit of {MAX_FILE_BYTES >> 30} GiB for "
            "changing a file; read it by range, and change it with a shell command"
        )
