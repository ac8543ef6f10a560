"""`Session` connects the runtime, tools, foundry and agent. It is what a front end drives."""

import inspect
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from stella.agent.options import RunOptions
from stella.agent.skills import Skills
from stella.config.loading import trusts_project
from stella.config.settings import ModelSettings
from stella.core.calls import ToolCall, ToolResult, ToolSpec, subject_of
from stella.core.errors import StellaError, UsageError
from stella.core.events import Emit, Failure
from stella.core.log import suppress
from stella.core.report import FileRecord, RunInterrupted, Summary, records_of
from stella.core.text import one_line
from stella.foundry import Foundry
from stella.ledger.undo import UndoOptions, UndoPlan
from stella.mcp import TOOL_PREFIX, Servers
from stella.runtime import Approve, RunResult, Runtime
from stella.tools import Tool, Toolbox
from stella.tools.builtin import builtin_toolbox
from stella.tools.builtin.early_reads import EarlyRead

if TYPE_CHECKING:
    from stella.agent.agent import Agent
    from stella.ledger.series import Series
    from stella.runtime.series_undo import SeriesUndo
    from stella.runtime.warm import WarmCache


class CancelScope:
    """A block that `Session.cancel` stops. The outermost one forgets any earlier cancellation."""

    def __init__(self, cancelled: threading.Event) -> None:
        self._cancelled = cancelled
        self._depth = 0

    def __enter__(self) -> None:
        if self._depth == 0 and self._cancelled.is_set():
            self._cancelled.clear()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1


class _Callbacks(threading.local):
    """Guards a session's callbacks, which run in the middle of its work."""

    _is_running = False

    def wrap(self, name: str, callback: Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
        if callback is None:
            return None
        unusable = f"{name} must be an ordinary function, not async, or None"
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise UsageError(unusable)

        def guarded(value: object) -> object:
            try:
                self._is_running = True
                answer = callback(value)
            finally:
                self._is_running = False
            # A coroutine object is truthy, so as an answer it would approve any command.
            if inspect.iscoroutine(answer):
                answer.close()
                raise UsageError(unusable)
            return answer

        return guarded

    def refuse_reentry(self) -> None:
        if self._is_running:
            raise UsageError("a callback may only `cancel` its session; do this after it returns")


class Session:
    """One open toolbox on one workspace, for one thread at a time. Any thread may `cancel`.

    `on_event` is given each event as it happens. `approve` is asked about each command that would
    run outside the sandbox. The other keywords mirror the global flags: `max_steps=20`,
    `sandbox_backend="seccomp"`.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        model: str | None = None,
        *,
        on_event: Emit | None = None,
        approve: Approve | None = None,
        defer_servers: bool = False,
        _warm: "WarmCache | None" = None,
        _has_background: bool = True,
        **options: object,
    ) -> None:
        """Unless `defer_servers`, a session that names a model starts its MCP servers now."""
        self._callbacks = guard = _Callbacks()
        on_event, approve = guard.wrap("on_event", on_event), guard.wrap("approve", approve)
        flags = {**options, "model": model}
        self._runtime = runtime = Runtime(workspace, flags, on_event, approve, warm=_warm)
        self.root, self.settings, self.run_ids = runtime.root, runtime.settings, runtime.run_ids
        self.store_location = runtime.paths.store
        self.cancel_scope = CancelScope(runtime.cancel)
        commands = runtime.commands
        commands.check_settings()
        self._toolbox = builtin_toolbox(commands, self.settings.run, has_background=_has_background)
        self._foundry = Foundry(runtime.paths, self.settings, commands, self._toolbox)
        self._skills = Skills(runtime.paths, self._toolbox)
        self._servers = Servers(
            self.root, self._toolbox, commands, self.settings.run, trusted=trusts_project(options)
        )
        self._resources = ExitStack()
        self._resources.callback(runtime.close)
        self._resources.callback(self._servers.close)
        self._agent: Agent | None = None
        # How the open turn would end now: as its last call did.
        self._turn_result = RunResult()
        # What the model has yet to be told, with its next task.
        self._note = ""
        if self.settings.model.name and not defer_servers:
            self._servers.start(runtime.emit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        # `sys.exit(0)` is how a script says that all went well.
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self._turn_result = RunResult.of_error(error)
        self.close()

    # The public API, as docs/python.md gives it.

    @property
    def files_touched(self) -> list[FileRecord]:
        """What the file tools touched in the whole session, in first-touch order."""
        return list(records_of(self._runtime.changes, "file_tool"))

    def tools(self, *, connect: bool = True) -> tuple[ToolSpec, ...]:
        """The tools that `call` would find now. Without `connect`, no MCP server is started."""
        self._callbacks.refuse_reentry()
        self._runtime.require_open()
        # A call meets the same fault, and reports it.
        with suppress(StellaError):
            self._refresh_tools()
        if connect:
            self.connect_servers()
        # The schemas are shared by every session, and a caller may adapt them for its own model.
        return deepcopy(self._toolbox.specs())

    def call(self, name: str, arguments: Mapping[str, object] | None = None) -> ToolResult:
        """Call a tool as the model would. Calls join one run until `end_turn`."""
        return self._call(self._toolbox, name, arguments)

    def end_turn(self) -> Summary | None:
        """End the run that `call` began, if there is one. It ends as its last call did."""
        self._callbacks.refuse_reentry()
        with self.cancel_scope:
            return self._end_turn(self._turn_result) if self._runtime.current else None

    def run(
        self,
        task: str,
        *,
        pipeline: bool = True,
        test_command: str | None = None,
        candidates: int = 1,
        resume: bool = False,
        record: str | None = None,
    ) -> Summary:
        """Have the model do a task, as a run of its own. A failure is a summary too."""
        return self._run(task, RunOptions(pipeline, test_command, candidates, record), resume)

    def undo(
        self,
        run_id: int | None = None,
        *,
        paths: Sequence[str] = (),
        skip_conflicts: bool = False,
        force: bool = False,
    ) -> Summary:
        """Take back a run, as `stella undo --yes` does, and return the undo's own summary."""
        if run_id is not None and (type(run_id) is not int or run_id < 0):
            raise UsageError(f"run_id must be the number of a run, or None, not {run_id!r}")
        if not isinstance(paths, list | tuple) or not all(x and isinstance(x, str) for x in paths):
            raise UsageError(f"paths must be a list of patterns, not {paths!r}")
        self._runtime.require_open()
        self.end_turn()
        options = UndoOptions(tuple(paths), skip_conflicts, force, is_confirmed=True)
        return self.apply_undo(self._runtime.plan_undo(run_id, options))

    def cancel(self) -> None:
        """Stop the `call` or `run` in progress, as Ctrl-C would. With none, nothing happens."""
        self._runtime.cancel.set()

    def close(self) -> None:
        """End the turn, and whatever its commands left running."""
        self._callbacks.refuse_reentry()
        with self._resources:
            self.end_turn()

    # For Stella's own front ends. These, and `ChatSession`, may change in any release.

    def connect_servers(self) -> None:
        """Start the MCP servers, and wait until their tools are in the toolbox."""
        with self.cancel_scope:
            if context := self._runtime.current:
                self._servers.connect_during(context)
            else:
                self._servers.connect(self._runtime.emit, self._runtime.cancel)

    def held_back_tools(self) -> dict[str, str]:
        """Why each custom tool that `tools` last left out cannot be called."""
        return {each.name: each.reason for each in self._foundry.held_back}

    def call_own_tool(self, tool: Tool, arguments: Mapping[str, object] | None) -> ToolResult:
        """`call`, for a tool of the front end's that is not in the toolbox."""
        return self._call(Toolbox([tool]), tool.spec.name, arguments)

    def early_read(self, call: ToolCall) -> EarlyRead:
        """A read that need not wait for the call in progress. Any thread may ask, and make it."""
        return EarlyRead(self._runtime.paths, call)

    def series(self, run_ids: Sequence[int]) -> "Series":
        # Here and below, since only the MCP server needs them.
        from stella.ledger.series import Series

        return Series(self._runtime.open_ledger(), run_ids)

    def undo_series(self, run_ids: Sequence[int]) -> "SeriesUndo":
        from stella.runtime.series_undo import SeriesUndo

        self.end_turn()
        with self.cancel_scope:
            (undone := SeriesUndo(self._runtime, run_ids)).run()
        return undone

    def apply_undo(self, plan: UndoPlan) -> Summary:
        summary, _ = self._runtime.undo(plan)
        self._note += f"\n\n(I undid the file changes made for: {one_line(plan.task, 200)})"
        return summary

    def undo_failed_run(self, run_id: int) -> int | None:
        return self._runtime.undo_failed_run(run_id)

    def _run(self, task: str, options: RunOptions, resume: bool = False) -> Summary:
        options.check(task, self.settings)
        self._callbacks.refuse_reentry()
        with self.cancel_scope:
            agent = self._open_agent()
            self.end_turn()
            if resume:
                agent.resume_latest(self._runtime.existing_store())
            context = self._runtime.start_run("run", task, agent.model)
            note, self._note = self._note, ""
            with _ending_on_error(self._end_turn):
                try:
                    self._start_turn()
                    self._servers.connect_during(context)
                    result = agent.run_turn(task + note, context, options)
                except StellaError as error:
                    context.emit(Failure(str(error)))
                    result = RunResult.of_error(error)
            return self._end_turn(result)

    def _call(
        self, toolbox: Toolbox, name: str, arguments: Mapping[str, object] | None
    ) -> ToolResult:
        self._callbacks.refuse_reentry()
        with self.cancel_scope:
            try:
                context = self._runtime.current
                if context is None:
                    task = f"{name} {subject_of(arguments)}".strip()
                    context = self._runtime.start_run("call", task)
                    self._start_turn()
                if name.startswith(TOOL_PREFIX):
                    self._servers.connect_during(context)
                call = ToolCall(name, {} if arguments is None else arguments)
                result = toolbox.call(call, context)
            except BaseException as error:
                self._turn_result = RunResult.of_error(error)
                raise
        last_line = None if result.ok else result.output.strip().rpartition("\n")[2]
        self._turn_result = RunResult("completed" if result.ok else "error", last_line)
        return result

    def _open_agent(self, model: ModelSettings | None = None) -> "Agent":
        # With the providers, this is a quarter of the start-up of `stella call`, which needs none.
        from stella.agent.agent import Agent

        self._runtime.require_open()
        if self._agent is None:
            settings = replace(self.settings, model=model or self.settings.model)
            self._agent = Agent(settings, self._toolbox, self._runtime.commands, self._skills)
            self._resources.callback(self._agent.close)
        return self._agent

    def _refresh_tools(self) -> None:
        self._skills.refresh(self._runtime.emit)
        self._foundry.refresh(self._runtime.existing_store(), self._runtime.emit)

    def _start_turn(self) -> None:
        self._servers.start_turn()
        self._refresh_tools()

    def _end_turn(self, result: RunResult) -> Summary:
        """Let the foundry learn from the turn, and end its run."""
        context = self._runtime.current
        assert context is not None
        with _ending_on_error(self._end_run):
            context.background.stop_all(context.emit)
            self._runtime.commands.check_services(context)
            self._foundry.end_turn(context)
        return self._end_run(result)

    def _end_run(self, result: RunResult) -> Summary:
        summary = self._runtime.end_run(result)
        if self._agent is None:
            return summary
        return replace(summary, text=self._agent.take_text(), model=self._agent.model)


@contextmanager
def _ending_on_error(end: Callable[[RunResult], Summary]) -> Iterator[None]:
    """If the block raises, end the run first. An interrupt then carries the run's summary."""
    try:
        yield
    except BaseException as error:
        summary = end(RunResult.of_error(error))
        if isinstance(error, KeyboardInterrupt):
            raise RunInterrupted.of(error, summary) from None
        raise
