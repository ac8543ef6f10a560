"""A temporary home folder with made-up keys, in place of the developer's own."""

import os

from trees import populate

from stella.policy import credentials

# Every secret in the tests holds this, and nothing else does.
MARK = "made-up-s3cr3t"
KEY = ".ssh/id_ed25519"


def make_home(folder, monkeypatch):
    for name in os.environ.keys() & credentials._MOVED_BY.keys() - {"STELLA_HOME"}:
        monkeypatch.delenv(name)
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    secrets = KEY, ".netrc", ".config/gh/hosts.yml"
    others = ".ssh/known_hosts", ".bashrc", ".config/gh/config.yml"
    populate(folder, {name: f"{MARK} in {name}\n" for name in secrets})
    populate(folder, dict.fromkeys(others, "harmless\n"))
    return folder


def stored_bytes(folder):
    """All that is on the disk in a store's folder. No session may have it open."""
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
