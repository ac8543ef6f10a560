import os
import re
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from confinements import KERNEL_ABI, Sleepers
from listeners import Listener

from stella.config.settings import SandboxSettings
from stella.sandbox import Command, WorkspaceSandbox
from stella.sandbox.backends import capabilities_of, native


@pytest.fixture
def machine(request, monkeypatch):
    if request.param.abi == KERNEL_ABI:
        yield request.param
        return
    monkeypatch.setattr(native, "kernel_landlock_abi", lambda: request.param.abi)
    capabilities_of.cache_clear()
    yield request.param
    capabilities_of.cache_clear()


@pytest.fixture
def sandbox_of(root, request):
    def make(backend, workspace=root, **settings):
        sandbox = WorkspaceSandbox.standalone(
            workspace, SandboxSettings(backend=backend, **settings)
        )
        request.addfinalizer(sandbox.close)
        return sandbox

    return make


@pytest.fixture
def run(machine, root, sandbox_of):
    """Run a shell line or an argv in a new sandbox. Keywords are `Command`'s."""

    def run(line, *, workspace=root, settings=None, **fields):
        argv = ("bash", "-c", line) if isinstance(line, str) else tuple(map(str, line))
        command = Command(argv, **{"cwd": workspace, "timeout": 60, **fields})
        with closing(sandbox_of(machine.backend, workspace, **(settings or {}))) as sandbox:
            return sandbox.run(command, confined=True, is_last=True)

    return run


@pytest.fixture
def bare(root):
    """The control: the same thing with no sandbox, which must succeed."""

    def run(line, **options):
        argv = ("bash", "-c", line) if isinstance(line, str) else line
        done = subprocess.run(argv, **{"cwd": root, "capture_output": True, **options}, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def outside(root):
    folder = root.parent / "outside"
    folder.mkdir()
    return folder


@pytest.fixture
def listen(request):
    # pytest's own folders are too long for a socket's path.
    folder = os.path.realpath(tempfile.mkdtemp())

    def listen(kind, inside=folder):
        listener = Listener(kind, inside)
        request.addfinalizer(listener.socket.close)
        return listener

    listen.folder = Path(folder)
    yield listen
    shutil.rmtree(folder)


@pytest.fixture
def sleepers():
    sleepers = Sleepers()
    yield sleepers
    sleepers.close()


@pytest.fixture
def repository(root, bare, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    bare("git init -q . && git commit -q --allow-empty -m first")
    return root


@pytest.fixture
def home(refused_folder, monkeypatch):
    """An empty home folder that is not below /tmp, with every cache in its usual place."""
    for name in list(os.environ):
        if re.search(
            r"CACHE|^GO(PATH|ENV)$|^(CARGO|GRADLE_USER)_HOME$|^UV_|^JAVA_TOOL", name.upper()
        ):
            monkeypatch.delenv(name)
    (folder := refused_folder / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder
