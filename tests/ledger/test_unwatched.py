"""What lies at the edge of the watched tree: ignored files, moved folders, `.git`, credentials."""

import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from trees import git, populate, snapshot

import stella
from stella.config.locations import StoreLocation
from stella.ledger.history import files_of, patch_of

pytestmark = pytest.mark.usefixtures("with_and_without_inotify")
IGNORED = {".gitignore": "data/\n.env\n", "data/orders.csv": "1,a\n", "data/other.csv": "2,b\n"}
COMMIT = "git -c user.name=T -c user.email=t@example.test commit -q"


@pytest.mark.parametrize("has_run_a_command", [False, True])
def test_an_ignored_file_that_a_tool_read_is_watched_from_then_on(shell, root, has_run_a_command):
    populate(root, IGNORED)
    before = snapshot(root)
    if has_run_a_command:
        shell("true")
    shell.session.call("read_file", {"path": "data/orders.csv"})

    assert shell.unnamed("echo 3,c >> data/orders.csv") == [("U", "data/orders.csv", 1, 0)]
    shell.undo()
    assert snapshot(root) == before


def test_an_ignored_file_that_is_written_and_then_appended_to_is_undone(shell, root):
    populate(root, IGNORED)
    before = snapshot(root)
    shell.session.call("write_file", {"path": ".env", "content": "A=1\n"})

    assert shell.unnamed("echo B=2 >> .env") == [("U", ".env", 1, 0)]
    shell.undo()
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("command", "change"),
    [
        ("sed -i.bak s/a/z/ data/orders.csv; rm data/*.bak", ("U", "data/orders.csv", 1, 1)),
        ("cd data && rm orders.csv", ("D", "data/orders.csv", 0, 1)),
        ("echo A=1 > .env", ("C", ".env", 1, 0)),
        ("mkdir data/new; echo 1 > data/new/f", ("C", "data/new/f", 1, 0)),
    ],
)
def test_an_ignored_file_that_a_command_names_is_watched(shell, root, command, change):
    populate(root, IGNORED)
    before = snapshot(root)
    shell("true")

    assert shell(command) == [change]
    shell.undo()
    assert snapshot(root) == before


def test_one_that_a_command_only_reads_is_not_even_copied(shell, root):
    populate(root, IGNORED)

    shell("cat data/orders.csv")

    assert shell.unnamed("echo 3,c >> data/orders.csv") == []


def test_it_breaks_no_only_write_rule_in_this_session_or_the_next(open_shell, root):
    populate(root, IGNORED)
    for is_named in (True, False):
        shell = open_shell(only_write=["src/**"])
        if is_named:
            assert len(shell("echo 3 >> data/orders.csv; sleep 0.05")) == 1
            shell("touch data/other.csv.lock; sleep 0.05; rm data/other.csv.lock")
        else:
            assert shell.unnamed("echo 4 >> data/orders.csv") == []
        assert shell.session.end_turn().violations == ()
    watching = open_shell(only_write=["src/**"], watch=["data"])
    watching("echo 5 >> data/orders.csv")
    assert len(watching.session.end_turn().violations) == 1


@pytest.mark.parametrize(
    "rules",
    [
        {".gitignore": ".env\nmodules/\n"},
        {".gitignore": "/app/.env\n/app/deep/.env\n/app/modules\n"},
        {"app/.gitignore": ".env\nmodules/\n"},
    ],
)
@pytest.mark.parametrize(
    "commands",
    [
        ["mv app service"],
        ["mv app service", "echo more >> service/main.py; mkdir top; mv service top/lib"],
        ["mv app service; mkdir app; echo new > app/main.py"],
    ],
)
@pytest.mark.parametrize("is_repository", [False, True])
def test_a_moved_folder_goes_back_whole_and_forward_again(
    shell, root, rules, commands, is_repository
):
    files = ("main.py", ".env", "deep/.env", "deep/kept.py", "modules/x/index.js")
    populate(root, rules | {f"app/{name}": f"{name}\n" for name in files})
    if is_repository:
        git(root / "app", "init", "-q")
    before = snapshot(root)
    for command in commands:
        shell(command)
    after = snapshot(root)

    undo = shell.undo()

    assert (snapshot(root), (root / "app/.git/HEAD").exists()) == (before, is_repository)
    assert files_of(StoreLocation(root), 1, print).doubts.caveats == ()
    shell.undo(undo)
    assert snapshot(root) == after
    shell.undo()
    assert snapshot(root) == before


def test_a_folder_that_two_runs_moved_goes_back_whole(shell, root):
    populate(root, {".gitignore": ".env\n", "app/.env": "A=1\n", "app/main.py": ""})
    before = snapshot(root)
    for command in ("mv app service", "mv service backend"):
        shell(command)
        shell.session.end_turn()

    shell.undo()
    shell.undo()

    assert snapshot(root) == before


def test_a_new_folder_that_reuses_an_inode_is_not_taken_for_a_move(shell, root):
    populate(root, {".gitignore": ".env\n", "app/.env": "old\n", "app/main.py": ""})
    shell("sleep 0.05")

    shell.unnamed("rm -r app; mkdir service; echo new > service/.env")
    shell.undo()

    assert (os.listdir(root / "app"), os.listdir(root / "service")) == (["main.py"], [".env"])


def test_a_moved_folders_ignored_files_wait_for_its_last_conflict(shell, root):
    populate(root, {".gitignore": ".env\n", "app/.env": "", "app/a": "a\n", "app/b": "b\n"})
    before = snapshot(root)
    shell("mv app service")
    populate(root, {"service/b": "mine\n"})

    shell.session.undo(skip_conflicts=True)

    assert sorted(os.listdir(root / "service")) == [".env", "b"]
    shell.session.undo(force=True)
    assert snapshot(root) == before


@pytest.fixture
def project(root, tmp_path):
    """A repository with a submodule, and with another repository inside it."""
    populate(tmp_path, {"library/lib.c": "int x;\n", "workspace/a": "a\n", "workspace/in/f": "f\n"})
    for folder, path in ((tmp_path / "library", "."), (root / "in", "."), (root, "a")):
        git(folder, "init", "-qb", "main")
        git(folder, "add", path)
        git(folder, "commit", "-qm", "first")
    git(root, "submodule", "-q", "add", tmp_path / "library", "vendor")
    git(root, "commit", "-qm", "vendor")


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("command", "caveat"),
    [
        ("rm -rf in", "the repository in/.git was deleted"),
        (f"echo b >> a; {COMMIT} -am second", "git reset"),
        ("git checkout -qb topic; echo b >> a", "topic"),
        (f"cd in; echo g >> f; {COMMIT} -am second", "in in: "),
    ],
)
def test_the_run_and_the_plan_say_what_in_git_cannot_come_back(shell, root, command, caveat):
    before = snapshot(root)
    shell(command)
    shell.session.end_turn()
    assert caveat in shell.notices
    assert caveat in "".join(files_of(StoreLocation(root), 1, print).doubts.caveats)
    shell.events.clear()

    shell.undo()

    assert (caveat in shell.notices, snapshot(root)) == (True, before)


@pytest.mark.usefixtures("project")
def test_a_deleted_submodule_works_again(shell, root):
    shell("rm -rf vendor")
    shell.session.end_turn()
    assert b".git" not in b"".join(patch_of(StoreLocation(root), None, print))

    shell.undo()

    assert git(root / "vendor", "rev-parse", "--show-toplevel") == b"%b/vendor\n" % bytes(root)
    assert git(root, "status", "--porcelain") == b"?? in/\n"


@pytest.mark.usefixtures("project")
def test_an_undo_that_passes_over_a_commit_says_so(shell, root):
    shell("echo b >> a")
    shell.session.end_turn()
    shell(f"{COMMIT} -am second")

    shell.undo()

    assert "run 2 is later, but has nothing to undo; " in shell.notices


def test_a_store_cannot_make_undo_point_git_at_the_projects_files(shell, root):
    populate(root, {"sub/pointer": "gitdir: ../payload\n"})
    shell("rm sub/pointer")
    shell.session.end_turn()
    with closing(sqlite3.connect(root / ".stella/store.db")) as store, store:
        store.execute("UPDATE transitions SET path = 'sub/.git'")

    with pytest.raises(stella.StellaError, match="would point git at"):
        shell.undo()

    assert os.listdir(root / "sub") == []


def test_credentials_in_the_home_folder_are_watched_but_never_copied(open_shell, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    secrets = {".ssh/id_ed25519": "made-up-1\n" * 20_000, ".aws/credentials": "made-up-2\n"}
    populate(root, {**secrets, ".netrc": "made-up-3\n", "notes": "ordinary\n"})
    shell = open_shell()

    changes = shell("sed -n p .netrc >> .aws/credentials; echo more >> notes")
    shell.session.call("edit_file", {"path": ".netrc", "old_string": "3", "new_string": "4"})
    shell.session.end_turn()

    assert [path for _, path, _, _ in changes] == [".aws/credentials", "notes"]
    with pytest.raises(stella.StellaError, match=r"\.netrc: .* credentials are never copied"):
        shell.undo()
    # Another process reads them, since closing the database here would drop this one's locks.
    found = [
        subprocess.run(["grep", "-rq", text, root / ".stella"]).returncode
        for text in ("ordinary", "made-up")
    ]
    assert found == [0, 1]
