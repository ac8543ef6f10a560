"""The foundry builds tools from the shell commands that the model repeats, and loads custom tools.

`detect` finds the repeated commands, `build` drafts and witnesses a tool for one, and `registry`
decides which tools may run. `lifecycle` and `autonomy` drive those, for a person and at the end of
a turn. Every session loads the registry; the rest is imported only once it has work.
"""

from functools import partial

from stella.config.settings import Settings
from stella.core.errors import StellaError
from stella.core.events import Emit, Notice
from stella.foundry.context import FoundryContext
from stella.foundry.registry import HeldBackTool, Registry, ToolListing
from stella.foundry.registry.built import USE_BASH
from stella.policy import PathPolicy
from stella.runtime import CommandRunner, RunContext
from stella.store import Store
from stella.store.bash_calls import unread_calls
from stella.tools import Tool, Toolbox
from stella.tools.custom.command import call_hand_written


class Foundry:
    """What a session calls: `refresh` at the start of each turn, and `end_turn` at its end."""

    def __init__(
        self, paths: PathPolicy, settings: Settings, commands: CommandRunner, toolbox: Toolbox
    ) -> None:
        self.held_back: tuple[HeldBackTool, ...] = ()
        self._commands, self._toolbox = commands, toolbox
        self._foundry = FoundryContext(paths.root, settings, paths.store.state_dir)
        self._registry = Registry(self._foundry)
        self._notices: set[str] = set()
        toolbox.on_unknown_tool = self._explain_unknown_tool

    def refresh(self, store: Store | None, emit: Emit) -> None:
        """Register the hand-written tools, and the foundry tools that pass the gate."""
        if store:
            self._foundry.use_store(store)
        tools, held_back = self._register_tools()
        messages = [f"{name} is held back: {why}" for name, why, is_error in held_back if is_error]
        for tool in tools.values():
            messages += (f"{tool.manifest.path}: {each}" for each in tool.manifest.warnings)
        for message in messages:
            if message not in self._notices:
                self._notices.add(message)
                emit(Notice(message))

    def end_turn(self, context: RunContext) -> None:
        """Look for gaps in the turn's `bash` calls, and build tools. Only an interrupt escapes."""
        store = context.run.store
        # A temporary store means that `.stella` cannot be written.
        if self._foundry.settings.min_occurrences <= 1 or store.is_temporary:
            return
        try:
            if new_calls := unread_calls(store, context.run.id):
                self._detect_and_build(new_calls, context)
        except Exception as error:  # noqa: BLE001 - the turn's own work is done, and must be saved
            cause = str(error) if isinstance(error, StellaError) else f"internal error: {error!r}"
            context.emit(Notice(f"foundry: stopped for this turn: {cause}"))

    def _detect_and_build(self, new_calls: list[tuple[int, str]], context: RunContext) -> None:
        # Each import costs milliseconds, and most turns need neither, or only the first.
        from stella.foundry.detect import assign_shapes, qualifying_shapes

        # Only a shape that was just used can have become a gap.
        shapes = assign_shapes(self._foundry.store, new_calls)
        has_tool = any(state.gap_id in shapes for state in self._foundry.states().values())
        if has_tool or qualifying_shapes(self._foundry, shapes, context.run.id):
            from stella.foundry.autonomy import handle_gaps

            handle_gaps(self._foundry, context, shapes)

    def _register_tools(self) -> ToolListing:
        listing = self._registry.listing()
        self.held_back = listing.held_back
        tools = []
        for _, manifest, gate in listing.tools.values():
            call = gate.call if gate else call_hand_written
            advice = USE_BASH if manifest.is_built else None
            tools.append(Tool(manifest.spec, partial(call, manifest, self._commands), advice))
        self._toolbox.register("custom", tools)
        return listing

    def _explain_unknown_tool(self, name: str, context: RunContext) -> str | None:
        """Registers again first, since the tool may have been enabled or restored in this turn."""
        reason = self._register_tools().why_held_back(name)
        return reason and f"{name} is held back: {reason}"
