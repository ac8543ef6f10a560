"""Give a command its script as a file with no name, which nobody can write to."""

import os
import sys
from functools import lru_cache

from stella.sandbox._launch import ffi, lib


class ScriptFile:
    """Open for as long as anything refers to it."""

    fd = -1

    def __init__(self, data: bytes) -> None:
        self.fd = _unswappable(data)

    def make_readable(self) -> None:
        """The seals leave an earlier command free to change the mode."""
        os.fchmod(self.fd, 0o500)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)


@lru_cache(maxsize=8)
def _shared(data: bytes, _owner: int) -> ScriptFile:
    return ScriptFile(data)


def script_file(data: bytes) -> ScriptFile:
    if sys.platform != "linux":
        # There, opening /dev/fd/N shares its position, so no two commands can have one file.
        return ScriptFile(data)
    return _shared(data, os.geteuid())


def _unswappable(data: bytes) -> int:
    """A file with no name, which nobody can write to."""
    if sys.platform == "linux":
        fd = _checked(lib.launch_new_file())
        try:
            _write_all(fd, data)
            _checked(lib.launch_seal(fd))
        except OSError:
            os.close(fd)
            raise
        return fd
    import tempfile

    # The name goes before the bytes come.
    with tempfile.NamedTemporaryFile() as file:
        reader, writer = os.open(file.name, os.O_RDONLY), os.dup(file.fileno())
    try:
        _write_all(writer, data)
    finally:
        os.close(writer)
    return reader


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result


def _write_all(fd: int, data: bytes) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(fd, data[written:], written)
