"""The path of every call of a foundry tool: the gate, the launch, its log row and the breaker."""

import time
from functools import partial
from pathlib import Path

from stella.config.settings import FoundrySettings
from stella.core.calls import ToolResult
from stella.core.errors import ToolError
from stella.core.events import Notice
from stella.core.limits import MAX_SETTINGS_BYTES
from stella.core.text import counted
from stella.diff import digest
from stella.foundry.context import FoundryContext
from stella.foundry.registry.versions import digests_of, tool_paths
from stella.fs.files import read_regular
from stella.runtime import CommandRunner, RunContext
from stella.store import Store, tools
from stella.store.tools import InvocationRow, ToolState
from stella.tools import Arguments, InputCheck, Tool
from stella.tools.custom.command import CommandTemplate, result_of
from stella.tools.custom.manifest import Manifest, ManifestError, parse_manifest


class HeldBackError(ToolError):
    """The gate refuses a tool."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} is held back: {reason}")
        self.reason = reason


class Breaker:
    """The circuit breaker of one version of a tool. It counts the launches of every process."""

    def __init__(self, store: Store, settings: FoundrySettings, state: ToolState) -> None:
        self._store, self._settings, self._state = store, settings, state
        self._is_window_full = False

    def check(self, *, was_ok: bool) -> str | None:
        """Trip if the launch just logged makes too many failures, and return the reason."""
        # A success can trip it only by filling the window.
        if was_ok and self._is_window_full:
            return None
        settings, name, version = self._settings, self._state.name, self._state.version
        in_a_row, size = settings.breaker_consecutive_failures, settings.breaker_window
        results = tools.latest_verdicts(self._store, name, version, max(in_a_row, size))
        failures = results[:size].count(False)
        self._is_window_full = len(results) >= size
        if results[:in_a_row].count(False) == in_a_row:
            reason = f"{counted(in_a_row, 'failure')} in a row"
        elif self._is_window_full and failures / size > settings.breaker_failure_rate:
            reason = f"{failures} of the last {size} launches failed"
        else:
            return None
        tools.trip(self._store, name, version, reason)
        return reason


class Gate:
    """Lets one adopted tool run only while it is on, and only as the bytes that were witnessed.

    Every call asks the store, and reads and digests both files. Only parsing is cached.
    """

    def __init__(self, foundry: FoundryContext, name: str) -> None:
        self._foundry, self._name = foundry, name
        self._paths = [*map(str, tool_paths(foundry.tools_folder, name))]
        self._parsed: tuple[list[bytes], CommandTemplate] | None = None
        self._current: tuple[ToolState, Breaker] | None = None

    def tool(self, manifest: Manifest, commands: CommandRunner) -> Tool:
        return Tool(manifest.spec, partial(self._call, manifest, commands))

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
                data = read_regular(path, MAX_SETTINGS_BYTES)
            except OSError as error:
                raise self._refusal(state, path, error) from None
            if digest(data) != witnessed:
                raise self._refusal(state, path, None)
            files.append(data)
        if self._parsed is None or self._parsed[0] != files:
            self._parsed = files, self._parse(*files)
        return self._parsed[1]

    def _parse(self, manifest: bytes, script: bytes) -> CommandTemplate:
        try:
            parsed = parse_manifest(manifest, Path(self._paths[0]))
        except ManifestError as error:
            raise HeldBackError(self._name, str(error)) from None
        return CommandTemplate(parsed, self._foundry.root, script)

    def _refusal(self, state: ToolState, path: str, error: OSError | None) -> HeldBackError:
        name = self._name
        cause = f"changed since its witness; `stella tools --adopt {name}` adopts the edit, and"
        if error:
            is_missing = isinstance(error, FileNotFoundError | NotADirectoryError)
            cause = "is missing;" if is_missing else f"cannot be read: {error.strerror};"
        restore = f"`stella tools --rollback {name} --to {state.version}` restores it"
        return HeldBackError(name, f"{path} {cause} {restore}")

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

    def _current_state(self, store: Store) -> tuple[ToolState, Breaker]:
        """The tool's state in the store. A new state gets a new breaker."""
        if self._current is None or not tools.is_current(store, self._current[0]):
            if (state := tools.tool_state(store, self._name)) is None:
                reason = "the store no longer has its adoption; adopt it again"
                raise HeldBackError(self._name, reason)
            self._current = state, Breaker(store, self._foundry.settings, state)
        return self._current

    def _call(
        self, listed: Manifest, commands: CommandRunner, arguments: Arguments, context: RunContext
    ) -> ToolResult:
        store, name = self._foundry.store, self._name
        state, breaker = self._current_state(store)
        template = self.admit(state)
        if template.manifest is not listed:
            # Another process changed the version in mid-turn, and perhaps the schema with it.
            arguments = InputCheck(template.manifest.spec).checked(arguments)
        must_deny = state.needs_isolation or commands.confines_all
        network = self._foundry.network_policy(name, use_allowlist=True, must_deny=must_deny)
        command = template.command(arguments, network)
        started = time.time()
        launch = (context.run.id, name, state.version, state.script_digest, state.gap_id, started)
        try:
            outcome = commands.run(command, context, reason=f"tool {name}", always_confine=True)
        except KeyboardInterrupt:
            tools.add_launch(store, InvocationRow(*launch, _milliseconds(time.time() - started)))
            raise
        result = result_of(template.manifest, outcome)
        row = InvocationRow(
            *launch,
            duration_ms=_milliseconds(outcome.duration),
            ok=result.ok,
            exit_status=outcome.exit_code,
            timed_out=outcome.timed_out,
            output_bytes=outcome.output_bytes,
            backend=outcome.backend,
            cpu_ms=_milliseconds(outcome.cpu_time),
            peak_memory_bytes=outcome.peak_memory,
            denials=len(outcome.denials),
        )
        tools.add_launch(store, row)
        if reason := breaker.check(was_ok=result.ok):
            context.emit(Notice(f"the breaker turned {name} off: {reason}"))
        return result


def breaker_reason(state: ToolState) -> str:
    return (
        f"the breaker tripped ({state.tripped}); only a new version turns it on, by "
        f"`stella tools --rollback {state.name}` or `--adopt {state.name}`"
    )


def _milliseconds(seconds: float) -> float:
    return int(seconds * 1e6) / 1000
