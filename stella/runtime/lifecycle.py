"""The lifecycle of a run, which is the same for a session's turn, `stella exec` and an undo.

`Runtime.start_run` records the run and gives its context. The caller does the work, turns however
that ended into a `RunResult`, and passes it to `Runtime.end_run`, which applies the violations,
saves the run and sums it up.
"""

import os
import shlex
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from stella.config.loading import load_settings, locate_store, read_policy
from stella.config.locations import find_workspace
from stella.core import report
from stella.core.errors import StellaError, UsageError, as_interrupted
from stella.core.events import Emit, Event, Failure, FileChange, Notice
from stella.core.log import suppress
from stella.core.report import Status, Summary
from stella.core.signals import uninterrupted
from stella.core.text import counted, some_of
from stella.evidence.report import ExecReport
from stella.ledger import Ledger
from stella.policy import NetworkPolicy, PathPolicy, absent_path_notices
from stella.runtime.commands import Approve, CommandRunner, RunContext
from stella.sandbox import Command, Outcome
from stella.store import Store

if TYPE_CHECKING:
    from stella.ledger.undo import UndoOptions, UndoPlan
    from stella.runtime.warm import WarmCache

RunKind = Literal["run", "call", "exec", "undo"]
# The exit code of GNU `timeout`.
_TIMED_OUT = 124
_MAX_SKIPPED_SHOWN = 20
_NOTHING_KNOWN = ExecReport(None, 0)


class RunResult(NamedTuple):
    """How a run's work ended. A violation can still make the run an error."""

    status: Status = "completed"
    reason: str | None = None

    @classmethod
    def of_error(cls, error: BaseException) -> "RunResult":
        if isinstance(error, KeyboardInterrupt):
            return cls("aborted", str(as_interrupted(error)))
        return cls("error", str(error) if isinstance(error, StellaError) else repr(error))


class Runtime:
    """One workspace's settings, path policy, ledger and command runner, with one run at a time."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None,
        flags: Mapping[str, object],
        on_event: Emit | None = None,
        approve: Approve | None = None,
        *,
        has_one_command: bool = False,
        warm: "WarmCache | None" = None,
        control_files: tuple[str, ...] = (),
        launches: bool = True,
    ) -> None:
        """With `warm`, it borrows the parts that are slow to build, and `close` gives them back.

        `control_files` are the absolute paths of more files to protect. Without `launches`, the
        caller must run no command.
        """
        self._on_event = on_event
        self._has_one_command = has_one_command
        # Since the last run ended, so that the first summary has the settings' notices too.
        self._events: list[Event] = []
        self._ledger: Ledger | None = None
        self._kind: RunKind | None = None
        self._is_closed = False
        self.current: RunContext | None = None
        self.changes: list[FileChange] = []
        # Only ever appended to, so any thread may read it.
        self.run_ids: list[int] = []
        self.root = find_workspace(workspace)
        policy = read_policy(flags)
        self.settings = settings = load_settings(self.root, flags, self.emit, policy)
        self.policy_path = policy_path = policy.path if policy else None
        state_dir = locate_store(self.root, flags).state_dir
        named = (policy_path, *control_files) if policy_path else control_files
        described = self.root, settings.sandbox, settings.ledger, named, state_dir
        self._warm = parts = warm and warm.borrow(self.emit, *described, launches=launches)
        self.paths = parts.paths if parts else PathPolicy(*described)
        self.cancel = parts.cancel if parts else threading.Event()
        sandbox = parts.sandbox if parts else None
        self.commands = CommandRunner(self.paths, settings.sandbox, approve, policy, sandbox)
        for notice in absent_path_notices(settings.sandbox, "--deny-read"):
            self.emit(Notice(notice))
        # An MCP server may start before the first run does.
        if self.commands.confines_all and self.paths.reads and self.existing_store():
            self._check_for_denied_copies()

    def emit(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, FileChange):
            self.changes.append(event)
        if self._on_event:
            self._on_event(event)

    def require_open(self) -> None:
        if self._is_closed:
            raise UsageError("this session is closed; open a new one")

    def open_ledger(self) -> Ledger:
        """Opened on first use, so that a run that cannot start leaves no `.stella` behind."""
        self.require_open()
        if self._ledger is None and self._warm:
            self._ledger = self._warm.open_ledger()
        elif self._ledger is None:
            self._ledger = Ledger(
                self.paths,
                self.emit,
                self.settings.ledger,
                cancel=self.cancel,
                has_one_command=self._has_one_command,
            )
        return self._ledger

    def existing_store(self) -> Store | None:
        """The store, for a reader that must not create one."""
        return self.open_ledger().store if self._ledger or Store.exists(self.paths.store) else None

    def start_run(self, kind: RunKind, task: str, model: str | None = None) -> RunContext:
        if kind != "undo":
            self._check_for_denied_copies()
        run = self.open_ledger().start_run(kind, task, model)
        self.run_ids.append(run.id)
        self._kind = kind
        self.current = RunContext(self.paths, run, self.emit, self.cancel, self.changes)
        return self.current

    def end_run(self, result: RunResult) -> Summary:
        """Save the current run and sum it up. The summary comes from memory, not from the store."""
        assert self.current is not None
        with uninterrupted():
            # The ledger meets the same fault below.
            with suppress(StellaError):
                self.current.background.stop_all(self.emit)
            run, self.current = self.current.run, None
            sandbox = report.NOTHING_LAUNCHED
            violations = tuple(run.violations)
            # An undo launches nothing, and need not probe the sandbox to say so.
            if self._kind != "undo":
                sandbox, in_sandbox = self.commands.drain_report()
                violations = in_sandbox + violations
            if violations:
                result = RunResult("error", "; ".join(each.detail for each in violations[:3]))
            cost = report.cost_of(self._events)
            try:
                self.open_ledger().end_run(run, result.status, result.reason, cost)
            except StellaError as error:
                if self._kind == "undo":
                    raise
                if self._kind == "exec":
                    # The command's exit code stands.
                    self.emit(Notice(f"{error}. The next command will finish this run's record"))
                else:
                    # A turn's files did change, so its caller still needs the summary.
                    result = RunResult.of_error(error)
                    self.emit(Failure(str(error)))
            finally:
                events, self._events = report.join_text(self._events), []
        return Summary(
            run_id=run.id,
            status=result.status,
            cost_usd=cost,
            reason=result.reason,
            events=events,
            sandbox=sandbox,
            violations=violations,
            files_touched=report.records_of(events, "file_tool"),
            shell_changes=report.records_of(events, "shell"),
        )

    def execute(
        self,
        command: Command,
        known: ExecReport = _NOTHING_KNOWN,
        on_report: Callable[[ExecReport], object] = lambda _: None,
    ) -> ExecReport:
        """Run one confined command as a run of its own, and add what it did to `known`.

        `on_report` is given as much as there is to say, even if this then raises.
        """
        self.commands.check_settings()
        line = shlex.join(command.argv)
        context = self.start_run("exec", line)
        known, outcomes = replace(known, run_id=context.run.id), list[Outcome]()
        try:
            outcome = self.commands.run(
                command, context, reason=line, always_confine=True, reports=outcomes
            )
        except BaseException as error:
            on_report(known := self._with_outcome(known, command, outcomes))
            summary = self.end_run(RunResult.of_error(error))
            on_report(_with_summary(known, summary))
            # The caller prints the error in place of its usual summary.
            for violation in summary.violations:
                self.emit(Notice(f"{violation.rule} violation: {violation.detail}"))
            raise
        on_report(known := self._with_outcome(known, command, outcomes))
        code = _TIMED_OUT if outcome.timed_out else outcome.exit_code
        summary = self.end_run(RunResult("error", f"exit code {code}") if code else RunResult())
        known = replace(known, exit_code=code or int(bool(summary.violations)))
        on_report(known := _with_summary(known, summary))
        for hint in outcome.hints:
            self.emit(Notice(hint))
        return known

    def _with_outcome(
        self, known: ExecReport, command: Command, outcomes: list[Outcome]
    ) -> ExecReport:
        if not outcomes:
            return known
        outcome, throwaway = outcomes[0], self.commands.throwaway_folders()
        is_open = command.network in (NetworkPolicy.ALLOW, NetworkPolicy.LEARN)
        return replace(
            known,
            policy=known.policy and {**known.policy, "throwaway": throwaway},
            started=outcome.started,
            timed_out=outcome.timed_out,
            duration_ms=round(outcome.duration * 1000, 3),
            backend=outcome.backend,
            guarantees=outcome.guarantees,
            records_denials=not is_open and self.commands.records_denials(),
            denials=outcome.denials,
            connections=report.merge_connections(outcome.connections),
        )

    def plan_undo(self, run_id: int | None, options: "UndoOptions | None" = None) -> "UndoPlan":
        """Work out what undoing a run would do, or raise why it cannot be undone."""
        # Here and below, so that a command that undoes nothing does not pay for loading it.
        from stella.ledger import undo

        # Once it has started a run, its store may be a temporary one, which these checks miss.
        if not self.run_ids:
            if not Store.exists(self.paths.store):
                raise undo.nothing_to_undo(run_id)
            if not Store.is_writable(self.paths.store):
                why = f"{self.paths.store.folder} is read-only; make it writable"
                raise StellaError(f"nothing was undone, because {why}")
        return undo.plan_undo(self.open_ledger(), run_id, options or undo.UndoOptions())

    def undo(self, plan: "UndoPlan") -> tuple[Summary, "UndoPlan"]:
        """Carry out a plan, as a run of its own. Also returns the plan as it was carried out."""
        from stella.ledger import undo

        context = self.start_run("undo", plan.restore.reason)
        try:
            plan = undo.apply_undo(self.open_ledger(), context.run, plan)
        except undo.UnfinishedRestore:
            # Left open in the store, as if its process had died, so that the next one finishes it.
            self.current = None
            self._events.clear()
            raise
        except BaseException as error:
            self.end_run(RunResult.of_error(error))
            raise
        return self.end_run(RunResult()), plan

    def undo_failed_run(self, run_id: int) -> int | None:
        """`--undo-on-failure`: take back what can be, name the rest, and give the undo's id."""
        from stella.ledger import undo

        try:
            if not undo.can_undo(self.open_ledger(), run_id):
                return None
            if others := undo.shares_work(self.open_ledger(), run_id):
                names = some_of([f"run {each}" for each in others])
                raise StellaError(
                    f"some may be the work of the overlapping {names}; "
                    f"`stella undo {run_id}` shows them, and asks"
                )
            summary, plan = self.undo(self.plan_undo(run_id, undo.UndoOptions(skip_conflicts=True)))
        except StellaError as error:
            self.emit(Notice(f"run {run_id} failed, and its changes were not undone: {error}"))
            return None
        for conflict in plan.skipped[:_MAX_SKIPPED_SHOWN]:
            self.emit(Notice(f"not undone: {conflict.path}: {conflict.reason}"))
        if (more := len(plan.skipped) - _MAX_SKIPPED_SHOWN) > 0:
            self.emit(Notice(f"not undone: {counted(more, 'more path')}"))
        return summary.run_id

    def _check_for_denied_copies(self) -> None:
        if self.commands.exposes_store():
            self.open_ledger().check_for_denied_copies()

    def close(self) -> None:
        """End whatever commands left running. A run still open is recovered by the next process."""
        self._is_closed = True
        with closing(self.commands):
            # A service may have changed it on its way out, when no run is left to fail.
            violation = self.commands.revert_services_policy_change()
            ledger, self._ledger = self._ledger, None
            if ledger and not self._warm:
                ledger.close()
        # Last, so that parts whose clean-up was interrupted are not used again.
        if self._warm:
            self._warm.give_back(has_open_run=self.current is not None)
        if violation:
            self.emit(Notice(f"{violation.rule} violation: {violation.detail}"))


def _with_summary(known: ExecReport, summary: Summary) -> ExecReport:
    return replace(known, violations=summary.violations, shell_changes=summary.shell_changes)
