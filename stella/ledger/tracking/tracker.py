"""Find what each command changed, by scanning the watched tree before it and after it.

A scan compares the disk with the tree index and brings the index up to date. The scan before a
command (`refresh`) discards the differences, so an edit made between two commands is in no record.
The scan after it (`scan`) attributes them to the run. Seven invariants keep that exact.

1. Only a digest or a mode says that a file changed. Everything else just selects the candidates to
   read: an inotify event, a folder fingerprint or stat key that differs, or an entry that is racy.
   So a false alarm costs a read, and never a false record.

2. Old content is saved before it can be lost. Once a command has overwritten a file it is too late,
   so `refresh` saves a blob for every entry, as far as there is room. An entry says whether it has
   one, and garbage collection keeps the blobs that the index names.

3. Unless `_why_full_scan` is set, every difference between the disk and the index is one of
   inotify's dirty paths (docs/ledger.md lists what the kernel does not report). inotify gets each
   folder before it is listed, so no change falls between the two. Reading events consumes them, so
   the flag is set before each read and cleared only when they have been committed: an interrupt at
   any point costs one full scan, and loses nothing. Every other doubt leads to a full scan too, and
   the debug log gives the reason.

4. The rules for what is watched are fixed for a run, so a command cannot hide its work by editing
   an ignore file. The watched set can only grow, when git begins to track a path.

5. Unknown is not the same as absent. If the index cannot say what a path held, because it was
   ignored or its folder was unreadable, a change to it gets a notice and no record. Recorded as a
   creation, it would be deleted by undo.

6. The index belongs to one session, so another process's scan never hides a change from this one.
   Each scan ends by saving it as the run's baseline, in one transaction with the changes that it
   found. So whenever a process dies, the next can find exactly what it had not recorded.

7. A scan holds the write lock from its first look to its commit, so the store's clock puts all
   scans and writes in their true order.
"""

import json
import time
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from stella.config.locations import STATE_FOLDER, STORE_FILE
from stella.config.settings import LedgerSettings, SandboxSettings
from stella.core import log
from stella.core.events import Emit, Notice
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.fs.inotify import DirtyPaths, Inotify
from stella.fs.spelling import ignores_case
from stella.git.head import Head
from stella.ledger.contents import OpenFile
from stella.ledger.counting import changes_of
from stella.ledger.tracking import repositories
from stella.ledger.tracking.candidates import CandidateReader
from stella.ledger.tracking.findings import (
    Findings,
    beyond_own_writes,
    changed_and_back,
    unrecorded_changes,
)
from stella.ledger.tracking.index import IndexEntry, TreeIndex
from stella.ledger.tracking.moves import MoveDetector, file_system_time_ns
from stella.ledger.tracking.scan import Scan
from stella.ledger.writer import Writer
from stella.policy import PathPolicy, UsedFiles, WatchRules
from stella.store import blobs, chunks, collection, records, runs, transitions, tree_index
from stella.store.transitions import Transition

_INTERRUPTED = "the last scan was interrupted"
# About 7,000 files. Below that, a lone command's second scan costs less than adding watches and
# waiting for the kernel to remove them.
_LARGE_INDEX_BYTES = 1 << 20


class Tracker:
    """One session's view of the watched tree. It does no work until the first command."""

    def __init__(
        self, paths: PathPolicy, writer: Writer, cap: int, emit: Emit, has_one_command: bool
    ) -> None:
        self.paths, self._emit = paths, emit
        self._writer, self._store = writer, writer.store
        self._cap, self._has_one_command = cap, has_one_command
        self._salt = repr((paths.watch.globs, cap)).encode()
        # Stella itself writes that between any two commands.
        self._inotify = Inotify(own_file=f"{STATE_FOLDER}/{STORE_FILE}-wal")
        self._denied = None
        if paths.reads:
            # Only a session that denies something pays for loading this.
            from stella.ledger.denied_contents import DeniedContents

            self._denied = DeniedContents(str(paths.root), self._store)
        self.index: TreeIndex | None = None
        self._rules: WatchRules | None = None
        self._used = UsedFiles()
        # Since the last refresh.
        self._newly_used: list[str] = []
        self._reported: set[str] = set()
        self._why_full_scan: str | None = "this is the session's first command"
        # The rest is of the run.
        self._run_id = self._baseline_tick = self._command_started_ns = 0
        self._moves = MoveDetector(paths.root, 0)
        self._heads: dict[str, Head] = {}
        self._is_resumed = False
        # The run goes on from one session to the next, as another agent's turn does.
        self._outlasts_session = False
        # Its baseline is not this index, since another process or run has scanned in between.
        self._is_behind = False

    @classmethod
    def of_dead_run(cls, writer: Writer, run_id: int, emit: Emit) -> Self | None:
        """The tracker as it was before the run's last command. None if it left no baseline."""
        if (baseline := tree_index.load_baseline(writer.store, run_id)) is None:
            return None
        tick, settings = baseline[0], json.loads(baseline[1])
        denied, allowed, hides = settings.get("reads") or ((), (), False)
        sandbox = SandboxSettings(
            deny_read=tuple(map(Path, denied)),
            allow_read=tuple(map(Path, allowed)),
            hide_secrets=hides,
        )
        paths = PathPolicy(writer.root, sandbox, LedgerSettings(watch=tuple(settings["watch"])))
        tracker = cls(paths, writer, settings["cap"], emit, has_one_command=True)
        tracker._load_run(run_id, tick, settings)
        return tracker

    def resume(self, run_id: int) -> bool:
        """Go on with a run that other processes track too. False if it has no baseline yet."""
        baseline = tree_index.load_baseline(self._store, run_id)
        if not (baseline and (run_id, baseline[0]) == (self._run_id, self._baseline_tick)):
            self._outlasts_session = True
            self.leave_resumed_run()
            if baseline:
                self._load_run(run_id, baseline[0], json.loads(baseline[1]))
                self._is_behind = True
        self._outlasts_session = True
        return baseline is not None

    def is_at_baseline_of(self, run_id: int) -> bool:
        baseline = tree_index.load_baseline(self._store, run_id) if run_id == self._run_id else None
        return baseline is not None and baseline[0] == self._baseline_tick

    def leave_resumed_run(self) -> None:
        if self._outlasts_session:
            self._outlasts_session, self._run_id = False, 0
            self.end_session()

    def watch(self, paths: Iterable[str]) -> None:
        """From the next command on, watch these files even if they are ignored."""
        index = None if self._is_behind else self.index
        for path in paths:
            if path not in self._used.files and not (index and index.get(path)):
                self._used.add(path)
                self._newly_used.append(path)

    def is_watched_only_as_used(self, path: str) -> bool:
        return path in self._used.ignored

    def refresh(self, run_id: int) -> None:
        """Before a command: bring the index up to date, save it, and attribute nothing."""
        if run_id != self._run_id or not self.is_clean():
            with self._writer.lock():
                self._refresh(run_id)
        self._command_started_ns = time.time_ns()

    def is_clean(self) -> bool:
        """True if inotify has no events and git's index is unchanged. Safe to interrupt."""
        if self._why_full_scan or self._is_behind or self._newly_used or not self._rules:
            return False
        self._why_full_scan = _INTERRUPTED
        is_dirty = self._inotify.has_events() or self._rules.check_git_indexes()
        self._why_full_scan = None
        return not is_dirty

    def has_missed(self, path: str, now: OpenFile | None) -> bool:
        """Whether a watched file has changed since the last scan."""
        if self.index is None or self.index.unwatched_part(path):
            return False
        entry = self.index.get(path)
        if entry is None or now is None:
            return (entry is None) != (now is None)
        return entry.key != now.key or (entry.is_racy and entry.digest != now.digest)

    def scan(self, reason: str) -> Findings | None:
        """After a command, under the write lock: what changed. None if that cannot be known."""
        if self._is_behind:
            self._rules, self._is_behind = None, False
            self.drop_index("another process or run has scanned since this run's baseline")
        if self.index is None and not self._load_baseline():
            return None
        try:
            dirty = self._with_newly_used(self._take_dirty_paths())
            scan = self._update_index(dirty, after_command=True)
        except BaseException:
            # It is half updated, so another try starts from the baseline.
            self.drop_index(_INTERRUPTED)
            raise
        assert self.index is not None
        store, run_id, tick = self._store, self._run_id, self._baseline_tick
        written = transitions.written_since(store, run_id, tick)
        changed = beyond_own_writes(scan, self.index, written, self.paths.root)
        seen = tree_index.changes_seen_by_others(store, run_id)
        folder_moves, moved_in = self._moves.detect(scan)
        caveats = unrecorded_changes(scan, self._command_started_ns)
        return Findings(
            [*changed, *changed_and_back(self.index, seen, changed)],
            changes_of(store, changed, reason, "shell", tick),
            folder_moves,
            moved_in,
            [*caveats, *repositories.made_and_deleted(scan, folder_moves)],
        )

    def commit(self, found: Findings) -> None:
        """Record the findings, and make the index that they led to the run's baseline."""
        assert self.index is not None
        store, run_id = self._store, self._run_id
        with self.index.saving(run_id, self._settings()) as tick:
            if found.transitions:
                transitions.add_transitions(
                    store, run_id, found.transitions, self._baseline_tick, tick
                )
                for _, changes in groupby(found.changes, lambda each: each.change.source):
                    records.add_touches(store, run_id, [*changes])
                transitions.add_moved_in(store, run_id, found.moved_in)
            if found.folder_moves:
                transitions.add_folder_moves(store, run_id, found.folder_moves)
            runs.add_caveats(store, run_id, found.caveats)
        self._baseline_tick, self._why_full_scan, self._is_behind = tick, None, False
        self._newly_used.clear()

    def moved_heads(self, run_id: int) -> list[str]:
        """At a run's end: what became of git's refs since its first command."""
        heads = self._heads if run_id == self._run_id else {}
        return list(repositories.moved_heads(self.paths.root, heads))

    def drop_index(self, why: str) -> None:
        """Start again from the stored index."""
        self.index, self._why_full_scan = None, why

    def end_session(self) -> None:
        """Forget what the session named and was told, so that the next one finds it as new."""
        if self._outlasts_session:
            return
        if self._used.ignored:
            self.drop_index("the last session watched ignored files")
        self._used.clear()
        self._newly_used.clear()
        self._reported.clear()

    def close(self) -> None:
        self._inotify.close()

    def _refresh(self, run_id: int) -> None:
        if is_new_run := run_id != self._run_id:
            # Reading that clock raises an event, which would cost a scan after the command.
            self._moves = MoveDetector(self.paths.root, file_system_time_ns(self._store.private))
        dirty, self._is_resumed = self._take_dirty_paths(), False
        if is_new_run or self._is_behind:
            dirty = self._reload_rules(dirty)
        if is_new_run:
            self._run_id, self._heads = run_id, {}
        if self.index is None:
            self.index = TreeIndex(self._store, self._salt)
            self._start_inotify(self.index)
        dirty = self._with_newly_used(dirty)
        if has_damage := is_new_run and collection.find_damage(self._store):
            self._emit(Notice("a part of .stella is damaged or missing; saving the tree again"))
            self.index.forget()
            dirty = None
        is_first_pass = not (self.index.folders or chunks.bytes_on_disk(self._store))
        scan = self._update_index(dirty, after_command=False)
        if is_first_pass:
            collection.note_first_pass(self._store)
        for text in set(unrecorded_changes(scan, self._command_started_ns)) - self._reported:
            self._reported.add(text)
            self._emit(Notice(text))
        if is_new_run and self._rules:
            nested = self._rules.nested_repositories()
            self._heads = repositories.read_heads(self.paths.root, nested)
        self.commit(Findings([], [], [], [], []))
        if has_damage:
            collection.note_mended(self._store)

    def _load_run(self, run_id: int, tick: int, settings: dict[str, Any]) -> None:
        """The inverse of `_settings`."""
        for path in settings["used"]:
            self._used.add(path)
            self._newly_used.append(path)
        self._used.ignored.update(settings.get("ignored", ()))
        self._run_id, self._baseline_tick = run_id, tick
        self._command_started_ns = settings["saved_ns"]
        self._moves = MoveDetector(self.paths.root, settings["run_started_ns"])
        self._heads = {top: Head(*head) for top, head in settings["heads"].items()}

    def _with_newly_used(self, dirty: DirtyPaths | None) -> DirtyPaths | None:
        if self.index and dirty is not None:
            dirty |= {x: True for x in map(self.index.unwatched_part, self._newly_used) if x}
        return dirty

    def _load_baseline(self) -> bool:
        """Go back to the run's baseline, if it has one."""
        if tree_index.load_baseline(self._store, self._run_id):
            index = TreeIndex(self._store, self._salt, baseline_of=self._run_id)
            self.index = index if index.is_stored else None
            if not self._has_one_command:
                self._start_inotify(index)
        self._is_resumed = True
        return self.index is not None

    def _start_inotify(self, index: TreeIndex) -> None:
        is_worth_it = not self._has_one_command or index.cached_bytes > _LARGE_INDEX_BYTES
        # It would miss what another machine writes, and name a file as the command spelled it.
        root = str(self.paths.root)
        if is_worth_it and not (self._store.network_file_system or ignores_case(root)):
            self._inotify.start()

    def _settings(self) -> str:
        """What `of_dead_run` needs."""
        return json.dumps(
            {
                "watch": self.paths.watch.globs,
                "cap": self._cap,
                "reads": self.paths.reads and self.paths.reads.as_given,
                "used": list(self._used.files),
                "ignored": list(self._used.ignored),
                "saved_ns": time.time_ns(),
                "run_started_ns": self._moves.run_started_ns,
                "heads": self._heads,
            }
        )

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
        index, are_rules_new = self.index, self._rules is None
        assert index is not None
        rules = self._rules or self.paths.watch_rules(self._used, self._original_content)
        self._rules, scan = rules, Scan(index, rules, self._inotify, after_command)
        if self._denied and (reads := self.paths.reads):
            self._denied.note(reads.last_seen() if after_command else reads.refresh())
        git_index_changed, rules.git_index_changed = rules.check_git_indexes(), False
        if dirty is None:
            scan.visit_all()
            # Where events were lost, a change to an ignore file may have been among them.
            rules.may_be_stale |= not are_rules_new
        else:
            scan.visit(dirty | scan.newly_watched() if git_index_changed else dirty)
        if scan.candidates:
            reader = CandidateReader(self._writer, index, scan, self._cap, self._emit)
            # A dead run's rules are not those of the session that recovers it.
            contents, its_own = self._writer.contents, self._writer.contents.is_denied
            contents.is_denied = self.paths.is_denied
            try:
                self._apply(scan, reader.read_all())
            finally:
                contents.is_denied = its_own
        scan.finish()
        return scan

    def _apply(self, scan: Scan, entries: dict[str, IndexEntry | None]) -> None:
        for path, now in entries.items():
            before, candidate = scan.apply(path, now), scan.candidates[path]
            if not scan.after_command:
                continue
            if not candidate.is_prior_known:
                if candidate.key.is_racy(self._command_started_ns):
                    scan.unrecorded[path] = "it was not watched before this command"
            elif (old := before.state if before else None) != (new := now.state if now else None):
                scan.transitions.append(Transition(path, old, new))

    def _ignore_file(self, digest: str) -> bytes | None:
        return blobs.load_blob(self._store, digest, MAX_SETTINGS_BYTES)

    def _original_content(self, path: str) -> bytes | None:
        """What a file held when the run began, or None if it holds that still."""
        if change := transitions.load_transition(self._store, self._run_id, path):
            digest, _ = change.digests
            return (self._ignore_file(digest) if digest else None) or b""
        # The command that was not recorded may have changed it too.
        index = self.index if self._is_resumed else None
        if index and (entry := index.get(path)):
            return self._ignore_file(entry.digest) if entry.is_file else None
        is_absent = index and path.rpartition("/")[0] in index.folders
        return b"" if index and is_absent and not index.unwatched_part(path) else None
