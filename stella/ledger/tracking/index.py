"""The tree index: what every watched path held at the last scan, much like git's index."""

import json
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from stella.fs.files import StatKey
from stella.policy import FolderRules
from stella.store import Store, blobs, tree_index
from stella.store.records import FileState
from stella.store.tree_index import FolderRow


class IndexEntry(NamedTuple):
    """A file or symlink as it was last read."""

    key: StatKey
    digest: str
    is_saved: bool
    # It was read so soon after a change that another change could have the same key.
    is_racy: bool

    @property
    def state(self) -> FileState:
        return FileState(self.key.mode, self.digest)


class IndexedFolder:
    """One folder's entries in the index, by name."""

    def __init__(self, row: FolderRow | None = None) -> None:
        # The listing with its rules, or their digest. Set only while a match proves no change.
        self.fingerprint = row.fingerprint if row else None
        outline = json.loads(row.outline) if row else {"folders": {}, "unwatched": {}}
        # Each watched folder's mode, and for each unwatched name whether it is a folder.
        self.folders: dict[str, int] = outline["folders"]
        self.unwatched: dict[str, bool] = outline["unwatched"]
        self.files_json = row.files if row else b"{}"
        self.rules: FolderRules | None = None
        # It could not be listed, so what it holds is not known.
        self.is_unreadable = False

    @cached_property
    def files(self) -> dict[str, IndexEntry]:
        """Decoded on first use, which for an unchanged folder never comes."""
        return {
            name: IndexEntry(StatKey(*key), digest, is_saved, not is_reliable)
            for name, (key, digest, is_saved, is_reliable) in json.loads(self.files_json).items()
        }

    def digests(self) -> list[str]:
        if "files" in vars(self):
            return [file.digest for file in self.files.values()]
        return tree_index.digests_in(self.files_json)

    def to_row(self, path: str) -> FolderRow:
        outline = json.dumps({"folders": self.folders, "unwatched": self.unwatched})
        files = {name: (*entry[:3], not entry.is_racy) for name, entry in self.files.items()}
        self.files_json = json.dumps(files, separators=(",", ":")).encode()
        return FolderRow(path, self.fingerprint, outline, self.files_json)


class TreeIndex:
    """One session's index, by folder. It starts from the store's cache, and saves back to it."""

    def __init__(self, store: Store, salt: bytes) -> None:
        self._store = store
        # The settings. Each fingerprint includes them, so that it no longer matches if one changes.
        self.salt = salt
        # The cache holds names as decoded from UTF-8. In another locale they would be other files.
        self._uses_cache = sys.getfilesystemencoding() == "utf-8"
        with store.transaction():
            self._collections = blobs.totals(store).collections
            rows = tree_index.load_folders(store) if self._uses_cache else []
        self.folders = {row.path: IndexedFolder(row) for row in rows}
        self.cached_bytes = sum(len(row.files) for row in rows)
        self._unsaved: set[str] = set()

    def get(self, path: str) -> IndexEntry | None:
        parent, _, name = path.rpartition("/")
        return self.folders[parent].files.get(name)

    def invalidate(self, path: str) -> None:
        """Note that a folder was changed or removed."""
        self._unsaved.add(path)
        if folder := self.folders.get(path):
            folder.fingerprint = None

    def is_current(self) -> bool:
        """False after another process's garbage collection, which may have removed our blobs."""
        return blobs.totals(self._store).collections == self._collections

    def note_own_collection(self) -> None:
        self._collections += 1

    def save(self) -> None:
        if self._unsaved and self._uses_cache:
            with self._store.transaction():
                if self.is_current():
                    kept = self._unsaved & self.folders.keys()
                    rows = [self.folders[path].to_row(path) for path in kept]
                    tree_index.save_folders(self._store, rows, removed=self._unsaved - kept)
        self._unsaved.clear()

    def uncached_digests(self) -> Iterator[str]:
        """The blobs that only this index names. Iterate inside the collection's transaction."""
        self.save()
        is_cached = self._uses_cache and self.is_current()
        rows = tree_index.load_folders(self._store) if is_cached else []
        cached = {row.path: row.files for row in rows}
        for path, folder in self.folders.items():
            if cached.get(path) != folder.files_json:
                yield from folder.digests()

    def saved_bytes(self) -> int:
        entries = (entry for folder in self.folders.values() for entry in folder.files.values())
        return sum(entry.key.size for entry in entries if entry.is_saved)
