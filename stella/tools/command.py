"""The one path of every command: launch it through the sandbox, and account for it in the run."""

import shlex
from dataclasses import replace

from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.events import Denied, Notice
from stella.core.report import SandboxReport, Violation
from stella.ledger import Run
from stella.policy import PathPolicy
from stella.sandbox import Command, Outcome, Sandbox, Service
from stella.store.runs import add_denials
from stella.tools.tool import Context


class Commands:
    """A session's commands. The account is kept in memory, where no command can alter it."""

    def __init__(self, paths: PathPolicy, settings: SandboxSettings) -> None:
        self._sandbox = Sandbox(paths, settings)
        if settings.fail_on_denial:
            # A run that could not see a denial must not pass for one that had none.
            self._sandbox.check()
        self._settings = settings
        self._unconfined = 0
        self._has_warned = False
        self._confined: list[Outcome] = []
        self._confined_services: list[Service] = []

    @property
    def confines_all(self) -> bool:
        return self._settings.scope == "all"

    def run(
        self, command: Command, context: Context, *, confined: bool, reason: str | None = None
    ) -> Outcome:
        """`reason` is what the ledger shows for the changes. Default: the command itself."""
        # Counted first: a launch that is interrupted has no outcome, but it ran.
        self._unconfined += not confined
        if confined and not self._has_warned:
            self._has_warned = True
            if warning := self._sandbox.warning():
                context.emit(Notice(warning))
        earlier = len(context.run.violations)
        told: list[Outcome] = []
        try:
            with context.run.track_changes(reason or shlex.join(command.argv)):
                outcome = self._sandbox.run(
                    command, confined=confined, cancel=context.cancel, on_report=told.append
                )
        finally:
            self._confined += told
            for each in told:
                if each.denials:
                    _record_denials(each, context)
        if (notes := broken_rule(context, earlier)) and not command.passthrough:
            return replace(outcome, hints=(*outcome.hints, *notes))
        return outcome

    def launch(self, command: Command) -> Service:
        """Start a command that outlives the call. The caller watches the workspace and stops it."""
        service = Service(self._sandbox.launch(command, confined=self.confines_all))
        if self.confines_all:
            self._confined_services.append(service)
        else:
            self.count_unconfined()
        return service

    def count_unconfined(self) -> None:
        """For what this run can use outside the sandbox, though it did not launch it."""
        self._unconfined += 1

    def check_services(self, context: Context) -> list[Outcome]:
        """Account for what the confined services did since the last check."""
        services = self._confined_services
        self._confined_services = [each for each in services if not each.has_ended()]
        outcomes = [each.drain_report() for each in services]
        self._confined += outcomes
        for outcome in outcomes:
            _record_denials(outcome, context)
        return outcomes

    def backend(self) -> str | None:
        """The one that a confined command would get, if any works."""
        return self._enforced([])[0]

    def take_account(self, run: Run) -> tuple[SandboxReport, tuple[Violation, ...]]:
        """What was launched since the last account, and which rules it or the `run` broke."""
        outcomes, self._confined = self._confined, []
        unconfined, self._unconfined = self._unconfined, 0
        backend, guarantees = self._enforced(outcomes)
        denials = tuple(denial for outcome in outcomes for denial in outcome.denials)
        report = SandboxReport(self._settings.scope, backend, guarantees, unconfined, denials)
        # Every service that was running sees the same change to a control file.
        violations = dict.fromkeys(each for outcome in outcomes for each in outcome.violations)
        return report, (*violations, *run.violations)

    def close(self) -> None:
        self._sandbox.close()

    def _enforced(self, outcomes: list[Outcome]) -> tuple[str | None, tuple[str, ...]]:
        if outcomes:
            first, *others = outcomes
            held = [each for each in first.guarantees if all(each in o.guarantees for o in others)]
            return first.backend, tuple(held)
        try:
            return self._sandbox.enforced()
        except SandboxError:
            return None, ()


def broken_rule(context: Context, earlier: int) -> tuple[str, ...]:
    """A note for the model, if the run has more violations than the `earlier` count."""
    broken = context.run.violations[earlier:]
    return (f"{broken[0].detail}, which makes this run fail",) if broken else ()


def _record_denials(outcome: Outcome, context: Context) -> None:
    add_denials(context.run.store, context.run.id, outcome.denials)
    for denial in outcome.denials:
        context.emit(Denied(denial.call, denial.address, denial.program))
