"""What `stella exec` takes over from the shell that started it, and what it says on a failure."""

import os
import socket
import subprocess

import pytest
from confinements import AVAILABLE, IS_ROOT, NATIVE, only_if

on_each_backend = pytest.mark.parametrize("backend", AVAILABLE)


@pytest.fixture
def shell(cli, root):
    """Run a line of bash, in which `boxed` is `stella exec --`."""

    def run(line, backend=AVAILABLE[0], **options):
        boxed = f'boxed() {{ "$0" --sandbox-backend {backend} exec -- "$@"; }}; '
        argv = ["bash", "-c", boxed + line, cli.path]
        return subprocess.run(argv, cwd=root, capture_output=True, text=True, **options)

    return run


@on_each_backend
def test_pipes_and_files_that_the_command_names_are_passed_on(shell, root, backend):
    script = "cat $0 $1 /dev/fd/3 /dev/fd/4; echo out > /dev/fd/7"
    line = f"boxed sh -c '{script}' <(echo a) <(echo b) 3< <(echo c) 4< <(echo d) 7> ../log"

    done = shell(line, backend)

    assert (done.stdout, done.stderr) == ("a\nb\nc\nd\n", "")
    assert (root.parent / "log").read_text() == "out\n"


def test_a_descriptor_that_is_not_named_stays_closed(shell):
    line = "sh -c 'cat $0; cat <&8' <(echo a) 8< <(echo b)"

    assert shell(line).stdout == "a\nb\n"
    assert shell(f"boxed {line}").stdout == "a\n"


def test_a_socket_and_a_folder_stay_closed_though_named(shell, root):
    folder = os.open(root, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as spare:
        for fd in (spare.fileno(), folder):
            assert shell(f"env test -e /dev/fd/{fd}", pass_fds=[fd]).returncode == 0

            done = shell(f"boxed test -e /dev/fd/{fd}", pass_fds=[fd])

            assert done.returncode == 1
            assert f"/dev/fd/{fd} is closed in the sandbox" in done.stderr
    os.close(folder)


@only_if(NATIVE)
def test_a_failure_that_is_known_to_be_no_refused_write_gets_no_hint(shell, root, refused_folder):
    log = root.parent / "log"
    log.write_text("an earlier job: Permission denied\n")

    assert shell("boxed diff <(echo a) <(echo b)").stderr == ""
    assert "--writable" not in shell("boxed sh -c no-such-program").stderr
    assert shell("boxed sh -c 'echo 1 test failed >&2; exit 1'").stderr == "1 test failed\n"
    shell("boxed sh -c 'echo 1 test failed >&2; exit 1' 2>> ../log")
    assert "--writable" not in log.read_text()
    shell(f"boxed sed -n 'w {refused_folder}/file' ../log 2>> ../log")
    assert f"--writable {refused_folder}" in log.read_text()


@only_if(NATIVE and IS_ROOT)
def test_root_is_told_of_a_workspace_that_it_cannot_write_even_on_success(shell, root):
    os.chown(root, 12345, 12345)

    for line in ("boxed sh -c 'touch file; true'", "boxed touch file"):
        assert shell(line).stderr.count("root has no special rights") == 1
