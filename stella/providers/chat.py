"""OpenAI's Chat Completions format, as the many hosts that copy it really speak it."""

import json
from collections import defaultdict

from stella.core.calls import ToolCall
from stella.providers.conversation import Json, Message, Request, ToolMessage, UserMessage
from stella.providers.draft import (
    Draft,
    DraftCall,
    Stop,
    joined,
    marked,
    sendable_arguments,
    sendable_name,
    string,
)
from stella.providers.faults import Fault
from stella.providers.hosts import Endpoint
from stella.providers.prices import Tokens

PATH = "/chat/completions"

_STOPS: dict[str, Stop] = {
    "length": "limit",
    "max_tokens": "limit",
    "model_length": "context",
    "content_filter": "refusal",
}
# Words in the finish reasons by which hosts say that they broke off.
_BROKEN = ("error", "abort", "malformed", "insufficient")
# Where hosts stream reasoning as plain text. Each wants it back under the name that it used.
_REASONING = ("reasoning_content", "reasoning")
_CLAUDE = ("openrouter/anthropic/", "openrouter/~anthropic/")


def body(request: Request, endpoint: Endpoint) -> Json:
    """No token limit is sent: hosts disagree on its name and range, and each has a default."""
    turns: list[Json] = [{"role": "system", "content": request.system}]
    for message in request.messages:
        if isinstance(message, UserMessage) and turns[-1]["role"] == "user":
            # Many chat templates insist that roles alternate.
            turns[-1]["content"] += f"\n\n{message.text}"
        else:
            turns.append(_turn(message, endpoint.name))
    fields: Json = {
        "model": endpoint.model,
        "messages": turns,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in request.tools
        )
        fields["tools"] = [{"type": "function", "function": function} for function in functions]
    if endpoint.name.startswith(_CLAUDE):
        # Claude caches only when asked.
        fields["cache_control"] = {"type": "ephemeral"}
    return fields


def _turn(message: Message, author: str) -> Json:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolMessage):
        return {"role": "tool", "tool_call_id": message.call_id, "content": marked(message.result)}
    # Other models need their reasoning back even after the conversation was edited.
    if message.author == author and not (message.stale and author.startswith(_CLAUDE)):
        return dict(message.native[0])
    return _assistant(message.text, [_tool_call(call) for call in message.calls])


def _assistant(text: str, calls: list[Json]) -> Json:
    return {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def _tool_call(call: ToolCall) -> Json:
    function = {"name": sendable_name(call.name), "arguments": sendable_arguments(call)}
    return {"id": call.id, "type": "function", "function": function}


class ChatDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._latest_at: dict[int | None, DraftCall] = {}
        self._reasoning: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._extras: Json = {}

    def feed(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.tokens = _tokens(usage)
        for choice in (event.get("choices") or [])[:1]:
            self._extend(choice.get("delta") or {})
            reason = string(choice, "finish_reason").lower()
            if choice.get("error") or any(word in reason for word in _BROKEN):
                raise Fault.reported(choice.get("error") or f"the host broke off ({reason})")
            # A host's closing "stop" must not hide the limit that it reported before.
            if reason and self.stop in (None, "end"):
                self.stop = "refusal" if self.refusal else _STOPS.get(reason, "end")

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        sent = [_tool_call(call) | own.extras for call, own in zip(calls, self.calls, strict=True)]
        turn = _assistant(joined(self.text), sent) | self._extras
        if self._details:
            return [turn | {"reasoning_details": self._details}]
        return [turn | {key: joined(pieces) for key, pieces in self._reasoning.items()}]

    def reasoning_length(self) -> int:
        return max((sum(map(len, pieces)) for pieces in self._reasoning.values()), default=0)

    def _extend(self, delta: Json) -> None:
        if isinstance(parts := delta.get("content"), list):
            self.text += [string(part, "text") for part in parts]
        elif text := string(delta, "content"):
            self.text.append(text)
        self.refusal += string(delta, "refusal")
        for key in _REASONING:
            if delta.get(key) is not None:
                self._reasoning[key].append(string(delta, key))
        for detail in delta.get("reasoning_details") or ():
            self._extend_details(detail)
        self._extras |= _extras(delta)
        for piece in delta.get("tool_calls") or ():
            self._extend_call(piece)

    def _extend_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call_id, name = string(piece, "id"), string(function, "name")
        call = self._latest_at.get(piece.get("index"))
        if call is None or _starts_another(call, call_id, name, function.get("arguments")):
            call = self._latest_at[piece.get("index")] = DraftCall()
            self.calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.extras |= _extras(piece)
        if arguments := function.get("arguments"):
            call.arguments.append(
                arguments if isinstance(arguments, str) else json.dumps(arguments)
            )

    def _extend_details(self, piece: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and its signature covers the whole."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(string(piece, "type"))
        last = self._details[-1] if self._details else {}
        if key and all(last.get(field) == piece.get(field) for field in ("type", "index")):
            whole = string(last, key) + string(piece, key)
            last |= {field: value for field, value in piece.items() if value} | {key: whole}
        else:
            self._details.append(piece)


def _starts_another(call: DraftCall, call_id: str, name: str, arguments: object) -> bool:
    """Whether a piece begins a new call. Some hosts give no index, or the same one for all."""
    if not name or not call.name:
        return False
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    # Other hosts repeat the name on every piece, so the last clue is that the call was whole.
    if not arguments and call_id:
        return False
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True


def _extras(fields: Json) -> Json:
    """Gemini's thought signatures ride here, and it refuses a history without them."""
    return {"extra_content": extra} if (extra := fields.get("extra_content")) else {}


def _tokens(usage: Json) -> Tokens:
    prompt, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    # Gemini bills its thinking as output, but counts it only in the total.
    output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
    return Tokens(max(prompt, read + written), output, read, written)
