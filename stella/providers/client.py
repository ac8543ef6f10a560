"""Send a request through the `anthropic` or `openai` SDK, and yield the answer's events."""

import importlib
import json
import queue
import re
import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from stella.core import log
from stella.core.errors import Interrupted, UsageError
from stella.core.imports import guarded_import
from stella.providers.hosts import Endpoint
from stella.providers.messages import Json
from stella.providers.retries import ApiError

_CANCEL_POLL_S = 0.05
_GET_TIMEOUT_S = 2.0
_PUBLIC_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")
_END = object()
# Errors that the SDKs skip: older llama.cpp's `error:` field, and one with no event name.
_SKIPPED_ERROR = re.compile(
    rb'^(?:error: ?|data: ?(?=\{\s*"(?:error"|type": ?"error")))(.+)', re.MULTILINE
)


@dataclass(frozen=True)
class WholeReply:
    """The answer of a host that sent one JSON object instead of a stream."""

    body: Json


class SdkClient:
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

    def stream(
        self, path: str, body: Json, cancel: threading.Event
    ) -> Generator[Json | WholeReply, None, None]:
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

    def get(self, url: str) -> Any:
        """The JSON at an address on the same host, or None if it is not there at once."""
        with log.suppress(self._sdk.APIError, ValueError):
            options = {"headers": self._headers, "timeout": _GET_TIMEOUT_S}
            return self._client.get(url, cast_to=object, options=options)
        return None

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
                for event in self._events(stream.response):
                    if closed.is_set():
                        break
                    events.put(event)
            events.put(_END)
        except Exception as error:  # noqa: BLE001 - raised again on the caller's thread
            events.put(error)

    def _events(self, response: Any) -> Iterator[Json | WholeReply]:
        """The SDK parses a copy of the body, since it discards whatever is not an event."""
        received = bytearray()

        def chunks() -> Iterator[bytes]:
            for chunk in response.iter_bytes():
                received.extend(chunk)
                yield chunk

        copy = type(response)(200, content=chunks(), request=response.request)
        yield from self._sdk.Stream[object](cast_to=object, response=copy, client=self._client)
        yield from _unstreamed(bytes(received))

    def _api_error(self, error: Any) -> ApiError:
        if isinstance(error, ApiError):
            return error
        if isinstance(error, self._sdk.APIConnectionError):
            return ApiError(f"the connection failed ({str(error.__cause__ or '') or error})")
        # An error event has the status of its stream, which is 200.
        if isinstance(error, self._sdk.APIStatusError) and error.status_code != 200:
            # The SDK's own `body` keeps only the part under "error".
            response = error.response
            text = response.text if response.is_stream_consumed else error.body
            return ApiError.from_body(text, error.status_code, response.headers)
        if isinstance(error, self._sdk.APIError):
            return ApiError.from_body(error.body or error.message)
        return ApiError(f"the stream could not be read ({type(error).__name__}: {error})")


def _unstreamed(data: bytes) -> Iterator[WholeReply]:
    """What is in a body besides the events that the SDK found. Its content type may be wrong."""
    data = data.removeprefix(b"\xef\xbb\xbf").strip()
    if skipped := _SKIPPED_ERROR.search(data):
        raise ApiError.from_body(skipped[1].decode(errors="replace"))
    if data.startswith(b"<"):
        raise ApiError("the answer is a web page, not a model's reply", status=200)
    if data.startswith((b"{", b"[")):
        body = json.loads(data)
        if isinstance(body, list) or body.get("error") or body.get("object") == "error":
            raise ApiError.from_body(body)
        yield WholeReply(body)
