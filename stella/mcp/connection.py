"""One server's connection. The SDK's client lives on an event loop, and is used from outside it."""

import logging
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import AsyncExitStack
from typing import Any, TypeVar

import anyio
import httpx2
from anyio.from_thread import BlockingPortal
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from stella.core.errors import Interrupted, LimitError, ToolError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.core.text import one_line
from stella.mcp.config import Server
from stella.mcp.masking import without_secrets
from stella.mcp.pipes import pipe_transport
from stella.mcp.sifting import Sieve
from stella.mcp.web import http_client
from stella.sandbox import Service

MAX_TOOLS = 1000
# An event has nothing that a future could wait on.
_CANCEL_CHECK_S = 0.05
# A process ends a moment before or after its pipes do, and each has something to tell.
_LAST_WORDS_S = 1.0
_GOODBYE_S = 2.0

_T = TypeVar("_T")

# Or the SDK's tracebacks would go to the terminal. Each failure is reported where it matters.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    """Its methods raise `ToolError`, with a clause that says what went wrong."""

    def __init__(
        self, server: Server, service: Service | None, portal: BlockingPortal, version: str
    ) -> None:
        """Starts to connect, and does not wait. An HTTP server has no `service`."""
        self.server, self.service = server, service
        self._portal, self._version = portal, version
        self._began = time.monotonic()
        self._client: Client | None = None
        self._fault: Exception | None = None
        self._is_refused = False
        self._sieve = Sieve()
        self._tools: futures.Future[list[types.Tool]] = futures.Future()
        self._scope = portal.call(anyio.CancelScope)
        self._held = portal.start_task_soon(self._hold)

    @property
    def is_open(self) -> bool:
        return not self._held.done() and not (self.service and self.service.has_ended())

    def tools(self, timeout: float, cancel: threading.Event) -> list[types.Tool]:
        return self._wait(self._tools, self._began, timeout, cancel)

    def call(
        self, name: str, arguments: Mapping[str, Any], timeout: float, cancel: threading.Event
    ) -> types.CallToolResult:
        if self._client is None or not self.is_open:
            raise ToolError(self._why(None))
        answer: futures.Future[types.CallToolResult | Exception]
        answer = self._portal.start_task_soon(_call, self._client, name, dict(arguments))
        try:
            reply = self._wait(answer, time.monotonic(), timeout, cancel)
        finally:
            # This tells the server to stop, if it has not answered.
            answer.cancel()
        if isinstance(reply, types.CallToolResult):
            return reply
        raise ToolError(self._why(reply))

    def hang_up(self) -> None:
        """Ask the server to leave, and do not wait for it."""
        self._portal.call(self._scope.cancel)
        if self.service:
            # The loop must have let go of the pipes before one is closed.
            futures.wait([self._held])
            self.service.stdin.close()

    def close(self, *, at_once: bool = False) -> None:
        self.hang_up()
        if self.service:
            self.service.close(0 if at_once else _GOODBYE_S)
        futures.wait([self._held], _GOODBYE_S)

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self._client = await self._open(stack)
                    self._tools.set_result(await _list(self._client))
                    await anyio.sleep_forever()
        except Exception as error:  # noqa: BLE001 - no server's fault may end the session
            self._fault = error

    async def _open(self, stack: AsyncExitStack) -> Client:
        options: dict[str, Any] = {
            "client_info": types.Implementation(name="stella", version=self._version),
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
        pipes = self.service.stdin.fileno(), self.service.stdout.fileno(), self._sieve
        # The handshake goes first. An older server may crash on discovery or never answer it,
        # while one that has dropped the handshake says so at once.
        try:
            client = Client(pipe_transport(*pipes), mode="legacy", **options)
            return await stack.enter_async_context(client)
        except* MCPError:
            if not self._sieve.has_heard_mcp:
                raise
        return await stack.enter_async_context(Client(pipe_transport(*pipes), **options))

    async def _note_status(self, response: httpx2.Response) -> None:
        # The SDK's error leaves the status out.
        if response.request.method == "POST":
            self._is_refused = response.status_code in (401, 403)

    def _wait(
        self, future: futures.Future[_T], began: float, timeout: float, cancel: threading.Event
    ) -> _T:
        while not futures.wait([future], _CANCEL_CHECK_S).done:
            if cancel.is_set():
                raise Interrupted
            # A child of the server may hold its pipes open, so their end is not enough to go by.
            is_lost = self._held.done() or not (self.is_open or _arrives(future))
            if is_lost and not future.done():
                raise ToolError(self._why(None))
            if time.monotonic() - began > timeout and not future.done():
                why = f"it did not answer within {timeout:g} s{self._sieve.complaint}"
                raise ToolError(without_secrets(why, self.server))
        return future.result()

    def _why(self, error: BaseException | None) -> str:
        if self._is_refused:
            return "it refused access; check its headers in mcp.toml"
        error = _innermost(error)
        if error is None or _is_hang_up(error):
            if self.service:
                self.service.has_ended(within=_LAST_WORDS_S)
            error = _innermost(self._fault) or error
            if self.service and self.service.has_ended() and not isinstance(error, LimitError):
                error = ToolError(self.service.ending + self._sieve.complaint)
        if error is None:
            return "its connection is closed"
        if isinstance(error, MCPError) and error.__cause__:
            error = error.__cause__
        return without_secrets(one_line(_complaint(error), 1000), self.server)


def _complaint(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        # The whole error is a page long, with a paragraph for each kind of block that was tried.
        place = ".".join(map(str, error.errors()[0]["loc"]))
        return f"its answer is not valid MCP (at {place or 'the top'})"
    return str(error) or type(error).__name__


async def _list(client: Client) -> list[types.Tool]:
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


async def _call(
    client: Client, name: str, arguments: dict[str, Any]
) -> types.CallToolResult | Exception:
    try:
        return await client.call_tool(name, arguments)
    except Exception as error:  # noqa: BLE001 - no server's fault may end the session
        return error


def _arrives(future: futures.Future[Any]) -> bool:
    return bool(futures.wait([future], _LAST_WORDS_S).done)


def _is_hang_up(error: BaseException) -> bool:
    return isinstance(error, MCPError) and error.message == "Connection closed"


def _innermost(error: BaseException | None) -> BaseException | None:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
