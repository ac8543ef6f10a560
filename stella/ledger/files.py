"""The operations behind the file tools. Each read, write and delete is checked and recorded."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from typing import NamedTuple, TypeAlias

from stella.core.errors import ToolError
from stella.core.events import Crud, Emit, FileChange
from stella.core.frozen import frozen
from stella.diff import LineDelta, line_delta
from stella.fs.encoding import MAX_BOM_BYTES, declared_encoding
from stella.fs.files import StatKey, open_beneath
from stella.ledger.counting import text_delta
from stella.ledger.writer import Content, LoadedFile, Writer, load_file, require_within_limit
from stella.policy import PathPolicy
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
# A larger file is compared by its stat key, so that reading one range need not digest all of it.
_MAX_DIGESTED_BYTES = 8 << 20


class Splice(NamedTuple):
    """An edit in which `data` replaces the bytes from `start` to `end`."""

    start: int
    end: int
    data: bytes

    def pieces(self, text: bytes) -> tuple[memoryview, bytes, memoryview]:
        return memoryview(text)[: self.start], self.data, memoryview(text)[self.end :]

    def applied(self, text: bytes) -> bytes:
        return b"".join(self.pieces(text))

    def delta(self, text: bytes) -> LineDelta:
        """Count only the lines around the edit. A minimal diff never needs the others."""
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
Rewrite: TypeAlias = Callable[[bytes], bytes | Splice]


@frozen
class WriteResult:
    """A recorded change. `other_names` counts the hard links that still have the old content."""

    change: FileChange
    other_names: int


class ReadTracker:
    """What each file held when a session last read it, so that no write loses an unseen change."""

    def __init__(self) -> None:
        # A digest, or for a large file its stat key.
        self._reads: dict[str, str | StatKey] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._reads

    def note(self, path: str, key: StatKey, content: Content | None) -> None:
        is_small = content is not None and content.size <= _MAX_DIGESTED_BYTES
        self._reads[path] = content.digest if content and is_small else key

    def forget(self, path: str) -> None:
        self._reads.pop(path, None)

    def is_stale(self, path: str, now: LoadedFile) -> bool:
        read = self._reads.get(path)
        return bool(read) and read != (now.content.digest if isinstance(read, str) else now.key)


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

    @contextmanager
    def open(self, argument: str, reason: str | None) -> Iterator[FileIO]:
        """Open a file, and record the read if the block succeeds."""
        path = self._paths.resolve_for_reading(argument)
        if not path:
            raise ToolError("that is the workspace itself; use search to list its files")
        with _explained("read", path), open_beneath(self._paths.root, path) as file:
            # Taken first, so that a change during the read counts as unseen.
            key = StatKey.of(os.fstat(file.fileno()))
            is_small = key.size <= _MAX_DIGESTED_BYTES
            content = Content(os.pread(file.fileno(), key.size, 0)) if is_small else None
            yield file
        change = _change(path, "R", reason, LineDelta(0, 0))
        add_touches(self._writer.store, self._run_id, [change])
        self._reads.note(path, key, content)
        self._emit(change)

    def write(self, argument: str, reason: str | None, transform: Rewrite) -> WriteResult:
        """Create or overwrite a file with `transform(old)`, unless it changed since a read."""
        return self._replace(argument, reason, transform, overwrite=True)

    def edit(self, argument: str, reason: str | None, transform: Rewrite) -> WriteResult:
        """Replace an existing file with `transform(old)`."""
        return self._replace(argument, reason, transform, overwrite=False)

    def delete(self, argument: str, reason: str | None) -> WriteResult:
        self._before_write()
        path = self._paths.resolve_for_writing(argument, follow=False)
        with _explained("delete", path), self._writer.lock():
            old = load_file(self._paths.root, path)
            if old is None:
                raise _os_error(errno.ENOENT)
            old.content.start_digest()
            change = _change(path, "D", reason, text_delta(old.data, b""))
            is_own = self._written.get(path) == old.key
            self._writer.write(self._run_id, change, old, None, self._emit, is_own)
        self._reads.forget(path)
        return WriteResult(change, old.metadata.status.st_nlink - 1)

    def _replace(
        self, argument: str, reason: str | None, transform: Rewrite, *, overwrite: bool
    ) -> WriteResult:
        self._before_write()
        path = self._paths.resolve_for_writing(argument)
        with _explained("write" if overwrite else "edit", path), self._writer.lock():
            old = self._load_replaceable(path)
            if old is None and not overwrite:
                raise _os_error(errno.ENOENT)
            is_own = old is not None and self._written.get(path) == old.key
            if old and not is_own:
                old.content.start_digest()
            is_stale = old is not None and self._reads.is_stale(path, old)
            if is_stale and overwrite:
                raise ToolError(f"{path} changed since it was read; read it again, then write it")
            new, delta = _rewritten(path, old.data if old else b"", transform)
            change = _change(path, "U" if old else "C", reason, delta)
            if key := self._writer.write(self._run_id, change, old, new, self._emit, is_own):
                self._written[path] = key
                # An edit does not show the model the rest of the file, so a stale read stays stale.
                if path in self._reads and not is_stale:
                    self._reads.note(path, key, new)
        return WriteResult(change, old.metadata.status.st_nlink - 1 if old else 0)

    def _load_replaceable(self, path: str) -> LoadedFile | None:
        old = load_file(self._paths.root, path)
        if old and stat.S_ISLNK(old.key.mode):
            # The path is resolved, so only a loop of links is left as a link.
            raise _os_error(errno.ELOOP)
        # A rename needs no right to the file itself, and would get around a read-only mode.
        if old and not os.access(self._paths.root / path, os.W_OK):
            raise ToolError(f"{path} is read-only; ask the user whether it may be changed")
        return old


def _rewritten(path: str, old: bytes, transform: Rewrite) -> tuple[Content, LineDelta]:
    result = transform(old)
    new = Content(*result.pieces(old)) if isinstance(result, Splice) else Content(result)
    require_within_limit(path, new.size)
    new.start_digest()
    return new, result.delta(old) if isinstance(result, Splice) else text_delta(old, result)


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
