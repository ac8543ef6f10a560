"""A model behind HTTP: ask, stream, retry, and account for every attempt."""

import json
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from stella.core.errors import Interrupted, ProviderError
from stella.core.events import Emit, Notice, Retry, Text, Usage
from stella.core.text import well_formed
from stella.providers import chat, messages, responses
from stella.providers.connection import Connection
from stella.providers.conversation import BYTES_PER_TOKEN, AssistantMessage, Json, Request
from stella.providers.draft import Draft
from stella.providers.faults import Fault
from stella.providers.hosts import Endpoint, Format
from stella.providers.prices import Tokens, context_window, cost

_FORMATS: dict[Format, tuple[str, Callable[[Request, Endpoint], Json], Callable[[], Draft]]] = {
    "messages": (messages.PATH, messages.body, messages.MessagesDraft),
    "responses": (responses.PATH, responses.body, responses.ResponsesDraft),
    "chat": (chat.PATH, chat.body, chat.ChatDraft),
}


class HostedProvider:
    def __init__(self, endpoint: Endpoint) -> None:
        self.name = endpoint.name
        self._endpoint = endpoint
        self._path, self._body, self._new_draft = _FORMATS[endpoint.format]
        self._connection = Connection(endpoint)
        self._told_of_guessing = False

    @property
    def priced(self) -> bool:
        return self._cost(Tokens(1, 1)) is not None

    @property
    def context_window(self) -> int | None:
        return context_window(self._endpoint.price_list, self._endpoint.model)

    def reply(self, request: Request, emit: Emit, cancel: threading.Event) -> AssistantMessage:
        body = self._body(request, self._endpoint)
        attempts = 0
        while True:
            attempts += 1
            try:
                return self._attempt(body, emit, cancel).finish(request, self.name)
            except Fault as fault:
                if (delay := fault.delay(attempts)) is None:
                    raise fault.as_error(self._endpoint, attempts) from None
                emit(Retry(attempts, fault.summary(self._endpoint), delay))
            if cancel.wait(delay):
                raise Interrupted

    def close(self) -> None:
        self._connection.close()

    def _attempt(self, body: Json, emit: Emit, cancel: threading.Event) -> Draft:
        draft = self._new_draft()
        try:
            with closing(self._connection.events(self._path, body, cancel)) as events:
                for event in events:
                    if text := _feed(draft, event):
                        emit(Text(well_formed(text)))
        finally:
            # The host bills for what the model wrote, whether or not all of it arrived.
            if draft.stop or draft.tokens or draft.length():
                self._account(draft, body, emit)
        if draft.stop is None:
            raise Fault("the stream ended before the reply was finished")
        if draft.stop == "context":
            raise Fault("the reply filled the context window")
        if draft.stop == "refusal":
            why = f" ({Fault(draft.refusal).summary(self._endpoint)})" if draft.refusal else ""
            raise ProviderError(
                f"{self.name} refused to answer{why}; reword the task, or choose another model"
            )
        return draft

    def _account(self, draft: Draft, body: Json, emit: Emit) -> None:
        tokens, written = draft.tokens, -(-draft.length() // BYTES_PER_TOKEN)
        if tokens is None or tokens.input == 0:
            sent = len(json.dumps(body, ensure_ascii=False).encode(errors="replace"))
            tokens = Tokens(sent // BYTES_PER_TOKEN, max(written, tokens.output if tokens else 0))
            if draft.stop and not self._told_of_guessing:
                self._told_of_guessing = True
                emit(Notice(f"{self._endpoint.host} reports no usage, so tokens are estimated"))
        elif draft.stop is None or tokens.output == 0:
            tokens = replace(tokens, output=max(tokens.output, written))
        dollars = self._cost(tokens)
        emit(Usage(tokens.input, tokens.output, tokens.cache_read, tokens.cache_write, dollars))

    def _cost(self, tokens: Tokens) -> float | None:
        return cost(tokens, self._endpoint.price_list, self._endpoint.model)


def _feed(draft: Draft, event: Json) -> str:
    """Give the draft an event, and return the text that it added."""
    known = len(draft.text)
    try:
        draft.feed(event)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Fault(f"the host sent an event that is not in its format ({error!r})") from None
    return "".join(draft.text[known:])
