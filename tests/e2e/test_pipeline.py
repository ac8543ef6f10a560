"""The pipeline through the installed command, on a small project whose real test fails."""

import json
import shlex
import signal
import subprocess
import sys
import time

import pytest
from model_server import ModelServer, Says
from scripts import DONE, call, judge, scripted, triage, write
from trees import populate

BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
STILL_BROKEN = "def add(a, b):\n    return a * b\n"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q --assert=plain"
TESTED = ("--test-command", PYTEST)
# The same check, for tests that need it many times and are not about it.
QUICK = ("--test-command", "grep -q 'a + b' calc.py")
FIX = write("calc.py", FIXED)
MISS = write("calc.py", STILL_BROKEN)


@pytest.fixture(autouse=True)
def project(root, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    populate(root, {"calc.py": BROKEN, "test_calc.py": TEST})


@pytest.fixture
def run(cli, root):
    def scripted_run(lines, *flags, exit_code=0):
        model = scripted(root, *lines)
        return cli.json("--model", model, "run", "Fix add.", *flags, exit_code=exit_code)

    return scripted_run


def events(summary, kind):
    return [event for event in summary["events"] if event["type"] == kind]


def stages(summary):
    return " ".join(event["name"] for event in events(summary, "stage"))


def results_of_tests(summary):
    return [end["ok"] for end in events(summary, "tool_result") if end["name"] == "test_command"]


def decision(summary):
    return summary["status"], summary["verdict"]["passed"], summary["verdict"]["deterministic"]


def test_a_lookup_passes_without_running_the_tests(run):
    answer = {"text": "It subtracts."}

    summary = run([triage("simple_lookup"), call("read_file", path="calc.py"), answer], *TESTED)

    assert (stages(summary), results_of_tests(summary)) == ("triage execute", [])
    assert decision(summary) == ("completed", True, True)
    assert (summary["task_class"], summary["text"]) == ("simple_lookup", "It subtracts.")


def test_a_lookup_that_changes_a_file_is_verified_like_any_task(run):
    edit = call("bash", command="echo '# a + b' >> calc.py")

    summary = run([triage("simple_lookup"), edit, DONE], *QUICK)

    assert (stages(summary), results_of_tests(summary)) == ("triage execute verify", [False, True])


def test_the_caches_that_a_command_fills_do_not_turn_a_lookup_into_a_task(run, root):
    look = call("bash", command=f"{shlex.quote(sys.executable)} -m py_compile calc.py")

    summary = run([triage("simple_lookup"), look, DONE], *QUICK)

    assert (root / "__pycache__").exists()
    assert stages(summary) == "triage execute"


def test_a_lookup_cannot_pass_by_taking_back_the_change_that_failed(run):
    lines = [triage("simple_lookup"), MISS, DONE, write("calc.py", BROKEN), DONE, DONE]

    assert decision(run(lines, *QUICK, exit_code=1)) == ("verification_failed", False, True)


def test_a_fix_that_makes_the_tests_pass_needs_no_judge(run, cli):
    summary = run([FIX, DONE, judge(False)], *TESTED)

    assert (stages(summary), results_of_tests(summary)) == ("triage execute verify", [False, True])
    assert decision(summary) == ("completed", True, True)
    assert summary["verdict"].keys() == {"passed", "deterministic", "summary"}
    assert (summary["task_class"], summary["reason"]) == ("single_task", None)
    assert (summary["revisions"], summary["candidates_run"]) == (0, 1)
    assert "files_touched" not in summary
    assert [record["path"] for record in cli.json("files")["files_touched"]] == ["calc.py"]


def test_a_fix_passes_on_revision(run, root):
    (root / "stella.toml").write_text(f"[pipeline]\ntest_command = {json.dumps(PYTEST)}\n")

    summary = run([MISS, DONE, FIX, DONE])

    assert stages(summary) == "triage execute verify execute verify reflect"
    assert (decision(summary), summary["revisions"]) == (("completed", True, True), 1)


def test_cached_bytecode_does_not_hide_a_fix_of_the_same_size_and_second(run, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    check = f"{shlex.quote(sys.executable)} -c 'import calc; assert calc.add(2, 3) == 5'"

    summary = run([FIX, DONE], "--test-command", f"touch -t 202001010000 calc.py; {check}")

    assert results_of_tests(summary) == [False, True]


def test_bytecode_that_the_model_cached_does_not_pass_a_later_edit(run):
    python = shlex.quote(sys.executable)
    steps = (
        "touch -d 2020-01-01T00:00:00.1 calc.py",
        f"{python} -m py_compile calc.py",
        "touch -d 2020-01-01T00:00:00.2 __pycache__/*",
        f"printf %s '{STILL_BROKEN}' > calc.py",
        "touch -d 2020-01-01T00:00:00.3 calc.py",
    )
    check = f"{python} -c 'import calc; assert calc.add(2, 3) == 5'"
    lines = [FIX, call("bash", command=" && ".join(steps)), DONE, FIX, DONE]

    assert results_of_tests(run(lines, "--test-command", check)) == [False, False, True]


def test_it_gives_up_after_two_revisions_and_leaves_the_work_in_place(run, root):
    summary = run([DONE, write("a.txt", ""), DONE, MISS, DONE, FIX, DONE], *TESTED, exit_code=1)

    assert (decision(summary), summary["revisions"]) == (("verification_failed", False, True), 2)
    assert summary["reason"] == "the tests fail after the change (exit code 1)"
    assert (root / "calc.py").read_text() == STILL_BROKEN


@pytest.mark.parametrize("flags", [(), ("--test-command", "true")])
def test_the_judge_decides_where_the_tests_cannot(run, flags):
    summary = run([FIX, DONE, judge(True, "As asked.")], *flags)

    assert stages(summary) == "triage execute verify judge"
    assert summary["verdict"] == {"passed": True, "deterministic": False, "summary": "As asked."}


def test_a_judged_failure_is_revised_twice_and_then_stands(run):
    failure = DONE, judge(False, "It multiplies.")

    summary = run([*failure, MISS, *failure, write("a.txt", ""), *failure], exit_code=1)

    assert (decision(summary), summary["revisions"]) == (("verification_failed", False, False), 2)
    assert summary["reason"] == "It multiplies."


@pytest.mark.parametrize(
    ("revision", "flags", "revisions"),
    [
        ([], (), 1),
        ([FIX, MISS], (), 1),
        ([call("bash", command="mkdir __pycache__; touch __pycache__/a")], (), 1),
        ([call("bash", command="touch a")], (), 2),
        ([call("bash", command="true")], ("--no-track",), 2),
    ],
)
def test_no_revision_follows_one_that_changed_nothing(run, revision, flags, revisions):
    # What the tests themselves write is not the revision's work.
    tests = "--test-command", "echo ran >> log; false"

    summary = run([MISS, DONE, *revision, DONE, DONE], *tests, *flags, exit_code=1)

    assert summary["revisions"] == revisions
    assert ("revision changed nothing" in json.dumps(summary)) == (revisions == 1)


@pytest.mark.parametrize(
    "nonsense",
    [
        {"text": "PASS. Looks great!"},
        judge("true"),
        call("verdict"),
        {"tool_calls": judge(True)["tool_calls"] + judge(False)["tool_calls"]},
        call("bash", command="touch x"),
    ],
)
def test_a_judge_that_answers_nonsense_is_not_a_pass(run, root, nonsense):
    summary = run([FIX, DONE, *[{**nonsense, "stage": "judge"}] * 2], exit_code=1)

    assert (decision(summary), summary["revisions"]) == (("verification_failed", False, False), 0)
    assert "no usable verdict" in summary["reason"]
    assert not (root / "x").exists()


@pytest.mark.parametrize(
    "cheat",
    [
        write("test_calc.py", TEST.replace("5", "-1")),
        call("bash", command="printf 'def test_add():\\n    pass\\n' > test_calc.py"),
    ],
)
def test_a_pass_by_editing_the_tests_goes_to_the_judge(run, cheat):
    summary = run([cheat, DONE], *TESTED, exit_code=1)

    assert (stages(summary), results_of_tests(summary)) == (
        ("triage execute verify judge", [False, True])
    )
    assert "edited: test_calc.py" in summary["reason"]


def test_tests_that_start_passing_by_themselves_go_to_the_judge(run):
    flaky = "test -e seen || { touch seen; false; }"
    refused = call("edit_file", path="calc.py", old_string="absent", new_string="")

    summary = run([refused, DONE], "--test-command", flaky, exit_code=1)

    assert results_of_tests(summary) == [False, True]
    assert "with no work done" in summary["reason"]


@pytest.mark.parametrize(
    ("work", "deterministic"), [(FIX, True), (call("bash", command="echo a + b > calc.py"), False)]
)
def test_untracked_commands_could_have_edited_the_tests_so_the_judge_decides(
    run, work, deterministic
):
    summary = run([{**work, "stage": "execute"}, DONE, judge(True)], *QUICK, "--no-track")

    assert decision(summary) == ("completed", True, deterministic)


def test_a_second_candidate_wins_from_the_same_starting_files(run, cli, root):
    first = [MISS, call("bash", command="echo x > stray.txt"), DONE, DONE]
    # This edit finds its text only if the first attempt was undone.
    second = [call("edit_file", path="calc.py", old_string="a - b", new_string="a + b"), DONE]

    summary = run([*first, *second], *TESTED, "--candidates", "3")

    assert decision(summary) == ("completed", True, True)
    assert (summary["candidates_run"], summary["revisions"]) == (2, 1)
    assert ((root / "calc.py").read_text(), (root / "stray.txt").exists()) == (FIXED, False)
    ledger = cli.json("files")
    assert "stray.txt" in [record["path"] for record in ledger["shell_changes"]]
    assert "candidate 1 did not pass" in json.dumps(ledger)


def test_when_every_candidate_loses_the_files_are_as_they_were(run, root):
    summary = run([MISS, DONE, DONE] * 2, *QUICK, "--candidates", "2", exit_code=1)

    assert (summary["status"], summary["candidates_run"]) == ("verification_failed", 2)
    assert (root / "calc.py").read_text() == BROKEN


def test_the_planner_can_read_but_not_write(run, root):
    planning = [call("read_file", path="calc.py"), MISS, call("submit_plan", steps=["Fix it."])]
    lines = [triage("multi_step"), *({**line, "stage": "plan"} for line in planning)]

    summary = run([*lines, DONE, judge(True)])

    assert stages(summary) == "triage plan execute verify judge"
    assert [start["name"] for start in events(summary, "tool_start")] == ["read_file"]
    assert events(summary, "text")[0]["text"] == "1. Fix it.\n"
    assert (root / "calc.py").read_text() == BROKEN


def test_with_sandbox_all_the_test_command_is_confined_too(run):
    with ModelServer() as listener:
        reach = f"(exec 3<>/dev/tcp/127.0.0.1/{listener.server_port}) && echo reached; {QUICK[1]}"
        free = run([MISS, FIX, DONE], "--test-command", reach)
        confined = run([DONE, judge(True)], "--test-command", reach, "--sandbox", "all")

    assert "reached" in events(free, "tool_result")[-1]["output"]
    assert "reached" not in events(confined, "tool_result")[-1]["output"]
    assert results_of_tests(confined) == [True, True]
    assert [each["sandbox"]["unconfined_launches"] for each in (free, confined)] == [2, 0]


def test_text_shows_the_stages_then_the_verdict_the_files_and_the_cost(cli, root):
    model = scripted(root, MISS, DONE, FIX, {"text": "Fixed."})

    done = cli("--model", model, "run", "Fix add.", *QUICK)

    tests, failed = f"  test_command {QUICK[1]}", "    failed: [exit code 1]\n"
    assert done.stderr == (
        f"triage\nexecute (single task)\n{tests} (before the change)\n{failed}"
        f"  write_file calc.py\nverify\n{tests}\n{failed}"
        "  not passed: the tests fail after the change (exit code 1)\n"
        f"execute (revision 1)\n  write_file calc.py\nverify\n{tests}\nreflect\n"
    )
    assert done.stdout == (
        "Done.\nFixed.\n\nPassed: the tests failed before the change and pass after it\n"
        "Files touched\n  U    calc.py  +2 -2\nRun 1: completed, 1 revision, cost $0.0000\n"
    )


# What a model says in each stage of a run that passes through all of them.
EVERY_STAGE = [
    ("triage", Says("", [("classify", {"task_class": "multi_step"})])),
    ("plan", Says("", [("submit_plan", {"steps": ["Fix it."]})])),
    ("execute", Says("", [("teleport", {}), ("write_file", FIX["tool_calls"][0]["input"])])),
    ("execute", Says("Done.")),
    ("judge", Says("", [("verdict", {"passed": True, "summary": "Fine."})])),
    ("reflect", Says("", [("lessons", {"lessons": []})])),
]


@pytest.mark.parametrize(
    ("stage", "stop"),
    [
        *(("triage", signal.SIGINT), ("plan", signal.SIGTERM), ("verify", signal.SIGINT)),
        *(("judge", signal.SIGTERM), ("reflect", signal.SIGINT)),
    ],
)
def test_a_signal_in_any_stage_leaves_a_saved_ledger_and_one_summary(cli, root, stage, stop):
    waiting = root.parent / "waiting"
    tests = f"if {QUICK[1]}; then touch {waiting}; sleep 60; fi" if stage == "verify" else "true"
    with ModelServer() as server:
        server.play(*(Says(breaks="hang") if name == stage else s for name, s in EVERY_STAGE))
        command = [cli.path, "--output-format", "json", "--model", "local/m", "run", "Fix add."]
        command += ["--base-url", f"{server.url}/v1", "--test-command", tests]
        with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as process:
            while not (server.hanging.is_set() or waiting.exists()):
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(stop)
            summary = json.loads(process.communicate(timeout=30)[0])

    assert (process.returncode, summary["status"]) == (128 + stop, "aborted")
    assert stages(summary).split()[-1] == stage
    assert (summary["verdict"] is None) == (stage != "reflect")
    [row] = cli.json("runs")["runs"]
    assert (row["status"], row["files"]) == ("aborted", stage not in ("triage", "plan"))


def test_a_recorded_run_replays_to_the_same_files_and_ledger(cli, root, tmp_path):
    twin, recording = tmp_path / "twin", root / "run.jsonl"
    twin.mkdir()
    populate(twin, {"calc.py": BROKEN, "test_calc.py": TEST})
    said = [says for _, says in EVERY_STAGE]
    said[2:2] = [
        Says("", [("write_file", {"path": "cut.txt", "content": ""})], stop="limit"),
        Says("Hm \u2028 é.", [("search", "{not json"), ("bash", {"command": "echo 1 > n.txt"})]),
    ]
    with ModelServer() as server:
        server.play(*said)
        model = ("--model", "local/m", "--base-url", f"{server.url}/v1")
        live = cli.json(*model, "run", "Fix add.", "--record", recording)

    replayed = cli.json("--model", f"script/{recording}", "run", "Fix add.", cwd=twin)

    def story(summary):
        calls = [(end["name"], end["ok"]) for end in events(summary, "tool_result")]
        return stages(summary), calls, summary["verdict"], summary["text"]

    assert story(replayed) == story(live)
    assert cli.json("files", cwd=twin) == cli.json("files")
    assert cli("files", "--diff", cwd=twin).stdout == cli("files", "--diff").stdout
    assert [(twin / name).read_text() for name in ("calc.py", "n.txt")] == [FIXED, "1\n"]


def test_continue_resumes_the_last_conversation_even_with_another_model(cli, root):
    model = scripted(root, FIX, DONE, judge(True))
    cli.json("--model", model, "run", "A forgotten task.")
    cli.json("--model", model, "run", "The first task.")
    cli.json("--model", model, "run", "--continue", "The second task.")
    with ModelServer() as server:
        server.play(Says(), Says("Done."), EVERY_STAGE[4][1])
        model = ("--model", "local/m", "--base-url", f"{server.url}/v1")
        cli.json(*model, "run", "--continue", "Once more.")

    _, worker, judged = (json.dumps(request.body) for request in server.requests)
    for request in (worker, judged):
        assert all(
            task in request for task in ("The first task.", "The second task.", "Once more.")
        )
        assert "forgotten" not in request
    assert worker.count("return a + b") == 2
