"""A model's host on loopback. It plays queued answers in whichever wire format it is asked in.

Like the real hosts, it refuses a conversation that breaks its format's rules.
"""

import hashlib
import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789"
# For each format: a model that has a price, the variable with its key, and the base URL's path.
FORMATS = {
    "messages": ("anthropic/claude-sonnet-4-6", "ANTHROPIC_API_KEY", ""),
    "chat": ("openai/gpt-4o", "OPENAI_API_KEY", "/v1"),
    "responses": ("openai/gpt-4o", "OPENAI_API_KEY", "/v1/responses"),
}
AT_ONCE = {"retry-after-ms": "1"}


@dataclass
class Says:
    """A reply, streamed a few characters at a time. A call is a name and a dict or raw text."""

    text: str = ""
    calls: tuple = ()
    stop: str = "end"  # or "limit" or "refusal"
    # The whole prompt, the output, and how much of the prompt was read from the cache.
    usage: tuple | None = (100, 10, 0)
    # How it ends instead of with a stop reason: "close", "drop", "error" or "hang".
    breaks: str | None = None
    # It starts with reasoning, which in the Messages format is signed together with the request.
    thinks: bool = False


@dataclass
class Streams:
    """Exactly these events. Bytes go out as they are."""

    events: list


@dataclass
class Whole:
    """One JSON object instead of a stream."""

    body: object
    content_type: str = "application/json"


@dataclass
class Fails:
    status: int
    body: object = "something went wrong"
    headers: dict = field(default_factory=lambda: dict(AT_ONCE))


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers = deque()
        self.requests = []
        # May answer a request's body itself, ahead of the queue.
        self.intercept = lambda body: None
        # A request of more bytes than this is refused as too long.
        self.window = None
        # May change a `Says`, given the request's body. `real_hosts.py` has some.
        self.behaviour = lambda body, says: says
        # The JSON that a GET of each path gives.
        self.pages = {}
        # What was wrong with each request that broke its format's rules.
        self.broken_rules = []
        self.hanging = threading.Event()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def play(self, *answers):
        self.answers += answers

    def model(self, wire_format, monkeypatch):
        """Set a key, and return the model's name and base URL that reach this server."""
        name, variable, path = FORMATS[wire_format]
        monkeypatch.setenv(variable, KEY)
        return name, self.url + path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self._fail(
            Fails(404) if page is None else Fails(200, page, {"content-type": "application/json"})
        )

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Received(self.path, headers, body))
        with suppress(ConnectionError):
            self._answer(body)

    def _answer(self, body):
        if self.path not in _ROUTES:
            return self._fail(Fails(404, f"no route {self.path}"))
        outline, render = _ROUTES[self.path]
        try:
            json.dumps(body, ensure_ascii=False).encode()
            _check_order(outline(body))
            _check_tools(body.get("tools", []), self.path)
        except (AssertionError, LookupError, ValueError) as error:
            self.server.broken_rules.append(repr(error))
            return self._fail(Fails(400, f"bad request: {error!r}"))
        if self.server.window and int(self.headers["content-length"]) > self.server.window:
            return self._fail(Fails(400, _TOO_LONG[self.path]))
        answers = self.server.answers
        answer = self.server.intercept(body) or (answers.popleft() if answers else None)
        if answer is None:
            return self._fail(Fails(400, "one request too many"))
        if isinstance(answer, Says):
            answer = self.server.behaviour(body, answer)
        if isinstance(answer, Whole):
            answer = Fails(200, answer.body, {"content-type": answer.content_type})
        if isinstance(answer, Fails):
            return self._fail(answer)
        if isinstance(answer, Streams):
            return self._stream(answer.events, None)
        content, ending = render(answer, len(self.server.requests), body)
        if answer.breaks == "error":
            content.append({"type": "error", "error": {"type": "overloaded", "message": "busy"}})
        return self._stream(content if answer.breaks else content + ending, answer.breaks)

    def _fail(self, answer):
        body = {"error": {"message": answer.body}} if isinstance(answer.body, str) else answer.body
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._head(answer.status, {**answer.headers, "content-length": len(data)})
        self.wfile.write(data)

    def _stream(self, events, breaks):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            data = event if isinstance(event, bytes) else _framed(event)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if breaks == "hang":
            self.server.hanging.set()
            self.server.closing.wait(60)
        elif breaks != "drop":
            self.wfile.write(b"0\r\n\r\n")

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()


def _framed(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _pieces(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _check_order(outline):
    """Every call has a new id, and its result comes in order, before anything else is said."""
    seen, waiting = set(), deque()
    for kind, value in outline:
        if kind == "call":
            call_id, name, arguments = value
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), "a call's name is not allowed"
            assert call_id, "a call has no id"
            assert call_id not in seen, "an id is used twice"
            assert isinstance(arguments, dict), "a call's input is not an object"
            seen.add(call_id)
            waiting.append(call_id)
        elif kind == "result":
            assert waiting.popleft() == value, "a result is out of order"
        else:
            assert not waiting, "a call has no result"
            assert value.strip(), "a message is empty"
    assert not waiting, "a call has no result"


def _check_tools(tools, path):
    assert path == "/v1/messages" or len(tools) <= 128, "too many tools"
    for tool in (each.get("function", each) for each in tools):
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["name"]), "a tool's name is not allowed"
        schema = tool.get("parameters") or tool["input_schema"]
        assert "properties" in schema, "an object schema is missing properties"
        assert not {"anyOf", "oneOf", "allOf"} & set(schema), "alternatives at the top level"
        _check_schema(schema)


def _check_schema(schema):
    assert isinstance(schema, dict), "a schema is not an object"
    assert schema.get("type") != "array" or "items" in schema, "an array schema is missing items"
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for part in [
        *named,
        *schema.get("anyOf", ()),
        *([schema["items"]] if "items" in schema else []),
    ]:
        _check_schema(part)


def _messages_outline(body):
    assert json.dumps(body).count('"cache_control"') <= 4, "too many cache breakpoints"
    assert body["messages"][-1]["role"] == "user", "current models take no prefill"
    for position, turn in enumerate(body["messages"]):
        assert turn["role"] == ("user", "assistant")[position % 2], "roles do not alternate"
        assert turn["content"], "a message is empty"
        for block in turn["content"]:
            if block["type"] == "tool_use":
                assert re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "an id is not allowed"
                yield "call", (block["id"], block["name"], block["input"])
            elif block.get("signature", "").startswith("bound:"):
                signature = _signature(body, body["messages"][:position])
                assert block["signature"] == signature, "thinking is bound to another conversation"
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"]
            elif block["type"] == "text":
                yield "text", block["text"]


def _signature(body, messages):
    """Covers the system prompt, tools and messages, less their thinking and cache breakpoints."""
    blocks = [*body["system"], *(block for turn in messages for block in turn["content"])]
    prefix = [block | {"cache_control": None} for block in blocks if block["type"] != "thinking"]
    covered = json.dumps([body.get("tools"), prefix], sort_keys=True)
    return f"bound:{hashlib.sha256(covered.encode()).hexdigest()[:16]}"


def _chat_outline(body):
    for turn in body["messages"]:
        if turn["role"] == "tool":
            yield "result", turn["tool_call_id"]
        elif "tool_calls" not in turn:
            yield "text", turn["content"]
        for call in turn.get("tool_calls", ()):
            function = call["function"]
            yield "call", (call["id"], function["name"], json.loads(function["arguments"]))


def _responses_outline(body):
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        if item.get("type") == "reasoning":
            is_followed = following.get("type") in ("reasoning", "function_call", "message")
            assert is_followed, "a reasoning item lacks the item that followed it"
            assert item.get("encrypted_content"), "items are not persisted when store is false"
        elif item.get("type") == "function_call":
            yield "call", (item["call_id"], item["name"], json.loads(item["arguments"]))
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"]
        elif "role" in item:
            content = item["content"]
            yield "text", content if isinstance(content, str) else content[0]["text"]


def block(index, start, *deltas):
    """The events of one content block in the Messages format."""
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _messages_events(says, number, body):
    prompt, output, cached = says.usage or (0, 0, 0)
    usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"usage": usage} if says.usage else {}}]
    if says.thinks:
        signed = {"type": "signature_delta", "signature": _signature(body, body["messages"])}
        events += block(0, {"type": "thinking", "thinking": "Hm."}, signed)
    if says.text:
        deltas = ({"type": "text_delta", "text": piece} for piece in _pieces(says.text))
        events += block(int(says.thinks), {"type": "text", "text": ""}, *deltas)
    for index, (name, arguments) in enumerate(says.calls, start=says.thinks + bool(says.text)):
        start = {"type": "tool_use", "id": f"id_{number}_{index}", "name": name, "input": {}}
        deltas = ({"type": "input_json_delta", "partial_json": p} for p in _pieces(arguments))
        events += block(index, start, *deltas)
    reasons = {"end": "tool_use" if says.calls else "end_turn", "limit": "max_tokens"}
    end = {"type": "message_delta", "delta": {"stop_reason": reasons.get(says.stop, says.stop)}}
    if says.usage:
        end["usage"] = {"output_tokens": output, "input_tokens": None}
    return events, [end, {"type": "message_stop"}]


def chunk(finish_reason=None, **delta):
    """One event in the Chat Completions format."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _chat_events(says, number, _body):
    events = [chunk(role="assistant"), *(chunk(content=piece) for piece in _pieces(says.text))]
    for index, (name, arguments) in enumerate(says.calls):
        head = {"id": f"id_{number}_{index}", "type": "function", "function": {"name": name}}
        parts = [head, *({"function": {"arguments": piece}} for piece in _pieces(arguments))]
        events += [chunk(tool_calls=[{"index": index, **part}]) for part in parts]
    reasons = {"limit": "length", "refusal": "content_filter"}
    ending = [chunk(reasons.get(says.stop, "tool_calls" if says.calls else "stop"))]
    if says.usage:
        prompt, output, cached = says.usage
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        ending.append({"choices": [], "usage": usage})
    return events, [*ending, b"data: [DONE]\n\n"]


def _responses_events(says, number, body):
    events = [{"type": "response.output_text.delta", "delta": p} for p in _pieces(says.text)]
    if says.thinks:
        # As older gateways do, it leaves out the content unless asked.
        sealed = {"encrypted_content": "sealed"} if "include" in body else {}
        item = {"type": "reasoning", "id": f"rs_{number}", **sealed}
        events.insert(0, {"type": "response.output_item.done", "item": item})
    if says.text:
        content = [{"type": "output_text", "text": says.text}]
        item = {"type": "message", "role": "assistant", "content": content}
        events.append({"type": "response.output_item.done", "item": item})
    for index, (name, arguments) in enumerate(says.calls):
        item = {"type": "function_call", "call_id": f"id_{number}_{index}", "name": name}
        pieces = _pieces(arguments)
        events += [
            {"type": "response.output_item.added", "item": item},
            *({"type": "response.function_call_arguments.delta", "delta": p} for p in pieces),
            {"type": "response.output_item.done", "item": item | {"arguments": "".join(pieces)}},
        ]
    response = {}
    if says.usage:
        prompt, output, cached = says.usage
        response["usage"] = {"input_tokens": prompt, "output_tokens": output}
        response["usage"]["input_tokens_details"] = {"cached_tokens": cached}
    if says.stop == "end":
        return events, [{"type": "response.completed", "response": response}]
    reason = {"limit": "max_output_tokens", "refusal": "content_filter"}[says.stop]
    response["incomplete_details"] = {"reason": reason}
    return events, [{"type": "response.incomplete", "response": response}]


_TOO_LONG = {
    "/v1/messages": "prompt is too long: 9001 tokens > 9000 maximum",
    "/v1/chat/completions": "This model's maximum context length is 9000 tokens.",
    "/v1/responses": "Your input exceeds the context window of this model.",
}
_ROUTES = {
    "/v1/messages": (_messages_outline, _messages_events),
    "/v1/chat/completions": (_chat_outline, _chat_events),
    "/v1/responses": (_responses_outline, _responses_events),
}
