import os

import pytest
from trees import populate

from stella.policy import credentials
from stella.policy.credentials import credential_paths, credentials_in


@pytest.fixture(autouse=True)
def home(user_scope, tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for name in [*credentials._MOVED_BY, "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"]:
        monkeypatch.delenv(name, raising=False)
    return folder


def credentials_among(root, *paths):
    return list(filter(credentials_in(str(root)), paths))


def test_credentials_are_known_before_they_exist_and_their_neighbours_are_not(home):
    secret = [".ssh", ".ssh/a/id", ".netrc", ".config/gh/hosts.yml", "Library/Keychains/login"]
    plain = ["", ".sshrc", ".config", ".config/gh/config.yml", ".cargo/bin/rg", "app/.npmrc"]

    assert credentials_among(home, *secret, *plain) == secret


def test_the_workspace_may_be_above_beside_or_inside_the_credentials(home, root):
    assert credentials_among(home.parent, "home/.aws/x", ".aws/x") == ["home/.aws/x"]
    assert credentials_among("/", f"{home}/.aws"[1:], ".aws") == [f"{home}/.aws"[1:]]
    assert credentials_among(root, ".ssh/id", ".npmrc") == []
    assert credentials_among(home / ".config", "gcloud/x", "nvim/x") == ["gcloud/x"]
    assert credentials_among(home / ".ssh", "id") == ["id"]
    assert credentials_among(home / ".ssh/old", "id") == ["id"]


def test_links_into_a_dotfiles_repository_are_followed(home, root):
    secret = ["gnupg/key", "config/gcloud/db", "ssh/id", "netrc", "not-yet"]
    populate(root, dict.fromkeys([*secret[:-1], "ssh/README", "config/nvim/init.lua"], ""))
    (home / ".ssh").mkdir()
    links = {".gnupg": "gnupg", ".config": "config", ".ssh/id": "ssh/id", ".ssh/all": "."}
    for name, target in {**links, ".netrc": "netrc", ".pypirc": "not-yet"}.items():
        (home / name).symlink_to(os.path.relpath(root / target, (home / name).parent))

    assert credentials_among(root, *secret, "ssh/README", "config/nvim/init.lua") == secret
    assert all(path == os.path.realpath(path) for path in credential_paths())


def test_variables_add_places_and_the_defaults_stay(home, root, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", f"{root}/xdg/")
    monkeypatch.setenv("CARGO_HOME", f"{root}/cargo")
    monkeypatch.setenv("KUBECONFIG", f"{root}/one::{root}/two")
    monkeypatch.setenv("GNUPGHOME", "relative")
    monkeypatch.chdir(root)
    secret = ["xdg/gh/hosts.yml", "cargo/credentials.toml", "one", "two"]

    assert credentials_among(root, *secret, "cargo/bin/rg", "relative") == secret
    assert f"{home}/.config/gh/hosts.yml" in credential_paths()


def test_a_link_or_a_variable_cannot_make_everything_a_credential(home, monkeypatch):
    for name, target in {".aws": ".", ".kube": "/", ".netrc": os.devnull, ".ssh": ".ssh"}.items():
        (home / name).symlink_to(target)
    (home / ".gnupg").write_text("a file, where a folder is expected")
    monkeypatch.setenv("GNUPGHOME", str(home.parent))

    assert credentials_among(home, "notes.txt", ".npmrc") == [".npmrc"]
    assert os.devnull not in credential_paths()


def test_an_account_with_no_home_has_only_what_variables_name(root, monkeypatch):
    monkeypatch.setenv("HOME", "nowhere")
    monkeypatch.setenv("NETRC", f"{root}/netrc")

    assert credential_paths() == (f"{root}/netrc",)
