"""OpenAI's Responses format, used without storing anything on the host."""

import hashlib
from collections.abc import Iterator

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
        # OpenAI now sends this unasked, but older gateways do not.
        "include": ["reasoning.encrypted_content"],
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


def _is_stored_reasoning(item: Json) -> bool:
    """Whether it is a mere id. Nothing was stored, so the host would not find it."""
    return item["type"] == "reasoning" and not (
        item.get("encrypted_content") or item.get("content")
    )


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

    def as_events(self, whole: Json) -> Iterator[Json]:
        for item in whole["output"]:
            for part in (item.get("content") or ()) if item["type"] == "message" else ():
                key = "refusal" if part["type"] == "refusal" else "text"
                yield {"type": f"response.{part['type']}.delta", "delta": part.get(key)}
            yield {"type": "response.output_item.done", "item": item}
        yield {"type": f"response.{whole.get('status') or 'completed'}", "response": whole}

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        """Every item goes back, for the sake of the encrypted reasoning among them."""
        items = [item for item in self._items if not _is_stored_reasoning(item)]
        if len(items) < len(self._items):
            # By its id, the host would know that an item lacks the reasoning that led to it.
            items = [{key: item[key] for key in item if key != "id"} for item in items]
        remaining = iter(calls)
        return [
            item | _function_call(next(remaining)) if item["type"] == "function_call" else item
            for item in items
        ]

    def length(self) -> int:
        return super().length() + (sum(map(len, self._partial.arguments)) if self._partial else 0)

    def _add(self, item: Json) -> None:
        self._items.append(item)
        self.has_reasoning |= item["type"] == "reasoning"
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
        stop = "refusal" if self.refusal else formats.stop_reason(reason or "")
        if stop != "end":
            self.stop = stop
            self.calls += [self._partial] if self._partial else []
        elif kind == "response.incomplete" or self._partial:
            raise ApiError(f"the response was left incomplete ({reason or 'no reason given'})")
        else:
            self.stop = "end"
