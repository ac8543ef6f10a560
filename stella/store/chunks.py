"""Chunks: the pieces that saved contents are made of, each kept once, in pack files.

A pack is chunks laid end to end, and only the rows of `chunks` say where. Bytes are appended before
the transaction that names them commits, so a kill leaves at most an unnamed tail, which the next
append overwrites, or an unnamed file, which garbage collection removes. Whoever appends holds the
workspace's write lock. A chunk is checked against its digest whenever it is read.
"""

import errno
import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from blake3 import blake3

from stella.core import log
from stella.core.errors import StoreError
from stella.fs.files import lstat_at, open_regular
from stella.store.database import Database

FORMAT_2 = (
    # `name` is a file in the folder of packs, and `size` is how much of it is in use.
    "CREATE TABLE packs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, size INTEGER NOT NULL)",
    # `pack` is null for a chunk that was found damaged. With `stored_size` under `size`, it is
    # compressed with zstd. `lines` is the count for a file that is just this chunk, if it is known.
    # An id is never used twice, so a reader cannot be handed another chunk.
    """CREATE TABLE chunks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        digest TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        lines INTEGER,
        pack TEXT,
        start INTEGER NOT NULL,
        stored_size INTEGER NOT NULL
    )""",
)
Bytes: TypeAlias = bytes | memoryview
# Few enough files to keep open, and each quick to write again without its garbage.
MAX_PACK_BYTES = 128 << 20
MAX_CHUNK_BYTES = 256 << 10
_IOV_MAX = 1024
_COLUMNS = "id, digest, size, pack, start, stored_size"
_IN_LIST = "IN (SELECT value FROM json_each(?))"


class Chunk(NamedTuple):
    """A row of `chunks`."""

    id: int
    digest: str
    size: int
    pack: str | None
    start: int
    stored_size: int


class NewChunk(NamedTuple):
    """A chunk to be saved."""

    data: Bytes
    lines: int | None = None


def digest_of(data: Bytes) -> str:
    """BLAKE3, in hex, which is how the ledger names a content or a chunk."""
    return blake3(data).hexdigest()


def bytes_on_disk(store: Database) -> int:
    [(total,)] = store.query("SELECT total(size) FROM packs")
    return int(total)


def last_id(store: Database) -> int:
    [(last,)] = store.query("SELECT max(id) FROM chunks")
    return int(last or 0)


def pack_path(store: Database, name: str) -> str:
    # A store can arrive with a cloned repository, so its rows may not choose a path.
    if not re.fullmatch("[0-9a-f]{32,64}", name):
        raise StoreError(f"{store.path} is damaged (a bad pack); move it away to start a new one")
    return f"{store.pack_folder}/{name}"


def chunks_named(store: Database, digests: Iterable[str]) -> list[Chunk]:
    return list(map(Chunk._make, _select_named(store, _COLUMNS, digests)))


def _select_named(store: Database, columns: str, digests: Iterable[str]) -> list[Any]:
    # `IN` would build an index of the list first, which takes as long as the lookups.
    wanted = "(SELECT value FROM json_each(?))"
    sql = f"SELECT {columns} FROM {wanted} CROSS JOIN chunks ON digest = value"
    return store.query(sql, [json.dumps(sorted(set(digests)))])


def chunks_with_ids(store: Database, ids: Sequence[int]) -> list[Chunk]:
    """In that order, less any that have been collected."""
    sql = f"SELECT {_COLUMNS} FROM chunks WHERE id {_IN_LIST}"
    rows = {row[0]: Chunk._make(row) for row in store.query(sql, [json.dumps(list(ids))])}
    return [rows[each] for each in ids if each in rows]


def line_counts(store: Database, digests: Iterable[str]) -> dict[str, int]:
    """The lines in each of these contents, where that was noted when it was saved."""
    return {x: n for x, n in _select_named(store, "digest, lines", digests) if n is not None}


def present(store: Database, chunks: Collection[Chunk]) -> list[Chunk]:
    """Those that lie within a pack's file. Whether they are intact shows only when one is read."""
    files = {
        pack: lstat_at(None, pack_path(store, pack)) for pack in {x.pack for x in chunks} if pack
    }
    sizes: dict[str | None, int] = {pack: file.st_size for pack, file in files.items() if file}
    return [x for x in chunks if x.start + x.stored_size <= sizes.get(x.pack, -1)]


def missing(store: Database, wanted: Mapping[str, NewChunk]) -> dict[str, NewChunk]:
    saved = {chunk.digest for chunk in present(store, chunks_named(store, wanted))}
    return {digest: chunk for digest, chunk in wanted.items() if digest not in saved}


def save_chunks(store: Database, new: Mapping[str, NewChunk]) -> None:
    """Save chunks, by digest. One that was lost keeps its id, which mends all that uses it."""
    if new:
        with store.transaction():
            pack, start = append(store, [chunk.data for chunk in new.values()])
            add_rows(store, new.items(), pack, start)


def add_rows(store: Database, new: Iterable[tuple[str, NewChunk]], pack: str, start: int) -> None:
    """Name chunks that lie end to end in a pack."""
    rows = []
    for digest, (data, lines) in new:
        rows.append((digest, len(data), lines, pack, start))
        start += len(data)
    store.execute_many(
        """INSERT INTO chunks (digest, size, lines, pack, start, stored_size)
            VALUES (?1, ?2, ?3, ?4, ?5, ?2)
        ON CONFLICT (digest) DO UPDATE SET pack = ?4, start = ?5, stored_size = ?2""",
        rows,
    )


def append(store: Database, pieces: Sequence[Bytes], but: Collection[str] = ()) -> tuple[str, int]:
    """Write to the latest pack, or to a new one, inside a transaction. Gives the pack and place."""
    name, start = os.urandom(16).hex(), 0
    for latest, size in store.query("SELECT name, size FROM packs ORDER BY id DESC LIMIT 1"):
        file = lstat_at(None, pack_path(store, latest))
        # Appending to one that was cut short would make its lost chunks look present.
        if latest not in but and file and size <= file.st_size and size < MAX_PACK_BYTES:
            name, start = latest, size
    try:
        store.pack_folder.mkdir(mode=0o700, exist_ok=True)
        fd, _ = open_regular(pack_path(store, name), os.O_WRONLY | os.O_CREAT, follow=False)
        try:
            end = _write_at(fd, pieces, start)
        except OSError:
            os.ftruncate(fd, start)
            raise
        finally:
            os.close(fd)
    except OSError as error:
        raise store.cannot_write(error) from None
    store.query(
        "INSERT INTO packs (name, size) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET size = ?2",
        [name, end],
    )
    return name, start


def _write_at(fd: int, pieces: Sequence[Bytes], place: int) -> int:
    for first in range(0, len(pieces), _IOV_MAX):
        group = pieces[first : first + _IOV_MAX]
        end = place + sum(map(len, group))
        place += os.pwritev(fd, group, place)
        # A short write, which the next one usually explains with an error.
        while place < end:
            place += os.pwrite(fd, b"".join(group)[place - end :], place)
    return place


def sync_packs(store: Database) -> None:
    """Before another copy goes, so that a power cut costs no more than the latest writes."""
    for (name,) in store.query("SELECT name FROM packs"):
        with log.suppress(OSError), open(open_regular(pack_path(store, name))[0], "rb") as pack:
            os.fsync(pack.fileno())


def short_packs(store: Database) -> dict[str, int]:
    """The packs that are missing or cut short, with what is left of each."""
    short = {}
    for name, size in store.query("SELECT name, size FROM packs"):
        file = lstat_at(None, pack_path(store, name))
        if file is None or file.st_size < size:
            short[name] = file.st_size if file else -1
    return short


def read_chunks(store: Database, chunks: Iterable[Chunk]) -> Iterator[bytes]:
    """Each chunk's bytes, or an `OSError` if it is missing or damaged."""
    for chunk, stored in read_stored(store, chunks):
        data = stored if chunk.stored_size == chunk.size else _decompressed(stored, chunk.size)
        if digest_of(data) != chunk.digest:
            # So that the next file which holds it is saved, and not taken to be saved already.
            with log.suppress(StoreError):
                sql = "UPDATE chunks SET pack = NULL WHERE id = ? AND pack = ? AND start = ?"
                with store.transaction():
                    store.query(sql, [chunk.id, chunk.pack, chunk.start])
                    store.query("UPDATE collections SET has_damage = max(has_damage, changes())")
            raise damaged()
        yield data


def read_stored(store: Database, chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk, bytes]]:
    """Each chunk as its pack has it: unchecked, and perhaps compressed."""
    for pack, group in groupby(chunks, lambda chunk: chunk.pack):
        if pack is None:
            raise damaged()
        fd, _ = open_regular(pack_path(store, pack), follow=False)
        try:
            for chunk in group:
                yield chunk, os.pread(fd, min(chunk.stored_size, MAX_CHUNK_BYTES), chunk.start)
        finally:
            os.close(fd)


def damaged() -> OSError:
    return OSError(errno.EIO, "a chunk in .stella is missing or damaged")


def compressed(data: bytes) -> bytes:
    """Or the data itself, if that is no longer."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return min(data, zstd.compress(data), key=len)


def _decompressed(stored: bytes, size: int) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    with log.suppress(zstd.ZstdError):
        return zstd.ZstdDecompressor().decompress(stored, min(size, MAX_CHUNK_BYTES))
    return b""
