"""OpenAI's Responses format, used without storing anything on the host."""

import hashlib

from stella.core.calls import ToolCall
from stella.providers import formats, messages
from stella.providers.formats import PartialCall, ReplyAccumulator, string
from stella.providers.hosts import Endpoint
from stella.providers.messages import Json, Message, ModelRequest, ToolMessage, UserMessage
from stella.providers.retries import ApiError

PATH = "/responses"


def request_body(request: ModelRequest, endpoint: Endpoint) -> Json:
    tools = [
        # Strict mode would make the model fill in every optional field.
        {"type": "function", **formats.tool_definition(tool, "parameters"), "strict": False}
        for tool in request.tools
    ]
    return {
        "model": endpoint.model,
        "instructions": request.system,
        "input": [item for message in request.messages for item in _items(message, endpoint.name)],
        "stream": True,
        "store": False,
        # Routes requests with the same prefix to the machine that has it cached.
        "prompt_cache_key": hashlib.sha256(request.system.encode()).hexdigest()[:32],
        **({"tools": tools} if tools else {}),
    }


def _items(message: Message, author: str) -> list[Json]:
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": message.text}]
    if isinstance(message, ToolMessage):
        output = formats.result_text(message.result)
        return [{"type": "function_call_output", "call_id": message.call_id, "output": output}]
    if message.author == author:
        return [dict(item) for item in message.native]
    text: list[Json] = [{"role": "assistant", "content": message.text}] if message.text else []
    return [*text, *map(_function_call, message.calls)]


def _function_call(call: ToolCall) -> Json:
    name, arguments = formats.tool_name(call), messages.input_json(call)
    return {"type": "function_call", "call_id": call.id, "name": name, "arguments": arguments}


class ResponsesAccumulator(ReplyAccumulator):
    """Accumulates a stream of output items."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        # The call that is still streaming. Its last event repeats it in full.
        self._partial: PartialCall | None = None

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self.text.append(string(event, "delta"))
            case "response.refusal.delta":
                self.refusal += string(event, "delta")
            case "response.function_call_arguments.delta":
                self._partial = self._partial or PartialCall()
                self._partial.arguments.append(string(event, "delta"))
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._partial = PartialCall()
            case "response.output_item.done":
                self._add(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event["type"], event["response"])
            case "error":
                raise ApiError.from_body(event)

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        """Every item goes back, for the sake of the encrypted reasoning among them."""
        remaining = iter(calls)
        return [
            item | _function_call(next(remaining)) if item["type"] == "function_call" else item
            for item in self._items
        ]

    def length(self) -> int:
        return super().length() + (sum(map(len, self._partial.arguments)) if self._partial else 0)

    def _add(self, item: Json) -> None:
        self._items.append(item)
        if item["type"] == "function_call":
            self._partial = None
            arguments = [string(item, "arguments")]
            self.calls.append(PartialCall(string(item, "call_id"), string(item, "name"), arguments))

    def _end(self, kind: str, response: Json) -> None:
        if usage := response.get("usage"):
            prompt, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
            details = usage.get("input_tokens_details") or {}
            self.tokens = formats.openai_tokens(prompt, output, details)
        if kind == "response.failed":
            raise ApiError.from_body(response.get("error") or "the response failed")
        reason = (response.get("incomplete_details") or {}).get("reason")
        if self.refusal or reason == "content_filter":
            self.stop = "refusal"
        elif reason == "max_output_tokens":
            self.stop = "limit"
            self.calls += [self._partial] if self._partial else []
        elif kind == "response.incomplete" or self._partial:
            raise ApiError(f"the response was left incomplete ({reason or 'no reason given'})")
        else:
            self.stop = "end"
