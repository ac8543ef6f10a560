"""Anthropic's Messages format."""

import json
import re
from dataclasses import dataclass, field

from stella.core.calls import ToolCall
from stella.providers.conversation import Json, Message, Request, ToolMessage, UserMessage
from stella.providers.draft import (
    Draft,
    DraftCall,
    Stop,
    joined,
    sendable_input,
    sendable_name,
    string,
)
from stella.providers.faults import Fault
from stella.providers.hosts import Endpoint
from stella.providers.prices import Tokens

PATH = "/v1/messages"

# This format requires a limit. Every model since Claude 4 allows this one.
MAX_TOKENS = 32_000

_CACHED = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str, Stop] = {
    "max_tokens": "limit",
    "model_context_window_exceeded": "context",
    "refusal": "refusal",
}


def body(request: Request, endpoint: Endpoint) -> Json:
    turns: list[Json] = []
    for message in request.messages:
        role, blocks = _blocks(message, endpoint.name)
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    # The last mark stores this prompt. The one before is where the previous request stored its
    # own, which the host might not find unaided: it looks only a short way back from a mark.
    for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
        turn["content"][-1] |= _CACHED
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        for tool in request.tools
    ]
    return {
        "model": endpoint.model,
        "max_tokens": MAX_TOKENS,
        "system": [{"type": "text", "text": request.system, **_CACHED}],
        "messages": turns,
        "stream": True,
        **({"tools": tools} if tools else {}),
    }


def _blocks(message: Message, author: str) -> tuple[str, list[Json]]:
    if isinstance(message, UserMessage):
        return "user", _text(message.text)
    if isinstance(message, ToolMessage):
        result = {
            "type": "tool_result",
            "tool_use_id": _id(message.call_id),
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
        "id": _id(call.id),
        "name": sendable_name(call.name),
        "input": sendable_input(call),
    }


def _id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)


@dataclass
class _Block:
    start: Json
    pieces: list[str] = field(default_factory=list)
    signature: str = ""


class MessagesDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, _Block] = {}
        self._usage: Json = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(self._blocks[event["index"]], event["delta"])
            case "content_block_stop" if block := self._blocks.get(event["index"]):
                if block.start.get("input") and not any(block.pieces):
                    # Some gateways give the whole input at the start.
                    block.pieces.append(json.dumps(block.start["input"]))
            case "message_delta":
                self._count(event.get("usage"))
                self._end(event["delta"])

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        blocks, waiting = [], iter(calls)
        for block in self._blocks.values():
            match block.start["type"]:
                case "text":
                    blocks += _text(joined(block.pieces))
                case "tool_use":
                    blocks.append(_tool_use(next(waiting)))
                case "thinking":
                    signed = {"thinking": joined(block.pieces), "signature": block.signature}
                    blocks.append(block.start | signed)
                case _:
                    blocks.append(block.start)
        return blocks

    def reasoning_length(self) -> int:
        thoughts = (block for block in self._blocks.values() if block.start["type"] == "thinking")
        return sum(len(piece) for block in thoughts for piece in block.pieces)

    def _start(self, index: int, start: Json) -> None:
        kind = start["type"]
        block = self._blocks[index] = _Block(start)
        if kind == "tool_use":
            self.calls.append(DraftCall(string(start, "id"), string(start, "name"), block.pieces))
        else:
            self._extend(block, start)

    def _extend(self, block: _Block, delta: Json) -> None:
        if text := string(delta, "text"):
            self.text.append(text)
        block.pieces.append(text or string(delta, "thinking") or string(delta, "partial_json"))
        block.signature = string(delta, "signature") or block.signature

    def _end(self, delta: Json) -> None:
        if (reason := delta.get("stop_reason")) == "schema_enforcement_failed":
            raise Fault("the model wrote a call that does not fit its tool")
        if reason:
            self.stop = _STOPS.get(reason, "end")
            self.refusal = string(delta.get("stop_details") or {}, "explanation")

    def _count(self, usage: Json | None) -> None:
        """Counts are running totals, and an event leaves out those that have not changed."""
        self._usage |= {name: count for name, count in (usage or {}).items() if count is not None}
        read = self._usage.get("cache_read_input_tokens", 0)
        written = self._usage.get("cache_creation_input_tokens", 0)
        # Here, unlike in the other formats, `input_tokens` leaves out the cached ones.
        prompt = self._usage.get("input_tokens", 0) + read + written
        self.tokens = Tokens(prompt, self._usage.get("output_tokens", 0), read, written)
