"""Speak MCP on stdio, in the current protocol and in the earlier one with the handshake."""

import asyncio
import io
import os
from contextlib import suppress
from typing import Any, Self

import anyio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from stella import __version__
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import LimitError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.serve.desk import Desk, Job

_INSTRUCTIONS = (
    "Tools for the files and commands of one workspace. Every change that they make is recorded, "
    "and the user can review or undo it. Paths are relative to the workspace's root. "
    "A command that you repeat may become a new tool."
)


class _Requests(io.TextIOWrapper):
    """The SDK's own reader would take a line of any length."""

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


class Protocol:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._subscriptions = InMemorySubscriptionBus()
        # A client of the earlier protocol, which is told of changes without subscribing.
        self._unsubscribed: ServerSession | None = None

    def run(self) -> None:
        """Returns when the client has left, and tells the desk so."""
        fault: Exception | None = None
        try:
            asyncio.run(self._serve())
        except* BrokenPipeError:
            pass
        except* LimitError:
            fault = LimitError("the client sent a message past the limit of 64 MiB; send less")
        except* Exception as error:  # noqa: BLE001 - raised again on the desk's thread
            fault = error
        self._desk.finish(fault)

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
        loop, changes = asyncio.get_running_loop(), asyncio.Event()

        def note_change() -> None:
            # The loop is closed if the client left during the call.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(changes.set)

        self._desk.on_tools_changed = note_change
        # This also points descriptor 1 at stderr, so that nothing else can reach the client.
        stdio = stdio_server(anyio.wrap_file(_Requests.from_stdin()))
        async with stdio as (incoming, outgoing), asyncio.TaskGroup() as tasks:
            announcer = tasks.create_task(self._announce(changes))
            await server.run(incoming, outgoing, options)
            announcer.cancel()

    async def _announce(self, changes: asyncio.Event) -> None:
        while await changes.wait():
            changes.clear()
            if self._unsubscribed:
                await self._unsubscribed.send_tool_list_changed()
            else:
                await self._subscriptions.publish(ToolsListChanged())

    async def _list_tools(
        self, context: ServerRequestContext[Any], _page: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        specs = await self._outcome(self._desk.list_tools(), context)
        return types.ListToolsResult(tools=[_described(spec) for spec in specs])

    async def _call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # Nothing is awaited before this, so calls join the queue in the order that they came.
        job = self._desk.call(call.name, call.arguments)
        result: ToolResult = await self._outcome(job, context)
        text = types.TextContent(type="text", text=result.output)
        return types.CallToolResult(content=[text], is_error=not result.ok)

    async def _outcome(self, job: Job, context: ServerRequestContext[Any]) -> Any:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._unsubscribed = context.session
        try:
            return await asyncio.wrap_future(job.result)
        except asyncio.CancelledError:
            self._desk.cancel(job)
            raise


def _described(spec: ToolSpec) -> types.Tool:
    return types.Tool(
        name=spec.name,
        description=spec.description,
        input_schema=dict(spec.input_schema),
        annotations=types.ToolAnnotations(read_only_hint=spec.read_only),
    )
