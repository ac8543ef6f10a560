"""`stella hooks`, through the installed command and the lines that it puts in the settings."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hooked_agents import InstalledAgent
from trees import snapshot

from stella.core.errors import UsageError
from stella.frontends import daemon
from stella.frontends.hooks.agents import AGENTS
from stella.frontends.hooks.events import HookEvent
from stella.frontends.hooks.install import install, installed_hooks
from stella.frontends.hooks.options import HookOptions

CALL = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash"}


@pytest.fixture(autouse=True)
def no_daemon_is_left(root):
    yield
    daemon.stop(root)


def test_a_turn_starts_the_daemon_and_outlives_it(cli, project):
    assert cli.json("hooks", "install", "codex")["changed"]
    assert cli.json("hooks", "print", "codex") == json.loads(
        (project / ".codex/hooks.json").read_text()
    )
    agent, before = InstalledAgent("codex", project), snapshot(project)

    agent.prompt("Fix it")
    agent.write("a.txt", "one\n2\n")
    assert sys.platform != "linux" or daemon.status(project).served == 2
    with agent.calling(agent.shell_call("make")):
        (project / "b.txt").write_text("B\n")
        daemon.stop(project)
    with ThreadPoolExecutor() as pool:
        list(pool.map(agent.write, ("p", "q", "r"), "123"))
    assert "-bee\n+B\n" in cli("files", "--diff").stdout
    agent.send("stop")

    [run] = cli.json("runs")["runs"]
    assert (run["task"], run["status"], run["files"]) == ("Fix it", "completed", 5)
    assert cli("undo", "--yes").returncode == 0
    assert snapshot(project) == before


def test_doctor_shows_what_is_installed_for_the_user(cli, home):
    cli.json("hooks", "install", "gemini", "--user")

    [found] = cli.json("doctor")["hooks"]
    assert (found["scope"], found["file"]) == ("user", f"{home}/.gemini/settings.json")
    assert (found["command"], found["problem"]) == (f"{cli.path} hooks handle gemini", None)
    assert cli.json("hooks", "uninstall", "gemini", "--user")["changed"]


def test_hooks_in_both_places_get_a_warning_and_uninstall_names_those_that_are_left(cli, root):
    install(AGENTS["codex"], AGENTS["codex"].hooks_file(None), HookOptions(str(cli.path), {}))

    assert "recorded twice" in cli("hooks", "install", "codex").stderr
    assert [bool(each.problem) for each in installed_hooks(root)] == [False, True]
    assert "`stella hooks uninstall codex --user`" in cli("hooks", "uninstall", "codex").stderr
    assert [each.problem for each in installed_hooks(root)] == [None]


def test_install_does_not_take_the_home_folder_for_a_project(cli, home):
    done = cli("hooks", "install", "claude", "--workspace", str(home))

    assert (done.returncode, "add --user" in done.stderr) == (1, True)
    assert not (home / ".claude").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs the seccomp backend")
def test_install_recommends_the_users_settings_where_the_projects_are_unprotected(cli):
    done = cli("hooks", "install", "claude", "--sandbox", "all", "--sandbox-backend", "seccomp")

    assert "--user installs them out of its reach" in done.stderr


@pytest.mark.parametrize("flags", [{}, {"sandbox": "all"}])
@pytest.mark.parametrize("program", [None, "kill -9 $$", "exit 2"])
def test_a_missing_or_crashing_stella_blocks_only_a_call_and_only_if_confining(
    root, tmp_path, flags, program
):
    if program:
        (tmp_path / "stella").write_text(f"#!/bin/sh\n{program}\n")
        (tmp_path / "stella").chmod(0o755)
    gemini = AGENTS["gemini"]
    install(gemini, gemini.hooks_file(root), HookOptions(f"{tmp_path}/stella", flags))

    for event in gemini.events:
        done = InstalledAgent("gemini", root).run_hook(event, "{}")
        blocks = flags and event == "BeforeTool"
        assert done.returncode == (2 if blocks else 1)
        assert ("was blocked" if blocks else "was not recorded") in done.stderr


def test_a_failure_says_what_went_unrecorded_or_else_blocks(cli, root):
    (root / "stella.toml").write_text("[broken")
    event = json.dumps({**CALL, "tool_name": "Write", "tool_input": {"file_path": "a"}})

    warned = cli("hooks", "handle", "claude", input=event)
    blocked = cli("hooks", "handle", "claude", "--sandbox", "all", input=event)
    malformed = cli("hooks", "handle", "claude", "--sandbox", "all", input="{")

    assert (warned.returncode, blocked.returncode, malformed.returncode) == (0, 2, 2)
    assert "`Write a` was not recorded" in json.loads(warned.stdout)["systemMessage"]
    assert "`Write a` was blocked" in blocked.stderr


@pytest.mark.parametrize(
    "event",
    [
        "",
        "[]",
        pytest.param("[" * 100_000, id="deep"),
        {},
        {**CALL, "tool_input": "ls"},
        {**CALL, "tool_input": {}, "session_id": 7},
        {**CALL, "tool_input": {}, "tool_name": None},
        {**CALL, "tool_input": {}, "cwd": "a\0b"},
    ],
)
def test_a_malformed_event_names_its_fault(event):
    with pytest.raises(UsageError, match="the event on stdin cannot be used, since it"):
        HookEvent.parse(AGENTS["claude"], event if isinstance(event, str) else json.dumps(event))


@pytest.mark.parametrize("keys", [{"hook_event_name": "Later"}, {"tool_name": "WebSearch"}])
def test_an_unknown_event_or_tool_is_let_through(keys):
    assert HookEvent.parse(AGENTS["claude"], json.dumps({**CALL, **keys})) is None
