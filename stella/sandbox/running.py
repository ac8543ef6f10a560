"""One command from its start to its outcome."""

import os
import select
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from stella.config.settings import SandboxSettings
from stella.core.report import Denial, Violation
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.sandbox import hints
from stella.sandbox.backends import Backend, Cell
from stella.sandbox.cells import Cells
from stella.sandbox.control import ControlFiles, Snapshot
from stella.sandbox.environment import Environment
from stella.sandbox.supervisor import Result, Supervisor
from stella.sandbox.values import Command, Outcome

Account: TypeAlias = Callable[[Outcome], object]

_CATCH_UP_S = 1.0


class Terms(NamedTuple):
    """What a confined command is held to."""

    backend: Backend
    guarantees: tuple[str, ...]
    workspace: str
    control_files: ControlFiles
    before: Snapshot


class RunningCommand:
    def __init__(
        self,
        cell: Cell,
        cells: Cells,
        command: Command,
        settings: SandboxSettings,
        terms: Terms | None,
    ) -> None:
        self._cell, self._cells, self._command = cell, cells, command
        self._settings, self._terms = settings, terms
        self._supervisor: Supervisor | None = None
        self._denials_told = 0
        self._log_start = hints.log_size() if command.passthrough else None

    def start(self, environment: Environment, *, is_conversation: bool) -> None:
        self._cell.is_in_use = True
        try:
            self._supervisor = Supervisor(
                self._cell, self._command, self._settings, is_conversation=is_conversation
            )
            self._supervisor.start(environment.block(self._command, self._cell))
        except BaseException:
            self._close()
            raise

    def take_pipes(self) -> tuple[int, int]:
        """The command's stdin and stdout, which become the caller's to use and to close."""
        assert self._supervisor is not None
        return self._supervisor.streams.take_pipes()

    def wait(
        self,
        cancel: threading.Event | None = None,
        prepares_next: bool = False,
        account: Account | None = None,
    ) -> Outcome:
        """Supervise the command until it ends. Whatever is raised, its tree is gone."""
        assert self._supervisor is not None
        terms, plan = self._terms, self._cell.plan
        try:
            try:
                # The command is loading its program, and this thread has nothing else to do.
                self._cells.sweep()
                is_ordinary = self._command.view == "workspace" and not plan.shares_stdio
                if prepares_next and is_ordinary and terms and terms.backend.confinement:
                    self._cells.prepare(terms.backend, self._cell, self._command)
                result = self._supervisor.wait(cancel)
            finally:
                self._close()
            outcome = self._outcome(self._supervisor, result)
        except KeyboardInterrupt:
            if terms and account:
                with uninterrupted():
                    account(self.drain_report())
            raise
        if terms and account:
            account(outcome)
        return outcome

    def drain_report(self) -> Outcome:
        """What a confined command has tried since this was last asked. It need not have ended."""
        terms = self._terms
        assert terms is not None
        self._catch_up()
        denials = tuple(self._cell.process.record.denials[self._denials_told :])
        self._denials_told += len(denials)
        violations = self._violations(terms, denials)
        self.accept_control_files()
        backend = terms.backend.name
        return Outcome(0, b"", b"", False, 0.0, backend, terms.guarantees, denials, violations)

    def accept_control_files(self) -> None:
        """Hold the command to the control files as they are now."""
        if terms := self._terms:
            self._terms = terms._replace(before=terms.control_files.snapshot())

    def _catch_up(self) -> None:
        """Let the thread in `wait` take in the reports that have been sent to it by now."""
        poller, deadline = select.poll(), time.monotonic() + _CATCH_UP_S
        if self._cell.is_in_use:
            poller.register(self._cell.process.fd, select.POLLIN)
        while self._cell.is_in_use and poller.poll(0) and time.monotonic() < deadline:
            time.sleep(0.001)

    def _close(self) -> None:
        try:
            if self._supervisor:
                self._supervisor.close()
        finally:
            self._cell.is_in_use = False
            self._cells.retire(self._cell)

    def _outcome(self, supervisor: Supervisor, result: Result) -> Outcome:
        terms, record, ending = self._terms, self._cell.process.record, result.ending
        stdout, stderr = supervisor.streams.stdout, supervisor.streams.stderr
        notes = [result.breach] if result.breach else []
        if ending.not_run is not None:
            why = hints.not_run(self._command, ending.not_run)
            if self._command.passthrough:
                notes.append(why)
            else:
                stderr.add(f"{why}\n".encode())
        code = os.waitstatus_to_exitcode(ending.status)
        outcome = Outcome(
            exit_code=code if code >= 0 else 128 - code,
            stdout=stdout.value(),
            stderr=stderr.value(),
            timed_out=result.timed_out,
            duration=result.duration,
            backend=terms.backend.name if terms else "none",
            guarantees=terms.guarantees if terms else (),
            denials=tuple(record.denials),
            violations=self._violations(terms, tuple(record.denials)) if terms else (),
            signal=-code if code < 0 else None,
            output_bytes=stdout.total + stderr.total,
            cpu_time=ending.cpu_time,
            peak_memory=result.peak_memory,
        )
        if terms and ending.not_run is None and (code or record.uncounted):
            is_seen = not self._command.passthrough
            said = outcome.stdout + outcome.stderr if is_seen else hints.log_since(self._log_start)
            notes += hints.confined_hints(
                self._command, outcome, said, terms.backend, record, terms.workspace
            )
        return replace(outcome, hints=tuple(notes)) if notes else outcome

    def _violations(self, terms: Terms, denials: tuple[Denial, ...]) -> tuple[Violation, ...]:
        violations = terms.before.violations()
        if not self._settings.fail_on_denial:
            return violations
        details = (
            f"{each.program or 'a program'} was refused {each.call} to "
            f"{each.address or 'an unknown address'}"
            for each in dict.fromkeys(denials)
        )
        return (*violations, *(Violation("denial", one_line(detail)) for detail in details))
