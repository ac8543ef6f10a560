"""Keep building and tearing down sandboxes out of the time that a caller waits."""

import threading
import time
import weakref

from stella.core.errors import SandboxError
from stella.core.signals import uninterrupted
from stella.sandbox.backends import Ahead, Backend, Cell
from stella.sandbox.layout import Plan
from stella.sandbox.streams import Streams
from stella.sandbox.values import Command

# Building the next sandbox would compete with a short command. So where calls have been leaving a
# gap between them, as a model does, that is put off until the command is likely to be over.
_DELAY_MS = 6
_GAP_S = 2 * _DELAY_MS / 1000
_MOST_SPENT = 4


class Cells:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Built, and never yet used: no two calls share one.
        self._spare: Cell | None = None
        self._spent: list[Cell] = []
        self._lingering: list[Cell] = []
        self._all: set[Cell] = set()
        self._idle_since = 0.0
        # For a sandbox that is never closed.
        weakref.finalize(self, _release_all, self._all)

    def take(self, backend: Backend | None, plan: Plan) -> Cell:
        if backend is not None:
            with self._lock:
                spare, self._spare = self._spare, None
                if spare and spare.suits(plan):
                    return spare
                self._spent += [spare] if spare else []
            # A stop must not fall between making a folder and noting that it has to go.
            with uninterrupted():
                return self._build(backend, plan)
        return self._build(backend, plan)

    def prepare(self, backend: Backend, like: Cell, command: Command) -> None:
        """Build the next call's cell, on the guess that it will be like this one."""
        delay_ms = _DELAY_MS if time.monotonic() - self._idle_since > _GAP_S else 0
        ahead = Ahead(like.temp.rpartition("/")[0], delay_ms)
        with self._lock:
            try:
                if self._spare is None:
                    self._spare = self._build(backend, like.plan, ahead)
                    self._spare.streams = Streams(command)
            except SandboxError:
                # The call that needs it will say why it cannot be built.
                return

    def discard_spare(self) -> None:
        with self._lock:
            spare, self._spare = self._spare, None
            self._spent += [spare] if spare else []

    def retire(self, cell: Cell) -> None:
        ending, self._idle_since = cell.process.ending, time.monotonic()
        with self._lock:
            (self._lingering if ending and ending.lingers else self._spent).append(cell)

    def sweep(self) -> None:
        """Free what earlier calls left, without waiting for the kernel unless it is far behind."""
        with self._lock:
            if self._lingering:
                self._spent += [cell for cell in self._lingering if cell.process.is_over()]
                self._lingering = [cell for cell in self._lingering if cell not in self._spent]
            spent, self._spent = self._spent, []
            if len(spent) <= _MOST_SPENT:
                self._spent = [cell for cell in spent if cell.process.is_clearing()]
                spent = [cell for cell in spent if cell not in self._spent]
        for cell in spent:
            cell.release()
            self._all.discard(cell)

    def close(self) -> None:
        with self._lock:
            self._spare, self._spent, self._lingering = None, [], []
        _release_all(self._all)

    def _build(self, backend: Backend | None, plan: Plan, ahead: Ahead | None = None) -> Cell:
        cell = Cell(backend, plan, ahead)
        self._all.add(cell)
        return cell


def _release_all(cells: set[Cell]) -> None:
    # One still in use belongs to a thread. Its init ends it when this process exits.
    for cell in list(cells):
        if not cell.is_in_use:
            cell.release()
            cells.discard(cell)
