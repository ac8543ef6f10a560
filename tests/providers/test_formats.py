"""What is particular to one wire format, and the ways in which compatible hosts stray from it."""

import json

import pytest
from model_server import KEY, Says, Streams, block, chunk

from stella.core.errors import ProviderError
from stella.providers.messages import ContextTooLong

WRITE = ("write_file", {"path": "a.txt"})
A, B = '{"path": "a"}', '{"path": "b"}'


@pytest.fixture
def claude(server, connect, monkeypatch):
    return connect(*server.model("messages", monkeypatch))


@pytest.fixture
def local(server, connect):
    return connect("local/small", f"{server.url}/v1")


@pytest.fixture
def gpt(server, connect, monkeypatch):
    return connect(*server.model("responses", monkeypatch))


def message(*events, usage=None, **delta):
    start = {"type": "message_start", "message": {"usage": usage or {"input_tokens": 5}}}
    return Streams([start, *events, {"type": "message_delta", "delta": delta}])


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def test_cache_breakpoints_cover_the_system_prompt_and_follow_the_conversation(server, claude):
    server.play(*[Says("", [WRITE])] * 4)

    for _ in range(4):
        claude.ask()

    bodies = [request.body for request in server.requests]
    marks = [
        [at for at, turn in enumerate(body["messages"]) if "cache_control" in turn["content"][-1]]
        for body in bodies
    ]
    assert marks == [[0], [0, 2], [2, 4], [4, 6]]
    assert bodies[3]["system"][0]["cache_control"] == {"type": "ephemeral"}


def test_writing_to_the_cache_is_counted_and_costs_more(server, claude):
    usage = {"input_tokens": 1_000, "cache_creation_input_tokens": 100_000}
    server.play(message(usage=usage, stop_reason="end_turn"))

    claude.ask()

    [usage] = claude.seen("usage")
    assert (usage.input_tokens, usage.cache_write_tokens) == (101_000, 100_000)
    assert usage.cost_usd == pytest.approx(0.001 * 3 + 0.1 * 3.75)


def test_thinking_goes_back_signed_and_in_place_but_blank_text_does_not(server, claude):
    redacted = {"type": "redacted_thinking", "data": "OPAQUE"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "write_file", "input": {"path": "a"}}
    thought = block(
        0,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Let me "},
        {"type": "thinking_delta", "thinking": "see."},
        {"type": "signature_delta", "signature": "SIGNED"},
    )
    blank = block(2, {"type": "text", "text": ""}, {"type": "text_delta", "text": "\n\n"})
    events = [*thought, *block(1, redacted), *blank, *block(3, call)]
    server.play(message(*events, stop_reason="tool_use"), Says("Done."))

    assert claude.ask().text == "\n\n"
    claude.ask()

    signed = {"type": "thinking", "thinking": "Let me see.", "signature": "SIGNED"}
    assert server.requests[1].body["messages"][1]["content"] == [signed, redacted, call]


def test_a_refusal_gives_the_hosts_explanation(server, claude, local):
    details = {"type": "refusal", "explanation": "Not this."}
    server.play(message(stop_reason="refusal", stop_details=details))
    server.play(Streams([chunk(refusal="Not "), chunk(refusal="this."), chunk("stop")]))

    for talk in (claude, local):
        with pytest.raises(ProviderError, match=r"refused to answer \(Not this\)"):
            talk.ask()


def test_a_reply_that_fills_the_context_is_not_used(server, claude):
    server.play(message(stop_reason="model_context_window_exceeded"))

    with pytest.raises(ContextTooLong):
        claude.ask()


STRAYS = {
    "no ids": [piece(A, "f", index=0), piece(B, "f", index=1)],
    "no indexes": [piece(A, "f", id="x"), piece("", "f", id="y"), piece(B)],
    "neither": [piece(A[:4], "f"), piece(A[4:]), piece(B, "f")],
    "one index for all": [piece(A, "f", index=0, id="x"), piece(B, "f", index=0, id="y")],
    "one id for all": [piece(A, "f", index=0, id="x"), piece(B, "f", index=1, id="x")],
    "one of each for all": [piece(A, "f", index=0, id="x"), piece(B, "f", index=0, id="x")],
    "objects for arguments": [piece(json.loads(A), "f", index=0), piece(json.loads(B), "f")],
    "the name on every piece": [
        *(piece(part, "f", index=0, id="x") for part in (A[:4], A[4:], "")),
        piece(B, "f", index=1, id="y"),
    ],
    "interleaved": [
        piece(A[:4], "f", index=1, id="x"),
        piece(B[:4], "f", index=2, id="y"),
        piece(A[4:], index=1, id=""),
        piece(B[4:], index=2, id=None),
    ],
}


@pytest.mark.parametrize("events", STRAYS.values(), ids=STRAYS)
def test_calls_are_told_apart_however_a_host_labels_them(server, local, events):
    answer = Streams([{"choices": []}, *events, chunk("stop")])
    server.play(answer, answer, Says("Done."))

    for _ in range(2):
        calls = local.ask().calls
        assert [(c.name, c.input) for c in calls] == [("f", {"path": "a"}), ("f", {"path": "b"})]

    assert local.ask().text == "Done."


def test_a_character_split_between_chunks_is_made_whole(server, local):
    server.play(Streams([chunk(content="\ud83d"), chunk("stop", content="\ude42")]))

    assert local.ask().text == "🙂"
    assert all(event.text.encode() for event in local.seen("text"))


@pytest.mark.parametrize("reason", ["error", "function_call_filter: MALFORMED_FUNCTION_CALL"])
def test_a_finish_reason_that_reports_a_failure_is_retried(server, local, reason):
    server.play(Streams([piece(A, "f"), chunk(reason)]), Says("Hello."))

    assert local.ask().calls == ()
    assert len(local.seen("retry")) == 1


def test_a_closing_stop_does_not_hide_the_token_limit(server, local):
    server.play(Streams([piece(A, "f"), chunk("length"), chunk("stop")]))

    assert local.ask().truncated == "call"


def test_geminis_signature_goes_back_and_its_thinking_is_billed(server, connect, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    gemini = connect("gemini/gemini-2.5-flash", f"{server.url}/v1")
    signed = {"google": {"thought_signature": "SIGNED"}}
    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 600}}
    events = [piece(A, "f", extra_content=signed), piece(B, "f"), chunk("stop") | usage]
    server.play(Streams(events), Says("Done."))

    gemini.ask()
    gemini.ask()

    first, second = server.requests[1].body["messages"][2]["tool_calls"]
    assert (first["extra_content"], second.get("extra_content")) == (signed, None)
    assert gemini.seen("usage")[0].output_tokens == 500


def test_openrouter_is_asked_to_cache_and_gets_its_reasoning_back(server, connect, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    router = connect("openrouter/anthropic/claude-sonnet-4.6", f"{server.url}/v1")
    text, secret = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted"}
    parts = [text | {"text": "Let "}, text | {"text": "me"}, text | {"signature": "S"}, secret]
    events = [chunk(reasoning="-", reasoning_details=[part]) for part in parts]
    server.play(Streams([b": PROCESSING\n\n", *events, piece(A, "f"), chunk("stop")]), Says("."))

    router.ask()
    router.ask()

    body = server.requests[1].body
    whole = text | {"text": "Let me", "signature": "S"}
    assert body["messages"][2]["reasoning_details"] == [whole, secret]
    assert body["cache_control"] == {"type": "ephemeral"}


def test_plain_reasoning_goes_back_but_is_not_shown(server, local):
    thoughts = [chunk(reasoning_content="Let "), chunk(reasoning_content="me")]
    server.play(Streams([*thoughts, piece(A, "f"), chunk("tool_calls")]), Says("Done."))

    assert local.ask().text == ""
    local.ask()

    assert server.requests[1].body["messages"][2]["reasoning_content"] == "Let me"
    assert [usage.cost_usd for usage in local.seen("usage")] == [None, None]


def test_encrypted_reasoning_goes_back_and_nothing_is_stored_on_the_host(server, gpt):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "f", "arguments": A}
    events = [{"type": "response.output_item.done", "item": item} for item in (thought, call)]
    server.play(Streams([*events, {"type": "response.completed", "response": {}}]), Says("Done."))

    gpt.ask()
    gpt.ask()

    first, second = (request.body for request in server.requests)
    assert second["input"][1:3] == [thought, call]
    assert (second["store"], second["tools"][0]["strict"]) == (False, False)
    assert first["prompt_cache_key"] == second["prompt_cache_key"]


@pytest.mark.parametrize(
    "event",
    [
        {"type": "response.failed", "response": {"error": {"code": "server_error"}}},
        {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."},
        {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "steered"}}},
    ],
)
def test_a_response_that_failed_is_retried(server, gpt, event):
    server.play(Streams([event]), Says("Hello."))

    assert gpt.ask().text == "Hello."
    assert len(gpt.seen("retry")) == 1
