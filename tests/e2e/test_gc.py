"""`stella gc`, and the store's size."""

import os
import subprocess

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


def test_a_kill_at_each_step_loses_nothing(warm_python, root, history):
    for step in range(1, 100):
        victim = root.with_name(f"victim{step}")
        subprocess.run(["cp", "-a", root, victim], check=True)
        gc = warm_python.run(KILLED_GC, step, cwd=victim)

        assert_undoes(victim, history[2:0:-1])
        if gc.returncode != -9:
            break
    assert (gc.returncode, step > 8) == (0, True)


def test_a_pack_that_is_compressed_whole_goes_even_while_a_session_has_it_open(cli, root, session):
    populate(root, {"f": os.urandom(MIB).hex()})
    session.call("bash", {"command": "rm f"})
    session.end_turn()
    [pack] = (root / ".stella/private/contents").iterdir()

    with pack.open("rb") as held:
        cli.json("gc")

        assert (os.fstat(held.fileno()).st_size, packed_bytes(root) < 1.5 * MIB) == (0, True)
    session.undo()
    assert (root / "f").stat().st_size == 2 * MIB


def test_an_edited_file_past_the_cap_crowds_out_nothing(cli, root, user_scope):
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 1\n"})
    populate(root, {"big": f"first {os.urandom(2 * MIB).hex()}"})
    cli("call", "edit_file", '{"path": "big", "old_string": "first", "new_string": "1st"}')
    cli("exec", "--", "true")
    populate(root, {"new": "mine\n"})

    cli("exec", "--", "rm", "new")
    cli.json("gc")
    cli.json("undo", "--yes")

    assert ((root / "new").read_text(), packed_bytes(root)) == ("mine\n", 5)


def test_a_missing_pack_is_noticed_and_the_tree_is_saved_again(cli, root):
    populate(root, {"f": "precious\n"})
    cli("exec", "--", "sleep", "0.05")
    cli("exec", "--", "true")
    [pack] = (root / ".stella/private/contents").iterdir()
    pack.unlink()
    assert "1 pack missing" in cli.json("doctor")["store"]["detail"]

    assert "saving the tree again" in cli("exec", "--", "rm", "f").stderr

    cli.json("undo", "--yes")
    assert ((root / "f").read_text(), cli("exec", "true").stderr) == ("precious\n", "")


@pytest.mark.parametrize("size", [100, 9 * MIB])
def test_a_file_tool_mends_a_damaged_copy_before_the_file_goes(session, root, size):
    populate(root, {"f": (content := os.urandom(size))})
    session.call("bash", {"command": "true"})
    [pack] = (root / ".stella/private/contents").iterdir()
    pack.write_bytes(b"????" + pack.read_bytes()[4:-4] + b"????")

    assert session.call("delete_file", {"path": "f"}).ok
    session.undo()

    assert (root / "f").read_bytes() == content
