"""A store that cannot be used, a crowd, closed output, no home, the C locale and little memory."""

import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import chain

import psutil
import pytest
from trees import git, need, populate, snapshot
from waiting import wait_until

import stella
from stella.cli import COMMANDS


def call(tool, **arguments):
    return "call", tool, json.dumps(arguments, ensure_ascii=False)


ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
WRITE = call("write_file", path="f", content="new\n")


@pytest.fixture
def store(root):
    """The store of a workspace that has had one run."""
    with stella.Session(root) as session:
        assert session.call("write_file", {"path": "f", "content": "old\n"}).ok
    return root / ".stella/store.db"


def scramble(store):
    """Only past the schema, so that the damage shows in the middle of the work."""
    with closing(sqlite3.connect(store)) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
        [(size,)] = database.execute("PRAGMA page_size")
    with store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)


def make_newer(store):
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA user_version = 9999")


@pytest.mark.parametrize(
    ("spoil", "advice"), [(scramble, "move it away"), (make_newer, "upgrade Stella")]
)
def test_a_store_that_cannot_be_used_stops_the_work_and_stays(cli, root, store, spoil, advice):
    spoil(store)
    before = store.read_bytes(), snapshot(root)

    for command in (WRITE, ["undo", "--yes"], ["runs"]):
        assert advice in cli.json(*command, exit_code=1)["reason"]
    assert cli("exec", "--", "rm", "f").returncode == 125

    assert (store.read_bytes(), snapshot(root)) == before


def test_a_locked_store_is_waited_for_and_the_wait_can_be_interrupted(cli, root, store):
    def start(arguments):
        process = subprocess.Popen([cli.path, *arguments], cwd=root, stdout=subprocess.DEVNULL)
        opened = psutil.Process(process.pid).open_files
        wait_until(lambda: any(file.path == f"{store}-wal" for file in opened()))
        return process

    with closing(sqlite3.connect(store, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        patient, impatient = start(WRITE), start(call("delete_file", path="f"))
        impatient.send_signal(signal.SIGINT)
        assert impatient.wait(20) == 130
        assert (patient.poll(), (root / "f").read_text()) == (None, "old\n")

    assert patient.wait(60) == 0
    assert (root / "f").read_text() == "new\n"


def test_eight_commands_in_a_new_workspace_lose_no_row_and_no_edit(cli, root, script, tmp_path):
    populate(root, {"shared": "END\n"})
    lines = [[f"{writer} {number}" for number in range(10)] for writer in range(8)]
    writers = []
    for number, own in enumerate(lines):
        edits = [{"path": "shared", "old_string": "END", "new_string": f"{x}\nEND"} for x in own]
        model = script(*(("edit_file", edit) for edit in edits), "done")
        os.rename(model.removeprefix("script/"), tmp_path / f"{number}.jsonl")
        command = ["run", "--no-pipeline", "--model", f"script/{tmp_path}/{number}.jsonl", "add"]
        writers.append(subprocess.Popen([cli.path, *command], cwd=root, stdout=subprocess.DEVNULL))

    assert [writer.wait(120) for writer in writers] == [0] * 8
    assert sorted((root / "shared").read_text().splitlines()[:-1]) == sorted(chain(*lines))
    runs = cli.json("runs")["runs"]
    assert [(run["status"], run["lines_added"]) for run in runs] == [("completed", 10)] * 8


ARGUMENTS = {
    "bench": ["--help"],
    "call": WRITE[1:],
    "daemon": ["stop"],
    "diff": ["f", os.devnull],
    "exec": ["--", "echo", "hello"],
    "files": ["--diff"],
    "hooks": ["print", "claude"],
    "mcp": ["list"],
    "report": ["../report.json"],
    "run": ["--no-pipeline", "--model", "script/../script.jsonl", "say it"],
    "undo": ["--yes"],
}
# Into a closed pipe, and with no stdout. The rest exit 141, as if by SIGPIPE, and 1.
EXIT_CODES = {"--help": (1, 1), "bench": (1, 1), "chat": (2, 2), "diff": (1, 2), "exec": (141, 125)}


@pytest.mark.parametrize("name", ["--help", *COMMANDS])
def test_a_closed_stdout_ends_a_command_cleanly_and_loses_no_work(cli, root, store, script, name):
    script("said")
    if name == "report":
        cli("exec", "--report", *ARGUMENTS[name], "true")
    command = [cli.path, name, *ARGUMENTS.get(name, [])]
    options = {"cwd": root, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    reader, writer = os.pipe()
    os.close(reader)

    piped = subprocess.run(command, stdout=writer, **options)
    os.close(writer)
    closed = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], **options)

    assert (piped.returncode, closed.returncode) == EXIT_CODES.get(name, (141, 1))
    assert piped.stderr == "" or name == "chat"
    assert closed.stderr.endswith("stella: cannot write the output: Bad file descriptor\n")
    after = {"call": [b"new\n"], "undo": []}.get(name, [b"old\n"])
    assert [content for _, content in snapshot(root).values()] == after
    with closing(sqlite3.connect(store)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert not database.execute("SELECT * FROM runs WHERE status = 'running'").fetchall()


@pytest.mark.parametrize("has_account", [True, False])
def test_no_home_is_needed(cli, root, has_account):
    stranger = [] if has_account else ["unshare", "--map-user=54321", "--map-group=54321"]
    if stranger:
        need("unshare")
        if subprocess.run([*stranger, "true"]).returncode:
            pytest.skip("needs a user namespace")

    def run(*arguments):
        command, env = [*stranger, cli.path, *arguments], {"PATH": os.environ["PATH"]}
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(*WRITE)
    run("exec", "--", "cp", "f", "g")
    run("undo", "--yes")

    assert snapshot(root).keys() == {"f"}


@pytest.mark.parametrize("locale", [{"LC_ALL": "C"}, ASCII], ids=["plain", "ASCII"])
def test_names_are_the_same_in_the_c_locale_as_in_any_other(cli, root, locale):
    plain = {"env": os.environ | locale, "encoding": "utf-8"}
    populate(root, {"größe/名前.txt": "é\n"})
    before = snapshot(root)
    cli("exec", "--", "touch", "größe/größer")

    edit = call("edit_file", path="größe/名前.txt", old_string="é", new_string="è")
    edited = cli.json("--only-write", "größe/**", *edit, **plain)
    moved = cli.json(*call("bash", command="mv größe/名前.txt größe/é"), **plain)

    assert edited["output"] == "updated größe/名前.txt (+1 -1)"
    assert [each["path"] for each in moved["shell_changes"]] == ["größe/é", "größe/名前.txt"]
    for _ in range(3):
        assert "größe/" in cli("undo", "--yes", **plain).stdout
    assert snapshot(root) == before


def test_a_program_in_an_ascii_locale_shares_a_store_with_one_in_utf8(cli, root):
    populate(root, {"größe/a": "a\n"})
    cli("exec", "--", "true")
    program = (
        "import stella; s = stella.Session(); s.call('bash', {'command': 'rm */a'}); s.close()"
    )

    subprocess.run([sys.executable, "-c", program], cwd=root, env=os.environ | ASCII, check=True)

    assert [each["path"] for each in cli.json("files")["shell_changes"]] == ["größe/a"]


def test_a_run_that_cleans_away_the_store_can_be_undone_whatever_its_files_size(cli, root, script):
    populate(root, {"tracked": "line\n" * 50_000, "stray": "only copy\n" * 50_000})
    git(root, "init", "-q")
    git(root, "add", "tracked")
    before = snapshot(root)
    model = script(
        ("write_file", {"path": "tracked", "content": "short\n"}),
        ("bash", {"command": "git clean -qfdx && test ! -e .stella"}),
        "done",
    )

    summary = cli.json("run", "--no-pipeline", "--model", model, "tidy up")

    assert [(each["path"], each["lines_removed"]) for each in summary["shell_changes"]] == [
        ("stray", 50_000)
    ]
    assert cli("undo", "--yes").returncode == 0
    assert snapshot(root) == before


def limited(kind, most):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (most, most))}


def test_contents_that_could_not_be_kept_from_a_clean_are_owned_up_to(root, monkeypatch):
    monkeypatch.setattr("stella.store.chunks.MAX_PACK_BYTES", 1)
    monkeypatch.setattr("stella.store.open_packs._MAX_OPEN", 2)
    populate(root, {str(number): os.urandom(300_000) for number in range(5)})
    git(root, "init", "-q")
    events = []

    with stella.Session(root, on_event=events.append) as session:
        session.call("bash", {"command": "git clean -qfdx"})

        assert "without 3 packs of saved" in "".join(
            x.message for x in events if x.type == "notice"
        )
        with pytest.raises(stella.StellaError, match=r"(?s)3 paths of run 1 .* damaged or missing"):
            session.undo()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce a memory limit")
def test_limits_hold_under_a_memory_cap(cli, root):
    for name, size in {"huge": 3 << 30, "too large": 65 << 30, "large": 450 << 20}.items():
        with (root / name).open("wb") as file:
            file.write(b"first\n" * 2000)
            file.truncate(size)
    capped = limited(resource.RLIMIT_AS, 400 << 20)

    def output(tool, path, **arguments):
        done = cli(*call(tool, path=path, **arguments), **capped)
        return done.stdout + done.stderr

    assert "limit of 64 GiB" in output("edit_file", "too large", old_string="a", new_string="b")
    assert "(+1 -1)" in output("edit_file", "large", old_string="t\n\0", new_string="!\n\0")
    assert output("read_file", "huge", offset=2, limit=1).startswith("2\tfirst\n")
    assert "narrow the pattern" in output("search", "huge", pattern="first")
