"""A value that a built tool has fixed becomes a parameter once it varies."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from toolkit import adopt, call, disable, enable, rollback, rows, turn

REPLAY = Path(__file__).parents[2] / "benchmarks/replay_corpus.py"
ODD = "it's $(b) }"


@pytest.fixture(autouse=True)
def files(root):
    for name in ("a", "b", "c", ODD):
        (root / name).write_text(f"1 {name}\n2 {name}\n3 {name}\n")


def versions(root):
    return len(rows(root, "SELECT * FROM tool_versions"))


def test_each_value_that_comes_to_vary_is_a_parameter_and_old_calls_still_work(root):
    quoted = ODD.replace("$", r"\$")
    turn(root, [f'sed -n 1,{end}p "{quoted}"' for end in "12"] * 3)
    assert not call(root, "sed", {"end_line": 1, "path": "c"}).ok

    assert "widened sed (`sed -n 1,<end_line>p <path>`)" in turn(root, ["sed -n 1,2p b"])
    assert "widened sed" in turn(root, ["sed -n 2,3p b"])

    assert call(root, "sed", {"end_line": 1}).output == f"1 {ODD}\n"
    assert call(root, "sed", {"start_line": 3, "end_line": 3, "path": "c"}).output == "3 c\n"
    assert (turn(root, ["sed -n 1,1p a"]), versions(root)) == ("", 3)


def test_a_parameter_keeps_its_name_when_an_earlier_position_becomes_one(root):
    turn(root, ["head -qn1 a b", "head -qn1 a c"] * 3)

    turn(root, ["head -qn1 b c"])

    assert call(root, "head", {"path": "c"}).output == "1 a\n1 c\n"
    assert call(root, "head", {"path": "b", "path_2": "c"}).output == "1 c\n1 b\n"


def edit(root, suffix, old, new):
    path = root / f".stella/tools/head{suffix}"
    path.write_text(path.read_text().replace(old, new))


def adopt_edit(root, *change):
    edit(root, *change)
    adopt(root, "head")
    enable(root, "head")


def configure(root, line):
    (root / "stella.toml").write_text(f"[foundry]\n{line}\n")


@pytest.mark.parametrize(
    "choice",
    [
        lambda root: disable(root, "head"),
        lambda root: rollback(root, "head"),
        lambda root: edit(root, ".sh", "head -n", "head -q -n"),
        lambda root: adopt_edit(root, ".sh", "head -n", "head -q -n"),
        lambda root: adopt_edit(root, ".toml", "How many lines", "At most ten"),
        lambda root: configure(root, 'network_allowlist = ["head"]'),
        lambda root: configure(root, 'autonomy = "off"'),
    ],
    ids=["disabled", "rolled back", "edited", "script", "manifest", "allowlist", "off"],
)
def test_what_a_person_chose_is_not_widened(root, choice):
    turn(root, ["head -n 1 a", "head -n 2 a"] * 3)
    choice(root)
    before = versions(root)

    assert "foundry:" not in turn(root, ["head -n 1 b"])
    assert versions(root) == before


def test_a_failed_call_widens_nothing_and_draft_only_stages_once(root):
    turn(root, ["head -n 1 a", "head -n 2 a"] * 3)
    assert turn(root, ["head -n 1 missing"]) == ""

    configure(root, 'autonomy = "draft-only"')
    (root / "b").write_text("more than its input\n")

    assert "staged head" in turn(root, ["head -n 1 b"])
    assert turn(root, ["head -n 1 c"]) == ""
    assert (versions(root), call(root, "head", {"lines": 1}).output) == (1, "1 a\n")


def test_the_replay_counts_the_later_commands_that_a_tool_serves_and_runs_none(root):
    commands = [f"head -n {count} a | tee made" for count in "1212123"]
    commands += [f"head -n 1 {name} | tee made" for name in "bc"]
    records = (json.dumps({"session": "one", "command": each}) for each in commands)
    (root / "corpus.jsonl").write_text("\n".join(records))

    argv = [sys.executable, REPLAY, root, "--tools"]
    printed = subprocess.check_output(argv, cwd=root, text=True)

    assert "one: 2 of 3: head -n <lines> <path> | tee made" in printed
    assert not (root / "made").exists()
