"""Keep building and tearing down sandboxes out of the time that a caller waits."""

import os
import threading
import weakref
from contextlib import suppress

from stella.core.errors import SandboxError
from stella.sandbox.backends import Backend, Cell
from stella.sandbox.layout import Plan


class Cells:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Built, and never yet used: no two calls share one.
        self._spare: Cell | None = None
        self._spent: list[Cell] = []
        self._lingering: list[Cell] = []
        self._all: set[Cell] = set()
        # For a sandbox that is never closed.
        weakref.finalize(self, _release_all, self._all)

    def take(self, backend: Backend | None, plan: Plan) -> Cell:
        if backend is not None:
            with self._lock:
                spare, self._spare = self._spare, None
                if spare and spare.plan == plan and spare.owner == os.getpid():
                    return spare
                self._spent += [spare] if spare else []
        return self._build(backend, plan)

    def prepare(self, backend: Backend, plan: Plan) -> None:
        # If it cannot be built, the call that needs it will say so.
        with self._lock, suppress(SandboxError):
            self._spare = self._spare or self._build(backend, plan)

    def discard_spare(self) -> None:
        with self._lock:
            spare, self._spare = self._spare, None
            self._spent += [spare] if spare else []

    def retire(self, cell: Cell) -> None:
        ending = cell.process.ending
        with self._lock:
            (self._lingering if ending and ending.lingers else self._spent).append(cell)

    def sweep(self) -> None:
        """Free what earlier calls left. Their namespaces have had time to go by now."""
        with self._lock:
            over = [cell for cell in self._lingering if cell.process.is_over()]
            self._lingering = [cell for cell in self._lingering if cell not in over]
            spent, self._spent = self._spent + over, []
        for cell in spent:
            self._all.discard(cell)
            cell.release()

    def close(self) -> None:
        self.discard_spare()
        with self._lock:
            self._spent += self._lingering
            self._lingering = []
        self.sweep()

    def _build(self, backend: Backend | None, plan: Plan) -> Cell:
        cell = Cell(backend, plan)
        self._all.add(cell)
        return cell


def _release_all(cells: set[Cell]) -> None:
    # One still in use belongs to a thread. Its init ends it when this process exits.
    for cell in list(cells):
        if not cell.is_in_use:
            cell.release()
