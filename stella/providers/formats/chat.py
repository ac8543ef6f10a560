"""OpenAI's Chat Completions format, with the variations of the many compatible hosts."""

import json
from collections import defaultdict
from collections.abc import Iterator

from stella.core.calls import ToolCall
from stella.providers import formats, messages
from stella.providers.formats import PartialCall, ReplyAccumulator, string
from stella.providers.hosts import Endpoint, Tokens
from stella.providers.messages import Json, Message, ModelRequest, ToolMessage, UserMessage
from stella.providers.retries import ApiError

PATH = "/chat/completions"

# A finish reason that has one of these words reports a failure.
_FAILURE_WORDS = ("error", "abort", "malformed", "insufficient")
# Where hosts stream reasoning as plain text. Each wants it back under the name that it used.
_REASONING_KEYS = ("reasoning_content", "reasoning")
_CLAUDE = ("openrouter/anthropic/", "openrouter/~anthropic/")


def request_body(request: ModelRequest, endpoint: Endpoint) -> Json:
    entries: list[Json] = [{"role": "system", "content": request.system}]
    for message in request.messages:
        if isinstance(message, UserMessage) and entries[-1]["role"] == "user":
            # Many chat templates insist that roles alternate.
            entries[-1]["content"] += f"\n\n{message.text}"
        else:
            entries.append(_entry(message, endpoint.name))
    fields: Json = {
        "model": endpoint.model,
        "messages": entries,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        functions = (formats.tool_definition(tool, "parameters") for tool in request.tools)
        fields["tools"] = [{"type": "function", "function": function} for function in functions]
    if endpoint.name.startswith(_CLAUDE):
        # Claude caches only when asked.
        fields["cache_control"] = {"type": "ephemeral"}
    return fields


def _entry(message: Message, author: str) -> Json:
    if isinstance(message, UserMessage):
        return {"role": "user", "content": message.text}
    if isinstance(message, ToolMessage):
        content = formats.result_text(message.result)
        return {"role": "tool", "tool_call_id": message.call_id, "content": content}
    # Other models need their reasoning back even after the conversation was edited.
    if message.author == author and not (message.stale and author.startswith(_CLAUDE)):
        return dict(message.native[0])
    return _assistant(message.text, [_tool_call(call) for call in message.calls])


def _assistant(text: str, calls: list[Json]) -> Json:
    return {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def _tool_call(call: ToolCall) -> Json:
    function = {"name": formats.tool_name(call), "arguments": messages.input_json(call)}
    return {"id": call.id, "type": "function", "function": function}


class ChatAccumulator(ReplyAccumulator):
    """Accumulates a stream of completion chunks."""

    def __init__(self) -> None:
        super().__init__()
        self._call_at_index: dict[int | None, PartialCall] = {}
        self._reasoning: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._extras: Json = {}

    def feed(self, event: Json) -> None:
        # Older vLLM sends its error unwrapped.
        if event.get("object") == "error":
            raise ApiError.from_body(event)
        self.is_from_ollama |= event.get("system_fingerprint") == "fp_ollama"
        if usage := event.get("usage"):
            self.tokens = _tokens(usage)
        for choice in (event.get("choices") or [])[:1]:
            self._extend(choice.get("delta") or {})
            self._end(choice)

    def as_events(self, whole: Json) -> Iterator[Json]:
        choice = whole["choices"][0]
        message = choice.get("message") or {}
        calls = [call | {"index": at} for at, call in enumerate(message.get("tool_calls") or ())]
        delta = message | {"tool_calls": calls}
        ending = {"delta": delta, "finish_reason": choice.get("finish_reason") or "stop"}
        yield whole | {"choices": [choice | ending]}

    def native(self, calls: tuple[ToolCall, ...]) -> list[Json]:
        sent = [_tool_call(call) | own.extras for call, own in zip(calls, self.calls, strict=True)]
        entry = _assistant(messages.join_pieces(self.text), sent) | self._extras
        if self._details:
            return [entry | {"reasoning_details": self._details}]
        return [entry | {key: messages.join_pieces(text) for key, text in self._reasoning.items()}]

    def length(self) -> int:
        reasoning = (sum(map(len, pieces)) for pieces in self._reasoning.values())
        return super().length() + max(reasoning, default=0)

    def _end(self, choice: Json) -> None:
        reason = string(choice, "finish_reason")
        # OpenRouter can put a filter under "stop" or "error", and gives the host's own word too.
        for each in (reason, string(choice, "native_finish_reason")):
            if formats.stop_reason(each) == "refusal":
                self.stop, self.refusal = "refusal", self.refusal or each
                return
        if choice.get("error") or any(word in reason.lower() for word in _FAILURE_WORDS):
            raise ApiError.from_body(choice.get("error") or f"the host broke off ({reason})")
        # A host's closing "stop" must not hide the limit that it reported before.
        if reason and self.stop in (None, "end"):
            self.stop = "refusal" if self.refusal else formats.stop_reason(reason)

    def _extend(self, delta: Json) -> None:
        if isinstance(parts := delta.get("content"), list):
            self.text += [string(part, "text") for part in parts]
        elif text := string(delta, "content"):
            self.text.append(text)
        self.refusal += string(delta, "refusal")
        for key in _REASONING_KEYS:
            if delta.get(key) is not None:
                self._reasoning[key].append(string(delta, key))
        for detail in delta.get("reasoning_details") or ():
            self._extend_details(detail)
        self.has_reasoning = bool(self._reasoning or self._details)
        self._extras |= _extras(delta)
        for piece in delta.get("tool_calls") or ():
            self._extend_call(piece)

    def _extend_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call_id, name = string(piece, "id"), string(function, "name")
        call = self._call_at_index.get(piece.get("index"))
        if call is None or _starts_new_call(call, call_id, name, function.get("arguments")):
            call = self._call_at_index[piece.get("index")] = PartialCall()
            self.calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.extras |= _extras(piece)
        if arguments := function.get("arguments"):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            call.arguments.append(text)

    def _extend_details(self, piece: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and its signature covers the whole."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(string(piece, "type"))
        last = self._details[-1] if self._details else {}
        if key and all(last.get(field) == piece.get(field) for field in ("type", "index")):
            whole = string(last, key) + string(piece, key)
            last |= {field: value for field, value in piece.items() if value} | {key: whole}
        else:
            self._details.append(piece)


def _starts_new_call(call: PartialCall, call_id: str, name: str, arguments: object) -> bool:
    """Whether a piece begins a new call. Some hosts give no index, or the same one for all."""
    if not name or not call.name:
        return False
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    # Other hosts repeat the name on every piece, so the last sign is that the call was complete.
    if not arguments and call_id:
        return False
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True


def _extras(fields: Json) -> Json:
    """Gemini's thought signatures are in this field, and it refuses a history without them."""
    return {"extra_content": extra} if (extra := fields.get("extra_content")) else {}


def _tokens(usage: Json) -> Tokens:
    prompt = usage.get("prompt_tokens") or 0
    # Gemini bills its thinking as output, but counts it only in the total.
    output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt)
    # DeepSeek has its own name for the cached part.
    details = usage.get("prompt_tokens_details") or {
        "cached_tokens": usage.get("prompt_cache_hit_tokens")
    }
    return formats.openai_tokens(prompt, output, details)
