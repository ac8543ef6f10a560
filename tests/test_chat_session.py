"""What the chat asks of a session, without the screen."""

import json

import pytest
from scripts import DONE, scripted
from toolkit import rows

from stella import Session, UsageError
from stella.chat_session import ChatSession


@pytest.fixture
def model(root):
    return scripted(root, *[DONE] * 9)


def kept(root):
    saved = rows(root, "SELECT content FROM conversations ORDER BY run_id")
    return [json.loads(content)["tasks"] for (content,) in saved]


def run_once(root, model, task, **options):
    with Session(root, model) as session:
        assert session.run(task, pipeline=False, **options).status == "completed"


def test_a_one_off_run_does_not_displace_the_chat_and_continues_the_latest_itself(root, model):
    with ChatSession(root, model) as chat:
        chat.turn("Chat one.")
    run_once(root, model, "Run one.")
    run_once(root, model, "Run two.", resume=True)

    with ChatSession(root, model) as chat:
        assert chat.resume().tasks == ["Chat one."]
        chat.turn("Chat two.")
    run_once(root, model, "Run three.", resume=True)

    assert kept(root) == [["Run one.", "Run two."], ["Chat one.", "Chat two.", "Run three."]]
    with ChatSession(root) as chat:
        listed = [(each.title, each.is_chat) for each in chat.conversations()]
    assert listed == [("Chat one.", True), ("Run one.", False)]


def test_with_no_chat_to_continue_the_chat_continues_the_latest_run(root, model):
    with ChatSession(root, model) as chat, pytest.raises(UsageError, match="no conversation yet"):
        chat.resume()
    assert not (root / ".stella").exists()
    run_once(root, model, "Run one.")
    run_once(root, model, "Run two.")

    with ChatSession(root, model) as chat:
        assert chat.resume().tasks == ["Run two."]


def test_a_cleared_conversation_is_kept_and_can_be_taken_up_again(root, model):
    with ChatSession(root, model) as chat:
        chat.turn("First.")
        chat.clear_conversation()
        chat.turn("Second.")
        chat.resume(chat.conversations()[1].run_id)
        chat.turn("First again.")

    assert kept(root) == [["Second."], ["First.", "First again."]]


def test_two_sessions_that_go_on_from_one_conversation_both_keep_theirs(root, model):
    with ChatSession(root, model) as one, ChatSession(root, model) as other:
        first = one.turn("Start.").run_id
        other.resume()
        one.turn("Left.")
        other.turn("Right.")

        with pytest.raises(UsageError, match="choose it again"):
            one.resume(first)
        one.turn("Left again.")

    assert kept(root) == [["Start.", "Right."], ["Start.", "Left.", "Left again."]]


def test_the_oldest_go_but_runs_never_push_out_a_chat(root, model, monkeypatch):
    monkeypatch.setattr("stella.store.conversations.MAX_KEPT", 2)
    with ChatSession(root, model) as chat:
        chat.turn("Chat.")
    for task in "abc":
        run_once(root, model, task)

    assert kept(root) == [["Chat."], ["b"], ["c"]]
