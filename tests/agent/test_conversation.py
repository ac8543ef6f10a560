"""A conversation across turns, processes and models, and the JSON that it is stored as."""

import json
from itertools import pairwise

import pytest
from model_server import Says

from stella.agent.conversation import Conversation
from stella.config.settings import ModelSettings
from stella.core.errors import UsageError
from stella.store.conversations import SavedConversation, save_conversation
from stella.tools.builtin.edit import DELETE_FILE

TASK = "Read every page, and mind the zebra."


@pytest.fixture(autouse=True)
def book(root):
    (root / "book.txt").write_text("".join(f"line {n}\n" for n in range(20)))


def reads(step, lines, calls=1):
    pages = [{"path": "book.txt", "offset": step + n + 1, "limit": lines} for n in range(calls)]
    return Says("", [("read_file", page) for page in pages], thinks=True)


def test_each_request_extends_the_last_so_the_cache_and_the_thinking_stay_valid(server, rig_for):
    rig = rig_for("messages")
    server.play(reads(0, 5), reads(9, 5), Says("Read.", thinks=True), Says("Again."))
    rig.turn(TASK)
    resumed = rig.agent()
    resumed.resume_latest(rig.context.run.store)

    rig.turn("Go on.", resumed)

    sent = [json.dumps(request.body["messages"]) for request in server.requests]
    plain = [text.replace(', "cache_control": {"type": "ephemeral"}', "") for text in sent]
    assert all(later.startswith(earlier[:-1]) for earlier, later in pairwise(plain))
    assert [text.count('"signature"') for text in sent] == [0, 1, 2, 3]
    assert all("cache_control" in r.body["messages"][-1]["content"][-1] for r in server.requests)


def test_thinking_is_not_sent_back_once_the_tools_have_changed(server, rig_for):
    rig = rig_for("messages")
    server.play(reads(0, 5), Says("Read.", thinks=True), reads(9, 5), Says("Again."))
    agent = rig.agent()
    rig.turn(TASK, agent)

    rig.toolbox.register("foundry", [DELETE_FILE])

    assert rig.turn("Go on.", agent).text == "Again."
    assert json.dumps(server.requests[-1].body).count('"signature"') == 1


def test_a_conversation_survives_a_stop_a_new_process_and_another_model(server, rig_for):
    rig = rig_for("messages")
    server.play(reads(0, 5, calls=2), Says("Again."))

    def stop(event):
        if event.type == "file_change":
            raise KeyboardInterrupt

    rig.listener = stop
    with pytest.raises(KeyboardInterrupt):
        rig.turn(TASK)
    agent = rig.agent()
    agent.resume_latest(rig.context.run.store)
    agent.switch(ModelSettings("local/other", f"{server.url}/v1"))

    assert rig.turn("Go on.", agent).text == "Again."
    assert server.requests[-1].path == "/v1/chat/completions"
    assert TASK in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("content", ["", "[]", '{"messages": [{"calls": 3}]}'])
def test_a_damaged_conversation_is_a_clear_error(rig, content):
    saved = SavedConversation(rig.context.run.id, False, "", content)
    save_conversation(rig.context.run.store, saved, None)

    with pytest.raises(UsageError, match="leave out --continue"):
        rig.agent().resume_latest(rig.context.run.store)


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
    with pytest.raises(UsageError, match="a newer Stella"):
        Conversation.from_json(json.dumps({**saved, "format": 2}))
