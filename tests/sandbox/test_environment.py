"""A command's environment follows `os.environ`, though it is cached between launches."""

import os

import pytest

from stella.sandbox import Command


@pytest.fixture
def printed(sandbox_of, root):
    sandbox = sandbox_of(None)
    command = Command(("sh", "-c", "echo ${FIRST-unset} ${SECOND-unset}"), root)
    yield lambda: sandbox.run(command, confined=False).stdout.decode().strip()
    os.unsetenv("FIRST")


def test_each_change_to_os_environ_reaches_the_next_command(printed, monkeypatch):
    assert printed() == "unset unset"
    monkeypatch.setenv("FIRST", "a")
    assert printed() == "a unset"
    monkeypatch.setenv("FIRST", "b")
    assert printed() == "b unset"
    monkeypatch.delenv("FIRST")
    monkeypatch.setenv("SECOND", "b")
    assert printed() == "unset b"


@pytest.mark.parametrize("before", ["unset", "old"])
def test_putenv_counts_only_once_os_environ_has_the_same_value(printed, monkeypatch, before):
    if before != "unset":
        monkeypatch.setenv("FIRST", before)
    printed()

    os.putenv("FIRST", "new")
    assert printed() == f"{before} unset"
    monkeypatch.setenv("FIRST", "new")
    assert printed() == "new unset"
