import os

import pytest
from trees import git


@pytest.fixture(autouse=True)
def home(user_scope, tmp_path, monkeypatch):
    """An empty home folder, in which git looks for its global files."""
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG_HOME"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(folder / "system"))
    return folder


@pytest.fixture
def repository(root, home):
    git(root, "init", "-q", "-b", "main")
    return root
