"""Speak MCP on stdio, in the current protocol and in the earlier one with the handshake."""

import asyncio
import io
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from stella.core import __version__
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import LimitError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.core.log import suppress
from stella.frontends.worker import Job, SessionWorker

_INSTRUCTIONS = (
    "Tools for the files and commands of one workspace. Every change that they make is recorded, "
    "and the user can review or undo it. Paths are relative to the workspace's root. "
    "A command that you repeat may become a new tool."
)


class _Requests(io.TextIOWrapper):
    """Stdin with a limit on the length of a line, which the SDK's own reader lacks."""

    @classmethod
    def from_stdin(cls) -> Self:
        """Descriptor 0 is left empty, so that nothing else can take a request."""
        requests = cls(open(os.dup(0), "rb"), "utf-8-sig", "replace")  # noqa: SIM115
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        return requests

    def readline(self, size: int = MAX_MCP_MESSAGE_BYTES, /) -> str:  # type: ignore[override]
        line = super().readline(size + 1)
        if len(line) > size:
            raise LimitError
        return line


class StdioServer:
    """The protocol's side of the server. It turns each request into a job for the worker."""

    def __init__(
        self,
        worker: SessionWorker,
        list_tools: Callable[[], tuple[ToolSpec, ...]],
        call_tool: Callable[[str, Mapping[str, Any] | None], ToolResult],
    ) -> None:
        self._worker, self._list, self._call = worker, list_tools, call_tool
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tools_changed = asyncio.Event()
        self._subscriptions = InMemorySubscriptionBus()
        # A client of the earlier protocol, which is told of changes without subscribing.
        self._unsubscribed: ServerSession | None = None

    def notify_tools_changed(self) -> None:
        """Tell the client that the list of tools has changed. For any thread."""
        # The loop is closed if the client left during the call.
        with suppress(RuntimeError):
            if self._loop:
                self._loop.call_soon_threadsafe(self._tools_changed.set)

    def run(self) -> None:
        """Serve until the client has left, and then stop the worker."""
        fault: Exception | None = None
        try:
            asyncio.run(self._serve())
        except* BrokenPipeError:
            pass
        except* LimitError:
            fault = LimitError("the client sent a message past the limit of 64 MiB; send less")
        except* Exception as error:  # noqa: BLE001 - raised again on the worker's thread
            fault = error
        self._worker.stop(fault)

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
        stdio = stdio_server(anyio.wrap_file(_Requests.from_stdin()))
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
        specs = await self._result(self._worker.submit(self._list), context)
        return types.ListToolsResult(tools=[_described(spec) for spec in specs])

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # Nothing is awaited before this, so calls join the queue in the order that they came.
        job = self._worker.submit(partial(self._call, call.name, call.arguments))
        result: ToolResult = await self._result(job, context)
        text = types.TextContent(type="text", text=result.output)
        return types.CallToolResult(content=[text], is_error=not result.ok)

    async def _result(self, job: Job, context: ServerRequestContext[Any]) -> Any:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._unsubscribed = context.session
        try:
            return await asyncio.wrap_future(job.result)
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
