"""The end of a turn: detect, author, validate, adopt and enable, under each setting."""

import json
import socket
import subprocess
import sys

import pytest
from toolkit import call, disable, foundry_context, notices, rows, turn, write_tool

import stella
from stella.config.loading import load_settings
from stella.core.errors import UsageError
from stella.foundry.lifecycle import draft
from stella.foundry.reports import gap_report


@pytest.fixture(autouse=True)
def files(root):
    for name in ("a", "b", "c", "my a", "my b", "my c"):
        (root / name).write_text(f"z {name}\ny {name}\nx {name}\n")


def repeated(template, values=("a", "b"), times=3):
    return [template.format(value) for value in values] * times


def configure(root, text):
    (root / "stella.toml").write_text(f"[foundry]\n{text}\n")


def gaps(root):
    path = root / ".stella/private/tool_gaps.jsonl"
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


def names(root, folder=""):
    return sorted(path.stem for path in (root / ".stella/tools" / folder).glob("*.toml"))


@pytest.mark.parametrize(
    ("commands", "name", "given", "output"),
    [
        (repeated("sort {} | head -1"), "sort", {"path": "c"}, "x c\n"),
        (repeated("tail -n 1 'my {}'"), "tail", {"path": "my c"}, "x my c\n"),
        (
            repeated("sed -n '{}p' c", ("1,2", "2,3")),
            "sed",
            {"start_line": 3, "end_line": 3},
            "x c\n",
        ),
    ],
)
def test_a_reused_shape_is_a_tool_from_the_next_turn(session, commands, name, given, output):
    for command in commands:
        session.call("bash", {"command": command})
    assert not session.call(name, given).ok

    assert f"built and enabled {name}" in notices(session.end_turn())

    assert session.call(name, given).output == output


@pytest.mark.parametrize(
    ("setting", "commands", "missed"),
    [
        ("", repeated("sort {}")[:5], "min_reuse_ratio: 2.5 of 3"),
        ("", repeated("sort {}", "a"), "min_distinct_arguments: 1 of 2"),
        ("", repeated("sort {}", "xy"), "require_success: no call succeeded"),
        ("min_occurrences = 7", repeated("sort {}"), "min_occurrences: 6 of 7"),
        ("min_reuse_ratio = 1", repeated("sort {}", "abc", 1), None),
        ("min_distinct_arguments = 1", repeated("sort {}", "a"), None),
        ("require_success = false", repeated("sort {}", "xy"), None),
    ],
)
def test_a_shape_is_a_gap_only_past_every_threshold(root, setting, commands, missed):
    configure(root, f'autonomy = "off"\n{setting}')
    turn(root, commands)

    with foundry_context(root) as foundry:
        waiting, near = gap_report(foundry, print)

    assert [each.missed for each in near] == ([[missed]] if missed else [])
    assert len(waiting) == len(gaps(root)) == (0 if missed else 1)
    assert names(root) == names(root, "proposed") == []


def test_a_gap_is_written_once_with_few_examples(root):
    configure(root, 'autonomy = "off"\nmax_examples = 1')
    assert "1 gap waits" in turn(root, repeated("sort {}"))
    assert turn(root, repeated("sort {}")) == ""

    [gap] = gaps(root)
    assert (gap["signature"], gap["occurrences"]) == ("sort <path>", 6)
    assert gap["examples"] == ["sort b"]
    assert gap["parameters"] == [{"name": "path", "type": "string", "examples": ["b"]}]


def test_detection_can_be_turned_off(root):
    configure(root, "min_occurrences = 1")

    assert turn(root, repeated("sort {}")) == ""
    assert gaps(root) == []


@pytest.mark.parametrize(("sessions", "found"), [(1, 0), (2, 0), (3, 1)])
def test_detection_looks_at_recent_sessions_that_used_bash(root, sessions, found):
    configure(root, f'autonomy = "off"\nhistory_sessions = {sessions}')
    for _ in range(3):
        call(root, "read_file", {"path": "a"})
        turn(root, repeated("sort {}", times=1))

    assert len(gaps(root)) == found


def test_two_gaps_go_through_a_turn_the_most_used_first(root):
    commands = repeated("sort {}") + repeated("wc -l {}", times=4) + repeated("cat {}", times=5)

    assert "1 gap waits for `stella tools --draft`" in turn(root, commands)
    assert names(root) == ["cat", "wc"]

    with foundry_context(root) as foundry:
        _, _, witness = draft(foundry, gaps(root)[2]["id"])
    assert (witness.result, names(root, "proposed")) == ("passed", ["sort"])


def test_draft_only_validates_and_stops(root, monkeypatch):
    monkeypatch.setenv("STELLA_FOUNDRY_AUTONOMY", "draft-only")

    assert "staged sort" in turn(root, repeated("sort {}"))
    assert (names(root), names(root, "proposed")) == ([], ["sort"])
    assert ("passed",) in rows(root, "SELECT result FROM witnesses")


def test_without_isolation_auto_drops_to_draft_only_and_runs_no_witness(root):
    assert "drops to draft-only" in turn(root, repeated("sort {}"), sandbox_backend="none")
    assert (names(root), names(root, "proposed")) == ([], ["sort"])
    assert rows(root, "SELECT result FROM witnesses") == [("not run",)]


def test_a_shape_that_deletes_is_staged_for_a_person(root):
    assert "`rm` deletes" in turn(root, repeated("cat {0} && rm -f {0}.bak"))
    assert (names(root), names(root, "proposed")) == ([], ["cat"])
    assert rows(root, "SELECT result FROM witnesses") == [("not run",)]


def test_a_failed_witness_is_not_tried_again(root):
    assert "printed nothing" in turn(root, repeated("touch {}"))
    assert turn(root, repeated("touch {}")) == ""
    assert names(root, "proposed") == ["touch"]


def test_an_automatic_witness_has_no_network_and_leaves_no_trace_in_the_run(root):
    configure(root, 'network_allowlist = ["bash_dial"]')
    with socket.create_server(("127.0.0.1", 0)) as server, stella.Session(root) as session:
        port = server.getsockname()[1]
        (root / "dial.sh").write_text(f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo reached")
        for command in repeated("bash dial.sh ./{}"):
            assert session.call("bash", {"command": command}).ok
        summary = session.end_turn()

    assert "bash_dial (`bash dial.sh <path>`) staged, as its witness failed" in notices(summary)
    assert (summary.status, summary.sandbox.denials, summary.shell_changes) == ("completed", (), ())


def test_a_new_tool_takes_no_name_that_is_in_use(root):
    write_tool(root / ".stella/tools", "sort", "#!/bin/sh\necho mine\n")

    assert "built and enabled sort_2" in turn(root, repeated("sort {}"))


def test_a_torn_line_in_the_gap_file_is_named_and_skipped(root):
    turn(root, repeated("sort {}"))
    path = root / ".stella/private/tool_gaps.jsonl"
    path.write_text(path.read_text() + '{"id": "ab')

    events = turn(root, repeated("wc -l {}"))

    assert "tool_gaps.jsonl: line 2 is torn" in events
    assert json.loads(path.read_text().splitlines()[2])["signature"] == "wc -l <path>"
    assert names(root) == ["sort", "wc"]


def test_a_failure_in_the_foundry_does_not_fail_the_turn(root, session):
    (root / ".stella/tools").mkdir(parents=True)
    (root / ".stella/tools/proposed").write_text("not a folder")
    for command in repeated("sort {}"):
        session.call("bash", {"command": command})

    summary = session.end_turn()

    assert summary.status == "completed"
    assert "could not build `sort <path>`" in notices(summary)


def test_an_aborted_turn_still_builds_its_tools(root, script):
    calls = [("bash", {"command": each}) for each in ["sort a", "sort  b", "sort 'a'"]]
    calls += [("bash", {"command": each}) for each in ["sort b", "sort  a", "sort 'b'", "true"]]
    with stella.Session(root, script(*calls), max_steps=6) as session:
        assert session.run("sort", pipeline=False).status == "aborted"

    assert names(root) == ["sort"]


def test_a_tripped_tool_comes_back_only_as_a_different_draft_from_later_calls(root):
    configure(root, "breaker_consecutive_failures = 1")
    turn(root, repeated("sort {}"))
    call(root, "sort", {"path": "missing"})

    assert turn(root, ["sort a", "sort b"]) == ""
    assert "came out the same" in turn(root, repeated("sort {}"))
    assert "built and enabled sort" in turn(root, repeated("sort {}", "bc"))
    assert call(root, "sort", {"path": "a"}).ok

    call(root, "sort", {"path": "missing"})
    disable(root, "sort")
    assert turn(root, repeated("sort {}", "ca")) == ""
    assert rows(root, "SELECT version, switch FROM tool_states") == [(2, "disabled")]


def test_the_last_scope_with_a_foundry_block_supplies_all_of_it(root, user_scope):
    (user_scope / "stella.toml").write_text('[foundry]\nautonomy = "off"\nbreaker_window = 4\n')
    assert load_settings(root, {}, print).foundry.autonomy == "off"

    configure(root, "breaker_window = 5")
    trusted = load_settings(root, {"trust_project": True}, print).foundry
    untrusted = load_settings(root, {}, print).foundry

    assert (trusted.autonomy, trusted.breaker_window) == ("auto", 5)
    assert (untrusted.autonomy, untrusted.breaker_window) == ("off", 5)


def test_an_untrusted_allowlist_is_ignored_with_a_notice_under_sandbox_all(root):
    configure(root, 'network_allowlist = ["fetch"]')
    events = []

    assert (
        load_settings(root, {"fail_on_denial": True}, events.append).foundry.network_allowlist == ()
    )
    assert "ignored [foundry] network_allowlist" in events[0].message


@pytest.mark.parametrize(
    "line",
    ["breaker_failure_rate = 0", "max_examples = 0", 'network_allowlist = ["A b"]', "autonomy = 1"],
)
def test_a_bad_foundry_setting_is_refused_by_its_key(root, line):
    configure(root, line)

    with pytest.raises(UsageError, match=line.split()[0]):
        load_settings(root, {}, print)


def test_a_new_tool_is_no_change_of_a_later_command_but_its_own_writes_are(root, session):
    for command in repeated("sort {} | tee sorted"):
        session.call("bash", {"command": command})
    session.end_turn()

    assert session.call("sort", {"path": "c"}).ok
    summary = session.end_turn()

    assert [each.path for each in summary.shell_changes] == ["sorted"]
    assert summary.violations == ()


def test_detection_and_building_are_imported_only_when_they_have_work(root):
    program = """
import sys, stella
with stella.Session(sys.argv[1]) as session:
    for name, arguments in (("search", {"pattern": "x"}), ("bash", {"command": "ls ."})):
        session.call(name, arguments)
        session.end_turn()
        print([f"stella.foundry.{each}" in sys.modules for each in ("detect", "build")])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, root], text=True)

    assert printed.splitlines() == ["[False, False]", "[True, False]"]
