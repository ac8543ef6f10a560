import json
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from trees import git, need, populate

KEYS = {
    *("schema_version", "run_id", "status", "text", "cost_usd", "reason", "model", "events"),
    *("sandbox", "violations", "files_touched", "shell_changes"),
}
PIPELINE_KEYS = KEYS - {"files_touched", "shell_changes"} | {
    *("task_class", "verdict", "revisions", "candidates_run")
}
READ = ("read_file", {"path": "src/app.py", "reason": "find it"})
EDIT = ("edit_file", {"path": "src/app.py", "old_string": "two", "new_string": "2\n3"})
STRAY = ("write_file", {"path": "notes.txt", "content": "hi\n"})


@pytest.fixture(autouse=True)
def project(root):
    populate(root, {"src/app.py": "one\ntwo\n"})


def run(model):
    return "--model", model, "run", "--no-pipeline", "the task"


def test_the_summary_has_every_key_and_the_store_agrees(cli, script):
    model = script(READ, EDIT, "Done.")

    summary = cli.json(*run(model))

    assert summary.keys() == KEYS
    assert (summary["schema_version"], summary["status"]) == (1, "completed")
    assert (summary["text"], summary["reason"], summary["model"]) == ("Done.", None, model)
    assert summary["sandbox"].keys() == {
        "records_denials",
        *("scope", "backend", "guarantees", "unconfined_launches", "denials", "connections"),
    }
    [record] = summary["files_touched"]
    assert (record["crud_events"], record["lines_added"]) == (["R", "U"], 2)
    assert cli.json("files") == {
        "run_id": 1,
        "files_touched": [record],
        "shell_changes": [],
        "recovered": False,
        "overlapped": [],
        "caveats": [],
    }
    [row] = cli.json("runs")["runs"]
    assert (row["task"], row["files"], row["lines_added"], row["lines_removed"]) == (
        ("the task", 1, 2, 1)
    )


def test_a_stream_has_each_event_and_then_the_summary(cli, script):
    done = cli(*run(script(EDIT, "Done.")), "--output-format", "stream-json")

    *events, summary = map(json.loads, done.stdout.splitlines())

    kinds = [event["type"] for event in events if event["type"] != "usage"]
    assert kinds == ["tool_start", "file_change", "tool_result", "text"]
    assert summary.keys() == {"type", *KEYS}
    assert (summary["type"], summary["events"]) == ("summary", events)


def test_text_shows_the_steps_the_answer_and_the_ledger(cli, script):
    done = cli("--model", script(READ, EDIT, "Done."), "run", "--no-pipeline", "-", input="task")

    assert done.stderr == "  read_file src/app.py\n  edit_file src/app.py\n"
    assert done.stdout == (
        "Done.\n\nFiles touched\n  RU   src/app.py  +2 -1\nRun 1: completed, cost $0.0000\n"
    )


def test_escape_codes_from_a_model_show_as_text(cli, script):
    name = "a\x1b[2J\x9bb"
    calls = ("write_file", {"path": name, "content": ""}), ("read_file", {"path": name + "x"})

    outputs = [
        cli("--model", script(*calls, "\x1b]0;title\x07"), "run", "--no-pipeline", name),
        cli("files"),
        cli("runs"),
        cli("call", "search"),
    ]

    for done in outputs:
        assert r"a\x1b[2J\x9bb" in done.stdout
        assert not re.search("[\x07\x1b\x9b]", done.stdout + done.stderr)


def test_the_patch_is_one_that_git_takes(cli, script, root):
    cli.json(*run(script(EDIT, STRAY, "Done.")))
    cli("call", "search")

    git(root, "apply", "--reverse", "-", input=cli("files", "1", "--diff", text=False).stdout)

    assert (root / "src/app.py").read_text() == "one\ntwo\n"
    assert not (root / "notes.txt").exists()


def test_a_failed_run_keeps_every_key_and_the_files_it_had_touched(cli, script):
    summary = cli.json(*run(script(EDIT)), exit_code=1)

    assert summary.keys() == KEYS
    assert summary["status"] == "error"
    assert summary["events"][-1] == {"type": "error", "message": summary["reason"]}
    assert [record["path"] for record in summary["files_touched"]] == ["src/app.py"]


def test_the_step_cap_is_a_stop_on_purpose(cli, script):
    summary = cli.json(*run(script(EDIT, STRAY, "Done.")), "--max-steps", "1", exit_code=3)

    assert summary["status"] == "aborted"
    assert len(summary["files_touched"]) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_tool_saves_the_ledger_and_prints_the_summary(cli, script, root, stop):
    wait = ("bash", {"command": "echo $$ > ../pid.new; mv ../pid.new ../pid; exec sleep 60"})
    command = [cli.path, "--output-format", "json", *run(script(EDIT, wait, "Done."))]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE) as process:
        while not (root.parent / "pid").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
        summary = json.loads(process.communicate(timeout=30)[0])

    assert process.returncode == 128 + stop
    assert (summary["status"], summary["reason"]) == ("aborted", f"interrupted by {stop.name}")
    assert summary["sandbox"]["unconfined_launches"] == 1
    assert summary["files_touched"] == cli.json("files")["files_touched"] != []
    assert not psutil.pid_exists(int((root.parent / "pid").read_text()))


@pytest.mark.parametrize(
    ("calls", "listing", "passes"),
    [
        ((), "", True),
        ((("read_file", {"path": "README"}),), "R README (+0 -0)\n", True),
        ((READ, EDIT), "RU src/app.py (+2 -1)\n", True),
        ((EDIT, STRAY), "U src/app.py (+2 -1)\nC notes.txt (+1 -0)\n", False),
    ],
)
def test_the_recipes_in_the_docs_list_and_gate_a_run(cli, script, root, calls, listing, passes):
    need("jq")
    populate(root, {"README": "x\n"})
    page = (Path(__file__).parents[2] / "docs/ledger.md").read_text()
    recipe = re.search(r"```sh\n(stella --output-format json run .*?)```", page, re.DOTALL)[1]
    setup = f"PATH={cli.path.parent}:$PATH; TASK=task; export STELLA_MODEL={script(*calls, 'Ok')}"

    done = subprocess.run(["sh", "-c", f"{setup}\n{recipe}"], cwd=root, capture_output=True)

    assert done.stdout.decode() == listing + ("true\n" if passes else "false\n")
    assert done.returncode == (0 if passes else 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--no-pipeline", "task"], "ANTHROPIC_API_KEY"),
        (["run", "--no-pipeline", "task", "--candidates", "2"], "need the pipeline"),
        (["run", "task", "--candidates", "0"], "--candidates"),
        (["run", "task", "--candidates", "2", "--no-track"], "cannot be undone"),
        (["run", "task", "--test-command", ""], "--test-command is empty"),
        (["run", "task", "--record", "missing/script.jsonl"], "cannot record"),
        (["run", "task", "--continue", "--model", "script//dev/null"], "no conversation yet"),
        (["run", "--no-pipeline", " "], "the task is empty"),
        (["run", "--no-pipeline", "task", "--model", "script/missing.jsonl"], "missing.jsonl"),
        (["run", "--no-pipeline", "task", "--budget", "-1"], "--budget must be"),
        (["run", "--no-pipeline", "task", "--workspace", "missing"], "is not a folder"),
        (["run", "--no-pipelin", "task"], "--no-pipeline"),
        (["--bogus", "run", "task"], "--bogus"),
        (["run"], "TASK"),
    ],
)
def test_a_run_that_cannot_start_says_why_once_and_keeps_every_key(cli, root, arguments, message):
    done = cli(*arguments)
    summary = cli.json(*arguments, exit_code=2)

    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == f"stella: {summary['reason']}\n"
    assert message in done.stderr
    assert summary.keys() == (KEYS if "--no-pipeline" in arguments else PIPELINE_KEYS)
    assert (summary["status"], summary["run_id"]) == ("error", None)
    assert not (root / ".stella").exists()


def test_a_misspelt_stage_in_a_script_is_named(cli, root):
    populate(root, {"s.jsonl": '{"stage": "jugde", "text": "x"}\n{"text": "Done."}\n'})

    done = cli("run", "--no-pipeline", "task", "--model", "script/s.jsonl")

    assert (done.returncode, done.stderr.count("no stage is named jugde")) == (0, 1)
