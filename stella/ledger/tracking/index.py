"""The tree index: what every watched path held at the last scan, much like git's index."""

import json
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from stella.fs.files import StatKey
from stella.fs.paths import folders_above
from stella.policy import FolderRules
from stella.store import Store, tree_index
from stella.store.collection import collection_count
from stella.store.transitions import FileState, next_tick
from stella.store.tree_index import FolderRow


class IndexEntry(NamedTuple):
    """A file or symlink as it was last read."""

    key: StatKey
    digest: str
    is_saved: bool
    # It was read so soon after a change that another change could have the same key.
    is_racy: bool

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.key.mode)

    @property
    def state(self) -> FileState:
        return FileState(self.key.mode, self.digest)


class IndexedFolder:
    """One folder's entries in the index, by name."""

    def __init__(self, row: FolderRow | None = None) -> None:
        # As it was loaded or last saved.
        self.row = row
        # The listing with its rules, or their digest. Set only while a match proves no change.
        self.fingerprint = row.fingerprint if row else None
        outline = json.loads(row.outline) if row else {"folders": {}, "unwatched": {}}
        # Each watched folder's mode, and for each unwatched name whether it is a folder.
        self.folders: dict[str, int] = outline["folders"]
        self.unwatched: dict[str, bool] = outline["unwatched"]
        # Of each watched folder, and of `.git` if that is one.
        self.inodes: dict[str, int] = outline.get("inodes", {})
        # It could not be listed, so what it holds is not known.
        self.is_unreadable: bool = outline.get("is_unreadable", False)
        self.rules: FolderRules | None = None

    @cached_property
    def files(self) -> dict[str, IndexEntry]:
        """Decoded on first use, which for an unchanged folder never comes."""
        saved = json.loads(self.row.files) if self.row else {}
        return {
            name: IndexEntry(StatKey(*key), digest, is_saved, not is_reliable)
            for name, (key, digest, is_saved, is_reliable) in saved.items()
        }

    def states(self) -> dict[str, FileState]:
        files = {name: entry.state for name, entry in self.files.items()}
        return files | {name: FileState(mode) for name, mode in self.folders.items()}

    def digests(self) -> list[str]:
        if "files" in vars(self) or not self.row:
            return [file.digest for file in self.files.values() if file.is_saved]
        return tree_index.digests_in(self.row.files)

    def update_row(self, path: str) -> None:
        names = "folders", "unwatched", "inodes", "is_unreadable"
        outline = json.dumps({name: getattr(self, name) for name in names})
        files = {name: (*entry[:3], not entry.is_racy) for name, entry in self.files.items()}
        encoded = json.dumps(files, separators=(",", ":")).encode()
        self.row = FolderRow(path, self.fingerprint, outline, encoded)


class TreeIndex:
    """One session's index, by folder. It starts from the stored one, or from a run's baseline."""

    def __init__(self, store: Store, salt: bytes, baseline_of: int | None = None) -> None:
        self._store = store
        # The settings. Each fingerprint includes them, so that it no longer matches if one changes.
        self.salt = salt
        # The store holds names as decoded from UTF-8. In another locale they would be other files.
        self.is_stored = sys.getfilesystemencoding() == "utf-8"
        with store.transaction():
            self._collections = collection_count(store)
            # While the store's `index_tick` is this, its rows are this index's.
            self._tick = None if baseline_of else tree_index.index_tick(store)
            rows = tree_index.load_folders(store, baseline_of) if self.is_stored else {}
        self.folders = {path: IndexedFolder(row) for path, row in rows.items()}
        self.cached_bytes = sum(len(row.files) for row in rows.values())
        self._unsaved: set[str] = set()

    def get(self, path: str) -> IndexEntry | None:
        parent, _, name = path.rpartition("/")
        return folder.files.get(name) if (folder := self.folders.get(parent)) else None

    def state_of(self, path: str) -> FileState | None:
        parent, _, name = path.rpartition("/")
        if (folder := self.folders.get(parent)) and name in folder.folders:
            return FileState(folder.folders[name])
        return entry.state if (entry := self.get(path)) else None

    def unwatched_part(self, path: str) -> str | None:
        """This path or a folder above it, if that exists and is not watched."""
        for each in (*folders_above(path), path):
            parent, _, name = each.rpartition("/")
            if (folder := self.folders.get(parent)) and name in folder.unwatched:
                return each
        return None

    def invalidate(self, path: str) -> None:
        """Note that a folder was changed or removed."""
        self._unsaved.add(path)
        if folder := self.folders.get(path):
            folder.fingerprint = None

    def forget(self) -> None:
        """So that the next scan reads every file, and saves again what the store has lost."""
        self.folders, self._tick = {}, None

    def is_current(self) -> bool:
        """False after another process's garbage collection, which may have removed our blobs."""
        return collection_count(self._store) == self._collections

    def note_own_collection(self) -> None:
        self._collections += 1

    @contextmanager
    def saving(self, run_id: int, settings: str) -> Iterator[int]:
        """Make this the run's baseline, in one transaction with the block, which gets the tick."""
        with self._store.transaction():
            tick = next_tick(self._store)
            tree_index.remove_baseline(self._store, run_id)
            yield tick
            if self.is_stored:
                self._write_rows(tick)
                tree_index.add_baseline(self._store, run_id, tick, settings)
        self._tick = tick
        self._unsaved.clear()

    def unstored_digests(self) -> Iterator[str]:
        """The blobs that only this index names. Iterate inside the collection's transaction."""
        if self._unsaved or tree_index.index_tick(self._store) != self._tick:
            for folder in self.folders.values():
                yield from folder.digests()

    def saved_bytes(self) -> int:
        entries = (entry for folder in self.folders.values() for entry in folder.files.values())
        return sum(entry.key.size for entry in entries if entry.is_saved)

    def _write_rows(self, tick: int) -> None:
        store, paths = self._store, self._unsaved
        for path in paths & self.folders.keys():
            self.folders[path].update_row(path)
        if tree_index.index_tick(store) != self._tick:
            stored = tree_index.load_folders(store)
            paths = {x for x in {*stored, *self.folders} if stored.get(x) != self._row(x)}
        if tree_index.has_baselines(store):
            tree_index.note_changes(store, [x for path in paths for x in self._differences(path)])
        tree_index.save_folders(store, {path: self._row(path) for path in paths}, tick)

    def _row(self, path: str) -> FolderRow | None:
        return folder.row if (folder := self.folders.get(path)) else None

    def _differences(self, path: str) -> set[str]:
        """The paths in a folder whose stored state is not this index's."""
        stored = IndexedFolder(tree_index.load_folder(self._store, path)).states()
        own = self.folders.get(path, IndexedFolder()).states()
        return {f"{path}/{name}".lstrip("/") for name, _ in stored.items() ^ own.items()}
