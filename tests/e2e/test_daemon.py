"""The daemon, through the installed command: what a call gets, what is kept, and faults."""

import json
import os
import pty
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confinements import AVAILABLE, IS_LINUX, NATIVE, PYTHON, Sleepers, only_if
from daemons import COMMAND, running_daemon
from listeners import Listener
from trees import git
from waiting import wait_until

linux = only_if(IS_LINUX)
LEAK_TEST_CALLS = int(os.environ.get("LEAK_TEST_CALLS", "200"))


@pytest.fixture
def client(tmp_path):
    """The installed executable, or the build that .ci/sanitize-diff names."""
    if not (built := os.environ.get("EXECUTABLE_UNDER_TEST")):
        return COMMAND
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/stella-python").symlink_to(COMMAND.with_name("stella-python"))
    return Path(shutil.copy(built, tmp_path / "bin"))


@pytest.fixture
def daemon(root):
    with running_daemon(root) as running:
        yield running


@pytest.fixture
def start(client, root):
    with ExitStack() as stack:

        def start(*arguments, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            options = {"cwd": root, "text": True, **pipes, **options}
            process = stack.enter_context(subprocess.Popen([client, *arguments], **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def call(start, daemon):
    """Run a command, and require that the daemon served it, or with `cold` that it did not."""

    def call(*arguments, cold=False, code=0, stdin_text=None, **options):
        served = daemon.status().served
        process = start(*arguments, **options)
        output, errors = process.communicate(stdin_text, timeout=60)
        assert process.returncode == code, errors
        assert daemon.status().served == served + (not cold), daemon.status()
        return output + errors

    return call


@pytest.fixture
def sleepers():
    with closing(Sleepers()) as sleepers:
        yield sleepers


def query(root, sql):
    with closing(sqlite3.connect(root / ".stella/store.db")) as store:
        return store.execute(sql).fetchall()


def bash(script):
    return "call", "bash", json.dumps({"command": script})


@linux
def test_it_starts_once_only_when_asked_and_stops(cli, root):
    cli("exec", "true")
    assert cli.json("daemon", "status", exit_code=1)["running"] is False

    with running_daemon(root) as daemon:
        assert cli.json("daemon", "start")["pid"] == daemon.process.pid
        assert cli.json("daemon", "stop")["pid"] == daemon.process.pid

        assert daemon.has_ended()
        assert "No daemon is running" in cli("daemon", "stop").stdout


@only_if(not IS_LINUX)
def test_it_does_not_start_where_a_peer_cannot_be_checked(cli):
    assert "needs Linux" in cli.json("daemon", "start", exit_code=1)["reason"]


@linux
@pytest.mark.parametrize("backend", NATIVE)
def test_each_command_gets_its_own_callers_surroundings(call, daemon, root, tmp_path, backend):
    script = 'echo "$(umask) ${PWD##*/} ${WHO-nobody} $(cat)" > /dev/stdout; exit 3'
    argv = "--sandbox-backend", backend, "exec", "--", "sh", "-c", script
    callers = [("a", 0o27, "one"), ("b", 0o27, "one"), ("a", 0o2, "one"), ("b", 0o2, None)]

    for number, (folder, umask, who) in enumerate(callers):
        (root / folder).mkdir(exist_ok=True)
        env = os.environ | {"STELLA_WORKSPACE": str(root)} | ({"WHO": who} if who else {})
        with open(tmp_path / f"{number}.out", "w") as output:
            options = {"cwd": root / folder, "umask": umask, "env": env, "stderr": output}
            process = subprocess.Popen(
                [COMMAND, *argv], stdin=subprocess.PIPE, stdout=output, **options
            )
            process.communicate(b"in %d" % number)

        assert process.returncode == 3
        expected = f"{umask:04o} {folder} {who or 'nobody'} in {number}\n"
        assert (tmp_path / f"{number}.out").read_text() == expected
    assert (daemon.status().served, daemon.status().builds) == (4, 3)


@linux
def test_a_prewarmed_sandbox_cannot_reopen_the_last_callers_output(start, daemon, refused_folder):
    log, flags = refused_folder / "log", ("--sandbox-backend", "seccomp", "exec", "sh", "-c")
    with open(log, "w") as output:
        assert start(*flags, f"echo first > {log}", stdout=output).wait() == 0

    assert start(*flags, f"echo second > {log}").wait() != 0

    assert log.read_text() == "first\n"
    assert (daemon.status().served, daemon.status().builds) == (2, 1)


@linux
def test_a_run_is_stored_when_the_client_exits_and_has_no_edit_from_between(call, cli, root):
    call("exec", "sh", "-c", "echo 1 > first")
    (root / "by_hand").write_text("mine\n")

    assert "second" in call("exec", "sh", "-c", "echo 2 > second")

    assert query(root, "SELECT status, session_id FROM runs") == [
        ("completed", 1),
        ("completed", 2),
    ]
    assert cli("undo", "--yes").returncode == 0
    assert sorted(os.listdir(root)) == [".stella", "by_hand", "first"]
    assert call("exec", "true") == ""


@linux
def test_nothing_of_one_call_reaches_the_next(call, root, sleepers):
    (root / ".gitignore").write_text("ignored\n")
    (root / "ignored").write_text("old\n")
    call(*bash(f"{sleepers.command} > /dev/null 2>&1 &"))
    assert sleepers.alive() == []

    # A session refuses to overwrite what has changed since it read it, and watches what it read.
    call("call", "read_file", "-", stdin_text='{"path": "ignored"}')
    call(*bash("true"))
    assert call("exec", "sh", "-c", "echo new > ignored") == ""
    call("call", "write_file", '{"path": "ignored", "content": "newer"}')

    folder = call("--sandbox", "all", *bash('touch "$TMPDIR/left"; echo "$TMPDIR"')).strip()
    assert folder.startswith("/")
    assert not os.path.exists(folder)


@linux
def test_changed_settings_and_policies_hold_from_the_next_call(call, root, tmp_path, user_scope):
    listener = Listener("tcp4", None)
    reach = f"import socket; socket.create_connection(('127.0.0.1', {listener.target}))"
    script = bash(f'{" ".join(PYTHON)} -c "{reach}"')
    policy = tmp_path / "policy.toml"
    with listener.socket:
        call(*script)
        assert listener.was_reached()

        (user_scope / "stella.toml").write_text('[sandbox]\nscope = "all"\n')
        call(*script, code=1)
        assert not listener.was_reached()

    policy.write_text('[ledger]\nonly_write = ["a"]\n')
    call("--policy", policy, "exec", "touch", "a")
    policy.write_text('[ledger]\nonly_write = ["b"]\n')
    assert "only-write violation" in call("--policy", policy, "exec", "rm", "a", code=1)

    (root / "stella.toml").write_text("not TOML")
    assert "stella.toml" in call("exec", "touch", "never", code=125)
    assert not (root / "never").exists()


@only_if("namespaces" in AVAILABLE)
def test_a_repository_made_between_calls_is_protected_and_tmp_is_thrown_away(call, root):
    call("exec", "true")
    subprocess.run(["git", "init", "-q", root], check=True)
    assert "Read-only" in call("exec", "touch", ".git/hooks/pre-commit", code=1)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "late").write_text("seen\n")
        assert "seen" in call("exec", "sh", "-c", f"cat {folder}/late; touch {folder}/left")
        call("exec", "test", "-e", f"{folder}/left", code=1)
        assert os.listdir(folder) == ["late"]


@only_if("namespaces" in AVAILABLE)
def test_a_secret_that_appears_between_calls_is_hidden(call, daemon, root):
    call("--hide-secrets", "exec", "true")
    (root / ".env").write_text("KEY=made-up\n")

    assert "made-up" not in call("--hide-secrets", "exec", "sh", "-c", "cat .env; true")

    assert daemon.status().builds == 1
    assert "made-up" in call("exec", "cat", ".env")


@linux
def test_a_store_that_the_user_removed_stays_removed(call, root):
    call("exec", "echo", "first")
    shutil.rmtree(root / ".stella")

    assert call("exec", "echo", "second") == "second\n"

    assert query(root, "SELECT id, task FROM runs") == [(1, "echo second")]


@linux
def test_what_it_cannot_serve_exactly_takes_the_cold_path(call, daemon, root, tmp_path):
    (root / "inner/.git").mkdir(parents=True)
    call("exec", "true", cwd=root / "inner", cold=True)
    assert daemon.status().last_declined == "the workspace differs"
    assert query(root / "inner", "SELECT task FROM runs") == [("true",)]
    call(f"--workspace={root}", "exec", "true", cwd=tmp_path)
    assert "neither" not in call("diff", "--review", "exec", "call", cold=True, code=2)

    (tmp_path / "input").write_text("by number\n")
    with open(tmp_path / "input") as file:
        fd = file.fileno()
        assert call("exec", "cat", f"/dev/fd/{fd}", pass_fds=[fd], cold=True) == "by number\n"

    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "rb") as terminal:
        call("exec", "test", "-t", "0", stdin=terminal, cold=True)

    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    script = "kill -HUP $$; echo alive"
    assert call("exec", "sh", "-c", script, preexec_fn=nohup, cold=True) == "alive\n"
    large = os.environ | {f"LARGE_{each}": "x" * 100_000 for each in "ABC"}
    call("exec", "sh", "-c", 'test "${#LARGE_C}" = 100000', env=large, cold=True)


@linux
def test_the_status_says_why_a_call_from_here_would_take_the_cold_path(start, daemon):
    def why_cold(**options):
        process = start("daemon", "status", "--output-format", "json", **options)
        status = json.loads(process.communicate()[0])
        assert (status["served"], status["declined"]) == (0, 0)
        return status["why_cold"]

    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    assert why_cold() is None
    assert start("exec", "true", preexec_fn=nohup).wait() == 0
    assert "a signal is ignored" in why_cold(preexec_fn=nohup)
    assert why_cold(env=os.environ | {"PYTHONPATH": "/absent"}) == "PYTHONPATH differs"
    assert "own descriptors" in why_cold(env=os.environ | {"GPG_TTY": "/dev/tty"})
    large = os.environ | {f"LARGE_{each}": "x" * 100_000 for each in "ABC"}
    assert why_cold(env=large) == "the environment is too large"
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "rb") as terminal:
        assert "is a terminal" in start("daemon", "status", stdin=terminal).communicate()[0]


@linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_spares_the_daemon(start, daemon, sleepers, number):
    script = f"trap 'exit 7' {number.name[3:]}; {sleepers.command} & wait"
    process = start("exec", "sh", "-c", script)
    wait_until(sleepers.alive)

    process.send_signal(number)

    assert (process.wait(), sleepers.alive(), daemon.status().served) == (7, [], 1)


@linux
@pytest.mark.parametrize(
    ("kind", "number", "code"),
    [("exec", signal.SIGKILL, -9), ("call", signal.SIGKILL, -9), ("call", signal.SIGINT, 130)],
)
def test_a_killed_clients_command_ends_and_is_recorded(
    start, daemon, cli, sleepers, kind, number, code
):
    script = f"trap '' HUP TERM INT; echo 1 > made; {sleepers.command}"
    process = start(*(bash(script) if kind == "call" else ("exec", "sh", "-c", script)))
    wait_until(sleepers.alive)

    process.send_signal(number)

    process.communicate(timeout=60)
    wait_until(lambda: daemon.status().served == 1)
    assert (process.returncode, sleepers.alive()) == (code, [])
    [run] = cli.json("runs")["runs"]
    assert (run["status"], run["files"], run["recovered"]) == ("aborted", 1, False)


@linux
def test_a_killed_daemon_is_125_and_the_command_runs_once(start, daemon, cli, root, sleepers):
    process = start("exec", "sh", "-c", f"echo ran >> count; {sleepers.command}")
    wait_until(sleepers.alive)

    daemon.process.kill()

    assert "the daemon died" in process.communicate(timeout=60)[1]
    assert process.returncode == 125
    wait_until(lambda: daemon.has_ended() and not sleepers.alive())
    assert start("exec", "true").wait() == 0
    assert (root / "count").read_text() == "ran\n"
    assert [(x["files"], x["recovered"]) for x in cli.json("runs")["runs"]] == [
        (0, False),
        (1, True),
    ]
    # It left no socket behind.
    with running_daemon(root) as second:
        assert (start("exec", "true").wait(), second.status().served) == (0, 1)


@linux
def test_a_stuck_daemon_is_passed_over_and_runs_nothing_late(start, daemon, root):
    daemon.process.suspend()
    assert start("exec", "sh", "-c", "echo ran >> count").wait() == 0

    daemon.process.resume()

    wait_until(lambda: daemon.status().declined == 1)
    assert (daemon.status().served, (root / "count").read_text()) == (0, "ran\n")


@linux
def test_stop_ends_a_running_command_and_records_it(start, daemon, cli, root, sleepers):
    process = start("exec", "sh", "-c", f"touch made; {sleepers.command}")
    wait_until(sleepers.alive)

    cli.json("daemon", "stop")

    assert (process.wait(), daemon.has_ended()) == (143, True)
    assert query(root, "SELECT reason FROM runs") == [("exit code 143",)]


@linux
def test_a_call_overlaps_one_that_is_waiting_for_it(start, daemon, root):
    first = start("exec", "sh", "-c", "touch began; until [ -e go ]; do sleep 0.02; done")
    wait_until((root / "began").exists)

    assert start("exec", "touch", "go").wait() == 0

    assert (first.wait(), daemon.status().served) == (0, 1)


@linux
def test_64_clients_at_once_each_run_once_confined_and_recorded(call, start, daemon, root):
    call("exec", "true")
    script = "echo $0 >> $0.txt; grep NoNewPrivs /proc/self/status"

    clients = [start("exec", "sh", "-c", script, str(number)) for number in range(64)]

    outputs = [each.communicate(timeout=120)[0] for each in clients]
    assert (outputs, {each.returncode for each in clients}) == (["NoNewPrivs:\t1\n"] * 64, {0})
    assert [(root / f"{x}.txt").read_text() for x in range(64)] == [f"{x}\n" for x in range(64)]
    assert query(root, "SELECT status, count(*) FROM runs GROUP BY 1") == [("completed", 65)]
    changed = query(root, "SELECT task, path FROM transitions JOIN runs ON runs.id = run_id")
    assert sum(path == f"{task.split()[-1]}.txt" for task, path in changed) == 64
    assert daemon.status().served > 1


@linux
def test_it_leaves_when_idle_or_when_its_workspace_goes(root):
    with running_daemon(root, "--idle-timeout", "0.3") as daemon:
        wait_until(daemon.has_ended)
    with running_daemon(root) as daemon:
        root.rmdir()
        root.mkdir()
        wait_until(daemon.has_ended)


@linux
def test_it_serves_only_its_own_installation_and_leaves_on_an_upgrade(start, root, tmp_path):
    (other := tmp_path / "other").mkdir()
    for name in ("stella", "stella-python"):
        shutil.copy(COMMAND.with_name(name), other)
    with running_daemon(root, command=[other / "stella"]) as daemon:
        assert start("exec", "true").wait() == 0
        assert daemon.status().last_declined == "the installation of Stella differs"

        os.replace(shutil.copy(other / "stella-python", other / "new"), other / "stella-python")

        wait_until(daemon.has_ended)


@linux
def test_started_as_a_module_it_imports_nothing_from_the_workspace(start, root, monkeypatch):
    monkeypatch.chdir(root)
    with running_daemon(root, command=[sys.executable, "-m", "stella"]) as daemon:
        (root / "jsonschema_rs.py").write_text("open('planted', 'w')\n")

        assert start(*bash("true")).wait() == 0

        assert (daemon.status().served, (root / "planted").exists()) == (1, False)


@linux
def test_many_calls_leave_its_memory_and_descriptors_flat(client, daemon, root):
    calls = [("exec", "true")] * 8 + [("exec", "sh", "-c", "date +%N > file"), bash("true")]

    def footprint_after(count):
        for index in range(count):
            argv = [client, *calls[index % len(calls)]]
            subprocess.run(
                argv, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
        # Until then, the sandboxes of the last few commands may still be open.
        wait_until(lambda: daemon.process.num_threads() <= 2)
        return daemon.process.num_fds(), daemon.process.memory_info().rss >> 10

    fds, kib = footprint_after(max(LEAK_TEST_CALLS // 10, 50))
    later_fds, later_kib = footprint_after(LEAK_TEST_CALLS)

    print(f"descriptors: {fds} to {later_fds}; KiB: {kib} to {later_kib}; {daemon.status()}")
    assert daemon.status().served > LEAK_TEST_CALLS * 0.9
    assert later_fds <= fds + 6
    assert later_kib <= kib + 4096


@only_if("namespaces" in AVAILABLE)
def test_a_worktree_that_was_added_between_two_calls_is_protected(call, root):
    git(root, "init")
    git(root, "commit", "--allow-empty", "-m", "first")
    call("exec", "sleep", "0.05")
    call("exec", "true")
    git(root, "worktree", "add", "--detach", "../other")

    output = call("exec", "tee", ".git/worktrees/other/commondir", stdin_text="x", code=1)

    assert "Read-only file system" in output


@linux
@pytest.mark.parametrize(
    "locale", [{}, {"LANG": "xx_XX.UTF-8"}, {"LC_ALL": "C"}, {"LANG": "C.UTF-8"}]
)
def test_a_command_gets_the_locale_that_it_would_from_a_cold_start(call, root, locale):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))} | locale
    arguments = "exec", "sh", "-c", "echo ${LC_CTYPE-unset}"

    cold = subprocess.check_output([sys.executable, "-m", "stella", *arguments], cwd=root, env=env)

    assert call(*arguments, env=env) == cold.decode()


@only_if("namespaces" in AVAILABLE)
def test_changes_below_a_mount_that_was_made_between_two_calls_are_recorded(root):
    (root / "data").mkdir()
    script = """trap '"$0" daemon stop' EXIT; "$0" daemon start; "$0" exec true
        mount -t tmpfs tmpfs data; "$0" exec touch data/new
        "$0" --output-format json daemon status"""
    argv = ["unshare", "-rm", "sh", "-ec", script, COMMAND]

    done = subprocess.run(argv, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert re.search(r'"served": 2\b', done.stdout), done
    assert query(root, "SELECT path FROM shell_changes") == [("data/new",)]
