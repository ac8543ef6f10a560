"""A small project, and a home folder of its own."""

import pytest
from trees import populate

from stella.frontends.hooks.agents import AGENTS


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for agent in AGENTS.values():
        for variable in filter(None, (agent.home_variable, agent.project_variable)):
            monkeypatch.delenv(variable, raising=False)
    return folder


@pytest.fixture
def project(root):
    files = {"a.txt": b"one\ntwo\n", "b.txt": b"bee\n", "sub/c.txt": b"sea\n"}
    populate(root, {**files, "stella.toml": b"", ".gitignore": b"*.log\nbuild/\n"})
    return root
