"""A file that Stella writes after a confined command, which must not be able to steer the write."""

import errno
import os
from pathlib import Path

from stella.config.toml import read_source
from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.fs.files import AtomicReplace

_OWN_STREAMS = {"stdout": 1, "1": 1, "stderr": 2, "2": 2}


class OutputFile:
    """Make one before the command runs: that is when its place is fixed, and checked."""

    def __init__(self, path: Path, title: str, *, remove_earlier: bool) -> None:
        """`title` is what the file holds, for an error message."""
        self.path, self._title = path, title
        self._mode: int | None = None
        try:
            # Resolved now, so that a link that the command plants cannot steer Stella's own write.
            self.path = path = Path(os.path.realpath(path.parent), path.name)
            if _is_stream(path):
                return
            if path.is_dir() and not path.is_symlink():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if remove_earlier:
                path.unlink(missing_ok=True)
            # Fail before the command runs. `os.access` would not see an outer sandbox's rules.
            with _replacement(next(filter(Path.exists, path.parents)) / path.name) as trial:
                trial.write([])
        except OSError as error:
            raise self._unwritable(error) from None

    def read_earlier(self) -> bytes:
        """What it holds before the command can change it. `write` then keeps its mode."""
        if _is_stream(self.path) or (source := read_source(self.path)) is None:
            return b""
        with suppress(OSError):
            self._mode = self.path.stat().st_mode
        return source

    def write(self, data: bytes) -> None:
        path = self.path
        if Path(os.path.realpath(path.parent)) != path.parent:
            raise StellaError(f"{path.parent} became a symlink, so {self._title} was not written")
        try:
            if _is_stream(path):
                # Opened anew, a log file would have a position of its own, and be written over.
                fd = _OWN_STREAMS.get(path.name)
                with open(fd, "wb", closefd=False) if fd else open(path, "ab") as stream:
                    stream.write(data)
            else:
                # Replaced, since the command may have left a link there.
                path.parent.mkdir(parents=True, exist_ok=True)
                with _replacement(path) as replacement:
                    replacement.write([data], mode=self._mode)
                    replacement.commit()
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> StellaError:
        why = f"{error.strerror}; name another place"
        return StellaError(f"cannot write {self._title} to {self.path}: {why}")


def is_same_file(output: Path, other: Path) -> bool:
    """Whether writing `output` would replace `other`."""
    return not _is_stream(output) and os.path.realpath(output) == os.path.realpath(other)


def _is_stream(path: Path) -> bool:
    return str(path.parent) in ("/dev", os.path.realpath("/dev/fd"))


def _replacement(path: Path) -> AtomicReplace:
    return AtomicReplace(path, path.with_name(f".stella-{os.urandom(8).hex()}.tmp"))
