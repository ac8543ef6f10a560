"""Run commands for one workspace under one policy."""

import os
import threading
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.policy import NetworkPolicy, PathPolicy
from stella.sandbox.backends import Backend
from stella.sandbox.cells import Cells
from stella.sandbox.control import ControlFiles
from stella.sandbox.environment import Environment
from stella.sandbox.hints import closed_to_root
from stella.sandbox.layout import Layout, Plan
from stella.sandbox.native import StaleError
from stella.sandbox.policy import admit, choose_backend
from stella.sandbox.running import Account, RunningCommand, Terms
from stella.sandbox.streams import refuse_network_stdio
from stella.sandbox.values import Command, Outcome

_UNCONFINED = Plan()


class Sandbox:
    """Several threads may run commands at once."""

    def __init__(self, paths: PathPolicy, settings: SandboxSettings) -> None:
        self._settings = settings
        self._layout = Layout(paths)
        self._control_files = ControlFiles(self._layout)
        self._environment = Environment(settings.pass_env)
        self._cells = Cells()
        self._admitted: dict[tuple[str, NetworkPolicy], tuple[str, ...]] = {}

    @classmethod
    def standalone(cls, workspace: Path, settings: SandboxSettings | None = None) -> "Sandbox":
        """A sandbox that shares its `PathPolicy` with nothing else."""
        settings = settings or SandboxSettings()
        return cls(PathPolicy(Path(os.path.realpath(workspace)), settings), settings)

    def enforced(self) -> tuple[str, tuple[str, ...]]:
        """The backend's name, and the guarantees that its probe confirmed."""
        return self._backend.name, self._backend.guarantees

    def check(self) -> None:
        """Raise now what would stop an ordinary confined command from starting."""
        admit(self._backend, self._settings, Command((), Path()), self._layout.workspace)

    def warning(self) -> str | None:
        """What a person should know before the first confined command."""
        return closed_to_root(self._backend, self._layout.workspace)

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
        on_report: Account | None = None,
    ) -> Outcome:
        """Run a command to its end. Setting `cancel` ends its tree, and raises `Interrupted`.

        `on_report` is told of a confined command's guarantees, denials and violations, even if it
        was interrupted. Unless this `is_last`, the next call's sandbox is built in the background.
        """
        if command.passthrough and any("/fd/" in word for word in command.argv):
            from stella.sandbox.inherited import lent

            with lent(command.argv) as (argv, inherited):
                running = self._start(replace(command, argv=argv), confined, inherited=inherited)
                return running.wait(cancel, account=on_report)
        try:
            return self._start(command, confined).wait(cancel, not is_last, on_report)
        except StaleError:
            # The next one was prepared like the one that failed.
            self._cells.discard_spare()
            return self._start(command, confined).wait(cancel, account=on_report)

    def launch(self, command: Command, *, confined: bool) -> RunningCommand:
        """Start a long-lived command, to talk to through `take_pipes` while a thread `wait`s."""
        self._cells.discard_spare()
        return self._start(command, confined, is_conversation=True)

    def close(self) -> None:
        """End whatever unconfined calls left running."""
        self._cells.close()

    @cached_property
    def _backend(self) -> Backend:
        return choose_backend(self._settings)

    @cached_property
    def _has_overlay(self) -> bool:
        from stella.sandbox.probe import can_build

        # It depends on the workspace's file system, and on what is mounted below it.
        try:
            backend = self._backend
        except SandboxError:
            return False
        plan = self._layout.plan("overlay", self._control_files.snapshot().protected)
        return backend.name == "namespaces" and can_build(backend, plan)

    def _start(
        self,
        command: Command,
        confined: bool,
        *,
        is_conversation: bool = False,
        inherited: tuple[int, ...] = (),
    ) -> RunningCommand:
        terms, plan = None, _UNCONFINED
        if confined:
            held = self._admit(command)
            before = self._control_files.snapshot()
            plan = self._layout.plan(command.view, before.protected)
            terms = Terms(self._backend, held, self._layout.workspace, self._control_files, before)
            if command.network is NetworkPolicy.ALLOW:
                plan = plan._replace(deny_network=False)
            if command.passthrough and "network" in held:
                refuse_network_stdio()
        if command.passthrough:
            from stella.sandbox.terminal import controlling_terminal

            has_terminal = controlling_terminal() is not None
            plan = plan._replace(
                shares_stdio=True, shares_terminal=has_terminal, inherited=inherited
            )

        cell = self._cells.take(terms and terms.backend, plan)
        running = RunningCommand(cell, self._cells, command, self._settings, terms)
        # `pass_env` is for the user's commands. A server is given a secret only by name.
        environment = Environment(()) if is_conversation else self._environment
        running.start(environment, is_conversation=is_conversation)
        return running

    def _admit(self, command: Command) -> tuple[str, ...]:
        asked = command.view, command.network
        if asked not in self._admitted:
            workspace = self._layout.workspace
            self._admitted[asked] = admit(self._backend, self._settings, command, workspace)
        return self._admitted[asked]
