"""A signal that arrives while a compiled dependency is being imported."""

import json
import os
import signal
import subprocess
import sys

import pytest
from model_server import ModelServer

# The interpreter raises one audit event, with a file name, just before it initializes an extension
# module. The signal comes with the next import, which a Rust module makes as it initializes.
SITECUSTOMIZE = """
import signal, sys
events = []
def hook(event, arguments):
    if event == "import" and (events or (arguments[1] and {module!r} in arguments[0])):
        events.append(arguments[0])
        if len(events) == 2:
            signal.raise_signal({number})
sys.addaudithook(hook)
"""
SEARCH = ("call", "search", '{"pattern": "a+"}')
RUN = ("run", "--no-pipeline", "Say hello.")


@pytest.fixture
def signal_in(tmp_path):
    """The environment of a Python that is signalled while it loads that extension module."""

    def environment(module, number):
        text = SITECUSTOMIZE.format(module=module, number=int(number))
        (tmp_path / "sitecustomize.py").write_text(text)
        return {**os.environ, "PYTHONPATH": str(tmp_path)}

    return environment


@pytest.mark.parametrize(
    ("module", "arguments", "number"),
    [
        ("jsonschema_rs", SEARCH, signal.SIGINT),
        ("jsonschema_rs", SEARCH, signal.SIGTERM),
        ("jsonschema_rs", SEARCH, signal.SIGHUP),
        # This one comes before the command's own flags have been parsed.
        ("_cffi_backend", SEARCH, signal.SIGTERM),
        ("pydantic_core", RUN, signal.SIGTERM),
    ],
)
def test_the_command_ends_with_the_usual_code_and_json(
    cli, signal_in, monkeypatch, module, arguments, number
):
    with ModelServer() as server:
        model, url = server.model("chat", monkeypatch)
        flags = ("--output-format", "json", "--model", model, "--base-url", url)
        done = cli(*arguments, *flags, env=signal_in(module, number))

    assert done.returncode == 128 + number, done.stderr
    document, reason = json.loads(done.stdout), f"interrupted by {number.name}"
    assert (document["status"], document["reason"]) == ("aborted", reason)
    assert "run_id" in document
    assert "panic" not in done.stderr


def test_the_signal_does_not_wait_for_the_rest_of_a_large_library(cli, signal_in):
    env = {**signal_in("pydantic_core", signal.SIGHUP), "PYTHONPROFILEIMPORTTIME": "1"}

    done = cli("mcp", "serve", env=env)

    assert (done.returncode, done.stdout) == (129, "")
    assert "stella: interrupted by SIGHUP" in done.stderr
    assert "pydantic_core" in done.stderr
    assert "mcp.server.stdio" not in done.stderr


def test_a_session_raises_keyboard_interrupt_and_stays_usable(root, signal_in):
    script = """
import stella
with stella.Session(".") as session:
    try:
        session.call("bash", {"command": "echo first"})
    except KeyboardInterrupt:
        print(session.call("bash", {"command": "echo second"}).output, end="")
"""
    env = signal_in("jsonschema_rs", signal.SIGINT)

    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, env=env) == b"second\n"
