"""The stdio transport, over the pipes of a process that the sandbox started.

The SDK's own starts the process itself, where it would be neither confined nor supervised.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeAlias

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest

from stella.core.errors import LimitError
from stella.core.limits import MAX_MCP_MESSAGE_BYTES
from stella.core.log import suppress
from stella.mcp.sifting import Sieve

TOO_LONG = "it sent a message past the limit of 64 MiB"
_READ_BYTES = 1 << 16

_Incoming: TypeAlias = SessionMessage | Exception
_Streams: TypeAlias = tuple[
    MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]
]


@asynccontextmanager
async def pipe_transport(stdin: int, stdout: int, sieve: Sieve) -> AsyncIterator[_Streams]:
    """The server's `stdin` and `stdout` stay the caller's to close."""
    os.set_blocking(stdin, False)
    os.set_blocking(stdout, False)
    heard, incoming = anyio.create_memory_object_stream[_Incoming]()
    # With room to spare, so that cancelling a call never waits for a server that does not read.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](64)
    with heard, incoming, outgoing, unsent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_read, stdout, heard, sieve)
            tasks.start_soon(_write, stdin, unsent, heard, sieve)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


async def _read(descriptor: int, heard: MemoryObjectSendStream[_Incoming], sieve: Sieve) -> None:
    pending = bytearray()
    with heard, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        while True:
            await anyio.wait_readable(descriptor)
            chunk = os.read(descriptor, _READ_BYTES)
            if not chunk:
                return
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for message in filter(None, map(sieve.sift, lines)):
                    await heard.send(SessionMessage(message))
            sieve.note_unfinished(pending)
            if len(pending) > MAX_MCP_MESSAGE_BYTES:
                raise LimitError(TOO_LONG)


async def _write(
    descriptor: int,
    unsent: MemoryObjectReceiveStream[SessionMessage],
    heard: MemoryObjectSendStream[_Incoming],
    sieve: Sieve,
) -> None:
    try:
        async for each in unsent:
            if isinstance(each.message, JSONRPCRequest):
                sieve.expect(each.message.id)
            value = each.message.model_dump(by_alias=True, exclude_unset=True)
            rest = memoryview(json.dumps(value).encode() + b"\n")
            while rest:
                await anyio.wait_writable(descriptor)
                with suppress(BlockingIOError):
                    rest = rest[os.write(descriptor, rest) :]
    except BrokenPipeError:
        # No answer can come now, so end whatever waits for one.
        heard.close()
