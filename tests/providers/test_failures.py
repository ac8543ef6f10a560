"""Errors as real hosts word them: how long to wait, what is too long, and what is a refusal."""

import json

import pytest
from model_server import Fails, Says, Streams, Whole, chunk

from stella.core.errors import ProviderError
from stella.providers.messages import ContextTooLong
from stella.providers.retries import ApiError


def in_stream(**error):
    return Streams([{"type": "error", "error": error}])


def openrouter(code, raw):
    metadata = {"raw": raw if isinstance(raw, str) else json.dumps(raw), "provider_name": "Acme"}
    return {"error": {"message": "Provider returned error", "code": code, "metadata": metadata}}


def gemini(delay, message="You exceeded your current quota.", quota="GenerateRequestsPerMinute"):
    details = [
        {
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": quota}],
        },
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay},
    ]
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}
    return [{"error": error}]


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ("Rate limit reached on tokens per min (TPM). Please try again in 350ms. Visit", 0.35),
        ("Please try again in 1m2.5s.", 62.5),
        ("Please try again in 1 minute and 5 seconds", 65),
        ("Please retry after 20 seconds.", 20),
        ("Please wait 30 seconds before retrying.", 30),
        (gemini("34s"), 34),
        (gemini("0s", "Please retry in 812.5ms."), 0.812),
        (openrouter(429, gemini("7.5s")), 7.5),
        (gemini({"seconds": 12}), 12),
        (openrouter(429, "429 You exceeded your quota [retry_delay {\n  seconds: 46\n}\n]"), 46),
        ({"error": {"message": "Slow down", "retry_after_ms": 1500}}, 1.5),
        ({"error": {"message": "Slow down", "headers": {"retry-after": "9"}}}, 9),
    ],
)
def test_a_wait_is_read_from_the_body(body, seconds):
    assert ApiError.from_body(body, 429).retry_delay(1) == pytest.approx(seconds, abs=0.002)


def test_a_wait_in_a_body_or_a_stream_is_shown_and_kept_to(server, talk):
    limit = {"type": "invalid_request_error", "code": "rate_limit_exceeded"}
    server.play(Fails(429, gemini("34s"), {}), in_stream(**limit, message="try again in 1m2.5s"))
    server.play(Fails(429, {"error": "Slow down", "retry_after": 3}, {}), Says("Hello."))

    assert talk.ask().text == "Hello."

    assert talk.cancel.waits == [retry.delay_s for retry in talk.seen("retry")] == [34, 62.5, 3]


def test_a_failed_response_gives_its_wait_too(server, connect):
    error = {"code": "rate_limit_exceeded", "message": "Please try again in 11.054s."}
    server.play(Streams([{"type": "response.failed", "response": {"error": error}}]), Says("Hi."))
    talk = connect("local/small", f"{server.url}/v1/responses")

    assert (talk.ask().text, talk.cancel.waits) == ("Hi.", [11.054])


@pytest.mark.parametrize(
    "failure",
    [Fails(429, "Slow down", {}), Fails(529, "", {}), in_stream(type="overloaded_error")],
)
def test_a_busy_host_that_gives_no_wait_is_tried_for_about_a_minute(server, talk, failure):
    server.intercept = lambda body: failure

    with pytest.raises(ProviderError, match=r"after 8 attempts.*try again later"):
        talk.ask()

    assert 60 < sum(talk.cancel.waits) < 70


def test_a_long_wait_or_a_daily_quota_is_not_waited_out(server, talk):
    server.play(in_stream(code="rate_limit_exceeded", message="Please try again in 2h3m."))
    server.play(*[Fails(429, gemini("40s", quota="GenerateRequestsPerDayPerProject"), {})] * 2)

    with pytest.raises(ProviderError, match="a wait of 7,380 s"):
        talk.ask()
    with pytest.raises(ProviderError, match="after 2 attempts"):
        talk.ask()


FULL = {
    "prompt is too long: 210000 tokens > 200000 maximum": 200_000,
    "input length and `max_tokens` exceed context limit: 178959 + 32000 > 200000": 200_000,
    "Your input exceeds the context window of this model.": None,
    "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575)": None,
    "Please reduce the length of the messages or completion.": None,
    "Range of input length should be [1, 30720]": None,
    # vLLM
    "This model's maximum context length is 16384 tokens. However, you requested 122946": 16384,
    "The prompt (length 9001) is longer than the maximum model length of 8192.": 8192,
    "Input prompt (2716 tokens) is too long and exceeds limit of 2048": None,
    "max_tokens must be at least 1, got -128.": None,
    # llama.cpp
    "request (5026 tokens) exceeds the available context size (4096 tokens)": 4096,
    "context shift is disabled": None,
    "Context size has been exceeded.": None,
    "Input prompt is too big compared to KV size. Please try increasing KV size.": None,
    # LM Studio
    "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)": 7424,
    "However, the model is loaded with context length of only 7866 tokens": 7866,
    "Reached context length of 32000 tokens with model (arch: gpt-oss)": 32000,
}


@pytest.mark.parametrize(("message", "window"), FULL.items())
def test_each_wording_of_a_full_context_is_known_with_its_window(message, window):
    for body in (message, {"error": message}, openrouter(400, {"error": {"message": message}})):
        error = ApiError.from_body(body, 500)
        assert (error.is_too_long, error.stated_window, error.retry_delay(1)) == (
            True,
            window,
            None,
        )


@pytest.mark.parametrize(
    "message",
    ["context deadline exceeded", "ThrottlingException: Too many tokens, please wait", "Bad input"],
)
def test_other_errors_are_not_taken_for_a_full_context(message):
    assert not ApiError.from_body(message, 500).is_too_long


def test_an_overload_is_retried_whatever_status_a_gateway_gives_it():
    body = openrouter(400, {"error": {"type": "overloaded_error", "message": "Overloaded"}})

    assert ApiError.from_body(body, 400).retry_delay(1) is not None


SHIFT = {"code": 500, "message": "context shift is disabled", "type": "server_error"}


@pytest.mark.parametrize(
    "failure",
    [
        Fails(500, {"error": SHIFT}),
        in_stream(**SHIFT),
        Streams([b"error: %s\n\n" % json.dumps(SHIFT).encode()]),
        Streams([{"error": SHIFT}]),
        Whole(openrouter(400, {"message": "prompt is too long"})),
        Fails(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000"),
    ],
)
def test_a_full_context_is_not_retried_however_it_arrives(server, talk, failure):
    server.play(failure)

    with pytest.raises(ContextTooLong, match="start a new conversation"):
        talk.ask()

    assert talk.events == []


def test_the_cause_that_openrouter_wraps_is_shown(server, talk):
    server.play(Fails(400, openrouter(400, {"error": {"message": "Invalid function name"}})))

    with pytest.raises(ProviderError, match=r"from Acme: Invalid function name; .*can call tools"):
        talk.ask()


def test_an_error_that_is_not_about_tools_does_not_blame_them(server, talk):
    server.play(Fails(400, {"error": "Bad Request", "message": "Unknown region"}))

    with pytest.raises(ProviderError, match="Unknown region") as caught:
        talk.ask()

    assert "tools" not in str(caught.value)


@pytest.mark.parametrize(
    "ending",
    [
        *(
            {"finish_reason": reason}
            for reason in (
                *(
                    "content_filter: PROHIBITED_CONTENT",
                    "content_filter: OTHER",
                    "content_filtered",
                ),
                *("SAFETY", "RECITATION", "BLOCKLIST", "SPII", "sensitive", "guardrail_intervened"),
            )
        ),
        {"finish_reason": "stop", "native_finish_reason": "refusal"},
        {"finish_reason": "error", "native_finish_reason": "PROHIBITED_CONTENT"},
    ],
    ids=str,
)
def test_every_kind_of_content_filter_is_a_refusal(server, connect, ending):
    server.play(Streams([chunk(content="Sure"), {"choices": [ending]}, chunk("stop")]))

    with pytest.raises(ProviderError, match=rf"refused to answer \({[*ending.values()][-1]}\)"):
        connect("local/small", f"{server.url}/v1").ask()


def test_a_filter_that_answers_with_an_error_is_a_refusal_too(server, talk):
    server.play(Fails(400, {"error": {"code": "content_filter", "message": "It was filtered"}}))
    server.play(Fails(403, "acme/big requires moderation. Your input was flagged"))

    for _ in range(2):
        with pytest.raises(ProviderError, match="refused to answer"):
            talk.ask()
