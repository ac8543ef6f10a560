"""What holds in every wire format, over real HTTP through the real SDKs."""

import socket
import threading
import time
from email.utils import formatdate

import pytest
from model_server import KEY, Fails, ModelServer, Says, Streams

from stella.core.calls import ToolCall, ToolResult
from stella.core.errors import Interrupted, ProviderError
from stella.providers.messages import (
    AssistantMessage,
    ModelRequest,
    ToolMessage,
    UserMessage,
)
from stella.providers.retries import ApiError

WRITE = ("write_file", {"path": "café.txt", "content": "one\ntwo 🙂\n"})
OTHER = ("write_file", {"path": "b.txt", "content": ""})


def made(reply):
    return [(call.name, call.input) for call in reply.calls]


def test_text_streams_in_pieces_and_split_calls_come_out_whole(server, talk):
    server.play(Says("I will write two files.", [WRITE, OTHER]), Says("Done."))

    reply = talk.ask()

    pieces = [event.text for event in talk.seen("text")]
    assert len(pieces) == 4
    assert "".join(pieces) == reply.text == "I will write two files."
    assert made(reply) == [WRITE, OTHER]
    assert talk.ask().text == "Done."
    assert "café.txt" in str(server.requests[1].body)


def test_a_429_is_retried_after_the_wait_that_the_host_asks_for(server, talk):
    server.play(Fails(429, "slow down", {"retry-after": "0.15"}), Says("Hello."))

    assert talk.ask().text == "Hello."

    assert talk.cancel.waits == [0.15]
    [retry] = talk.seen("retry")
    assert (retry.attempt, retry.reason, retry.delay_s) == (1, "HTTP 429: slow down", 0.15)
    assert len(talk.seen("usage")) == 1


def test_retry_after_may_be_a_date_and_nonsense_in_it_is_ignored():
    def delay(value):
        return ApiError("busy", status=503, headers={"retry-after": value}).retry_delay(1)

    assert 28 < delay(formatdate(time.time() + 30, usegmt=True)) <= 30
    assert delay(formatdate(0, usegmt=True)) == 0
    assert all(0 < delay(value) < 1 for value in ("soon", "nan", "-5", ""))


def test_a_host_that_keeps_failing_is_given_up_on_with_growing_waits(server, talk):
    server.play(*[Fails(503, b"<html>Bad\x1b[2J\ngateway</html>", {})] * 6)

    with pytest.raises(ProviderError, match=r"after 5 attempts: HTTP 503: .*try again") as caught:
        talk.ask()

    delays = [retry.delay_s for retry in talk.seen("retry")]
    assert (len(server.requests), len(delays)) == (5, 4)
    assert delays[3] > 3 * delays[0]
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("how", ["close", "drop", "error"])
def test_a_broken_stream_is_retried_and_its_call_is_dropped(server, talk, how):
    server.play(Says("First try", [WRITE], breaks=how), Says("Second try", [OTHER]))

    reply = talk.ask()

    assert (reply.text, made(reply)) == ("Second try", [OTHER])
    assert len(talk.seen("retry")) == 1
    assert server.requests[0].body == server.requests[1].body
    assert [usage.cost_usd > 0 for usage in talk.seen("usage")] == [True, True]


@pytest.mark.parametrize(
    "data",
    [b"{oops", b"[1]", b"\xff\xfe", b'{"type": "message_start", "choices": [3]}', b"null"],
)
def test_a_stream_of_nonsense_is_retried(server, talk, data):
    server.play(Streams([b"event: message_start\ndata: %s\n\n" % data]), Says("Hello."))

    assert talk.ask().text == "Hello."
    assert len(talk.seen("retry")) == 1


@pytest.mark.parametrize("arguments", ['{"path": "a.txt", "content": "hal', WRITE[1], ""])
def test_a_reply_cut_by_the_token_limit_holds_no_call(server, talk, arguments):
    server.play(Says("Writing.", [OTHER, ("write_file", arguments)], stop="limit"))

    reply = talk.ask()

    assert (reply.calls, reply.truncated) == ((), "call")


def test_a_refusal_is_an_error_that_is_paid_for_and_not_retried(server, talk):
    server.play(Says("", [WRITE], stop="refusal"))

    with pytest.raises(ProviderError, match=r"refused to answer.*reword the task"):
        talk.ask()

    assert [event.type for event in talk.events] == ["usage"]


@pytest.mark.parametrize("arguments", ['{"path": ', '{"n": NaN}', '{"n": 1e999}', "[" * 3000])
def test_invalid_arguments_are_marked_and_do_not_spoil_the_history(server, talk, arguments):
    server.play(Says("", [("write_file", arguments)]), Says("Sorry."))

    [call] = talk.ask().calls

    assert call.malformed
    assert call.input == arguments
    assert talk.ask().text == "Sorry."


@pytest.mark.parametrize(
    "arguments", ["", "[1]", r'{"a": "\ud83d"}', '{"a":' * 600 + "1" + "}" * 600]
)
def test_odd_but_valid_arguments_do_not_spoil_the_history(server, talk, arguments):
    server.play(Says("", [("write_file", arguments)]), Says("Next."))

    [call] = talk.ask().calls

    assert not call.malformed
    assert (call.input == {}) == (arguments == "")
    assert talk.ask().text == "Next."


def test_a_history_from_another_provider_is_sent_without_its_private_parts(server, talk):
    call = ToolCall("write_file", WRITE[1], "functions.write_file:0")
    foreign = AssistantMessage(
        "Hm.", (call,), native=({"signature": "SIGNED"},), author="other/model"
    )
    talk.messages = [
        UserMessage("Go."),
        foreign,
        ToolMessage(call.id, ToolResult(False, "no room")),
    ]
    server.play(Says("Done."))

    assert talk.ask().text == "Done."
    sent = str(server.requests[0].body)
    assert "SIGNED" not in sent
    assert "'is_error': True" in sent or "Error: no room" in sent


def test_a_bad_key_names_its_variable_and_is_never_shown(server, talk):
    server.play(Fails(401, f"Incorrect API key provided: {KEY}."))

    with pytest.raises(ProviderError, match=r"HTTP 401.*check the key in \w+_API_KEY") as caught:
        talk.ask()

    assert KEY not in str(caught.value)
    assert KEY in str(server.requests[0].headers)
    assert talk.events == []


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (Fails(404, "no such model"), "check the model's name"),
        (Fails(429, {"error": {"code": "insufficient_quota", "message": "No."}}), "add credit"),
        (Fails(429, "daily cap", {"retry-after": "7200"}), "a wait of 7,200 s"),
        (Fails(400, [{"error": {"message": "API key not valid"}}]), "check the key"),
        (Fails(500, "never", {"x-should-retry": "false"}), "choose another"),
        (
            Streams([{"type": "error", "error": {"type": "invalid_request_error"}}]),
            "choose another",
        ),
    ],
)
def test_a_permanent_failure_is_explained_at_once(server, talk, failure, advice):
    server.play(failure)

    with pytest.raises(ProviderError, match=advice):
        talk.ask()

    assert len(server.requests) == 1


def test_a_redirect_does_not_carry_the_key_to_another_host(server, talk):
    with ModelServer() as elsewhere:
        server.play(Fails(307, "moved", {"location": f"{elsewhere.url}/v1/messages"}))

        with pytest.raises(ProviderError, match=r"HTTP 307.*base URL"):
            talk.ask()

        assert elsewhere.requests == []


def test_a_server_that_is_not_running_is_named(connect):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unserved.getsockname()[1]}"

        with pytest.raises(ProviderError, match=rf"at {host} .*server is running") as caught:
            connect("local/small", f"http://me:hunter2@{host}/v1").ask()

    assert "hunter2" not in str(caught.value)


def test_a_silent_stream_can_be_cancelled_and_the_provider_used_again(server, talk):
    server.play(Says("Thinking", breaks="hang"), Says("Hello."))
    threading.Thread(target=lambda: server.hanging.wait(30) and talk.cancel.set()).start()

    with pytest.raises(Interrupted):
        talk.ask()

    talk.cancel.clear()
    assert talk.ask().text == "Hello."


def test_the_wait_before_a_retry_can_be_cancelled(server, talk):
    server.play(Fails(429, "slow down", {"retry-after": "100"}))
    request = ModelRequest("Be brief.", (UserMessage("Go."),))
    cancel = threading.Event()

    with pytest.raises(Interrupted):
        talk.provider.reply(request, lambda retry: cancel.set(), cancel)

    assert len(server.requests) == 1


def test_cached_tokens_are_part_of_the_prompt_and_cost_less(server, talk):
    server.play(Says("Hi.", usage=(100_000, 1_000, 80_000)))

    talk.ask()

    [usage] = talk.seen("usage")
    assert (usage.input_tokens, usage.output_tokens) == (100_000, 1_000)
    assert usage.cache_read_tokens == 80_000
    # Dollars per million tokens: fresh, cached and output.
    rates = (3, 0.30, 15) if "claude" in talk.provider.name else (2.50, 1.25, 10)
    assert usage.cost_usd == pytest.approx(0.02 * rates[0] + 0.08 * rates[1] + 0.001 * rates[2])


def test_usage_that_the_host_leaves_out_is_estimated_and_said_once(server, talk):
    server.play(Says("x" * 300, usage=None), Says("Hi.", usage=None))

    talk.ask()
    talk.ask()

    first, second = talk.seen("usage")
    assert first.output_tokens == 100
    assert second.input_tokens > first.input_tokens + 100
    assert first.cost_usd > 0
    assert len(talk.seen("notice")) == 1
