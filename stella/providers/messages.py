"""Requests, messages and the `Provider` protocol, independent of any wire format."""

import json
import math
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias

from stella.core.calls import ToolCall, ToolResult, ToolSpec, is_too_deep
from stella.core.errors import ProviderError
from stella.core.events import Emit

Json: TypeAlias = dict[str, Any]

# For estimating token counts. English and code run nearer four, so an estimate errs high.
BYTES_PER_TOKEN = 3


@dataclass(frozen=True)
class UserMessage:
    """Text from the user, or from Stella in the user's role."""

    text: str


@dataclass(frozen=True)
class AssistantMessage:
    """One reply of the model. Every call in it is complete, and has an id."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    # What the output limit cut off. Such a reply holds no calls, since the last may be incomplete.
    truncated: Literal["text", "call"] | None = None
    # The reply in its wire format, with the signed reasoning that the host wants back.
    # It is sent only to the model named in `author`.
    native: tuple[Mapping[str, Any], ...] = ()
    author: str = ""
    # What came before it has changed since. Claude refuses its own reasoning back after that.
    stale: bool = False
    # It may have been a full context window that truncated it, and not the output limit.
    may_have_filled_window: bool = False

    @property
    def reasoning(self) -> str:
        """The reasoning that is sent back with it as plain text."""
        keys = ("reasoning_content", "reasoning", "thinking")
        return "".join(str(part.get(key) or "") for part in self.native for key in keys)


@dataclass(frozen=True)
class ToolMessage:
    """The result of one call. A reply's results follow it at once, in the order of its calls."""

    call_id: str
    result: ToolResult

    def __post_init__(self) -> None:
        # So that whatever is sent, measured, compacted or saved is the model's text.
        object.__setattr__(self, "result", self.result.as_seen_by_model())

    def with_output(self, output: str) -> "ToolMessage":
        return replace(self, result=replace(self.result, output=output))


Message: TypeAlias = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class ModelRequest:
    """Everything that a model is sent for one reply."""

    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    # The stage that asks, by which a scripted model picks its reply. None for the step loop.
    stage: str | None = None
    # The reply is broken off after this much text. Unlike an output limit, it leaves thinking free.
    max_chars: int | None = None


class ContextTooLong(ProviderError):
    """The conversation no longer fits in the model's context window."""


class Provider(Protocol):
    """A model that can be asked for replies."""

    # As PROVIDER/NAME.
    name: str

    @property
    def priced(self) -> bool:
        """Whether its `Usage` events carry a cost."""

    @property
    def context_window(self) -> int | None:
        """In tokens, if it is known. A request that overflows it may correct it."""

    @property
    def max_output_tokens(self) -> int | None:
        """The limit on one reply, if the user set one."""

    def reply(self, request: ModelRequest, emit: Emit, cancel: threading.Event) -> AssistantMessage:
        """Get one reply, emitting text as it arrives and usage as it is billed."""

    def close(self) -> None: ...


def join_pieces(pieces: Iterable[str]) -> str:
    """Join streamed text, even where a host split a character between its two UTF-16 halves."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def has_object_input(call: ToolCall) -> bool:
    """Whether the input is a JSON object, and within the limit on nesting."""
    return isinstance(call.input, dict) and not is_too_deep(call.input)


def sanitized_input(call: ToolCall) -> Json:
    """The input as a valid JSON object. Hosts refuse a history that holds anything else."""
    text = json.dumps(call.input, ensure_ascii=False) if has_object_input(call) else "{}"
    return dict(json.loads(join_pieces([text])))


def input_json(call: ToolCall) -> str:
    return json.dumps(sanitized_input(call), ensure_ascii=False)


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:40]} is not a finite number")
    return number


# Python's default decoder accepts NaN and infinity, which other programs cannot read back.
STRICT_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
