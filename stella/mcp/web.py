"""The HTTP client that the SDK's transport is given."""

from collections.abc import AsyncIterator

import httpx2

from stella.core.errors import ToolError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.mcp.config import Server, expanded
from stella.mcp.pipes import TOO_LONG


def http_client(server: Server) -> httpx2.AsyncClient:
    # Uncompressed, so that the bytes that are counted are the bytes that are held.
    headers = {"Accept-Encoding": "identity", **_headers(server)}
    # The waits that matter are timed by the connection.
    return httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [_bound]})


def _headers(server: Server) -> dict[str, str]:
    """Checked here, because the HTTP library's own complaint would show the secret."""
    headers = {name: value.strip() for name, value in expanded(server.headers).items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise ToolError(f"its header {name} holds a character that HTTP does not allow")
    return headers


async def _bound(response: httpx2.Response) -> None:
    """The SDK bounds each event of a stream, but reads any other body whole."""
    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not is_stream and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_MCP_MESSAGE_BYTES
        async for chunk in self._stream:
            if (room := room - len(chunk)) < 0:
                raise httpx2.StreamError(TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
