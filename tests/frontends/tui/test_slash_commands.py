"""Each slash command, and a first start with no model."""

import os
import re

from mcp_server import configure
from model_server import KEY, Says
from scripts import DONE, write

from stella.frontends.tui.commands import COMMANDS


async def test_help_fits_80_by_24_and_a_wrong_command_names_the_nearest(chat):
    async with chat(DONE, size=(80, 24)) as ui:
        ui.press("/", "h", "enter")
        await ui.sees(*COMMANDS, "PgUp")
        await ui.enter("/undoo")
        await ui.sees("no command /undoo; try /undo")
        await ui.enter("/undo 3")
        await ui.sees("/undo takes no arguments")
        await ui.enter("/usr/bin/env is missing")
        await ui.sees("Done")


async def test_with_no_key_the_chat_says_how_to_get_a_model_and_takes_one(chat, server):
    server.play(Says("Hello there."))
    async with chat() as ui:
        await ui.sees("There is no model yet", "ANTHROPIC_API_KEY", "no model ·")
        await ui.enter("/model nowhere/x")
        await ui.sees("names no known provider")

        await ui.enter(f"/model local/m {server.url}/v1")
        await ui.enter("Hi.")

        await ui.sees("Hello there", "local/m ·")
        await ui.enter("/model")
        await ui.sees("The model is local/m")


async def test_a_missing_key_is_asked_for_and_goes_only_to_the_host(chat, server):
    server.play(Says("Hello there."))
    async with chat({"text": "Scripted."}) as ui:
        await ui.enter("Hi.")
        await ui.enter(f"/model openai/gpt-4o {server.url}/v1")
        await ui.sees("OPENAI_API_KEY is not set")

        ui.press(*KEY)
        await ui.sees("•" * len(KEY))
        ui.press("enter")
        await ui.enter("Again.")

        await ui.sees("Hello there", r"openai/gpt-4o · \$0.000[1-9]")
        assert "OPENAI_API_KEY" not in os.environ
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "Scripted." in str(server.requests[0].body)


async def test_tools_lists_custom_ones_before_any_turn(chat, root):
    (root / ".stella/tools").mkdir(parents=True)
    manifest = 'name = "greet"\ndescription = "Say hello."\ncommand = ["echo", "hi"]\n'
    (root / ".stella/tools/greet.toml").write_text(manifest)
    async with chat(DONE) as ui:
        await ui.enter("/tools")
        await ui.sees("edit_file +Replace exact text", "greet +Say hello")


async def test_tools_lists_exactly_what_can_be_called_after_a_manifest_is_added(
    chat, root, server, served
):
    folder = root / ".stella/tools"
    folder.mkdir(parents=True)
    (folder / "broken.toml").write_text("= oops")

    def add(name):
        manifest = f'name = "{name}"\ndescription = "Say it."\ncommand = ["echo", "ran-{name}"]\n'
        (folder / f"{name}.toml").write_text(manifest)

    async def listed():
        await ui.enter("/clear")
        await ui.sees("A new conversation")
        await ui.until(lambda: "> /tools" not in ui.screen)
        await ui.enter("/tools")
        await ui.sees("\n Tools ", "broken +Held back: ", "Enter send")
        table = ui.screen.partition("\n Tools ")[2]
        return set(re.findall(r"(?m)^ (\w+)  ", table)) - {"broken"}

    server.play(Says(calls=[("early", {}), ("late", {})]), Says("Tried both."))
    async with chat(**served, sandbox="all") as ui:
        add("early")
        before = await listed()
        # A session reads manifests once, so that a confined command cannot plant one.
        add("late")
        assert await listed() == before

        await ui.enter("Go.")
        await ui.sees("✓ early", "ran-early", "✗ late", "no tool named late", "Tried both")

        assert await listed() == before
    assert "early" in before
    assert {tool["function"]["name"] for tool in server.requests[0].body["tools"]} == before


async def test_a_model_that_cannot_be_opened_leaves_the_current_one(chat, server, served):
    server.play(Says("Still here."))
    async with chat(**served) as ui:
        await ui.enter("/model nowhere/x")
        await ui.sees("names no known provider", "local/m ·")

        await ui.enter("/model local/n")
        await ui.enter("Hi.")

        await ui.sees("Still here", "local/n ·")


async def test_files_goes_to_the_panel_where_enter_opens_a_diff(chat):
    async with chat(write("a.txt", "first\n"), write("b.txt", "second\n"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Run 1 changed")
        await ui.enter("/files")
        await ui.sees("↑↓ choose")
        ui.press("up", "enter")
        await ui.sees(r"1 \+first", "as asked")


async def test_undo_walks_back_through_this_chat_and_no_further(chat, root, session):
    session.call("write_file", {"path": "before.txt", "content": "x"})
    session.end_turn()
    async with chat(write("a.txt", "a\n"), DONE, write("b.txt", "b\n"), DONE, DONE) as ui:
        for text in ("First.", "Second.", "Look.", "/undo"):
            await ui.enter(text)
        await ui.sees(r"Undo run 3 \(Second", r"D b.txt \+0 -1")
        ui.press("n")
        await ui.sees("Nothing was undone")
        assert (root / "b.txt").exists()

        for run in (3, 2):
            await ui.enter("/undo")
            await ui.sees(f"Undo run {run}")
            ui.press("y")
            await ui.sees(f"Run {run} is undone")
        await ui.enter("/undo")

        await ui.sees("no change left to undo", r"a.txt CD \+1 -1")
    assert [path.name for path in root.glob("*.txt")] == ["before.txt"]


async def test_the_model_is_told_of_an_undo_and_forgets_all_at_a_clear(chat, server, served):
    made = Says(calls=[("write_file", {"path": "a.txt", "content": "a"})])
    server.play(made, Says("Made."), Says("Noted."), Says("Fresh."))
    async with chat(**served) as ui:
        await ui.enter("Make it.")
        await ui.enter("/undo")
        await ui.sees("Undo run 1")
        ui.press("y")
        await ui.enter("Well?")
        await ui.sees("Noted", "Enter send")
        assert "Run 3 changed" not in ui.screen

        await ui.enter("/clear")
        await ui.enter("Anew.")

        await ui.sees("Fresh", "a.txt CD")
        assert "Noted" not in ui.screen
    assert "I undid" in server.requests[2].body["messages"][-1]["content"]
    assert [each["content"] for each in server.requests[3].body["messages"][1:]] == ["Anew."]


async def test_quit_works_during_a_turn(chat, server, served, cli):
    server.play(Says("Thinking", breaks="hang"))
    async with chat(**served) as ui:
        await ui.enter("Go.")
        await ui.sees("Thinking")
        await ui.enter("/quit")
        await ui.until(lambda: ui.app.return_code == 0)

    assert [run["status"] for run in cli.json("runs")["runs"]] == ["aborted"]


async def test_mcp_servers_are_connected_before_the_first_turn(chat, user_scope, monkeypatch):
    monkeypatch.setattr("stella.mcp.servers.CONNECT_TIMEOUT_S", 120)
    configure(user_scope, s="plain", gone={"cmd": "no-such-server"})
    async with chat(DONE) as ui:
        await ui.sees("gone is not available")
        await ui.enter("/tools")
        await ui.sees("mcp__s__echo")
