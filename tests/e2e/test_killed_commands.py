"""A command whose Stella is killed, or whose lines cannot be counted, is still recorded."""

import json
import random
import signal
import subprocess
import sys

import pytest
from trees import git, listed, populate, snapshot
from waiting import wait_until

import stella

CHANGE = "echo x > a; rm b; touch ../changed; sleep 60"
HOLDER = "import stella, sys; s = stella.Session(); s.call('bash', {'command': sys.argv[1]})"
CHANGES = [("C", "a", 1, 0), ("D", "b", 0, 1)]


def kill_during(root, argv, number=signal.SIGKILL):
    (sign := root.parent / "changed").unlink(missing_ok=True)
    with subprocess.Popen(argv, cwd=root, stdin=subprocess.DEVNULL) as process:
        wait_until(sign.exists)
        process.send_signal(number)
    assert process.returncode == -number


@pytest.fixture
def exec_argv(cli, root):
    return lambda script, *flags: [
        *(cli.path, "exec", "--writable", root.parent, *flags),
        *("--", "sh", "-c", script),
    ]


@pytest.mark.parametrize("holder", ["exec", "script"])
def test_the_next_command_records_what_a_killed_one_changed(cli, root, exec_argv, holder):
    populate(root, {"b": "b\n"})
    cli("exec", "--", "sh", "-c", "echo good > good")
    before = snapshot(root)
    if holder == "exec":
        kill_during(root, exec_argv(CHANGE))
    else:
        kill_during(root, [sys.executable, "-c", HOLDER, CHANGE], signal.SIGTERM)

    killed, good = cli.json("runs")["runs"]

    assert (killed["status"], killed["recovered"], killed["lines_added"]) == ("aborted", True, 1)
    assert (good["recovered"], good["overlapped"]) == (False, [])
    files = cli.json("files")
    assert (files["recovered"], listed(files["shell_changes"])) == (True, CHANGES)
    undo = cli("undo", "--yes")
    assert "may hold later edits" in undo.stderr
    assert snapshot(root) == before


def test_a_session_that_was_open_already_finds_the_killed_run(root, session, exec_argv):
    populate(root, {"b": "b\n"})
    session.call("bash", {"command": "echo good > good"})
    session.end_turn()
    before = snapshot(root)
    kill_during(root, exec_argv(CHANGE))

    session.undo()

    assert snapshot(root) == before


def test_recovery_watches_what_the_killed_run_watched(cli, root, exec_argv):
    populate(root, {".gitignore": "*.csv\n", "b": "b\n", "asked.csv": "1\n", "other.csv": "1\n"})
    hide = "echo 2 | tee -a asked.csv other.csv; echo a > .gitignore"

    kill_during(root, exec_argv(f"{hide}; {CHANGE}", "--watch", "asked.csv"))

    paths = [path for _, path, _, _ in listed(cli.json("files")["shell_changes"])]
    assert paths == [".gitignore", "a", "asked.csv", "b"]


def test_another_runs_scan_hides_nothing_from_the_recovery(cli, root, exec_argv):
    populate(root, {"b": "b\n"})
    with subprocess.Popen(exec_argv(CHANGE), cwd=root, stdin=subprocess.DEVNULL) as process:
        wait_until((root.parent / "changed").exists)
        assert "has not ended" in cli("files").stderr
        cli("exec", "--", "true")
        process.kill()

    assert listed(cli.json("files", "1")["shell_changes"]) == CHANGES


def test_a_kill_between_commands_attributes_no_later_edit(cli, root):
    script = f"{HOLDER}; import os; os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script, "echo x > a"], cwd=root)
    populate(root, {"mine": "later\n"})

    files = cli.json("files")

    assert (files["recovered"], listed(files["shell_changes"])) == (False, CHANGES[:1])


def test_a_commit_by_a_killed_command_is_named(cli, root, exec_argv):
    populate(root, {"b": "b\n"})
    git(root, "init", "-q")
    commit = "git -c user.name=T -c user.email=t@example.test commit -q --allow-empty -m one"

    kill_during(root, exec_argv(f"{commit}; {CHANGE}"))

    assert "undo does not" in "".join(cli.json("files")["caveats"])


def test_a_run_with_tracking_off_does_not_claim_to_have_touched_nothing(cli, root):
    cli("exec", "--", "touch", "a")
    cli("--no-track", "exec", "--", "touch", "b")

    files, plan = cli("files"), cli("undo", "--dry-run")

    assert (files.stdout, "is not known" in files.stderr) == ("Run 2 has no records.\n", True)
    assert "run 2 is later, but has nothing to undo" in plan.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_count_with_no_memory_loses_no_change_and_is_finished_later(cli, root, tmp_path):
    populate(root, {"keep.txt": "keep\n", "big.bin": "a"})
    before, report = snapshot(root), tmp_path / "report.json"
    limited = ["sh", "-c", 'ulimit -v 250000; exec "$@"', "sh", cli.path]
    script = "rm keep.txt; truncate -s 260M big.bin"

    subprocess.run([*limited, "exec", "--report", report, "sh", "-c", script], cwd=root, check=True)

    big, keep = json.loads(report.read_text())["shell_changes"]
    assert (big["counted"], big["events"][0]["counted"], big["lines_added"]) == (False, False, 0)
    assert (keep["lines_removed"], "counted" in keep) == (1, False)
    assert cli.json("runs")["runs"][0]["counted"] is False
    big, _ = cli.json("files")["shell_changes"]
    assert (big["lines_added"], "counted" in big, "counted" in big["events"][0]) == (
        1,
        False,
        False,
    )
    assert "counted" not in cli.json("runs")["runs"][0]
    subprocess.run([*limited, "undo", "--yes"], cwd=root, check=True)
    assert snapshot(root) == before


@pytest.fixture
def slow_pair(root):
    """Files that take minutes to compare."""
    for seed, path in enumerate((root / "f", root.parent / "new")):
        text = bytearray(b"\n" * 8_000_000)
        text[::2] = random.Random(seed).randbytes(4_000_000).translate(b"abcdefgh" * 32)
        path.write_bytes(text)


@pytest.mark.usefixtures("slow_pair")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_long_count_can_be_stopped_and_does_not_hold_up_the_undo(cli, root, number, code):
    before, argv = snapshot(root), [cli.path, "exec", "--", "cp", "../new", "f"]
    with subprocess.Popen(argv, cwd=root, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        assert any(b"counting the changed lines of f" in line for line in run.stderr)
        run.send_signal(number)
        assert run.wait(30) == code

    [run] = cli.json("runs")["runs"]
    [record] = cli.json("undo", "--yes")["files_touched"]

    assert (run["files"], run["counted"], record["counted"]) == (1, False, False)
    assert snapshot(root) == before


@pytest.mark.usefixtures("slow_pair")
def test_cancelling_a_session_stops_its_count(root):
    def cancel_at_the_count(event):
        if event.type == "notice":
            session.cancel()

    with stella.Session(root, on_event=cancel_at_the_count) as session:
        with pytest.raises(KeyboardInterrupt):
            session.call("bash", {"command": "echo a > a; cp ../new f"})

        records = session.end_turn().shell_changes

    assert [(x.path, x.lines_added, x.counted) for x in records] == [
        ("a", 1, True),
        ("f", 0, False),
    ]
