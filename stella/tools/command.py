"""The one path of every command: launch it through the sandbox, and account for it in the run."""

import shlex
from dataclasses import replace
from pathlib import Path

from stella.core.confinement import SandboxReport, Violation
from stella.core.errors import SandboxError
from stella.core.events import Denied
from stella.core.settings import SandboxSettings
from stella.sandbox import Command, Outcome, Sandbox
from stella.store.denials import add_denials
from stella.tools.tool import Context


class Commands:
    """A session's commands. The account is kept in memory, where no command can alter it."""

    def __init__(self, root: Path, settings: SandboxSettings) -> None:
        self._sandbox = Sandbox(root, settings)
        if settings.fail_on_denial:
            # A run that could not see a denial must not pass for one that had none.
            self._sandbox.check()
        self._settings = settings
        self._unconfined = 0
        self._confined: list[Outcome] = []

    @property
    def confines_all(self) -> bool:
        return self._settings.scope == "all"

    def run(
        self, command: Command, context: Context, *, confined: bool, reason: str | None = None
    ) -> Outcome:
        """`reason` is what the ledger shows for the changes. Default: the command itself."""
        # Counted first: a launch that is interrupted has no outcome, but it ran.
        self._unconfined += not confined
        earlier = len(context.run.violations)
        with context.run.watching(reason or shlex.join(command.argv)):
            outcome = self._sandbox.run(command, confined=confined, cancel=context.cancel)
        if confined:
            self._confined.append(outcome)
        add_denials(context.run.store, context.run.id, outcome.denials)
        for denial in outcome.denials:
            context.emit(Denied(denial.call, denial.address, denial.program))
        if (broken := context.run.violations[earlier:]) and not command.passthrough:
            hint = f"{broken[0].detail}, which makes this run fail"
            return replace(outcome, hints=(*outcome.hints, hint))
        return outcome

    def take_account(self) -> tuple[SandboxReport, tuple[Violation, ...]]:
        """What was launched since the last account, and which rules it broke."""
        outcomes, self._confined = self._confined, []
        unconfined, self._unconfined = self._unconfined, 0
        backend, guarantees = self._enforced(outcomes)
        denials = tuple(denial for outcome in outcomes for denial in outcome.denials)
        report = SandboxReport(self._settings.scope, backend, guarantees, unconfined, denials)
        return report, tuple(each for outcome in outcomes for each in outcome.violations)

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
