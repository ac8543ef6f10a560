"""Take back a series of runs, latest first, each by an ordinary undo that skips its conflicts.

One run at a time keeps other people's work: an edit made between two of the runs is what the later
run's undo brings back, and so is a conflict for the earlier one.
"""

from collections.abc import Sequence

from stella.core.errors import Interrupted, StellaError
from stella.core.events import Notice
from stella.core.text import numbered
from stella.fs.paths import cache_folder
from stella.ledger import undo
from stella.ledger.series import Series
from stella.runtime.lifecycle import Runtime


class SeriesUndo:
    """`run` does the work, and the attributes then say what became of the series."""

    def __init__(self, runtime: Runtime, run_ids: Sequence[int]) -> None:
        self._runtime, self._ledger = runtime, runtime.open_ledger()
        self._ledger.recover()
        self._series = Series(self._ledger, run_ids)
        self._reasons: dict[str, str] = {}
        # The undos that it made, in order, and the files that they changed.
        self.undo_ids: list[int] = []
        self.restored: set[str] = set()
        # Why each path is not as the series found it. Caches, which undo may keep, have a notice.
        self.left: dict[str, str] = {}
        self.notices: list[str] = []
        self.caveats = self._series.caveats

    def run(self) -> None:
        why_not = "an undo keeps it, as the notes say"
        for run_id, paths in reversed(self._series.paths_by_run.items()):
            if self._runtime.cancel.is_set():
                raise Interrupted
            try:
                self._undo(run_id, paths)
            except StellaError as error:
                self.notices.append(f"stopped at run {run_id}: {error}")
                why_not = f"the undo stopped at run {run_id}"
                break
        for path in self._series.not_restored():
            if path in self._reasons or not cache_folder(f"{path}/"):
                self.left[path] = self._reasons.get(path, why_not)

    def _undo(self, run_id: int, paths: set[str]) -> None:
        if not undo.can_undo(self._ledger, run_id):
            return
        # What a file tool wrote is known exactly, whatever else was running.
        is_inferred = self._series.has_shell_changes(run_id)
        if is_inferred and (others := undo.shares_work(self._ledger, run_id)):
            why = (
                f"it may hold work of the overlapping {numbered('run', others)}; "
                f"`stella undo {run_id}` shows that, and asks"
            )
            self._reasons = dict.fromkeys(paths, why) | self._reasons
            return
        options = undo.UndoOptions(skip_conflicts=True, is_confirmed=True)
        plan = self._runtime.plan_undo(run_id, options)
        if plan.restore.steps or plan.restore.renames:
            summary, plan = self._runtime.undo(plan)
            self.undo_ids.append(self._runtime.run_ids[-1])
            self.restored.update(step.path for step in plan.changes)
            self.notices += (each.message for each in summary.events if isinstance(each, Notice))
        # The latest run's reason is the cause. An earlier run only finds the path changed since.
        for conflict in plan.skipped:
            self._reasons.setdefault(conflict.path, conflict.reason)
