"""A file that Stella writes after a confined command, which must not steer the write or forge it.

The command may have had the run of the file's folder. So the route to the file is noted before it
starts. Afterwards Stella puts that route back, and replaces whatever is at its end. If that
fails, as on a full disk, it leaves no file there, and never the command's own.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stella.config.locations import current_folder
from stella.config.toml import read_source
from stella.core.errors import StellaError
from stella.core.log import suppress
from stella.fs.files import AtomicReplace, lstat_at, open_regular, read_regular
from stella.fs.paths import folders_above, is_within
from stella.fs.routes import RouteEntry, read_entry, restore_route
from stella.policy import steps_to

_OWN_STREAMS = {"stdout": 1, "1": 1, "stderr": 2, "2": 2}
# Held on the disk while the command runs, so that one which fills it still gets its report.
_RESERVE_BYTES = 256 << 10
_MAX_APPENDED_BYTES = 64 << 20
_NEW_FOLDER = RouteEntry(stat.S_IFDIR | 0o755)


class OutputFile:
    """Make one before the command runs: that is when its place is fixed, and checked."""

    def __init__(self, given: Path, title: str) -> None:
        """`title` is what the file holds, for an error message."""
        self.path, self.title, self._given = given, title, given
        self._earlier: bytes | None = None
        self._reserve: int | None = None
        self._mode = 0
        with self._explained():
            self._cwd = None if given.is_absolute() else current_folder()
            folder = given.parent if self._cwd is None else self._cwd / given.parent
            self.path = path = Path(os.path.realpath(folder), given.name)
            self._is_stream = _is_stream(path)
            if self._is_stream:
                return
            if path.is_dir() and not path.is_symlink():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            self._route = {x: read_entry(x) or _NEW_FOLDER for x in steps_to(str(folder))}

    def start_empty(self) -> None:
        """Remove an earlier file, which must not pass for this one however Stella ends."""
        if not self._is_stream:
            with self._explained():
                self.path.unlink(missing_ok=True)
                self._reserve_room()

    def start_to_edit(self) -> bytes:
        """What it holds before the command can change it. `write` then keeps its mode."""
        if not self._is_stream:
            with self._explained():
                self._reserve_room()
                self._note_earlier(read_source(self.path))
        return self._earlier or b""

    def start_to_append(self) -> None:
        if not self._is_stream:
            with self._explained():
                self._reserve_room()
                if status := lstat_at(None, self.path):
                    if stat.S_ISLNK(status.st_mode):
                        raise OSError(errno.ELOOP, "it is a symlink")
                    if status.st_size > _MAX_APPENDED_BYTES:
                        raise OSError(errno.EFBIG, f"it is past {_MAX_APPENDED_BYTES >> 20} MiB")
                    os.close(open_regular(self.path, os.O_WRONLY, follow=False)[0])
                    self._note_earlier(read_regular(self.path, _MAX_APPENDED_BYTES))

    def reclaim(self) -> list[str]:
        """Call this first, once the command has ended. Gives the paths that it had replaced.

        Merely removing a folder, or locking one, is ordinary work, and is mended in silence.
        """
        if self._is_stream:
            return []
        if self._reserve is not None:
            os.close(self._reserve)
            self._reserve = None
        with self._explained():
            displaced = restore_route(self._route)
            if _is_folder(self.path):
                displaced += restore_route({**self._route, str(self.path): None})
        return displaced + [str(self._cwd)] * self._has_cwd_moved()

    def write(self, data: bytes | None) -> None:
        """Make it hold these bytes, or with None, not exist."""
        with self._explained():
            if self._is_stream:
                # Opened anew, a log file would have a position of its own, and be written over.
                fd = _OWN_STREAMS.get(self.path.name)
                with open(fd, "wb", closefd=False) if fd else open(self.path, "ab") as stream:
                    stream.write(data or b"")
                return
            self._clear_from_moved_cwd()
            route: dict[str, RouteEntry | None] = {**self._route, str(self.path): None}
            try:
                restore_route({**route, str(self.path): self._entry(data)})
            except OSError:
                if self._earlier is not None and self._held() == self._earlier:
                    raise
                # Removing what is there may make the room. If not, no file beats a forged one.
                restore_route(route)
                restore_route({**route, str(self.path): self._entry(data)})

    def revert(self) -> None:
        """For a file that is not to be written after all: undo what the command did to it."""
        if self._is_stream:
            return
        self._clear_from_moved_cwd()
        now = None
        with suppress(StellaError):
            now = read_source(self.path)
        if now != self._earlier or (now is None and os.path.lexists(self.path)):
            self.write(self._earlier)

    def append(
        self, data: bytes, writable: Sequence[str] | None, quote: Callable[[bytes], bytes]
    ) -> None:
        """`writable` are the folders that the command could change, or None for any.

        If it could reach the file, what it did there is kept only as `quote` makes it.
        """
        if self._is_stream:
            self.write(data)
            return
        steps = (*self._route, str(self.path))
        if writable is not None and not any(is_within(x, y) for x in steps for y in writable):
            # In place, so that commands which run at once can share the file.
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
                with open(open_regular(self.path, flags, 0o666, follow=False)[0], "ab") as file:
                    file.write(data)
                return
        earlier = self._earlier or b""
        added = (self._held() or b"").removeprefix(earlier)
        self.write(earlier + (quote(added) if added else b"") + data)

    def _entry(self, data: bytes | None) -> RouteEntry | None:
        return None if data is None else RouteEntry(self._mode, data)

    def _held(self) -> bytes | None:
        with suppress(OSError):
            return read_regular(self.path, _MAX_APPENDED_BYTES, follow=False)
        return None

    def _note_earlier(self, data: bytes | None) -> None:
        self._earlier = data
        if data is not None:
            self._mode = self.path.stat().st_mode

    def _reserve_room(self) -> None:
        """This also tests the place. `os.access` would not see an outer sandbox's rules."""
        temp = next(filter(Path.exists, self.path.parents)) / f".stella-{os.urandom(8).hex()}.tmp"
        with AtomicReplace(self.path, temp) as trial:
            self._mode = trial.write([])
            with suppress(OSError):
                self._reserve = os.open(temp, os.O_WRONLY)
                # Random, or a file system that compresses would hold no room for it.
                os.write(self._reserve, os.urandom(_RESERVE_BYTES))

    def _has_cwd_moved(self) -> bool:
        """The shell that started Stella moved with it, and finds a relative path from there."""
        if self._cwd is None:
            return False
        try:
            return os.getcwd() != str(self._cwd)
        except OSError as error:
            # From a folder that was removed, only `..` leads anywhere.
            return error.errno != errno.ENOENT or os.pardir in self._given.parts

    def _clear_from_moved_cwd(self) -> None:
        """Not through `..`, which now leads wherever the command chose."""
        if self._has_cwd_moved() and os.pardir not in self._given.parts:
            folders = (os.curdir, *folders_above(str(self._given)))
            with suppress(OSError):
                restore_route({**dict.fromkeys(folders, _NEW_FOLDER), str(self._given): None})

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            why = f"{error.strerror}; name another place"
            raise StellaError(f"cannot write {self.title} to {self.path}: {why}") from None


def is_same_file(output: Path, other: Path) -> bool:
    """Whether writing `output` would replace `other`."""
    # If the current folder is gone, opening the output says so.
    with suppress(FileNotFoundError):
        return not _is_stream(output) and os.path.realpath(output) == os.path.realpath(other)
    return False


def _is_stream(path: Path) -> bool:
    return os.path.realpath(path.parent) in ("/dev", os.path.realpath("/dev/fd"))


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
