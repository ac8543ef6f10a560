"""A model behind an HTTP API: stream its reply, retry, and report the usage of every attempt."""

import importlib
import json
import math
import queue
import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any

from stella.core import log
from stella.core.errors import Interrupted, ProviderError, UsageError
from stella.core.events import Emit, Notice, Retry, Text, Usage
from stella.core.imports import guarded_import
from stella.core.text import well_formed
from stella.providers.formats import ReplyAccumulator, anthropic, chat, responses
from stella.providers.hosts import Endpoint, Tokens
from stella.providers.messages import BYTES_PER_TOKEN, AssistantMessage, Json, ModelRequest
from stella.providers.retries import ApiError

_FORMATS = {
    "messages": (anthropic.PATH, anthropic.request_body, anthropic.MessagesAccumulator),
    "responses": (responses.PATH, responses.request_body, responses.ResponsesAccumulator),
    "chat": (chat.PATH, chat.request_body, chat.ChatAccumulator),
}
_CANCEL_POLL_S = 0.05
_PUBLIC_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")
_END = object()


class HostedProvider:
    """The `Provider` for a model at an `Endpoint`."""

    def __init__(self, endpoint: Endpoint) -> None:
        log.debug("%s is at %s, in the %s format", endpoint.name, endpoint.host, endpoint.format)
        self.name = endpoint.name
        self._endpoint = endpoint
        self._path, self._request_body, self._new_accumulator = _FORMATS[endpoint.format]
        self._client = _SdkClient(endpoint)
        self._has_warned_of_estimates = False

    @property
    def priced(self) -> bool:
        return self._endpoint.price(Tokens(1, 1)) is not None

    @property
    def context_window(self) -> int | None:
        price = self._endpoint.price(Tokens(1, 1))
        return price.model.context_window if price else None

    def reply(self, request: ModelRequest, emit: Emit, cancel: threading.Event) -> AssistantMessage:
        body = self._request_body(request, self._endpoint)
        attempts = 0
        while True:
            attempts += 1
            try:
                return self._attempt(body, emit, cancel).finish(request, self.name)
            except ApiError as error:
                if (delay := error.retry_delay(attempts)) is None:
                    raise error.to_provider_error(self._endpoint, attempts) from None
                emit(Retry(attempts, error.summary(self._endpoint), delay))
            if cancel.wait(delay):
                raise Interrupted

    def close(self) -> None:
        self._client.close()

    def _attempt(self, body: Json, emit: Emit, cancel: threading.Event) -> ReplyAccumulator:
        reply = self._new_accumulator()
        try:
            with closing(self._client.stream(self._path, body, cancel)) as events:
                for event in events:
                    if text := _feed(reply, event):
                        emit(Text(well_formed(text)))
        finally:
            # The host bills for what the model wrote, whether or not all of it arrived.
            if reply.stop or reply.tokens or reply.length():
                self._emit_usage(reply, body, emit)
        if reply.stop is None:
            raise ApiError("the stream ended before the reply was finished")
        if reply.stop == "context":
            raise ApiError("the reply filled the context window")
        if reply.stop == "refusal":
            why = f" ({ApiError(reply.refusal).summary(self._endpoint)})" if reply.refusal else ""
            raise ProviderError(
                f"{self.name} refused to answer{why}; reword the task, or choose another model"
            )
        return reply

    def _emit_usage(self, reply: ReplyAccumulator, body: Json, emit: Emit) -> None:
        """Counts that the host left out are estimated."""
        tokens = reply.tokens
        written = math.ceil(reply.length() / BYTES_PER_TOKEN)
        if tokens is None or tokens.input == 0:
            sent = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
            tokens = Tokens(sent // BYTES_PER_TOKEN, max(written, tokens.output if tokens else 0))
            if reply.stop and not self._has_warned_of_estimates:
                self._has_warned_of_estimates = True
                emit(Notice(f"{self._endpoint.host} reports no usage, so tokens are estimated"))
        elif reply.stop is None or tokens.output == 0:
            tokens = replace(tokens, output=max(tokens.output, written))
        price = self._endpoint.price(tokens)
        dollars = float(price.total_price) if price else None
        emit(Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write, dollars))


def _feed(reply: ReplyAccumulator, event: Json) -> str:
    """Apply an event, and return the text that it added."""
    known = len(reply.text)
    try:
        reply.feed(event)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ApiError(f"the host sent an event that is not in its format ({error!r})") from None
    return "".join(reply.text[known:])


class _SdkClient:
    """Cancellable streaming through the `anthropic` or `openai` SDK, whose clients are alike."""

    def __init__(self, endpoint: Endpoint) -> None:
        sdk_name = "anthropic" if endpoint.format == "messages" else "openai"
        with guarded_import():
            self._sdk: Any = importlib.import_module(sdk_name)
        client_class = self._sdk.Anthropic if sdk_name == "anthropic" else self._sdk.OpenAI
        try:
            self._client = client_class(
                base_url=endpoint.url,
                # Given no key, an SDK would look for its own in the environment.
                api_key=endpoint.key or "none",
                # Stella retries, so that each retry is seen and a broken stream is covered too.
                max_retries=0,
                # A redirect would carry the conversation, and some key headers, to another host.
                http_client=self._sdk.DefaultHttpxClient(follow_redirects=False),
            )
        except Exception as error:  # noqa: BLE001 - the HTTP library has no base class for these
            raise UsageError(
                f"cannot set up a connection to {endpoint.host} ({type(error).__name__}); "
                "check the base URL, and the proxy and SSL_CERT variables"
            ) from None
        self._headers = {} if endpoint.provider == sdk_name else self._third_party_headers(endpoint)

    def stream(self, path: str, body: Json, cancel: threading.Event) -> Generator[Json, None, None]:
        """Raises `ApiError` or `Interrupted`. A thread reads, since that can block for minutes."""
        events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        closed = threading.Event()
        threading.Thread(target=self._read, args=(path, body, events, closed), daemon=True).start()
        try:
            while not cancel.is_set():
                try:
                    event = events.get(timeout=_CANCEL_POLL_S)
                except queue.Empty:
                    continue
                if event is _END:
                    return
                if isinstance(event, Exception):
                    raise self._api_error(event)
                yield event
            raise Interrupted
        finally:
            closed.set()

    def close(self) -> None:
        self._client.close()

    def _third_party_headers(self, endpoint: Endpoint) -> Json:
        """For a host that is not the SDK's maker: drop all that the SDK took from the environment.

        That can be an organisation's id, or custom headers that hold a gateway's key.
        """
        names = {"authorization", "x-api-key", *map(str.lower, self._client.default_headers)}
        headers = {name: self._sdk.Omit() for name in names if name not in _PUBLIC_HEADERS}
        return headers | ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {})

    def _read(
        self, path: str, body: Json, events: queue.SimpleQueue[Any], closed: threading.Event
    ) -> None:
        try:
            with self._client.post(
                path,
                body=body,
                options={"headers": self._headers},
                cast_to=object,
                stream=True,
                stream_cls=self._sdk.Stream[object],
            ) as stream:
                for event in stream:
                    if closed.is_set():
                        break
                    events.put(event)
            events.put(_END)
        except Exception as error:  # noqa: BLE001 - raised again on the caller's thread
            events.put(error)

    def _api_error(self, error: Any) -> ApiError:
        if isinstance(error, self._sdk.APIConnectionError):
            return ApiError(f"the connection failed ({str(error.__cause__ or '') or error})")
        # An error event has the status of its stream, which is 200.
        if isinstance(error, self._sdk.APIStatusError) and error.status_code != 200:
            return ApiError.from_body(error.body, error.status_code, error.response.headers)
        if isinstance(error, self._sdk.APIError):
            return ApiError.from_body(error.body or error.message)
        return ApiError(f"the stream could not be read ({type(error).__name__}: {error})")
