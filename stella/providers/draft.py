"""A reply while it streams in. Each wire format fills one from its own events."""

import json
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from stella.core.calls import ToolCall, ToolResult
from stella.core.limits import MAX_INPUT_DEPTH
from stella.providers.conversation import AssistantMessage, Json, Request, parse_json
from stella.providers.prices import Tokens

Stop: TypeAlias = Literal["end", "limit", "context", "refusal"]


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    # Fields of the host's own that must go back with the call.
    extras: Json = field(default_factory=dict)


class Draft(ABC):
    """Events are plain JSON, not the SDKs' types, which compatible hosts do not keep to."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: list[DraftCall] = []
        self.refusal = ""
        self.tokens: Tokens | None = None
        self.stop: Stop | None = None

    @abstractmethod
    def feed(self, event: Json) -> None:
        """Take in one event. Raises `Fault` if the event reports one."""

    @abstractmethod
    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        """The finished reply as the host wants it sent back."""

    def reasoning_length(self) -> int:
        return 0

    def length(self) -> int:
        """How many characters the model is known to have written."""
        written = (self.text, *(call.arguments for call in self.calls))
        return self.reasoning_length() + sum(len(piece) for part in written for piece in part)

    def finish(self, request: Request, author: str) -> AssistantMessage:
        text = joined(self.text)
        if self.stop == "limit":
            # With no text either, reasoning used up the limit or the host held back a half call.
            return AssistantMessage(text, cut="call" if self.calls or not text.strip() else "text")
        replies = (message for message in request.messages if isinstance(message, AssistantMessage))
        taken = {call.id for reply in replies for call in reply.calls}
        calls = tuple(_finish_call(call, taken) for call in self.calls)
        return AssistantMessage(text, calls, native=tuple(self.native(calls)), author=author)


def string(fields: Json, key: str) -> str:
    """A text field, which a host may leave out or set to null."""
    value = fields.get(key) or ""
    if not isinstance(value, str):
        raise TypeError(f"{key} is not a string")
    return value


def joined(pieces: Iterable[str]) -> str:
    """Whole text, even where a host split a character between its two UTF-16 halves."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def sendable_input(call: ToolCall) -> Json:
    """The call's input, fit to be sent back. Hosts refuse a history with anything but an object."""
    if not has_plain_input(call):
        return {}
    cleaned: Json = json.loads(joined([json.dumps(call.input, ensure_ascii=False)]))
    return cleaned


def sendable_name(name: str) -> str:
    """A model can make up a tool's name that its own host then refuses in a history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64])


def sendable_arguments(call: ToolCall) -> str:
    return json.dumps(sendable_input(call), ensure_ascii=False)


def marked(result: ToolResult) -> str:
    """A result's text, for the formats that have no flag for a failure."""
    return (result.output or "(no output)") if result.ok else f"Error: {result.output}"


def _finish_call(draft: DraftCall, taken: set[str]) -> ToolCall:
    # Some hosts give no id, and some give every call the same one. Nine letters and digits is the
    # one form that all of them take back.
    call_id = joined([draft.id]) if draft.id and draft.id not in taken else secrets.token_hex(5)[:9]
    taken.add(call_id)
    name, arguments = joined([draft.name]) or "unnamed", joined(draft.arguments)
    try:
        return ToolCall(name, parse_json(arguments) if arguments.strip() else {}, call_id)
    except ValueError as error:
        return ToolCall(name, arguments, call_id, malformed=str(error))


def has_plain_input(call: ToolCall) -> bool:
    """Whether the input is an object, and within the limit on nesting."""
    if not isinstance(call.input, dict):
        return False
    level: list[Any] = [call.input]
    for _ in range(MAX_INPUT_DEPTH):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in members for item in items if isinstance(item, dict | list)]
        if not level:
            return True
    return False
