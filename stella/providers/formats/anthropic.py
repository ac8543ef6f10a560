"""Anthropic's Messages format."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from stella.core.calls import ToolCall
from stella.providers import formats, messages
from stella.providers.formats import PartialCall, ReplyAccumulator, string
from stella.providers.hosts import Endpoint, Tokens
from stella.providers.messages import Json, Message, ModelRequest, ToolMessage, UserMessage
from stella.providers.retries import ApiError

PATH = "/v1/messages"

_CACHE_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def request_body(request: ModelRequest, endpoint: Endpoint) -> Json:
    entries: list[Json] = []
    for message in request.messages:
        role, blocks = _blocks(message, endpoint.name)
        if entries and entries[-1]["role"] == role:
            entries[-1]["content"] += blocks
        else:
            entries.append({"role": role, "content": blocks})
    # The last breakpoint caches this prompt. The one before is where the previous request was
    # cached, which the host might otherwise miss: it looks only a short way back from a breakpoint.
    for entry in [entry for entry in entries if entry["role"] == "user"][-2:]:
        entry["content"][-1] |= _CACHE_BREAKPOINT
    tools = [formats.tool_definition(tool, "input_schema") for tool in request.tools]
    return {
        "model": endpoint.model,
        "system": [{"type": "text", "text": request.system, **_CACHE_BREAKPOINT}],
        "messages": entries,
        "stream": True,
        **({"tools": tools} if tools else {}),
    }


def _blocks(message: Message, author: str) -> tuple[str, list[Json]]:
    if isinstance(message, UserMessage):
        return "user", _text(message.text)
    if isinstance(message, ToolMessage):
        result = {
            "type": "tool_result",
            "tool_use_id": formats.sanitize(message.call_id),
            "content": message.result.output if message.result.output.strip() else "(no output)",
            "is_error": not message.result.ok,
        }
        return "user", [result]
    if message.author == author and not message.stale:
        return "assistant", [dict(block) for block in message.native]
    return "assistant", [*_text(message.text), *map(_tool_use, message.calls)]


def _text(text: str) -> list[Json]:
    """The host refuses a block of nothing but white space, though it can send one."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _tool_use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": formats.sanitize(call.id),
        "name": formats.tool_name(call),
        "input": messages.sanitized_input(call),
    }


@dataclass
class _ContentBlock:
    start: Json
    pieces: list[str] = field(default_factory=list)
    signature: str = ""


class MessagesAccumulator(ReplyAccumulator):
    """Accumulates a stream of content blocks."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, _ContentBlock] = {}
        self._usage: Json = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._update_usage(event["message"].get("usage"))
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(self._blocks[event["index"]], event["delta"])
            case "content_block_stop" if block := self._blocks.get(event["index"]):
                if block.start.get("input") and not any(block.pieces):
                    # Some gateways give the whole input at the start.
                    block.pieces.append(json.dumps(block.start["input"]))
            case "message_delta":
                self._update_usage(event.get("usage"))
                self._end(event["delta"])

    def as_events(self, whole: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": whole}
        for index, block in enumerate(whole["content"]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_stop", "index": index}
        reason = whole.get("stop_reason") or "end_turn"
        yield {"type": "message_delta", "delta": whole | {"stop_reason": reason}}

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        blocks = []
        remaining = iter(calls)
        for block in self._blocks.values():
            text = messages.join_pieces(block.pieces)
            match block.start["type"]:
                case "text":
                    blocks += _text(text)
                case "tool_use":
                    blocks.append(_tool_use(next(remaining)))
                case "thinking":
                    blocks.append(block.start | {"thinking": text, "signature": block.signature})
                case _:
                    blocks.append(block.start)
        return blocks

    def length(self) -> int:
        thinking = (block for block in self._blocks.values() if block.start["type"] == "thinking")
        return super().length() + sum(len(piece) for block in thinking for piece in block.pieces)

    def _start(self, index: int, start: Json) -> None:
        kind = start["type"]
        self.has_reasoning |= kind in ("thinking", "redacted_thinking")
        block = self._blocks[index] = _ContentBlock(start)
        if kind == "tool_use":
            self.calls.append(PartialCall(string(start, "id"), string(start, "name"), block.pieces))
        else:
            self._extend(block, start)

    def _extend(self, block: _ContentBlock, delta: Json) -> None:
        if text := string(delta, "text"):
            self.text.append(text)
        block.pieces.append(text or string(delta, "thinking") or string(delta, "partial_json"))
        block.signature = string(delta, "signature") or block.signature

    def _end(self, delta: Json) -> None:
        if (reason := delta.get("stop_reason")) == "schema_enforcement_failed":
            raise ApiError("the model wrote a call that does not fit its tool")
        if reason:
            self.stop = formats.stop_reason(reason)
            self.refusal = string(delta.get("stop_details") or {}, "explanation")

    def _update_usage(self, usage: Json | None) -> None:
        """Counts are running totals, and an event leaves out those that have not changed."""
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}
        read = self._usage.get("cache_read_input_tokens", 0)
        written = self._usage.get("cache_creation_input_tokens", 0)
        # Here, unlike in the other formats, `input_tokens` leaves out the cached ones.
        prompt = self._usage.get("input_tokens", 0) + read + written
        self.tokens = Tokens(prompt, self._usage.get("output_tokens", 0), read, written)
