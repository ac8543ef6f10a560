"""Look at the tree before and after each command, and blame only what changed in between."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stella.core.events import Emit, Notice
from stella.core.text import counted
from stella.ledger.capture import Capture
from stella.ledger.tracking.arrivals import Arrivals
from stella.ledger.tracking.picture import Picture
from stella.ledger.tracking.survey import Survey
from stella.ledger.writer import Writer
from stella.policy import PathPolicy, WatchRules
from stella.store import Store
from stella.store.blobs import load_blob
from stella.store.records import Transition, load_transition, note_outside_work

if TYPE_CHECKING:
    from stella.ledger.tracking.inotify import Inotify

_PATHS_NAMED = 20
# About 7,000 files. Below that, a lone command's second scan costs less than setting watches up and
# waiting for the kernel to take them down.
_LARGE_PICTURE_BYTES = 1 << 20


class Tracker:
    def __init__(self, paths: PathPolicy, store: Store, cap: int, emit: Emit) -> None:
        self._root = paths.root
        self._store = store
        self._emit = emit
        self._paths = paths
        self._cap = cap
        self._salt = repr((paths.watch.globs, cap)).encode()
        self._picture: Picture | None = None
        self._scopes: WatchRules | None = None
        self._inotify: Inotify | None = None
        self._run_id: int | None = None
        self._arrivals: Arrivals | None = None
        self._started_ns = 0
        # Off until a look has finished, so that one which was stopped is made good by the next.
        self._is_whole = False

    def listen(self) -> None:
        """Use the kernel's events from now on."""
        from stella.ledger.tracking.inotify import Inotify

        self._inotify, self._is_whole = Inotify(), False

    def before_command(self, run_id: int) -> None:
        """Take in, with no blame, what changed since the last command."""
        if run_id != self._run_id or not self.is_up_to_date():
            nominated = self._nominations()
            if run_id != self._run_id:
                self._run_id, self._arrivals = run_id, None
                nominated = nominated if self._begin_run(nominated) else None
            self._look(nominated, blames=False)
        self._arrivals = self._arrivals or Arrivals(self._store.private)
        self._started_ns = time.time_ns()

    def is_up_to_date(self) -> bool:
        """Whether a look is sure to find nothing. Stopping this loses nothing."""
        if not (self._is_whole and self._inotify and self._scopes):
            return False
        self._is_whole = False
        has_news = self._inotify.has_news() or self._scopes.check_indexes()
        self._is_whole = True
        return not has_news

    def after_command(self) -> list[Transition]:
        """What changed since `before_command`, by path. New contents are saved, room or not."""
        survey = self._look(self._nominations(), blames=True)
        self._note_arrivals(survey)
        # Stable, so where a folder gives way to a file its removal still comes first.
        return sorted(survey.transitions, key=lambda change: change.path)

    def pictured_digests(self) -> Iterator[str]:
        """Those that the store's copy lacks, as when another session has written over it.

        Ask inside the transaction that reads that copy.
        """
        if self._picture:
            yield from self._picture.digests_beyond_store()

    def count_own_sweep(self) -> None:
        if self._picture:
            self._picture.count_own_sweep()

    def forget(self) -> None:
        """Start again from the store's copy."""
        self._picture, self._is_whole = None, False

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        if self._picture:
            self._picture.store()

    def _nominations(self) -> dict[str, bool] | None:
        nominated = self._inotify.nominations() if self._inotify else None
        return nominated if self._is_whole else None

    def _begin_run(self, nominated: dict[str, bool] | None) -> bool:
        """Take up the ignore rules as they now are. Returns whether all is as it was."""
        if self._picture and not self._picture.is_current():
            self.forget()
        if self._picture and self._scopes and nominated is not None:
            for path in nominated:
                self._scopes.note_change(path.rpartition("/")[2])
            if not self._scopes.is_stale():
                return True
        self._scopes = None
        for folder in self._picture.folders.values() if self._picture else ():
            folder.scope = None
        return False

    def _look(self, nominated: dict[str, bool] | None, *, blames: bool) -> Survey:
        is_first, is_new_scopes = self._picture is None, self._scopes is None
        self._picture = picture = self._picture or Picture(self._store)
        if is_first and self._inotify is None and picture.stored_bytes > _LARGE_PICTURE_BYTES:
            self.listen()
        self._scopes = scopes = self._scopes or self._paths.watch_rules(self._earlier)
        self._is_whole = False
        survey = Survey(picture, scopes, self._watch, blames=blames, salt=self._salt)
        is_tracking_more, scopes.index_changed = scopes.check_indexes(), False
        if nominated is None:
            survey.look_everywhere()
            # Where events were lost, a change to an ignore file may have been among them.
            scopes.may_be_stale |= not is_new_scopes
        else:
            tracked = dict.fromkeys(survey.newly_tracked() if is_tracking_more else (), True)
            survey.look_at(nominated | tracked)
        if survey.suspects:
            self._read(picture, scopes, survey, blames=blames)
        survey.finish()
        self._is_whole = True
        if is_first:
            picture.store()
        for path, stamp in survey.special_files.items():
            if blames and stamp.is_racy(self._started_ns):
                survey.uncaptured[path] = "it is a FIFO, socket or device"
        self._name(survey.uncaptured)
        return survey

    def _note_arrivals(self, survey: Survey) -> None:
        assert self._arrivals is not None
        self._arrivals.note_departures(survey.departed)
        changed = {transition.path for transition in survey.transitions}
        for path, inode in survey.newcomers.items():
            if path in changed and self._arrivals.is_moved_in(f"{self._root}/{path}", inode):
                note_outside_work(self._store, self._run_id or 0, path, "moved_in")

    def _read(self, picture: Picture, scopes: WatchRules, survey: Survey, *, blames: bool) -> None:
        from stella.ledger.tracking.reading import read_suspects, room_for

        with Writer(self._root, self._store).exclusive():
            room = math.inf if blames else room_for(self._store, picture, survey, self._cap)
            read = read_suspects(self._store, picture, scopes, survey, room, self._emit)
        unsaved = 0
        for path, now in read.items():
            before = survey.record(path, now)
            if blames:
                self._blame(survey, path, before, now)
            elif now and not now.is_saved:
                unsaved += before is None or before.digest != now.digest
        if unsaved:
            self._emit(
                Notice(
                    f"{counted(unsaved, 'file')} could not be saved (unreadable, over 2 GiB, past "
                    "[ledger] max_saved_mb, or no room on the disk); a change to one cannot be "
                    "counted or undone"
                )
            )

    def _blame(
        self, survey: Survey, path: str, before: Capture | None, now: Capture | None
    ) -> None:
        suspect = survey.suspects[path]
        old, new = (each.state if each else None for each in (before, now))
        if not suspect.has_past:
            if suspect.stamp.is_racy(self._started_ns):
                survey.uncaptured[path] = "it was not watched before this command"
        elif old != new:
            survey.transitions.append(Transition(path, old, new))

    def _watch(self, path: str) -> None:
        if self._inotify and self._scopes:
            self._inotify.watch(self._scopes.absolute(path), path)

    def _earlier(self, path: str) -> bytes | None:
        change = load_transition(self._store, self._run_id or 0, path)
        if change is None:
            return None
        wanted = change.old and change.old.digest
        return (load_blob(self._store, wanted) if wanted else None) or b""

    def _name(self, uncaptured: dict[str, str]) -> None:
        for path, why in list(uncaptured.items())[:_PATHS_NAMED]:
            self._emit(Notice(f"changes to {path or '.'} are not in the ledger: {why}"))
        if len(uncaptured) > _PATHS_NAMED:
            more = counted(len(uncaptured) - _PATHS_NAMED, "more path")
            self._emit(Notice(f"changes to {more} are not in the ledger"))
