"""What the watched tree held when it was last looked at.

Each session has a picture of its own, so another process's look never hides a change from it. The
store's copy only spares the next session from reading every file again.
"""

import json
from collections.abc import Iterator
from functools import cached_property

from stella.fs.statkey import StatKey
from stella.ledger.capture import Capture
from stella.policy import FolderRules
from stella.store import Store, pictures
from stella.store.pictures import FolderRow


class Folder:
    def __init__(self, row: FolderRow | None = None) -> None:
        # Of the listing and the rules, while the same again would prove that nothing changed.
        self.fingerprint = row.fingerprint if row else None
        outline = json.loads(row.outline) if row else {"folders": {}, "unwatched": {}}
        # Each watched folder's mode, and for each unwatched name whether it is a folder.
        self.folders: dict[str, int] = outline["folders"]
        self.unwatched: dict[str, bool] = outline["unwatched"]
        self.stored_files = row.files if row else b"{}"
        self.scope: FolderRules | None = None
        # It could not be listed, so what it holds is not known.
        self.is_unreadable = False

    @cached_property
    def files(self) -> dict[str, Capture]:
        """Decoded on first use: most folders are unchanged, and are never looked into."""
        return {
            name: Capture(StatKey(*stamp), *rest)
            for name, (stamp, *rest) in json.loads(self.stored_files).items()
        }

    def digests(self) -> list[str]:
        if "files" in vars(self):
            return [file.digest for file in self.files.values()]
        return pictures.digests_in(self.stored_files)

    def row(self, path: str) -> FolderRow:
        outline = json.dumps({"folders": self.folders, "unwatched": self.unwatched})
        self.stored_files = json.dumps(self.files, separators=(",", ":")).encode()
        return FolderRow(path, self.fingerprint, outline, self.stored_files)


class Picture:
    def __init__(self, store: Store) -> None:
        self._store = store
        with store.transaction():
            self._sweeps = pictures.totals(store).sweeps
            rows = pictures.load_folders(store)
        self.folders = {row.path: Folder(row) for row in rows}
        self.stored_bytes = sum(len(row.files) for row in rows)
        self._unstored: set[str] = set()

    def note_change(self, path: str) -> None:
        """This folder was changed or removed."""
        self._unstored.add(path)
        if folder := self.folders.get(path):
            folder.fingerprint = None

    def is_current(self) -> bool:
        """Not after another process's sweep, which kept only the contents that it knew of."""
        return pictures.totals(self._store).sweeps == self._sweeps

    def count_own_sweep(self) -> None:
        self._sweeps += 1

    def store(self) -> None:
        if not self._unstored:
            return
        with self._store.transaction():
            if self.is_current():
                kept = self._unstored & self.folders.keys()
                rows = [self.folders[path].row(path) for path in kept]
                pictures.save_folders(self._store, rows, removed=self._unstored - kept)
        self._unstored.clear()

    def digests_beyond_store(self) -> Iterator[str]:
        """Of the folders that the store's copy does not have as they are here."""
        self.store()
        rows = pictures.load_folders(self._store) if self.is_current() else ()
        stored = {row.path: row.files for row in rows}
        for path, folder in self.folders.items():
            if stored.get(path) != folder.stored_files:
                yield from folder.digests()

    def captures(self) -> Iterator[Capture]:
        for folder in self.folders.values():
            yield from folder.files.values()
