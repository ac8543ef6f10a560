"""The operations behind the file tools. Each read, write and delete is checked and recorded."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from io import FileIO
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from stella.core.errors import LimitError, ToolError
from stella.core.events import Crud, Emit, FileChange, UncountedChange
from stella.core.frozen import frozen
from stella.core.log import ignored, suppress
from stella.diff.blobs import text_delta
from stella.fs.blob import Blob, MemoryBlob
from stella.fs.files import StatKey, open_beneath
from stella.ledger.contents import MAX_HELD_BYTES, OpenFile, open_file
from stella.ledger.writer import Writer, Written, require_within_limit
from stella.policy import PathPolicy
from stella.store.chunks import digest_of
from stella.store.records import add_touches

if TYPE_CHECKING:
    from stella.ledger.near_names import TwinCheck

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
    # For a file in another encoding, its old and new text as UTF-8, in which the lines are counted.
    texts: tuple[Blob, Blob] | None = None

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
    may_have_crs: bool


@contextmanager
def open_for_reading(
    paths: PathPolicy, argument: str, reason: str | None, record: Callable[[FileRead], None]
) -> Iterator[FileIO]:
    """Open a file that the policy lets be read, and call `record` if the block succeeds."""
    path = paths.resolve_for_reading(argument)
    if not path:
        raise ToolError("that is the workspace itself; use search to list its files")
    with _explained("read", paths, path), open_beneath(paths.root, path) as file:
        # Taken first, so that a change during the read counts as unseen.
        key = StatKey.of(os.fstat(file.fileno()))
        data = os.pread(file.fileno(), key.size, 0) if key.size <= MAX_HELD_BYTES else None
        held = (None, True) if data is None else (digest_of(data), b"\r" in data)
        del data
        yield file
    record(FileRead(FileChange(path, "R", _reason("R", reason), 0, 0), key, *held))


class _Known(NamedTuple):
    """A content that a session knows. A large one has a key, so that it need not be digested."""

    digest: str | None
    key: StatKey | None
    was_read: bool = False
    may_have_crs: bool = False


class ReadTracker:
    """What each file held when a session last read or wrote it, so that no change goes unseen."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}

    def note_read(self, read: FileRead) -> None:
        key = None if read.digest else read.key
        self._known[read.change.path] = _Known(read.digest, key, True, read.may_have_crs)

    def note_write(self, path: str, key: StatKey, digest: str | None) -> None:
        known = self._known.get(path, _Known(None, None))
        large = key if key.size > MAX_HELD_BYTES else None
        self._known[path] = known._replace(digest=digest, key=large)

    def follow(self, path: str, digests: Sequence[str | None], *, if_read: bool = False) -> None:
        """Take in a change that the session made by other means than a file tool.

        A file that was read stays stale, unless `if_read`, since a write would be based on that
        read. So does one that somebody else had changed before.
        """
        known, (old, new) = self._known.get(path), digests
        if known and (if_read or not known.was_read) and old in (known.digest, None):
            self._known[path] = known._replace(digest=new, key=None)

    def forget(self, path: str) -> None:
        self._known.pop(path, None)

    def forget_unread(self) -> None:
        """After a command whose changes are not known, and so cannot be followed."""
        self._known = {path: known for path, known in self._known.items() if known.was_read}

    def is_stale(self, path: str, now: OpenFile) -> bool:
        known = self._known.get(path)
        if known is None or known.key == now.key:
            return False
        return known.digest is None or known.digest != now.digest

    def was_read_with_crs(self, path: str) -> bool:
        return path in self._known and self._known[path].may_have_crs

    def to_json(self) -> dict[str, object]:
        """To be saved with a conversation. Each key is spelled out, as the conversation's are."""
        return {
            path: {"digest": x.digest, "key": x.key, "read": x.was_read, "crs": x.may_have_crs}
            for path, x in self._known.items()
        }

    def restore(self, saved: Mapping[str, object]) -> None:
        """Know what `to_json` gave. A file whose entry is damaged has to be read again."""
        for path, fields in saved.items():
            self._known[path] = _Known(None, None, was_read=True)
            match fields:
                case {"digest": digest, "key": key, "read": bool(was_read), "crs": bool(crs)}:
                    with suppress(TypeError):
                        self._known[path] = _Known(digest, key and StatKey(*key), was_read, crs)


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
        is_unrecorded: Callable[[str, OpenFile | None], bool],
    ) -> None:
        """`is_unrecorded` says whether a command has changed a file since `before_write`."""
        self._is_unrecorded = is_unrecorded
        self._run_id, self._paths, self._writer = run_id, paths, writer
        self.reads, self._emit, self._before_write = reads, emit, before_write
        # Each file's key just after this run wrote it. While it matches, the digest is known.
        self._written: dict[str, StatKey] = {}
        self._twins: TwinCheck | None = None

    def open(self, argument: str, reason: str | None) -> AbstractContextManager[FileIO]:
        """Open a file, and record the read if the block succeeds."""
        return open_for_reading(self._paths, argument, reason, self.record_read)

    def record_read(self, read: FileRead) -> None:
        add_touches(self._writer.store, self._run_id, [read.change])
        self.reads.note_read(read)
        self._emit(read.change)

    def was_read_with_crs(self, argument: str) -> bool:
        """Whether the session's last read of a file may have hidden the CRs of its CRLFs."""
        return self.reads.was_read_with_crs(self._paths.resolve_for_reading(argument))

    def write(self, argument: str, reason: str | None, transform: Rewrite) -> WriteResult:
        """Create or overwrite a file with `transform(old)`, unless it changed unseen."""
        return self._replace(argument, reason, transform, overwrite=True)

    def edit(self, argument: str, reason: str | None, transform: Rewrite) -> WriteResult:
        """Replace an existing file with `transform(old)`."""
        return self._replace(argument, reason, transform, overwrite=False)

    def delete(self, argument: str, reason: str | None) -> WriteResult:
        self._before_write()
        path = self._paths.resolve_for_writing(argument, follow=False)
        with (
            _explained("delete", self._paths, path),
            self._writer.lock(),
            self._open_old(path) as old,
        ):
            if old is None:
                raise _os_error(errno.ENOENT)
            written = self._write(path, reason, old, None)
        self.reads.forget(path)
        return WriteResult(written.change, old.metadata.status.st_nlink - 1)

    def _replace(
        self, argument: str, reason: str | None, transform: Rewrite, *, overwrite: bool
    ) -> WriteResult:
        self._before_write()
        path, verb = self._paths.resolve_for_writing(argument), "write" if overwrite else "edit"
        with _explained(verb, self._paths, path), self._writer.lock(), self._open_old(path) as old:
            if old is None and not overwrite:
                raise _os_error(errno.ENOENT)
            if old is None:
                self._refuse_twin(path)
            if old and stat.S_ISLNK(old.key.mode):
                # The path is resolved, so only a loop of links is left as a link.
                raise _os_error(errno.ELOOP)
            # A rename needs no right to the file itself, and would get around a read-only mode.
            if old and not os.access(self._paths.root / path, os.W_OK):
                raise ToolError(f"{path} is read-only; ask the user whether it may be changed")
            is_stale = old is not None and self.reads.is_stale(path, old)
            if is_stale and overwrite:
                raise ToolError(
                    f"{path} changed since it was read or written; read it again, then write it"
                )
            splice = transform(old.blob if old else MemoryBlob())
            change, key, digest = self._write(path, reason, old, splice)
            if key:
                self._written[path] = key
                # An edit does not show the model the rest of the file, so a stale read stays stale.
                if not is_stale:
                    self.reads.note_write(path, key, digest)
        return WriteResult(change, old.metadata.status.st_nlink - 1 if old else 0)

    def _refuse_twin(self, path: str) -> None:
        # Here and below, since `stella exec` does not need it.
        from stella.ledger.near_names import TwinCheck

        self._twins = self._twins or TwinCheck(self._paths)
        self._twins.refuse(path)

    @contextmanager
    def _open_old(self, path: str) -> Iterator[OpenFile | None]:
        with open_file(self._paths.root, path) as old:
            require_within_limit(path, old.key.size if old else 0)
            yield old

    def _write(
        self, path: str, reason: str | None, old: OpenFile | None, splice: Splice | None
    ) -> Written:
        if self._is_unrecorded(path, old):
            raise ToolError(f"a background command is changing {path}; stop it, or try again")
        text = old.blob if old else MemoryBlob()
        event: Crud = "D" if splice is None else "U" if old else "C"

        def describe(new: Blob) -> FileChange:
            require_within_limit(path, new.size)
            shared = (splice.start, text.size - splice.end) if splice else None
            texts = splice.texts if splice else None
            try:
                delta = text_delta(*texts) if texts else text_delta(text, new, shared)
                return FileChange(path, event, _reason(event, reason), *delta)
            except (LimitError, MemoryError) as error:
                ignored(error)
                return UncountedChange(path, event, _reason(event, reason), 0, 0)

        pieces = splice.applied(text) if splice else None
        is_own = old is not None and self._written.get(path) == old.key
        return self._writer.write(
            self._run_id, path, old, pieces, describe, self._emit, is_own=is_own
        )


def suggest_name(paths: PathPolicy, missing: str) -> str | None:
    """Advice that names the path which was most likely meant, if one is near."""
    from stella.ledger.near_names import nearest_path

    return nearest_path(paths, missing)


def _reason(event: Crud, given: str | None) -> str:
    return (given or "").strip() or f"file {VERBS[event]} (no reason given)"


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextmanager
def _explained(verb: str, paths: PathPolicy, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "nothing was changed")
        if error.errno == errno.ENOENT:
            advice = suggest_name(paths, path) or advice
        raise ToolError(f"cannot {verb} {path}: {error.strerror}; {advice}") from None
