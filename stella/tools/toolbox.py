"""The one path of every tool call: validate, run, bound the output, and emit the events."""

import time
from collections.abc import Callable, Iterable

from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import StellaError, StoreError, ToolError
from stella.core.events import ToolEnd, ToolStart
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import head_and_tail, well_formed
from stella.runtime import RunContext
from stella.tools.tool import Tool
from stella.tools.validation import InputCheck, is_too_deep


class Toolbox:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self._sources: dict[str, tuple[Tool, ...]] = {}
        self._tools: dict[str, Tool] = {}
        self._checks: dict[str, InputCheck] = {}
        # Given a name that is not on offer, this may offer it after all, or say why it is not.
        self.on_unknown_tool: Callable[[str, RunContext], str | None] = lambda _name, _context: None
        self.register("builtin", tools)

    def register(self, source: str, tools: Iterable[Tool]) -> None:
        """Replace what one source of tools offers."""
        self._sources[source] = tuple(tools)
        before = self._tools
        self._tools = {tool.spec.name: tool for each in self._sources.values() for tool in each}
        for name, tool in before.items():
            if name not in self._tools or self._tools[name].spec != tool.spec:
                self._checks.pop(name, None)

    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self._tools.values())

    def call(self, call: ToolCall, context: RunContext) -> ToolResult:
        """A refusal is a result. Only a stop, or a store that cannot keep the ledger, is raised."""
        context.stop_if_cancelled()
        context.emit(ToolStart(call.id, call.name, None if is_too_deep(call.input) else call.input))
        started = time.perf_counter()
        result = ToolResult(ok=False, output="stopped before it finished")
        try:
            result = self._run(call, context)
        finally:
            output = head_and_tail(well_formed(result.output), MAX_OUTPUT_BYTES)
            duration_ms = round((time.perf_counter() - started) * 1000, 3)
            context.emit(ToolEnd(call.id, call.name, result.ok, output, duration_ms))
        return ToolResult(result.ok, output)

    def _run(self, call: ToolCall, context: RunContext) -> ToolResult:
        try:
            tool = self._find(call.name, context)
            if call.malformed is not None:
                raise ToolError(
                    f"the arguments for {call.name} are not valid JSON ({call.malformed}); "
                    "send one JSON object"
                )
            if call.name not in self._checks:
                self._checks[call.name] = InputCheck(tool.spec)
            return tool.run(self._checks[call.name].checked(call.input), context)
        except StoreError:
            raise
        except StellaError as error:
            return ToolResult(ok=False, output=str(error))
        except MemoryError:
            return ToolResult(ok=False, output=f"{call.name} ran out of memory; try a smaller job")

    def _find(self, name: str, context: RunContext) -> Tool:
        if name not in self._tools and (why := self.on_unknown_tool(name, context)):
            raise ToolError(why)
        if name not in self._tools:
            raise ToolError(f"there is no tool named {name}; use one of {', '.join(self._tools)}")
        return self._tools[name]
