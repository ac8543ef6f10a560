"""The file tools' way to a user's file: every read, write and delete is checked and recorded."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from stella.core.errors import ToolError
from stella.core.events import Crud, FileChange
from stella.core.frozen import frozen
from stella.diff import LineDelta, line_delta
from stella.fs.encoding import MAX_BOM_BYTES, declared_encoding
from stella.fs.files import lstat_beneath, open_beneath
from stella.fs.statkey import StatKey
from stella.ledger import disk
from stella.ledger.content import Content
from stella.ledger.disk import Entry
from stella.ledger.encoding import text_delta
from stella.ledger.writer import Writer
from stella.store.records import add_touch

if TYPE_CHECKING:
    from stella.ledger.ledger import Ledger


class Splice(NamedTuple):
    """`data` takes the place of the bytes from `start` to `end`."""

    start: int
    end: int
    data: bytes

    def pieces(self, text: bytes) -> tuple[memoryview, bytes, memoryview]:
        return memoryview(text)[: self.start], self.data, memoryview(text)[self.end :]

    def applied(self, text: bytes) -> bytes:
        return b"".join(self.pieces(text))

    def delta(self, text: bytes) -> LineDelta:
        """Exact, since no minimal diff needs the lines that both sides start or end with."""
        new_start = b"".join(piece[:MAX_BOM_BYTES] for piece in self.pieces(text))
        if declared_encoding(text).codec or declared_encoding(new_start).codec:
            # In UTF-16, an LF byte is not the end of a line.
            return text_delta(text, self.applied(text))
        low = text.rfind(b"\n", 0, self.start) + 1
        high = text.find(b"\n", self.end) + 1 or len(text)
        old = text[low:high]
        new = Splice(self.start - low, self.end - low, self.data).applied(old)
        # Only the first line can hold a byte order mark.
        return line_delta(old, new) if low else text_delta(old, new)


# From a file's old bytes to its new ones.
Make: TypeAlias = Callable[[bytes], bytes | Splice]
VERBS: dict[Crud, str] = {"C": "created", "R": "read", "U": "updated", "D": "deleted"}
_ADVICE = {
    errno.ENOENT: "check the name, or use search to list files",
    errno.EISDIR: "name a file, or use search to list what it holds",
    errno.ENOTDIR: "a part of that path is not a folder",
    errno.EACCES: "check its permissions and its folder's",
    errno.ENOSPC: "free some space and try again",
    errno.EDQUOT: "free some space and try again",
}


@frozen
class WriteResult:
    change: FileChange
    # Hard links to the old file, which still have the old content.
    other_names: int


class RecordedFiles:
    """Paths are taken in any spelling. A call that raises has changed and recorded nothing."""

    def __init__(self, run_id: int, ledger: "Ledger") -> None:
        self.id = run_id
        self.store = ledger.store
        self._ledger = ledger
        self._paths = ledger.paths
        self._writer = Writer(ledger.paths.root, ledger.store)
        self._sightings = ledger.sightings
        self._emit = ledger.emit

    @contextmanager
    def open(self, spelled: str, reason: str | None) -> Iterator[FileIO]:
        """Open a file, and record the read if the block succeeds."""
        path = self._paths.resolve_for_reading(spelled)
        if not path:
            raise ToolError("that is the workspace itself; use search to list its files")
        with _explained("read", path), open_beneath(self._paths.root, path) as file:
            # Taken first, so that a change during the read counts as unseen.
            status = os.fstat(file.fileno())
            is_small = status.st_size <= DIGESTED_BYTES
            content = Content(os.pread(file.fileno(), status.st_size, 0)) if is_small else None
            yield file
        change = _change(path, "R", reason, LineDelta(0, 0))
        add_touch(self.store, self.id, change)
        self._sightings.note(path, status, content)
        self._emit(change)

    def write(self, spelled: str, reason: str | None, make: Make) -> WriteResult:
        """Create or overwrite a file with `make(old bytes)`, unless it changed since a read."""
        return self._replace(spelled, reason, make, overwrite=True)

    def edit(self, spelled: str, reason: str | None, make: Make) -> WriteResult:
        """Replace an existing file with `make(old bytes)`."""
        return self._replace(spelled, reason, make, overwrite=False)

    def delete(self, spelled: str, reason: str | None) -> WriteResult:
        path = self._writable(spelled, follow=False)
        with _explained("delete", path), self._writer.exclusive():
            old = disk.read_entry(self._paths.root, path)
            if old is None:
                raise _os_error(errno.ENOENT)
            old.content.digest_ahead()
            change = _change(path, "D", reason, text_delta(old.data, b""))
            self._writer.apply(self.id, change, old, None, self._emit)
        self._sightings.forget(path)
        return WriteResult(change, old.status.st_nlink - 1)

    def _writable(self, spelled: str, *, follow: bool) -> str:
        self._ledger.revive()
        return self._paths.resolve_for_writing(spelled, follow=follow)

    def _replace(
        self, spelled: str, reason: str | None, make: Make, *, overwrite: bool
    ) -> WriteResult:
        path = self._writable(spelled, follow=True)
        with _explained("write" if overwrite else "edit", path), self._writer.exclusive():
            old = self._read_replaceable(path)
            if old is None and not overwrite:
                raise _os_error(errno.ENOENT)
            if old is not None and not self._writer.is_as_left(path, old):
                old.content.digest_ahead()
            is_stale = old is not None and self._sightings.is_stale(path, old)
            if is_stale and overwrite:
                raise ToolError(f"{path} changed since it was read; read it again, then write it")
            after, delta = _made(path, old.data if old else b"", make)
            change = _change(path, "U" if old else "C", reason, delta)
            self._writer.apply(self.id, change, old, after, self._emit)
            # An edit does not show the model the rest of the file, so a stale read stays stale.
            if path in self._sightings and not is_stale:
                status = lstat_beneath(self._paths.root, path)
                if status is not None:
                    self._sightings.note(path, status, after)
        return WriteResult(change, old.status.st_nlink - 1 if old else 0)

    def _read_replaceable(self, path: str) -> Entry | None:
        old = disk.read_entry(self._paths.root, path)
        if old is not None and stat.S_ISLNK(old.status.st_mode):
            # The path is resolved, so only a loop of links is left as a link.
            raise _os_error(errno.ELOOP)
        # A rename needs no right to the file itself, and would get around a read-only mode.
        if old is not None and not os.access(self._paths.root / path, os.W_OK):
            raise ToolError(f"{path} is read-only; ask the user whether it may be changed")
        return old


def _made(path: str, before: bytes, make: Make) -> tuple[Content, LineDelta]:
    made = make(before)
    after = Content(*made.pieces(before)) if isinstance(made, Splice) else Content(made)
    disk.require_within_limit(path, after.size)
    after.digest_ahead()
    return after, made.delta(before) if isinstance(made, Splice) else text_delta(before, made)


def _change(path: str, event: Crud, reason: str | None, delta: LineDelta) -> FileChange:
    reason = (reason or "").strip() or f"file {VERBS[event]} (no reason given)"
    return FileChange(path, event, reason, delta.added, delta.removed)


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "nothing was changed")
        raise ToolError(f"cannot {verb} {path}: {error.strerror}; {advice}") from None


# Up to here the bytes decide. Past it, a digest would make reading one range cost the whole file.
DIGESTED_BYTES = 8 << 20


@frozen
class _Sighting:
    signature: tuple[int, ...]
    digest: str | None


class Sightings:
    def __init__(self) -> None:
        self._seen: dict[str, _Sighting] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._seen

    def note(self, path: str, status: os.stat_result, content: Content | None) -> None:
        """`content` is needed only up to DIGESTED_BYTES."""
        digest = content.digest if content and content.size <= DIGESTED_BYTES else None
        self._seen[path] = _Sighting(StatKey.of(status), digest)

    def forget(self, path: str) -> None:
        self._seen.pop(path, None)

    def is_stale(self, path: str, now: Entry) -> bool:
        seen = self._seen.get(path)
        if seen is None:
            return False
        if seen.digest:
            return seen.digest != now.content.digest
        return seen.signature != StatKey.of(now.status)
