"""`--state-dir`: the store outside the checkout."""

import os
import re
import shlex
import subprocess

import pytest
from confinements import AVAILABLE, Machine
from toolkit import COUNT, NOTES, call, propose, turn, write_tool
from trees import git, populate, snapshot


def holding(guarantee):
    return [name for name in AVAILABLE if guarantee in Machine(name).promised]


@pytest.fixture
def state(root):
    return root.parent / "the state"


def test_git_clean_works_and_the_hints_own_command_takes_it_back(cli, root, state):
    git(root, "init", "-q")
    populate(root, {"notes/draft.txt": "keep me\n"})
    before = snapshot(root)

    cleaned = cli("exec", "--state-dir", state, "--", "git", "clean", "-ffdx")
    assert (cleaned.returncode, os.listdir(root)) == (0, [".git"])
    undone = cli("undo", "--yes", "--state-dir", state)
    assert snapshot(root) == before
    [hint] = re.findall(r"`stella (.*?)` redoes", undone.stdout)

    assert cli(*shlex.split(hint), "--yes").returncode == 0
    assert os.listdir(root) == [".git"]


def test_every_command_uses_the_variable_and_leaves_nothing_here(cli, root, state, monkeypatch):
    monkeypatch.setenv("STELLA_STATE_DIR", str(state))
    call(root, "write_file", {"path": "a", "content": "a\n"})

    assert [run["run_id"] for run in cli.json("runs")["runs"]] == [1]
    assert "+a" in cli.json("files", "--diff")["patch"]
    assert cli.json("gc")["bytes_before"] > 0
    assert cli.json("doctor")["store"]["path"] == str(*state.glob("*/store.db"))
    assert os.listdir(root) == ["a"]


def test_two_workspaces_of_one_name_share_a_folder_but_not_a_history(cli, root, state):
    other = root.parent / "other" / root.name
    populate(other, {"a": "theirs"})
    call(root, "write_file", {"path": "a", "content": "theirs"}, state_dir=state)

    done = cli("--state-dir", state, "undo", "--yes", cwd=other)

    assert (done.returncode, (other / "a").exists()) == (1, True)
    assert "no run is left to undo" in done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [("state", "in the workspace"), ("link/x", "in the workspace"), ("../file", "not a folder")],
)
def test_a_place_that_cannot_hold_it_is_refused(cli, root, name, words):
    (root / "link").symlink_to("..")
    (root.parent / "file").touch()

    done = cli("--state-dir", name, "runs")

    assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("backend", "writable"),
    [
        *((name, None) for name in holding("writes")),
        *((name, folder) for name in holding("control-files") for folder in ("..", ".")),
    ],
)
def test_a_command_cannot_alter_it_or_move_it_away(cli, root, backend, writable):
    state = root.parent / "outer/state"
    state.mkdir(parents=True)
    attack = ["sh", "-c", 'for x in "$0"/*; do echo >> $x/store.db; mv $x $x.moved; done', state]
    flags = ["--sandbox-backend", backend, *(["--writable", state / writable] if writable else [])]

    cli("exec", "--state-dir", state, *flags, "--", *attack)

    [store] = state.glob("*/store.db")
    assert store.stat().st_size % 512 == 0
    assert [run["run_id"] for run in cli.json("--state-dir", state, "runs")["runs"]] == [1]
    subprocess.run(attack, check=True)
    assert not store.exists()


def test_the_foundry_builds_there_and_the_projects_own_tools_still_work(cli, root, state):
    populate(root, {name: f"z\nline {name}\n" for name in "abc"})

    built = turn(root, ["sort a | head -1", "sort b | head -1"] * 3, state_dir=state)

    assert "built and enabled sort" in built
    assert call(root, "sort", {"path": "c"}, state_dir=state).output == "line c\n"
    assert sorted(os.listdir(root)) == ["a", "b", "c"]
    write_tool(root / ".stella/tools", "by_hand", "#!/bin/sh\necho by hand\n")
    propose(root, "count", COUNT)
    assert "--state-dir" in cli("--state-dir", state, "tools", "--adopt", "count").stdout
    cli("--state-dir", state, "tools", "--enable", "count", "--yes")
    assert call(root, "count", NOTES, state_dir=state).output == "3\n"
    assert call(root, "by_hand", NOTES, state_dir=state).output == "by hand\n"
    assert os.listdir(root / ".stella") == ["tools"]
