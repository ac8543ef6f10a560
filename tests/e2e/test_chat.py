"""The installed command, in a real terminal."""

import os
import re
import shlex
import shutil
import signal
import sys
import time

import psutil
import pytest
from terminal import Terminal

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
# Stands for a bug in the view.
BROKEN = """\
import sys
from stella.cli import main
from stella.frontends.tui.screen import ChatScreen
ChatScreen.action_toggle_panel = lambda self: 1 / 0
sys.exit(main())
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def mid_turn(root, script, cli):
    """A chat that has read and edited a file, and whose next tool does not end."""
    (root / "app.py").write_text("old\n")
    model = script(
        ("read_file", {"path": "app.py"}),
        ("edit_file", {"path": "app.py", "old_string": "old", "new_string": "new"}),
        ("bash", {"command": "echo $$ > new; mv new pid; exec sleep 600"}),
    )

    def start(*program):
        command = shlex.join([*map(str, program or [cli.path]), "--model", model])
        report = 'echo "exit $? $([ "$before" = "$(stty -g)" ] && echo restored)"; read _'
        return Terminal(root, f"before=$(stty -g); {command}; {report}")

    return start


def run_into_the_tool(terminal, root):
    terminal.wait_for("Enter send")
    terminal.enter("Go.")
    terminal.wait_for("Yes, once")
    terminal.press("y")
    until((root / "pid").exists)
    tool = psutil.Process(int((root / "pid").read_text()))
    (stella,) = psutil.Process(int(terminal.tmux("display", "-p", "#{pane_pid}"))).children()
    return stella, tool


def assert_saved(cli):
    ledger = cli.json("files")
    assert ledger["files_touched"][0]["crud_events"] == ["R", "U"]
    # A run whose process was killed would not have its last command's changes.
    assert [record["path"] for record in ledger["shell_changes"]] == ["pid"]


@needs_tmux
@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("quit", r"(?s)RU +app.py +\+1 -1.*exit 0 restored"),
        ("sigterm", r"interrupted by SIGTERM\nexit 143 restored"),
        ("bug", r"(?s)stella: internal error: ZeroDivisionError.*exit 1 restored"),
    ],
)
def test_the_panel_is_live_and_every_ending_cleans_up(mid_turn, root, cli, ending, said):
    with mid_turn(*[sys.executable, "-c", BROKEN] * (ending == "bug")) as terminal:
        stella, tool = run_into_the_tool(terminal, root)
        terminal.wait_for(r"(?s)app.py RU \+1 -1.*Working")

        if ending == "sigterm":
            stella.send_signal(signal.SIGTERM)
        elif ending == "quit":
            terminal.enter("/quit")
        else:
            terminal.press("C-t")

        terminal.wait_for(said)
        modes = terminal.tmux("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}")
        assert modes.split() == ["0", "0", "1"]
        assert has_ended(tool)
    assert_saved(cli)


@needs_tmux
@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", 'trap "" HUP; exec "$@"', "sh")])
def test_closing_the_terminal_ends_the_tools_and_saves_the_ledger(mid_turn, root, cli, wrapper):
    with mid_turn(*wrapper, cli.path) as terminal:
        stella, tool = run_into_the_tool(terminal, root)

    until(lambda: has_ended(stella))

    assert has_ended(tool)
    assert_saved(cli)


@needs_tmux
def test_no_color_leaves_the_terminals_own_two_colours(root, cli):
    with Terminal(root, f"NO_COLOR=1 {shlex.quote(str(cli.path))} chat") as terminal:
        terminal.wait_for("(?s)no model yet.*Enter send")
        codes = re.findall(r"\x1b\[([\d;]+)m", terminal.screen("-e"))

    used = {int(code) for each in codes for code in each.split(";")}
    assert 1 in used
    assert used <= {0, 1, 2, 7, 39, 49}


@needs_tmux
def test_continue_with_no_conversation_is_refused_before_the_screen_is_up(root, cli):
    command = f"{shlex.quote(str(cli.path))} chat --continue; echo exit $?; sleep 600"
    with Terminal(root, command) as terminal:
        terminal.wait_for("no conversation yet.*\nexit 2")
    assert os.listdir(root) == []


def test_with_no_terminal_stella_prints_its_help_and_chat_says_what_to_use(cli):
    bare, chat = cli(), cli("chat")

    assert (bare.returncode, bare.stdout) == (0, cli("--help").stdout)
    assert chat.returncode == 2
    assert "stella run" in chat.stderr
