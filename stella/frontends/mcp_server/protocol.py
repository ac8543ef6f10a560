"""Serve a session's tools on stdio, in current MCP and in the earlier one with the handshake."""

import asyncio
import io
import os
import threading
from collections.abc import Callable
from typing import Any

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from stella.core import __version__, log
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import LimitError, StellaError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.frontends.worker import SessionWorker
from stella.mcp import TOOL_PREFIX
from stella.session import Session
from stella.tools import with_notes

# How often an idle server looks for tools that were turned on or off from another terminal.
_POLL_S = 2.0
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
        self._listed: list[ToolSpec] | None = None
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
        specs = self._session.tools(connect=False)
        self._listed = [spec for spec in specs if spec.name != "use_skill"]
        return self._listed

    def _call(self, name: str, arguments: dict[str, Any] | None) -> ToolResult:
        """Each call is a run of its own, so the foundry works between calls."""
        if name.startswith(TOOL_PREFIX):
            why = f"there is no tool named {name}; other servers' tools are not served"
            return ToolResult(False, why)
        if self._listed is None:
            self._list()
        try:
            try:
                result = self._session.call(name, arguments).as_seen_by_model()
            finally:
                summary = self._session.end_turn()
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
        specs = await self._on_worker(self._list, context)
        return types.ListToolsResult(tools=[_described(spec) for spec in specs])

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # Nothing is awaited before this, so calls join the queue in the order that they came.
        result = await self._on_worker(lambda: self._call(call.name, call.arguments), context)
        text = types.TextContent(type="text", text=result.output)
        return types.CallToolResult(content=[text], is_error=not result.ok)

    async def _on_worker(self, work: Callable[[], Any], context: ServerRequestContext[Any]) -> Any:
        job = self._worker.submit(work)
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._unsubscribed = context.session
        try:
            return await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            self._worker.cancel(job)
            raise


def _described(spec: ToolSpec) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=dict(spec.input_schema),
        annotations=types.ToolAnnotations(read_only_hint=spec.read_only),
    )
