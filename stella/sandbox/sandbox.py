"""`WorkspaceSandbox`, through which every command of a workspace starts.

It defers signals for as long as it runs one. So Ctrl-C is raised at only three points: just before
a command starts, while the supervisor waits for it, and on return. No code below needs to expect it
anywhere else.
"""

import os
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stella.config.settings import SandboxSettings
from stella.core import log
from stella.core.errors import SandboxError
from stella.core.guarantees import Guarantee
from stella.core.signals import interrupted_only_in_poll
from stella.fs.paths import is_within, outermost
from stella.policy import NetworkPolicy, PathPolicy
from stella.sandbox.backends import choose_backend
from stella.sandbox.backends.base import Backend, Capabilities, NoBackend
from stella.sandbox.command import Command, Outcome, View, proxy_variables
from stella.sandbox.control_files import ControlSnapshot
from stella.sandbox.egress import EgressRules
from stella.sandbox.plan import LaunchPlan, plan_launch, plan_sockets
from stella.sandbox.pool import SandboxPool
from stella.sandbox.process.native import SetupError
from stella.sandbox.process.streams import pass_named_fds, refuse_network_stdio
from stella.sandbox.process.supervisor import controlling_terminal
from stella.sandbox.running import Admission, OnReport, RunningCommand
from stella.sandbox.session_temp import SessionTemp
from stella.sandbox.toolchains.caches import Caches
from stella.sandbox.toolchains.layers import Layers

if TYPE_CHECKING:
    from stella.sandbox.reads import ReadPlanner

_NO_BACKEND: Backend = NoBackend()
_UNCONFINED = LaunchPlan(is_confined=False)
_NOT_ADMITTED = Admission((), EgressRules())


class WorkspaceSandbox:
    """Runs one workspace's commands, confined or not. Several threads may use it at once."""

    def __init__(
        self,
        paths: PathPolicy,
        settings: SandboxSettings,
        *,
        keeps_temp: bool = False,
        is_resident: bool = False,
    ) -> None:
        """With `keeps_temp`, its commands share one $TMPDIR, which lasts for the session.

        One that `is_resident` serves many sessions, so another command may follow a `stella exec`.
        """
        self._is_resident = is_resident
        self._session_temp = SessionTemp() if keeps_temp else None
        self._settings = settings
        self._workspace = str(paths.root)
        self._paths = paths
        self._writable: dict[View, tuple[str, ...]] = {
            # A mount inside another would make renames between the two fail.
            "workspace": outermost(paths.writable_folders),
            "overlay": (self._workspace,),
            "read-only": (),
        }
        self._control_files: ControlSnapshot | None = None
        self._is_new_session = False
        self._pool = SandboxPool()
        self._admitted: dict[tuple[View, NetworkPolicy], Admission] = {}

    @classmethod
    def standalone(
        cls, workspace: Path, settings: SandboxSettings | None = None
    ) -> "WorkspaceSandbox":
        """A sandbox that shares its `PathPolicy` with nothing else."""
        settings = settings or SandboxSettings()
        return cls(PathPolicy(Path(os.path.realpath(workspace)), settings), settings)

    def enforced(
        self, network: NetworkPolicy = NetworkPolicy.LISTED
    ) -> tuple[str, tuple[str, ...]]:
        """The backend's name, and the guarantees that its probe confirmed for such a command."""
        capabilities = self._capabilities
        return capabilities.backend.name, capabilities.guarantee_names(self._settings, network)

    def records_denials(self) -> bool:
        """Whether the backend sees what it refuses."""
        return self._capabilities.backend.why_no_denials() is None

    def throwaway_folders(self) -> tuple[str, ...]:
        """What this thread's latest confined command could write through a throwaway layer."""
        return self._layers.latest_folders() if self._capabilities.backend.has_overlay else ()

    def check(self) -> None:
        """Raise now what would stop an ordinary confined command from starting."""
        self._admit("workspace", NetworkPolicy.LISTED)
        if self._paths.reads:
            self._reads.check()

    def exposes_store(self) -> bool:
        """Whether commands can read the store, though it may hold what they are denied."""
        with log.suppress(SandboxError):
            if self._paths.reads and self._capabilities.backend.read_denial == "landlock":
                return self._reads.is_writable(str(self._paths.store.folder))
        return False

    def warning(self) -> str | None:
        """What the user should know before the first confined command."""
        return self._capabilities.backend.workspace_warning(self._workspace)

    def has_overlay(self) -> bool:
        """Whether a command can ask for `view="overlay"`."""
        return self._has_overlay

    def run(
        self,
        command: Command,
        *,
        confined: bool,
        cancel: threading.Event | None = None,
        is_last: bool = False,
        on_report: OnReport | None = None,
    ) -> Outcome:
        """Run a command to its end. Setting `cancel` kills its tree, and raises `Interrupted`.

        `on_report` is given a confined command's guarantees, denials and violations, even if it
        was interrupted. Unless this `is_last`, a sandbox is prewarmed for the next command.
        """

        def attempt(prewarm: bool) -> Outcome:
            if not command.passthrough:
                return self._start(command, confined).wait(cancel, on_report, prewarm=prewarm)
            with pass_named_fds(command.argv) as (argv, fds):
                running = self._start(replace(command, argv=argv), confined, fds)
                return running.wait(cancel, on_report, prewarm=prewarm and self._is_resident)

        with interrupted_only_in_poll():
            while True:
                try:
                    return self._pool.retry_if_stale(attempt, prewarm=not is_last)
                except SetupError as error:
                    if not (confined and self._layers.drop_cause_of(error)):
                        raise

    def start_service(self, command: Command, *, confined: bool) -> RunningCommand:
        """Start a long-lived command, for a `Service` to supervise."""
        running = None
        try:
            with interrupted_only_in_poll():
                self._pool.discard_spare()
                running = self._start(replace(command, is_service=True), confined)
        except BaseException:
            if running:
                with interrupted_only_in_poll():
                    running.close()
            raise
        return running

    def end_session(self) -> None:
        """Leave nothing of one session's commands to the next, but keep the prewarmed sandbox."""
        with interrupted_only_in_poll():
            self._pool.end_session()
        if self._session_temp:
            self._session_temp.close()
        self._is_new_session = True
        if "_caches" in vars(self):
            self._caches.forget_settings()

    def reap(self) -> None:
        """Free the sandboxes of commands that have ended, as the next launch would."""
        with interrupted_only_in_poll():
            self._pool.reap()

    def close(self) -> None:
        """Free the prewarmed sandbox, and kill whatever unconfined commands left running."""
        self._pool.close()
        if "_reads" in vars(self):
            self._reads.close()
        if self._paths.reads:
            self._paths.reads.close()
        if self._session_temp:
            self._session_temp.close()

    @cached_property
    def _capabilities(self) -> Capabilities:
        return choose_backend(self._settings.backend)

    @cached_property
    def _caches(self) -> Caches:
        return Caches(self._workspace)

    @cached_property
    def _layers(self) -> Layers:
        return Layers(self._workspace, self._writable["workspace"], self._caches)

    @cached_property
    def _reads(self) -> "ReadPlanner":
        # Only those who deny something pay for loading this.
        from stella.sandbox.reads import ReadPlanner

        return ReadPlanner(self._paths, self._capabilities.backend)

    @cached_property
    def _has_overlay(self) -> bool:
        # It depends on the workspace's file system and on what is mounted below it, so try one.
        with log.suppress(SandboxError):
            plan = plan_launch("overlay", self._writable["overlay"], self._snapshot().protected)
            return self._capabilities.backend.can_mount_overlay(plan)
        return False

    def _start(self, command: Command, confined: bool, fds: tuple[int, ...] = ()) -> RunningCommand:
        backend, plan = _NO_BACKEND, _UNCONFINED
        admission, before, caches = _NOT_ADMITTED, None, None
        if confined:
            backend = self._capabilities.backend
            admission = self._admit(command.view, command.network)
            before = self._snapshot()
            plan = self._plan_files(command.view, before.protected)
            plan = _with_network(plan, backend, command.network, admission.rules)
            if Guarantee.WRITES in admission.guarantees:
                caches = self._caches
            if backend.has_overlay:
                plan = self._with_layers(plan, backend, command)
            is_call = command.view == "workspace" and not (
                command.is_service or command.passthrough
            )
            if self._session_temp and is_call:
                plan = plan._replace(temp=self._session_temp.path())
            if command.passthrough and command.network is not NetworkPolicy.ALLOW:
                refuse_network_stdio()
        if command.passthrough:
            has_terminal = controlling_terminal() is not None
            plan = plan._replace(shares_stdio=True, shares_terminal=has_terminal, pass_fds=fds)
        instance = self._pool.acquire(backend, plan)
        return RunningCommand(
            instance, self._pool, command, self._settings, admission, before, caches
        )

    def _with_layers(self, plan: LaunchPlan, backend: Backend, command: Command) -> LaunchPlan:
        # Nothing waits for a service's set-up, to repeat it without a layer. So try them first.
        while (
            layered := self._layers.add_to(plan, command)
        ).layers.overlays and command.is_service:
            try:
                backend.can_mount_overlay(layered._replace(has_relay=False))
                break
            except SetupError as error:
                if not self._layers.drop_cause_of(error):
                    raise
        return layered

    def _plan_files(self, view: View, protected: tuple[str, ...]) -> LaunchPlan:
        if self._paths.reads is None:
            return plan_launch(view, self._writable[view], protected)
        reads, read_only = self._reads.plan(protected)
        return plan_launch(view, self._writable[view], read_only)._replace(reads=reads)

    def _snapshot(self) -> ControlSnapshot:
        last = self._control_files
        if last and self._is_new_session and not last.lists_every_path():
            last = None
        self._control_files = now = last.latest() if last else ControlSnapshot(self._paths)
        self._is_new_session = False
        return now

    def _admit(self, view: View, network: NetworkPolicy) -> Admission:
        """What will hold for such a command. Raises if it may not start."""
        if (view, network) in self._admitted:
            return self._admitted[view, network]
        capabilities, backend = self._capabilities, self._capabilities.backend
        reasons = [*capabilities.unmet_requirements(self._settings, network)]
        if view == "overlay" and not backend.has_overlay:
            reasons.append(f"the {backend.name} backend has no overlay of the workspace")
        if view == "read-only" and (
            Guarantee.WRITES in capabilities.missing
            or any(is_within(self._workspace, each) for each in backend.always_writable)
        ):
            reasons.append(f"the {backend.name} backend cannot make this workspace read-only")
        if reasons:
            raise SandboxError(f"the command was not started: {reasons[0]}")
        guarantees = capabilities.guarantee_names(self._settings, network)
        self._admitted[view, network] = Admission(guarantees, egress_rules(self._settings, network))
        return self._admitted[view, network]


def egress_rules(settings: SandboxSettings, network: NetworkPolicy) -> EgressRules:
    """What such a command may reach. Raises if Stella's proxy variables cannot be used."""
    is_learning = network is NetworkPolicy.LEARN
    if network is not NetworkPolicy.LISTED and not is_learning:
        return EgressRules()
    rules = EgressRules(settings.allow_hosts, tuple(map(str, settings.allow_sockets)), is_learning)
    if (rules.hosts or is_learning) and proxy_variables():
        # It needs urllib, which takes longer to import than the rest of `stella exec`.
        from stella.sandbox.egress.proxy import UpstreamProxies

        return rules._replace(proxies=UpstreamProxies())
    return rules


def _with_network(
    plan: LaunchPlan, backend: Backend, network: NetworkPolicy, rules: EgressRules
) -> LaunchPlan:
    if network is NetworkPolicy.ALLOW:
        return plan._replace(network=network)
    if network in (NetworkPolicy.DENY, NetworkPolicy.DENY_IF_POSSIBLE):
        return plan if backend.has_own_network else plan._replace(network=NetworkPolicy.DENY)
    has_relay = bool(rules.hosts) or rules.allows_all_hosts
    if has_relay or rules.sockets:
        return plan._replace(has_relay=has_relay, sockets=plan_sockets(rules.sockets))
    return plan
