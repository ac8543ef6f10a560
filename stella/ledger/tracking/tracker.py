"""Find what each command changed, by scanning the watched tree before it and after it.

A scan compares the disk with the tree index and brings the index up to date. The scan before a
command (`refresh`) discards the differences, so an edit made between two commands is in no record.
The scan after it (`scan`) attributes them to the run. Six invariants keep that exact.

1. Only a digest or a mode says that a file changed. Everything else just selects the candidates to
   read: an inotify event, a folder fingerprint or stat key that differs, or an entry that is racy.
   So a false alarm costs a read, and never a false record.

2. Old content is saved before it can be lost. Once a command has overwritten a file it is too late,
   so `refresh` saves a blob for every entry, as far as there is room. An entry says whether it has
   one, and garbage collection keeps the blobs that the index names.

3. Unless `_why_full_scan` is set, every difference between the disk and the index is one of
   inotify's dirty paths (docs/ledger.md lists what the kernel does not report). inotify gets each
   folder before it is listed, so no change falls between the two. Reading events consumes them, so
   the flag is set before each read and cleared only when they have been applied: an interrupt at
   any point costs one full scan, and loses nothing. Every other doubt leads to a full scan too, and
   the debug log gives the reason.

4. The rules for what is watched are fixed for a run, so a command cannot hide its work by editing
   an ignore file. The watched set can only grow, when git begins to track a path.

5. Unknown is not the same as absent. If the index cannot say what a path held, because it was
   ignored or its folder was unreadable, a change to it gets a notice and no record. Recorded as a
   creation, it would be deleted by undo.

6. The index belongs to one session, so another process's scan never hides a change from this one.
   The store's copy is only a cache, which spares the next session from reading every file.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import nullcontext

from stella.core import log
from stella.core.errors import StoreError
from stella.core.events import Emit, Notice
from stella.core.limits import MAX_FILE_BYTES
from stella.core.text import counted
from stella.fs.files import StatKey
from stella.ledger.tracking.index import IndexEntry, TreeIndex
from stella.ledger.tracking.inotify import DirtyPaths, Inotify
from stella.ledger.tracking.moves import MoveDetector
from stella.ledger.tracking.scan import Scan
from stella.ledger.writer import Writer
from stella.policy import PathPolicy, WatchRules
from stella.store import blobs
from stella.store.records import Transition, add_outside_work, load_transition

_INTERRUPTED = "the last scan was interrupted"
_MAX_PATHS_SHOWN = 20
# About 7,000 files. Below that, a lone command's second scan costs less than adding watches and
# waiting for the kernel to remove them.
_LARGE_INDEX_BYTES = 1 << 20
# Small files are saved this many to a transaction: few commits, and no long wait for others.
_BATCH_FILES = 500
_PROGRESS_EVERY_S = 2.0


class Tracker:
    """One session's view of the watched tree. It does no work until the first command."""

    def __init__(
        self, paths: PathPolicy, writer: Writer, cap: int, emit: Emit, has_one_command: bool
    ) -> None:
        self._paths, self._emit = paths, emit
        self._writer, self._store = writer, writer.store
        self._cap, self._has_one_command = cap, has_one_command
        self._salt = repr((paths.watch.globs, cap)).encode()
        self._inotify = Inotify()
        self.index: TreeIndex | None = None
        self._rules: WatchRules | None = None
        self._moves: MoveDetector | None = None
        self._run_id = self._command_started_ns = 0
        self._why_full_scan: str | None = "this is the session's first command"

    def refresh(self, run_id: int) -> None:
        """Before a command: bring the index up to date, and attribute nothing."""
        if run_id != self._run_id:
            dirty = self._reload_rules(self._take_dirty_paths())
            self._run_id, self._moves = run_id, None
            self._update_index(dirty, after_command=False)
        elif not self.is_clean():
            self._update_index(self._take_dirty_paths(), after_command=False)
        self._moves = self._moves or MoveDetector(self._store.private)
        self._command_started_ns = time.time_ns()

    def is_clean(self) -> bool:
        """True if inotify has no events and git's index is unchanged. Safe to interrupt."""
        if self._why_full_scan or not self._rules:
            return False
        self._why_full_scan = _INTERRUPTED
        is_dirty = self._inotify.has_events() or self._rules.check_git_indexes()
        self._why_full_scan = None
        return not is_dirty

    def scan(self) -> list[Transition]:
        """After a command: what changed since `refresh`. New blobs are saved even past the cap."""
        assert self._moves is not None
        scan = self._update_index(self._take_dirty_paths(), after_command=True)
        self._moves.note_removed(scan.removed_inodes)
        changed = {transition.path for transition in scan.transitions}
        for path, inode in scan.new_inodes.items():
            if path in changed and self._moves.is_moved_in(f"{self._paths.root}/{path}", inode):
                add_outside_work(self._store, self._run_id, path, "moved_in")
        # Stable, so where a file replaces a folder, the folder's removal still comes first.
        return sorted(scan.transitions, key=lambda transition: transition.path)

    def drop_index(self, why: str) -> None:
        """Start again from the store's cache."""
        self.index, self._why_full_scan = None, why

    def close(self) -> None:
        self._inotify.close()
        if self.index:
            with log.suppress(StoreError):
                self.index.save()

    def _take_dirty_paths(self) -> DirtyPaths | None:
        """The paths that a scan must visit, or None for all."""
        why, self._why_full_scan = self._why_full_scan, _INTERRUPTED
        dirty, why_lost = self._inotify.drain()
        if why or why_lost:
            log.debug("full scan: %s", why or why_lost)
            return None
        return dirty

    def _reload_rules(self, dirty: DirtyPaths | None) -> DirtyPaths | None:
        """At a run's start, drop the rules and the index if stale. Returns what to scan."""
        if self.index and not self.index.is_current():
            log.debug("full scan: another process collected garbage")
            self.index = None
        if self.index and self._rules and dirty is not None:
            for path in dirty:
                self._rules.note_change(path.rpartition("/")[2])
            if not self._rules.is_stale():
                return dirty
            log.debug("full scan: the ignore rules may have changed")
        self._rules = None
        for folder in self.index.folders.values() if self.index else ():
            folder.rules = None
        return None

    def _update_index(self, dirty: DirtyPaths | None, *, after_command: bool) -> Scan:
        is_first, are_rules_new = self.index is None, self._rules is None
        self.index = index = self.index or TreeIndex(self._store, self._salt)
        self._rules = rules = self._rules or self._paths.watch_rules(self._original_content)
        if is_first and (not self._has_one_command or index.cached_bytes > _LARGE_INDEX_BYTES):
            self._inotify.start()
        scan = Scan(index, rules, self._inotify, after_command)
        git_index_changed, rules.git_index_changed = rules.check_git_indexes(), False
        if dirty is None:
            scan.visit_all()
            # Where events were lost, a change to an ignore file may have been among them.
            rules.may_be_stale |= not are_rules_new
        else:
            scan.visit(dirty | scan.newly_watched() if git_index_changed else dirty)
        if scan.candidates:
            with self._writer.lock():
                entries = self._read_candidates(index, scan)
            self._apply(scan, entries)
        scan.finish()
        self._why_full_scan = None
        if is_first:
            index.save()
        self._report_unrecorded(scan)
        return scan

    def _read_candidates(self, index: TreeIndex, scan: Scan) -> dict[str, IndexEntry | None]:
        """Read every candidate, and save as many as there is room for."""
        room = math.inf if scan.after_command else self._room(index, scan)
        entries: dict[str, IndexEntry | None] = {}
        done_bytes, notice_due = 0, time.monotonic() + _PROGRESS_EVERY_S / 2
        for batch in _batches(scan):
            with self._store.transaction() if len(batch) > 1 else nullcontext():
                for path in batch:
                    key = scan.candidates[path].key
                    entries[path] = entry = self._read(path, key, index.get(path), key.size <= room)
                    room -= key.size if entry and entry.is_saved else 0
                    done_bytes += key.size if key.size <= MAX_FILE_BYTES else 0
                    if time.monotonic() >= notice_due and len(entries) < len(scan.candidates):
                        notice_due = time.monotonic() + _PROGRESS_EVERY_S
                        self._report_progress(len(entries), len(scan.candidates), done_bytes)
        return entries

    def _report_progress(self, files: int, total: int, size: int) -> None:
        done = f"{files:,} of {counted(total, 'file')}, {size >> 20:,} MiB"
        self._emit(Notice(f"saving contents for the ledger: {done} (--no-track skips this)"))

    def _read(
        self, path: str, key: StatKey, old: IndexEntry | None, save: bool
    ) -> IndexEntry | None:
        if old and old.key == key and not (old.is_racy or save):
            return old
        is_racy, absolute = key.is_racy(time.time_ns()), f"{self._paths.root}/{path}"
        # The same size is often the same bytes.
        is_same_size = old is not None and old.key.size == key.size
        hashed = blobs.hash_file(
            self._store, absolute, key, save=save, is_likely_saved=is_same_size
        )
        return IndexEntry(key, *hashed, is_racy) if hashed else None

    def _room(self, index: TreeIndex, scan: Scan) -> int:
        """The bytes that may be saved. Old runs' blobs can make way later, but not the index's."""
        room = self._cap - blobs.totals(self._store).saved_bytes
        if sum(candidate.key.size for candidate in scan.candidates.values()) > room:
            replaced = filter(None, map(index.get, scan.candidates))
            room = self._cap - index.saved_bytes() + sum(e.key.size for e in replaced if e.is_saved)
        disk = os.statvfs(self._store.private)
        # At most half of what is free, so that saving never fills the disk.
        return min(room, disk.f_bavail * disk.f_frsize // 2)

    def _apply(self, scan: Scan, entries: dict[str, IndexEntry | None]) -> None:
        unsaved = 0
        for path, now in entries.items():
            before, candidate = scan.apply(path, now), scan.candidates[path]
            if not scan.after_command:
                if now and not now.is_saved:
                    unsaved += before is None or before.digest != now.digest
            elif not candidate.is_prior_known:
                if candidate.key.is_racy(self._command_started_ns):
                    scan.unrecorded[path] = "it was not watched before this command"
            elif (old := before.state if before else None) != (new := now.state if now else None):
                scan.transitions.append(Transition(path, old, new))
        if unsaved:
            why = "unreadable, over 2 GiB, past [ledger] max_saved_mb, or no room on the disk"
            what = f"{counted(unsaved, 'file')} could not be saved ({why})"
            self._emit(Notice(f"{what}; a change to one cannot be counted or undone"))

    def _report_unrecorded(self, scan: Scan) -> None:
        for path, key in scan.special_files.items():
            if scan.after_command and key.is_racy(self._command_started_ns):
                scan.unrecorded[path] = "it is a FIFO, socket or device"
        for path, why in list(scan.unrecorded.items())[:_MAX_PATHS_SHOWN]:
            self._emit(Notice(f"changes to {path or '.'} are not in the ledger: {why}"))
        if (more := len(scan.unrecorded) - _MAX_PATHS_SHOWN) > 0:
            self._emit(Notice(f"changes to {counted(more, 'more path')} are not in the ledger"))

    def _original_content(self, path: str) -> bytes | None:
        """What a file held when the run began, or None if the run has not changed it."""
        if (change := load_transition(self._store, self._run_id, path)) is None:
            return None
        digest = change.old and change.old.digest
        return (blobs.load_blob(self._store, digest) if digest else None) or b""


def _batches(scan: Scan) -> Iterator[list[str]]:
    """The candidates, with the largest last, so that they are the ones that find no room."""
    sizes = {path: candidate.key.size for path, candidate in scan.candidates.items()}
    small = [path for path, size in sizes.items() if size <= blobs.INLINE_BYTES]
    for start in range(0, len(small), _BATCH_FILES):
        yield small[start : start + _BATCH_FILES]
    for path in sorted(sizes.keys() - set(small), key=sizes.__getitem__):
        yield [path]
