"""What is said to a model and what it answers, in no provider's own format."""

import json
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import ProviderError
from stella.core.events import Emit

Json: TypeAlias = dict[str, Any]

# For guessing what a host did not report. English and code run nearer four, so a guess errs high.
BYTES_PER_TOKEN = 3


@dataclass(frozen=True)
class UserMessage:
    """Words from the user, or from Stella in the user's place."""

    text: str


@dataclass(frozen=True)
class AssistantMessage:
    """One whole answer. Every call in it is whole too, and has an id."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    # The output limit ended it. Such a reply holds no calls, since the last may be half made.
    cut: Literal["text", "call"] | None = None
    # The answer as JSON in its wire format, with the signed reasoning that the host wants back.
    # It means something only to the provider named in `author`.
    native: tuple[Mapping[str, Any], ...] = ()
    author: str = ""
    # What came before it has changed since. Claude refuses its own reasoning back after that.
    stale: bool = False


@dataclass(frozen=True)
class ToolMessage:
    """The result of one call. A reply's answers follow it at once, in the order of its calls."""

    call_id: str
    result: ToolResult


Message: TypeAlias = UserMessage | AssistantMessage | ToolMessage


@dataclass(frozen=True)
class Request:
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    # Which stage is asking, for a script's sake. The step loop has none.
    stage: str | None = None


class ContextTooLong(ProviderError):
    """The conversation no longer fits in the model's context window."""


class Provider(Protocol):
    @property
    def name(self) -> str:
        """The model in force, as PROVIDER/NAME."""

    @property
    def priced(self) -> bool:
        """Whether its `Usage` events carry a cost."""

    @property
    def context_window(self) -> int | None:
        """In tokens, if it is known."""

    def reply(self, request: Request, emit: Emit, cancel: threading.Event) -> AssistantMessage:
        """Ask once, emitting text as it arrives and usage as it is billed."""

    def close(self) -> None: ...


def parse_json(text: str) -> Any:
    try:
        return STRICT_JSON.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:40]} is not a finite number")
    return number


# Python's parser alone lets in numbers that no other program can read back.
STRICT_JSON = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
