"""Tell a stdio server's messages from the banners and log lines that many print among them."""

import json
import re

from mcp import types

from stella.core.errors import LimitError
from stella.core.log import suppress
from stella.core.text import one_line

# Every server is read on one thread, so one that only babbles would starve the rest.
MAX_STRAY_LINES = 100_000
_SHOWN_CHARACTERS = 200
# How JSON starts, or the line that names the protocol if it is spread over several.
_LIKE_JSON = re.compile(r"""\s*(\[?\s*\{\s*["']|"jsonrpc")""")


class Sieve:
    def __init__(self) -> None:
        # Requests go one at a time, so only the latest can be waiting.
        self._awaited: types.RequestId | None = None
        self._strays = 0
        self._last_stray = self._unfinished = ""
        self.has_heard_mcp = False

    @property
    def complaint(self) -> str:
        """A clause on what was printed in place of an answer, to follow why none came."""
        if text := self._unfinished:
            what = "which has no line end, so it is not a JSON-RPC message"
        elif text := self._last_stray:
            what = "which is not JSON-RPC"
        else:
            return ""
        return f", and printed this on stdout, {what}: {one_line(text, _SHOWN_CHARACTERS)}"

    def expect(self, request_id: types.RequestId) -> None:
        self._awaited = request_id
        # A program that is no server may have said all that it will before it is asked.
        if self.has_heard_mcp:
            self._last_stray = ""

    def note_unfinished(self, line: bytearray) -> None:
        self._unfinished = _text(line[: 4 * (_SHOWN_CHARACTERS + 1)])

    def sift(self, line: bytearray) -> types.JSONRPCMessage | None:
        """A broken answer becomes an error, or its request would wait out the timeout."""
        text = _text(line)
        if _LIKE_JSON.match(text) and (message := self._message(text)):
            self._strays = 0
            return message
        self._last_stray = text[: _SHOWN_CHARACTERS + 1] or self._last_stray
        self._strays += 1
        if self._strays > MAX_STRAY_LINES:
            raise LimitError(f"it printed over {MAX_STRAY_LINES:,} lines that are not MCP")
        return None

    def _message(self, text: str) -> types.JSONRPCMessage | None:
        value = None
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
            message = types.jsonrpc_message_adapter.validate_python(value, by_name=False)
            if not isinstance(message, types.JSONRPCError) or message.id is not None:
                self.has_heard_mcp = True
                return message
        if self._awaited is None or not self._is_meant_as_answer(text, value):
            return None
        why = f"its answer is not JSON-RPC: {one_line(text, _SHOWN_CHARACTERS)}"
        error = types.ErrorData(code=types.PARSE_ERROR, message=why)
        return types.JSONRPCError(jsonrpc="2.0", id=self._awaited, error=error)

    def _is_meant_as_answer(self, text: str, value: object) -> bool:
        if not isinstance(value, dict):
            return "jsonrpc" in text and "method" not in text
        if "method" in value:
            return False
        if value.get("id") is None:
            return "jsonrpc" in value or value.keys() == {"result"}
        # A log line in JSON may have an id too, but it has other keys besides.
        is_bare = value.keys() <= {"id", "result", "error"}
        return value["id"] == self._awaited and (is_bare or "jsonrpc" in value)


def _text(line: bytearray) -> str:
    return line.decode(errors="replace").strip("\ufeff \t\r")
