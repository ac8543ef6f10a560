"""Killed at any moment, or sharing the workspace, the ledger still agrees with the tree."""

import json
import signal
import subprocess
import sys
from itertools import count

import pytest
from trees import populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.ledger import Splice
from stella.ledger.history import files_of, patch_of, recent_runs

# Sends itself a signal at the Nth step that reaches the disk or the store, and prints how it went.
VICTIM = """
import json, os, sys
import stella
from stella.store import Store

root, signal, step, name, arguments = json.loads(sys.argv[1])
# Python dies by the signal only for KeyboardInterrupt itself, and Stella raises a subclass.
sys.excepthook = lambda kind, *_: os._exit(130 if issubclass(kind, KeyboardInterrupt) else 1)

def counted(function):
    def call(*given, **named):
        global step
        step -= 1
        if step == 0:
            os.kill(os.getpid(), signal)
        return function(*given, **named)
    return call

with stella.Session(root) as session:
    session.call("search", {})
    for each in ("mkdir", "replace", "unlink", "fchmod", "fstat"):
        setattr(os, each, counted(getattr(os, each)))
    Store.query = counted(Store.query)
    try:
        assert session.call(name, arguments).ok
    finally:
        print(len(session.files_touched), flush=True)
"""
OLD = ("old " * 1000 + "\n") * 40
CALLS = {
    "U": ("write_file", {"path": "f", "content": "new\n"}),
    "C": ("write_file", {"path": "made/deep/g", "content": "new\n"}),
    "D": ("delete_file", {"path": "f"}),
}


@pytest.mark.parametrize(
    ("event", "stop"), [*((event, signal.SIGKILL) for event in CALLS), ("C", signal.SIGINT)]
)
def test_a_stop_at_each_step_of_a_write_leaves_file_and_ledger_agreeing(
    warm_python, tmp_path, event, stop
):
    endings = set()
    for step in count(1):
        root = tmp_path.resolve() / str(step)
        populate(root, {"f": OLD})
        before = snapshot(root)
        order = json.dumps([str(root), stop, step, *CALLS[event]])
        victim = warm_python.run(VICTIM, order)
        if victim.returncode == 0:
            break
        assert victim.returncode == (130 if stop == signal.SIGINT else -stop), victim.stderr

        records = files_of(StoreLocation(root), None, print).files_touched
        after = snapshot(root)
        endings.add(after == before)
        assert [record.crud_events for record in records] == ([] if after == before else [(event,)])
        if after != before:
            files = {path: content for path, (_, content) in after.items() if content is not None}
            created = {"f": OLD.encode(), "made/deep/g": b"new\n"}
            assert files == {"U": {"f": b"new\n"}, "C": created, "D": {}}[event]
            assert b"\n@@ " in b"".join(patch_of(StoreLocation(root), None, pytest.fail))
        if stop == signal.SIGINT:
            assert int(victim.stdout) == len(records)
        assert recent_runs(StoreLocation(root), 1, print)[0].status != "running"
        assert not list(root.glob(".stella/private/incoming"))
    assert endings == {True, False}


WRITER = """
import sys
import stella

root, name = sys.argv[1:]
with stella.Session(root) as session:
    for number in range(15):
        change = {"old_string": "END", "new_string": f"{name} {number}\\nEND"}
        result = session.call("edit_file", {"path": "shared", **change})
        assert result.ok, result.output
        assert session.end_turn().status == "completed"
"""


def test_many_processes_in_a_new_workspace_lose_no_row_and_no_edit(root):
    populate(root, {"shared": "END\n"})

    writers = [subprocess.Popen([sys.executable, "-c", WRITER, root, str(n)]) for n in range(8)]

    assert [writer.wait(120) for writer in writers] == [0] * 8
    lines = (root / "shared").read_text().splitlines()
    assert sorted(lines[:-1]) == sorted(f"{n} {number}" for n in range(8) for number in range(15))
    runs = recent_runs(StoreLocation(root), 999, print)
    assert [(run.status, run.lines_added) for run in runs] == [("completed", 1)] * 120
    for run in runs:
        assert b"".join(patch_of(StoreLocation(root), run.run_id, pytest.fail)).count(b"\n@@ ") == 1


def test_a_run_that_is_alive_is_not_taken_for_a_dead_one(session, root):
    session.call("write_file", {"path": "f", "content": "a\n"})

    assert recent_runs(StoreLocation(root), 1, print)[0].status == "running"
    session.end_turn()
    assert recent_runs(StoreLocation(root), 1, print)[0].status == "completed"


def test_a_change_by_another_program_during_an_edit_is_not_overwritten(session, root):
    populate(root, {"f": "a\n"})
    session.call("search", {})

    def slow_edit(old):
        (root / "f").write_text("saved in an editor\n")
        return Splice(old.size, old.size, [b"ours\n"])

    with pytest.raises(stella.StellaError, match="another program changed f"):
        session._runtime.current.run.files.edit("f", None, slow_edit)

    assert snapshot(root).keys() == {"f"}
    assert (root / "f").read_text() == "saved in an editor\n"
    assert session.files_touched == []


def test_an_undo_that_the_store_cannot_record_says_that_it_will_be_finished(cli, root, monkeypatch):
    def refuse(*_given, **_named):
        raise stella.StoreError("the disk is full")

    with stella.Session(root) as session:
        session.call("write_file", {"path": "f", "content": "a\n"})
    monkeypatch.setattr("stella.store.journal.commit_restore", refuse)

    with (
        stella.Session(root) as undoing,
        pytest.raises(stella.StoreError, match="next command will finish"),
    ):
        undoing.undo(None)

    assert [(run["status"], run["files"]) for run in cli.json("runs")["runs"]] == [
        ("completed", 1)
    ] * 2
    assert snapshot(root) == {}


def test_the_lock_of_a_run_killed_at_its_very_start_or_end_is_removed(session, root):
    session.call("search", {})
    session.end_turn()
    session.call("search", {})
    populate(root / ".stella/private", {"run-1.lock": "", "run-3.lock": ""})

    assert recent_runs(StoreLocation(root), 1, print)[0].status == "running"
    assert [path.name for path in root.glob(".stella/private/run-*")] == ["run-2.lock"]
