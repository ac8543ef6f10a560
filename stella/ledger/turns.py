"""Record another agent's turn as one run, from what its hooks say before and after each tool call.

Any process may get any event, and none lasts for the turn. So a turn's state is all in the store:
its run, the run's baseline, and the calls that are open. Three rules follow.

1. Each event first brings the baseline up to date. What has changed since the last event is the
   run's if an open call can account for it, and otherwise is the user's, and in no record.

2. A call that is denied, or a turn that is interrupted, may never send its end. So any prompt, from
   any session, ends every open turn, and so do an undo and `stella gc`.

3. That is safe because it can be taken back: a later event of an ended turn opens its run again.
   A turn that ends with a call open keeps its baseline, so that call is still recorded in full.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from stella.core.events import Notice
from stella.core.report import Status, Violation
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.fs.paths import folders_above
from stella.ledger.counting import LineCounter
from stella.ledger.ledger import UNTRACKED, Ledger, Run, only_write_violations
from stella.ledger.tracking.findings import Findings
from stella.ledger.tracking.tracker import Tracker
from stella.store import Lock, runs, tree_index, turns, undos
from stella.store.locks import RunLock
from stella.store.records import PendingCount
from stella.store.turns import AgentCall as AgentCall
from stella.store.turns import TurnRow

_NO_PROMPT = "(a turn whose prompt was not seen)"
_NO_END = "the agent did not report the end of this turn"
# How long an ended turn can be opened again.
_KEPT_S = 24 * 3600
_VIOLATIONS_KEPT = 3


class HookedTurn:
    """The latest turn of one session of another agent. Each public method takes one event."""

    def __init__(self, ledger: Ledger, session: str) -> None:
        self._ledger, self._store, self._session = ledger, ledger.store, session
        # Those that this object has found.
        self.violations: list[Violation] = []

    def start(self, prompt: str, model: str | None = None) -> None:
        with self._event():
            for row in turns.all_turns(self._store):
                if row.is_open:
                    self._end(row, "aborted", _NO_END)
                elif time.time() - (row.ended_at or 0) > _KEPT_S:
                    self._forget(row)
            # A call of the last turn may end in this one, which then needs a baseline.
            self._update(self._start_run(prompt, model), [])

    def start_call(self, call: AgentCall) -> None:
        """`call.paths` are workspace paths. They are watched from now on, even if ignored."""
        with self._event():
            run_id = self._open_run()
            self._update(run_id, turns.open_calls(self._store, run_id), call.paths)
            turns.add_call(self._store, run_id, call)
            self._ledger.maintenance.keep_packs_open()
            self._ledger.has_open_call = True

    def end_call(
        self, call: AgentCall, caveats: Sequence[str] = (), parent_id: str | None = None
    ) -> None:
        """`parent_id` names an open call that ends with this one."""
        with self._event():
            row = self._reopen(call.call_id)
            if row is None:
                self._ledger.emit(Notice(_unknown(call)))
                return
            others = turns.open_calls(self._store, row.run_id)
            started = next((each for each in others if each.call_id == call.call_id), None)
            if started:
                call = started._replace(paths=(*started.paths, *call.paths))
            self._update(row.run_id, [call, *others])
            runs.add_caveats(self._store, row.run_id, caveats)
            for call_id in filter(None, (call.call_id, parent_id)):
                turns.remove_call(self._store, row.run_id, call_id)
            self._ledger.has_open_call = len(others) > bool(started)

    def end(self, status: Status, reason: str | None = None) -> None:
        with self._event():
            last = turns.find_turn(self._store, self._session)
            # An agent may say it again, and only a turn that was cut short can go on to its end.
            if last and last.status in ("running", "aborted") and (row := self._reopen()):
                self._end(row, status, reason)

    def end_if_open(self) -> None:
        """For anyone but the agent."""
        with self._event():
            if (row := turns.find_turn(self._store, self._session)) and row.is_open:
                self._end(row, "aborted", _NO_END)

    def end_session(self) -> None:
        with self._event():
            if row := turns.find_turn(self._store, self._session):
                if row.is_open:
                    self._end(row, "aborted", "the agent's session ended before this turn did")
                self._forget(row)

    def add_violations(self, violations: Iterable[Violation]) -> None:
        """They make the run an error when it ends."""
        if row := turns.find_turn(self._store, self._session):
            details = [each.detail for each in violations]
            turns.add_violations(self._store, row.run_id, details, _VIOLATIONS_KEPT)

    def as_run(self) -> Run:
        """For a command that Stella itself runs, as one call of this turn."""
        with self._event():
            return _RunOfTurn(self._open_run(), self, self._ledger)

    @contextmanager
    def _event(self) -> Iterator[None]:
        """The events of parallel calls take turns."""
        lock = Lock(self._store, "turns")
        with self._ledger.maintenance.recovering():
            lock.acquire()
            try:
                yield
            finally:
                lock.release()

    def _open_run(self) -> int:
        if row := self._reopen():
            return row.run_id
        last = turns.find_turn(self._store, self._session)
        return self._start_run(last.task if last else _NO_PROMPT, None)

    def _start_run(self, task: str, model: str | None) -> int:
        store = self._store
        self._ledger.prepare_for_run()
        with store.transaction():
            if last := turns.find_turn(store, self._session):
                self._forget(last)
            session_id = last.session_id if last else runs.start_session(store)
            run_id = runs.start_run(store, session_id, "turn", task, model)
            turns.add_turn(store, self._session, run_id)
        return run_id

    def _reopen(self, ending: str | None = None) -> TurnRow | None:
        """The session's turn, open. None if it has none, or if an undo has begun on it."""
        store = self._store
        row = turns.find_turn(store, self._session)
        if row is None or row.is_open:
            return row
        with store.transaction():
            if undos.undone_by(store, row.run_id):
                return None
            if turns.calls_with_changes(store, row.run_id) == [ending]:
                # It was still running when the turn was ended.
                runs.mark_recovered(store, row.run_id, is_recovered=False)
            if row.status != "aborted":
                # They were most likely denied, and must not get the user's edits since.
                turns.remove_calls(store, row.run_id, but=ending)
            runs.reopen_run(store, row.run_id)
        return row

    def _forget(self, row: TurnRow) -> None:
        with self._store.transaction():
            turns.remove_turn(self._store, row)
            tree_index.remove_baseline(self._store, row.run_id)

    def _end(self, row: TurnRow, status: Status, reason: str | None) -> None:
        ledger, store, run_id = self._ledger, self._store, row.run_id
        tracker, calls = ledger.tracker, turns.open_calls(store, run_id)
        if not (tracker and tracker.is_at_baseline_of(run_id)):
            # This process may have other settings than the turn's.
            tracker = Tracker.of_dead_run(ledger.writer, run_id, ledger.emit)
        try:
            if tracker and calls:
                self._record(tracker, run_id, calls)
        finally:
            if tracker and tracker is not ledger.tracker:
                tracker.close()
                if tracker.paths.reads:
                    tracker.paths.reads.close()
        if calls and turns.calls_with_changes(store, run_id):
            # Nothing says when such a call ended, or that it ran, so its changes may be the user's.
            runs.mark_recovered(store, run_id)
        if violations := turns.violations_of(store, run_id):
            status, reason = "error", "; ".join(violations)
        with uninterrupted():
            # Only under the turn's own settings, which whoever else ends it may not have.
            if not calls and reason != _NO_END:
                ledger.maintenance.collect_garbage(run_id)
            with store.transaction():
                runs.add_caveats(store, run_id, tracker.moved_heads(run_id) if tracker else [])
                if not calls:
                    tree_index.remove_baseline(store, run_id)
                runs.end_run(store, run_id, status, reason, None)
        ledger.has_open_call = False

    def _update(self, run_id: int, calls: Sequence[AgentCall], watch: Iterable[str] = ()) -> None:
        """Bring the baseline up to date, and record what these calls have changed since."""
        if (tracker := self._ledger.tracker) is None:
            runs.add_caveats(self._store, run_id, [UNTRACKED] if calls else [])
            return
        has_baseline = tracker.resume(run_id)
        tracker.watch(watch)
        if calls and has_baseline:
            self._record(tracker, run_id, calls)
            return
        if calls:
            runs.add_caveats(self._store, run_id, [_unknown(calls[0])])
            self._ledger.emit(Notice(_unknown(calls[0])))
        tracker.refresh(run_id)

    def _record(self, tracker: Tracker, run_id: int, calls: Sequence[AgentCall]) -> None:
        """Scan, record, and only then count."""
        if tracker.is_clean():
            return
        ledger, shell = self._ledger, next((x for x in calls if x.source == "shell"), None)
        with uninterrupted(), ledger.writer.lock():
            if (found := tracker.scan(shell.reason if shell else "")) is None:
                runs.add_caveats(self._store, run_id, [_unknown(calls[0])])
                return
            owners = {path: call for call in reversed(calls) for path in call.paths}
            found = _attributed(found, owners, has_shell=shell is not None)
            changers = (owners.get(each.path, shell) for each in found.transitions)
            turns.mark_has_changes(self._store, run_id, {x.call_id for x in changers if x})
            violations = only_write_violations(tracker, found.changes)
            try:
                tracker.commit(found)
            except BaseException:
                # The next event then finds the same, from the baseline.
                tracker.drop_index("the last scan could not be recorded")
                raise
            details = [each.detail for each in violations]
            turns.add_violations(self._store, run_id, details, _VIOLATIONS_KEPT)
            self.violations += violations
        for caveat in found.caveats:
            ledger.emit(Notice(caveat))
        counter = LineCounter(ledger.writer, ledger.emit, found.changes)
        try:
            counter.count(ledger.cancel)
        finally:
            with uninterrupted():
                counter.save(run_id)
        for change in counter.changes:
            ledger.emit(change)


class _RunOfTurn(Run):
    """A turn's run, as the command runner sees it. It has no lock, and is not to be ended."""

    def __init__(self, run_id: int, turn: HookedTurn, ledger: Ledger) -> None:
        super().__init__(run_id, RunLock(ledger.store, run_id), ledger)
        self._turn, self.violations = turn, turn.violations
        self._named: list[str] = []

    def watch(self, operands: Iterable[str]) -> None:
        self._named += (path for each in operands for path in self._paths.named_by(each))

    @contextmanager
    def track_changes(self, reason: str) -> Iterator[None]:
        call = AgentCall(os.urandom(8).hex(), "shell", reason, tuple(self._named))
        self._turn.start_call(call)
        try:
            yield
        finally:
            self._turn.end_call(call)


def end_open_turns(ledger: Ledger, only_run: int | None = None) -> None:
    """End the turns that are open, so that they can be undone or their garbage collected."""
    for row in turns.all_turns(ledger.store):
        if row.is_open and only_run in (None, row.run_id):
            HookedTurn(ledger, row.session).end_if_open()


def _attributed(found: Findings, owners: Mapping[str, AgentCall], *, has_shell: bool) -> Findings:
    """Give each change to the call that names its path. The rest are the shell's, if any."""

    def as_owned(each: PendingCount, call: AgentCall) -> PendingCount:
        return each._replace(change=replace(each.change, reason=call.reason, source=call.source))

    changes = [
        as_owned(each, call) if call else each
        for each in found.changes
        if (call := owners.get(each.change.path)) or has_shell
    ]
    if has_shell:
        return found._replace(changes=changes)
    own = {*owners, *(folder for path in owners for folder in folders_above(path))}
    return Findings([each for each in found.transitions if each.path in own], changes, [], [], [])


def _unknown(call: AgentCall) -> str:
    what = one_line(call.reason, 80)
    return f"what `{what}` changed is not known, since no earlier state was saved"
