"""Undo when something has changed since, when runs overlapped, and after a failure."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from trees import listed, populate, snapshot
from waiting import wait_until

import stella

FILES = {"a": "a\n", "src/b": "b\n", "gone/c": "c\n"}
WORK = "echo x | tee -a a src/b; rm -r gone; mkdir new; echo n > new/n"


@pytest.fixture
def before(warm_cli, root):
    """The tree before run 2. Run 1 is a good one, which no mistake may take back."""
    populate(root, FILES)
    warm_cli("exec", "--", "sh", "-c", "echo good > good")
    tree = snapshot(root)
    warm_cli("exec", "--", "sh", "-c", WORK)
    return tree


def states(cli):
    return {run["run_id"]: run["undo"] for run in cli.json("runs")["runs"]}


@pytest.mark.parametrize("by_hand", ["echo a > a", "rm -r new", "mkdir gone; echo c > gone/c"])
def test_a_path_that_is_back_already_counts_as_done(cli, warm_cli, root, before, by_hand):
    subprocess.run(by_hand, shell=True, cwd=root, check=True)

    assert "Run 2 is undone" in cli("undo", "--yes").stdout

    assert (snapshot(root), states(warm_cli)[2]) == (before, "done")


def test_a_refusal_names_the_paths_the_run_and_the_ways_on(cli, warm_cli, root, before):
    warm_cli("exec", "--", "sh", "-c", "echo later >> src/b")
    populate(root, {"a": "mine\n"})
    tree = snapshot(root)

    for flag in ("--dry-run", "--yes"):
        refusal = cli.json("undo", "2", flag, exit_code=1)

        assert refusal["conflicts"] == [
            {"path": "a", "reason": "changed since"},
            {"path": "src/b", "reason": "changed since, by run 3"},
        ]
        assert all(way in refusal["reason"] for way in ("--path", "--skip-conflicts", "--force"))
    assert snapshot(root) == tree


def test_some_paths_can_be_undone_and_the_rest_later(cli, warm_cli, root, before):
    part = cli("undo", "--yes", "--path", "gone/c", "--path", "n")

    assert "Run 2 is partly undone" in part.stdout
    assert snapshot(root).keys() == before.keys()
    assert ((root / "a").read_text(), states(warm_cli)[2]) == ("a\nx\n", "partial")
    assert "matches gone" in cli("undo", "--yes", "--path", "gone").stderr
    assert cli.json("undo", "--yes")["undone_run_id"] == 2
    assert snapshot(root) == before


def test_redoing_a_part_leaves_just_that_part_to_undo(cli, root, before):
    part = cli.json("undo", "--yes", "--path", "src")["run_id"]
    cli("undo", "--yes")
    cli("undo", "--yes", str(part))

    assert listed(cli.json("undo", "--yes")["files_touched"]) == [("U", "src/b", 0, 1)]
    assert snapshot(root) == before


def test_skipping_conflicts_undoes_the_rest_and_can_be_finished(cli, root, before):
    populate(root, {"new/n": "mine\n"})

    skipped = cli.json("undo", "--yes", "--skip-conflicts")["conflicts"]

    assert [each["path"] for each in skipped] == ["new/n"]
    assert snapshot(root).keys() - before.keys() == {"new", "new/n"}
    assert cli("undo", "--yes").returncode == 1
    populate(root, {"new/n": "n\n"})
    assert cli.json("undo", "--yes")["undone_run_id"] == 2
    assert snapshot(root) == before


def test_a_servers_log_stops_no_walk_back(cli, warm_cli, root):
    with ExitStack() as stack:
        argv = ["sh", "-c", "while echo . >> server.log; do sleep 0.01; done"]
        stack.callback(stack.enter_context(subprocess.Popen(argv, cwd=root)).kill)
        for name in "ab":
            wait = 'n=$(wc -l < server.log); while [ "$(wc -l < server.log)" = "$n" ]; do :; done'
            warm_cli("exec", "--", "sh", "-c", f"touch {name}; {wait}")
        size = (root / "server.log").stat().st_size
        wait_until(lambda: (root / "server.log").stat().st_size > size)

        assert cli("undo", "--yes").stderr.endswith("\n  server.log\n")
        undone = [cli.json("undo", "--yes", "--skip-conflicts")["undone_run_id"] for _ in "ab"]

    assert (undone, list(snapshot(root))) == ([2, 1], ["server.log"])


@pytest.mark.parametrize(
    "later",
    [
        "echo mine >> a",
        "rm a; mkdir -p a/deep; echo mine > a/deep/f",
        "rm -r src; echo mine > src",
        "echo mine > gone",
        "rm -r src; ln -s .. src",
    ],
)
def test_force_overwrites_and_its_redo_brings_back_what_was_there(cli, root, before, later):
    subprocess.run(later, shell=True, cwd=root, check=True)
    mine = snapshot(root)
    assert "--force" in cli("undo", "--dry-run").stderr

    forced = cli.json("undo", "--yes", "--force")

    assert snapshot(root) == before
    cli("undo", "--yes", str(forced["run_id"]))
    assert snapshot(root) == mine


def damage(root, text):
    [pack] = (root / ".stella/private/contents").iterdir()
    pack.write_bytes(pack.read_bytes().replace(text[:100].encode(), b"?" * 100, 1))


LARGE = "a line\n" * 50_000
OBSTACLES = {
    "a FIFO": lambda root: ((root / "f").unlink(), os.mkfifo(root / "f")),
    "is damaged": lambda root: damage(root, LARGE),
    "cannot be saved first: it is over 64 GiB": lambda root: os.truncate(root / "f", 65 << 30),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_a_dry_run_foresees_what_even_force_cannot_pass(cli, warm_cli, root, cause):
    populate(root, {"f": LARGE})
    warm_cli("exec", "--", "sh", "-c", "echo x | tee f g")
    OBSTACLES[cause](root)

    dry, real = (cli("undo", "--force", flag) for flag in ("--dry-run", "--yes"))

    assert (dry.returncode, dry.stderr) == (real.returncode, real.stderr)
    assert (dry.returncode, cause in dry.stderr, "--force" in dry.stderr) == (1, True, False)
    assert cli("undo", "--yes", "--skip-conflicts").returncode == 0
    assert not (root / "g").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs setpriv")
def test_a_dry_run_foresees_a_folder_that_cannot_be_written(cli, root, before):
    (root / "src").chmod(0o555)
    # Root ignores modes only while it has its capabilities.
    drop = [] if os.geteuid() else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]

    dry = subprocess.run([*drop, cli.path, "undo", "--dry-run"], cwd=root, capture_output=True)

    assert dry.stderr.endswith(b"src/b: src is a folder that you cannot write\n")


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_overlapping_commands_say_so_and_walk_back(cli, root, tmp_path, first_to_end):
    populate(root, {"shared": "0\n"})
    before, processes = snapshot(root), []
    with ExitStack() as stack:
        for name in "ab":
            start = f"echo {name} >> shared; touch {name}.tmp; echo started"
            script = f"{start}; read _; echo {name} | tee -a shared {name}; rm {name}.tmp"
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen([cli.path, "exec", "sh", "-c", script], cwd=root, **pipes)
            processes.append(stack.enter_context(process))
            assert process.stdout.readline() == b"started\n"
        for process in processes[first_to_end], processes[1 - first_to_end]:
            assert b" overlapped run " in process.communicate(b"\n")[1]

    assert [run["overlapped"] for run in cli.json("runs")["runs"]] == [[1], [2]]
    assert "run 1 overlapped run 2" in cli("files", "1").stderr
    undone = [cli.json("undo", "--yes")["undone_run_id"] for _ in "ab"]
    assert (undone, snapshot(root)) == ([2 - first_to_end, 1 + first_to_end], before)


EDITOR = """
import sys, stella
with stella.Session() as session:
    session.call("search", {})
    print(flush=True)
    sys.stdin.read()
    edit = {"path": "shared", "old_string": "END", "new_string": sys.argv[1] + "\\nEND"}
    assert session.call("edit_file", edit).ok
"""


def test_many_edits_at_once_walk_back_one_by_one(cli, root, session):
    populate(root, {"shared": "END\n"})
    count = int(os.environ.get("EDITORS", "6"))
    with ExitStack() as stack:
        pipes, editors = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE), []
        for number in range(count):
            argv = [sys.executable, "-c", EDITOR, str(number)]
            editors.append(stack.enter_context(subprocess.Popen(argv, cwd=root, **pipes)))
            editors[-1].stdout.readline()
        for editor in reversed(editors):
            editor.stdin.close()
    lines = (root / "shared").read_text().splitlines()

    runs = cli.json("runs", "--limit", "999")["runs"]
    assert [len(run["overlapped"]) for run in runs] == [count - 1] * count
    for left in reversed(range(count)):
        session.undo()
        assert (root / "shared").read_text().splitlines() == [*lines[:left], "END"]


def test_two_runs_that_each_changed_a_file_last_walk_back(root):
    populate(root, {"x": "0\n", "y": "0\n"})
    before = snapshot(root)
    with stella.Session(root) as one, stella.Session(root) as other:
        for number, (session, path) in enumerate(
            [(one, "x"), (other, "x"), (other, "y"), (one, "y")]
        ):
            assert session.call("write_file", {"path": path, "content": f"{number + 1}\n"}).ok
        other.end_turn()

        for _ in range(3):
            one.undo()

    assert snapshot(root) == before


@pytest.mark.parametrize(
    "backend", [[], ["--sandbox-backend", "seccomp"]][: 1 + (sys.platform == "linux")]
)
@pytest.mark.parametrize(
    ("flags", "ending", "code"),
    [
        ([], "exit 7", 7),
        (["--only-write", "src"], "true", 1),
        (["--timeout", "1"], "sleep 60", 124),
    ],
)
def test_a_failed_command_is_taken_back(cli, root, tmp_path, backend, flags, ending, code):
    populate(root, FILES)
    before, report = snapshot(root), tmp_path / "report.json"
    flags = [*flags, *backend, "--report", report, "--undo-on-failure"]

    done = cli("exec", *flags, "--", "sh", "-c", f"{WORK}; {ending}")

    assert (done.returncode, snapshot(root)) == (code, before)
    saved = json.loads(report.read_text())
    assert (saved["undo_run_id"], len(saved["shell_changes"])) == (2, 4)
    assert done.stderr.endswith("an undo followed. `stella files 2` lists it.\n")


def test_a_command_that_passes_or_changes_nothing_has_no_undo(cli, warm_cli, root):
    assert cli("exec", "--undo-on-failure", "touch", "a").returncode == 0
    assert cli("exec", "--undo-on-failure", "false").returncode == 1

    assert (list(snapshot(root)), states(warm_cli)) == (["a"], {1: "available", 2: None})
    assert "--no-track" in cli("--no-track", "exec", "--undo-on-failure", "true").stderr


@pytest.mark.parametrize(("path", "undo_run_id"), [("src/new", None), ("stray", 2)])
def test_a_run_that_breaks_a_rule_is_taken_back(cli, root, script, path, undo_run_id):
    populate(root, FILES)
    before = snapshot(root)
    write = ("write_file", {"path": "src/b", "content": "new\n"})
    model = script(write, ("bash", {"command": f"touch {path}"}), "Done.")
    flags = ["--no-pipeline", "--undo-on-failure", "--only-write", "src", "--model", model]

    summary = cli.json("run", *flags, "work", exit_code=int(bool(undo_run_id)))

    assert (summary["undo_run_id"], snapshot(root) == before) == (undo_run_id, bool(undo_run_id))


def test_dropped_history_gets_a_notice_a_mark_and_its_cause(cli, warm_cli, root, user_scope):
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 3\n"})
    populate(root, {"f": os.urandom(1200 << 10)})

    notices = [cli("exec", "sh", "-c", "head -c 1200k /dev/urandom > f").stderr for _ in range(3)]

    assert ["run 1 can no longer be undone" in each for each in notices] == [False, False, True]
    assert states(warm_cli) == {1: "lost", 2: "available", 3: "available"}
    refusal = cli("undo", "1", "--force", "--dry-run").stderr
    assert refusal.endswith("not saved: it was dropped to keep under [ledger] max_saved_mb\n")


@pytest.fixture
def unsaved(root, user_scope):
    """A file that is too large to save, beside one that is not."""
    populate(user_scope, {"stella.toml": "[ledger]\nmax_saved_mb = 1\n"})
    populate(root, {"data/model.bin": os.urandom(3 << 20), "notes": "mine\n"})
    return snapshot(root)


@pytest.mark.parametrize(
    "command",
    [
        "mv data/model.bin moved; chmod 600 moved",
        "mv data other",
        "mv data/model.bin notes",
        "mv data/model.bin data/model.old; echo new > data/model.bin",
    ],
)
def test_a_moved_file_that_is_not_saved_is_moved_back_and_forward(
    cli, warm_cli, root, unsaved, command
):
    warm_cli("exec", "--", "sh", "-c", command)
    after = snapshot(root)

    undo = cli.json("undo", "--yes")

    assert snapshot(root) == unsaved
    cli.json("undo", "--yes", str(undo["run_id"]))
    assert snapshot(root) == after


def test_what_may_be_the_only_copy_of_a_lost_file_is_never_removed(cli, root, unsaved):
    pack = "(echo header; cat data/model.bin) > packed; rm data/model.bin notes; false"

    failed = cli("exec", "--undo-on-failure", "--", "sh", "-c", pack)
    forced = cli("undo", "1", "--yes", "--force", "--skip-conflicts", "--path", "packed")

    assert "packed: it cannot be saved first, and may be all that is left of data/" in failed.stderr
    assert forced.stdout.endswith("Nothing more of run 1 could be undone.\n")
    assert (root / "packed").read_bytes() == b"header\n" + unsaved["data/model.bin"][1]
    assert (root / "notes").exists()


def test_a_renamed_credential_is_moved_back_and_never_copied(cli, warm_cli, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    populate(root, {".ssh/id_ed25519": "made-up-key\n"})
    before = snapshot(root)

    warm_cli("call", "bash", '{"command": "mv .ssh .ssh.bak"}')
    cli.json("undo", "--yes")

    assert snapshot(root) == before
    warm_cli("exec", "--", "mv", ".ssh/id_ed25519", "key")
    warm_cli("exec", "--", "sh", "-c", "echo more >> key")
    warm_cli("call", "edit_file", '{"path": "key", "old_string": "more", "new_string": "less"}')
    assert subprocess.run(["grep", "-rq", "made-up-key", root / ".stella"]).returncode == 1


def test_a_failure_is_not_undone_under_a_run_that_is_still_going(cli, root, session):
    session.call("write_file", {"path": "theirs", "content": "work\n"})

    failed = cli("exec", "--undo-on-failure", "--", "sh", "-c", "touch mine; false")

    assert "the overlapping run 1; `stella undo 2` shows them" in failed.stderr
    assert sorted(snapshot(root)) == ["mine", "theirs"]


def test_what_a_lost_file_was_packed_into_goes_only_by_force(cli, root, unsaved):
    pack = "head -c 9 data/model.bin > model.gz; rm data/model.bin; false"

    failed = cli("exec", "--undo-on-failure", "--", "sh", "-c", pack)

    assert "model.gz: it may be all that is left of data/model.bin" in failed.stderr
    assert (root / "model.gz").read_bytes() == unsaved["data/model.bin"][1][:9]
    cli("undo", "1", "--yes", "--force", "--skip-conflicts")
    assert not (root / "model.gz").exists()
