"""Refusing with a reason, plan mode, resuming, attaching, and the user's own commands."""

import threading

import pytest
from model_server import Says
from scripts import DONE, scripted, write
from textual import events
from trees import populate

import stella
from stella.frontends.tui.controller import ChatController

SMALL = (80, 24)


def last_sent(server):
    return server.requests[-1].body["messages"][-1]["content"]


async def test_a_refusal_carries_its_reason_and_stops_the_rest(chat, root, server, served):
    (root / "a.txt").touch()
    calls = [("bash", {"command": "git checkout ."}), ("delete_file", {"path": "a.txt"})]
    server.play(Says(calls=calls), Says("I will stash."))
    async with chat(**served, size=SMALL) as ui:
        await ui.enter("Go.")
        await ui.sees("r  No, and tell the model why", "bash not confined")
        ui.press("r")
        await ui.sees("Why not", r"git checkout \.")
        ui.press(*"stash", "enter")

        await ui.sees("✗ delete_file a.txt", "not run", "I will stash")
    assert server.requests[1].body["messages"][-2]["content"].endswith("and said: stash")
    assert (root / "a.txt").exists()


async def test_plan_mode_shows_in_the_status_line_and_holds_until_it_is_turned_off(chat, root):
    async with chat(write("a.txt", ""), DONE, write("b.txt", ""), DONE, size=SMALL) as ui:
        await ui.enter("/plan")
        await ui.enter("Think.")
        await ui.sees("· plan mode · .* bash not confined", "write_file is off in plan mode")
        await ui.enter("/plan")
        await ui.enter("Do it.")
        await ui.sees("✓ write_file b.txt")
        assert "· plan mode" not in ui.screen
    assert not (root / "a.txt").exists()


async def test_resume_lists_the_conversations_and_goes_on_with_the_chosen_one(
    chat, root, server, served
):
    with pytest.raises(stella.UsageError, match="no conversation yet"):
        ChatController(str(root), {}, resume=False, picks=True)
    for task in ("Fix the parser.", "Write\nthe docs.", "Fix the lexer."):
        with stella.Session(root, scripted(root, {"text": f"Did {task[-7:]}"})) as session:
            session.run(task, pipeline=False)
    server.play(Says("Yes."))

    async with chat(**served, size=SMALL, picks=True, until_idle=False) as ui:
        await ui.sees(r"(?s)> just now +run +Fix the lexer.*Write the docs.*Fix the parser")
        ui.press(*"fix")
        await ui.until(lambda: "docs" not in ui.screen)
        assert "shows the rest" not in ui.screen
        ui.press("down", "enter")
        await ui.sees("Did parser")
        await ui.enter("/resume")
        await ui.sees("Resume a conversation")
        ui.press("escape")
        await ui.enter("Remember?")
        await ui.sees(r"Yes\.")

    sent = [each["content"] for each in server.requests[0].body["messages"][1:]]
    assert sent == ["Fix the parser.", "Did parser.", "Remember?"]


async def test_a_path_is_completed_and_attached_and_a_secret_is_neither(chat, root, server, served):
    populate(root, {"docs/my notes.txt": "the words", "notes.key": "made-up-secret"})
    server.play(Says("Read."), Says("Sure."))
    async with chat(**served, size=SMALL, deny_read=[str(root / "notes.key")]) as ui:
        ui.press(*"@notes.key @note")
        await ui.sees("> docs/my notes.txt", "Tab complete")
        assert ui.app.view.prompt.menu.labels == ["docs/my notes.txt"]
        ui.press("tab", "enter")
        await ui.sees("✗ read_file notes.key", "✓ read_file docs/my notes.txt", r"Read\.")
        sent = last_sent(server)

        ui.press(*"use @note")
        await ui.sees("Tab complete")
        ui.press("enter")
        await ui.sees("Sure")

    assert sent.startswith("@notes.key @docs/my\\ notes.txt\n")
    assert ("the words" in sent, "made-up-secret" in sent) == (True, False)
    assert last_sent(server) == "use @note"


async def test_a_command_runs_unasked_with_no_model_and_diff_shows_every_change(chat, root):
    (root / "a.txt").write_text("old\n")
    async with chat(size=SMALL) as ui:
        await ui.enter("/diff")
        await ui.sees("has changed no file")
        ui.press("escape")
        await ui.enter("!echo new > a.txt; echo more > b.txt; seq 101 108")
        await ui.sees("│ 101", "│ 108", "Run 1 changed 2 files")
        await ui.enter("/diff")

        await ui.sees(r"(?s)a.txt: \+1 -1.*-old.*\+new.*b.txt: \+1 -0.*\+more")


async def test_a_stopped_command_is_told_to_the_model(chat, root, server, served):
    server.play(Says("Seen."))
    async with chat(**served) as ui:
        await ui.enter("!echo $((6 * 7)); touch started; sleep 600")
        await ui.until((root / "started").exists)
        await ui.enter("Why?")
        ui.press("escape")
        await ui.sees("Interrupted", r"│ Why\?")
        ui.press("enter")
        await ui.sees("Seen")

    assert "sleep 600\n42\n" in last_sent(server)


async def test_a_hidden_paste_or_a_space_keeps_a_bang_from_running(chat, root, server, served):
    server.play(Says("One."), Says("Two."))
    async with chat(**served) as ui:
        ui.app.post_message(events.Paste("!touch pasted\n" * 200))
        await ui.sees(r"\[paste 1")
        ui.press("enter")
        await ui.sees("One")
        await ui.enter(" !touch typed")
        await ui.sees("Two")

    assert last_sent(server) == " !touch typed"
    assert list(root.glob("[pt]*")) == []


async def test_compact_says_what_it_saved_and_a_resumed_chat_what_is_only_a_summary(chat):
    async with chat({"text": "word " * 300}, {"stage": "summarise", "text": "Words."}, DONE) as ui:
        for text in ("Talk.", "/compact", "More."):
            await ui.enter(text)
        await ui.sees(r"compacted from about \d+ tokens", "Done")

    async with chat(DONE, resume=True) as ui:
        await ui.sees(r"(?s)> Talk\..*only a summary.*Words\..*> More\..*Done")


async def test_the_chat_is_free_during_a_reflection_and_then_shows_its_cost(
    chat, root, server, monkeypatch
):
    name, url = server.model("chat", monkeypatch)
    release = threading.Event()

    def intercept(body):
        if body["tools"][0]["function"]["name"] == "lessons" and release.wait(60):
            return Says(calls=[("lessons", {"lessons": ["Look."]})], usage=(1_000_000, 0, 0))
        return None

    server.intercept = intercept
    calls = [("read_file", {"path": "missing"}), ("search", {})]
    server.play(Says(calls=calls), Says("First."), Says("Second."))
    async with chat(model=name, base_url=url) as ui:
        await ui.enter("Go.")
        await ui.enter("Next.")
        await ui.sees("Second", "Enter send", r"\$0\.00")

        release.set()

        await ui.sees(r"\$2\.50.* 110 tokens")
        await ui.until((root / ".stella/private/reflections.jsonl").exists)


async def test_with_no_sandbox_the_status_line_never_says_confined(chat):
    async with chat(DONE, size=SMALL, sandbox="all", sandbox_backend="none") as ui:
        await ui.sees(r"bash not confined \(no sandbox\)")
