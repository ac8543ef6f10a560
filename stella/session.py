"""Build a workspace's settings, ledger, toolbox and model, and connect them."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from stella import __version__
from stella.agent.orders import Orders
from stella.agent.skills import Skills
from stella.config.loading import load_settings, trusts_project
from stella.config.locations import find_workspace
from stella.core.calls import ToolCall, ToolResult, subject_of
from stella.core.errors import StellaError, UsageError, as_interrupted
from stella.core.events import Emit, Event, Failure, FileChange
from stella.core.report import (
    FileRecord,
    RunInterrupted,
    Status,
    Summary,
    cost_of,
    joined,
    records_of,
)
from stella.core.signals import uninterrupted
from stella.foundry import Foundry
from stella.ledger import Ledger
from stella.mcp import PREFIX, Servers
from stella.policy import PathPolicy
from stella.store import Store
from stella.tools import Context, Toolbox
from stella.tools.builtin import builtin_tools
from stella.tools.command import Commands

if TYPE_CHECKING:
    from stella.agent.agent import Agent


class Session:
    """One open toolbox on one workspace, for one thread at a time.

    The keywords mirror the global flags: `max_steps=20`, `sandbox_backend="seccomp"`.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        model: str | None = None,
        *,
        _listener: Emit | None = None,
        _approve: Callable[[str], bool] = lambda _command: True,
        **options: object,
    ) -> None:
        self._listener = _listener
        self._approve = _approve
        self._events: list[Event] = []
        self._changes: list[FileChange] = []
        root = find_workspace(workspace)
        self._settings = load_settings(root, {**options, "model": model}, self._emit)
        self._paths = PathPolicy(root, self._settings.sandbox, self._settings.ledger)
        self._resources = ExitStack()
        self._commands = Commands(self._paths, self._settings.sandbox)
        self._resources.callback(self._commands.close)
        self._toolbox = Toolbox(builtin_tools(self._commands, self._settings.run))
        self._foundry = Foundry(self._paths, self._settings, self._commands, self._toolbox)
        self._skills = Skills(root, self._toolbox)
        self._servers = Servers(
            root,
            self._toolbox,
            self._commands,
            self._settings.run,
            trusted=trusts_project(options),
            version=__version__,
        )
        self._resources.callback(self._servers.close)
        # Both wait until they are needed: a run that cannot start leaves no folder behind.
        self._ledger: Ledger | None = None
        self._agent: Agent | None = None
        self._turn: Context | None = None
        self._last_refusal: str | None = None
        self._is_closed = False
        # A front end, which brings a listener, picks its own moment.
        if self._settings.model.name and _listener is None:
            self._servers.start(self._emit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if self._turn and isinstance(error, KeyboardInterrupt):
                self._end(self._turn, "aborted", str(as_interrupted(error)))
        finally:
            self.close()

    @property
    def files_touched(self) -> list[FileRecord]:
        """What the file tools touched in the whole session, in first-touch order."""
        return list(records_of(self._changes, "file_tool"))

    def call(self, name: str, arguments: Mapping[str, object] | None = None) -> ToolResult:
        """Call a tool exactly as the model would. Calls join one run until `end_turn`."""
        turn = self._turn or self._start("call", f"{name} {subject_of(arguments)}".strip())
        call = ToolCall(name, {} if arguments is None else arguments)
        try:
            if name.startswith(PREFIX):
                self._servers.connect_in(turn)
            result = self._toolbox.call(call, turn)
        except StellaError as error:
            self._last_refusal = str(error)
            raise
        self._last_refusal = None if result.ok else result.output.strip().rpartition("\n")[2]
        return result

    def end_turn(self) -> Summary | None:
        """End the run that `call` began, if there is one. It failed if its last call did."""
        if self._turn is None:
            return None
        refusal = self._last_refusal
        return self._end(self._turn, "completed" if refusal is None else "error", refusal)

    def run(self, task: str, *, pipeline: bool = True) -> Summary:
        """Have the model do a task, as a run of its own. A failure is a summary too."""
        return self._run(task, Orders(pipeline))

    def close(self) -> None:
        """End the turn, and whatever its commands left running."""
        self._is_closed = True
        with self._resources:
            self.end_turn()

    def _cancel(self) -> None:
        """Stop the turn in progress, as Ctrl-C would. The one method for any thread."""
        if turn := self._turn:
            turn.cancel.set()

    def _run(self, task: str, orders: Orders) -> Summary:
        orders.check(task, self._settings)
        agent = self._open_agent()
        self.end_turn()
        if orders.resume:
            agent.resume(self._open_ledger().store if Store.exists(self._paths.root) else None)
        turn = self._start("run", task, agent.model)
        try:
            self._servers.connect_in(turn)
            ending = agent.turn(task, turn, orders)
        except StellaError as error:
            self._emit(Failure(str(error)))
            return self._end(turn, "error", str(error))
        except KeyboardInterrupt as stop:
            interrupted = RunInterrupted(as_interrupted(stop).by)
            interrupted.summary = self._end(turn, "aborted", str(interrupted))
            raise interrupted from None
        except Exception as error:
            self._end(turn, "error", f"internal error: {error!r}")
            raise
        return self._end(turn, ending.status, ending.reason)

    def _open_agent(self) -> "Agent":
        from stella.agent.agent import Agent

        if self._agent is None:
            self._agent = Agent(self._settings, self._toolbox, self._commands, self._skills)
            self._resources.callback(self._agent.close)
        return self._agent

    def _open_ledger(self) -> Ledger:
        if self._is_closed:
            raise UsageError("this session is closed; open a new one")
        if self._ledger is None:
            self._ledger = Ledger(self._paths, self._emit, self._settings.ledger)
            self._resources.callback(self._ledger.close)
        return self._ledger

    def _start(self, kind: str, task: str, model: str | None = None) -> Context:
        run = self._open_ledger().start_run(kind, task, model)
        self._turn = Context(self._paths, run, self._emit, self._approve, threading.Event())
        self._last_refusal = None
        self._servers.start_turn()
        self._skills.refresh(self._emit)
        self._foundry.start_turn(self._turn)
        return self._turn

    def _end(self, turn: Context, status: Status, reason: str | None) -> Summary:
        try:
            self._commands.check_services(turn)
            self._foundry.end_turn(turn)
        except KeyboardInterrupt as stop:
            interrupted = RunInterrupted(as_interrupted(stop).by)
            interrupted.summary = self._save(turn, "aborted", str(interrupted))
            raise interrupted from None
        return self._save(turn, status, reason)

    def _save(self, turn: Context, status: Status, reason: str | None) -> Summary:
        assert self._ledger is not None
        with uninterrupted():
            self._turn = None
            sandbox, violations = self._commands.take_account(turn.run)
            if violations:
                status, reason = "error", "; ".join(each.detail for each in violations[:3])
            cost = cost_of(self._events)
            try:
                self._ledger.end_run(turn.run, status, reason, cost)
            except StellaError as error:
                # The files did change, so the caller still needs the summary.
                status, reason = "error", str(error)
                self._emit(Failure(reason))
            events, self._events = joined(self._events), []
        return Summary(
            run_id=turn.run.id,
            status=status,
            text=self._agent.take_text() if self._agent else "",
            cost_usd=cost,
            reason=reason,
            model=self._agent.model if self._agent else None,
            events=events,
            sandbox=sandbox,
            violations=violations,
            files_touched=records_of(events, "file_tool"),
            shell_changes=records_of(events, "shell"),
        )

    def _emit(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, FileChange):
            self._changes.append(event)
        if self._listener:
            self._listener(event)
