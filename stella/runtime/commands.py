"""The one path of every command: approve it, launch it, track what it changes, and report it."""

import os
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from stella.config.loading import PolicyFile
from stella.config.settings import SandboxSettings
from stella.core.errors import Interrupted, NotAllowed, SandboxError, StoreFull, ToolError
from stella.core.events import Denied, Emit, FileChange, Notice
from stella.core.guarantees import Guarantee
from stella.core.log import suppress
from stella.core.report import SandboxReport, Violation, merge_connections
from stella.fs.paths import is_within
from stella.ledger import Run
from stella.policy import PathPolicy, steps_to
from stella.runtime.background import BackgroundCommand, BackgroundCommands
from stella.runtime.output import LiveOutput
from stella.sandbox import Command, Outcome, Service, WorkspaceSandbox
from stella.store.bash_calls import add_bash_call
from stella.store.runs import add_denials

if TYPE_CHECKING:
    from stella.runtime.policy_guard import HookSettingsGuard, PolicyGuard

# Given a command as a person would type it, says whether it may run outside the sandbox.
Approve: TypeAlias = Callable[[str], bool]
MAX_BACKGROUND = 16
_Reply = TypeVar("_Reply")
_STASH_HINT = (
    "`git stash --all` also stashes Stella's store, which stays in place, so a later `git stash "
    "pop` fails on .stella. With git 2.39 or newer it restores all else first, and `git stash "
    "drop` then finishes. To avoid this, use: git stash --all -- . ':!.stella'"
)
_UNCONFINED_LIST = (
    "--allow-host, --allow-socket and --policy bind only confined commands, and this one is not; "
    "add --sandbox all to confine every command"
)
_UNCONFINED_READS = (
    "--hide-secrets and --deny-read bind only the file tools and confined commands, and this one "
    "is not confined, so it can read what they deny; add --sandbox all to confine every command"
)


@dataclass(frozen=True, eq=False, repr=False)
class RunContext:
    """The run in progress, with its path policy, its event stream and its cancellation flag."""

    paths: PathPolicy
    run: Run
    emit: Emit
    # Set from another thread to stop the work.
    cancel: threading.Event
    # Every read and change of the session so far. It grows as they are recorded.
    changes: Sequence[FileChange] = ()
    # Of the command that is running, or that was interrupted.
    output: LiveOutput = field(default_factory=LiveOutput)
    background: BackgroundCommands = field(default_factory=BackgroundCommands)
    # The user typed the call. It needs no approval, and says nothing of the model's habits.
    is_users_own: bool = False

    def stop_if_cancelled(self) -> None:
        if self.cancel.is_set():
            raise Interrupted

    def cancellable(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same chunks, with a check for cancellation before each."""
        for chunk in chunks:
            self.stop_if_cancelled()
            yield chunk

    def violation_hints(self, known: int = 0) -> tuple[str, ...]:
        """A hint for the model, if the run has more than the `known` number of violations."""
        new = self.run.violations[known:]
        return (f"{new[0].detail}, which makes this run fail",) if new else ()

    def record_bash_call(
        self, script: str, ok: bool, duration_ms: float, timeout_ms: int | None
    ) -> None:
        """Keep a `bash` call for the foundry, which looks for repeated ones.

        `timeout_ms` is the one that the call named, if it did.
        """
        if self.is_users_own:
            return
        # The command's result stands even if it has filled the disk.
        with suppress(StoreFull):
            add_bash_call(self.run.store, self.run.id, script, ok, duration_ms, timeout_ms)


def shell_argv(script: str) -> tuple[str, ...]:
    """The arguments that run a script in bash, or in sh where there is no bash."""
    has_bash = any(os.access(f"{folder}/bash", os.X_OK) for folder in os.get_exec_path())
    # `--`, so that a script that starts with a dash is not read as the shell's own option.
    return ("bash" if has_bash else "sh", "-c", "--", script)


class CommandRunner:
    """Runs a workspace's commands, and collects what the sandbox reports for each run.

    The report is kept in memory, where no command can alter it.
    """

    def __init__(
        self,
        paths: PathPolicy,
        settings: SandboxSettings,
        approve: Approve | None = None,
        policy: PolicyFile | None = None,
        sandbox: WorkspaceSandbox | None = None,
    ) -> None:
        """A `sandbox` that is given stays the caller's to close."""
        self.confines_all = settings.scope == "all"
        self.allowed_hosts = settings.allow_hosts
        self._sandbox = sandbox or WorkspaceSandbox(paths, settings, keeps_temp=True)
        self.close = self._sandbox.end_session if sandbox else self._sandbox.close
        self._settings = settings
        self._approve = approve
        self._has_warned = False
        has_list = settings.allow_hosts or settings.allow_sockets or policy
        # For the first command that is not confined.
        self._unconfined_notices = [_UNCONFINED_LIST] if has_list else []
        self._unconfined_notices += [_UNCONFINED_READS] if settings.denies_reads else []
        self.exposes_store = self._sandbox.exposes_store
        self._policy_guard: PolicyGuard | None = None
        if policy:
            # Only a command that is given a policy file pays for loading this.
            from stella.runtime import policy_guard

            self._policy_guard = policy_guard.PolicyGuard(paths, policy)
        self._hook_guards: list[HookSettingsGuard] = []
        self._paths = paths
        # Once a service can write to the policy file, no change to it passes for the user's.
        self._service_can_change_policy = False
        # Since the last `drain_report`.
        self._unconfined_launches = 0
        self._confined_outcomes: list[Outcome] = []
        self._confined_services: list[Service] = []

    def check_settings(self) -> None:
        """Refuse `--fail-on-denial` up front where denials cannot be seen.

        Otherwise a run that launches nothing would pass for one that had no denial.
        """
        if self._settings.fail_on_denial:
            self._sandbox.check()

    def guard_hook_settings(self, files: Iterable[str]) -> None:
        """After each confined command, revert those of these files that it was able to change."""
        from stella.runtime.policy_guard import HookSettingsGuard

        is_protected = Guarantee.CONTROL_FILES in self._enforced([])[1]
        writable = self._paths.writable_folders
        self._hook_guards = [
            HookSettingsGuard(self._paths, file)
            for file in files
            if any(is_within(x, folder) for x in steps_to(file) for folder in writable)
            # No backend protects one that is absent.
            and not (is_protected and os.path.exists(file))
        ]

    def run(
        self,
        command: Command,
        context: RunContext,
        *,
        reason: str,
        shown_as: str | None = None,
        always_confine: bool = False,
        reports: list[Outcome] | None = None,
    ) -> Outcome:
        """Run a command to its end, and attribute its changes to the run, with `reason`.

        It is confined under `--sandbox all`, or with `always_confine`. Otherwise the user must
        approve `shown_as`, which defaults to the command's arguments. An empty list given as
        `reports` gets a confined command's outcome, even if this then raises.
        """
        confined = always_confine or self.confines_all
        self._admit(command, shown_as, context, confined=confined)
        known_violations = len(context.run.violations)
        reports = [] if reports is None else reports
        if not command.passthrough:
            command = replace(command, sink=context.output)
        try:
            with self._tracking(context, reason, confined):
                outcome = self._sandbox.run(
                    command, confined=confined, cancel=context.cancel, on_report=reports.append
                )
        finally:
            self._collect(reports, context)
        context.output.clear()
        hints = () if command.passthrough else context.violation_hints(known_violations)
        if "stash" in reason and _stashes_the_store(reason):
            context.emit(Notice(_STASH_HINT))
            hints += () if command.passthrough else (_STASH_HINT,)
        return replace(outcome, hints=(*outcome.hints, *hints)) if hints else outcome

    def start_background(
        self, command: Command, context: RunContext, *, script: str
    ) -> BackgroundCommand:
        """Start a command as `run` would, and leave it running until the run ends at the latest."""
        confined, started = self.confines_all, BackgroundCommand(script)
        if len(context.background) >= MAX_BACKGROUND:
            raise ToolError(f"{MAX_BACKGROUND} background commands are running; stop one first")

        def on_end() -> None:
            if confined:
                self._revert_guarded_files(context)
            self._collect(started.reports, context)

        self._admit(command, script, context, confined=confined)
        self._accept_policy_file(context)
        context.background.add(started, context.run, on_end)
        started.start(self._sandbox, command, confined=confined)
        return started

    def start_service(self, command: Command) -> Service:
        """Start a command that outlives the call, such as an MCP server. The caller closes it."""
        if self._policy_guard and self.confines_all and not self._service_can_change_policy:
            self._policy_guard.accept()
            self._service_can_change_policy = Guarantee.CONTROL_FILES not in self._enforced([])[1]
        service = Service(self._sandbox.start_service(command, confined=self.confines_all))
        if self.confines_all:
            self._confined_services.append(service)
        else:
            self.count_unconfined()
        return service

    def call_service(
        self, request: Callable[[], _Reply], context: RunContext, *, reason: str, shown_as: str
    ) -> tuple[_Reply, list[Outcome], tuple[str, ...]]:
        """Make a request of a service, which is approved and tracked as a launch is.

        Returns its reply, what the confined services tried meanwhile, and hints about violations.
        """
        if not self.confines_all:
            self._require_approval(shown_as, context)
        known_violations = len(context.run.violations)
        with self._tracking(context, reason, self.confines_all):
            reply = request()
        return reply, self.check_services(context), context.violation_hints(known_violations)

    def check_services(self, context: RunContext) -> list[Outcome]:
        """Collect what the confined services did since the last check."""
        services = self._confined_services
        self._confined_services = [each for each in services if not each.has_ended()]
        outcomes = [each.drain_report() for each in services]
        self._collect(outcomes, context)
        if violation := self.revert_services_policy_change():
            context.run.violations.append(violation)
        return outcomes

    def revert_services_policy_change(self) -> Violation | None:
        """Put the policy file back, if it has changed and a service may be the cause."""
        guard = self._policy_guard
        return guard.revert() if guard and self._service_can_change_policy else None

    def count_unconfined(self) -> None:
        """Count something outside the sandbox that this run can use, launched by it or not."""
        self._unconfined_launches += 1

    def backend(self) -> str | None:
        """The backend that a confined command would get, if it guarantees anything."""
        name, guarantees = self._enforced([])
        return name if guarantees else None

    def records_denials(self) -> bool:
        return self._sandbox.records_denials()

    def throwaway_folders(self) -> tuple[str, ...]:
        return self._sandbox.throwaway_folders()

    def drain_report(self) -> tuple[SandboxReport, tuple[Violation, ...]]:
        """What was launched since the last call of this, and which rules it broke."""
        outcomes, self._confined_outcomes = self._confined_outcomes, []
        unconfined, self._unconfined_launches = self._unconfined_launches, 0
        backend, guarantees = self._enforced(outcomes)
        denials = tuple(denial for outcome in outcomes for denial in outcome.denials)
        connections = merge_connections(each for o in outcomes for each in o.connections)
        scope = self._settings.scope
        records = backend is not None and self.records_denials()
        report = SandboxReport(
            scope, backend, guarantees, unconfined, denials, connections, records
        )
        # Every service that was running reports the same change to a control file.
        violations = dict.fromkeys(each for outcome in outcomes for each in outcome.violations)
        return report, tuple(violations)

    def _admit(
        self, command: Command, shown_as: str | None, context: RunContext, *, confined: bool
    ) -> None:
        """Before a launch: ask for approval, and give the notices that are due."""
        if not confined:
            self._require_approval(shown_as or shlex.join(command.argv), context)
            # Counted first: a launch that is interrupted has no outcome, but it ran.
            self.count_unconfined()
            while self._unconfined_notices:
                context.emit(Notice(self._unconfined_notices.pop(0)))
        elif not self._has_warned:
            self._has_warned = True
            if warning := self._sandbox.warning():
                context.emit(Notice(warning))

    def _require_approval(self, shown: str, context: RunContext) -> None:
        """Raise unless the user allows this to run unconfined."""
        if self._approve and not context.is_users_own and not self._approve(shown):
            raise NotAllowed

    def _tracking(
        self, context: RunContext, reason: str, confined: bool
    ) -> AbstractContextManager[None]:
        if confined and (self._policy_guard or self._hook_guards):
            return self._tracking_with_guards(context, reason)
        return context.run.track_changes(reason)

    @contextmanager
    def _tracking_with_guards(self, context: RunContext, reason: str) -> Iterator[None]:
        """Revert their files before the tracker scans, so that no undo brings a change back."""
        self._accept_policy_file(context)
        with context.run.track_changes(reason):
            try:
                yield
            finally:
                self._revert_guarded_files(context)

    def _accept_policy_file(self, context: RunContext) -> None:
        """Take a change to it as the user's, unless something confined has been running."""
        has_background = self.confines_all and context.background
        if self._policy_guard and not (self._service_can_change_policy or has_background):
            self._policy_guard.accept()

    def _revert_guarded_files(self, context: RunContext) -> None:
        for guard in (self._policy_guard, *self._hook_guards):
            if guard and (violation := guard.revert()):
                context.run.violations.append(violation)

    def _collect(self, outcomes: list[Outcome], context: RunContext) -> None:
        self._confined_outcomes += outcomes
        for outcome in outcomes:
            if outcome.denials:
                # On a full disk they are still in the report, which is kept in memory.
                with suppress(StoreFull):
                    add_denials(context.run.store, context.run.id, outcome.denials)
                for denial in outcome.denials:
                    context.emit(Denied(denial.call, denial.address, denial.program, denial.name))

    def _enforced(self, outcomes: list[Outcome]) -> tuple[str | None, tuple[str, ...]]:
        """The backend, and the guarantees that held for every one of these launches."""
        if outcomes:
            return outcomes[0].backend, _common_guarantees(outcomes)
        with suppress(SandboxError):
            return self._sandbox.enforced()
        return None, ()


def _common_guarantees(outcomes: Iterable[Outcome]) -> tuple[str, ...]:
    """What held for every launch. One that had no network kept to the allowlist too."""
    claims = [set(claim) for claim in {outcome.guarantees for outcome in outcomes}]
    common = set.intersection(*claims)
    reach = {Guarantee.NETWORK, Guarantee.ALLOWLIST}
    if Guarantee.NETWORK not in common and all(claim & reach for claim in claims):
        common.add(Guarantee.ALLOWLIST)
    return tuple(each.value for each in Guarantee if each in common)


def _stashes_the_store(script: str) -> bool:
    # It loads the shell's parser, which `stella exec` otherwise does without.
    from stella.shell.writes import stashes_ignored_files

    return stashes_ignored_files(script)
