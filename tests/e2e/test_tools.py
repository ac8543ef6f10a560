"""`stella tools`, and the foundry's whole story, through the installed command."""

import json
import os
import pty
import shutil
import subprocess

import pytest
from toolkit import COUNT, FIRST_LINE, NOTES, adopt, call, install, propose, rows, turn, write_tool

needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")

JQ_MANIFEST = """name = "jq"
description = "Print one field of a JSON file"

[input_schema]
type = "object"
required = ["field", "path"]
properties.field = { type = "string", examples = ["version"] }
properties.path = { type = "string", examples = ["package.json"] }

[foundry]
"""
JQ_SCRIPT = """#!/bin/sh
jq -r --arg field "$STELLA_INPUT_FIELD" '.[$field]' < "$STELLA_INPUT_PATH"
"""


def on_a_terminal(cli, root, answer, *arguments):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([cli.path, *arguments], cwd=root, **streams) as process:
        os.close(theirs)
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, answer)
        process.wait(60)
    os.close(ours)
    return process.returncode, shown.decode()


@needs_jq
def test_a_repeated_command_is_a_tool_in_the_next_run(root, cli, script):
    for name in "abc":
        (root / f"{name}.json").write_text(json.dumps({"version": f"1.{name}"}))
    calls = [("bash", {"command": f"jq -r .version {name}.json"}) for name in "aabbab"]

    first = cli.json("run", "--no-pipeline", "--model", script(*calls, "done"), "versions")
    listed = {each["name"]: each for each in cli.json("tools")["tools"]}
    model = script(("jq", {"path": "c.json"}), "done")
    second = cli.json("run", "--no-pipeline", "--model", model, "one more")

    assert first["shell_changes"] == []
    assert (listed["jq"]["source"], listed["jq"]["input_schema"]["required"]) == (
        "foundry",
        ["path"],
    )
    assert [e["output"] for e in second["events"] if e["type"] == "tool_result"] == ["1.c\n"]
    assert second["sandbox"]["unconfined_launches"] == 0


@needs_jq
@pytest.mark.parametrize("how", ["terminal", "--yes"])
def test_a_tool_proposed_by_hand_is_validated_adopted_and_enabled(root, cli, how):
    staged = root / ".stella/tools/proposed"
    staged.mkdir(parents=True)
    (staged / "jq.toml").write_text(JQ_MANIFEST)
    (staged / "jq.sh").write_text(JQ_SCRIPT)
    (root / "package.json").write_text('{"version": "4.5.6", "name": "demo"}')

    folder = [staged] if how == "--yes" else []
    assert "jq.toml: ok" in cli("tools", "--validate", *folder).stdout
    assert "Adopted jq as version 1" in cli("tools", "--adopt", "jq").stdout
    if how == "terminal":
        assert on_a_terminal(cli, root, b"n\n", "tools", "--enable", "jq")[0] == 1
        code, shown = on_a_terminal(cli, root, b"y\n", "tools", "--enable", "jq")
    else:
        assert "pass --yes" in cli("tools", "--enable", "jq", input="y\n").stderr
        done = cli("tools", "--enable", "jq", "--yes")
        code, shown = done.returncode, done.stdout

    assert code == 0
    assert all(part in shown for part in ("jq -r --arg field", "4.5.6", "does not prove"))
    assert rows(root, "SELECT * FROM runs") == []
    assert (staged.parent / "jq.toml").read_text() == JQ_MANIFEST
    assert call(root, "jq", {"field": "name", "path": "package.json"}).output == "demo\n"


def test_the_listing_shows_each_source_and_what_is_held_back_and_makes_no_store(
    root, cli, user_scope
):
    write_tool(root / ".stella/tools", "ours", COUNT)
    write_tool(user_scope / "tools", "mine", COUNT)
    (root / ".stella/tools/bad.toml").write_text('name = "\\u001b[31m"')

    listing, text = cli.json("tools"), cli("tools").stdout
    checked = cli.json("tools", "--validate", exit_code=1)

    sources = {each["name"]: (each["source"], each["read_only"]) for each in listing["tools"]}
    assert (sources["read_file"], sources["bash"]) == (("builtin", True), ("builtin", False))
    assert (sources["ours"][0], sources["mine"][0]) == ("project", "user")
    assert [each["name"] for each in listing["held_back"]] == ["bad"]
    assert all(part in text for part in ("bad.toml: name must be", "stella mcp list"))
    assert "\x1b" not in text
    assert [bool(each["errors"]) for each in checked["files"]] == [True, False, False]
    assert cli.json("tools", "--status")["gaps_waiting"] == 0
    assert os.listdir(root / ".stella") == ["tools"]


def test_two_processes_that_adopt_at_once_leave_one_sound_history(root, cli):
    staged = propose(root)
    arguments = [cli.path, "tools", "--adopt", "count"]

    both = [subprocess.Popen(arguments, cwd=root, stdout=subprocess.DEVNULL) for _ in range(2)]

    assert [each.wait(60) for each in both] == [0, 0]
    assert rows(root, "SELECT version, script FROM tool_versions") == [(1, COUNT.encode())]
    assert (staged.parent / "count.sh").read_text() == COUNT
    assert not any(staged.iterdir())


def test_the_breaker_counts_across_processes_and_a_rollback_resets_it(root, cli):
    install(root)
    install(root, script=FIRST_LINE)
    assert cli.json("tools", "--foundry")["tools"][0]["uses"] == 0
    call(root, "count", {"path": "gone"})
    cli("call", "count", '{"path": "gone"}')
    call(root, "count", {"path": "gone"})

    [tool] = cli.json("tools", "--status")["tools"]
    assert (tool["enabled"], len(tool["versions"]), len(tool["launches"])) == (False, 2, 3)
    assert "3 failures in a row" in tool["reason"]

    assert "Restored version 1" in cli("tools", "--rollback", "count", "--to", "1").stdout
    assert call(root, "count", NOTES).output == "3\n"
    assert "rollback to version 1" in cli("tools", "--status").stdout


def test_a_near_miss_has_an_id_that_draft_takes(root, cli):
    (root / "a").write_text("1\n")
    turn(root, ["wc -l a", "wc -l ./a"])

    [near] = cli.json("tools", "--status")["near_misses"]

    assert "Staged wc" in cli("tools", "--draft", near["id"]).stdout
    assert os.listdir(root / ".stella/tools") == ["proposed"]
    (root / ".stella/tools/proposed/wc.sh").write_text(COUNT)
    assert "somebody's edits" in cli("tools", "--draft", near["id"]).stderr
    assert adopt(root, "wc").state


def test_without_isolation_the_manual_path_says_what_is_not_enforced(root, cli):
    propose(root)

    for step in (["--adopt", "count"], ["--enable", "count", "--yes"]):
        done = cli("tools", "--sandbox-backend", "none", *step)
        assert (done.returncode, "Not enforced here: network" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [
        (["--adopt", "x", "--yes"], 2, "only with --enable"),
        (["--to", "1"], 2, "only with --rollback"),
        (["--status", "--foundry"], 2, "do not go together"),
        (["--adopt", "../x"], 1, "is not a tool's name"),
        (["--enable", "x.toml"], 1, "no folder and no suffix"),
        (["--rollback", "nothing"], 1, "not an adopted foundry tool"),
    ],
)
def test_a_wrong_request_says_why_and_leaves_nothing(root, cli, arguments, code, reason):
    assert reason in cli.json("tools", *arguments, exit_code=code)["reason"]
    assert os.listdir(root) == []
