"""The path of every call of a foundry tool: the gate, the launch, its log row and the breaker."""

import time
from functools import partial

from stella.core.calls import ToolResult
from stella.core.errors import ToolError
from stella.core.events import Notice
from stella.core.text import counted
from stella.diff import digest
from stella.foundry.context import FoundryContext
from stella.foundry.registry.built import as_bash_shows_it, is_failed_check, named_for_writing
from stella.foundry.registry.versions import digests_of, tool_paths
from stella.runtime import CommandRunner, RunContext
from stella.store import tools
from stella.store.tools import InvocationRow, ToolState
from stella.tools import Arguments, InputCheck
from stella.tools.custom.command import CommandTemplate, result_of
from stella.tools.custom.manifest import Manifest, ManifestError, parse_manifest, read_tool_file


class HeldBackError(ToolError):
    """The gate refuses a tool."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} is held back: {reason}")
        self.reason = reason


class Gate:
    """Lets one adopted tool run only while it is on, and only as the bytes that were witnessed.

    Every call asks the store, and reads and digests both files. Only parsing is cached.
    """

    def __init__(self, foundry: FoundryContext, name: str) -> None:
        self._foundry, self._name = foundry, name
        self._paths = tool_paths(foundry.tools_folder, name)
        self._parsed: tuple[list[bytes], CommandTemplate] | None = None
        self._state: ToolState | None = None
        # Whether the breaker has seen `breaker_window` launches in this state.
        self._is_window_full = False

    def admit(self, state: ToolState) -> CommandTemplate:
        """What to run, or a `HeldBackError`."""
        if reason := self._why_off(state):
            raise HeldBackError(self._name, reason)
        return self.verify(state)

    def verify(self, state: ToolState) -> CommandTemplate:
        """Read both files, and compare their digests with those that were witnessed.

        The result holds the script's bytes, not its path: the file could change before the launch.
        """
        files = []
        for path, witnessed in zip(self._paths, digests_of(state), strict=True):
            try:
                data = read_tool_file(path)
            except ManifestError as error:
                raise self._refusal(state, f"{error};") from None
            if digest(data) != witnessed:
                adopt = f"`stella tools --adopt {self._name}` adopts the edit"
                raise self._refusal(state, f"{path} changed since its witness; {adopt}, and")
            files.append(data)
        if self._parsed is None or self._parsed[0] != files:
            try:
                manifest = parse_manifest(files[0], self._paths[0])
            except ManifestError as error:
                raise HeldBackError(self._name, str(error)) from None
            self._parsed = files, self._foundry.template(manifest, files[1])
        return self._parsed[1]

    def call(
        self, listed: Manifest, commands: CommandRunner, arguments: Arguments, context: RunContext
    ) -> ToolResult:
        store, name = self._foundry.store, self._name
        state = self._state
        if state is None or not tools.is_current(store, state):
            state = self._state = tools.tool_state(store, name)
            self._is_window_full = False
        if state is None:
            raise HeldBackError(name, "the store no longer has its adoption; adopt it again")
        template = self.admit(state)
        if template.manifest is not listed:
            # Another process changed the version in mid-turn, and perhaps the schema with it.
            arguments = InputCheck(template.manifest.spec).checked(arguments)
        must_deny = state.needs_isolation or commands.confines_all
        network = self._foundry.network_policy(name, use_allowlist=True, must_deny=must_deny)
        command = template.command(arguments, network)
        manifest = template.manifest
        line = partial(manifest.command_line, arguments) if manifest.is_built else None
        if line and (written := named_for_writing(manifest, arguments)):
            context.run.watch(written)
        known_changes, started = len(context.changes), time.time()
        launch = (context.run.id, name, state.version, state.script_digest, state.gap_id, started)
        try:
            outcome = commands.run(command, context, reason=f"tool {name}", always_confine=True)
        except KeyboardInterrupt:
            tools.add_launch(store, InvocationRow(*launch, _milliseconds(time.time() - started)))
            raise
        result = result_of(template, outcome)
        has_worked = result.ok or bool(line and is_failed_check(outcome, line()))
        row = InvocationRow(
            *launch,
            duration_ms=_milliseconds(outcome.duration),
            ok=has_worked,
            exit_status=outcome.exit_code,
            timed_out=outcome.timed_out,
            output_bytes=outcome.output_bytes,
            backend=outcome.backend,
            cpu_ms=_milliseconds(outcome.cpu_time),
            peak_memory_bytes=outcome.peak_memory,
            denials=len(outcome.denials),
        )
        tools.add_launch(store, row)
        # A success can trip the breaker only by filling the window.
        may_trip = not (has_worked and self._is_window_full)
        if may_trip and (reason := self._check_breaker(state)):
            context.emit(Notice(f"the breaker turned {name} off: {reason}"))
        if line:
            return as_bash_shows_it(
                result, outcome, line, context.changes[known_changes:], commands
            )
        return result

    def _refusal(self, state: ToolState, cause: str) -> HeldBackError:
        restore = f"`stella tools --rollback {self._name} --to {state.version}` restores it"
        return HeldBackError(self._name, f"{cause} {restore}")

    def _why_off(self, state: ToolState) -> str | None:
        enable = f"`stella tools --enable {self._name}`"
        if state.tripped:
            return breaker_reason(state)
        if state.switch == "disabled":
            return f"it was disabled by a person; {enable} turns it on"
        if state.switch == "new":
            return f"it is adopted but not enabled; {enable} turns it on"
        if state.needs_isolation and (missing := self._foundry.not_enforced):
            return (
                f"it was enabled with isolation, and here the sandbox does not enforce "
                f"{' or '.join(missing)}; see `stella doctor`, or accept that with {enable}"
            )
        return None

    def _check_breaker(self, state: ToolState) -> str | None:
        """Trip if this version has failed too often, in any process, and return the reason."""
        store, settings = self._foundry.store, self._foundry.settings
        in_a_row, size = settings.breaker_consecutive_failures, settings.breaker_window
        results = tools.latest_successes(store, self._name, state.version, max(in_a_row, size))
        failures = results[:size].count(False)
        self._is_window_full = len(results) >= size
        if results[:in_a_row].count(False) == in_a_row:
            reason = f"{counted(in_a_row, 'failure')} in a row"
        elif self._is_window_full and failures / size > settings.breaker_failure_rate:
            reason = f"{failures} of the last {size} launches failed"
        else:
            return None
        tools.trip(store, self._name, state.version, reason)
        return reason


def breaker_reason(state: ToolState) -> str:
    return (
        f"the breaker tripped ({state.tripped}); only a new version turns it on, by "
        f"`stella tools --rollback {state.name}` or `--adopt {state.name}`"
    )


def _milliseconds(seconds: float) -> float:
    return int(seconds * 1e6) / 1000
