"""The throwaway layers over /tmp and the caches."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from confinements import CURRENT, IS_ROOT, OLDER, PYTHON, named, on

from stella.policy import NetworkPolicy
from stella.sandbox import Command
from stella.sandbox.toolchains import layers

LAYERED = named("namespaces", machines=CURRENT)
ANY_LANDLOCK = LAYERED + named("namespaces", machines=OLDER)
CONNECT = "import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))"
SERVE_ITSELF = """
import socket, sys
server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen()
print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))
"""


@pytest.fixture
def in_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def in_memory(monkeypatch):
    """As for launches that are back to back."""
    monkeypatch.setattr(layers, "_LOOP_LAUNCHES", 0)


def shell(line, root, **fields):
    return Command(("sh", "-c", line), root, timeout=60, **fields)


def files_of(folder):
    return {str(x.relative_to(folder)): x.is_file() and x.read_text() for x in folder.rglob("*")}


@on(ANY_LANDLOCK)
@pytest.mark.parametrize("store", ["on disk", "in memory"])
def test_tmp_and_a_cache_take_every_change_and_keep_none(run, home, in_tmp, request, store):
    if store == "in memory":
        request.getfixturevalue("in_memory")
    for folder in (in_tmp, home / ".cache", home / ".npm"):
        (folder / "warm").mkdir(parents=True)
        (folder / "warm/file").write_text("old\n")
    before = files_of(in_tmp), files_of(home)
    change = "echo new >> warm/file && cat warm/file && rm -r warm && mkdir warm && ls -A warm"
    serve = f'{" ".join(PYTHON)} -c "$SERVE" socket'
    line = f"for x in {in_tmp} ~/.cache ~/.npm; do (cd $x && {change} && {serve}); done; touch ~/no"

    outcome = run(line, env={"SERVE": SERVE_ITSELF})

    assert (outcome.stdout, outcome.denials) == (b"old\nnew\n0\n" * 3, ())
    assert b"Read-only file system" in outcome.stderr
    assert (files_of(in_tmp), files_of(home)) == before


@on(ANY_LANDLOCK)
def test_a_command_can_wait_for_a_file_that_another_process_makes_in_tmp(run, root, in_tmp):
    def answer():
        while not (root / "asked").exists():
            time.sleep(0.01)
        (in_tmp / "new").write_text("second\n")
        (in_tmp / "new").replace(in_tmp / "old")
        (in_tmp / "go").touch()

    (in_tmp / "old").write_text("first\n")
    (other := threading.Thread(target=answer, daemon=True)).start()
    wait = "until [ -e go ]; do sleep 0.02; done"

    outcome = run(f"cd {in_tmp}; cat old; ! [ -e go ] && touch {root}/asked && {wait}; cat old")

    other.join()
    assert outcome.stdout == b"first\nsecond\n"


@on(LAYERED)
def test_the_layer_of_the_home_folder_is_out_of_reach(run, home):
    (home / ".cache").mkdir()
    (home / "private").touch()

    assert run("ls ~/private && ! ls /proc/fs/private /proc/1/cwd/").exit_code == 0


@on(LAYERED)
def test_the_changes_are_on_disk_and_go_with_the_sandbox(run, home, outside, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(outside))
    (home / ".cache").mkdir()
    line = "mkdir -p ~/.cache/a/b && touch ~/.cache/a/b/c && chmod 500 ~/.cache/a/b"

    outcome = run(f"{line} && stat -f -c %b ~/.cache")

    assert (int(outcome.stdout), outcome.hints) == (os.statvfs(outside).f_blocks, ())
    assert list(outside.iterdir()) == []


@on(LAYERED)
def test_a_workspace_and_a_writable_folder_below_a_layer_are_real(run, home, in_tmp):
    for parent in (in_tmp, home / ".cache"):
        workspace, kept = parent / "workspace", parent / "kept"
        workspace.mkdir(parents=True)
        kept.mkdir()

        run("touch a ../kept/b ../c", workspace=workspace, settings={"writable": (kept,)})

        assert sorted(files_of(parent)) == ["kept", "kept/b", "workspace", "workspace/a"]


@on(LAYERED)
def test_a_writable_tmp_or_cache_has_no_layer(run, home, in_tmp):
    (home / ".cache").mkdir()
    writable = (Path("/tmp"), home / ".cache")

    outcome = run(f"touch {in_tmp}/a ~/.cache/b", settings={"writable": writable})

    assert (outcome.hints, [*files_of(in_tmp), *files_of(home)]) == (
        (),
        ["a", ".cache", ".cache/b"],
    )


@on(LAYERED)
def test_a_cache_in_a_read_only_workspace_is_read_only(run, root, monkeypatch):
    (root / "cache").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))

    assert run("touch cache/file || touch file", view="read-only").exit_code == 1


@on(LAYERED)
def test_what_is_left_in_tmp_is_named(run, in_tmp):
    (in_tmp / "old").touch()
    (in_tmp / "removed").touch()
    line = (
        f'cd {in_tmp}; echo x > old; mkdir a empty; touch a/new gone "$TMPDIR/x"; rm gone removed'
    )

    [few], [many] = run(line).hints, run(f"cd {in_tmp}; touch $(seq 8)").hints

    assert f"thrown away: {in_tmp}/old, {in_tmp}/a/new; " in few
    assert f"{in_tmp}/5 and 3 more" in many
    assert run("rm $(mktemp -p /tmp); mkdir -p /tmp/hsperfdata_x; >/tmp/hsperfdata_x/1").hints == ()


@on(named("namespaces", "seccomp", machines=CURRENT))
def test_the_report_lists_the_folders_that_had_a_layer(cli, machine, root, home):
    for name in (".cache", ".npm"):
        (home / name).mkdir()
    flags = ["--sandbox-backend", machine.backend, "--writable", home / ".npm"]

    cli("exec", *flags, "--report", "report.json", "true")

    layered = ["/tmp", f"{home}/.cache"] if machine.backend == "namespaces" else []
    assert json.loads((root / "report.json").read_text())["policy"]["throwaway"] == layered


@on(LAYERED)
def test_a_prewarmed_layer_shows_what_changed_while_it_waited(
    machine, sandbox_of, root, home, in_tmp
):
    cache, sandbox = home / ".cache", sandbox_of("namespaces")
    line = f"cat {in_tmp}/file ~/.cache/file; touch ~/.cache/new && echo written; sleep 0.05"
    assert sandbox.run(shell(line, root), confined=True).stdout == b""

    for text in ("created\n", "replaced\n"):
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        for folder in (in_tmp, cache):
            (folder / "next").write_text(text)
            (folder / "next").replace(folder / "file")

        outcome = sandbox.run(shell(line, root), confined=True)

        assert outcome.stdout.decode() == f"{text}{text}written\n"


@on(LAYERED)
def test_a_service_has_the_layers(machine, sandbox_of, root, in_tmp):
    command = shell(f"touch {in_tmp}/file && touch started", root)

    sandbox_of("namespaces").start_service(command, confined=True).wait()

    assert ((root / "started").exists(), files_of(in_tmp)) == (True, {})


@on(ANY_LANDLOCK)
def test_a_socket_in_tmp_is_a_denial_unless_the_network_is_allowed(run, listen, in_tmp):
    listener, stale = listen("path-stream", str(in_tmp)), listen("path-stream", str(in_tmp))
    stale.socket.close()
    argv = [*PYTHON, "-c", CONNECT, listener.target]

    assert [each.address for each in run(argv).denials] == [listener.address]
    assert run([*argv[:-1], stale.target]).denials == ()
    assert not listener.was_reached()
    assert run(argv, network=NetworkPolicy.ALLOW).stdout == b"0\n"
    assert listener.was_reached()


@on(LAYERED)
def test_a_fifo_in_tmp_that_the_command_line_names_can_be_read(cli, machine, in_tmp):
    os.mkfifo(fifo := in_tmp / "fifo")
    threading.Thread(target=fifo.write_text, args=("through",), daemon=True).start()

    assert cli("exec", "--timeout", "20", "--", "cat", fifo).stdout == "through"


@on(LAYERED * IS_ROOT)
def test_another_users_folder_in_tmp_is_refused_with_the_flag(run, bare, in_tmp):
    in_tmp.chmod(0o777)
    os.chown(in_tmp, 12345, 12345)
    bare(f"touch {in_tmp}/control")

    [hint] = run(f"touch {in_tmp}/file").hints

    assert hint.endswith(f"--writable {in_tmp}")
    assert run(f"touch {in_tmp}/file", settings={"writable": (in_tmp,)}).exit_code == 0


@on(LAYERED)
def test_a_file_system_that_overlayfs_refuses_costs_only_its_layer(run, home, in_tmp, monkeypatch):
    # No kernel mounts an overlayfs of /proc.
    monkeypatch.setattr(layers, "SYSTEM_TEMP", "/proc")
    (home / ".cache").mkdir()

    outcome = run(f"touch ~/.cache/file && ! touch {in_tmp}/file && echo $JAVA_TOOL_OPTIONS")

    assert (outcome.exit_code, b"java.io.tmpdir" in outcome.stdout) == (0, True)


def with_mounts(mounts, line, root):
    """Run a line in a mount namespace of its own. `$0` is Stella."""
    stella = Path(sys.executable).with_name("stella")
    argv = ["unshare", "-rm", "sh", "-ec", f"{mounts}; {line}", stella]
    return subprocess.run(argv, cwd=root, capture_output=True, text=True, check=False, timeout=60)


@on(LAYERED)
def test_a_folder_with_a_mount_below_it_stays_read_only(machine, root, home, in_tmp):
    for name in (".cache/mounted", ".npm"):
        (home / name).mkdir(parents=True)
    mounts = f"mount -t tmpfs none {in_tmp}; mount -t tmpfs none ~/.cache/mounted"
    script = "for x in /tmp ~/.cache ~/.npm $GOCACHE/..; do test -w $x && echo $x; done"
    script = f"mkdir $GOCACHE; {script}; echo $JAVA_TOOL_OPTIONS"

    done = with_mounts(mounts, f"$0 --sandbox-backend namespaces exec -- sh -c '{script}'", root)

    npm, moved, java = done.stdout.splitlines()
    assert (npm, java) == (f"{home}/.npm", f'-Djava.io.tmpdir="{os.path.dirname(moved[:-3])}"')


@on(LAYERED)
def test_where_the_disk_cannot_hold_the_changes_memory_does(machine, root, refused_folder, in_tmp):
    # As in a container, whose files are on an overlayfs themselves.
    options = "userxattr,lowerdir=lower,upperdir=upper,workdir=work"
    mounts = f"(cd {refused_folder}; mkdir lower upper work; mount -t overlay -o {options} x lower)"
    line = f"TMPDIR={refused_folder}/lower $0 --sandbox-backend namespaces exec -- touch {in_tmp}/a"

    done = with_mounts(mounts, f"{line}; ls -A {refused_folder}/lower", root)

    assert (done.returncode, done.stdout, files_of(in_tmp)) == (0, "", {}), done.stderr
    assert f"thrown away: {in_tmp}/a; " in done.stderr
    assert f"--writable {in_tmp}\n" in done.stderr
