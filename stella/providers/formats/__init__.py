"""The wire formats, and what they share.

Each module has the `PATH` of its endpoint, a `request_body` function and a `ReplyAccumulator`.
"""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.schemas import portable_schema
from stella.providers.hosts import Tokens
from stella.providers.messages import STRICT_JSON, AssistantMessage, Json, ModelRequest, join_pieces

StopReason: TypeAlias = Literal["end", "limit", "context", "refusal"]

# Gateways pass on the words of the model's own host, so every format knows them all. Gemini's
# compatible API gives "content_filter: PROHIBITED_CONTENT".
_STOP_WORDS: dict[StopReason, re.Pattern[str]] = {
    "refusal": re.compile(
        "content_?filter|refus|safety|prohibited|block|recitation|spii|sensitive|guardrail|moderat"
    ),
    "context": re.compile("context|model_length"),
    "limit": re.compile("length|max_(output_)?tokens"),
}


@dataclass
class PartialCall:
    """A tool call while it streams in."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    # The host's own fields, which must be sent back with the call.
    extras: Json = field(default_factory=dict)

    def finish(self, used_ids: set[str]) -> ToolCall:
        # Some hosts give no id, and some give every call the same one. Nine letters and digits is
        # the one form that all of them accept.
        has_id = self.id and self.id not in used_ids
        call_id = join_pieces([self.id]) if has_id else secrets.token_hex(5)[:9]
        used_ids.add(call_id)
        name = join_pieces([self.name]) or "unnamed"
        text = join_pieces(self.arguments)
        try:
            return ToolCall(name, STRICT_JSON.decode(text) if text.strip() else {}, call_id)
        except RecursionError:
            return ToolCall(name, text, call_id, malformed="nested too deeply")
        except ValueError as error:
            return ToolCall(name, text, call_id, malformed=str(error))


class ReplyAccumulator(ABC):
    """Builds one reply from the events of a stream.

    Events are plain JSON, since compatible hosts do not keep to the SDKs' types.
    """

    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: list[PartialCall] = []
        self.refusal = ""
        self.tokens: Tokens | None = None
        self.stop: StopReason | None = None
        self.has_reasoning = False
        self.is_from_ollama = False

    @abstractmethod
    def feed(self, event: Json) -> None:
        """Apply one event. Raises `ApiError` if the event reports an error."""

    @abstractmethod
    def as_events(self, whole: Json) -> Iterator[Json]:
        """A reply that came as one JSON object, as the events that would have streamed it."""

    @abstractmethod
    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        """The finished reply as the host wants it sent back."""

    def length(self) -> int:
        """How many characters the model is known to have written."""
        written = (self.text, *(call.arguments for call in self.calls))
        return sum(len(piece) for part in written for piece in part)

    def finish(self, request: ModelRequest, author: str) -> AssistantMessage:
        text = join_pieces(self.text)
        if self.stop == "limit":
            # With no text either, reasoning used up the limit or the host withheld a partial call.
            is_text = text.strip() and not self.calls
            return AssistantMessage(text, truncated="text" if is_text else "call")
        replies = (each for each in request.messages if isinstance(each, AssistantMessage))
        used_ids = {call.id for reply in replies for call in reply.calls}
        calls = tuple(call.finish(used_ids) for call in self.calls)
        return AssistantMessage(text, calls, native=tuple(self.native(calls)), author=author)


def stop_reason(reason: str) -> StopReason:
    return next(
        (kind for kind, words in _STOP_WORDS.items() if words.search(reason.lower())), "end"
    )


def string(fields: Json, key: str) -> str:
    """A string field, which a host may leave out or set to null."""
    value = fields.get(key) or ""
    if not isinstance(value, str):
        raise TypeError(f"{key} is not a string")
    return value


def sanitize(name: str) -> str:
    """A model can make up a name or an id that a host then refuses in a history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def tool_name(call: ToolCall) -> str:
    return sanitize(call.name[:64])


def tool_definition(tool: ToolSpec, schema_key: str) -> Json:
    schema = portable_schema(tool.input_schema)
    return {"name": tool.name, "description": tool.description, schema_key: schema}


def openai_tokens(prompt: int, output: int, prompt_details: Json) -> Tokens:
    read = prompt_details.get("cached_tokens") or 0
    written = prompt_details.get("cache_write_tokens") or 0
    return Tokens(max(prompt, read + written), output, read, written)


def result_text(result: ToolResult) -> str:
    """A result as text, for the formats that have no flag for a failure."""
    return (result.output or "(no output)") if result.ok else f"Error: {result.output}"
