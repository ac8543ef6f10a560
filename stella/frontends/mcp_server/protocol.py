"""Serve a session's tools on stdio, in current MCP and in the earlier one with the handshake."""

import asyncio
import io
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from stella.core import __version__, log
from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import LimitError, StellaError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.core.text import one_line
from stella.frontends.mcp_server.call_queue import CallQueue
from stella.frontends.mcp_server.checkpoints import SPECS, UNDO, Checkpoints
from stella.frontends.worker import SessionWorker
from stella.mcp import TOOL_PREFIX
from stella.session import Session
from stella.tools import Tool, with_notes
from stella.tools.builtin import BUILTIN_NAMES, FILE_WRITERS
from stella.tools.builtin.early_reads import READERS

# How often an idle server looks for tools that were turned on or off from another terminal.
_POLL_S = 2.0
_FILE_WRITERS = {tool.spec.name for tool in FILE_WRITERS}
_OVERTOOK = "read while a command is still running, which may yet change this"
_INSTRUCTIONS = (
    "Tools for the files and commands of one workspace. Every change that they make is recorded, "
    "and the user can review or undo it. Paths are relative to the workspace's root. "
    "A command that you repeat may become a new tool."
)


class _Requests(io.TextIOWrapper):
    """Stdin with a limit on the length of a line, which the SDK's own reader lacks."""

    def __init__(self) -> None:
        super().__init__(open(os.dup(0), "rb"), "utf-8-sig", "replace")  # noqa: SIM115
        # Descriptor 0 is left empty, so that nothing else can take a request.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)

    def readline(self, size: int = MAX_MCP_MESSAGE_BYTES, /) -> str:  # type: ignore[override]
        line = super().readline(size + 1)
        if len(line) > size:
            raise LimitError
        return line


class StdioServer:
    """An MCP server. The protocol has a thread of its own, and makes a job of each request."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._worker = SessionWorker(session)
        self._queue = CallQueue(self._worker)
        self._checkpoints = Checkpoints(session)
        self._listed: list[ToolSpec] | None = None
        # Of the session's tools when they were last listed, and of those that it held back.
        self._names: set[str] = set()
        self._failure: Exception | None = None
        # Set by `_serve`, before any request arrives.
        self._loop: asyncio.AbstractEventLoop
        self._tools_changed = asyncio.Event()
        self._subscriptions = InMemorySubscriptionBus()
        # A client of the earlier protocol, which is told of changes without subscribing.
        self._unsubscribed: ServerSession | None = None

    def run(self) -> None:
        """Serve until the client leaves. The tools run on this thread, where signals arrive."""
        # A daemon, since after a signal it is still waiting for stdin.
        threading.Thread(target=self._run_protocol, name="mcp-protocol", daemon=True).start()
        self._worker.run(self._notify_if_tools_changed, _POLL_S)
        if self._failure:
            raise self._failure

    # On the worker's thread.

    def _list(self) -> list[ToolSpec]:
        """The session's tools, without skills and other servers' tools. This starts no run."""
        specs = [spec for spec in self._session.tools(connect=False) if spec.name != "use_skill"]
        # One that is held back keeps its name too, or a call meant for it would undo the task.
        self._names = {*(spec.name for spec in specs), *self._session.held_back_tools()}
        self._listed = specs + [x for x in SPECS.values() if x.name not in self._names]
        return self._listed

    def _list_in_turn(self, has_overtaken: bool) -> list[ToolSpec]:
        if has_overtaken:
            self._notify_if_tools_changed()
        return self._list()

    def _call(self, call: ToolCall, on_command: Callable[[], None]) -> ToolResult:
        """Find the tool that a name means now, and call it."""
        if call.name not in BUILTIN_NAMES:
            self._notify_if_tools_changed()
        if self._listed is None:
            self._list()
        if call.name in self._names:
            if call.name not in _FILE_WRITERS:
                on_command()
            return self._call_as_run(call, None)
        if call.name == UNDO.name:
            try:
                return self._checkpoints.undo(call.input)
            except StellaError as error:
                return ToolResult(False, str(error))
        if own := self._checkpoints.tools.get(call.name):
            return self._call_as_run(call, own)
        why = "tools/list names those that there are"
        if call.name.startswith(TOOL_PREFIX):
            why = "other servers' tools are not served"
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {one_line(call.name, 200)}; {why}")

    def _call_as_run(self, call: ToolCall, own: Tool | None) -> ToolResult:
        """Each call is a run of its own, so the foundry works between calls."""
        session = self._session
        try:
            try:
                if own:
                    result = session.call_own_tool(own, call.input).as_seen_by_model()
                else:
                    result = session.call(call.name, call.input).as_seen_by_model()
            finally:
                summary = session.end_turn()
        except StellaError as error:
            return ToolResult(False, str(error))
        assert summary is not None
        self._notify_if_tools_changed()
        if summary.violations or (result.ok and summary.status != "completed"):
            note = f"run {summary.run_id} failed: {summary.reason}"
            return ToolResult(False, with_notes(result.output, [note]))
        return result

    def _notify_if_tools_changed(self) -> None:
        if self._listed is not None and self._listed != self._list():
            # The loop is closed if the client left during the call.
            with log.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._tools_changed.set)

    # On the protocol's thread.

    def _run_protocol(self) -> None:
        try:
            asyncio.run(self._serve())
        except* BrokenPipeError as error:
            log.ignored(error)
        except* LimitError:
            why = "the client sent a message past the limit of 64 MiB; send less"
            self._failure = LimitError(why)
        except* Exception as errors:  # noqa: BLE001 - raised again by `run`
            self._failure = errors
        self._worker.stop()

    async def _serve(self) -> None:
        server: Server[Any] = Server(
            "stella",
            version=__version__,
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._subscriptions),
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        self._loop = asyncio.get_running_loop()
        # This also points descriptor 1 at stderr, so that nothing else can reach the client.
        stdio = stdio_server(anyio.wrap_file(_Requests()))
        async with stdio as (incoming, outgoing), asyncio.TaskGroup() as tasks:
            notifier = tasks.create_task(self._send_notifications())
            await server.run(incoming, outgoing, options)
            notifier.cancel()

    async def _send_notifications(self) -> None:
        while await self._tools_changed.wait():
            self._tools_changed.clear()
            if self._unsubscribed:
                await self._unsubscribed.send_tool_list_changed()
            else:
                await self._subscriptions.publish(ToolsListChanged())

    async def _list_tools(
        self, context: ServerRequestContext[Any], _page: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        self._note_client(context)
        # The SDK's client lists the tools before it hands over the first result of one, so a read
        # could not overtake unless this did. The tools are listed before any command starts.
        specs = await self._queue.read(lambda: self._listed, self._list_in_turn)
        return types.ListToolsResult(tools=[_described(spec) for spec in specs])

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        self._note_client(context)
        call = ToolCall(params.name, params.arguments or {})
        # Nothing is awaited before this, so calls join the queue in the order that they came.
        if call.name in READERS:
            result = await self._read(call)
        else:
            result = await self._queue.call(partial(self._call, call))
        text = types.TextContent(type="text", text=result.output)
        return types.CallToolResult(content=[text], is_error=not result.ok)

    async def _read(self, call: ToolCall) -> Any:
        read = self._session.early_read(call)

        def early() -> ToolResult:
            result = read.read().as_seen_by_model()
            return ToolResult(result.ok, with_notes(result.output, [_OVERTOOK]))

        def in_turn(has_overtaken: bool) -> ToolResult:
            return self._call_as_run(call, read.recorder() if has_overtaken else None)

        try:
            return await self._queue.read(early, in_turn)
        finally:
            # After its job is cancelled, or the worker would take the interruption for a signal.
            read.cancel.set()

    def _note_client(self, context: ServerRequestContext[Any]) -> None:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._unsubscribed = context.session


def _described(spec: ToolSpec) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=dict(spec.input_schema),
        annotations=types.ToolAnnotations(read_only_hint=spec.read_only),
    )
