"""Commands that go on after the call that started them, until they end or their run does.

While any runs, whatever changes in the workspace is the run's, also between its calls.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

from stella.core.errors import Interrupted, SandboxError
from stella.core.events import Emit, Notice
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.ledger import Run
from stella.runtime.output import LiveOutput
from stella.sandbox import Command, Outcome, WorkspaceSandbox

# A `threading.Event` cannot be waited for together with a thread.
_CHECK_S = 0.02


class BackgroundCommand:
    """Supervises one command on a thread, which touches neither the ledger nor the event stream."""

    def __init__(self, reason: str) -> None:
        self.reason, self.started = reason, time.monotonic()
        self.output = LiveOutput()
        # Once it has ended by itself, it has one of these two.
        self.outcome: Outcome | None = None
        self.error: Exception | None = None
        # A confined command's denials and violations, even if it was stopped.
        self.reports: list[Outcome] = []
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, sandbox: WorkspaceSandbox, command: Command, *, confined: bool) -> None:
        command = replace(command, sink=self.output, awaits_tree=True)
        thread = threading.Thread(target=self._run, args=(sandbox, command, confined), daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            self.error = SandboxError(f"the command was not started: {error}; run fewer at once")
        else:
            self._thread = thread

    def wait(self, seconds: float, shown: LiveOutput, cancel: threading.Event) -> None:
        """Return when it has ended, or after that long. `shown` gets its unread output."""
        deadline = time.monotonic() + seconds
        try:
            self.output.mirror_to(shown)
            while self._thread and self.is_running and (left := deadline - time.monotonic()) > 0:
                if cancel.is_set():
                    raise Interrupted
                self._thread.join(min(left, _CHECK_S))
        finally:
            self.output.mirror_to(None)

    def stop(self) -> None:
        """Kill its tree, and wait until that is gone."""
        self._stop.set()
        if self._thread:
            self._thread.join()

    def _run(self, sandbox: WorkspaceSandbox, command: Command, confined: bool) -> None:
        try:
            self.outcome = sandbox.run(
                command,
                confined=confined,
                cancel=self._stop,
                is_last=True,
                on_report=self.reports.append,
            )
        except Interrupted:
            return
        except Exception as error:  # noqa: BLE001 - raised by the call that asks how it ended
            self.error = error


class BackgroundCommands:
    """Those of one run that have not been collected. It is for the run's own thread."""

    def __init__(self) -> None:
        # Each with what reports its end.
        self._commands: dict[BackgroundCommand, Callable[[], None]] = {}
        self._run: Run | None = None

    def __len__(self) -> int:
        return len(self._commands)

    def add(self, command: BackgroundCommand, run: Run, on_end: Callable[[], None]) -> None:
        """Call this before the command starts."""
        self._commands[command], self._run = on_end, run
        self._track()

    def collect(self) -> None:
        """Record what they have changed so far, and report those that have ended."""
        if self._run:
            with uninterrupted():
                for ended in [each for each in self._commands if not each.is_running]:
                    self._commands.pop(ended)()
            self._track()

    def stop_all(self, emit: Emit) -> None:
        if self._run:
            with uninterrupted():
                running = [each for each in self._commands if each.is_running]
                for each in running:
                    each.stop()
            self.collect()
            for each in running:
                emit(Notice(f"stopped the background command: {one_line(each.reason, 100)}"))

    def _track(self) -> None:
        assert self._run
        self._run.track_background(" & ".join(each.reason for each in self._commands) or None)
        # Only now, so that after an interrupt the next `collect` ends the tracking.
        self._run = self._run if self._commands else None
