"""`stella diff`. Each test runs the executable and `python -m stella`, which must agree.

The executable is a copy with no Python beside it, so a test fails if it does not do the work
itself. `EXECUTABLE_UNDER_TEST` names another build of it, such as one with sanitizers.
"""

import fcntl
import json
import os
import pty
import random
import resource
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import tty
from pathlib import Path

import oracle
import pytest
from trees import need, populate

from stella.config.options import OPTIONS

PYTHON = [sys.executable, "-m", "stella"]
BUILT = os.environ.get("EXECUTABLE_UNDER_TEST") or Path(sys.executable).with_name("stella")
LINES = "".join(f"{number}\n" for number in range(1, 31))
EDITED = LINES.replace("\n5\n", "\nfive\n").replace("\n12\n", "\n").replace("\n29\n", "\n29\nx\n")
# The exit code of an executable that needed Python and had none.
NO_PYTHON = 127


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return shutil.copy(BUILT, tmp_path_factory.mktemp("alone") / "stella")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    (folder / "stella-python").symlink_to(Path(sys.executable).with_name("stella-python"))
    return shutil.copy(BUILT, folder / "stella")


@pytest.fixture(params=["executable", "python"])
def program(request, alone):
    return [alone] if request.param == "executable" else PYTHON


@pytest.fixture(autouse=True)
def two_files(root, monkeypatch):
    populate(root, {"old": LINES, "new": EDITED})
    monkeypatch.chdir(root)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LC_ALL", "C")
    for name in ("NO_COLOR", "GIT_PAGER_IN_USE", "GIT_DIFF_PATH_COUNTER"):
        monkeypatch.delenv(name, raising=False)


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, timeout=60, **{"input": b"", **options})
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def diff(alone, installed):
    def both(*arguments, by_python=False, **options):
        expected = run(*PYTHON, "diff", *arguments, **options)
        if by_python:
            assert run(alone, "diff", *arguments, **options)[:2] == (NO_PYTHON, b"")
        assert run(installed if by_python else alone, "diff", *arguments, **options) == expected
        return expected

    return both


def gnu(*arguments):
    """What GNU diff gives, without the times in its headers."""
    need("diff")
    code, output, _ = run("diff", *arguments)
    lines = output.replace(b"diff -ru ", b"diff -r ").split(b"\n")
    return code, b"\n".join(line.partition(b"\t")[0] for line in lines), b""


@pytest.mark.parametrize(
    "flags", ["-U0", "-U 1", "--unified=3", "-rU8", "-ru", "-U 999999999", "-q", "--brief"]
)
def test_the_output_is_gnu_diffs(diff, flags):
    assert diff(*flags.split(), "old", "new") == gnu(*flags.split(), "old", "new")


@pytest.mark.parametrize(
    ("arguments", "code", "output"),
    [
        ("old old", 0, b""),
        ("-q old old", 0, b""),
        ("old old --numstat", 0, b"0\t0\told\n"),
        ("old --numstat new", 1, b"2\t2\tnew\n"),
        ("--numstat -- old -q", 1, b"1\t30\t-q\n"),
        ("--numstat - new", 1, b"30\t1\tnew\n"),
        ("- -", 0, b""),
        ("- ./-q", 1, b"--- /dev/stdin\n+++ ./-q\n@@ -1 +1 @@\n-piped\n+q\n"),
        ("old binary", 1, b"Binary files old and binary differ\n"),
        ("-q old \udcff\t\x1bé", 1, b'Files old and "\\377\\t\\033\\303\\251" differ\n'),
    ],
)
def test_what_it_prints_and_how_it_exits(diff, root, arguments, code, output):
    populate(root, {"-q": "q\n", "binary": "\0"})
    if sys.platform == "linux":
        populate(root, {"\udcff\t\x1bé": ""})
    elif "é" in arguments:
        pytest.skip("this file system takes only UTF-8 names")

    assert diff(*arguments.split(" "), input=b"piped\n") == (code, output, b"")


def test_a_large_patch_is_minimal_applies_and_keeps_its_lines_in_colour(diff, root):
    rng = random.Random(1)
    old = [b"%x\n" % rng.getrandbits(rng.randrange(1, 900)) for _ in range(20_000)]
    new = [line for line in old if rng.random() < 0.6]
    new[5000:5000] = rng.sample(old, 300)
    old, new = b"".join(old), b"".join(new)[:-1]
    (root / "old").write_bytes(old)
    # So that the patch without colour is printed in pieces.
    os.utime("old", (0, 0))

    patch = diff("-U2", "old", "-", input=new)[1]
    coloured = diff("-U2", "--color", "old", "-", input=new)[1]

    fewest = oracle.delta(old, new, split=oracle.ended_lines)
    assert oracle.apply_hunks(old, patch.split(b"\n", 2)[2]) == (new, fewest)
    colours = {b"+": b"\x1b[32m%b\x1b[0m", b"-": b"\x1b[31m%b\x1b[0m", b"@": b"\x1b[36m%b\x1b[0m"}
    assert coloured.split(b"\n") == [colours.get(x[:1], b"%b") % x for x in patch.split(b"\n")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("old missing", "cannot read missing: No such file or directory; give two files"),
        ("- missing", "cannot read missing:"),
        ("-r . missing", "cannot read missing:"),
        (". .", "or two folders with -r"),
        ("old", "Give two paths, OLD and NEW, not 1."),
        ("old new old new old new old", "not 7."),
        ("-U -1 old new", "-1 is not in the range"),
        ("old new -U", "requires an argument"),
        ("-q --numstat old new", "two forms of the output"),
        ("--color=red old new", "is not one of"),
        ("-x old new", "No such option"),
        ("old huge", "huge is over the 2 GiB limit"),
    ],
)
def test_errors_are_left_to_python(diff, root, arguments, message):
    with open("huge", "wb") as huge:
        huge.truncate((2 << 30) + 1)

    code, output, errors = diff(*arguments.split(), by_python=True)

    assert (code, output) == (2, b"")
    assert message in errors.decode()


def test_what_is_left_to_python_still_has_all_of_stdin(diff, monkeypatch):
    flagged = diff("--output-format=json", "-U0", "-", "new", by_python=True, input=LINES.encode())
    monkeypatch.setenv("STELLA_OUTPUT_FORMAT", "json")

    assert diff("-U0", "-", "new", by_python=True, input=LINES.encode()) == flagged
    assert json.loads(flagged[1])["patch"].endswith("@@ -12 +11,0 @@\n-12\n@@ -29,0 +29 @@\n+x\n")


@pytest.mark.parametrize(("other", "counts"), [("old", b"1\t0\t"), ("-", b"0\t0\t")])
def test_stdin_is_read_from_its_offset(program, other, counts):
    with open("old", "rb", buffering=0) as file:
        file.read(len("1\n"))
        output = run(*program, "diff", "--numstat", "-", other, stdin=file, input=None)[1]

    assert output.startswith(counts)


def test_stdin_may_be_a_socket_that_does_not_block(program):
    """Node gives a child such a one."""
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    command = [*program, "diff", "--numstat", "old", "-"]
    with ours, theirs, subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as process:
        ours.sendall(LINES.encode())
        while select.select([theirs], [], [], 0)[0] and process.poll() is None:
            time.sleep(0.01)
        # Longer than its wait for input, so that a read finds nothing.
        time.sleep(0.15)
        ours.sendall(b"more\n")
        ours.shutdown(socket.SHUT_WR)

        assert process.communicate(timeout=60)[0] == b"1\t0\t/dev/stdin\n"


@pytest.mark.parametrize("closed", ["- <&-", "/dev/fd/3 3<&-"])
def test_a_closed_descriptor_is_not_taken_for_the_other_file(installed, closed):
    code, output, errors = run("sh", "-c", f'"$0" diff old {closed}', installed)

    assert (code, output) == (2, b"")
    assert errors.startswith(b"stella: cannot read /dev/")


def test_no_setting_is_obeyed_by_only_one_of_the_two(diff, monkeypatch):
    names = {option.variable for option in OPTIONS if option.variable}
    for name in names | {"STELLA_WORKSPACE", "STELLA_POLICY", "STELLA_STATE_DIR", "STELLA_SIMD"}:
        monkeypatch.setenv(name, "wrong")

    assert diff("old", "new") == gnu("-u", "old", "new")


@pytest.fixture
def folders(root):
    shared = {"same": "s\n", "deep/er/same": "", "Z": "z\n"}
    populate(root / "a", {**shared, "deep/er/f": LINES, "gone/x": "1\n2\n", "kind": "k\n"})
    populate(root / "b", {**shared, "deep/er/f": EDITED, "B": "", "kind/y": "y\n"})
    for side, content in (("a", "\0a"), ("b", "\0b")):
        populate(root / side, {"binary": content})
        (root / side / "link").symlink_to("deep/er/f")
        os.mkfifo(root / side / "pipe")


@pytest.mark.parametrize(("ours", "theirs"), [("-r a b", "-ru a b"), ("-rq a/ b", "-rq a/ b")])
@pytest.mark.usefixtures("folders")
def test_two_folders_are_compared_as_by_gnu_diff(diff, ours, theirs):
    assert diff(*ours.split()) == gnu(*theirs.split())


@pytest.mark.usefixtures("folders")
def test_counts_for_folders_include_what_one_side_lacks(diff):
    rows = ["0 0 b/B", "1 1 b/binary", "2 2 b/deep/er/f", "0 2 a/gone/x", "0 1 a/kind"]
    rows += ["1 0 b/kind/y", "2 2 b/link", ""]
    totals = diff("-r", "--numstat", "a", "b", "--output-format=json", by_python=True)[1]

    assert diff("-r", "--numstat", "a", "b")[1].decode() == "\n".join(rows).replace(" ", "\t")
    assert json.loads(totals) == {"same": False, "lines_added": 6, "lines_removed": 8}
    shutil.copytree("a/deep", "copy")
    assert diff("-r", "--numstat", "a/deep", "copy") == (0, b"", b"")


def test_trouble_in_a_folder_is_reported_and_the_rest_is_compared(diff, root):
    for side in "ab":
        populate(root / side, {"z": side})
        (root / side / "loop").symlink_to(".")
    populate(root / "a", {"broken": ""})
    (root / "b/broken").symlink_to("nowhere")

    code, output, errors = diff("-rq", "a", "b")

    assert (code, output) == (2, b"Files a/z and b/z differ\n")
    assert [line.split(b": ")[1] for line in errors.splitlines()] == [
        b"cannot read b/broken",
        b"cannot read a/loop",
    ]


def on_a_terminal(*argv):
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb", buffering=0) as terminal:
        code = subprocess.run(argv, stdout=terminal, timeout=60).returncode
        terminal.write(b"\0")
        shown = b""
        while not shown.endswith(b"\0"):
            shown += screen.read(1 << 16)
    return code, shown[:-1]


@pytest.mark.parametrize(
    ("flags", "variables", "has_colour"),
    [
        ([], {}, True),
        (["--color=never"], {}, False),
        (["--color=auto"], {"NO_COLOR": "1"}, False),
        ([], {"TERM": "dumb"}, False),
        (["--color"], {"NO_COLOR": "1"}, True),
    ],
)
def test_a_terminal_has_colour_unless_it_is_refused(
    program, alone, monkeypatch, flags, variables, has_colour
):
    expected = run(alone, "diff", "old", "new", f"--color={'always' if has_colour else 'never'}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert on_a_terminal(*program, "diff", *flags, "old", "new") == expected[:2]
    assert (b"\x1b[32m+five\x1b[0m\n" in expected[1]) == has_colour


def test_controls_never_reach_a_terminal(installed, root):
    populate(root, {"a/f": "", "b/f": "é\x1b]0;title\x07\u202e\n"})

    for arguments in (["a/f", "b/f"], ["-r", "a", "b"]):
        shown = on_a_terminal(installed, "diff", "--color=never", *arguments)

        assert shown == on_a_terminal(*PYTHON, "diff", "--color=never", *arguments)
        assert shown[1].endswith("+é\\x1b]0;title\\x07\\u202e\n".encode())


def test_output_that_cannot_be_written_is_trouble_but_a_closed_pipe_is_not(program):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    command, (reader, writer) = [*program, "diff", "old", "new"], os.pipe()
    os.close(reader)
    options = {"stderr": subprocess.PIPE, "env": {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}}
    with open(writer, "wb") as pipe, open("out", "wb") as file:
        piped = subprocess.run(command, stdout=pipe, **options)
        full = subprocess.run(command, stdout=file, preexec_fn=limit_files, **options)

    assert (piped.returncode, piped.stderr) == (1, b"")
    assert (full.returncode, full.stderr) == (
        2,
        b"stella: cannot write the output: File too large\n",
    )


def test_a_pipe_that_does_not_block_gets_the_whole_patch(program, root):
    populate(root, {"new": "line\n" * 200_000})
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETFL, os.O_NONBLOCK)

    with (
        subprocess.Popen([*program, "diff", "old", "new"], stdout=writer),
        open(reader, "rb") as pipe,
    ):
        os.close(writer)
        assert pipe.read().count(b"+line\n") == 200_000


@pytest.mark.parametrize("is_in_use", [False, True])
def test_a_file_that_changes_while_its_patch_is_read_gives_no_wrong_line(program, root, is_in_use):
    populate(root, {"new": "line\n" * 400_000})
    whole = run(*program, "diff", "old", "new")[1]
    os.utime("new", (0, time.time() + 600 if is_in_use else 0))

    with subprocess.Popen(
        [*program, "diff", "old", "new"], stdout=-1, stderr=-1, bufsize=0
    ) as child:
        first = child.stdout.read(1)
        with open("new", "r+") as file:
            file.write("LINE\n" * 400_000)
        rest, errors = child.communicate()

    assert whole.startswith(first + rest)
    assert (child.returncode, first + rest == whole) == ((1, True) if is_in_use else (2, False))
    assert (b"the patch is cut short" in errors) != is_in_use


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_wait_for_input_and_one_that_is_ignored_does_not(program, number):
    command = ["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *program, "diff", "-", "new"]

    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        for each in (signal.SIGHUP, number):
            # More than a pipe holds, so this returns only if the command is reading.
            child.stdin.write(bytes(2 << 20))
            child.send_signal(each)

        assert child.wait(60) == 128 + number


def git(*arguments, **options):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.run(
        ["git", *identity, *arguments], stdout=subprocess.PIPE, check=True, **options
    ).stdout


def through(program, *arguments):
    return git("-c", f"diff.external={shlex.join(map(str, program))} diff --", *arguments)


@pytest.fixture
def repository(root):
    need("git")
    git("init", "-q", "-b", "main")
    git("add", "-A")
    git("commit", "-qm", "first")
    return root


def test_as_gits_diff_it_gives_a_patch_that_makes_the_same_tree(repository, alone):
    moved = "".join(f"moved {number}\n" for number in range(30))
    populate(repository, {"-q": "1\n", "gone": "g\n", "mode": "m\n", "kind": "k\n", "from": moved})
    populate(repository, {"just moved": "a\nb\n"})
    os.symlink("old", "link")
    git("add", "-A")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    git("commit", "-qm", "second")
    for name in ("gone", "kind", "from", "link"):
        os.unlink(name)
    os.rename("just moved", "é moved")
    populate(
        repository, {"old": EDITED, "-q": "2", "to": moved + "x\n", "empty": "", "a b": "c\r\n"}
    )
    os.chmod("mode", 0o755)
    os.symlink("new", "link")
    os.symlink("nowhere", "kind")
    git("add", "-A")
    git("update-index", "--add", "--cacheinfo", f"160000,{'2' * 40},module")
    tree = git("write-tree")

    patch = through([alone], "diff", "--cached")

    assert patch == through(PYTHON, "diff", "--cached")
    assert b"rename from from\nrename to to\n" in patch
    git("read-tree", "HEAD")
    git("apply", "--cached", "--whitespace=nowarn", input=patch)
    assert git("write-tree") == tree


def test_as_gits_diff_it_reads_the_working_tree_and_colours_for_the_pager(
    repository, program, monkeypatch
):
    populate(repository, {"old": LINES + "31\n", "new": "\0"})
    plain = through(program, "diff")
    monkeypatch.setenv("GIT_PAGER_IN_USE", "true")

    assert plain == (
        b"diff --git a/new b/new\nBinary files a/new and b/new differ\n"
        b"diff --git a/old b/old\n--- a/old\n+++ b/old\n@@ -28,3 +28,4 @@\n 28\n 29\n 30\n+31\n"
    )
    assert through(program, "diff", "old").endswith(b"\x1b[32m+31\x1b[0m\n")


def test_as_gits_diff_it_names_an_unmerged_path(repository, program):
    blob = git("rev-parse", "HEAD:new").decode().strip()
    entries = f"0 {'0' * len(blob)}\told\n100644 {blob} 2\told\n100644 {blob} 3\told\n"
    git("update-index", "--index-info", input=entries.encode())

    assert through(program, "diff", "--cached") == b"* Unmerged path old\n"
