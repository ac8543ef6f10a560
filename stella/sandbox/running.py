"""A command from its start to its `Outcome`, and `Service` for one that outlives its call."""

import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from stella.config.settings import SandboxSettings
from stella.core.errors import Interrupted, StellaError
from stella.core.guarantees import Guarantee
from stella.core.log import suppress
from stella.core.report import Denial, Violation
from stella.core.text import one_line, plain_output, whole_tail
from stella.sandbox import hints
from stella.sandbox.backends.base import SandboxInstance
from stella.sandbox.command import Command, Outcome
from stella.sandbox.control_files import ControlSnapshot
from stella.sandbox.egress import MAX_DENIALS, EgressRules, NetworkActivity
from stella.sandbox.git_hints import GitHints
from stella.sandbox.pool import SandboxPool
from stella.sandbox.process import ExitStatus
from stella.sandbox.toolchains.caches import SYSTEM_TEMP, Caches

if TYPE_CHECKING:
    from stella.sandbox.egress.gateway import Gateway
    from stella.sandbox.leftovers import Leftovers

OnReport: TypeAlias = Callable[[Outcome], object]

_PENDING_REPORTS_TIMEOUT_S = 1.0
_STDERR_TAIL_BYTES = 300
_NO_ACTIVITY = NetworkActivity()


class Admission(NamedTuple):
    """What holds for a command that may start, and what it may reach."""

    guarantees: tuple[str, ...]
    rules: EgressRules


class RunningCommand:
    """A command started in a sandbox instance, which goes back to the pool when it ends.

    A confined one has `before`, the control files as they were when it started. One whose writes
    are limited has the user's `caches`.
    """

    def __init__(
        self,
        instance: SandboxInstance,
        pool: SandboxPool,
        command: Command,
        settings: SandboxSettings,
        admission: Admission,
        before: ControlSnapshot | None,
        caches: Caches | None,
    ) -> None:
        self._instance = instance
        self._pool = pool
        self._command = command
        self._settings = settings
        self._guarantees, self._rules = admission
        self._before = before
        self._gateway: Gateway | None = None
        self._stderr_start = hints.stderr_file_size() if command.passthrough else None
        self._caches = caches
        self._git_hints: GitHints | None = None
        self._leftovers: Leftovers | None = None
        instance.is_in_use = True
        try:
            if before and Guarantee.CONTROL_FILES in self._guarantees:
                self._git_hints = GitHints(
                    command, before.workspace, instance.plan.mounts.read_only
                )
            if instance.plan.temp and (moved := self._moved_caches()):
                self._open_leftovers().ignore_moved(moved)
            self._supervisor = instance.start(command, settings, caches)
        except BaseException:
            pool.release(instance)
            raise
        instance.process.on_network_report = self._handle_network_report
        instance.process.on_leftovers = self._handle_leftovers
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
                # Now, since its $TMPDIR may go as soon as the pool has the instance back.
                if moved := self._moved_caches():
                    self._open_leftovers().add_moved(moved)
            finally:
                self.close()
            outcome = self._outcome(status)
        except KeyboardInterrupt:
            if self._before and on_report:
                on_report(self.drain_report())
            raise
        if self._before and on_report:
            on_report(outcome)
        return outcome

    def close(self) -> None:
        """Kill the command if it still runs, and give its instance back. `wait` ends with this."""
        try:
            try:
                self._supervisor.close()
            finally:
                self._instance.process.on_network_report = None
                self._instance.process.on_leftovers = None
                if self._gateway:
                    self._gateway.close()
        finally:
            self._pool.release(self._instance)

    def drain_report(self) -> Outcome:
        """A confined command's denials and violations since the last call. It may still run."""
        self._wait_for_pending_reports()
        activity = self._gateway.take() if self._gateway else _NO_ACTIVITY
        violations = self._violations(activity)
        self.accept_control_files()
        return replace(
            Outcome(0, b"", b"", False, 0.0, self._instance.backend.name, self._guarantees),
            denials=activity.denials,
            violations=violations,
            connections=activity.connections,
        )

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

    def _handle_network_report(self, report: Any) -> None:
        self._gateway = self._gateway or self._instance.open_gateway(self._rules)
        self._gateway.handle(report)

    def _handle_leftovers(self, layer: int, upper_fd: int) -> None:
        plan = self._instance.plan
        lower = plan.layers.overlays[layer][0]
        if self._caches and (lower == SYSTEM_TEMP or plan.reaches_hosts):
            self._open_leftovers().add_layer(f"/proc/self/fd/{upper_fd}", lower)

    def _moved_caches(self) -> list[tuple[str, str]]:
        """Those in $TMPDIR, if the command may have put downloads in them."""
        if self._caches and self._instance.plan.reaches_hosts:
            return self._caches.moved_to(self._instance.temp)
        return []

    def _open_leftovers(self) -> "Leftovers":
        if not self._leftovers:
            # Most commands leave nothing, and are spared these imports.
            from stella.sandbox.leftovers import Leftovers
            from stella.sandbox.write_advice import WriteAdvice

            assert self._caches
            assert self._before
            advice = WriteAdvice(self._command, self._instance, self._caches, self._before)
            self._leftovers = Leftovers(advice)
        return self._leftovers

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
        # A service's is left for `drain_report`.
        gateway = None if command.is_service else self._gateway
        activity = gateway.take() if gateway else _NO_ACTIVITY
        outcome = Outcome(
            exit_code=code if code >= 0 else 128 - code,
            stdout=stdout.value(),
            stderr=stderr.value(),
            timed_out=supervisor.timed_out,
            duration=supervisor.duration,
            backend=instance.backend.name,
            guarantees=self._guarantees,
            denials=activity.denials,
            violations=self._violations(activity),
            signal=-code if code < 0 else None,
            output_bytes=stdout.total + stderr.total,
            cpu_time=status.cpu_time,
            peak_memory=supervisor.peak_memory,
            started=status.exec_errno is None,
            connections=activity.connections,
            killed_background=supervisor.killed_background,
        )
        if activity is not _NO_ACTIVITY:
            unexpected, settings = self._unexpected(activity), self._settings
            notes += hints.network_hints(
                command, outcome, activity, unexpected, settings, instance.backend
            )
        if self._before and status.exec_errno is None:
            notes += self._file_hints(outcome, self._before)
        return replace(outcome, hints=tuple(notes)) if notes else outcome

    def _file_hints(self, outcome: Outcome, before: ControlSnapshot) -> Iterator[str]:
        """What a confined command was kept from writing, or wrote in vain."""
        command, instance = self._command, self._instance
        output = hints.readable_output(command, outcome, self._stderr_start)
        if outcome.exit_code and not outcome.timed_out:
            yield from hints.failure_hints(command, outcome, output, instance, before, self._caches)
        if self._git_hints:
            yield from self._git_hints.after(output or b"")
        if self._leftovers:
            yield from self._leftovers.notices()

    def _violations(self, activity: NetworkActivity) -> tuple[Violation, ...]:
        violations = self._before.violations() if self._before else ()
        if not self._settings.fail_on_denial:
            return violations
        violations += tuple(each.as_violation() for each in self._unexpected(activity))
        if activity.is_incomplete:
            detail = f"there were more than the {MAX_DENIALS:,} denials that can be listed"
            violations += (Violation("denial", detail),)
        return violations

    def _unexpected(self, activity: NetworkActivity) -> list[Denial]:
        """Each distinct denial that `expected_denials` does not cover."""
        distinct, expected = list(dict.fromkeys(activity.denials)), self._settings.expected_denials
        if not (distinct and expected):
            return distinct
        # Like the gateway, it needs `ipaddress`, which most commands are spared.
        from stella.policy.allowlist import is_expected

        return [each for each in distinct if not is_expected(each, expected)]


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
                said = plain_output(whole_tail(last_line).decode(errors="replace"))
                clauses = (said, *outcome.hints)
                details = one_line("; ".join(filter(None, clauses)))
                self.exit_reason = f"it ended with exit code {outcome.exit_code}"
                self.exit_reason += f" ({details})" if details else ""
        except StellaError as error:
            self.exit_reason = str(error)
