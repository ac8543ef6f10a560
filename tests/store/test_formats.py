"""Every release must open a store of each earlier format, so a fixture is never edited."""

import errno
import fcntl
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import chain
from pathlib import Path

import pytest
from toolkit import rows
from trees import need, populate, snapshot

import stella
from stella.chat_session import ChatSession
from stella.config.locations import StoreLocation
from stella.ledger.history import recent_runs
from stella.store.store import APPLICATION_ID, FORMAT, Store, migrations

SCHEMA = "SELECT type, name, sql FROM sqlite_master ORDER BY name"


@pytest.fixture(params=range(1, FORMAT + 1), ids="format{}".format)
def version(request):
    return request.param


@pytest.fixture
def saved(version):
    return Path(__file__).with_name(f"format{version}")


def load(saved, path):
    database = sqlite3.connect(path)
    database.executescript((saved / "store.sql").read_text(encoding="utf-8"))
    return closing(database)


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def old(root, saved):
    """The workspace as it was left, with a write and an undo that were killed half-way."""
    umask = os.umask(0o022)
    try:
        populate(root, files_in(saved / "tree"))
        populate(root / ".stella", files_in(saved / "state"))
    finally:
        os.umask(umask)
    with load(saved, root / ".stella/store.db"):
        return root


def test_the_migrations_are_the_ones_that_made_the_fixture(saved, version):
    with load(saved, ":memory:") as fixture, closing(sqlite3.connect(":memory:")) as fresh:
        for statement in (x for x in chain(*migrations()[:version]) if isinstance(x, str)):
            fresh.execute(statement)

        assert fresh.execute(SCHEMA).fetchall() == fixture.execute(SCHEMA).fetchall()
        assert fixture.execute("PRAGMA application_id").fetchall() == [(APPLICATION_ID,)]


def test_the_fixture_fills_every_table(old):
    tables = [name for kind, name, _ in rows(old, SCHEMA) if kind == "table"]

    assert [name for name in tables if not rows(old, f"SELECT 1 FROM {name}")] == []


def test_its_denials_survive_the_upgrade_and_have_a_name_if_they_had_one(cli, old, version):
    denials = "SELECT id, run_id, call, address, program FROM denials"
    before = rows(old, denials)

    cli.json("runs")

    assert (rows(old, "PRAGMA user_version"), rows(old, denials)) == ([(FORMAT,)], before)
    names = rows(old, "SELECT name FROM denials WHERE name IS NOT NULL")
    assert names == ([] if version == 1 else [("example.com",)])


def test_a_read_only_one_is_shown_as_it_is(cli, old, version):
    need("unshare")
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && cd "$0" && exec "$@"'

    def shown(*arguments):
        stella = [cli.path, "--output-format", "json", *arguments]
        return json.loads(
            subprocess.check_output(["unshare", "-rm", "sh", "-c", mount, old, *stella])
        )

    assert shown("runs")["runs"][-1]["task"] == "count the lines"
    assert "\n one\n-two\n+2\n+3\n" in shown("files", "1", "--diff")["patch"]
    assert rows(old, "PRAGMA user_version") == [(version,)]


def test_its_runs_are_recovered_shown_and_undone(cli, old, version):
    runs = cli.json("runs")["runs"]
    killed, first = cli.json("files", "7"), cli.json("files", "1", "--diff")

    assert [(run["run_id"], run["files"]) for run in runs if run["status"] != "completed"] == [
        (7, 1)
    ]
    assert [(run["task"], run["files"]) for run in (runs[0], runs[-1])] == [
        ("undo run 6", 2),
        ("count the lines", 4 if version == 1 else 5),
    ]
    assert [(each["path"], len(each["events"])) for each in killed["files_touched"]] == [
        ("app.txt", 45),
        ("late.txt", 1),
    ]
    assert first["files_touched"][0]["path"] == r"caf\xe9"
    assert "\n one\n-two\n+2\n+3\n" in first["patch"]
    assert [cli.json("undo", "--yes")["undone_run_id"] for _ in range(3)] == [7, 3, 1]
    assert {path: content for path, (_, content) in snapshot(old).items()} == {
        **({"box": None, "box/kept.log": b"moved with its folder\n"} if version > 1 else {}),
        ".gitignore": b"*.log\n",
        "app.txt": b"one\ntwo\n",
        "large.txt": (b"." * 1023 + b"\n") * (129 if version == 1 else 257),
        "stray.txt": b"moved in\n",
    }


def test_its_tool_still_runs_and_its_conversation_goes_on(cli, old, script):
    [tool] = cli.json("tools", "--status")["tools"]
    model = script(("wc", {"path": "app.txt"}), "Three.")
    summary = cli.json("run", "--no-pipeline", "--continue", "--model", model, "and now?")

    assert (tool["name"], tool["enabled"]) == ("wc", True)
    assert (len(tool["versions"]), len(tool["launches"])) == (1, 1)
    [result] = [event for event in summary["events"] if event["type"] == "tool_result"]
    assert result["output"].split() == ["3", "app.txt"]
    assert summary["shell_changes"] == []
    [(conversation,)] = rows(old, "SELECT content FROM conversations")
    assert json.loads(conversation)["tasks"] == ["count the lines", "and now?"]
    assert "Counted." in conversation


@pytest.mark.parametrize("version", [1])
def test_a_run_after_the_upgrade_does_not_displace_its_conversation(old, script):
    with stella.Session(old, script("Done.")) as session:
        session.run("one-off", pipeline=False)

    with ChatSession(old) as chat:
        assert [each.title for each in chat.conversations()] == ["one-off", "count the lines"]
        assert chat.resume().tasks == ["count the lines"]


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("step", ["_adopt", "_rename"])
def test_a_migration_that_is_killed_loses_nothing(cli, old, step):
    kill = f"format1.{step} = lambda *_: os.kill(os.getpid(), 9)"
    script = f"import os; from stella import cli; from stella.store import format1; {kill}"
    killed = subprocess.run([sys.executable, "-c", f"{script}; cli.main(['runs'])"], cwd=old)

    assert (killed.returncode, rows(old, "PRAGMA user_version")) == (-9, [(1,)])
    assert [cli.json("undo", "--yes")["undone_run_id"] for _ in range(3)] == [7, 3, 1]
    assert (old / "large.txt").stat().st_size == 129 << 10


@pytest.mark.parametrize("version", [1])
def test_a_migration_with_no_room_changes_nothing_and_the_runs_still_show(old, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = files_in(old / ".stella/private/contents")
    monkeypatch.setattr(os, "pwritev", fail)

    with pytest.raises(stella.StoreError, match="free some space"):
        Store(StoreLocation(old))

    assert recent_runs(StoreLocation(old), 99, print)[-1].task == "count the lines"
    assert files_in(old / ".stella/private/contents") == before
    assert rows(old, "PRAGMA user_version") == [(1,)]


@pytest.mark.parametrize("version", [1])
def test_a_damaged_content_is_not_given_a_good_name_by_the_migration(cli, old):
    [content] = (old / ".stella/private/contents").iterdir()
    content.write_bytes(b"!" + content.read_bytes()[1:])

    refusal = cli("undo", "1", "--dry-run").stderr

    assert "large.txt: its old content is not saved: its copy in .stella is damaged" in refusal


@pytest.mark.parametrize("version", [1])
def test_it_is_not_upgraded_under_a_run_of_the_earlier_release(cli, old):
    with (old / ".stella/private/run-7.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)

        assert "is using it for run 7; wait" in cli("runs").stderr

    assert rows(old, "PRAGMA user_version") == [(1,)]
