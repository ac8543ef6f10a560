"""`kill -9` at random: in a first pass, a command, a count, a write, an undo and an adoption.

For a longer campaign, and a tally of where the kills landed: `KILLS=50 pytest -s` on this file.
"""

import os
import random
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing

import pytest
from toolkit import COUNT, FIRST_LINE, install, propose
from trees import changes_between, populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.ledger.history import patch_of

KILLS = int(os.environ.get("KILLS", "1"))
LARGE = "a line of a file that is saved apart from the database\n" * 20_000
FILES = {"large": f"{LARGE}one\n", "small": "one\n", "doomed": LARGE, "deep/doomed": "bye\n"}
CALLS = [
    ("edit_file", {"path": "large", "old_string": "one", "new_string": "two"}),
    ("write_file", {"path": "made/deep/new", "content": "new\n"}),
    ("edit_file", {"path": "small", "old_string": "one", "new_string": "two\nthree"}),
    ("delete_file", {"path": "doomed"}),
    ("edit_file", {"path": "large", "old_string": "two", "new_string": "three"}),
    ("delete_file", {"path": "deep/doomed"}),
]


def watch(process, condition):
    """The moment that the condition came true, or that the process ended."""
    while process.poll() is None and not condition():
        time.sleep(0.0001)
    return time.monotonic()


def left_in_store(root, sql):
    """Asked of a copy, so that the next command finds the write-ahead log as the kill left it."""
    for name in ("store.db", "store.db-wal"):
        (root.parent / name).unlink(missing_ok=True)
        if (root / ".stella" / name).exists():
            shutil.copy(root / ".stella" / name, root.parent)
    with closing(sqlite3.connect(root.parent / "store.db")) as database:
        return database.execute(sql).fetchone()[0]


def assert_no_leftovers(root):
    assert {path.name for path in (root / ".stella/private").iterdir()} <= {
        "contents",
        "reserve",
        "tools.lock",
        "writes.lock",
    }
    assert left_in_store(root, "PRAGMA integrity_check") == "ok"
    assert not left_in_store(root, "SELECT count(*) FROM runs WHERE status = 'running'")


def listed(records):
    return sorted(
        (record["path"], event["event"], event["lines_added"], event["lines_removed"])
        for record in records
        for event in record["events"]
    )


def expected(*trees):
    steps = map(changes_between, trees, trees[1:])
    return sorted((path, event, *counts) for step in steps for event, path, *counts in step)


@pytest.fixture
def kills(cli, root, tmp_path, request):
    """Yield copies of the workspace, each after a kill between `has_begun` and `has_ended`."""

    def start(arguments):
        copy = tmp_path.resolve() / "victim"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(root, copy, symlinks=True)
        quiet = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        env = {**os.environ, "TMPDIR": str(tmp_path)}
        return copy, subprocess.Popen([cli.path, *arguments], cwd=copy, env=env, **quiet)

    def run(arguments, has_begun, has_ended, landing):
        """`landing` names where a kill fell, or gives None for one that missed the work."""
        chance, tally, span = random.Random(request.node.name), Counter(), None
        while tally.total() - tally[None] < KILLS:
            assert tally[None] < 30 + KILLS * 3, "the kills keep missing the work"
            copy, process = start(arguments)
            with process:
                begun = watch(process, lambda copy=copy: has_begun(copy))
                if span is None:
                    span = watch(process, lambda copy=copy: has_ended(copy)) - begun
                    process.communicate()
                    assert process.returncode == 0
                    continue
                time.sleep(chance.uniform(0, span))
                process.kill()
                # The pipe closes once its command has died too.
                process.communicate()
            where = landing(copy)
            tally[where] += 1
            # The first timing can be far out. A miss may have come too late, or too early.
            span *= 1.02 if where else 0.8 if has_ended(copy) else 1.25
            yield copy
        print(f"\n{request.node.name}: {dict(tally)}")

    return run


def is_running(number):
    return lambda root: (root / f".stella/private/run-{number}.lock").exists()


def test_a_killed_write_leaves_whole_files_that_the_ledger_names(cli, root, script, kills):
    populate(root, FILES)
    rehearsal = shutil.copytree(root, root.with_name("rehearsal"))
    trees = [snapshot(root)]
    with stella.Session(rehearsal) as session:
        for call in CALLS:
            assert session.call(*call).ok
            trees.append(snapshot(rehearsal))

    def landing(victim):
        if not left_in_store(victim, "SELECT count(*) FROM runs WHERE status = 'running'"):
            return None
        has_temp_file = any(victim.rglob(".stella-*.tmp"))
        match left_in_store(victim, "SELECT max(effect IS NOT NULL) FROM pending_writes"):
            case None:
                return "between writes, or ending the run"
            case 0:
                return "writing the temp file" if has_temp_file else "intent logged"
        return "about to rename" if has_temp_file else "renaming or deleting, not yet recorded"

    for victim in kills(
        ["run", "--no-pipeline", "--model", script(*CALLS, "done"), "work"],
        lambda victim: (victim / ".stella/private/writes.lock").exists(),
        lambda victim: not is_running(1)(victim),
        landing,
    ):
        for path, (_, content) in snapshot(victim).items():
            is_whole = any(tree.get(path, (0, None))[1] == content for tree in trees)
            assert is_whole or path.endswith(".tmp")

        records = cli.json("files", cwd=victim)["files_touched"]

        done = trees.index(snapshot(victim))
        assert listed(records) == expected(*trees[: done + 1])
        assert_no_leftovers(victim)
        assert bool(b"".join(patch_of(StoreLocation(victim), None, pytest.fail))) == bool(done)
        if done:
            with stella.Session(victim) as undoing:
                undoing.undo(None)
            assert snapshot(victim) == trees[0]


@pytest.mark.parametrize("phase", ["first pass", "command", "count"])
def test_a_killed_exec_is_recorded_exactly_and_can_be_undone(cli, root, kills, phase):
    chance = random.Random(0)
    noise = {name: "\n".join(chance.choices("abcdefgh", k=30_000)) for name in ("old", "new")}
    populate(root, FILES | noise | {f"many/{number}": f"{number}\n" for number in range(600)})
    before = snapshot(root)
    steps = ["touch begun", "cp new old", "echo two >> large", "mv deep far", "rm doomed many/1*"]
    steps += ["ln -sf large small", "chmod 700 many", "touch ended"]
    signs = [".stella/private/run-1.lock", "begun", "ended"]

    def phase_of(victim):
        reached = [(victim / sign).exists() for sign in signs]
        if reached[2]:
            return 3 if reached[0] else 4
        return 2 if reached[1] else int(reached[0])

    def landing(victim):
        if phase_of(victim) != aim:
            return None
        if aim == 1:
            is_saved = left_in_store(victim, "SELECT count(*) FROM baselines")
            return "about to launch" if is_saved else "saving the tree"
        is_recorded = left_in_store(victim, "SELECT count(*) FROM transitions")
        return "running" if aim == 2 else "counting, or ending" if is_recorded else "scanning"

    aim = 1 + ["first pass", "command", "count"].index(phase)
    for victim in kills(
        ["exec", "--", "sh", "-c", "; ".join(steps)],
        lambda victim: phase_of(victim) >= aim,
        lambda victim: phase_of(victim) > aim,
        landing,
    ):
        now = snapshot(victim)
        with stella.Session(victim) as session:
            assert session.call("bash", {"command": "echo later | tee -a large > many/2"}).ok

        files = cli.json("files", "1", cwd=victim) if now != before else {"shell_changes": []}

        assert listed(files["shell_changes"]) == expected(before, now)
        assert_no_leftovers(victim)
        with stella.Session(victim) as session:
            for tree in [now, before][: 1 + (now != before)]:
                session.undo()
                assert snapshot(victim) == tree


def test_a_killed_undo_is_finished_by_the_next_command_or_never_began(cli, root, kills):
    populate(root, FILES | {f"many/{number}": f"{number}\n" for number in range(20)})
    before = snapshot(root)
    with stella.Session(root) as session:
        for call in CALLS:
            assert session.call(*call).ok
        command = "rm -r many; ln -s small many; chmod 700 deep small"
        assert session.call("bash", {"command": command}).ok
    after = snapshot(root)

    def landing(victim):
        if not left_in_store(victim, "SELECT count(*) FROM runs WHERE status = 'running'"):
            return None
        if not left_in_store(victim, "SELECT count(*) FROM pending_restores"):
            return "checking" if snapshot(victim) == after else "ending the run"
        return "counting" if snapshot(victim) == before else "restoring"

    for victim in kills(
        ["undo", "--yes"], is_running(2), lambda victim: not is_running(2)(victim), landing
    ):
        for path, (_, content) in snapshot(victim).items():
            is_whole = any(tree.get(path, (0, None))[1] == content for tree in (before, after))
            assert is_whole or path.endswith(".tmp")

        latest = cli.json("files", cwd=victim)

        now = snapshot(victim)
        assert now in (before, after)
        undone = latest["files_touched"] if latest["run_id"] == 2 else []
        assert listed(undone) == expected(after, now)
        assert_no_leftovers(victim)
        with stella.Session(victim) as undoing:
            undoing.undo(2 if now == before else None)
        assert snapshot(victim) == (after if now == before else before)


def tool_files(root):
    folder = root / ".stella/tools"
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize("aim", ["anywhere", "at the move"])
def test_a_killed_adoption_happens_whole_or_not_at_all(cli, root, kills, aim):
    install(root, script=COUNT)
    propose(root, script=FIRST_LINE, keys="timeout_ms = 9000")
    (root / ".stella/private/tools.lock").unlink()
    before = tool_files(root)
    after = {name: before[f"proposed/{name}"] for name in ("count.sh", "count.toml")}

    def has_begun(victim):
        if aim == "anywhere":
            return (victim / ".stella/private/tools.lock").exists()
        return (victim / ".stella/tools/.count.toml.new").exists() or has_ended(victim)

    def has_ended(victim):
        return not (victim / ".stella/tools/proposed/count.sh").exists()

    def landing(victim):
        if left_in_store(victim, "SELECT version = 2 FROM tool_states"):
            is_placed = left_in_store(victim, "SELECT is_placed FROM tool_states")
            return None if is_placed else "recorded, and moving the files"
        return "before the move" if tool_files(victim) == before else "drafting the files"

    for victim in kills(["tools", "--adopt", "count"], has_begun, has_ended, landing):
        [tool] = cli.json("tools", "--status", cwd=victim)["tools"]

        outcome = len(tool["versions"]), tool["enabled"], tool_files(victim)
        assert outcome in ((1, True, before), (2, False, after))
        assert_no_leftovers(victim)
