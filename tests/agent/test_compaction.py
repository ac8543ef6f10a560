"""Long conversations. The server refuses any request that is too long or breaks its rules."""

import json

import pytest
from model_server import KEY, Fails, Says
from scripts import DONE, call, scripted

import stella
from stella.core.errors import ProviderError
from stella.providers.messages import ContextTooLong

TASK = "Read every page, and mind the zebra."


@pytest.fixture(autouse=True)
def pages(root):
    (root / "book.txt").write_text("".join(f"line {n} {'é' * 40}\n" for n in range(1000)))


def reads(step, lines, calls=1):
    pages = [{"path": "book.txt", "offset": step + n + 1, "limit": lines} for n in range(calls)]
    return Says("", [("read_file", page) for page in pages], thinks=True)


def summarises(text):
    return lambda body: None if "tools" in body else Says(text)


def sizes(server):
    return [int(request.headers["content-length"]) for request in server.requests]


@pytest.mark.parametrize(
    ("wire_format", "length"), [("messages", 200), ("chat", 60), ("responses", 60)]
)
def test_a_long_run_with_large_outputs_stays_inside_a_small_window(
    server, rig_for, wire_format, length
):
    rig = rig_for(wire_format)
    server.window, server.intercept = 24_000, summarises("So far, so good.")
    # From a few lines to three times the window, and sometimes two at once.
    server.play(
        *(reads(n, (5, 30, 700, 60)[n % 4], calls=1 + (n % 9 == 0)) for n in range(length - 1))
    )
    server.play(Says("Done."))

    assert rig.turn(TASK).status == "completed"

    steps = [json.dumps(request.body) for request in server.requests if "tools" in request.body]
    assert all(TASK in step for step in steps)
    assert "So far, so good." in steps[-1]
    assert len(rig.seen("tool_result")) == sum(1 + (n % 9 == 0) for n in range(length - 1))
    # The window is learned from the first few refusals.
    assert 0 < sum(size > server.window for size in sizes(server)) <= 8


def test_old_output_goes_before_anything_is_summarised(server, each_rig):
    server.window = 40_000
    server.play(*(reads(n * 100, 50) for n in range(10)), Says("Done."))

    each_rig.turn(TASK)

    [compaction] = each_rig.seen("compaction")
    assert (compaction.outputs_dropped > 0, compaction.messages_summarised) == (True, 0)
    assert compaction.tokens_after < compaction.tokens_before / 2
    last = json.dumps(server.requests[-1].body)
    assert ("line 0 " in last, "line 949 " in last) == (False, True)


def test_a_known_window_is_kept_to_before_the_host_refuses(server, rig):
    # That of gpt-4o, at four bytes to a token.
    server.window = 128_000 * 4
    server.play(*(reads(n, 700) for n in range(10)), Says("Done."))

    rig.turn(TASK)

    assert rig.seen("compaction")
    assert max(sizes(server)) <= server.window


def test_with_no_summary_from_the_model_the_calls_are_listed(server, rig):
    server.window, server.intercept = 8000, summarises("")
    big = ("write_file", {"path": "big.txt", "content": "x" * 9000})
    server.play(Says("", [big]), Says("Done."))

    assert rig.turn(TASK).status == "completed"

    assert "Call: write_file big.txt" in json.dumps(server.requests[-1].body)


def test_a_failure_straight_after_a_summary_does_not_lose_it(server, rig):
    server.window, server.intercept = 8000, summarises("It wrote big.txt.")
    server.play(Says("", [("write_file", {"path": "big.txt", "content": "x" * 9000})]))
    server.play(Fails(401), Says("Done."))
    agent = rig.agent()
    with pytest.raises(ProviderError):
        rig.turn(TASK, agent)

    rig.turn("Go on.", agent)

    assert all(part in json.dumps(server.requests[-1].body) for part in (TASK, "It wrote big.txt."))


def test_a_task_too_long_for_the_window_is_an_error_that_costs_no_history(server, rig):
    server.window, server.intercept = 20_000, summarises("Lost.")
    server.play(reads(0, 50), Says("Read."), Says("Still here."))
    agent = rig.agent()
    rig.turn(TASK, agent)

    with pytest.raises(ContextTooLong):
        rig.turn("x" * 30_000, agent)

    assert rig.turn("Go on.", agent).text == "Still here."
    assert "line 25 " in json.dumps(server.requests[-1].body)


def test_each_message_is_measured_once_however_many_steps_follow(root, monkeypatch):
    measured = []
    monkeypatch.setattr(
        "stella.agent.compaction.input_json", lambda call: measured.append(call.id) or ""
    )
    model = scripted(root, *(call("read_file", path=str(number)) for number in range(20)), DONE)

    with stella.Session(root, model) as session:
        session.run("Go.", pipeline=False)

    assert len(measured) == len(set(measured)) == 20


def test_the_debug_log_has_a_swallowed_error_but_no_key_or_password(
    root, server, monkeypatch, caplog
):
    caplog.set_level("DEBUG", "stella")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.play(Fails(400, f"the prompt is too long for {KEY}"), Fails(401))
    url = server.url.replace("://", "://me:sesame@")

    with stella.Session(root, "openai/gpt-4o", base_url=f"{url}/v1") as session:
        session.run("Go.")

    assert "ignored ContextTooLong" in caplog.text
    assert (KEY in caplog.text, "sesame" in caplog.text) == (False, False)
