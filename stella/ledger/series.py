"""The net change of a series of runs, such as the calls of one task. What is undone is left out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stella.core.errors import StellaError
from stella.core.events import FileChange
from stella.core.log import suppress
from stella.fs.spelling import respelled
from stella.ledger.counting import LineCounter, changes_of
from stella.ledger.ledger import Ledger
from stella.ledger.patches import LeftOut, readable_patch
from stella.policy import Globs
from stella.store import records, runs, undos
from stella.store.transitions import FileState, Transition


class NetChange(NamedTuple):
    """A file's change over the whole series."""

    transition: Transition
    counts: FileChange
    # Whether something else changed it between two of the runs, or has since the last.
    has_outside_work: bool


class Series:
    """Some runs that have ended, oldest first, as the store has them when this is made."""

    def __init__(self, ledger: Ledger, run_ids: Sequence[int]) -> None:
        self._ledger, store = ledger, ledger.store
        self._net: dict[str, Transition] = {}
        self._edited_between: set[str] = set()
        # The paths that each run changed.
        self.paths_by_run: dict[int, set[str]] = {}
        for run_id in run_ids:
            for (path, old, new), *_, is_undone in undos.changes_of_run(store, run_id):
                if is_undone or old == new:
                    continue
                self.paths_by_run.setdefault(run_id, set()).add(path)
                earlier = self._net.get(path, Transition(path, old, old))
                self._net[path] = earlier._replace(new=new)
                if earlier.new != old:
                    self._edited_between.add(path)
        found = (x for run_id in run_ids for x in runs.doubts_of(store, run_id).caveats)
        self.caveats = list(dict.fromkeys(found))

    def changes(self, globs: Globs) -> list[NetChange]:
        """By path. With any `globs`, only those that match."""
        ledger = self._ledger
        paths = sorted(filter(globs.match, self._net) if globs else self._net)
        files = [self._net[path] for path in paths if self._net[path].event]
        counter = LineCounter(
            ledger.writer, ledger.emit, changes_of(ledger.store, files, "", "shell")
        )
        counter.count(ledger.cancel)
        edited = self._edited_between | self._not_as({each.path: each.new for each in files})
        return [
            NetChange(each, counts, each.path in edited)
            for each, counts in zip(files, counter.changes, strict=True)
        ]

    def patch(self, change: NetChange, left_out: LeftOut) -> Iterator[bytes]:
        ledger = self._ledger
        yield from readable_patch(ledger.store, ledger.paths, change.transition, left_out)

    def has_shell_changes(self, run_id: int) -> bool:
        return records.has_shell_changes(self._ledger.store, run_id)

    def not_restored(self) -> list[str]:
        """The paths that do not hold now what the first run to change them found there."""
        return sorted(self._not_as({path: each.old for path, each in self._net.items()}))

    def _not_as(self, states: dict[str, FileState | None]) -> set[str]:
        writer, differing = self._ledger.writer, set(states)
        unlisted = respelled(str(writer.root), states)
        for path, state in states.items():
            with suppress(StellaError):
                if state == (None if path in unlisted else writer.contents.state_of(path)):
                    differing.remove(path)
        return differing
