"""What a chat or a server needs of a session that it drives from a worker thread."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from model_server import Says
from scripts import DONE, call, scripted
from toolkit import rows

import stella
from stella.agent.conversation import Conversation


def test_another_thread_can_cancel_a_turn_and_the_next_one_runs(root, server):
    server.play(Says("Now", breaks="hang"), Says("Done."))
    session = stella.Session(root, "local/m", base_url=f"{server.url}/v1")
    with session, ThreadPoolExecutor(1) as worker:
        turn = worker.submit(session.run, "Go.", pipeline=False)
        assert server.hanging.wait(30)

        session.cancel()

        assert turn.exception(30).summary.status == "aborted"
        assert worker.submit(session.run, "Again.", pipeline=False).result(30).text == "Done."


@pytest.mark.parametrize("allowed", [True, False])
def test_the_front_end_is_asked_before_an_unconfined_command(root, allowed):
    asked = []
    model = scripted(root, call("bash", command="touch made"), DONE)

    with stella.Session(root, model, approve=lambda text: asked.append(text) or allowed) as session:
        session.run("Go.", pipeline=False)

    assert (asked, (root / "made").exists()) == (["touch made"], allowed)


def test_a_conversation_in_format_1_stays_readable_and_a_newer_one_is_refused():
    calls = [{"id": "1", "name": "search", "input": {"pattern": "a"}}]
    reply = {"text": "", "calls": calls, "native": [], "author": "", "stale": False}
    messages = [
        {"type": "prompt", "text": "Go."},
        {"type": "reply", **reply},
        {"type": "answer", "call_id": "1", "ok": True, "output": "none"},
    ]
    saved = {"format": 1, "preamble": "", "tasks": ["Go."], "messages": messages}

    assert json.loads(Conversation.from_json(json.dumps(saved)).to_json()) == saved
    with pytest.raises(stella.UsageError, match="a newer Stella"):
        Conversation.from_json(json.dumps({**saved, "format": 2}))


def test_a_run_whose_call_could_not_be_recorded_did_not_complete(root, session):
    session.call("search", {"pattern": "a"})
    rows(root, "CREATE TRIGGER full BEFORE INSERT ON bash_calls BEGIN SELECT no_room(); END")

    with pytest.raises(stella.StoreError):
        session.call("bash", {"command": "true"})

    assert session.end_turn().status == "error"
