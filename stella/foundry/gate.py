"""Let a foundry tool run only while it is on, and only as the bytes that were witnessed."""

import os
import time
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from stella.core.calls import ToolResult
from stella.core.errors import ToolError
from stella.core.events import Notice
from stella.diff import digest
from stella.foundry.breaker import Breaker
from stella.foundry.context import FoundryContext
from stella.foundry.pairs import paths_of
from stella.policy import NetworkPolicy
from stella.runtime import CommandRunner, RunContext
from stella.store.tools import InvocationRow, ToolState, add_launch, is_current, tool_state
from stella.tools import Arguments, InputCheck, Tool
from stella.tools.custom.command import CommandMaker, result_of
from stella.tools.custom.manifest import Manifest, ManifestError, parse_manifest, read_tool_file


class HeldBackError(ToolError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} is held back: {reason}")
        self.reason = reason


class _Loaded(NamedTuple):
    """What calls share for as long as the tool's state stays the same."""

    state: ToolState
    # Each file's path, size and digest, as witnessed.
    files: tuple[tuple[bytes, int, str], ...]
    maker: CommandMaker
    breaker: Breaker


class Gate:
    """One adopted tool's gate. It remembers what it has parsed, and never a verdict."""

    def __init__(self, workshop: FoundryContext, name: str) -> None:
        self._workshop = workshop
        self._name = name
        self._paths = paths_of(workshop.tools_folder, name)
        self._parsed: tuple[bytes, Manifest] | None = None
        self._loaded: _Loaded | None = None

    def admit(self, state: ToolState) -> tuple[Manifest, bytes]:
        """The manifest and the script to run, or a `HeldBackError`."""
        if reason := self._why_off(state):
            raise HeldBackError(self._name, reason)
        return self.witnessed(state)

    def witnessed(self, state: ToolState) -> tuple[Manifest, bytes]:
        """Both files as they are now, if those are the bytes that were witnessed."""
        source = self._read(0, state.manifest_digest, state)
        # Bytes, not the path: the file could change between this check and the launch.
        script = self._read(1, state.script_digest, state)
        if self._parsed is None or self._parsed[0] != source:
            try:
                self._parsed = source, parse_manifest(source, self._paths[0])
            except ManifestError as error:
                raise HeldBackError(self._name, str(error)) from None
        return self._parsed[1], script

    def tool(self, manifest: Manifest, commands: CommandRunner) -> Tool:
        return Tool(manifest.spec, partial(self._run, manifest, commands))

    def _why_off(self, state: ToolState) -> str | None:
        enable = f"`stella tools --enable {self._name}`"
        if state.tripped:
            return breaker_reason(state)
        if state.switch == "disabled":
            return f"it was disabled by a person; {enable} turns it on"
        if state.switch == "new":
            return f"it is adopted but not enabled; {enable} turns it on"
        if state.needs_isolation and (missing := self._workshop.not_enforced):
            return (
                f"it was enabled with isolation, and here the sandbox does not enforce "
                f"{' or '.join(missing)}; see `stella doctor`, or accept that with {enable}"
            )
        return None

    def _read(self, which: int, witnessed: str, state: ToolState) -> bytes:
        try:
            data = read_tool_file(self._paths[which])
            if digest(data) == witnessed:
                return data
            cause = (
                f"{self._paths[which]} changed since its witness; "
                f"`stella tools --adopt {self._name}` proves the edit, and"
            )
        except ManifestError as error:
            cause = f"{error};"
        restore = f"`stella tools --rollback {self._name} --to {state.version}` restores it"
        raise HeldBackError(self._name, f"{cause} {restore}")

    def _pass(self) -> _Loaded:
        """Every call asks the store, and reads and digests both files."""
        workshop, loaded = self._workshop, self._loaded
        if loaded and is_current(workshop.store, loaded.state) and _are_intact(loaded.files):
            return loaded
        state = tool_state(workshop.store, self._name)
        if state is None:
            raise HeldBackError(self._name, "the store no longer has its adoption; adopt it again")
        manifest, script = self.admit(state)
        assert self._parsed is not None
        sizes = len(self._parsed[0]), len(script)
        digests = state.manifest_digest, state.script_digest
        self._loaded = _Loaded(
            state,
            tuple(zip(map(os.fsencode, self._paths), sizes, digests, strict=True)),
            # It keeps the script's bytes, so what runs has the digest that each call finds.
            CommandMaker(manifest, workshop.root, script),
            Breaker(workshop.store, workshop.policy, state),
        )
        return self._loaded

    def _run(
        self, offered: Manifest, commands: CommandRunner, arguments: Arguments, context: RunContext
    ) -> ToolResult:
        store, name = self._workshop.store, self._name
        state, _, maker, breaker = self._pass()
        if maker.manifest is not offered:
            # Another process changed the version in mid-turn, and perhaps the schema with it.
            arguments = InputCheck(maker.manifest.spec).checked(arguments)
        network = NetworkPolicy.DENY
        if name in self._workshop.policy.network_allowlist:
            network = NetworkPolicy.ALLOW
        elif not (state.needs_isolation or commands.confines_all):
            network = NetworkPolicy.DENY_IF_POSSIBLE
        command = maker.command(arguments, network)
        started = time.time()
        launch = (context.run.id, name, state.version, state.script_digest, state.gap_id, started)
        try:
            outcome = commands.run(command, context, reason=f"tool {name}", always_confine=True)
        except KeyboardInterrupt:
            add_launch(store, InvocationRow(*launch, _milliseconds(time.time() - started)))
            raise
        result = result_of(maker.manifest, outcome)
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
        add_launch(store, row)
        if reason := breaker.check(was_ok=result.ok):
            context.emit(Notice(f"the breaker turned {name} off: {reason}"))
        return result


def _are_intact(files: tuple[tuple[bytes, int, str], ...]) -> bool:
    """Read and digest each in the fewest steps. If this says no, `Gate.admit` finds out why."""
    try:
        for path, size, witnessed in files:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                # One byte more shows a file that has grown.
                if sha256(os.read(descriptor, size + 1)).hexdigest() != witnessed:
                    return False
            finally:
                os.close(descriptor)
    except OSError:
        return False
    return True


def _milliseconds(seconds: float) -> float:
    return int(seconds * 1e6) / 1000


def breaker_reason(state: ToolState) -> str:
    return (
        f"the breaker tripped ({state.tripped}); only a new version turns it on, by "
        f"`stella tools --rollback {state.name}` or `--adopt {state.name}`"
    )
