"""Garbage collection: drop the contents that nothing needs, and give their room back.

The copy of the present tree is always kept. History is whatever else the runs need, and with the
garbage in the packs it stays within the cap. A collection first deletes rows, in one transaction.
It then moves chunks out of the packs that hold too much garbage, and removes a pack only once no
row names it, so a kill at any point loses nothing. The caller holds the workspace's write lock.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from stella.core import log
from stella.core.errors import StoreFull
from stella.fs.files import lstat_at, open_regular
from stella.store import blobs, chunks, room
from stella.store.chunks import Chunk
from stella.store.database import Database
from stella.store.runs import unfinished_runs
from stella.store.tree_index import indexed_digests
from stella.store.undos import digests_by_run, undo_state

FORMAT_2 = (
    # One row: how many there have been, the bytes in packs after the last, and history's share.
    # `has_damage` says that the index may name a lost chunk.
    """CREATE TABLE collections (
        count INTEGER NOT NULL,
        kept_bytes INTEGER NOT NULL,
        history_bytes INTEGER NOT NULL,
        has_damage INTEGER NOT NULL
    )""",
    "INSERT INTO collections VALUES (0, 0, 0, 0)",
)
# A collection visits every chunk, so it waits until the packs have grown by a fraction of what is
# kept. For the same reason it leaves that fraction of the cap free.
_MIN_GROWTH_BYTES = 16 << 20
_GROWTH_DIVISOR = 8
_BATCH_CHUNKS = 16
# For a collection that drops only garbage.
NO_CAP = 1 << 62


class Sweep(NamedTuple):
    """What is left after the rows that nothing needs are deleted."""

    # The runs that could be undone before, and no longer can.
    lost_runs: list[int]
    tree_chunks: set[int]
    tree_bytes: int
    history_bytes: int


def collection_count(store: Database) -> int:
    [(count,)] = store.query("SELECT count FROM collections")
    return int(count)


def store_bytes(store: Database) -> int:
    """The size of the database and the packs."""
    sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return int(store.query(sql)[0][0]) + chunks.bytes_on_disk(store)


def is_collection_due(store: Database, cap: int) -> bool:
    [(kept, history)] = store.query("SELECT kept_bytes, history_bytes FROM collections")
    growth = chunks.bytes_on_disk(store) - kept
    return bool(growth > min(cap - history, max(_MIN_GROWTH_BYTES, kept // _GROWTH_DIVISOR)))


def find_damage(store: Database) -> bool:
    """Mark the chunks of missing or short packs as lost. True if the tree must be saved again."""
    if short := chunks.short_packs(store):
        with store.transaction():
            sql = "UPDATE chunks SET pack = NULL WHERE pack = ? AND start + stored_size > ?"
            store.execute_many(sql, short.items())
            store.query("UPDATE collections SET has_damage = 1")
        _trim_packs(store)
    return bool(store.query("SELECT 1 FROM collections WHERE has_damage"))


def note_mended(store: Database) -> None:
    """The tree has been saved again since `find_damage`."""
    store.query("UPDATE collections SET has_damage = 0")


def note_first_pass(store: Database) -> None:
    """All that an empty store's first scan saves is the present tree, so none of it is garbage."""
    store.query("UPDATE collections SET kept_bytes = ?", [chunks.bytes_on_disk(store)])


def sweep(
    store: Database, cap: int, run_id: int | None, pinned: Iterable[str], keep: int | None = None
) -> Sweep | None:
    """Drop what nothing needs, then the oldest runs' contents until the rest fit in `cap`.

    `keep` is the most runs to keep. It does nothing, and gives None, if any run but `run_id` is
    unfinished, since that may need a blob which no row names yet.
    """
    with store.transaction():
        if set(unfinished_runs(store)) - {run_id}:
            return None
        marks = _Marks(store)
        marks.add(named := {*pinned, *indexed_digests(store)})
        tree_chunks, tree_bytes = set(marks.chunks), marks.bytes
        left = _history_cap(cap, tree_bytes) - cap // _GROWTH_DIVISOR
        at_risk = []
        for age, (run, digests) in enumerate(digests_by_run(store)):
            named |= digests
            left -= (needed := marks.cost(digests))
            is_too_old = keep is not None and age >= keep
            if not needed or not (is_too_old or (age and left < 0)):
                marks.add(digests)
            else:
                cause: blobs.Cause = "collected" if is_too_old else "dropped"
                blobs.note_unsaved(store, marks.saved_of(digests) - marks.digests, cause)
                if undo_state(store, run) in ("available", "partial"):
                    at_risk.append(run)
        marks.delete_the_rest()
        unsaved = store.query("SELECT digest FROM unsaved_contents")
        stale = [row for row in unsaved if row[0] not in named]
        store.execute_many("DELETE FROM unsaved_contents WHERE digest = ?", stale)
        store.query("UPDATE collections SET count = count + 1")
        lost = [run for run in sorted(at_risk) if undo_state(store, run) == "lost"]
        return Sweep(lost, tree_chunks, tree_bytes, marks.bytes - tree_bytes)


def compact(store: Database, cap: int, swept: Sweep, *, thorough: bool = False) -> bool:
    """Give back the room of enough garbage, or if `thorough` of all, and compress history.

    False if the disk had no room to finish. What has been done by then stands.
    """
    tree_bytes, history_bytes = swept.tree_bytes, swept.history_bytes
    slack = (_history_cap(cap, tree_bytes) - history_bytes) // 2
    allowed = 0 if thorough else min(slack, (tree_bytes + history_bytes) // _GROWTH_DIVISOR)
    _trim_packs(store)
    if thorough:
        with log.suppress(StoreFull):
            _compress(store, swept.tree_chunks)
        _free_moved(store)
    is_done = False
    with log.suppress(StoreFull):
        wasteful = _wasteful_packs(store, allowed)
        for pack in wasteful:
            _empty_pack(store, pack, wasteful)
        is_done = True
    kept = chunks.bytes_on_disk(store)
    history = kept - min(tree_bytes, cap)
    store.query("UPDATE collections SET kept_bytes = ?, history_bytes = ?", [kept, history])
    store.query("PRAGMA incremental_vacuum")
    return is_done


def _history_cap(cap: int, tree_bytes: int) -> int:
    """What commands write is saved even past the tree's cap, and history then makes way."""
    return cap - max(0, tree_bytes - cap)


class _Marks:
    """The contents that are kept so far, and their chunks."""

    def __init__(self, store: Database) -> None:
        self._store = store
        rows = store.query("SELECT digest, id, stored_size FROM chunks")
        self._single: dict[str, int] = {digest: chunk for digest, chunk, _ in rows}
        self._sizes: dict[int, int] = {chunk: size for _, chunk, size in rows}
        self._listed: dict[str, str] = dict(store.query("SELECT digest, chunks FROM blobs"))
        self.digests: set[str] = set()
        self.chunks: set[int] = set()
        self.bytes = 0

    def saved_of(self, digests: set[str]) -> set[str]:
        return {each for each in digests if each in self._single or each in self._listed}

    def cost(self, digests: set[str]) -> int:
        return self._size_of(self._unmarked(digests))

    def add(self, digests: set[str]) -> None:
        self.bytes += self._size_of(new := self._unmarked(digests))
        self.chunks |= new
        self.digests |= digests

    def delete_the_rest(self) -> None:
        listed, single = self._listed.keys() - self.digests, self._sizes.keys() - self.chunks
        self._store.execute_many("DELETE FROM blobs WHERE digest = ?", zip(listed))
        self._store.execute_many("DELETE FROM chunks WHERE id = ?", zip(sorted(single)))

    def _unmarked(self, digests: set[str]) -> set[int]:
        new = digests - self.digests
        ids = {self._single[each] for each in new if each in self._single}
        for each in new & self._listed.keys():
            ids.update(blobs.chunk_ids(self._listed[each]))
        return ids - self.chunks

    def _size_of(self, ids: Iterable[int]) -> int:
        return sum(self._sizes.get(each, 0) for each in ids)


def _trim_packs(store: Database) -> None:
    """Cut each pack after its last chunk, and remove those that have none."""
    with store.transaction():
        ends = dict(store.query("SELECT pack, max(start + stored_size) FROM chunks GROUP BY pack"))
        store.query("DELETE FROM packs WHERE name NOT IN (SELECT coalesce(pack, '') FROM chunks)")
        store.execute_many("UPDATE packs SET size = ?2 WHERE name = ?1", ends.items())
    with log.suppress(FileNotFoundError):
        for name in os.listdir(store.pack_folder):
            path = store.pack_folder / name
            with log.suppress(OSError):
                # Also before it is removed, since an idle session may have it open.
                if (file := lstat_at(None, path)) and file.st_size > ends.get(name, 0):
                    with open(open_regular(path, os.O_WRONLY, follow=False)[0], "wb") as pack:
                        pack.truncate(ends.get(name, 0))
                if name not in ends:
                    path.unlink()


def _wasteful_packs(store: Database, allowed: int) -> list[str]:
    """The packs to empty so that at most `allowed` bytes of garbage are left, the worst first."""
    rows = store.query(
        """SELECT name, size - used AS garbage FROM packs
        JOIN (SELECT pack, sum(stored_size) AS used FROM chunks GROUP BY pack) ON pack = name
        WHERE garbage > 0 ORDER BY 1.0 * used / size"""
    )
    excess, wasteful = sum(garbage for _, garbage in rows) - allowed, []
    for name, garbage in rows:
        if excess > 0:
            wasteful.append(name)
            excess -= garbage
    return wasteful


def _empty_pack(store: Database, pack: str, but: Collection[str]) -> None:
    """From its end, so that on a full disk the pack can shrink to make room for the rest."""
    rows = store.query("SELECT id FROM chunks WHERE pack = ? ORDER BY start DESC", [pack])
    for batch in _batches(store, [chunk for (chunk,) in rows]):
        if not room.has_room_to_move(store, sum(chunk.stored_size for chunk in batch)):
            _free_moved(store)
        with log.suppress(OSError):
            _move(store, list(chunks.read_stored(store, reversed(batch))), but)
    _free_moved(store)


def _compress(store: Database, tree_chunks: set[int]) -> None:
    """Only history, so that counting or undoing the next change decompresses nothing."""
    rows = store.query("SELECT id FROM chunks WHERE stored_size = size ORDER BY pack, start")
    in_use = [name for (name,) in store.query("SELECT name FROM packs")]
    for batch in _batches(store, [chunk for (chunk,) in rows if chunk not in tree_chunks]):
        room.require_room(store, sum(chunk.size for chunk in batch))
        with log.suppress(OSError):
            both = zip(batch, map(chunks.compressed, chunks.read_chunks(store, batch)), strict=True)
            _move(store, [(chunk, data) for chunk, data in both if len(data) < chunk.size], in_use)


def _batches(store: Database, ids: Sequence[int]) -> Iterator[list[Chunk]]:
    for first in range(0, len(ids), _BATCH_CHUNKS):
        batch = chunks.chunks_with_ids(store, ids[first : first + _BATCH_CHUNKS])
        yield chunks.present(store, batch)


def _move(store: Database, moved: Sequence[tuple[Chunk, bytes]], but: Collection[str]) -> None:
    if not moved:
        return
    with store.transaction():
        pack, start = chunks.append(store, [data for _, data in moved], but)
        for chunk, data in moved:
            sql = "UPDATE chunks SET pack = ?, start = ?, stored_size = ? WHERE id = ?"
            store.query(sql, [pack, start, len(data), chunk.id])
            start += len(data)


def _free_moved(store: Database) -> None:
    """Give back the old places of moved chunks, once the new ones would survive a power cut."""
    chunks.sync_packs(store)
    store.query("PRAGMA wal_checkpoint")
    _trim_packs(store)
