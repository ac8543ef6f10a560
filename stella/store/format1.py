"""Read the saved contents of format 1, and convert them to chunks.

Format 1 named a content by its SHA-256, and kept it whole: in a row of `contents`, or past 128 KiB
in a file of that name. The conversion runs in the migration's one transaction and changes none of
those files, so a kill or a full disk leaves the old store as it was. Each file becomes a pack where
it lies, so only the small contents need room.
"""

import hashlib
import io
import os
import re
import stat
from collections.abc import Iterator, Sequence

from stella.core import limits, log
from stella.core.errors import StoreError, StoreFull
from stella.core.events import Emit, Notice
from stella.core.text import readable_size
from stella.fs.blob import Blob, FileBlob, MemoryBlob
from stella.fs.files import StatKey, lstat_beneath, open_beneath, open_regular
from stella.store import blobs, chunks
from stella.store.chunks import NewChunk
from stella.store.database import Database, load_path
from stella.store.locks import RunLock
from stella.store.runs import unfinished_runs

DROPPED = ("DROP TABLE contents", "DROP TABLE content_totals", "PRAGMA incremental_vacuum")
_MIN_NOTICED_BYTES = 256 << 20
_SHA256 = re.compile(r'(?<=")[0-9a-f]{64}(?=")')
_MAX_FILE_BYTES = 2 << 30
_BATCH_ROWS = 64


def open_content(store: Database, digest: str) -> Blob | None:
    """A content of a store that is still in format 1, if it is saved and intact."""
    for (data,) in store.query("SELECT data FROM contents WHERE digest = ?", [digest]):
        with log.suppress(OSError):
            if data is None:
                with _open_file(store, digest) as file:
                    data = file.readall()
            return MemoryBlob(data) if hashlib.sha256(data).hexdigest() == digest else None
    return None


def convert_contents(store: Database, emit: Emit) -> None:
    _require_no_live_run(store)
    [(size,)] = store.query("SELECT saved_bytes FROM content_totals")
    if size >= _MIN_NOTICED_BYTES:
        emit(Notice(f"upgrading the store's {readable_size(size)} of saved contents, once"))
    [(small,)] = store.query("SELECT total(size) FROM contents WHERE data NOTNULL")
    _remove_packs(store)
    try:
        # The rows first, so that nothing is appended to one of the files.
        names = {**dict(_convert_rows(store)), **dict(_adopt_files(store))}
        damaged = {digest for (digest,) in store.query("SELECT digest FROM contents")} - {*names}
        names |= dict(_find_in_tree(store, names))
        _rename(store, names)
        used = store.query("SELECT old_digest FROM transitions WHERE old_digest IS NOT NULL")
        unsaved = {digest for (digest,) in used if blobs.size_of(store, digest) is None}
        blobs.note_unsaved(store, unsaved, "unknown")
        blobs.note_unsaved(store, (names.get(each, each) for each in damaged), "damaged")
        chunks.sync_packs(store)
    except BaseException as error:
        _remove_packs(store)
        if isinstance(error, StoreFull):
            raise StoreFull(
                f"{store.path} is from an earlier release, and its upgrade needs about "
                f"{readable_size(int(2 * small))} free; free some space and try again"
            ) from None
        raise


def _require_no_live_run(store: Database) -> None:
    for run_id in unfinished_runs(store):
        if not (lock := RunLock(store, run_id)).acquire(wait=False):
            raise StoreError(
                f"{store.path} needs an upgrade, but an earlier release of Stella is using it for "
                f"run {run_id}; wait for that to end"
            )
        lock.release()


def _remove_packs(store: Database) -> None:
    """Those of an attempt that failed or was killed. Their names are shorter than a digest."""
    with log.suppress(OSError):
        for name in os.listdir(store.pack_folder):
            if re.fullmatch("[0-9a-f]{32}", name):
                (store.pack_folder / name).unlink()


def _convert_rows(store: Database) -> Iterator[tuple[str, str]]:
    sql = "SELECT id, digest, data FROM contents WHERE data NOTNULL AND id > ? ORDER BY id LIMIT ?"
    last = 0
    while rows := store.query(sql, [last, _BATCH_ROWS]):
        last, new = rows[-1][0], {}
        for _, old_name, data in rows:
            if hashlib.sha256(data).hexdigest() == old_name:
                new[name := chunks.digest_of(data)] = blobs.as_chunk(data)
                yield old_name, name
        chunks.save_chunks(store, new)


def _adopt_files(store: Database) -> Iterator[tuple[str, str]]:
    for (old_name,) in store.query("SELECT digest FROM contents WHERE data IS NULL ORDER BY id"):
        try:
            with _open_file(store, old_name) as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == old_name:
                    yield old_name, _adopt(store, old_name, _whole(file))
        except FileNotFoundError as error:
            log.ignored(error)
        except OSError as error:
            # It may well be intact, so the migration must not go on without it.
            raise store.cannot_write(error) from None


def _adopt(store: Database, pack: str, content: Blob) -> str:
    start = 0

    def name_chunks(batch: Sequence[tuple[str, NewChunk]]) -> None:
        nonlocal start
        new = chunks.missing(store, dict(batch))
        for digest, chunk in batch:
            if digest in new:
                chunks.add_rows(store, [(digest, chunk)], pack, start)
            start += len(chunk.data)

    store.insert("packs", {"name": pack, "size": content.size})
    return blobs.save_blob(store, content, name_chunks)


def _find_in_tree(store: Database, names: dict[str, str]) -> Iterator[tuple[str, str]]:
    """What a run left at a path need not have been saved, but its undo must recognise it."""
    written = store.query("SELECT DISTINCT path, new_digest FROM transitions")
    paths = {path for path, digest in written if digest and digest not in names}
    for path in paths.union(path for (path,) in store.query("SELECT path FROM pending_writes")):
        with log.suppress(OSError):
            yield from _both_names(store, load_path(path))


def _both_names(store: Database, path: str) -> Iterator[tuple[str, str]]:
    if (status := lstat_beneath(store.root, path)) is None:
        return
    key = StatKey.of(status)
    unread = hashlib.sha256(b"unread %d %d %d %d %d" % key).hexdigest()
    if stat.S_ISLNK(key.mode):
        target = os.readlink(os.fsencode(store.root / path))
        yield hashlib.sha256(target).hexdigest(), chunks.digest_of(target)
    elif key.size > limits.MAX_FILE_BYTES or not os.access(store.root / path, os.R_OK):
        yield unread, blobs.unread_digest(key)
    else:
        with open_beneath(store.root, path) as file:
            name = blobs.digest_pieces(_whole(file).pieces())
            is_read = key.size <= _MAX_FILE_BYTES
            yield hashlib.file_digest(file, "sha256").hexdigest() if is_read else unread, name


def _rename(store: Database, names: dict[str, str]) -> None:
    rows = store.query("SELECT old_digest, new_digest, id FROM transitions")
    store.execute_many(
        "UPDATE transitions SET old_digest = ?, new_digest = ? WHERE id = ?",
        ((names.get(old, old), names.get(new, new), row) for old, new, row in rows),
    )
    for table, column in ("pending_writes", "effect"), ("pending_restores", "steps"):
        for (text,) in store.query(f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL"):
            renamed = _SHA256.sub(lambda match: names.get(match[0], match[0]), text)
            store.query(f"UPDATE {table} SET {column} = ? WHERE {column} = ?", [renamed, text])


def _open_file(store: Database, digest: str) -> io.FileIO:
    return io.FileIO(open_regular(chunks.pack_path(store, digest), follow=False)[0])


def _whole(file: io.FileIO) -> Blob:
    return FileBlob(file.fileno(), os.fstat(file.fileno()).st_size)
