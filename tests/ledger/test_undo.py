"""Taking a run back: which one, when not, after a crash, and for how long its blobs are kept."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from itertools import count

import pytest
from trees import as_git_sees, changes_between, populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.fs.files import AtomicReplace
from stella.ledger.history import files_of, patch_of, recent_runs
from stella.ledger.undo import UndoOptions
from stella.store import collection

MIB = 1 << 20


def saved_bytes(root):
    return sum(file.stat().st_size for file in root.glob(".stella/private/contents/*"))


def test_repeating_undo_walks_back_and_naming_an_undo_redoes(shell, root):
    for number in "123":
        shell(f"echo {number} >> f")
        shell.session.end_turn()
    shell("cat f")

    shell.undo()
    second = shell.undo()
    assert (root / "f").read_text() == "1\n"
    with pytest.raises(stella.StellaError, match=f"`stella undo {second}` redoes it"):
        shell.undo(2)
    redo = shell.undo(second)
    assert (root / "f").read_text() == "1\n2\n"
    shell.undo(redo)
    shell.undo()
    assert not (root / "f").exists()
    with pytest.raises(stella.StellaError, match="no run is left to undo"):
        shell.undo()


@pytest.mark.parametrize(
    "later", ["echo mine >> a", "chmod 700 a", "rm a", "echo mine > gone", "rm -r d; ln -s .. d"]
)
def test_a_later_change_is_named_and_nothing_is_undone(shell, root, later):
    populate(root, {"a": "a\n", "gone": "a\n", "d/b": "b\n"})
    shell("echo x | tee -a a d/b; rm gone")
    subprocess.run(later, shell=True, cwd=root, check=True)
    before = snapshot(root)

    with pytest.raises(stella.StellaError, match=r"1 path changed since run 1.*\n  (a|gone|d/b)$"):
        shell.undo()

    assert snapshot(root) == before


def test_a_run_that_is_still_going_is_not_undone(shell, cli):
    shell("echo a > f")

    assert "still going" in cli("undo", "--yes").stderr


def test_a_new_folder_stays_if_it_holds_unwatched_files(shell, root):
    populate(root, {".gitignore": "*.pyc\n"})
    shell.unnamed("mkdir pkg; touch pkg/a.py pkg/a.pyc")

    shell.undo()

    assert os.listdir(root / "pkg") == ["a.pyc"]
    assert "a folder stays, since it holds other files: pkg" in shell.notices


def test_read_only_files_and_folders_are_restored(shell, root):
    populate(root, {"frozen/f": "a\n"})
    (root / "frozen/f").chmod(0o444)
    (root / "frozen").chmod(0o555)
    before = snapshot(root)
    shell("chmod u+w frozen; rm -rf frozen; mkdir new; touch new/g; chmod 555 new")

    shell.undo()

    assert snapshot(root) == before


def test_an_undo_that_fails_part_way_is_rolled_back(shell, root, monkeypatch):
    populate(root, {"a": "a\n", "z": "z\n"})
    shell("echo x | tee -a a z new")
    after, real = snapshot(root), AtomicReplace.write

    def write(self, chunks, **options):
        real(self, chunks := list(chunks), **options)
        if b"".join(chunks) == b"z\n":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(AtomicReplace, "write", write)
    with pytest.raises(
        stella.StellaError, match=r"cannot restore z: No space.*nothing was changed"
    ):
        shell.undo()

    assert snapshot(root) == after
    monkeypatch.setattr(AtomicReplace, "write", real)
    shell.undo()
    assert (root / "z").read_text() == "z\n"


def test_a_store_cannot_make_undo_write_into_git(shell, root):
    populate(root, {"hook": "evil\n", ".git/hooks/keep": ""})
    shell("rm hook")
    shell.session.end_turn()
    with closing(sqlite3.connect(root / ".stella/store.db")) as store, store:
        store.execute("UPDATE transitions SET path = '.git/hooks/pre-commit'")

    with pytest.raises(stella.StellaError, match="is damaged"):
        shell.undo()

    assert os.listdir(root / ".git/hooks") == ["keep"]


VICTIM = """
import os, sys
from stella.cli import main
from stella.store import journal

step = int(sys.argv[1])

def counted(function):
    def call(*given, **named):
        global step
        step -= 1
        if step == 0:
            os.kill(os.getpid(), 9)
        return function(*given, **named)
    return call

for each in ("mkdir", "rmdir", "replace", "unlink", "symlink", "chmod", "fchmod"):
    setattr(os, each, counted(getattr(os, each)))
journal.log_restore = counted(journal.log_restore)
journal.commit_restore = counted(journal.commit_restore)
sys.exit(main(["undo", "--yes"]))
"""


def test_a_kill_at_each_step_of_an_undo_is_finished_or_never_began(
    warm_python, open_shell, tmp_path
):
    endings = set()
    for step in count(1):
        root = tmp_path.resolve() / str(step)
        populate(root, {"edited": "a\n", "tree/f": "b\n", "file": "c\n", "mode": ""})
        (root / "link").symlink_to("edited")
        before, shell = snapshot(root), open_shell(root)
        shell(
            "echo x >> edited; rm -r tree file link; mkdir file; touch tree file/g; chmod +x mode"
        )
        shell.session.close()
        after = snapshot(root)
        victim = warm_python.run(VICTIM, step, cwd=root)
        if victim.returncode == 0:
            break
        assert victim.returncode == -signal.SIGKILL

        latest = recent_runs(StoreLocation(root), 1, print)[0]

        now = snapshot(root)
        endings.add(now == before)
        assert now in (before, after)
        if now == before:
            records = files_of(StoreLocation(root), None, print).files_touched
            listed = [(r.crud_events[0], r.path, r.lines_added, r.lines_removed) for r in records]
            assert (latest.status, listed) == ("completed", changes_between(after, before))
    assert endings == {True, False}


def test_a_run_comes_back_to_a_checkpoint_and_keeps_both_directions(shell, root):
    populate(root, {"a": "a\n", "b": "b\n"})
    shell.session.call("write_file", {"path": "a", "content": "before the checkpoint\n"})
    run = shell.session._runtime.current.run
    checkpoint, at_checkpoint = run.checkpoint(), snapshot(root)
    shell.session.call("write_file", {"path": "a", "content": "after\n"})
    shell("rm b; mkdir d; echo c > d/c")

    patches = dict(run.patch_since(checkpoint))
    run.restore(checkpoint, "it lost")

    assert list(patches) == ["a", "b", "d/c"]
    assert b"-before the checkpoint\n+after\n" in b"".join(patches["a"])
    assert snapshot(root) == at_checkpoint
    assert run.changes_since(checkpoint) == []
    summary = shell.session.end_turn()
    assert [each.events[-1].reason for each in summary.files_touched] == ["it lost"] * 3
    assert [each.path for each in summary.shell_changes] == ["b", "d/c"]


def test_many_rewrites_of_a_large_file_keep_the_first_and_the_last(shell, root, monkeypatch):
    monkeypatch.setattr(collection, "_MIN_GROWTH_BYTES", MIB // 2)
    populate(root, {"f": (original := os.urandom(MIB))})

    for _ in range(6):
        shell(f"head -c {MIB} /dev/urandom > f")
    shell.session.end_turn()

    assert saved_bytes(root) // MIB == 2
    shell.undo()
    assert (root / "f").read_bytes() == original


def test_past_the_cap_the_oldest_runs_go_first_and_their_rows_stay(open_shell, root, user_scope):
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 3\n"})
    populate(root, {"f": os.urandom(MIB // 2).hex()})
    shell = open_shell()
    for _ in range(5):
        populate(root.parent, {"next": os.urandom(MIB // 2).hex()})
        shell("cp ../next f")
        shell.session.end_turn()

    assert saved_bytes(root) <= (1 + 3) * MIB
    patches = [b"".join(patch_of(StoreLocation(root), run, print)) for run in range(1, 6)]
    assert (any(patches[:2]), all(patches[3:])) == (False, True)
    assert files_of(StoreLocation(root), 1, print).shell_changes[0].lines_added == 1


def test_the_latest_run_is_kept_even_past_the_cap(open_shell, root, user_scope):
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 0\n"})
    populate(root, {"f": "x" * MIB + "\n"})
    shell = open_shell()
    shell.session.call("edit_file", {"path": "f", "old_string": "x\n", "new_string": "y\n"})

    shell.undo()

    assert (root / "f").read_text() == "x" * MIB + "\n"


def test_a_tree_past_the_cap_saves_its_small_files_until_there_is_room(
    open_shell, root, user_scope
):
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 1\n"})
    populate(root, {"large": "x" * 3 * MIB + "\n", "small": "a\n"})
    tight = open_shell()

    assert tight("sleep 0.05; echo b >> small") == [("U", "small", 1, 0)]
    assert "1 file could not be saved" in tight.notices
    assert saved_bytes(root) < 100
    tight.session.close()
    populate(user_scope, {"stella.toml": ""})
    assert open_shell()("echo b >> large") == [("U", "large", 1, 0)]


def test_garbage_collection_by_another_session_costs_this_one_nothing(open_shell, root, user_scope):
    populate(root, {".gitignore": "data\n", "data": "a\n"})
    watching = open_shell(watch=["data"])
    watching("true")
    watching.session.end_turn()
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 0\n"})
    other = open_shell()
    other("true")
    other.session.close()

    assert watching.unnamed("echo b >> data") == [("U", "data", 1, 0)]


@pytest.fixture
def birth_times(root):
    """Where the system keeps them. Calling it lets the clock tick, so that files are older."""
    (probe := root.parent / "probe").touch()
    if sys.platform != "linux" or subprocess.check_output(["stat", "-c%W", probe]) == b"0\n":
        pytest.skip("this system keeps no birth times")
    return lambda: time.sleep(0.02)


@pytest.mark.usefixtures("with_and_without_inotify")
@pytest.mark.parametrize(
    ("commands", "kept"),
    [
        (["mv pkg/data raw; echo more >> raw/db"], "raw/db"),
        (["mv pkg/data/db one", "mv one two"], "two"),
    ],
)
def test_an_ignored_file_that_was_moved_into_view_is_not_deleted(
    shell, root, birth_times, commands, kept
):
    populate(root, {"pkg/.gitignore": "data/\n", "pkg/a.py": "a\n", "pkg/data/db": "only copy\n"})
    birth_times()
    seen = [shell.unnamed(command) for command in commands]

    shell.undo()

    assert ("C", kept) in [change[:2] for change in seen[-1]]
    assert (root / kept).read_text().startswith("only copy\n")
    assert set(as_git_sees(snapshot(root))) == {"pkg/.gitignore", "pkg/a.py", kept}
    assert f"only moved it from an unwatched place: {kept}" in shell.notices


@pytest.mark.parametrize(
    "commands",
    [
        ["mv a a.orig", "mv a.orig b; echo more >> b"],
        ["echo new > new.orig", "mv new.orig b"],
        ["cp -p old.orig b", "ln old.orig c"],
    ],
)
def test_what_the_run_made_or_saved_goes_even_if_it_looks_old(shell, root, birth_times, commands):
    populate(root, {".gitignore": "*.orig\n", "a": "a\n", "old.orig": "old\n"})
    birth_times()
    before = snapshot(root)
    for command in commands:
        shell.unnamed(command)

    shell.undo()

    assert snapshot(root) == before


@pytest.mark.parametrize("is_by_hand", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        ("bash", {"command": "echo o >> f"}),
        ("edit_file", {"path": "f", "old_string": "a", "new_string": "a\no"}),
    ],
)
def test_the_plan_names_what_a_person_edited_between_two_changes(shell, root, call, is_by_hand):
    populate(root, {"f": "a\n"})
    assert shell.session.call(*call).ok
    if is_by_hand:
        (root / "f").write_text("a\nmine\n")
    assert shell.session.call(*call).ok

    shell.undo()

    assert ("that run 1 was not seen to do, in: f" in shell.notices) == is_by_hand


def test_the_plan_names_what_no_redo_can_bring_back(shell, root):
    shell("dd if=/dev/null of=huge bs=1048576 seek=70000")

    shell.undo()

    assert "a redo may not bring it back: huge" in shell.notices


def test_an_unsaved_copy_is_not_removed_once_another_run_has_deleted_the_original(
    open_shell, root, user_scope
):
    content = os.urandom(3 * MIB)
    (root / "big").write_bytes(content)
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 1\n"})
    shell = open_shell()
    shell("cp big copy")
    shell.session.end_turn()
    shell("rm big")

    with pytest.raises(stella.StellaError, match=r"copy: .* all that is left of big"):
        shell.undo(1)
    assert (root / "copy").read_bytes() == content
    shell.session.undo(1, force=True)
    assert not (root / "copy").exists()


@pytest.mark.parametrize("by", ["a run", "an editor"])
def test_a_confirmed_plan_is_made_again_if_a_file_changes_first(shell, open_shell, root, by):
    shell("echo one > f; sleep 0.05")
    shell.session.end_turn()
    plan = shell.session._runtime.plan_undo(1, UndoOptions(is_confirmed=True))
    assert plan.is_current()
    if by == "a run":
        open_shell()("echo two > f")
    else:
        (root / "f").write_text("two\n")

    with pytest.raises(stella.StellaError, match="changed since"):
        shell.session.apply_undo(plan)
    assert (root / "f").read_text() == "two\n"


def test_coming_back_to_a_checkpoint_leaves_what_a_person_changed_since(shell, root):
    shell("true")
    run = shell.session._runtime.current.run
    checkpoint = run.checkpoint()
    shell("echo x | tee a b")
    (root / "a").write_text("mine\n")

    run.restore(checkpoint, "it lost")

    assert {path: data for path, (_, data) in snapshot(root).items()} == {"a": b"mine\n"}
    assert "something else has changed it: a" in shell.notices


def test_garbage_collection_keeps_what_only_this_session_still_watches(
    open_shell, root, monkeypatch
):
    populate(root, {".gitignore": "data\n", "data": "a\n"})
    first = open_shell(watch=["data"])
    first("sleep 0.05")
    first.session.close()
    watching, other = open_shell(watch=["data"]), open_shell()
    watching("true")
    other("true")
    other.session.close()
    monkeypatch.setattr(collection, "is_collection_due", lambda *_: True)
    watching.session.end_turn()

    assert watching.unnamed("echo b >> data") == [("U", "data", 1, 0)]


@pytest.mark.parametrize("has_threads", [True, False])
def test_thousands_of_files_are_recorded_removed_and_brought_back(
    shell, root, monkeypatch, has_threads
):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    shell("true")
    monkeypatch.setattr("stella.ledger.tracking.candidates._BATCH_FILES", 400)
    monkeypatch.setattr("stella.ledger.notices.ProgressTimer._EVERY_S", 0)
    if not has_threads:
        monkeypatch.setattr(
            "concurrent.futures.thread.ThreadPoolExecutor._adjust_thread_count", refuse
        )

    changes = shell("mkdir a b; seq 1100 | split -l 2 -a 3 - a/; seq 600 | split -l 1 -a 3 - b/")
    after = snapshot(root)
    undo = shell.undo()

    assert changes == changes_between({}, after)
    assert (snapshot(root), "of 1,152 paths" in shell.notices) == ({}, True)
    shell.undo(undo)
    assert snapshot(root) == after
