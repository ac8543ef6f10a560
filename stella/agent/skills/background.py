"""Reflect on a turn while the session goes on with the next.

Only the request is made on another thread. Lessons and costs are saved on the session's thread,
between runs, or a skill that was written meanwhile would pass for the work of a running command.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from stella.agent.skills.mining import Reflection
from stella.agent.turn import Turn
from stella.config.settings import RunSettings
from stella.core import log
from stella.core.errors import Interrupted, StoreError
from stella.core.events import Emit, Notice, Usage
from stella.core.report import cost_of
from stella.store.runs import add_cost
from stella.tools import Toolbox


class BackgroundReflections:
    """The reflections that have been started and not yet saved."""

    def __init__(self) -> None:
        # Gets their usage and notices as they are saved. These belong to no run in progress.
        self.emit: Emit = lambda _event: None
        # Called from any thread when there is one to `save`.
        self.on_ready: Callable[[], object] = lambda: None
        self._executor = ThreadPoolExecutor(1, "reflection")
        self._cancel = threading.Event()
        self._started: deque[tuple[Reflection, Turn, Future[None]]] = deque()

    def start(self, reflection: Reflection) -> None:
        turn = reflection.turn
        context = replace(turn.context, emit=lambda _event: None, cancel=self._cancel)
        asker = Turn(turn.provider, Toolbox([]), context, RunSettings(), None)
        asked = self._executor.submit(reflection.ask, asker)
        self._started.append((reflection, asker, asked))
        asked.add_done_callback(lambda _: self.on_ready())

    def save(self) -> None:
        """Save those that have their answer, and add what each cost to its run."""
        while self._started and self._started[0][2].done():
            reflection, asker, asked = self._started.popleft()
            with log.suppress(Interrupted):
                asked.result()
            for event in asker.events:
                if isinstance(event, Usage | Notice):
                    self.emit(event)
            reflection.save(self.emit)
            run = reflection.turn.context.run
            with log.suppress(StoreError):
                add_cost(run.store, run.id, cost_of(asker.events))

    def stop(self) -> None:
        """Give up on the answers that have not come, and save the rest."""
        self._cancel.set()
        self._executor.shutdown()
        self._executor, self._cancel = ThreadPoolExecutor(1, "reflection"), threading.Event()
        self.save()
