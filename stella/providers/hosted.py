"""A model behind an HTTP API: stream its reply, retry, and report the usage of every attempt."""

import copy
import json
import math
import threading
from contextlib import closing
from dataclasses import replace

from stella.core import log
from stella.core.calls import MCP_TOOL_PREFIX, ToolSpec
from stella.core.errors import Interrupted
from stella.core.events import Emit, Notice, Retry, Text, Usage
from stella.core.text import counted, one_line, well_formed
from stella.providers.client import SdkClient, WholeReply
from stella.providers.dialect import Dialect
from stella.providers.formats import ReplyAccumulator, anthropic, chat, responses
from stella.providers.hosts import Endpoint, Tokens
from stella.providers.messages import (
    BYTES_PER_TOKEN,
    AssistantMessage,
    ContextTooLong,
    Json,
    ModelRequest,
    join_pieces,
)
from stella.providers.retries import ApiError, refusal
from stella.providers.window import TruncationDetector, filled_window, loaded_window

_FORMATS = {
    "messages": (anthropic.PATH, anthropic.request_body, anthropic.MessagesAccumulator),
    "responses": (responses.PATH, responses.request_body, responses.ResponsesAccumulator),
    "chat": (chat.PATH, chat.request_body, chat.ChatAccumulator),
}
# OpenAI's limit, which compatible hosts copy. The Messages format has none.
MAX_TOOLS = 128
# How often one request is changed to suit the host.
_MAX_ADAPTATIONS = 6
_SMALL_WINDOW = 16_000
_ENLARGE_WINDOW = (
    "give the server a larger one (for Ollama, start it with OLLAMA_CONTEXT_LENGTH=32768 or more)"
)


class HostedProvider:
    """The `Provider` for a model at an `Endpoint`."""

    def __init__(self, endpoint: Endpoint) -> None:
        log.debug("%s is at %s, in the %s format", endpoint.name, endpoint.host, endpoint.format)
        self.name = endpoint.name
        self._endpoint = endpoint
        self._path, self._request_body, self._new_accumulator = _FORMATS[endpoint.format]
        self._client = SdkClient(endpoint)
        self._dialect = Dialect(endpoint)
        self._truncation = TruncationDetector()
        # What the host has said or shown of its window.
        self._found_window: int | None = None
        self._has_asked_ollama = False
        self._notified: set[str] = set()

    @property
    def priced(self) -> bool:
        return self._endpoint.price(Tokens(1, 1)) is not None

    @property
    def context_window(self) -> int | None:
        if known := [each for each in (self._endpoint.context_window, self._found_window) if each]:
            return min(known)
        price = self._endpoint.price(Tokens(1, 1))
        return price.model.context_window if price else None

    @property
    def max_output_tokens(self) -> int | None:
        return self._endpoint.max_output_tokens

    def reply(self, request: ModelRequest, emit: Emit, cancel: threading.Event) -> AssistantMessage:
        request = replace(request, tools=self._offered(request.tools, emit))
        standard_body = self._request_body(request, self._endpoint)
        proven_dialect = copy.deepcopy(self._dialect)
        attempts = adaptations = 0
        while True:
            attempts += 1
            body = self._dialect.apply(standard_body)
            try:
                return self._attempt(request, body, emit, cancel)
            except ApiError as error:
                self._found_window = error.stated_window or self._found_window
                if adaptations < _MAX_ADAPTATIONS and self._dialect.learn(error, body):
                    adaptations += 1
                    delay: float | None = 0.0
                else:
                    delay = error.retry_delay(attempts - adaptations)
                if delay is None:
                    # An error can name a field that is not its cause, by quoting the request.
                    if not error.is_too_long:
                        self._dialect = proven_dialect
                    raise error.to_provider_error(self._endpoint, attempts) from None
                emit(Retry(attempts, error.summary(self._endpoint), delay))
                if cancel.wait(delay):
                    raise Interrupted from None

    def close(self) -> None:
        self._client.close()

    def _offered(self, tools: tuple[ToolSpec, ...], emit: Emit) -> tuple[ToolSpec, ...]:
        """As many of the tools as the host takes. Those of MCP servers give way first."""
        if len(tools) <= MAX_TOOLS or self._endpoint.format == "messages":
            return tools
        ranked = sorted((tool.name for tool in tools), key=lambda n: n.startswith(MCP_TOOL_PREFIX))
        left_out = ranked[MAX_TOOLS:]
        message = (
            f"{self.name} takes at most {MAX_TOOLS} tools, so {counted(len(left_out), 'tool')} "
            f"will be left out: {one_line(', '.join(left_out), 300)}; "
            "remove an MCP server that you do not need"
        )
        self._notify_once(message, emit)
        return tuple(tool for tool in tools if tool.name not in left_out)

    def _attempt(
        self, request: ModelRequest, body: Json, emit: Emit, cancel: threading.Event
    ) -> AssistantMessage:
        reply = self._new_accumulator()
        chars = 0
        try:
            with closing(self._client.stream(self._path, body, cancel)) as events:
                for event in events:
                    if text := _feed(reply, event):
                        emit(Text(well_formed(text)))
                        chars += len(text)
                    if request.max_chars and chars > request.max_chars and reply.stop is None:
                        return AssistantMessage(join_pieces(reply.text), truncated="text")
        finally:
            # The host bills for what the model wrote, whether or not all of it arrived.
            if reply.stop or reply.tokens or reply.length():
                self._emit_usage(reply, body, emit)
        if reply.stop is None:
            raise ApiError("the stream ended before the reply was finished")
        if reply.stop == "context":
            raise ApiError("the reply filled the context window")
        if reply.stop == "refusal":
            raise refusal(self._endpoint, reply.refusal)
        self._check_prompt_was_read(request, reply, emit)
        message = reply.finish(request, self.name)
        if reply.stop == "limit":
            return self._cut_reply(message, _tokens(reply, body), reply.has_reasoning)
        return message

    def _check_prompt_was_read(
        self, request: ModelRequest, reply: ReplyAccumulator, emit: Emit
    ) -> None:
        """Raises `ContextTooLong` if the host silently dropped part of the prompt."""
        is_ollama = self._endpoint.provider == "ollama" or reply.is_from_ollama
        if is_ollama and not self._has_asked_ollama:
            self._ask_ollama_for_window(emit)
        tokens = reply.tokens
        # The hosts in the price list, and the servers that report a cache, refuse a long prompt.
        if not tokens or not tokens.input or (not is_ollama and (tokens.cache_read or self.priced)):
            return
        window = self._truncation.window_if_truncated(
            request, tokens.input, self._found_window, is_ollama=is_ollama
        )
        if window is None:
            return
        self._found_window = window
        cause = f"{self.name} dropped part of the prompt to fit a window of about {window:,} tokens"
        self._notify_once(f"{cause}, so that reply is not used; {_ENLARGE_WINDOW}", emit)
        raise ContextTooLong(f"{cause}; {_ENLARGE_WINDOW}")

    def _ask_ollama_for_window(self, emit: Emit) -> None:
        """Counts cannot show the loss of a short task alone. It knows once the model is loaded."""
        self._has_asked_ollama = True
        running = self._client.get(f"{self._endpoint.url.removesuffix('/v1')}/api/ps")
        if window := loaded_window(running, self._endpoint.model):
            self._found_window = window
            if window < _SMALL_WINDOW and window != self._endpoint.context_window:
                size = f"{self.name} has a window of only {window:,} tokens"
                emit(Notice(f"{size}, so it will see little at a time; {_ENLARGE_WINDOW}"))

    def _cut_reply(
        self, message: AssistantMessage, tokens: Tokens, has_reasoning: bool
    ) -> AssistantMessage:
        """Raises `ContextTooLong` if it was the window that cut this reply, and not its limit."""
        filled = filled_window(tokens, self._dialect.output_limit, self.context_window)
        if filled == "surely":
            self._found_window = tokens.input + tokens.output
            raise ContextTooLong(
                f"{self.name} ran out of context after a prompt of {tokens.input:,} tokens "
                f"and a reply of {tokens.output:,}; {self._endpoint.context_advice}"
            )
        self._dialect.reply_was_cut(has_reasoning=has_reasoning)
        return replace(message, may_have_filled_window=filled == "maybe")

    def _emit_usage(self, reply: ReplyAccumulator, body: Json, emit: Emit) -> None:
        if reply.stop and not (reply.tokens and reply.tokens.input):
            message = f"{self._endpoint.host} reports no usage, so tokens are estimated"
            self._notify_once(message, emit)
        tokens = _tokens(reply, body)
        price = self._endpoint.price(tokens)
        dollars = float(price.total_price) if price else None
        emit(Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write, dollars))

    def _notify_once(self, message: str, emit: Emit) -> None:
        if message not in self._notified:
            self._notified.add(message)
            emit(Notice(message))


def _tokens(reply: ReplyAccumulator, body: Json) -> Tokens:
    """The host's counts. Those that it left out are estimated."""
    tokens = reply.tokens
    written = math.ceil(reply.length() / BYTES_PER_TOKEN)
    if tokens is None or tokens.input == 0:
        sent = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
        return Tokens(sent // BYTES_PER_TOKEN, max(written, tokens.output if tokens else 0))
    if reply.stop is None or tokens.output == 0:
        return replace(tokens, output=max(tokens.output, written))
    return tokens


def _feed(reply: ReplyAccumulator, event: Json | WholeReply) -> str:
    """Apply an event, and return the text that it added."""
    known = len(reply.text)
    try:
        for each in reply.as_events(event.body) if isinstance(event, WholeReply) else (event,):
            reply.feed(each)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ApiError(f"the host sent an event that is not in its format ({error!r})") from None
    return "".join(reply.text[known:])
