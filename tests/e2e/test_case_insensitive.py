"""The ledger where two spellings of a name are one file: on macOS, and here on a real exFAT."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from trees import need, populate

import stella
from stella.ledger.restore import Restore

# To FUSE each spelling is another file, whose status it caches for a second.
CACHE_S = 1.1


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    folder = tmp_path_factory.mktemp("volume")
    if sys.platform == "darwin":
        yield folder
        return
    if os.geteuid() or not all(map(os.path.exists, ("/dev/loop-control", "/dev/fuse"))):
        pytest.skip("needs root, loop devices and FUSE")
    image = folder.with_suffix(".img")
    image.touch()
    os.truncate(image, 1 << 30)
    need("mkfs.exfat")
    need("mount.exfat-fuse")
    subprocess.run(["mkfs.exfat", image], check=True)
    subprocess.run(["mount", "-t", "exfat-fuse", "-o", "loop", image, folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
    image.unlink()


@pytest.fixture
def workspace(volume):
    folder = Path(tempfile.mkdtemp(dir=volume))
    populate(folder, {"Src/Main.py": "one\n", "notes.txt": "note\n", "Été.txt": "warm\n"})
    assert (folder / "SRC/main.PY").exists()
    return folder


@pytest.fixture
def session(workspace):
    with stella.Session(workspace) as session:
        yield session


def listed(folder):
    files = (x for x in folder.rglob("*") if x.is_file() and ".stella" not in x.parts)
    return {str(each.relative_to(folder)): each.read_text() for each in files}


def call(session, tool, **arguments):
    result = session.call(tool, arguments)
    assert result.ok, result.output


def test_tools_and_commands_share_one_record_however_they_spell_a_path(session, workspace):
    before = listed(workspace)

    call(session, "read_file", path="src/main.py")
    call(session, "edit_file", path="SRC/MAIN.PY", old_string="one", new_string="two")
    call(session, "write_file", path="src/New.py", content="new\n")
    call(session, "edit_file", path="étÉ.TXT", old_string="warm", new_string="hot")
    line = "echo three >> src/MAIN.py; echo more >> SRC/new.py; rm NOTES.TXT"
    call(session, "bash", command=f"{line}; sleep {CACHE_S}")

    summary = session.end_turn()
    by_tools = {each.path for each in summary.files_touched}
    assert by_tools == {"Src/Main.py", "Src/New.py", "Été.txt"}
    assert {each.path for each in summary.shell_changes} == {
        "Src/Main.py",
        "Src/New.py",
        "notes.txt",
    }
    assert sorted(listed(workspace)) == ["Src/Main.py", "Src/New.py", "Été.txt"]
    session.undo()
    assert listed(workspace) == before


def test_a_stale_read_is_noticed_under_another_spelling(session, workspace):
    call(session, "read_file", path="notes.txt")
    (workspace / "notes.txt").write_text("the user's\n")

    result = session.call("write_file", {"path": "NOTES.txt", "content": "the model's\n"})

    assert "changed since it was read" in result.output


@pytest.mark.parametrize("then", ["", "; echo more >> NOTES.txt"])
def test_a_change_of_a_files_case_is_undone_and_redone(session, workspace, then):
    before = listed(workspace)
    call(session, "bash", command=f"mv notes.txt t; mv t NOTES.txt{then}")
    after = listed(workspace)

    undo = session.undo()
    assert listed(workspace) == before
    session.undo(undo.run_id)
    assert listed(workspace) == after != before


def test_an_undo_that_fails_keeps_the_file_whose_case_changed(session, workspace, monkeypatch):
    call(session, "bash", command="mv notes.txt t; mv t NOTES.txt; echo > Été.txt")
    after, write = listed(workspace), Restore._write_file

    def fail_for_one(self, path, *rest):
        if path == "Été.txt":
            time.sleep(CACHE_S)
            raise OSError(28, "No space left on device")
        write(self, path, *rest)

    monkeypatch.setattr(Restore, "_write_file", fail_for_one)
    with pytest.raises(stella.StellaError, match="nothing was changed"):
        session.undo()

    assert listed(workspace) == after


def test_neither_spelling_is_undone_over_a_later_edit_or_without_the_other(session, workspace):
    call(session, "bash", command="mv notes.txt t; mv t NOTES.txt")
    with pytest.raises(stella.StellaError, match="one file here"):
        session.undo(paths=["NOTES.txt"])
    (workspace / "NOTES.txt").write_text("the user's\n")

    with pytest.raises(stella.StellaError, match="--force overwrites"):
        session.undo()

    assert listed(workspace)["NOTES.txt"] == "the user's\n"


def test_a_change_of_a_folders_case_is_left_to_the_user_with_every_file(session, workspace):
    before = listed(workspace)
    call(session, "bash", command="mv Src t; mv t src; echo > added")

    with pytest.raises(stella.StellaError, match="rename it back"):
        session.undo()
    assert listed(workspace)["src/Main.py"] == "one\n"
    (workspace / "src").rename(workspace / "t")
    (workspace / "t").rename(workspace / "Src")
    session.undo()

    assert listed(workspace) == before


def test_a_losing_candidates_change_of_case_loses_no_file(session, workspace):
    call(session, "bash", command="true")
    run = session._runtime.current.run
    checkpoint = run.checkpoint()
    call(session, "bash", command="mv notes.txt t; mv t NOTES.txt; mv Src t; mv t src")

    run.restore(checkpoint, "it lost")

    assert listed(workspace) == {"src/Main.py": "one\n", "notes.txt": "note\n", "Été.txt": "warm\n"}


def test_where_case_matters_two_spellings_stay_two_files(root):
    populate(root, {"a.txt": "lower\n", "é.txt": "lower\n"})
    with stella.Session(root) as session:
        for name in ("A.txt", "É.txt"):
            call(session, "write_file", path=name, content="upper\n")
            call(session, "edit_file", path=name, old_string="upper", new_string="UPPER")

        assert sorted(each.path for each in session.files_touched) == sorted(
            name for name, text in listed(root).items() if text == "UPPER\n"
        )
