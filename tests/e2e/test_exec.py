"""stella exec, through the installed command."""

import json
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from confinements import (
    AVAILABLE,
    IS_LINUX,
    NATIVE,
    PYTHON,
    Machine,
    Sleepers,
    eventually,
    only_if,
)
from listeners import Listener

REACH = """
import socket, sys
kind, port = sys.argv[1], int(sys.argv[2])
family, host = (socket.AF_INET, "127.0.0.1") if kind[-1] == "4" else (socket.AF_INET6, "::1")
try:
    client = socket.socket(family, socket.SOCK_STREAM if "tcp" in kind else socket.SOCK_DGRAM)
    client.connect((host, port))
    client.send(b"x")
except OSError:
    pass
"""
HOLD_WRITES = [name for name in AVAILABLE if "writes" in Machine(name).promised]


@pytest.fixture
def sleepers():
    with closing(Sleepers()) as sleepers:
        yield sleepers


@pytest.fixture
def listener():
    listener = Listener("tcp4", None)
    with listener.socket:
        yield listener


def reach(listener, kind="tcp4"):
    return [*PYTHON, "-c", REACH, kind, listener.target]


def report_of(cli, root, *arguments, exit_code=0):
    done = cli("exec", "--report", root.parent / "report.json", *arguments)
    assert done.returncode == exit_code, done.stderr
    return json.loads((root.parent / "report.json").read_text()), done


def test_stdio_the_whole_environment_and_the_exit_code_pass_through(cli, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "kept")

    done = cli("exec", "--", "sh", "-c", "cat; echo $DEPLOY_TOKEN >&2; exit 42", input="\x1b[1min")

    assert (done.returncode, done.stdout) == (42, "\x1b[1min")
    assert done.stderr.startswith("kept\n")


def test_a_quiet_command_stays_quiet_and_is_reported(cli, root):
    report, done = report_of(cli, root, "--", "true")

    assert (done.stdout, done.stderr) == ("", "")
    assert report.pop("duration_ms") > 0
    assert all(report.pop(key) for key in ("started_at", "stella_version", "platform", "policy"))
    assert report == {
        "schema_version": 1,
        "command": ["true"],
        "cwd": str(root),
        "started": True,
        "commit": None,
        "records_denials": bool(NATIVE),
        "run_id": 1,
        "exit_code": 0,
        "timed_out": False,
        "backend": AVAILABLE[0],
        "guarantees": list(Machine(AVAILABLE[0]).promised),
        "denials": [],
        "violations": [],
        "shell_changes": [],
        "connections": [],
        "undo_run_id": None,
    }


@pytest.mark.parametrize("kind", ["tcp4", "tcp6", "udp4", "udp6"])
def test_a_listener_is_reached_only_without_the_sandbox(cli, kind):
    listener = Listener(kind, None)
    with listener.socket:
        subprocess.run(reach(listener, kind), check=True)
        assert listener.was_reached(wait=5)

        assert cli("exec", "--", *reach(listener, kind)).returncode == 0
        assert not listener.was_reached()


def test_allow_network_lets_it_through_and_the_report_says_so(cli, root, listener):
    report, _ = report_of(cli, root, "--allow-network", "--", *reach(listener))

    assert listener.was_reached(wait=5)
    assert "network" not in report["guarantees"]


@only_if("seccomp" in NATIVE)
@pytest.mark.parametrize("is_strict", [False, True])
def test_a_denial_is_shown_reported_and_stored(cli, root, listener, is_strict):
    flags = ["--sandbox-backend", "seccomp", *["--fail-on-denial"] * is_strict]

    report, done = report_of(cli, root, *flags, "--", *reach(listener), exit_code=int(is_strict))

    assert f"denied connect to {listener.address}" in done.stderr
    assert [each["address"] for each in report["denials"]] == [listener.address]
    assert [each["rule"] for each in report["violations"]] == ["denial"] * is_strict
    with closing(sqlite3.connect(root / ".stella/store.db")) as store:
        rows = store.execute("SELECT run_id, call, address FROM denials").fetchall()
    assert rows == [(report["run_id"], "connect", listener.address)]


@only_if("seccomp" in NATIVE)
def test_sandbox_all_confines_bash_and_tells_the_model(cli, listener):
    call = ["call", "bash", json.dumps({"command": f": > /dev/tcp/127.0.0.1/{listener.target}"})]
    assert cli.json(*call)["ok"]
    assert listener.was_reached(wait=5)

    result = cli.json("--sandbox", "all", "--sandbox-backend", "seccomp", *call, exit_code=1)

    assert f"the sandbox refused connect to {listener.address}" in result["output"]
    assert not listener.was_reached()


def test_pass_env_hands_a_secret_to_a_tool(cli, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "handed")
    call = ["call", "bash", '{"command": "echo ${DEPLOY_TOKEN-withheld}"}']

    assert cli.json(*call)["output"] == "withheld\n"
    assert cli.json("--pass-env", "DEPLOY_TOKEN", *call)["output"] == "handed\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--sandbox-backend", "none"], "network guarantee is required"),
        (["--sandbox-backend", "none", "--allow-network", "--require", "writes"], "writes"),
        (["--allow-network", "--require", "network"], "allowed the network"),
        (["--allow-network", "--fail-on-denial"], "record of denials"),
        (["--sandbox-backend", "seatbelt" if IS_LINUX else "seccomp"], "not available"),
    ],
)
def test_a_missing_guarantee_is_125_and_nothing_runs(cli, root, flags, words):
    done = cli("exec", *flags, "--", "touch", "ran")

    assert (done.returncode, words in done.stderr) == (125, True)
    assert not (root / "ran").exists()


def test_an_earlier_report_never_stands_for_a_command_that_did_not_start(cli, root):
    earlier, _ = report_of(cli, root, "--", "true")

    report, _ = report_of(cli, root, "--sandbox-backend", "none", "--", "true", exit_code=125)

    assert (list(report), report["exit_code"], report["guarantees"]) == (list(earlier), 125, [])


def test_a_report_that_cannot_be_written_stops_the_command_from_starting(cli, root):
    done = cli("exec", "--report", "/proc/new/report.json", "--", "touch", "ran")

    assert (done.returncode, "cannot write the report" in done.stderr) == (125, True)
    assert not (root / "ran").exists()


def test_a_report_goes_to_a_new_folder_or_in_its_turn_to_a_log(cli, root):
    line = '{ "$0" exec --report /dev/stdout true; echo after; } > ../log'

    subprocess.run(["sh", "-ec", line, cli.path], cwd=root, check=True)
    cli("exec", "--report", "a/b", "true")

    report, after = (root.parent / "log").read_text().splitlines()
    assert (json.loads(report)["exit_code"], after) == (0, "after")
    assert json.loads((root / "a/b").read_text())["exit_code"] == 0


def test_a_command_that_ran_with_no_guarantee_is_not_passed_over_in_silence(cli):
    done = cli("exec", "--sandbox-backend", "none", "--allow-network", "true")
    assert (done.returncode, "no guarantee" in done.stderr) == (0, True)


def test_a_timeout_that_is_no_number_is_wrong_usage(cli):
    assert cli("exec", "--timeout", "nan", "true").returncode == 2


def test_a_program_that_cannot_run_has_the_shells_codes(cli, root):
    missing, folder = cli("exec", "--", "no-such-program"), cli("exec", "--", root)

    assert (missing.returncode, folder.returncode) == (127, 126)
    assert missing.stderr == "stella: no-such-program: command not found\n"


def test_a_timeout_is_124_and_leaves_nothing(cli, root, sleepers):
    line = f"({sleepers.command} &); {sleepers.command}"

    report, _ = report_of(cli, root, "--timeout", "0.3", "--", "sh", "-c", line, exit_code=124)

    assert report["timed_out"]
    assert sleepers.alive() == []


def test_a_new_control_file_turns_0_into_1(cli, root):
    report, done = report_of(cli, root, "--", "touch", "stella.toml", exit_code=1)

    assert [each["rule"] for each in report["violations"]] == ["control-files"]
    assert "stella.toml was created" in done.stderr


@pytest.mark.parametrize("backend", HOLD_WRITES)
def test_a_refused_write_names_the_flag_that_allows_it(cli, refused_folder, backend):
    touch = ["--sandbox-backend", backend, "--", "touch", refused_folder / "file"]

    assert f"add --writable {refused_folder}\n" in cli("exec", *touch).stderr
    assert not (refused_folder / "file").exists()
    assert cli("exec", "--writable", refused_folder, *touch).returncode == 0


@pytest.mark.parametrize("backend", HOLD_WRITES)
def test_dev_stderr_works_when_it_is_a_file_outside(cli, root, backend):
    argv = [cli.path, "--sandbox-backend", backend, "exec", "sh", "-c", "echo said > /dev/stderr"]

    with (root.parent / "log").open("w") as log:
        subprocess.run(argv, cwd=root, stderr=log, check=True)

    assert (root.parent / "log").read_text() == "said\n"


def test_a_planted_link_does_not_steer_the_report(cli, root):
    victim = root.parent / "report.json"
    victim.write_text("as it was")

    cli("exec", "--report", "report.json", "--", "ln", "-s", victim, "report.json")
    through_folder = cli("exec", "--report", "out/report.json", "--", "ln", "-s", "..", "out")

    assert victim.read_text() == "as it was"
    assert json.loads((root / "report.json").read_text())["exit_code"] == 0
    assert through_folder.returncode == 125


def test_a_network_socket_as_stdout_is_refused_and_a_local_pair_is_not(cli, root, listener):
    def run_with(stdout):
        argv = [cli.path, "exec", "echo", "sent"]
        return subprocess.run(argv, cwd=root, stdout=stdout, stderr=subprocess.PIPE, check=False)

    ours, theirs = socket.socketpair()
    with ours, theirs, socket.create_connection(listener.socket.getsockname()) as connection:
        refused = run_with(connection)
        run_with(theirs)

        assert (refused.returncode, b"stdout is a socket" in refused.stderr) == (125, True)
        assert ours.recv(10) == b"sent\n"


def test_a_closed_stdin_reads_as_empty(cli, root):
    done = subprocess.run(
        ["sh", "-c", '"$0" exec -- wc -c <&-', cli.path], cwd=root, capture_output=True, check=True
    )
    assert done.stdout.split() == [b"0"]


@pytest.mark.parametrize(("trap", "code"), [("exit 7", 7), ("", 143)])
def test_sigterm_reaches_the_command_and_ends_it_if_ignored(cli, root, sleepers, trap, code):
    line = f"trap '{trap}' TERM; {sleepers.command} & wait"
    with subprocess.Popen([cli.path, "exec", "sh", "-c", line], cwd=root) as stella:
        assert eventually(sleepers.alive)

        stella.send_signal(signal.SIGTERM)

    assert (stella.returncode, sleepers.alive()) == (code, [])


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_stella_inside_stella_falls_back_to_seccomp(cli, root, listener, backend):
    inner = [cli.path, "exec", "--report", "inner.json", "--", *reach(listener)]

    report, done = report_of(cli, root, "--sandbox-backend", backend, "--", *inner)

    assert json.loads((root / "inner.json").read_text())["backend"] == "seccomp"
    assert ("no ledger will be kept" in done.stderr) == (backend == "namespaces")
    assert report["denials"] == []
    assert not listener.was_reached()


@only_if(NATIVE)
def test_exec_loads_no_heavy_library(root):
    script = "import sys; from stella.cli import main; main(['exec', 'true']); print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()

    assert {"anthropic", "openai", "rich", "socket", "subprocess", "tempfile"}.isdisjoint(loaded)


def test_an_interrupted_run_still_reports_a_changed_control_file(cli, root, script):
    model = script(("bash", {"command": "touch stella.toml; sleep 60"}))
    flags = ["--output-format", "json", "--sandbox", "all", "--model", model]
    argv = [cli.path, *flags, "run", "--no-pipeline", "Wait"]
    with subprocess.Popen(argv, cwd=root, stdout=subprocess.PIPE) as stella:
        assert eventually((root / "stella.toml").exists, 60)

        stella.send_signal(signal.SIGTERM)

        summary = json.load(stella.stdout)
    assert [each["rule"] for each in summary["violations"]] == ["control-files"]


def test_caches_share_one_line_of_the_summary_but_are_all_in_the_report(cli, root):
    script = "mkdir -p a/__pycache__ && touch a/__pycache__/x.pyc a/__pycache__/y.pyc a/b.py"

    done = cli("exec", "--report", root.parent / "report.json", "--", "sh", "-c", script)

    assert "a/b.py" in done.stderr
    assert "2 files in cache folders" in done.stderr
    assert ".pyc" not in done.stderr
    assert len(json.loads((root.parent / "report.json").read_text())["shell_changes"]) == 3


def test_a_current_folder_that_is_gone_is_named(cli, root):
    line = f'mkdir gone && cd gone && rmdir ../gone && "$0" exec --workspace {root} -- true'

    done = subprocess.run(["sh", "-c", line, cli.path], cwd=root, capture_output=True, text=True)

    assert (done.returncode, "folder no longer exists" in done.stderr) == (125, True)
