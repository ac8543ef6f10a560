"""The operations behind the file tools. Each read, write and delete is checked and recorded."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from io import FileIO
from itertools import chain
from typing import NamedTuple, TypeAlias

from stella.core.errors import LimitError, ToolError
from stella.core.events import Crud, Emit, FileChange, UncountedChange
from stella.core.frozen import frozen
from stella.core.log import ignored
from stella.diff.blobs import text_delta
from stella.fs.blob import Blob, MemoryBlob
from stella.fs.files import StatKey, open_beneath
from stella.ledger.contents import MAX_HELD_BYTES, OpenFile, open_file
from stella.ledger.writer import Writer, Written, require_within_limit
from stella.policy import PathPolicy
from stella.store.chunks import digest_of
from stella.store.records import add_touches

VERBS: dict[Crud, str] = {"C": "created", "R": "read", "U": "updated", "D": "deleted"}
_ADVICE = {
    errno.ENOENT: "check the name, or use search to list files",
    errno.EISDIR: "name a file, or use search to list what it holds",
    errno.ENOTDIR: "a part of that path is not a folder",
    errno.EACCES: "check its permissions and its folder's",
    errno.ENOSPC: "free some space and try again",
    errno.EDQUOT: "free some space and try again",
}


class Splice(NamedTuple):
    """An edit in which `pieces` replace the bytes from `start` to `end`. They can be read once."""

    start: int
    end: int
    pieces: Iterable[bytes]

    def applied(self, text: Blob) -> Iterator[bytes]:
        return chain(text.pieces(0, self.start), self.pieces, text.pieces(self.end))


# From a file's old content to the edit that makes its new one.
Rewrite: TypeAlias = Callable[[Blob], Splice]


@frozen
class WriteResult:
    """A recorded change. `other_names` counts the hard links that still have the old content."""

    change: FileChange
    other_names: int


class FileRead(NamedTuple):
    """A read, with what the file was when it was opened. A large file has no digest."""

    change: FileChange
    key: StatKey
    digest: str | None


@contextmanager
def open_for_reading(
    paths: PathPolicy, argument: str, reason: str | None, record: Callable[[FileRead], None]
) -> Iterator[FileIO]:
    """Open a file that the policy lets be read, and call `record` if the block succeeds."""
    path = paths.resolve_for_reading(argument)
    if not path:
        raise ToolError("that is the workspace itself; use search to list its files")
    with _explained("read", path), open_beneath(paths.root, path) as file:
        # Taken first, so that a change during the read counts as unseen.
        key = StatKey.of(os.fstat(file.fileno()))
        is_small = key.size <= MAX_HELD_BYTES
        digest = digest_of(os.pread(file.fileno(), key.size, 0)) if is_small else None
        yield file
    record(FileRead(FileChange(path, "R", _reason("R", reason), 0, 0), key, digest))


class ReadTracker:
    """What each file held when a session last read it, so that no write loses an unseen change."""

    def __init__(self) -> None:
        # A digest, or for a large file its stat key, so that a read of a range need not digest it.
        self._reads: dict[str, str | StatKey] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._reads

    def note(self, path: str, key: StatKey, digest: str | None) -> None:
        self._reads[path] = digest if digest and key.size <= MAX_HELD_BYTES else key

    def forget(self, path: str) -> None:
        self._reads.pop(path, None)

    def is_stale(self, path: str, now: OpenFile) -> bool:
        read = self._reads.get(path)
        return bool(read) and read != (now.digest if isinstance(read, str) else now.key)


class RecordedFiles:
    """One run's file operations, on paths in any spelling. A call that raises changed nothing."""

    def __init__(
        self,
        run_id: int,
        paths: PathPolicy,
        writer: Writer,
        reads: ReadTracker,
        emit: Emit,
        before_write: Callable[[], None],
    ) -> None:
        self._run_id, self._paths, self._writer = run_id, paths, writer
        self._reads, self._emit, self._before_write = reads, emit, before_write
        # Each file's key just after this run wrote it. While it matches, the digest is known.
        self._written: dict[str, StatKey] = {}

    def open(self, argument: str, reason: str | None) -> AbstractContextManager[FileIO]:
        """Open a file, and record the read if the block succeeds."""
        return open_for_reading(self._paths, argument, reason, self.record_read)

    def record_read(self, read: FileRead) -> None:
        add_touches(self._writer.store, self._run_id, [read.change])
        self._reads.note(read.change.path, read.key, read.digest)
        self._emit(read.change)

    def write(self, argument: str, reason: str | None, transform: Rewrite) -> WriteResult:
        """Create or overwrite a file with `transform(old)`, unless it changed since a read."""
        return self._replace(argument, reason, transform, overwrite=True)

    def edit(self, argument: str, reason: str | None, transform: Rewrite) -> WriteResult:
        """Replace an existing file with `transform(old)`."""
        return self._replace(argument, reason, transform, overwrite=False)

    def delete(self, argument: str, reason: str | None) -> WriteResult:
        self._before_write()
        path = self._paths.resolve_for_writing(argument, follow=False)
        with _explained("delete", path), self._writer.lock(), self._open_old(path) as old:
            if old is None:
                raise _os_error(errno.ENOENT)
            written = self._write(path, reason, old, None)
        self._reads.forget(path)
        return WriteResult(written.change, old.metadata.status.st_nlink - 1)

    def _replace(
        self, argument: str, reason: str | None, transform: Rewrite, *, overwrite: bool
    ) -> WriteResult:
        self._before_write()
        path, verb = self._paths.resolve_for_writing(argument), "write" if overwrite else "edit"
        with _explained(verb, path), self._writer.lock(), self._open_old(path) as old:
            if old is None and not overwrite:
                raise _os_error(errno.ENOENT)
            if old and stat.S_ISLNK(old.key.mode):
                # The path is resolved, so only a loop of links is left as a link.
                raise _os_error(errno.ELOOP)
            # A rename needs no right to the file itself, and would get around a read-only mode.
            if old and not os.access(self._paths.root / path, os.W_OK):
                raise ToolError(f"{path} is read-only; ask the user whether it may be changed")
            is_stale = old is not None and self._reads.is_stale(path, old)
            if is_stale and overwrite:
                raise ToolError(f"{path} changed since it was read; read it again, then write it")
            splice = transform(old.blob if old else MemoryBlob())
            change, key, digest = self._write(path, reason, old, splice)
            if key:
                self._written[path] = key
                # An edit does not show the model the rest of the file, so a stale read stays stale.
                if path in self._reads and not is_stale:
                    self._reads.note(path, key, digest)
        return WriteResult(change, old.metadata.status.st_nlink - 1 if old else 0)

    @contextmanager
    def _open_old(self, path: str) -> Iterator[OpenFile | None]:
        with open_file(self._paths.root, path) as old:
            require_within_limit(path, old.key.size if old else 0)
            yield old

    def _write(
        self, path: str, reason: str | None, old: OpenFile | None, splice: Splice | None
    ) -> Written:
        text = old.blob if old else MemoryBlob()
        event: Crud = "D" if splice is None else "U" if old else "C"

        def describe(new: Blob) -> FileChange:
            require_within_limit(path, new.size)
            shared = (splice.start, text.size - splice.end) if splice else None
            try:
                return FileChange(
                    path, event, _reason(event, reason), *text_delta(text, new, shared)
                )
            except (LimitError, MemoryError) as error:
                ignored(error)
                return UncountedChange(path, event, _reason(event, reason), 0, 0)

        pieces = splice.applied(text) if splice else None
        is_own = old is not None and self._written.get(path) == old.key
        return self._writer.write(
            self._run_id, path, old, pieces, describe, self._emit, is_own=is_own
        )


def _reason(event: Crud, given: str | None) -> str:
    return (given or "").strip() or f"file {VERBS[event]} (no reason given)"


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "nothing was changed")
        raise ToolError(f"cannot {verb} {path}: {error.strerror}; {advice}") from None
