"""How the `stella` executable finds its Python, and what it hands on."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from trees import populate

import stella

BUILT = os.environ.get("EXECUTABLE_UNDER_TEST") or Path(sys.executable).with_name("stella")


def install(folder, script=None):
    """The executable, and beside it a shell script in place of the Python command line."""
    folder.mkdir(parents=True)
    if script is not None:
        (folder / "stella-python").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "stella-python").chmod(0o755)
    return Path(shutil.copy(BUILT, folder / "stella"))


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, timeout=60, **options)


def test_it_finds_its_own_script_through_symlinks_whatever_its_name(tmp_path):
    install(tmp_path / "an env/bin", "echo ours")
    install(tmp_path / "other", "echo another").unlink()
    (tmp_path / "other/stella").symlink_to("../an env/bin/stella")
    (tmp_path / "st").symlink_to(tmp_path / "other/stella")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/folder").symlink_to("../other")

    outputs = [
        run("./st", cwd=tmp_path),
        run("st", env={"PATH": str(tmp_path)}),
        run(tmp_path / "elsewhere/folder/stella"),
        run("/bin/false", executable=tmp_path / "st"),
    ]

    assert [each.stdout for each in outputs] == [b"ours\n"] * 4


def test_it_may_itself_be_a_symlink_into_an_installers_cache(tmp_path):
    link = install(tmp_path / "bin", "echo ours")
    link.unlink()
    link.symlink_to(install(tmp_path / "cache"))

    assert run(link).stdout == b"ours\n"


def test_a_broken_install_says_what_to_do(tmp_path):
    copied, moved = install(tmp_path / "copied"), install(tmp_path / "moved", "")
    moved.with_name("stella-python").write_text("#!/nowhere/python\n")

    for program, cause in ((copied, b"instead of copying"), (moved, b"its Python has moved")):
        done = run(program, "--version")

        assert done.returncode == 127
        assert cause in done.stderr
        assert done.stderr.endswith(b"install Stella again\n")


@pytest.mark.parametrize("first", [b"exec", b"diff"])
def test_arguments_stdin_the_process_id_and_the_exit_code_pass_unchanged(tmp_path, first):
    program = install(tmp_path / "bin", """printf '%s|' $$ "$@"; cat; exit 42""")
    arguments = [first, b"", b"\xff \n", b"-", b"--"]

    with subprocess.Popen([program, *arguments], stdin=-1, stdout=-1) as child:
        output = child.communicate(b"input")[0]

    assert child.returncode == 42
    assert output.split(b"|") == [b"%d" % child.pid, *arguments, b"input"]


def test_signals_are_as_the_caller_left_them_even_after_a_diff_was_begun(tmp_path):
    program = install(tmp_path / "bin", "kill -HUP $$; kill -PIPE $$; exit 0")
    populate(tmp_path, {"file": "é\n"})
    command = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh", program, "diff", "file", os.devnull]
    ours, theirs = os.openpty()

    with open(ours, "rb"), open(theirs, "wb") as terminal:
        done = subprocess.run(command, cwd=tmp_path, stdout=terminal, timeout=60)

    assert done.returncode == -signal.SIGPIPE


def test_nothing_is_imported_from_the_working_folder(cli, root):
    populate(root, dict.fromkeys(["click.py", "stella/__init__.py"], "raise SystemExit(9)"))

    assert run(sys.executable, "-m", "stella", "--version", cwd=root).returncode == 9
    assert cli("--version").stdout == f"stella {stella.__version__}\n"
