"""Tell from a host's token counts that its context window is full, where no error says so.

Ollama drops the oldest messages until the rest fit. vLLM and llama.cpp end a reply that fills the
window as if it had reached its output limit.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from stella.providers.hosts import Tokens
from stella.providers.messages import (
    BYTES_PER_TOKEN,
    AssistantMessage,
    Message,
    ModelRequest,
    ToolMessage,
    UserMessage,
    input_json,
)

# No window is this small, so a count up to it is not that of a full one.
_SMALL_PROMPT = 1000
# Prose and code have 3 to 5 characters to a token. These are the most that are believed: at first,
# once the host's own rate is known, and when there is another sign of a full window.
_CHARS_AT_FIRST = 7.0
_CHARS_LATER = 6.0
_CHARS_IF_FULL = 4.5
# What a chat template may add around a step, or leave out of it.
_SLACK_TOKENS = 48
# Ollama's default window. Larger ones are nearly always powers of two as well.
_DEFAULT_WINDOW = 4096
# Behind a gateway, the next host may count only this share of what the last one did.
_GATEWAY_SHARE = 0.85
# Indentation and ruled lines take few tokens, however long they are.
_RUN = re.compile(r"([\W_])\1{2,}")


@dataclass(frozen=True)
class _Counted:
    """A request, and the fewest tokens that it can have had."""

    request: ModelRequest
    chars: int
    tokens: float


class TruncationDetector:
    """Notices that a host counted fewer tokens than it was sent.

    A request that extends the last one must have more tokens than that had, so a count that stops
    growing shows the loss. Any other request is judged by its length alone. Some hosts count only
    what they had not cached: a count that fits that is let pass, and the next short step tells.
    """

    def __init__(self) -> None:
        # By stage, since their conversations are interleaved.
        self._last: dict[str | None, _Counted] = {}
        self._chars_per_token: float | None = None
        self._counts: set[int] = set()
        self._counts_whole_prompts = True
        self._has_counted_old_messages = False

    def window_if_truncated(
        self, request: ModelRequest, counted: int, window: int | None, *, is_ollama: bool
    ) -> int | None:
        """The likely size of the window if this request was cut to fit it, or else None."""
        if not self._counts_whole_prompts:
            return None
        known, new_chars, chars = self._measure(request)
        estimate = known + new_chars / _CHARS_IF_FULL
        # Either the count is the very size of a window, or the request cannot fit the known one.
        overflows = window is not None and counted <= window < estimate
        is_full = overflows or _is_window_size(counted, 2048)
        least = estimate if is_full else known + new_chars / self._most_chars_per_token()
        is_constant = self._counts == {counted}
        self._counts.add(counted)
        # Ollama cuts a single long message to two tokens more than half of its window.
        likely_window = 1 << (max(self._counts) - 2).bit_length()
        # A count that stops short where a window is likely to end gets no benefit of the doubt.
        is_near_end = window is None and estimate > max(likely_window, _DEFAULT_WINDOW)
        share = 1.0
        if not (is_full or is_near_end):
            least -= self._omissible_tokens(request)
            share = 1.0 if is_ollama else _GATEWAY_SHARE
        # Of a first request, an earlier run can have left any part in the cache.
        may_be_cached = self._is_new_part(counted, new_chars, is_ollama) if known else not is_ollama
        if counted >= share * least - _SLACK_TOKENS or (window and estimate < window / 2):
            if counted > _SMALL_PROMPT // 4:
                self._chars_per_token = chars / counted
            self._has_counted_old_messages |= known > 0 and counted > known and not may_be_cached
        elif counted < _length(_preamble(request)) / _CHARS_AT_FIRST or (
            is_constant and not is_full
        ):
            # No host drops the system prompt and the tools, so this is a count of something else.
            self._counts_whole_prompts = False
        elif overflows:
            return window
        elif counted > _SMALL_PROMPT and (
            is_full or not may_be_cached or (is_near_end and self._has_counted_old_messages)
        ):
            return likely_window
        self._last[request.stage] = _Counted(request, chars, max(counted, least))
        return None

    def _measure(self, request: ModelRequest) -> tuple[float, int, int]:
        """The tokens of the part that was sent before, the characters of the rest, and of all."""
        last = self._last.get(request.stage)
        if last and _extends(request, last.request):
            added = request.messages[len(last.request.messages) :]
            new_chars = _length(_texts(added))
            known = last.tokens - _reasoning_tokens(request, added)
            return known, new_chars, last.chars + new_chars
        chars = _length([*_preamble(request), *_texts(request.messages)])
        return 0, chars, chars

    def _omissible_tokens(self, request: ModelRequest) -> float:
        """The tools' tokens, which Llama 3's template leaves out unless the user spoke last."""
        last = self._last.get(request.stage)
        if not (last and _extends(request, last.request)):
            return _length(_tools(request)) / self._most_chars_per_token()
        had_tools = isinstance(last.request.messages[-1], UserMessage)
        return _length(_tools(request)) / BYTES_PER_TOKEN if had_tools else 0

    def _most_chars_per_token(self) -> float:
        rate = self._chars_per_token
        return max(_CHARS_LATER, 1.4 * rate) if rate else _CHARS_AT_FIRST

    def _is_new_part(self, counted: int, new_chars: int, is_ollama: bool) -> bool:
        """Whether this could be the count of the new messages alone."""
        # If the counts are partial, the rate that they gave is too high.
        expected = new_chars / min(self._chars_per_token or _CHARS_IF_FULL, _CHARS_IF_FULL)
        # What Ollama keeps includes the system prompt and the tools, which are more than this.
        most = max(1.3 * expected, expected + _SMALL_PROMPT) if is_ollama else 3 * expected
        return new_chars / self._most_chars_per_token() <= counted <= most + _SLACK_TOKENS


def loaded_window(running: object, model: str) -> int | None:
    """The window of this model, from the list at Ollama's /api/ps. Older versions give none."""
    models = running.get("models") if isinstance(running, dict) else None
    names = (model.lower(), f"{model.lower()}:latest")
    for entry in models if isinstance(models, list) else ():
        match entry:
            case {"name": str(name), "context_length": int(size)} if name.lower() in names:
                return size if size > 0 else None
    return None


def filled_window(
    tokens: Tokens, limit: int | None, window: int | None
) -> Literal["surely", "maybe", "no"]:
    """Whether a reply that was cut for its length ran out of window, and not into a `limit`."""
    is_at_limit = limit is not None and tokens.output >= 0.95 * limit
    # With more output than prompt, it is the reply that must be smaller.
    if is_at_limit or tokens.input <= max(_SMALL_PROMPT, tokens.output):
        return "no"
    total = tokens.input + tokens.output
    if _is_window_size(total, 1024) or (window and abs(total - window) <= _SLACK_TOKENS):
        return "surely"
    is_hosts_limit = tokens.output > 0 and 0 in (tokens.output % 256, tokens.output % 500)
    return "no" if is_hosts_limit else "maybe"


def _is_window_size(tokens: int, unit: int) -> bool:
    """Whether it is within a few tokens of a multiple of `unit`."""
    return tokens > _SMALL_PROMPT and (tokens + 3) % unit <= 6


def _extends(request: ModelRequest, earlier: ModelRequest) -> bool:
    start = request.messages[: len(earlier.messages)]
    return (request.system, request.tools, start) == (
        earlier.system,
        earlier.tools,
        earlier.messages,
    )


def _reasoning_tokens(request: ModelRequest, added: tuple[Message, ...]) -> int:
    """The most that a template can save by dropping earlier reasoning when the user speaks."""
    if all(isinstance(each, AssistantMessage | ToolMessage) for each in added):
        return 0
    replies = (each for each in request.messages if isinstance(each, AssistantMessage))
    return sum(len(reply.reasoning) for reply in replies) // 2


def _preamble(request: ModelRequest) -> Iterator[str]:
    yield request.system
    yield from _tools(request)


def _tools(request: ModelRequest) -> Iterator[str]:
    for tool in request.tools:
        yield tool.name + tool.description + json.dumps(tool.input_schema, separators=(",", ":"))


def _texts(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        if isinstance(message, AssistantMessage):
            # Of a reply with both, Qwen's template keeps only the text, and Llama's only the calls.
            parts = message.text, "".join(map(input_json, message.calls))
            yield min(filter(None, parts), key=len, default="")
        else:
            yield message.result.output if isinstance(message, ToolMessage) else message.text


def _length(texts: Iterable[str]) -> int:
    return sum(len(_RUN.sub(r"\1\1", text)) for text in texts)
