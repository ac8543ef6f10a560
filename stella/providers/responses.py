"""OpenAI's Responses format, used without storing anything on the host."""

import hashlib

from stella.core.calls import ToolCall
from stella.providers.conversation import Json, Message, Request, ToolMessage, UserMessage
from stella.providers.draft import (
    Draft,
    DraftCall,
    marked,
    sendable_arguments,
    sendable_name,
    string,
)
from stella.providers.faults import Fault
from stella.providers.hosts import Endpoint
from stella.providers.prices import Tokens

PATH = "/responses"


def body(request: Request, endpoint: Endpoint) -> Json:
    tools = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.input_schema,
            # Strict mode would make the model fill in every optional field.
            "strict": False,
        }
        for tool in request.tools
    ]
    return {
        "model": endpoint.model,
        "instructions": request.system,
        "input": [item for message in request.messages for item in _items(message, endpoint.name)],
        "stream": True,
        "store": False,
        # Steers requests that start alike to the machine that has their start cached.
        "prompt_cache_key": hashlib.sha256(request.system.encode()).hexdigest()[:32],
        **({"tools": tools} if tools else {}),
    }


def _items(message: Message, author: str) -> list[Json]:
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": message.text}]
    if isinstance(message, ToolMessage):
        output = marked(message.result)
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
    if message.author == author:
        return [dict(item) for item in message.native]
    said: list[Json] = [{"role": "assistant", "content": message.text}] if message.text else []
    return [*said, *map(_function_call, message.calls)]


def _function_call(call: ToolCall) -> Json:
    name, arguments = sendable_name(call.name), sendable_arguments(call)
    return {"type": "function_call", "call_id": call.id, "name": name, "arguments": arguments}


class ResponsesDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        # The call that is still streaming. It ends in an event that gives it again, whole.
        self._open: DraftCall | None = None

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self.text.append(string(event, "delta"))
            case "response.refusal.delta":
                self.refusal += string(event, "delta")
            case "response.function_call_arguments.delta":
                self._open = self._open or DraftCall()
                self._open.arguments.append(string(event, "delta"))
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._open = DraftCall()
            case "response.output_item.done":
                self._add(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event["type"], event["response"])
            case "error":
                raise Fault.reported(event)

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        """Every item goes back, for the sake of the encrypted reasoning among them."""
        waiting = iter(calls)
        return [
            item | _function_call(next(waiting)) if item["type"] == "function_call" else item
            for item in self._items
        ]

    def length(self) -> int:
        return super().length() + (sum(map(len, self._open.arguments)) if self._open else 0)

    def _add(self, item: Json) -> None:
        self._items.append(item)
        if item["type"] == "function_call":
            self._open = None
            arguments = [string(item, "arguments")]
            self.calls.append(DraftCall(string(item, "call_id"), string(item, "name"), arguments))

    def _end(self, kind: str, response: Json) -> None:
        if usage := response.get("usage"):
            self.tokens = _tokens(usage)
        if kind == "response.failed":
            raise Fault.reported(response.get("error") or "the response failed")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self.refusal or reason == "content_filter":
            self.stop = "refusal"
        elif reason == "max_output_tokens":
            self.stop = "limit"
            self.calls += [self._open] if self._open else []
        elif kind == "response.incomplete" or self._open:
            raise Fault(f"the response was left incomplete ({reason or 'no reason given'})")
        else:
            self.stop = "end"


def _tokens(usage: Json) -> Tokens:
    details = usage.get("input_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    prompt = max(usage.get("input_tokens") or 0, read + written)
    return Tokens(prompt, usage.get("output_tokens") or 0, read, written)
