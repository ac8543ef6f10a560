"""`stella.run_sandboxed`, alone and in a loop."""

import os
import shutil
import stat
import subprocess
import sys

import psutil
import pytest
from confinements import AVAILABLE, eventually

import stella


def test_it_confines_a_command_to_its_folder(root):
    outcome = stella.run_sandboxed(["sh", "-c", "echo made > file; cat file"], cwd=root, timeout=60)

    assert (outcome.exit_code, outcome.stdout, outcome.backend) == (0, b"made\n", AVAILABLE[0])
    assert "network" in outcome.guarantees


def test_a_string_is_not_taken_for_a_list_of_letters(root):
    with pytest.raises(stella.UsageError, match="list of words"):
        stella.run_sandboxed("make test", cwd=root)


def test_a_bad_timeout_or_folder_is_refused_before_anything_runs(root):
    with pytest.raises(stella.UsageError, match="number of seconds"):
        stella.run_sandboxed(["touch", "ran"], cwd=root, timeout=float("nan"))
    with pytest.raises(stella.SandboxError, match="missing"):
        stella.run_sandboxed(["true"], cwd=root / "missing")

    assert not (root / "ran").exists()


def test_a_lone_call_leaves_nothing_and_a_loop_leaves_nothing_for_long(root, outside, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(outside))
    stella.run_sandboxed(["true"], cwd=root)
    assert os.listdir(outside) == []

    for _ in range(3):
        stella.run_sandboxed(["true"], cwd=root)

    assert eventually(lambda: not os.listdir(outside))


def test_each_call_in_a_loop_gets_the_umask_and_the_folder_as_they_are_now(root):
    before = os.umask(0o022)
    try:
        for mask in (0o022, 0o022, 0o077, 0o027):
            (root / "file").unlink(missing_ok=True)
            if mask == 0o027:
                shutil.rmtree(root)
                root.mkdir()
            os.umask(mask)

            stella.run_sandboxed(["sh", "-c", "sleep 0.03; : > file"], cwd=root)

            assert stat.S_IMODE((root / "file").stat().st_mode) == 0o666 & ~mask
            assert os.umask(mask) == mask
    finally:
        os.umask(before)


def test_a_loop_follows_a_link_that_is_pointed_at_another_folder(root, outside):
    link = root.with_name("current")
    link.symlink_to(outside)
    assert eventually(lambda: not psutil.Process().children())
    for _ in range(3):
        stella.run_sandboxed(["touch", outside / "control"], cwd=link)
    link.unlink()
    link.symlink_to(root)

    stella.run_sandboxed(["touch", "here", outside / "there"], cwd=link)

    assert (os.listdir(root), os.listdir(outside)) == (["here"], ["control"])


def test_a_fork_in_the_middle_of_a_loop_takes_nothing_from_its_parent(root):
    script = """
import os, stella
def call(word):
    print(stella.run_sandboxed(["echo", word], timeout=20).stdout.decode(), end="", flush=True)
call("one"), call("two")
if os.fork() == 0:
    call("child")
    raise SystemExit
os.wait()
call("parent")
"""
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], cwd=root)

    assert printed.split() == [b"one", b"two", b"child", b"parent"]
