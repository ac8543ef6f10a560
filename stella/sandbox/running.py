"""A command from its start to its `Outcome`, and `Service` for one that outlives its call."""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TypeAlias

from stella.config.settings import SandboxSettings
from stella.core.errors import Interrupted, StellaError
from stella.core.log import suppress
from stella.core.report import Denial, Violation
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.sandbox import hints
from stella.sandbox.backends.base import SandboxInstance
from stella.sandbox.command import Command, Outcome
from stella.sandbox.control_files import ControlSnapshot
from stella.sandbox.pool import SandboxPool
from stella.sandbox.process import ExitStatus

OnReport: TypeAlias = Callable[[Outcome], object]

_PENDING_REPORTS_TIMEOUT_S = 1.0
_STDERR_TAIL_BYTES = 300


class RunningCommand:
    """A command started in a sandbox instance, which goes back to the pool when it ends.

    A confined one has `before`, the control files as they were when it started.
    """

    def __init__(
        self,
        instance: SandboxInstance,
        pool: SandboxPool,
        command: Command,
        settings: SandboxSettings,
        guarantees: tuple[str, ...],
        before: ControlSnapshot | None,
    ) -> None:
        self._instance = instance
        self._pool = pool
        self._command = command
        self._fail_on_denial = settings.fail_on_denial
        self._guarantees = guarantees
        self._before = before
        self._denials_reported = 0
        self._stderr_start = hints.stderr_file_size() if command.passthrough else None
        instance.is_in_use = True
        try:
            self._supervisor = instance.start(command, settings)
        except BaseException:
            pool.release(instance)
            raise
        self.take_pipes = self._supervisor.streams.take_pipes

    def wait(
        self,
        cancel: threading.Event | None = None,
        on_report: OnReport | None = None,
        *,
        prewarm: bool = False,
    ) -> Outcome:
        """Supervise the command until it ends. If this raises, its tree has been killed."""
        try:
            try:
                # The command is loading its program, and this thread has nothing else to do.
                self._pool.reap()
                if prewarm:
                    self._pool.prewarm(self._instance, self._command)
                status = self._supervisor.wait(cancel)
            finally:
                self._close()
            outcome = self._outcome(status)
        except KeyboardInterrupt:
            if self._before and on_report:
                with uninterrupted():
                    on_report(self.drain_report())
            raise
        if self._before and on_report:
            on_report(outcome)
        return outcome

    def drain_report(self) -> Outcome:
        """A confined command's denials and violations since the last call. It may still run."""
        self._wait_for_pending_reports()
        denials = tuple(self._instance.process.denials[self._denials_reported :])
        self._denials_reported += len(denials)
        violations = self._violations(denials)
        self.accept_control_files()
        backend = self._instance.backend.name
        return Outcome(0, b"", b"", False, 0.0, backend, self._guarantees, denials, violations)

    def accept_control_files(self) -> None:
        """Count only later changes to the control files as this command's violations."""
        if self._before:
            self._before = self._before.latest()

    def _wait_for_pending_reports(self) -> None:
        """Let the thread in `wait` read what the launcher has already sent."""
        deadline = time.monotonic() + _PENDING_REPORTS_TIMEOUT_S
        poller = select.poll()
        poller.register(self._instance.process.fd, select.POLLIN)
        while self._instance.is_in_use and poller.poll(0) and time.monotonic() < deadline:
            time.sleep(0.001)

    def _close(self) -> None:
        try:
            self._supervisor.close()
        finally:
            self._pool.release(self._instance)

    def _outcome(self, status: ExitStatus) -> Outcome:
        command, instance, supervisor = self._command, self._instance, self._supervisor
        stdout, stderr = supervisor.streams.stdout, supervisor.streams.stderr
        notes = [supervisor.exceeded_limit] if supervisor.exceeded_limit else []
        if status.exec_errno is not None:
            why = hints.exec_failure(command, status.exec_errno)
            if command.passthrough:
                notes.append(why)
            else:
                stderr.add(f"{why}\n".encode())
        code = os.waitstatus_to_exitcode(status.wait_status)
        denials = tuple(instance.process.denials)
        outcome = Outcome(
            exit_code=code if code >= 0 else 128 - code,
            stdout=stdout.value(),
            stderr=stderr.value(),
            timed_out=supervisor.timed_out,
            duration=supervisor.duration,
            backend=instance.backend.name,
            guarantees=self._guarantees,
            denials=denials,
            violations=self._violations(denials),
            signal=-code if code < 0 else None,
            output_bytes=stdout.total + stderr.total,
            cpu_time=status.cpu_time,
            peak_memory=supervisor.peak_memory,
        )
        needs_hints = status.exec_errno is None and (code or instance.process.dropped_denials)
        if self._before and needs_hints:
            workspace = self._before.workspace
            notes += hints.confined_hints(command, outcome, instance, workspace, self._stderr_start)
        return replace(outcome, hints=tuple(notes)) if notes else outcome

    def _violations(self, denials: tuple[Denial, ...]) -> tuple[Violation, ...]:
        violations = self._before.violations() if self._before else ()
        if not self._fail_on_denial:
            return violations
        details = (
            f"{each.program or 'a program'} was refused {each.call} to "
            f"{each.address or 'an unknown address'}"
            for each in dict.fromkeys(denials)
        )
        return (*violations, *(Violation("denial", one_line(detail)) for detail in details))


class Service:
    """A long-lived command. A thread supervises it, while the caller uses its stdin and stdout."""

    def __init__(self, running: RunningCommand) -> None:
        # Taken before the thread starts, or the supervisor would capture the replies as output.
        stdin, stdout = running.take_pipes()
        self.stdin = open(stdin, "wb", buffering=0)  # noqa: SIM115 - closed by `close`
        self.stdout = open(stdout, "rb", buffering=0)  # noqa: SIM115
        self.drain_report = running.drain_report
        self.accept_control_files = running.accept_control_files
        # Why it ended, as a clause for an error message.
        self.exit_reason = "it was stopped"
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._supervise, args=(running,), daemon=True)
        self._thread.start()

    def has_ended(self, within: float = 0.0) -> bool:
        self._thread.join(within)
        return not self._thread.is_alive()

    def close(self, grace: float = 0.0) -> None:
        """Close its stdin, and after `grace` seconds kill its whole tree."""
        with closing(self.stdout):
            try:
                self.stdin.close()
                self._thread.join(grace)
            finally:
                self._stop.set()
                self._thread.join()

    def _supervise(self, running: RunningCommand) -> None:
        try:
            with suppress(Interrupted):
                outcome = running.wait(self._stop)
                last_line = outcome.stderr.strip().rpartition(b"\n")[2][-_STDERR_TAIL_BYTES:]
                clauses = (last_line.decode(errors="replace"), *outcome.hints)
                details = one_line("; ".join(filter(None, clauses)))
                self.exit_reason = f"it ended with exit code {outcome.exit_code}"
                self.exit_reason += f" ({details})" if details else ""
        except StellaError as error:
            self.exit_reason = str(error)
