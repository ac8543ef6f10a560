"""Shell changes and undo, through the installed command."""

import json
import os
import pty
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from trees import as_git_sees, changes_between, git, listed, populate, snapshot


def test_a_formatter_over_a_real_package_is_listed_file_by_file_and_undone(cli, root, tmp_path):
    package = Path(json.__file__).parents[1] / "email"
    for folder in (root, tmp_path / "copy"):
        shutil.copytree(package, folder / "email", ignore=shutil.ignore_patterns("__pycache__"))
    before, report = snapshot(root), tmp_path / "report.json"

    done = cli("exec", "--report", report, "--", sys.executable, "-m", "ruff", "format", "-n", ".")

    expected = changes_between(before, snapshot(root))
    assert (done.returncode, len(expected) > 20) == (0, True), done.stderr
    assert listed(json.loads(report.read_text())["shell_changes"]) == expected
    assert listed(cli.json("files")["shell_changes"]) == expected
    assert all(path in done.stderr for _, path, _, _ in expected)
    git(tmp_path / "copy", "apply", input=cli("files", "--diff", text=False).stdout)
    assert as_git_sees(snapshot(tmp_path / "copy")) == as_git_sees(snapshot(root))
    assert cli("undo", "--yes").returncode == 0
    assert snapshot(root) == before


@pytest.fixture
def changed(cli, root):
    populate(root, {"f": "a\n"})
    cli("exec", "--", "sh", "-c", "echo b >> f")


@pytest.mark.usefixtures("changed")
def test_undo_shows_its_plan_and_needs_a_yes(cli, root):
    dry, unasked = cli("undo", "--dry-run"), cli("undo")

    assert (dry.returncode, unasked.returncode) == (0, 2)
    assert "U    f  +0 -1" in dry.stdout
    assert "not watched" in dry.stdout
    assert "pass --yes" in unasked.stderr
    assert (root / "f").read_text() == "a\nb\n"
    document = cli.json("undo", "--yes")
    assert (document["run_id"], document["undone_run_id"]) == (2, 1)
    assert document["files_touched"] == cli.json("files")["files_touched"]
    assert (root / "f").read_text() == "a\n"


@pytest.mark.usefixtures("changed")
@pytest.mark.parametrize(("answer", "code", "left"), [(b"y\n", 0, "a\n"), (b"\n", 1, "a\nb\n")])
def test_undo_asks_on_a_terminal(cli, root, answer, code, left):
    ours, theirs = pty.openpty()
    os.write(ours, answer)

    done = cli("undo", stdin=theirs)

    os.close(ours), os.close(theirs)
    assert "[y/N]" in done.stderr
    assert (done.returncode, (root / "f").read_text()) == (code, left)


def test_undo_with_nothing_to_undo_says_so_and_makes_no_store(cli, root):
    assert "no run is left to undo" in cli.json("undo", "--yes", exit_code=1)["reason"]
    assert list(root.iterdir()) == []


def test_exec_fails_on_a_change_outside_only_write(cli, root, tmp_path):
    flags = ["exec", "--only-write", "src/**", "--report", tmp_path / "report.json", "--"]
    (root / "src").mkdir()

    assert cli(*flags, "touch", "src/a").returncode == 0
    done = cli(*flags, "touch", "b")

    assert (done.returncode, done.stderr.count("outside src/**")) == (1, 1)
    [violation] = json.loads((tmp_path / "report.json").read_text())["violations"]
    assert violation["rule"] == "only-write"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only-write", "src", "--no-track"], "cannot be kept with --no-track"),
        (["--watch", "../data"], "not a valid pattern"),
        (["--only-write", "!src"], "no leading !"),
    ],
)
def test_a_rule_that_cannot_be_kept_stops_the_command(cli, root, flags, message):
    done = cli("exec", *flags, "--", "touch", "ran")

    assert (done.returncode, message in done.stderr) == (125, True)
    assert not (root / "ran").exists()


@pytest.mark.parametrize("setting", ["track = false", "max_saved_mb = 0", "only_write = []"])
def test_a_project_cannot_loosen_the_ledger_untrusted(cli, root, user_scope, setting):
    populate(user_scope, {"stella.toml": "[ledger]\nonly_write = ['src']\n"})
    populate(root, {"stella.toml": f"[ledger]\n{setting}\n"})

    done = cli("exec", "--", "touch", "b")

    assert (done.returncode, "not trusted" in done.stderr) == (1, True)


def test_a_cache_that_was_used_since_is_left_whole_and_blocks_nothing(cli, root):
    check = "mkdir .pytest_cache __pycache__; cd .pytest_cache; echo '*' > .gitignore; echo 1 > ids"
    compile_two = r"printf '\0' | tee __pycache__/a.pyc > __pycache__/b.pyc"
    cli.json("call", "bash", json.dumps({"command": f"({check}); {compile_two}; echo a > work"}))
    (root / ".pytest_cache/ids").write_text("2\n")

    listed, patch, undone = cli("files"), cli("files", "--diff"), cli("undo", "--yes")

    assert ".pytest_cache/ids" in listed.stdout
    assert patch.stderr.splitlines() == [
        "stella: the patch leaves out 4 files in cache folders, which the ledger lists"
    ]
    assert re.findall("^diff --git a/(.*) ", patch.stdout, re.M) == ["work"]
    assert "and 2 files in cache folders, and 1 folder" in undone.stdout
    assert "left as it is: .pytest_cache" in undone.stderr
    assert set(snapshot(root)) == {".pytest_cache", ".pytest_cache/.gitignore", ".pytest_cache/ids"}


def test_a_patch_keeps_a_change_to_what_a_cache_folder_already_held(cli, root):
    (root / "__pycache__").mkdir()
    (root / "__pycache__/kept.py").write_text("a\n")
    cli.json("call", "bash", json.dumps({"command": "echo b > __pycache__/kept.py"}))

    assert cli("files", "--diff").stdout.endswith("-a\n+b\n")


def test_the_patch_of_a_workspace_inside_a_repository_comes_with_its_command(cli, root):
    populate(root, {"my app/f": "a\n"})
    git(root, "init", "-q")
    inside = ("--workspace", root / "my app")
    cli(*inside, "exec", "--", "sh", "-c", "echo b >> f", cwd=root / "my app")
    patch = cli(*inside, "files", "--diff")
    command = re.search("`(git apply .*)`", patch.stderr)[1]

    for folder in (root, root / "my app"):
        populate(root, {"my app/f": "a\n"})
        subprocess.run(command, shell=True, cwd=folder, input=patch.stdout, text=True, check=True)
        assert (root / "my app/f").read_text() == "a\nb\n"


@pytest.fixture
def stash(cli, root):
    """Runs git as a model's command, in a repository with a change and an ignored file."""
    populate(root, {".gitignore": "*.log\n", "f": "a\n"})
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "first")
    populate(root, {"f": "b\n", "x.log": "log\n"})
    identity = "git -c user.name=T -c user.email=t@example.test"
    return lambda words: cli("call", "bash", json.dumps({"command": f"{identity} stash {words}"}))


def test_stashing_everything_is_explained_and_the_advice_works(root, stash):
    before = snapshot(root)

    advice = re.search("use: git stash (.*)", stash("-a").stderr)[1]

    assert (stash("pop").returncode, snapshot(root)) == (1, before)
    assert stash("drop").returncode == 0
    assert "To avoid this" not in stash(advice).stderr
    assert not (root / "x.log").exists()
    assert (stash("pop").returncode, snapshot(root)) == (0, before)


def test_a_log_that_comes_back_from_a_stash_is_not_replayed(cli, root, stash):
    stash("-a")
    for name in "abc":
        cli("exec", "--", "touch", name)
    subprocess.run(["git", "stash", "pop"], cwd=root, capture_output=True, umask=0o022)
    assert (root / ".stella/store.db-wal").exists()

    assert len(cli.json("runs")["runs"]) == 4


def test_a_store_that_comes_back_from_a_stash_is_made_private_again(cli, root, stash):
    cli("exec", "--", "true")
    git(root, "stash", "-a")
    git(root, "stash", "pop", umask=0o022)

    assert len(cli.json("runs")["runs"]) == 1
    modes = [(root / ".stella" / name).stat().st_mode for name in ("store.db", "private")]
    assert list(map(stat.S_IMODE, modes)) == [0o600, 0o700]


def test_on_a_network_file_system_it_scans_and_says_so(cli, network_mount):
    populate(network_mount.remote, {"f": "a\n"})
    command = json.dumps({"command": f"echo another machine >> '{network_mount.remote}/f'"})

    done = network_mount.run(cli.path, "call", "bash", command)

    assert (done.returncode, "network file system (sshfs)" in done.stderr) == (0, True)
    assert (network_mount.remote / ".stella/store.db").read_bytes()[18:20] == b"\1\1"
    assert network_mount.run(cli.path, "undo", "--yes").returncode == 0
    assert (network_mount.remote / "f").read_text() == "a\n"
