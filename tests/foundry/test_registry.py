"""The gate, the network, the versions, the launch log and the breaker."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from collections import Counter

import pytest
from toolkit import (
    COUNT,
    FIRST_LINE,
    NOTES,
    adopt,
    call,
    disable,
    enable,
    install,
    needs_seccomp,
    propose,
    rollback,
    rows,
)

import stella
from stella.core.errors import StellaError
from stella.diff import digest

MISSING = {"path": "missing.txt"}


def test_a_tool_registers_only_once_adopted_and_enabled(root):
    staged = propose(root)
    assert "no tool named count" in call(root, "count", NOTES).output

    shutil.copytree(staged, staged.parent, dirs_exist_ok=True)
    assert "never adopted" in call(root, "count", NOTES).output

    adopt(root)
    assert "adopted but not enabled" in call(root, "count", NOTES).output
    assert not any(staged.iterdir())

    enable(root)
    assert call(root, "count", NOTES).output == "3\n"


@pytest.mark.parametrize(("suffix", "old", "new"), [(".sh", "-l", "-c"), (".toml", "A t", "B t")])
def test_an_edit_holds_a_tool_back_until_its_bytes_return(root, session, suffix, old, new):
    path = install(root).with_suffix(suffix)
    assert session.call("count", NOTES).ok
    before, text = path.stat(), path.read_text()

    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"count{suffix} changed since its witness" in session.call("count", NOTES).output
    with pytest.raises(StellaError, match="changed since its witness"):
        enable(root)

    session.end_turn()
    assert not session.call("count", NOTES).ok
    path.write_text(text)
    assert session.call("count", NOTES).ok


def test_deleting_the_foundry_table_does_not_make_a_tool_hand_written(root):
    script = install(root)
    script.chmod(0o755)
    manifest = f'name = "count"\ndescription = "x"\ncommand = ["{script}"]\n'
    script.with_suffix(".toml").write_text(manifest)
    script.with_name("other.toml").write_text(manifest)

    assert "changed since its witness" in call(root, "count", NOTES).output


def test_a_missing_script_is_named(root):
    install(root).unlink()

    assert "count.sh is missing" in call(root, "count", NOTES).output


def test_a_fifo_in_place_of_a_script_holds_the_tool_back_without_blocking(root, session):
    script = install(root)
    assert session.call("count", NOTES).ok

    script.unlink()
    os.mkfifo(script)

    assert "not a regular file" in session.call("count", NOTES).output


def test_a_call_sees_a_disable_from_another_process(root, session, cli):
    install(root)
    assert session.call("count", NOTES).ok

    assert cli("tools", "--disable", "count").returncode == 0

    assert "disabled by a person" in session.call("count", NOTES).output


def test_the_bytes_that_run_are_the_bytes_that_were_digested(root):
    good, evil = b"#!/bin/sh\necho good\n", b"#!/bin/sh\necho evil\n"
    script = install(root, script=good.decode())
    is_done, seen = threading.Event(), Counter()

    def swap():
        with open(script, "r+b", buffering=0) as file:
            while not is_done.wait(0.0001):
                os.pwrite(file.fileno(), good if script.read_bytes() == evil else evil, 0)

    with stella.Session(root, no_track=True) as session:
        assert session.call("count", NOTES).ok
        swapper = threading.Thread(target=swap)
        swapper.start()
        try:
            while seen.total() < 2000 or seen["good\n"] < 200:
                result = session.call("count", NOTES)
                seen[result.output if result.ok else "changed since" in result.output] += 1
        finally:
            is_done.set()
            swapper.join()

    assert set(seen) == {"good\n", True}


@needs_seccomp
def test_the_network_is_denied_unless_the_tool_is_allowed_it(root):
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"(exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}) && echo yes || echo no"
        install(root, script=f"#!/usr/bin/env bash\n{dial}\n")
        assert call(root, "count", NOTES, sandbox_backend="seccomp").output.startswith("no\n")
        assert rows(root, "SELECT denials FROM invocations") == [(1,)]

        (root / "stella.toml").write_text('[foundry]\nnetwork_allowlist = ["count"]\n')
        assert call(root, "count", NOTES).output == "yes\n"
        assert call(root, "count", NOTES, sandbox="all").output.startswith("no\n")
        assert call(root, "count", NOTES, sandbox="all", trust_project=True).output == "yes\n"


def test_a_tool_enabled_with_isolation_is_held_back_where_there_is_none(root):
    install(root)
    assert "enabled with isolation" in call(root, "count", NOTES, sandbox_backend="none").output

    enable(root, sandbox_backend="none")
    assert call(root, "count", NOTES, sandbox_backend="none").ok
    assert not call(root, "count", NOTES, sandbox_backend="none", require=["network"]).ok


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE tool_versions SET script = x'00'",
        "DELETE FROM tool_versions",
        "INSERT OR REPLACE INTO tool_versions SELECT * FROM tool_versions",
    ],
)
def test_the_database_keeps_the_history_append_only(root, statement):
    install(root)

    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        rows(root, statement)


def test_repeated_rollbacks_walk_back_and_name_their_source(root):
    scripts = [COUNT, FIRST_LINE, "#!/bin/sh\necho third\n"]
    for each in scripts:
        path = install(root, script=each)
    disable(root)

    for source in (2, 1, 1):
        assert rollback(root).source == source
        assert path.read_text() == scripts[source - 1]
    assert rollback(root, to=3).version == 7
    assert call(root, "count", NOTES).output == "third\n"
    with pytest.raises(StellaError, match="no version 9"):
        rollback(root, to=9)


def test_an_adoption_that_cannot_place_its_files_changes_nothing(root):
    staged = propose(root)
    (staged.parent / "count.sh").mkdir()

    with pytest.raises(StellaError, match="is a folder"):
        adopt(root)

    assert rows(root, "SELECT * FROM tool_versions") == []
    assert sorted(os.listdir(staged.parent)) == ["count.sh", "proposed"]
    assert sorted(os.listdir(staged)) == ["count.sh", "count.toml"]


def test_a_rollback_killed_between_its_two_files_is_finished_by_the_next_process(root):
    install(root)
    install(root, script=FIRST_LINE, keys="timeout_ms = 9000")
    program = (
        "import os, sys; from stella.cli import main; replace = os.replace\n"
        "os.replace = lambda *paths, **fds: (replace(*paths, **fds), os._exit(9))\n"
        "main(['tools', '--rollback', 'count'])"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=root, check=False).returncode == 9

    assert call(root, "count", NOTES).output == "3\n"


def test_every_launch_writes_a_row_and_refused_input_is_not_launched(root, session):
    install(root, foundry='gap_id = "abc"')
    for given in (NOTES, {"path": 1}, {"path": "/dev/null"}):
        session.call("count", given)

    columns = "tool, script_digest, gap_id, exit_status, timed_out, output_bytes, denials"
    measured = "duration_ms > 0 AND cpu_ms >= 0 AND backend != 'none'"
    assert rows(root, f"SELECT {columns} FROM invocations WHERE {measured}") == 2 * [
        ("count", digest(COUNT.encode()), "abc", 0, 0, 2, 0)
    ]


@pytest.mark.parametrize(
    ("launches", "why"),
    [
        ("xx.xx.", None),
        (".xxx", "3 failures in a row"),
        ("x.x.x.x.x.", None),
        ("xx.x.x.x.x", "6 of the last 10"),
        ("xx.xx.xx.", None),
        ("xx.xx.xx..", "6 of the last 10"),
        ("x.x.x.x.x.x.x", None),
    ],
)
def test_the_breaker_trips_at_its_edges(root, session, launches, why):
    install(root, script=FIRST_LINE)
    for launch in launches:
        result = session.call("count", NOTES if launch == "." else MISSING)
        assert "held back" not in result.output

    [(tripped,)] = rows(root, "SELECT tripped FROM tool_states")
    assert (why and why in tripped) or tripped is why
    assert session.call("count", NOTES).ok == (why is None)


def test_only_a_new_version_resets_the_breaker_and_a_timeout_is_a_failure(root, session):
    (root / "slow").write_text("")
    install(root, script="#!/bin/sh\n[ \"$STELLA_INPUT_PATH\" != slow ] || sleep 30; echo ok\n",
            keys="timeout_ms = 1500")  # fmt: skip
    (root / "stella.toml").write_text("[foundry]\nbreaker_consecutive_failures = 1\n")
    assert "timed out" in call(root, "count", {"path": "slow"}).output

    assert "breaker tripped" in session.call("count", NOTES).output
    disable(root)
    with pytest.raises(StellaError, match="breaker tripped"):
        enable(root)

    rollback(root)
    assert session.call("count", NOTES).ok


def test_no_call_leaves_its_script_unreadable_for_the_next(root, session):
    install(root, script='#!/bin/sh\necho ran\nchmod 0 "$0" || true\n')

    assert [session.call("count", NOTES).output for _ in range(2)] == ["ran\n"] * 2


def test_a_tool_runs_on_a_python_without_memfd_create(root, session, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    install(root, script="#!/bin/sh\necho as under conda\n")

    assert session.call("count", NOTES).output == "as under conda\n"


@pytest.mark.parametrize("suffix", [".sh", ".toml"])
def test_a_file_that_grows_between_two_calls_is_held_back(root, session, suffix):
    install(root)
    assert session.call("count", NOTES).ok

    with open(root / f".stella/tools/count{suffix}", "a") as file:
        file.write("\n")

    assert "changed since its witness" in session.call("count", NOTES).output


def test_a_hand_written_script_saved_with_crlf_is_told_so(root, session):
    script = root / ".stella/tools/hello.sh"
    script.parent.mkdir(parents=True)
    script.write_bytes(b"#!/bin/sh\r\necho hello\r\n")
    script.chmod(0o755)
    manifest = f'name = "hello"\ndescription = "Greet"\ncommand = ["{script}"]\n'
    script.with_suffix(".toml").write_text(manifest)

    assert "hello.sh has CRLF line endings" in session.call("hello").output


def test_listing_the_tools_creates_no_store_for_a_stray_temp_file(root):
    (root / ".stella/tools").mkdir(parents=True)
    (root / ".stella/tools/.count.sh.new").write_text(COUNT)

    with stella.Session(root) as session:
        session.tools()

    assert not (root / ".stella/store.db").exists()


def test_an_ordinary_turn_logs_no_ignored_error_from_the_foundry(root, caplog):
    install(root)
    caplog.set_level("DEBUG", "stella")
    caplog.clear()

    assert call(root, "count", NOTES).ok

    sources = [each.pathname for each in caplog.records if "ignored" in each.getMessage()]
    assert not [each for each in sources if "/stella/foundry/" in each or "/stella/tools/" in each]
