"""Hosts that want less, or more, than their wire format says."""

import json

import pytest
from model_server import KEY, Fails, Says, Streams, Whole, chunk

from stella.config.settings import ModelSettings
from stella.core.calls import ToolSpec
from stella.core.errors import ProviderError
from stella.providers.hosts import Tokens, find_endpoint

INPUT = {"path": "a.txt"}
WRITE = ("write_file", INPUT)
FUNCTION = {"name": "write_file", "arguments": json.dumps(INPUT)}
WHOLE = {
    "/v1/messages": {
        "type": "message",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "KEPT"},
            {"type": "text", "text": "Writing."},
            *({"type": "tool_use", "id": id, "name": "write_file", "input": INPUT} for id in "ab"),
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 70, "output_tokens": 7},
    },
    "/v1/chat/completions": {
        "choices": [
            {
                "message": {
                    "content": "Writing.",
                    "reasoning_content": "KEPT",
                    "tool_calls": [{"id": id, "function": FUNCTION} for id in "ab"],
                },
                "finish_reason": None,
            }
        ],
        "usage": {"prompt_tokens": 70, "completion_tokens": 7},
    },
    "/v1/responses": {
        "status": "completed",
        "error": None,
        "output": [
            {"type": "reasoning", "encrypted_content": "KEPT"},
            {"type": "message", "content": [{"type": "output_text", "text": "Writing."}]},
            *({"type": "function_call", "call_id": id, **FUNCTION} for id in "ab"),
        ],
        "usage": {"input_tokens": 70, "output_tokens": 7},
    },
}


@pytest.fixture
def router(server, connect, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    return connect("openrouter/acme/big", f"{server.url}/v1")


def sent(server, field):
    return [request.body.get(field) for request in server.requests]


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_a_reply_in_plain_json_is_as_good_as_a_stream(server, talk, content_type):
    server.intercept = lambda body: Whole(WHOLE[server.requests[-1].path], content_type)

    reply = talk.ask()
    talk.ask()

    assert (reply.text, [call.input for call in reply.calls]) == ("Writing.", [INPUT, INPUT])
    assert [event.type for event in talk.events] == ["text", "usage"] * 2
    assert (talk.events[1].input_tokens, talk.events[1].output_tokens) == (70, 7)
    assert "KEPT" in str(server.requests[1].body)


def test_a_web_page_points_to_the_base_url_at_once(server, talk):
    server.play(Whole(b"<!doctype html><title>Chat</title>", "text/html"))

    with pytest.raises(ProviderError, match=r"failed: .*a web page.*base URL"):
        talk.ask()


@pytest.mark.parametrize(
    ("path", "field", "failure"),
    [
        (
            "",
            "stream_options",
            Fails(400, "Unrecognized request argument supplied: stream_options"),
        ),
        (
            "",
            "stream_options",
            Fails(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Not permitted"}]}),
        ),
        ("", "stream", Fails(500, "Cannot use tools with stream")),
        ("/responses", "include", Fails(400, "Encrypted content is not supported with this model")),
        ("/responses", "include", Fails(400, "Unknown parameter: 'include'.")),
        ("/responses", "prompt_cache_key", Fails(400, "Unknown parameter: 'prompt_cache_key'.")),
    ],
)
def test_an_optional_field_that_is_rejected_is_not_sent_again(
    server, connect, path, field, failure
):
    server.intercept = lambda body: failure if field in body else None
    server.play(Says("", [WRITE], thinks=True), Says("Done."))
    talk = connect("local/small", f"{server.url}/v1{path}")

    talk.ask()

    assert talk.ask().text == "Done."
    assert [bool(value) for value in sent(server, field)] == [True, False, False]
    assert talk.cancel.waits == [0]


def test_a_field_that_was_not_the_cause_is_sent_again(server, connect):
    server.play(*[Fails(400, "Bad request: {stream_options: ...}")] * 2, Says("Hi."))
    talk = connect("local/small", f"{server.url}/v1")

    with pytest.raises(ProviderError, match="after 2 attempts"):
        talk.ask()
    talk.ask()

    assert [bool(value) for value in sent(server, "stream_options")] == [True, False, True]


def test_the_configured_output_limit_is_sent_under_each_formats_name(server, connect):
    for path in ("/messages", "", "/responses"):
        server.play(Says("Hi."))
        connect("local/small", f"{server.url}/v1{path}", None, 1234).ask()

    assert sent(server, "max_tokens") == [1234, 1234, None]
    assert sent(server, "max_output_tokens") == [None, None, 1234]


def test_a_host_that_wants_max_completion_tokens_gets_that(server, connect):
    wrong = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    server.play(Fails(400, wrong), Says("Hi."))

    connect("local/small", f"{server.url}/v1", None, 1234).ask()

    assert sent(server, "max_tokens") == [1234, None]
    assert sent(server, "max_completion_tokens") == [None, 1234]


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens", 8192),
        ("max_tokens is too large: 32000. This model supports at most 16384 completion", 16384),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("This endpoint's maximum context length is 32768 tokens. (32000 in the output)", 8192),
    ],
)
def test_an_output_limit_that_the_model_cannot_meet_is_lowered(server, router, message, limit):
    server.play(Fails(400, message), Says("One."), Says("Two."))

    router.ask()
    router.ask()

    assert sent(server, "max_tokens") == [32_000, limit, limit]


def test_openrouter_is_asked_for_no_more_than_the_account_can_afford(server, router):
    poor = "This request requires more credits, or fewer max_tokens. You requested up to 32000 "
    server.play(Fails(402, poor + "tokens, but can only afford 4000."), Says("Hi."))
    server.play(Fails(402, poor + "tokens, but can only afford 12."))

    assert router.ask().text == "Hi."
    with pytest.raises(ProviderError, match=r"can only afford 12.*add credit"):
        router.ask()

    assert sent(server, "max_tokens") == [32_000, 3600, 3600]


@pytest.mark.parametrize(("configured", "limits"), [(None, [64_000, 128_000]), (900, [900, 900])])
def test_a_default_limit_that_thinking_used_up_is_raised(server, connect, configured, limits):
    server.play(Says(stop="limit", thinks=True, usage=(100, limits[0], 0)), Says("Hi."))
    talk = connect("local/small", f"{server.url}/v1/messages", None, configured)

    assert talk.ask().truncated == "call"
    talk.messages.clear()
    talk.ask()

    assert sent(server, "max_tokens") == limits


@pytest.mark.parametrize(("name", "retries"), [("deepseek-reasoner", 0), ("renamed", 1)])
def test_deepseek_gets_reasoning_on_every_earlier_reply(server, connect, name, retries):
    def reasoning(body):
        return [m.get("reasoning_content") for m in body["messages"] if m["role"] == "assistant"]

    missing = Fails(400, "The `reasoning_content` in the thinking mode must be passed back")
    server.intercept = lambda body: None if all(reasoning(body)) else missing
    server.play(Streams([chunk(reasoning_content="Hm."), chunk("stop", content="One.")]))
    server.play(Says("", [WRITE]), Says("Done."))
    talk = connect(f"local/{name}", f"{server.url}/v1")

    assert [talk.ask().text for _ in range(3)] == ["One.", "", "Done."]

    assert reasoning(server.requests[-1].body) == ["Hm.", " "]
    assert len(talk.seen("retry")) == retries


def test_a_host_that_rejects_reasoning_is_sent_none(server, connect):
    unsupported = Fails(400, "'messages.2' : property 'reasoning_content' is unsupported")
    server.intercept = lambda body: unsupported if "reasoning_content" in str(body) else None
    server.play(Says("One."), Says("Two."))
    talk = connect("local/deepseek-r1-distill", f"{server.url}/v1")

    assert [talk.ask().text for _ in range(2)] == ["One.", "Two."]


def test_a_model_is_priced_by_its_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def price(url):
        return find_endpoint(ModelSettings("openai/deepseek-chat", url)).price(Tokens(1000, 10))

    assert price("https://api.deepseek.com/v1").provider.id == "deepseek"
    assert price("https://gateway.example.com/v1") is None


def test_deepseeks_count_of_cached_tokens_is_read(server, connect):
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_cache_hit_tokens": 64}
    server.play(Streams([chunk("stop", content="Hi.") | {"usage": usage}]))
    talk = connect("local/small", f"{server.url}/v1")

    talk.ask()

    assert talk.seen("usage")[0].cache_read_tokens == 64


def test_any_tools_schema_is_sent_in_a_form_that_hosts_take(server, talk):
    odd = {"pair": {"type": "array", "items": [True, True]}, "list": {"type": "array"}, "any": True}
    server.play(Says("Hi."))

    assert talk.ask(tools=(ToolSpec("odd", "", {"anyOf": [{"properties": odd}]}),)).text == "Hi."


def test_past_128_tools_the_last_mcp_tools_are_left_out_with_one_notice(server, talk):
    names = [*(f"mcp__s__{number}" for number in range(129)), "built_later"]
    server.play(Says("One."), Says("Two."))

    for _ in range(2):
        talk.ask(tools=tuple(ToolSpec(name, "", {}) for name in names))

    offered = [tool.get("function", tool)["name"] for tool in server.requests[1].body["tools"]]
    if server.requests[0].path == "/v1/messages":
        assert (offered, talk.seen("notice")) == (names, [])
    else:
        assert offered == [*names[:127], "built_later"]
        [notice] = talk.seen("notice")
        assert "mcp__s__127, mcp__s__128;" in notice.message
