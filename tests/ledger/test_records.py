import json
import os
import random
import shutil
import sqlite3
import stat
import sys
from contextlib import closing
from dataclasses import asdict

import pytest
from blake3 import blake3
from trees import as_git_sees, git, populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.fs.blob import MemoryBlob
from stella.ledger.counting import LineCounter, changes_of
from stella.ledger.history import files_of, patch_of
from stella.ledger.writer import Writer
from stella.store import Store
from stella.store.blobs import save_blob
from stella.store.transitions import FileState, Transition

ODD_NAMES = ["with space.txt", "é😀.txt", "new\nline", 'q"uo\\te', "-dash", "tab\t", " lead"]
if sys.platform == "linux":
    ODD_NAMES.append(os.fsdecode(b"caf\xe9.txt"))


def query(root, sql):
    with closing(sqlite3.connect(root / ".stella/store.db")) as store:
        return store.execute(sql).fetchall()


def patch(root, run_id=None):
    notices = []
    text = b"".join(patch_of(StoreLocation(root), run_id, notices.append))
    return text, [notice.message for notice in notices]


def test_every_spelling_of_a_path_is_one_record_with_every_touch(session, root):
    populate(root, {"src/a.py": "one\ntwo\n", "first": ""})
    (root / "alias").symlink_to("src")
    session.call("read_file", {"path": "first"})
    session.call("read_file", {"path": "./src/a.py", "reason": "  look  "})
    session.call("write_file", {"path": "src/./a.py", "content": "one\n2\n3\n", "reason": " "})
    session.call("read_file", {"path": str(root / "src/a.py")})
    session.call("delete_file", {"path": "alias/a.py"})
    session.call("write_file", {"path": "src/../src//a.py", "content": "x"})

    events = [
        {"event": event, "reason": reason, "lines_added": added, "lines_removed": removed}
        for event, reason, added, removed in [
            ("R", "look", 0, 0),
            ("U", "file updated (no reason given)", 2, 1),
            ("R", "file read (no reason given)", 0, 0),
            ("D", "file deleted (no reason given)", 0, 3),
            ("C", "file created (no reason given)", 1, 0),
        ]
    ]
    first, record = session.files_touched
    assert first.path == "first"
    assert asdict(record) == {
        "path": "src/a.py",
        "crud_events": ("R", "U", "D", "C"),
        "lines_added": 3,
        "lines_removed": 4,
        "events": tuple(events),
    }
    columns = "run_id, path, crud, lines_added, lines_removed, events"
    *row, log = query(root, f"SELECT {columns} FROM files_touched")[1]
    assert (row, json.loads(log)) == ([1, "src/a.py", "RUDC", 3, 4], events)


def test_a_session_adds_up_its_runs_and_each_run_keeps_its_own(session, root):
    hostile = "]'); DROP TABLE runs; --]"
    session.call("write_file", {"path": "a", "content": "1\n", "reason": hostile})
    first = session.end_turn()
    session.call("write_file", {"path": "a", "content": "2\n", "reason": hostile})
    session.call("read_file", {"path": "a", "reason": hostile})
    second = session.end_turn()

    assert [record.crud_events for record in session.files_touched] == [("C", "U", "R")]
    for summary in (first, second):
        assert (
            files_of(StoreLocation(root), summary.run_id, print).files_touched
            == summary.files_touched
        )
    assert second.files_touched[0].crud_events == ("U", "R")


def test_many_edits_save_two_blobs(session, root):
    original = "count 0\n" + "padding\n" * 50_000
    populate(root, {"f": original})
    for number in range(20):
        change = {"old_string": f"count {number}\n", "new_string": f"count {number + 1}\n"}
        assert session.call("edit_file", {"path": "f", **change}).ok
    session.end_turn()

    expected = {blake3(data).hexdigest() for data in (original.encode(), (root / "f").read_bytes())}
    assert {digest for (digest,) in query(root, "SELECT digest FROM blobs")} == expected


@pytest.mark.parametrize("seed", range(6))
def test_a_runs_patch_turns_the_old_tree_into_the_new_whatever_happened_since(root, tmp_path, seed):
    rng = random.Random(seed)
    names = [*ODD_NAMES, "a/b/c.txt", "a/d.txt", "script"]

    def text():
        return "".join(rng.choices(["a\n", "b\n", "c\r\n", "d", "\n"], k=rng.randrange(8)))

    populate(root, {name: text() for name in [*rng.sample(names, 6), "script"]})
    (root / "script").chmod(0o755)
    (root / "link").symlink_to("script")
    copy = shutil.copytree(root, tmp_path / "copy", symlinks=True)
    with stella.Session(root) as session:
        session.call("delete_file", {"path": "link"})
        for name in rng.choices([*names, "link"], k=25):
            if rng.random() < 0.3:
                session.call("delete_file", {"path": name})
            else:
                assert session.call("write_file", {"path": name, "content": text()}).ok
    expected = as_git_sees(snapshot(root))
    populate(root, dict.fromkeys(names, "later"))

    diff, notices = patch(root)
    git(copy, "apply", "-", input=diff)

    assert as_git_sees(snapshot(copy)) == expected
    assert notices == []


def test_a_binary_file_is_named_and_left_out_of_the_patch(session, root):
    session.call("write_file", {"path": "blob", "content": "\0\1"})
    session.call("write_file", {"path": "text", "content": "hi\n"})
    session.end_turn()

    diff, notices = patch(root)

    assert b"blob" not in diff
    assert b"+hi\n" in diff
    assert notices == ["blob is left out of the patch: it is a binary file"]


def test_a_version_that_someone_else_replaced_is_not_passed_off_as_the_runs(session, root):
    session.call("write_file", {"path": "f", "content": "ours\n"})
    (root / "f").write_text("theirs\n")
    session.end_turn()

    diff, notices = patch(root)

    assert b"theirs" not in diff
    assert b"+ours" in diff or notices == ["f is left out of the patch: its contents are not saved"]


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_odd_names_work_and_the_json_stays_strictly_valid(cli, root, name):
    written = cli.json("call", "write_file", json.dumps({"path": name, "content": "a\n"}))
    [record] = written["files_touched"]
    shown = record["path"]

    assert (root / name).read_text() == "a\n"
    assert shown.encode().decode() == name.replace("\udce9", r"\xe9")
    assert cli.json("files")["files_touched"] == [record]
    assert cli.json("call", "read_file", json.dumps({"path": shown}))["output"] == "1\ta"


def test_state_is_private_and_hidden_from_git_but_tools_are_not(session, root):
    git(root, "init")
    populate(root, {"big": "x\n" * 200_000, ".stella/tools/t.toml": "", "stella.toml": ""})
    session.call("delete_file", {"path": "big"})
    session.end_turn()

    state = [*root.glob(".stella/store.db*"), *root.glob(".stella/private/**/*")]
    assert len(state) >= 5
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in state} == {0}
    untracked = git(root, "ls-files", "--others", "--exclude-standard").split()
    assert untracked == [b".stella/tools/t.toml", b"stella.toml"]


def test_a_long_log_is_whole_and_in_order_during_its_run_and_after(session, root):
    reasons = [f"look {number} ]" for number in range(150)]
    for name in "fg":
        session.call("write_file", {"path": name, "content": "a\n", "reason": "make"})
    for reason in reasons:
        for name in "gf":
            session.call("read_file", {"path": name, "reason": reason})

    assert list(files_of(StoreLocation(root), None, print).files_touched) == session.files_touched
    assert query(root, "SELECT count(*) > 0 FROM pending_touches") == [(1,)]
    session.end_turn()

    assert list(files_of(StoreLocation(root), None, print).files_touched) == session.files_touched
    logs = [json.loads(log) for (log,) in query(root, "SELECT events FROM files_touched")]
    assert [[touch["reason"] for touch in log] for log in logs] == [["make", *reasons]] * 2


def test_a_count_that_runs_long_shows_its_progress(root):
    def stop(notice):
        raise EOFError(notice.message)

    with closing(Store(StoreLocation(root))) as store:
        sides = []
        for seed in range(2):
            text = bytearray(b"\n" * 8_000_000)
            text[::2] = random.Random(seed).randbytes(4_000_000).translate(b"abcdefgh" * 32)
            sides.append(FileState(0o100644, save_blob(store, MemoryBlob(bytes(text)))))

        pending = changes_of(store, [Transition("f", *sides)], "", "shell")
        with pytest.raises(EOFError, match=r"counting the changed lines of f: \d+%"):
            LineCounter(Writer(root, store), stop, pending).count()
