"""Stream one request's events through the official SDK, in a way that can always be cancelled."""

import importlib
import queue
import threading
from collections.abc import Generator
from typing import Any

from stella.core.errors import Interrupted, UsageError
from stella.providers.conversation import Json
from stella.providers.faults import Fault
from stella.providers.hosts import Endpoint

_CANCEL_POLL_S = 0.05
_PLAIN_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")
_END = object()


class Connection:
    """The two SDKs share one client interface, so one class drives either."""

    def __init__(self, endpoint: Endpoint) -> None:
        sdk_name = "anthropic" if endpoint.format == "messages" else "openai"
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
        self._headers = {} if endpoint.provider == sdk_name else self._guest_headers(endpoint)

    def events(self, path: str, body: Json, cancel: threading.Event) -> Generator[Json, None, None]:
        """Raises `Fault` or `Interrupted`. A thread does the reading: it can block for minutes."""
        arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        abandoned = threading.Event()
        threading.Thread(
            target=self._read, args=(path, body, arrivals, abandoned), daemon=True
        ).start()
        try:
            while not cancel.is_set():
                try:
                    arrival = arrivals.get(timeout=_CANCEL_POLL_S)
                except queue.Empty:
                    continue
                if arrival is _END:
                    return
                if isinstance(arrival, Exception):
                    raise self._fault(arrival)
                yield arrival
            raise Interrupted
        finally:
            abandoned.set()

    def close(self) -> None:
        self._client.close()

    def _guest_headers(self, endpoint: Endpoint) -> Json:
        """For a host that is not the SDK's maker: drop all that the SDK took from the environment.

        That can be an organisation's id, or custom headers that hold a gateway's key.
        """
        names = {"authorization", "x-api-key", *map(str.lower, self._client.default_headers)}
        headers = {name: self._sdk.Omit() for name in names if name not in _PLAIN_HEADERS}
        return headers | ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {})

    def _read(
        self, path: str, body: Json, arrivals: queue.SimpleQueue[Any], abandoned: threading.Event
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
                    if abandoned.is_set():
                        break
                    arrivals.put(event)
            arrivals.put(_END)
        except Exception as error:  # noqa: BLE001 - raised again on the thread that asked
            arrivals.put(error)

    def _fault(self, error: Any) -> Fault:
        if isinstance(error, self._sdk.APIConnectionError):
            return Fault(f"the connection failed ({str(error.__cause__ or '') or error})")
        # An error event arrives under the stream's own 200.
        if isinstance(error, self._sdk.APIStatusError) and error.status_code != 200:
            return Fault.reported(error.body, error.status_code, error.response.headers)
        if isinstance(error, self._sdk.APIError):
            return Fault.reported(error.body or error.message)
        return Fault(f"the stream could not be read ({type(error).__name__}: {error})")
