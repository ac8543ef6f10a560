"""A full disk and a read-only one, on a small tmpfs in a mount namespace of the test's own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from trees import need, populate, snapshot

LARGE = "a line\n" * 40_000
EDIT = ("call", "edit_file", json.dumps({"path": "f", "old_string": "one", "new_string": "two"}))


class Disk:
    def __init__(self, cli, root, holder):
        self._command, self._root = cli.path, root
        self._enter = ["nsenter", f"--target={holder}", "-U", "-m", "--preserve-credentials"]
        # The workspace as this process can reach it. The filler is beside it.
        self.root = Path(f"/proc/{holder}/root{root}/project")
        self.root.mkdir()

    def stella(self, *arguments):
        command = [*self._enter, self._command, "--workspace", self._root / "project", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert "Traceback" not in done.stderr
        assert "internal error" not in done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.stella("--output-format", "json", *arguments).stdout)

    def leave_free(self, size):
        with (self.root.parent / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self.root).free - size)

    def make_room(self):
        (self.root.parent / "filler").unlink()

    def make_read_only(self):
        subprocess.run([*self._enter, "mount", "-o", "remount,bind,ro", self._root], check=True)


@pytest.fixture
def disk(cli, root):
    need("unshare")
    need("nsenter")
    script = 'mount -t tmpfs -o size=4m tmpfs "$0" && echo mounted && read _'
    command = ["unshare", "-rm", "sh", "-c", script, root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs a mount namespace")
        yield Disk(cli, root, holder.pid)


# Too little for the store's write-ahead log, for the new file, and for the saved old one.
@pytest.mark.parametrize("free_kib", [0, 200, 500])
def test_an_edit_that_finds_no_room_changes_and_records_nothing(disk, free_kib):
    populate(disk.root, {"f": f"{LARGE}one\n"})
    before = snapshot(disk.root)
    if free_kib:
        disk.stella("call", "search")
    disk.leave_free(free_kib << 10)

    refused = disk.stella(*EDIT)

    assert refused.returncode == 1
    assert "free some" in refused.stderr
    assert snapshot(disk.root) == before
    assert not (disk.root / ".stella/private/incoming").exists()
    disk.make_room()
    assert disk.stella(*EDIT).returncode == 0
    assert [run["files"] for run in disk.json("runs")["runs"] if run["files"]] == [1]
    assert "/store.db" in (disk.root / ".stella/.gitignore").read_text()


def test_an_undo_that_finds_no_room_changes_nothing_and_works_later(disk):
    populate(disk.root, {"a": "a\n", "f": LARGE})
    before = snapshot(disk.root)
    disk.stella("call", "bash", json.dumps({"command": "echo b >> a; rm f"}))
    after = snapshot(disk.root)
    disk.leave_free(240 << 10)

    refused = disk.stella("undo", "--yes")

    assert refused.returncode == 1
    assert "cannot restore f: No space left on device; nothing was changed" in refused.stderr
    assert snapshot(disk.root) == after
    disk.make_room()
    assert disk.stella("undo", "--yes").returncode == 0
    assert snapshot(disk.root) == before


def test_a_read_only_workspace_can_be_read_and_its_past_runs_looked_at(disk, root):
    populate(disk.root, {"f": "one\n"})
    disk.stella("call", "write_file", json.dumps({"path": "g", "content": "made\n"}))
    disk.make_read_only()

    read = disk.stella("call", "read_file", '{"path": "f"}')
    edit, undo = disk.stella(*EDIT), disk.stella("undo", "--yes")

    assert (read.returncode, read.stdout) == (0, "1\tone\n")
    assert "read-only, so no ledger will be kept" in read.stderr
    assert (edit.returncode, undo.returncode) == (1, 1)
    assert "f is read-only" in edit.stderr
    assert ".stella is read-only" in undo.stderr
    assert "\n+made\n" in disk.stella("files", "--diff").stdout
    assert disk.stella("exec", "--", "cat", root / "project/f").stdout == "one\n"
