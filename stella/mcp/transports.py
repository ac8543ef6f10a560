"""The stdio transport and the HTTP client that the MCP SDK is given, both with bounded messages.

The SDK's own stdio transport starts the process itself, which would be neither confined nor
supervised. This one uses the pipes of a process that the command runner started.
"""

import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeAlias

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from stella.core.errors import LimitError, ToolError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.core.log import ignored, suppress
from stella.core.text import one_line
from stella.mcp.config import Server, expand_variables

# Every server is read on one thread, so one that only prints other text would starve the rest.
MAX_STRAY_LINES = 100_000
_SHOWN_CHARACTERS = 200
# How JSON starts, or the line that names the protocol if it is spread over several.
_LIKE_JSON = re.compile(r"""\s*(\[?\s*\{\s*["']|"jsonrpc")""")
_TOO_LONG = "it sent a message past the limit of 64 MiB"
_READ_BYTES = 1 << 16

_Incoming: TypeAlias = SessionMessage | Exception
_Received: TypeAlias = MemoryObjectSendStream[_Incoming]
_Unsent: TypeAlias = MemoryObjectReceiveStream[SessionMessage]
_Streams: TypeAlias = tuple[
    MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]
]


class MessageFilter:
    """Separates a stdio server's messages from the banners and log lines among them."""

    def __init__(self) -> None:
        # Requests go one at a time, so only the latest can be waiting.
        self._pending_id: types.RequestId | None = None
        self._stray_lines = 0
        self._last_stray = self._unfinished = ""
        self.has_seen_mcp = False

    @property
    def stray_output(self) -> str:
        """What was printed in place of a response, as a clause to append to an error."""
        if text := self._unfinished:
            what = "which has no line end, so it is not a JSON-RPC message"
        elif text := self._last_stray:
            what = "which is not JSON-RPC"
        else:
            return ""
        return f", and printed this on stdout, {what}: {one_line(text, _SHOWN_CHARACTERS)}"

    def expect(self, request_id: types.RequestId) -> None:
        self._pending_id = request_id
        # A program that is no server may print all its output before the first request.
        if self.has_seen_mcp:
            self._last_stray = ""

    def note_unfinished(self, line: bytearray) -> None:
        self._unfinished = _decode(line[: 4 * (_SHOWN_CHARACTERS + 1)])

    def parse(self, line: bytearray) -> types.JSONRPCMessage | None:
        """A malformed response becomes an error, or its request would wait until the timeout."""
        text = _decode(line)
        if _LIKE_JSON.match(text) and (message := self._message(text)):
            self._stray_lines = 0
            return message
        self._last_stray = text[: _SHOWN_CHARACTERS + 1] or self._last_stray
        self._stray_lines += 1
        if self._stray_lines > MAX_STRAY_LINES:
            raise LimitError(f"it printed over {MAX_STRAY_LINES:,} lines that are not MCP")
        return None

    def _message(self, text: str) -> types.JSONRPCMessage | None:
        value = None
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            message = types.jsonrpc_message_adapter.validate_python(value, by_name=False)
            if not isinstance(message, types.JSONRPCError) or message.id is not None:
                self.has_seen_mcp = True
                return message
        if self._pending_id is None or not self._looks_like_response(text, value):
            return None
        why = f"its answer is not JSON-RPC: {one_line(text, _SHOWN_CHARACTERS)}"
        error = types.ErrorData(code=types.PARSE_ERROR, message=why)
        return types.JSONRPCError(jsonrpc="2.0", id=self._pending_id, error=error)

    def _looks_like_response(self, text: str, value: object) -> bool:
        if not isinstance(value, dict):
            return "jsonrpc" in text and "method" not in text
        if "method" in value:
            return False
        if value.get("id") is None:
            return "jsonrpc" in value or value.keys() == {"result"}
        # A log line in JSON may have an id too, but it has other keys besides.
        is_bare = value.keys() <= {"id", "result", "error"}
        return value["id"] == self._pending_id and (is_bare or "jsonrpc" in value)


def _decode(line: bytearray) -> str:
    return line.decode(errors="replace").strip("\ufeff \t\r")


@asynccontextmanager
async def pipe_transport(
    stdin: int, stdout: int, messages: MessageFilter
) -> AsyncIterator[_Streams]:
    """The server's `stdin` and `stdout` stay the caller's to close."""
    os.set_blocking(stdin, False)
    os.set_blocking(stdout, False)
    received, incoming = anyio.create_memory_object_stream[_Incoming]()
    # Buffered, so that cancelling a call never waits for a server that does not read.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](64)
    with received, incoming, outgoing, unsent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_read, stdout, received, messages)
            tasks.start_soon(_write, stdin, unsent, received, messages)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


async def _read(fd: int, received: _Received, messages: MessageFilter) -> None:
    pending = bytearray()
    with received, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        while True:
            await anyio.wait_readable(fd)
            if not (chunk := os.read(fd, _READ_BYTES)):
                return
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for message in filter(None, map(messages.parse, lines)):
                    await received.send(SessionMessage(message))
            messages.note_unfinished(pending)
            if len(pending) > MAX_MCP_MESSAGE_BYTES:
                raise LimitError(_TOO_LONG)


async def _write(fd: int, unsent: _Unsent, received: _Received, messages: MessageFilter) -> None:
    try:
        async for each in unsent:
            if isinstance(each.message, types.JSONRPCRequest):
                messages.expect(each.message.id)
            value = each.message.model_dump(by_alias=True, exclude_unset=True)
            rest = memoryview(json.dumps(value).encode() + b"\n")
            while rest:
                await anyio.wait_writable(fd)
                try:
                    rest = rest[os.write(fd, rest) :]
                except BlockingIOError:
                    continue
    except BrokenPipeError as error:
        ignored(error)
        # No response can come now, so end whatever waits for one.
        received.close()


def http_client(server: Server) -> httpx2.AsyncClient:
    headers = {name: value.strip() for name, value in expand_variables(server.headers).items()}
    for name, value in headers.items():
        # Checked here, because the HTTP library's own error would show the secret.
        if not (value.isascii() and value.isprintable()):
            raise ToolError(f"its header {name} holds a character that HTTP does not allow")
    # Uncompressed, so that the bytes that are counted are the bytes that are held.
    headers = {"Accept-Encoding": "identity", **headers}
    # `ServerConnection` applies the timeouts.
    return httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [_limit]})


async def _limit(response: httpx2.Response) -> None:
    """The SDK bounds each event of a stream, but reads any other body whole."""
    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not is_stream and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _BoundedStream(response.stream)


class _BoundedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        remaining = MAX_MCP_MESSAGE_BYTES
        async for chunk in self._stream:
            if (remaining := remaining - len(chunk)) < 0:
                raise httpx2.StreamError(_TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
