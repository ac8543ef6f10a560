"""When tracking falls back to a full scan, and what the debug log says about it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from trees import populate

from stella.config.locations import StoreLocation
from stella.fs.inotify import Inotify
from stella.ledger.history import files_of

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
UTF8 = {"PYTHONUTF8": "1"}
needs_inotify = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")


@pytest.fixture
def full_scans(caplog):
    """The reasons for the full scans since the last call."""
    caplog.set_level("DEBUG", "stella")

    def take():
        messages = caplog.messages
        caplog.clear()
        return [
            each.removeprefix("full scan: ") for each in messages if each.startswith("full scan: ")
        ]

    return take


@needs_inotify
def test_only_the_first_command_of_a_session_needs_a_full_scan(shell, full_scans):
    shell("echo a > f")
    assert full_scans() == ["this is the session's first command"]

    shell("echo b >> f")
    shell.session.end_turn()
    shell("true")
    assert full_scans() == []


def test_without_inotify_every_scan_is_full(shell, full_scans, monkeypatch):
    monkeypatch.setattr(Inotify, "start", lambda _: None)
    shell("true")
    full_scans()

    shell("true")

    assert [why.partition(":")[0] for why in full_scans()] == ["inotify is not started"] * 2


@needs_inotify
@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("ln f g", "g has hard links"),
        ("echo f > .gitignore", "the ignore rules may have changed"),
        ("rm -r .stella", "the store was removed"),
    ],
)
def test_a_full_scan_is_logged_with_its_reason(shell, root, full_scans, command, reason):
    populate(root, {"f": "a\n"})
    shell("true")
    full_scans()

    shell(command)
    shell.session.end_turn()
    shell("true")

    assert full_scans() == [reason]


@needs_inotify
def test_events_lost_to_an_interrupt_are_made_up_by_a_full_scan(shell, full_scans, monkeypatch):
    shell("true")
    run, real = shell.session._runtime.current.run, Inotify.has_events
    full_scans()

    def read_and_lose_events(inotify):
        monkeypatch.setattr(Inotify, "has_events", real)
        inotify.drain()
        raise KeyboardInterrupt

    def command():
        with run.track_changes("a command"):
            (shell.root / "f").write_text("a\n")
            monkeypatch.setattr(Inotify, "has_events", read_and_lose_events)

    with pytest.raises(KeyboardInterrupt):
        command()

    assert full_scans() == ["the last scan was interrupted"]
    assert run.changed_paths() == ["f"]


@pytest.mark.parametrize("locales", [(UTF8, ASCII, UTF8), (ASCII, UTF8, ASCII)])
def test_a_cached_index_gives_no_false_record_in_another_locale(root, locales):
    populate(root, {"d/größe": "a\n", "é/f": "a\n"})
    program = (
        "import stella, sys\nwith stella.Session() as s: s.call('bash', {'command': sys.argv[1]})"
    )

    for locale in locales:
        # The second session outwaits the clock's tick, so that the cache trusts every entry.
        for command in ("echo b | tee -a d/gr*", "sleep 0.05"):
            arguments = [sys.executable, "-c", program, command]
            subprocess.run(arguments, cwd=root, env=os.environ | locale, check=True)

    runs = [files_of(StoreLocation(root), run, print).shell_changes for run in range(1, 7)]
    changed = [[(each.path, each.crud_events) for each in run] for run in runs]
    assert changed == [[("d/größe", ("U",))], []] * 3


def test_an_exec_that_changes_nothing_loads_neither_openssl_nor_the_foundrys_tables(cli, root):
    populate(root, {"f": "a\n"})
    cli("exec", "--", "sleep", "0.05")
    cli("exec", "--", "true")

    done = cli("exec", "--", "true", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "stella.ledger.tracking.scan" in loaded
    assert loaded.isdisjoint({"hashlib", "stella.store.tools"})


def test_a_large_trees_listings_are_stored_as_digests_that_still_show_a_change(cli, root):
    names = [f"{folder}/{file:0200}" for folder in range(12) for file in range(200)]
    populate(root, dict.fromkeys(names, "a\n"))
    cli("exec", "--", "sleep", "0.05")
    cli("exec", "--", "true")

    with closing(sqlite3.connect(root / ".stella/store.db")) as store:
        [(stored,)] = store.execute("SELECT sum(length(fingerprint)) FROM indexed_folders")
    cli("exec", "--", "sh", "-c", 'for f in */*000; do echo b > "$f"; done')

    assert 0 < stored < sum(map(len, names)) * 2 // 3
    changed = [each.path for each in files_of(StoreLocation(root), None, print).shell_changes]
    assert changed == sorted(names[::200])
