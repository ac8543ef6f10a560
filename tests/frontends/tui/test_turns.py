"""A turn, as the user sees it and steers it."""

import asyncio

import psutil
import pytest
from confinements import NATIVE, only_if
from model_server import Says
from scripts import DONE, call, write
from textual import events

from stella.frontends.tui.dialog import _DialogBody

WAIT = "until [ -e ../go ]; do sleep 0.02; done"


def bash(command):
    return call("bash", command=command)


async def test_a_whole_turn_shows_its_words_calls_and_files_at_80_by_24(chat, root):
    (root / "app.py").write_text("one\ntwo\n")
    replies = (
        call("read_file", path="app.py", reason="look first"),
        call("edit_file", path="app.py", old_string="two", new_string="2\n3", reason="use digits"),
        bash("seq 5 | tee made.txt"),
        {"text": "It is **done**."},
    )
    async with chat(*replies, size=(80, 24), sandbox="all") as ui:
        await ui.pilot.press("G", "o", "enter")

        await ui.sees("> Go", r"✓ edit_file app.py \+2 -1", "It is done", r"app.py +RU \+2 -1")
        await ui.sees("Shell changes", r"\$ made.txt +C +\+5 -0", r"Run 1 changed 2 files \+7 -1")
        await ui.sees(r"script/.* · \$0.0000 · bash confined \(\w+\)")

        ui.press("ctrl+o")
        await ui.sees("command: seq 5", r"Output[ │]+\n│ 1 ")
        ui.press("ctrl+f")
        await ui.sees(r"C \+5 -0 +\$ seq 5", r"5 \+5")
        ui.press("left_square_bracket")
        await ui.sees("R +look first", "use digits", " -two", r"3 \+3")
        ui.press("escape")
        await ui.sees("Files touched")


async def test_the_viewer_shows_the_changed_word_of_a_long_line(chat, root):
    (root / "a.json").write_text("1, " * 5000 + '"price": 19.99' + ", 2" * 5000)
    edit = call("edit_file", path="a.json", old_string="19.99", new_string="24.50")
    async with chat(edit, DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Run 1 changed")
        ui.press("ctrl+f")

        await ui.sees(r'1:15010 -….*"price": 19.99, 2', r'1:15010 \+….*"price": 24.50, 2')


async def test_a_diff_opens_while_its_turn_runs_and_a_prompt_waits_for_the_next(chat, root):
    replies = write("a.txt", "hello\n"), bash(WAIT), DONE, {"text": "Second answer."}
    async with chat(*replies, sandbox="all") as ui:
        await ui.enter("Go.")
        await ui.sees("○ bash")
        await ui.enter("And then.")
        # Sending a prompt closes the pager.
        await ui.sees("1 queued")
        ui.press("ctrl+f")

        await ui.sees(r"1 \+hello", "1 queued: And then")
        ui.press("escape")
        (root.parent / "go").touch()
        await ui.sees(r"(?s)Done\..*> And then\..*Second answer")


async def test_a_call_that_is_open_shows_its_output_when_it_ends(chat, root):
    async with chat(bash(f"{WAIT}; echo $((6 * 7))"), DONE, sandbox="all") as ui:
        await ui.enter("Go.")
        await ui.sees("○ bash")
        ui.press("ctrl+o")
        await ui.sees("Output so far")
        (root.parent / "go").touch()
        await ui.sees("│ 42")


async def test_a_click_or_the_keys_open_an_earlier_call(chat):
    async with chat(write("a.txt", "first"), write("b.txt", "second"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("(?s)Stella.*> Go.*✓ write_file a.*✓ write_file b.*Done.*Run 1 changed")
        lines = ui.screen.split("\n")

        await ui.pilot.click(offset=(6, next(y for y, t in enumerate(lines) if "✓" in t)))
        await ui.sees("content: first")
        ui.press("escape")
        await ui.sees("Enter send")
        ui.press("tab")
        await ui.sees("↑↓ choose")
        ui.press("up", "down", "enter")
        await ui.sees("content: second")


@pytest.mark.parametrize(("key", "runs"), [("y", True), ("n", False)])
async def test_yes_and_no_each_answer_for_one_command(chat, root, key, runs):
    async with chat(bash("touch one"), bash("touch two"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees(r"outside the sandbox.*\n│ touch one")
        assert not (root / "one").exists()

        ui.press(key)

        await ui.sees(r"outside the sandbox.*\n│ touch two")
        assert (root / "one").exists() == runs
    assert not (root / "two").exists()


async def test_always_holds_in_later_chats_but_not_for_another_program(chat, root):
    async with chat(bash("touch one"), bash("touch two"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Always allow `touch` in this workspace")
        ui.press("a")
        await ui.sees("Done")

    async with chat(bash("touch three"), bash("touch four && rm one"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Always allow `rm` in")

    assert {path.name for path in root.glob("[!.]*")} == {"one", "two", "three"}


async def test_a_long_command_can_be_read_to_its_end_and_says_that_it_goes_on(chat):
    command = "echo $(true)" + "\n" * 40 + "echo " + "x" * 100 + " the-end\x1b[2K"
    async with chat(bash(command), DONE, size=(80, 24)) as ui:
        await ui.enter("Go.")
        await ui.sees(r"rows 1-\d+ of 42", "Yes, once", " n  No")
        assert "Always" not in ui.screen

        ui.press("a", "end")

        await ui.sees(r"the-end\\x1b\[2K", "Yes, once")


async def test_typing_does_not_answer_a_question_that_arrives_meanwhile(chat, root, monkeypatch):
    monkeypatch.setattr("stella.frontends.tui.footer._PAUSE_S", 600)
    async with chat(bash("touch one"), DONE) as ui:
        ui.press("G", "enter", "s")
        await ui.sees("waits for a pause")

        ui.press("a", "y")
        await ui.sees("│ say")
        ui.press("backspace", "backspace", "backspace")

        await ui.sees("Yes, once")
    assert not (root / "one").exists()


@pytest.mark.parametrize("typed", ["also", "why", "yy"])
async def test_a_word_that_is_typed_at_a_question_does_not_answer_it(chat, root, typed):
    async with chat(bash("touch one"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Yes, once")

        ui.press(*typed)
        await asyncio.sleep(1.2)

        assert "Yes, once" in ui.screen
        ui.press("n")
        await ui.sees("Done")
    assert not (root / "one").exists()


async def test_a_question_keeps_its_choices_in_view_and_hides_no_character(chat):
    many = "; ".join(f"./program_{n} operand" for n in range(60))
    async with chat(bash(many), bash("ls a\u200b\r\npwd"), DONE, size=(80, 24)) as ui:
        await ui.enter("Go.")
        await ui.sees(r"rows 1-\d+ of", "Yes, once", " n  No")
        assert "Always" not in ui.screen
        ui.press("n")
        await ui.sees(r"│ ls a\\u200b\\r +│\n│ pwd")


async def test_escape_interrupts_a_reply_and_the_chat_goes_on(chat, server, served):
    server.play(Says("Let me think", breaks="hang"), Says("Fine now."))
    async with chat(**served) as ui:
        await ui.enter("Go.")
        await ui.sees("Let me think")
        await ui.enter("Again.")
        await ui.sees("1 queued")

        ui.press("escape")

        await ui.sees("Interrupted", r"│ Again\.")
        ui.press("enter")
        await ui.sees("Fine now", "cost unknown")


async def test_escape_ends_a_running_tool_and_keeps_what_it_changed(chat, root):
    async with chat(bash("echo $$ > new; mv new pid; sleep 600"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Yes, once")
        ui.press("y")
        await ui.until((root / "pid").exists)

        ui.press("escape")

        await ui.sees("Interrupted", "✗ bash", r"\$ pid +C \+1 -0")
        assert not psutil.pid_exists(int((root / "pid").read_text()))


async def test_escape_at_a_question_runs_nothing(chat, root):
    async with chat(bash("touch one"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Yes, once")
        ui.press("escape")
        await ui.sees("Interrupted", "Enter send")
    assert not (root / "one").exists()


async def test_text_from_a_failed_attempt_is_taken_back(chat, server, served):
    server.play(Says("Half of it", breaks="close"), Says("All of it."))
    async with chat(**served) as ui:
        await ui.enter("Go.")
        await ui.sees("trying again", "All of it")
        assert "Half" not in ui.screen


async def test_a_denial_shows_under_its_call(chat, server):
    reach = bash(f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port}")
    async with chat(reach, DONE, sandbox="all", sandbox_backend="seccomp") as ui:
        await ui.enter("Go.")
        await ui.sees(r"(?s)✗ bash.*! denied: \w+ to .*Done")


async def test_escapes_and_markup_show_as_text_everywhere(chat):
    odd = "[b]x\x1b[31m"
    shown = r"\[b\]x\\x1b\[31m"
    replies = (
        call("write_file", path=odd, content=odd, reason=odd),
        bash(r"printf 'out [/red]\033]0;t\007\016'"),
        {"text": f"said {odd} <div>&#x202e;</div>"},
    )
    async with chat(*replies, sandbox="all") as ui:
        await ui.enter("Go.")
        await ui.sees(f"write_file {shown}", rf"{shown} C \+1", r"out \[/red\]\\x0e")
        await ui.sees(f"said {shown} <div>&#x202e;</div>")
        ui.press("ctrl+f")
        await ui.sees(f"─ {shown} ─", rf"-0 +{shown}", rf"1 \+{shown}")


async def test_the_prompt_takes_several_lines_and_pastes_and_recalls_them(chat, server, served):
    server.play(Says("One."), Says("Two."))
    long = "line\n" * 500 + "last"
    async with chat(**served) as ui:
        ui.press("a", "ctrl+j", "b", "\\", "enter")
        ui.app.post_message(events.Paste("c\r\nd"))
        ui.press("enter")
        await ui.sees("One")
        ui.app.post_message(events.Paste(long))
        await ui.sees(r"\[paste 1: 2,504 characters\]")
        ui.press("enter")
        await ui.sees("Two")
    sent = [request.body["messages"][-1]["content"] for request in server.requests]
    assert sent == ["a\nb\nc\nd", long]

    async with chat(**served) as ui:
        ui.press("z", "ctrl+u", "x", "up", "up")
        await ui.until(lambda: ui.app.view.prompt.text == "a\nb\nc\nd")
        ui.press("down", "down")
        await ui.until(lambda: ui.app.view.prompt.text == "x")


async def test_continue_shows_the_conversation_and_the_model_gets_it(chat, server, served):
    async with chat(write("a.txt", "hi"), {"text": "Wrote it."}) as ui:
        await ui.enter("Write a file.")
        await ui.sees("Run 1 changed")
    server.play(Says("Yes."))

    async with chat(resume=True, **served) as ui:
        await ui.sees("> Write a file", "✓ write_file a.txt", "Wrote it")
        await ui.enter("Remember?")
        await ui.sees(r"Yes\.")

    assert "Wrote it." in str(server.requests[0].body)


async def test_the_transcript_follows_the_end_until_it_is_scrolled_back(chat, root):
    numbers = {"text": "\n\n".join(f"para {n}." for n in range(60)), **bash(WAIT)}
    async with chat(numbers, write("a.txt", ""), DONE, sandbox="all") as ui:
        await ui.enter("Go.")
        await ui.sees("para 43", "para 59", "○ bash")
        await ui.until(lambda: ui.app.view.transcript.max_scroll_y > 80)
        ui.press("pageup")
        await ui.sees("para 30")

        (root.parent / "go").touch()
        await ui.sees("a.txt C", "Enter send")

        assert "para 30" in ui.screen
        ui.press("pagedown", "pagedown")
        await ui.sees("Done")


async def test_no_frame_of_a_question_cuts_off_the_ends_of_its_rows(chat, monkeypatch):
    cut = []
    row_at = _DialogBody.row_at

    def watched(body, index):
        strip = row_at(body, index)
        cut.append(strip.cell_length > body.content_width)
        return strip

    monkeypatch.setattr(_DialogBody, "row_at", watched)
    async with chat(bash("echo " + "x" * 200), bash("echo " + "z" * 200), DONE) as ui:
        await ui.enter("Go.")
        for letter in "xz":
            await ui.sees(f"│ {letter}{{50}}", "Yes, once")
            ui.press("n")
        await ui.sees("Done")
    assert cut
    assert not any(cut)


@only_if(NATIVE)
async def test_a_refused_lookup_is_shown_by_its_name(chat):
    async with chat(bash(": > /dev/tcp/updates.test/443"), DONE, sandbox="all") as ui:
        await ui.enter("Check for updates")

        await ui.sees("denied: a lookup of updates.test by bash")


async def test_a_command_shows_its_output_as_it_runs_without_escape_codes(chat):
    script = rf"seq 101 120; printf '\033[32m%s%%\r\033[0m' 10 $((7 * 7)); {WAIT}"
    async with chat(bash(script), DONE, size=(80, 24), sandbox="all") as ui:
        await ui.enter("Go")
        await ui.sees("13 earlier lines", "│ 120", "│ 49%")
        ui.press("escape")
        await ui.sees("Interrupted", "│ 49%", "stopped before it finished")


async def test_a_cache_folder_is_counted_apart_from_the_work(chat):
    script = "echo 1 > a; mkdir .pytest_cache; seq 99 > .pytest_cache/ids"
    async with chat(bash(script), DONE, sandbox="all") as ui:
        await ui.enter("Go")
        await ui.sees(r"✓ bash .* \+1 -0", r"changed 1 file \+1 -0, and 1 file in cache folders")
