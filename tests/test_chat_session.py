"""What the chat asks of a session, without the screen."""

import json
import threading

import pytest
from model_server import Says
from scripts import DONE, scripted
from toolkit import rows
from trees import populate

from stella import Session, StellaError, UsageError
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


@pytest.fixture
def served(server, monkeypatch):
    name, url = server.model("chat", monkeypatch)
    return {"model": name, "base_url": url}


def last_sent(server):
    return server.requests[-1].body["messages"][-1]["content"]


def offered(server):
    return {tool["function"]["name"] for tool in server.requests[-1].body["tools"]}


def test_plan_mode_refuses_a_tool_that_writes_even_if_the_model_calls_it(root, server, served):
    writes = [("write_file", {"path": "a", "content": ""}), ("bash", {"command": "touch b"})]
    server.play(Says(calls=[*writes, ("search", {})]), Says("A plan."))
    with ChatSession(root, **served, sandbox="all") as chat:
        chat.toggle_planning()
        ends = [each for each in chat.turn("Think.").events if each.type == "tool_result"]
        chat.reflections.stop()

        assert ["off in plan mode" in each.output for each in ends] == [True, True, False]
        assert (offered(server), len(server.requests)) == ({"read_file", "search"}, 2)
        assert "Plan mode is on" in server.requests[0].body["messages"][0]["content"]
        assert list(root.glob("[ab]")) == []

        chat.toggle_planning()
        server.play(Says(calls=writes), Says("Done."))
        chat.turn("Do it.")

    assert "turned plan mode off" in str(server.requests[-1].body)
    assert "Plan mode is on" not in str(server.requests[-1].body)
    assert len(list(root.glob("[ab]"))) == 2


def test_the_users_command_runs_unasked_is_told_once_and_can_be_undone(root, server, served):
    server.play(Says("Seen."), Says("Again."))
    with ChatSession(root, **served, approve=pytest.fail) as chat:
        chat.toggle_planning()
        summary = chat.run_command("echo $((6 * 7)) | tee made; exit 3")
        assert ([each.path for each in summary.shell_changes], chat.is_planning) == (["made"], True)
        assert server.requests == []

        chat.apply_undo(chat.plan_latest_undo())
        chat.turn("Why?")
        told = last_sent(server)
        chat.turn("And?")

    assert not (root / "made").exists()
    assert told.index("exit 3\n42\n[exit code 3]") < told.index("I undid") < told.index("Why?")
    assert last_sent(server) == "And?"
    assert rows(root, "SELECT * FROM bash_calls") == []


def test_the_users_command_is_confined_where_the_models_would_be(root):
    for scope, escapes in (("foundry", True), ("all", False)):
        with ChatSession(root, sandbox=scope) as chat:
            chat.run_command(f"touch ../{scope}")

        assert (root.parent / scope).exists() == escapes


def test_a_prompt_that_the_host_refuses_does_not_use_up_the_notes(root, server, served):
    with ChatSession(root, **served) as chat:
        chat.run_command("echo $((6 * 7))")
        assert chat.turn("Too early.").status == "error"
        server.play(Says("Seen."))
        chat.turn("Now.")

    assert last_sent(server).count("\n42") == 1


def test_attachments_are_read_under_the_rules_of_read_file(root, server, served):
    files = {"a b.txt": "plain words", ".env": "TOKEN=made-up-secret", "src/x.py": ""}
    populate(root, {**files, "../outside": "far away"})
    (root / "link").symlink_to(".env")
    server.play(Says(calls=[("search", {})]), Says("Seen."))
    with ChatSession(root, **served, hide_secrets=True) as chat:
        summary = chat.turn("Look.", [".env", "link", "../outside", "a b.txt", "src/"])

    sent = server.requests[0].body["messages"][-1]["content"]
    assert ("1\tplain words" in sent, "src/x.py" in sent) == (True, True)
    assert (sent.count("is denied by"), sent.count("outside the workspace")) == (2, 1)
    assert ("made-up-secret" in sent, "far away" in sent) == (False, False)
    assert [each.path for each in summary.files_touched] == ["a b.txt"]
    assert kept(root) == [["Look."]]


def test_compacting_leaves_a_summary_that_is_saved_and_paid_for(root, server, served):
    server.play(Says("word " * 500), Says("It said word."), Says("long " * 99), Says("Yes."))
    with ChatSession(root, **served) as chat:
        with pytest.raises(UsageError, match="nothing to compact"):
            chat.compact()
        chat.turn("Talk.")
        assert chat.compact().cost_usd > 0
        assert "stays as it is" in chat.compact().events[-1].message

    with ChatSession(root, **served) as chat:
        chat.resume()
        chat.turn("Remember?")

    assert last_sent(server).endswith("It said word.\n\nRemember?")
    assert "word word" not in str(server.requests[-1].body)


def test_a_compaction_that_fails_changes_nothing(root, server, served):
    server.play(Says("word " * 500))
    with ChatSession(root, **served) as chat:
        chat.turn("Talk.")
        with pytest.raises(StellaError, match="one request too many"):
            chat.compact()
        server.play(Says("Yes."))
        chat.turn("Remember?")

    assert "word word" in str(server.requests[-1].body)


def hold_the_reflection(server, answer):
    """Play a turn that recovers. One event says that it reflects, and one lets that end."""
    asked, release = threading.Event(), threading.Event()

    def intercept(body):
        if body["tools"][0]["function"]["name"] != "lessons":
            return None
        asked.set()
        release.wait(60)
        return answer

    server.intercept = intercept
    server.play(Says(calls=[("read_file", {"path": "missing"}), ("search", {})]), Says("Done."))
    return asked, release


def test_the_next_turn_runs_during_a_reflection_whose_cost_goes_to_its_own_run(
    root, server, served
):
    asked, release = hold_the_reflection(server, Says(calls=[("lessons", {"lessons": ["Look."]})]))
    server.play(Says("Next."))
    ready, late = threading.Event(), []
    with ChatSession(root, **served) as chat:
        chat.reflections.on_ready, chat.reflections.emit = ready.set, late.append
        chat.turn("Go.")
        assert asked.wait(60)

        price = chat.turn("Next.").cost_usd

        release.set()
        assert ready.wait(60)
        chat.reflections.save()
    assert [each.cost_usd for each in late] == [price]
    assert [cost / price for (cost,) in rows(root, "SELECT cost_usd FROM runs")] == [
        pytest.approx(3),
        pytest.approx(1),
    ]
    saved = json.loads((root / ".stella/private/reflections.jsonl").read_text())
    assert saved == {"run_id": 1, "lessons": ["Look."]}


def test_closing_does_not_wait_for_a_reflection(root, server, served):
    asked, release = hold_the_reflection(server, Says(calls=[("lessons", {"lessons": ["Look."]})]))
    with ChatSession(root, **served) as chat:
        assert chat.turn("Go.").status == "completed"
        assert asked.wait(60)

    assert not (root / ".stella/private/reflections.jsonl").exists()
    release.set()
