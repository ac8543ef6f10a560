"""`stella gc`, and the store's size."""

import os
import subprocess
import sys

import pytest
from trees import populate, snapshot

import stella

MIB = 1 << 20
# Dies just before or just after the Nth step that changes the packs.
KILLED_GC = """
import os, sys
from stella import cli
from stella.store import chunks, collection
left = int(sys.argv[1])
def dying(function):
    def call(*given, **named):
        global left
        (left := left - 1) or os.kill(os.getpid(), 9)
        result = function(*given, **named)
        (left := left - 1) or os.kill(os.getpid(), 9)
        return result
    return call
chunks.append, os.unlink = dying(chunks.append), dying(os.unlink)
collection._trim_packs = dying(collection._trim_packs)
sys.exit(cli.main(["gc", "--keep", "2"]))
"""


def packed_bytes(root):
    return sum(pack.stat().st_size for pack in (root / ".stella/private/contents").iterdir())


@pytest.fixture
def history(root):
    """The trees before, between and after three runs that each rewrite a megabyte of text."""
    populate(root, {"f": os.urandom(MIB // 2).hex(), "kept": "small\n"})
    trees = [snapshot(root)]
    with stella.Session(root) as session:
        for _ in range(3):
            populate(root.parent, {"next": os.urandom(MIB // 2).hex()})
            session.call("bash", {"command": "cp ../next f"})
            session.end_turn()
            trees.append(snapshot(root))
    return trees


def assert_undoes(root, trees):
    with stella.Session(root) as session:
        for tree in trees:
            session.undo()
            assert snapshot(root) == tree


def test_it_compresses_history_and_every_run_is_still_undone(cli, root, history):
    report = cli.json("gc")

    assert (report["tree_bytes"], report["lost_runs"]) == (MIB + 6, [])
    assert report["tree_bytes"] + report["history_bytes"] == packed_bytes(root) < 3 * MIB
    assert (
        report["bytes_after"] == cli.json("doctor")["store"]["size_bytes"] < report["bytes_before"]
    )
    assert_undoes(root, history[-2::-1])


def test_keep_drops_the_older_runs_as_a_dry_run_foretells(cli, root, history):
    before = packed_bytes(root)
    dry = cli("gc", "--keep", "1", "--dry-run").stdout
    assert ("Runs 1, 2 could no longer be undone" in dry, packed_bytes(root)) == (True, before)

    report = cli.json("gc", "--keep", "1")

    assert (report["lost_runs"], packed_bytes(root) < 2 * MIB) == ([1, 2], True)
    assert [run["undo"] for run in cli.json("runs")["runs"]] == ["available", "lost", "lost"]
    assert_undoes(root, [history[2]])
    assert "`stella gc --keep` dropped it" in cli("undo", "--yes").stderr


def test_it_waits_for_no_run_and_makes_no_store(cli, root):
    assert (cli.json("gc")["bytes_after"], os.listdir(root)) == (0, [])
    with stella.Session(root) as session:
        session.call("write_file", {"path": "f", "content": "a\n"})

        assert "while run 1 is going" in cli.json("gc", exit_code=1)["reason"]


def test_a_kill_at_each_step_loses_nothing(root, history):
    for step in range(1, 100):
        victim = root.with_name(f"victim{step}")
        subprocess.run(["cp", "-a", root, victim], check=True)
        gc = subprocess.run([sys.executable, "-c", KILLED_GC, str(step)], cwd=victim)

        assert_undoes(victim, history[2:0:-1])
        if gc.returncode != -9:
            break
    assert (gc.returncode, step > 8) == (0, True)
