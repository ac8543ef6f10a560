"""What a command's background processes write just after it has exited."""

import json

import pytest
from confinements import AVAILABLE, IS_LINUX, NATIVE, eventually

import stella
from stella.sandbox.backends import base
from stella.sandbox.process import supervisor

TEE = "exec > >(tee run.log) 2>&1; echo done"
# This `tee` is sure to start after the shell has exited.
LATE_TEE = "exec > >(sleep 0.05; tee run.log) 2>&1; echo done"


@pytest.fixture(params=[*AVAILABLE, "unconfined", *["portable"] * IS_LINUX])
def bash(request, root, monkeypatch):
    is_confined = request.param in AVAILABLE
    options = {"sandbox": "all", "sandbox_backend": request.param} if is_confined else {}
    if request.param == "portable":
        monkeypatch.setattr(base, "why_no_launcher", lambda: "the test is of the portable one")
    with stella.Session(root, **options) as session:

        def bash(line, **arguments):
            return session.call("bash", {"command": line, **arguments})

        bash.is_confined, bash.session = is_confined, session
        yield bash


@pytest.fixture
def endless_wait(monkeypatch):
    """No load can make the wait too short, and a call that sits it out outlasts its daemon."""
    monkeypatch.setattr(supervisor, "_LINGER_S", 3600)


@pytest.mark.usefixtures("endless_wait")
def test_the_output_and_the_log_of_a_tee_are_whole(bash, root):
    assert bash(LATE_TEE).output == "done\n"
    assert (root / "run.log").read_text() == "done\n"
    assert [(each.path, each.lines_added) for each in bash.session.end_turn().shell_changes] == [
        ("run.log", 1)
    ]


@pytest.mark.usefixtures("endless_wait")
def test_a_daemon_that_has_closed_the_output_is_not_waited_for(bash, sleepers):
    line = f"{sleepers.command} >/dev/null 2>&1 &"

    assert bash(line, timeout_ms=600_000).ok
    assert not sleepers.alive() if bash.is_confined else eventually(sleepers.alive)


def test_a_daemon_that_holds_the_output_does_not_hold_the_call(bash, sleepers):
    result = bash(f"{sleepers.command} & echo started", timeout_ms=600_000)

    assert (result.ok, result.output) == (True, "started\n")
    assert not sleepers.alive() if bash.is_confined else eventually(sleepers.alive)


@pytest.mark.parametrize("backend", NATIVE)
def test_the_command_line_keeps_the_output_and_the_log_of_a_tee(cli, root, backend):
    flags = ("--sandbox-backend", backend)

    called = cli.json(*flags, "--sandbox", "all", "call", "bash", json.dumps({"command": TEE}))
    assert (called["output"], (root / "run.log").read_text()) == ("done\n", "done\n")
    (root / "run.log").unlink()

    done = cli(*flags, "exec", "--", "bash", "-c", TEE)
    assert (done.stdout, (root / "run.log").read_text()) == ("done\n", "done\n")


@pytest.mark.parametrize("backend", AVAILABLE)
def test_exec_ends_a_daemon_that_holds_its_output(cli, sleepers, backend):
    line = f"{sleepers.command} & echo started; exit 7"

    done = cli("--sandbox-backend", backend, "exec", "--", "sh", "-c", line)

    assert (done.returncode, done.stdout, sleepers.alive()) == (7, "started\n", [])
