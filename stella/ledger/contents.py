"""Read the workspace's files: digest them, and save those that may be saved, as blobs."""

import os
import stat
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from stella.core import limits, log
from stella.core.errors import StellaError, StoreFull
from stella.fs import files
from stella.fs.blob import Blob, FileBlob, MemoryBlob
from stella.fs.files import LastFolder, Metadata, StatKey, open_parent
from stella.policy import credentials_in
from stella.store import Store, blobs, chunks, room, tree_index
from stella.store.blobs import Cause
from stella.store.chunks import NewChunk
from stella.store.transitions import FileState

# A file up to this size is read once and held, so every pass over it sees the same bytes.
MAX_HELD_BYTES = 8 << 20


class OpenFile:
    """A file with its content, or a symlink with its target."""

    def __init__(self, metadata: Metadata, blob: Blob) -> None:
        self.metadata, self.blob = metadata, blob
        self.key = StatKey.of(metadata.status)

    @cached_property
    def digest(self) -> str:
        return blobs.digest_pieces(self.blob.pieces())


@contextmanager
def open_file(root: Path, path: str) -> Iterator[OpenFile | None]:
    """Open what is at a workspace path, following no symlink. None if nothing is there."""
    with ExitStack() as stack:
        try:
            with open_parent(root, path) as (dir_fd, name):
                status = os.lstat(name, dir_fd=dir_fd)
                is_link = stat.S_ISLNK(status.st_mode)
                target = os.readlink(os.fsencode(name), dir_fd=dir_fd) if is_link else b""
            if is_link:
                opened = OpenFile(Metadata(status), MemoryBlob(target))
            else:
                file = stack.enter_context(files.open_beneath(root, path))
                metadata = Metadata.of(file.fileno())
                blob: Blob = FileBlob(file.fileno(), metadata.status.st_size)
                is_held = blob.size <= MAX_HELD_BYTES
                opened = OpenFile(metadata, MemoryBlob(blob.read()) if is_held else blob)
        except FileNotFoundError:
            opened = None
        yield opened


class SeenPaths:
    """The stat key that each path had when it was looked at, to tell later if any has changed."""

    def __init__(self, root: Path) -> None:
        self._root, self._started_ns = root, time.time_ns()
        self._keys: dict[str, StatKey | None] = {}

    def note(self, path: str, status: os.stat_result | None) -> None:
        self._keys.setdefault(path, status and StatKey.of(status))

    def are_unchanged(self) -> bool:
        with log.suppress(OSError), closing(LastFolder(self._root)) as folder:
            return all(
                key == ((status := folder.lstat(path)) and files.stat_fields(status))
                and not (key and key.is_racy(self._started_ns))
                for path, key in self._keys.items()
            )
        return False


class Contents:
    """Knows what each path holds, and decides what may be saved. To save, hold the write lock."""

    def __init__(self, root: Path, store: Store) -> None:
        self._root, self._store = root, store
        # A session's `max_saved_mb`. A larger file is not saved just in case its undo is redone.
        self.cap = limits.MAX_FILE_BYTES
        # By folder and name, a stat key that was not racy, and the digest of the file that had it.
        self._known: dict[str, dict[str, tuple[Sequence[int], str]]] = {}
        # Other paths that have held a credential, and whose next content is taken to be one too.
        self.renamed_credentials: set[str] = set()
        # Whether a path may not be read, which makes it a credential too.
        self.is_denied: Callable[[str], bool] = lambda _: False
        self._folder: LastFolder | None = None
        self._saved: Container[str] = ()
        self._seen: SeenPaths | None = None

    @contextmanager
    def surveying(self, digests: Iterable[str], seen: SeenPaths | None) -> Iterator[None]:
        """Look at many paths faster, while holding the lock and changing none of them."""
        with closing(LastFolder(self._root)) as folder:
            self._folder, self._saved = folder, blobs.small_sizes(self._store, digests)
            self._seen = seen
            try:
                yield
            finally:
                self._folder, self._saved, self._seen = None, (), None

    def is_saved(self, digest: str) -> bool:
        return digest in self._saved or blobs.has_blob(self._store, digest)

    def is_credential(self, path: str) -> bool:
        is_known = path in self.renamed_credentials or self._is_credentials_place(path)
        return is_known or self.is_denied(path)

    @cached_property
    def _is_credentials_place(self) -> Callable[[str], bool]:
        return credentials_in(str(self._root))

    def state_of(self, path: str, *, save: bool = False) -> FileState | None:
        """What is at a workspace path now."""
        status = self.lstat(path)
        if status is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return status and FileState(status.st_mode)
        key = StatKey.of(status)
        digest = self._known_digest(path, key) or self._digest(path, key)
        if save and digest and not self.is_saved(digest):
            with log.suppress(StoreFull):
                saved = self.save(path, key, self.why_not_keep(path, key, key.size))
                digest = saved[0] if saved else None
        return FileState(key.mode, digest) if digest else None

    def why_not_keep(self, path: str, key: StatKey, needed: int) -> Cause | None:
        """`why_not_save`, for a file that a restore is about to replace."""
        return self.why_not_save(path, key, needed) or ("cap" if key.size > self.cap else None)

    def why_not_save(self, path: str, key: StatKey, needed: int) -> Cause | None:
        """`needed` is the room that it may take on the disk."""
        if key.size > limits.MAX_FILE_BYTES:
            return "too_large"
        if self.is_credential(path):
            return "credential"
        return None if room.has_room(self._store, needed) else "no_room"

    def save(
        self, path: str, key: StatKey, refusal: Cause | None, set_aside: int = 0
    ) -> tuple[str, Cause | None] | None:
        """Digest a file and, unless refused, save it. Gives its digest, and why it has no blob.

        None if it has just gone. `set_aside` is how much of the disk something else will need.
        """

        def save_if_there_is_room(batch: Sequence[tuple[str, NewChunk]]) -> None:
            if new := chunks.missing(self._store, dict(batch)):
                room.require_room(self._store, sum(len(x.data) for x in new.values()), set_aside)
                chunks.save_chunks(self._store, new)

        if not refusal and key.size and (secrets := blobs.credential_digests(self._store)):
            # It may be a credential under a new name.
            refusal = "credential" if self._digest(path, key) in secrets else None
        if not refusal:
            try:
                with self._open(path, key) as content:
                    return blobs.save_blob(self._store, content, save_if_there_is_room), None
            except StoreFull:
                # That costs this file its undo, but its change must still be recorded.
                refusal = "no_room"
            except OSError as error:
                log.ignored(error)
                refusal = "unreadable"
        if (digest := self._digest(path, key)) is None:
            return None
        if blobs.has_blob(self._store, digest):
            return digest, None
        with log.suppress(StoreFull):
            blobs.note_unsaved(self._store, [digest], refusal)
        return digest, refusal

    def save_path(self, path: str) -> None:
        """Save what is at a path, if that is a file or a symlink."""
        if (status := self.lstat(path)) and not stat.S_ISDIR(status.st_mode):
            # Most of it is likely to be saved, and the room is checked as the rest is.
            self.save(path, key := StatKey.of(status), self.why_not_save(path, key, needed=0))

    def save_open(self, path: str, file: OpenFile) -> str:
        """Save a file that is to be replaced, and give its digest. A full disk is an error."""
        secrets = blobs.credential_digests(self._store)
        if secrets and file.key.size and file.digest in secrets:
            self.renamed_credentials.add(path)
        if self.is_credential(path):
            blobs.note_unsaved(self._store, [file.digest], "credential")
            return file.digest
        known = self._known_digest(path, file.key) if file.key.size > MAX_HELD_BYTES else None
        last_older = chunks.last_id(self._store)
        digest = known or blobs.save_blob(self._store, file.blob)
        # This is the last chance to replace a damaged chunk from the file.
        if blobs.is_intact(self._store, digest, last_older):
            return digest
        return blobs.save_blob(self._store, file.blob)

    @contextmanager
    def saved_or_on_disk(self, path: str, digest: str | None) -> Iterator[Blob | None]:
        """A content, from its blob or else from the file that still holds it."""
        with ExitStack() as stack:
            if (blob := self._store.open_blob(digest)) is None:
                with log.suppress(OSError):
                    file = stack.enter_context(open_file(self._root, path))
                    if file and file.key.size <= limits.MAX_FILE_BYTES and file.digest == digest:
                        blob = file.blob
            yield blob

    def lstat(self, path: str) -> os.stat_result | None:
        try:
            if self._folder is None:
                return files.lstat_beneath(self._root, path)
            status = self._folder.lstat(path)
            if self._seen:
                self._seen.note(path, status)
            return status
        except OSError as error:
            raise StellaError(f"cannot reach {path}: {error.strerror}; fix that first") from None

    def _known_digest(self, path: str, key: StatKey) -> str | None:
        folder, _, name = path.rpartition("/")
        if folder not in self._known:
            self._known[folder] = tree_index.known_digests(self._store, folder)
        known_key, digest = self._known[folder].get(name, ((), None))
        return digest if tuple(known_key) == key else None

    def _digest(self, path: str, key: StatKey) -> str | None:
        """None if the file has just gone."""
        if key.size > limits.MAX_FILE_BYTES:
            return blobs.unread_digest(key)
        is_racy = key.is_racy(time.time_ns())
        try:
            with self._open(path, key) as content:
                digest = blobs.digest_pieces(content.pieces())
        except FileNotFoundError:
            return None
        except OSError as error:
            log.ignored(error)
            return blobs.unread_digest(key)
        folder, _, name = path.rpartition("/")
        if not is_racy and folder in self._known:
            self._known[folder][name] = key, digest
        return digest

    @contextmanager
    def _open(self, path: str, key: StatKey) -> Iterator[Blob]:
        absolute = f"{self._root}/{path}"
        if stat.S_ISLNK(key.mode):
            yield MemoryBlob(os.readlink(os.fsencode(absolute)))
            return
        fd, status = files.open_regular(absolute, follow=False)
        try:
            # Only up to its present size, since a log can grow as fast as it is read.
            yield FileBlob(fd, min(status.st_size, limits.MAX_FILE_BYTES))
        finally:
            os.close(fd)
