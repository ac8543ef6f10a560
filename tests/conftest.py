"""What every test shares: a private user scope, no real key, and the installed command."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from model_server import ModelServer
from network_mount import mounted_over_sftp
from warm_python import WarmPython

import stella

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's `&` and `nohup` hand these down as ignored, and so would every process of the tests.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

COMMAND = Path(sys.executable).with_name("stella")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A user's machine may lack a program or a kernel feature, but CI must run everything."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def user_scope(tmp_path_factory, monkeypatch):
    """Keep the developer's own settings, keys and proxies out of every test."""
    for name in list(os.environ):
        is_ours = name.startswith(("STELLA_", "GIT_CONFIG_")) and name != "STELLA_SIMD"
        if is_ours or name.upper().endswith(("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_PROXY")):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("user-scope")
    monkeypatch.setenv("STELLA_HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    # Git's default ignore file is there.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.with_name("no-xdg-config")))
    return folder


@pytest.fixture
def root(tmp_path):
    """An empty workspace folder."""
    folder = tmp_path.resolve() / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def refused_folder():
    """A folder that a confined command cannot write, not even through a throwaway layer."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder).resolve()


@pytest.fixture
def cli(root):
    """Run the installed command in the workspace. No run may end in a traceback."""

    def run(*arguments, **options):
        options = {"cwd": root, "text": True, "timeout": 120, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run([COMMAND, *arguments], capture_output=True, check=False, **options)
        assert 'stella/cli/__init__.py", line' not in os.fsdecode(done.stderr), done.stderr
        return done

    def run_json(*arguments, exit_code=0, **options):
        done = run("--output-format", "json", *arguments, **options)
        assert done.returncode == exit_code, done.stdout + done.stderr
        return json.loads(done.stdout)

    run.path = COMMAND
    run.json = run_json
    return run


@pytest.fixture(scope="module")
def warm_python():
    """For a test that starts many short programs. Other modules check that no child is left."""
    with closing(WarmPython()) as python:
        yield python


@pytest.fixture
def warm_cli(warm_python, root):
    """`cli` at a quarter of the cost, for a command that only sets the scene or reads the store."""

    def run(*arguments):
        program = "import sys, stella.cli; sys.exit(stella.cli.main())"
        done = warm_python.run(program, *arguments, cwd=root)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    run.json = lambda *arguments: json.loads(run("--output-format", "json", *arguments).stdout)
    return run


@pytest.fixture
def network_mount(tmp_path):
    """A folder on sshfs."""
    with mounted_over_sftp(tmp_path) as mount:
        yield mount


@pytest.fixture
def session(root):
    with stella.Session(root) as opened:
        yield opened


@pytest.fixture
def script(tmp_path):
    """Write a model's script, and give its `--model` name. A call is a (name, input) pair."""

    def write(*replies):
        lines = [
            {"text": reply}
            if isinstance(reply, str)
            else {"tool_calls": [{"name": reply[0], "input": reply[1]}]}
            for reply in replies
        ]
        path = tmp_path / "script.jsonl"
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return f"script/{path}"

    return write


@pytest.fixture
def server():
    """A model on loopback, which fails the test if a request broke its format's rules."""
    with ModelServer() as server:
        yield server
    assert server.broken_rules == []
