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

    def exec(self, script):
        return self.stella("exec", "--", "sh", "-c", f"cd '{self._root}/project'; {script}")

    def json(self, *arguments):
        return json.loads(self.stella("--output-format", "json", *arguments).stdout)

    def leave_free(self, size):
        """With Stella's reserve used up too."""
        (self.root / ".stella/private/reserve").unlink(missing_ok=True)
        with (self.root.parent / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self.root).free - size)

    def make_room(self):
        (self.root.parent / "filler").unlink()

    def make_read_only(self):
        subprocess.run([*self._enter, "mount", "-o", "remount,bind,ro", self._root], check=True)


@pytest.fixture
def disk(cli, root, request):
    need("unshare")
    need("nsenter")
    script = 'mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && read _'
    command = ["unshare", "-rm", "sh", "-c", script, root, getattr(request, "param", "4m")]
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
    assert "\n  f: the disk has no room for it" in refused.stderr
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


MANY = "head -c {}m /dev/urandom | split -b 16k -a 3 - part-"


@pytest.mark.parametrize("disk", ["40m"], indirect=True)
def test_a_command_that_takes_most_of_the_disk_is_recorded_and_undone(disk):
    populate(disk.root, {"f": "one\n"})
    before = snapshot(disk.root)

    done = disk.exec(f"rm f; {MANY.format(24)}; exit 7")

    assert (done.returncode, "(the disk had no room for it)" in done.stderr) == (7, True)
    assert shutil.disk_usage(disk.root).free > 8 << 20
    [run] = disk.json("runs")["runs"]
    assert (run["files"], run["undo"], "counted" in run) == (24 * 64 + 1, "available", False)
    assert disk.stella("undo", "--yes").returncode == 0
    assert snapshot(disk.root) == before


@pytest.mark.parametrize("disk", ["40m"], indirect=True)
def test_a_first_pass_that_does_not_fit_leaves_room_however_often_it_is_tried(disk):
    subprocess.run(MANY.format(24), shell=True, cwd=disk.root, check=True)

    done = [disk.exec(f"echo {number} > new; exit 7") for number in range(3)]

    assert [each.returncode for each in done] == [7] * 3
    assert "could not be saved (the disk had no room for it)" in done[0].stderr
    assert shutil.disk_usage(disk.root).free > 6 << 20
    assert [run["files"] for run in disk.json("runs")["runs"]] == [1] * 3


@pytest.mark.parametrize("disk", ["16m"], indirect=True)
def test_a_command_that_fills_the_disk_is_recorded_in_the_reserve(disk):
    populate(disk.root, {"f": "one\n"})
    before = snapshot(disk.root)

    assert disk.exec("echo two >> f; cat /dev/zero > big; exit 7").returncode == 7

    files = disk.json("files")
    assert ([x["path"] for x in files["shell_changes"]], files["recovered"]) == (
        ["big", "f"],
        False,
    )
    assert disk.stella("undo", "--yes").returncode == 0
    assert snapshot(disk.root) == before


def test_changes_that_find_no_room_at_all_are_recorded_once_there_is(disk):
    (disk.root / "many").mkdir()

    done = disk.exec("seq 3000 | (cd many; xargs touch); cat /dev/zero > big; exit 7")

    assert (done.returncode, "this command's changes will be recorded" in done.stderr) == (7, True)
    assert "has not ended" in disk.stella("files").stderr
    (disk.root / "big").unlink()
    for number in range(11, 3001):
        (disk.root / "many" / str(number)).unlink()
    files = disk.json("files")
    assert (len(files["shell_changes"]), files["recovered"]) == (10, True)


def test_past_runs_can_be_read_on_a_full_disk(disk):
    disk.exec("echo made > f")
    disk.leave_free(0)

    assert [run["undo"] for run in disk.json("runs")["runs"]] == ["available"]
    assert "\n+made\n" in disk.stella("files", "--diff").stdout


@pytest.mark.parametrize("disk", ["64m"], indirect=True)
def test_gc_gives_room_back_on_a_disk_with_less_than_it_must_move(disk):
    populate(disk.root, {"gone": os.urandom(6 << 20), "kept": (kept := os.urandom(9 << 20))})
    disk.exec("rm gone")
    disk.exec("touch later")
    disk.leave_free(5 << 20)

    report = disk.json("gc", "--keep", "1")

    assert report["bytes_before"] - report["bytes_after"] > 5 << 20
    disk.make_room()
    disk.exec("rm kept")
    disk.stella("undo", "--yes")
    assert (disk.root / "kept").read_bytes() == kept
