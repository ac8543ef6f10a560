"""The connection to one server: a synchronous wrapper around the SDK's asynchronous client."""

import logging
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import AsyncExitStack
from typing import Any

import anyio
import httpx2
from anyio.from_thread import BlockingPortal
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from stella.core import __version__, log
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import Interrupted, LimitError, ToolError
from stella.core.events import Emit
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.core.text import one_line
from stella.mcp.config import Server
from stella.mcp.masking import mask_secrets
from stella.mcp.translation import tool_result, tool_specs
from stella.mcp.transports import MessageFilter, http_client, pipe_transport
from stella.sandbox import Service

MAX_TOOLS = 1000
# A `threading.Event` and a future cannot be waited on together, so the event is polled.
_CANCEL_CHECK_S = 0.05
# A process ends a moment before or after its pipes do, and its exit status is part of the cause.
_EXIT_WAIT_S = 1.0
_SHUTDOWN_S = 2.0

# Otherwise the SDK's tracebacks would go to the terminal. Stella reports each failure itself.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class ServerConnection:
    """One server's client. Its methods raise `ToolError`, with a clause that gives the cause."""

    def __init__(self, server: Server, service: Service | None, portal: BlockingPortal) -> None:
        """Starts to connect, and does not wait. An HTTP server has no `service`."""
        self.server = server
        self.service = service
        self._portal = portal
        self._started = time.monotonic()
        self._client: Client | None = None
        self._error: Exception | None = None
        self._is_unauthorized = False
        self._filter = MessageFilter()
        self._tools: futures.Future[list[types.Tool]] = futures.Future()
        # The server's own name for each tool, by the name that the model sees.
        self._remote_names: dict[str, str] = {}
        self._cancel_scope = portal.call(anyio.CancelScope)
        self._task = portal.start_task_soon(self._run)

    @property
    def is_open(self) -> bool:
        return not self._task.done() and not (self.service and self.service.has_ended())

    def tools(self, emit: Emit, timeout: float, cancel: threading.Event) -> list[ToolSpec]:
        """Wait until the server has listed its tools."""
        self._wait(self._tools, self._started, timeout, cancel)
        specs = tool_specs(self.server.name, self._tools.result(), emit)
        self._remote_names = {spec.name: remote_name for remote_name, spec in specs.items()}
        return list(specs.values())

    def call(
        self, name: str, arguments: Mapping[str, Any], timeout: float, cancel: threading.Event
    ) -> ToolResult:
        if self._client is None or not self.is_open:
            raise ToolError(self._cause(None))
        call_tool = self._client.call_tool
        future = self._portal.start_task_soon(call_tool, self._remote_names[name], dict(arguments))
        try:
            self._wait(future, time.monotonic(), timeout, cancel)
        finally:
            # This tells the server to stop, if it has not answered.
            future.cancel()
        if error := future.exception():
            raise ToolError(self._cause(error))
        return tool_result(future.result())

    def disconnect(self) -> None:
        """Close the client and the server's stdin, without waiting for the server to exit."""
        self._portal.call(self._cancel_scope.cancel)
        if self.service:
            # The loop must have let go of the pipes before one is closed.
            futures.wait([self._task])
            self.service.stdin.close()

    def close(self, *, at_once: bool = False) -> None:
        self.disconnect()
        if self.service:
            self.service.close(0 if at_once else _SHUTDOWN_S)
        futures.wait([self._task], _SHUTDOWN_S)

    async def _run(self) -> None:
        try:
            with self._cancel_scope:
                async with AsyncExitStack() as stack:
                    self._client = await self._open_client(stack)
                    self._tools.set_result(await _list_tools(self._client))
                    await anyio.sleep_forever()
        except Exception as error:  # noqa: BLE001 - no server's error may end the session
            log.debug("the connection to the MCP server %s ended", self.server.name)
            log.ignored(_innermost(error) or error)
            self._error = error

    async def _open_client(self, stack: AsyncExitStack) -> Client:
        options: dict[str, Any] = {
            "client_info": types.Implementation(name="stella", version=__version__),
            # Only the model reads a result, and a check could fetch a schema's remote `$ref`.
            "validate_tool_results": False,
            "cache": None,
        }
        if self.service is None:
            http = http_client(self.server)
            http.event_hooks["response"].append(self._note_status)
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                self.server.url,
                http_client=http,
                max_sse_event_size=MAX_MCP_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            )
            return await stack.enter_async_context(Client(transport, **options))
        pipes = self.service.stdin.fileno(), self.service.stdout.fileno(), self._filter
        # The handshake goes first. An older server may crash on discovery or never answer it,
        # while one that has dropped the handshake says so at once.
        try:
            client = Client(pipe_transport(*pipes), mode="legacy", **options)
            return await stack.enter_async_context(client)
        except* MCPError as errors:
            if not self._filter.has_seen_mcp:
                raise
            log.ignored(errors)
        return await stack.enter_async_context(Client(pipe_transport(*pipes), **options))

    async def _note_status(self, response: httpx2.Response) -> None:
        # The SDK's error leaves the status out.
        if response.request.method == "POST":
            self._is_unauthorized = response.status_code in (401, 403)

    def _wait(
        self, future: futures.Future[Any], started: float, timeout: float, cancel: threading.Event
    ) -> None:
        while not futures.wait([future], _CANCEL_CHECK_S).done:
            if cancel.is_set():
                raise Interrupted
            # A child of the server may hold its pipes open, so their end is not enough to go by.
            wait = 0 if self._task.done() else _EXIT_WAIT_S
            if not self.is_open and not futures.wait([future], wait).done:
                raise ToolError(self._cause(None))
            if time.monotonic() - started > timeout and not future.done():
                why = f"it did not answer within {timeout:g} s{self._filter.stray_output}"
                raise ToolError(mask_secrets(why, self.server))

    def _cause(self, error: BaseException | None) -> str:
        if self._is_unauthorized:
            return "it refused access; check its headers in mcp.toml"
        error = _innermost(error)
        if error is None or (isinstance(error, MCPError) and error.message == "Connection closed"):
            if self.service:
                self.service.has_ended(within=_EXIT_WAIT_S)
            error = _innermost(self._error) or error
            if self.service and self.service.has_ended() and not isinstance(error, LimitError):
                error = ToolError(self.service.exit_reason + self._filter.stray_output)
        if error is None:
            return "its connection is closed"
        if isinstance(error, MCPError) and error.__cause__:
            error = error.__cause__
        return mask_secrets(one_line(_describe(error), 1000), self.server)


def _describe(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        # The whole error is a page long, with a paragraph for each kind of block that was tried.
        place = ".".join(map(str, error.errors()[0]["loc"]))
        return f"its answer is not valid MCP (at {place or 'the top'})"
    return str(error) or type(error).__name__


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursors: list[str | None] = [None]
    while client.server_capabilities.tools is not None:
        page = await client.list_tools(cursor=cursors[-1])
        tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise LimitError(f"it is past the limit of {MAX_TOOLS:,} tools")
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return tools


def _innermost(error: BaseException | None) -> BaseException | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
