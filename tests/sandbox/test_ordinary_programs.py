"""Each of these broke in some other sandbox."""

import io
import os
import shutil
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from confinements import CURRENT, IS_LINUX, NATIVE, OLDER, PYTHON, named, on

from stella.sandbox import Command

EVERYDAY = named("namespaces", "seccomp", "seatbelt")
ANY_KERNEL = EVERYDAY + OLDER
_PY = " ".join(PYTHON)
SHELL_LINES = {
    "diff <(echo a) <(echo a) && echo same": "same",
    "echo logged > >(tee log >/dev/null); until [ -s log ]; do :; done; cat log": "logged",
    "echo gone > /dev/null && head -c 3 /dev/urandom | wc -c": "3",
    'f=$(mktemp "$TMPDIR/XXXXXX") && echo temporary > $f && cat $f': "temporary",
    "f=$(mktemp) && echo plain > $f && cat $f": "plain",
    "echo out > /dev/stdout": "out",
    "id -u": str(os.getuid()),
    "yes | head -1; echo ${PIPESTATUS[0]}": "y 141",
    f"{_PY} -c 'import os; a, b = os.openpty(); print(os.isatty(b))'": "True",
}
if IS_LINUX:
    SHELL_LINES["f=$(mktemp -p /dev/shm) && echo shared > $f && cat $f && rm $f"] = "shared"
    SHELL_LINES["grep -E ^SigBlk /proc/self/status"] = "SigBlk: 0000000000000000"

POOL = """
import multiprocessing, sys
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(sum(pool.map(abs, [-1, -2, -3])))
"""


def need(program):
    beside_python = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return shutil.which(program, path=beside_python) or pytest.skip(f"needs {program}")


def output_of(outcome):
    assert (outcome.exit_code, outcome.denials, outcome.violations) == (0, (), ()), outcome
    return " ".join(outcome.stdout.decode().split())


@on(ANY_KERNEL)
def test_shell_idioms_work(run):
    assert {line: output_of(run(line)) for line in SHELL_LINES} == SHELL_LINES


@on(EVERYDAY + named("seccomp", machines=OLDER[-1:]))
def test_asyncio_is_woken_by_a_thread(run):
    script = "import asyncio, time; asyncio.run(asyncio.to_thread(time.sleep, 0.3)); print('woken')"
    assert output_of(run([*PYTHON, "-c", script], timeout=20)) == "woken"


@on(EVERYDAY + named("seccomp", machines=OLDER[-1:]))
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_pool_works(run, root, method):
    (root / "pool.py").write_text(POOL)

    assert output_of(run([*PYTHON, "pool.py", method])) == "6"


@on(EVERYDAY + named("seccomp", machines=OLDER[-1:]))
def test_node_captures_a_node_childs_output(run):
    script = """require("child_process").execFile(process.execPath, ["-p", "6 * 7"],
        (error, stdout) => console.log(error || stdout))"""
    assert output_of(run([need("node"), "-e", script])) == "42"


@on(ANY_KERNEL)
def test_a_file_is_renamed_between_folders_or_the_result_says_why_not(run, machine, repository):
    rename = f"{_PY} -c \"import os; os.rename('a/file', 'b/file')\""

    outcome = run(f"mkdir a b && touch a/file && {rename} && ls b")

    if machine == ("seccomp", 1):
        assert "refuses a rename between folders" in outcome.hints[0]
    else:
        assert output_of(outcome) == "file"


@on(EVERYDAY)
@pytest.mark.parametrize("checkout", ["plain", "worktree", "subfolder", "separate", "submodule"])
def test_git_commits_wherever_its_folder_is(run, bare, repository, outside, checkout):
    make, workspace = {
        "plain": ("true", repository),
        "worktree": (f"git worktree add -q {outside}/tree", outside / "tree"),
        "subfolder": ("mkdir package", repository / "package"),
        "separate": (f"git init -q --separate-git-dir {outside}/git", repository),
        "submodule": (
            "git -c protocol.file.allow=always submodule add -q ./ sub",
            repository / "sub",
        ),
    }[checkout]
    bare(make)
    line = (
        "echo a > a && git status -s && git add a && git commit -qm second && git log --format=%s"
    )

    assert output_of(run(line, workspace=workspace)).endswith("second first")


@on(EVERYDAY)
def test_a_c_program_compiles_and_runs(run, root):
    (root / "main.c").write_text('#include <stdio.h>\nint main(void) { puts("built"); }\n')
    assert output_of(run("cc main.c && ./a.out")) == "built"


@on(named(*NATIVE, "unshare"))
def test_tar_unpacks_another_owners_files(run, root):
    with tarfile.open(root / "theirs.tar", "w") as archive:
        entry = tarfile.TarInfo("file")
        entry.uid, entry.gid, entry.size = 4321, 4321, 6
        archive.addfile(entry, io.BytesIO(b"theirs"))

    assert output_of(run("tar xf theirs.tar && cat file")) == "theirs"


@on(named(*NATIVE))
def test_a_script_without_a_first_line_runs_as_in_a_shell(run, root):
    (root / "script").write_text('echo "$1"\n')
    (root / "script").chmod(0o755)

    assert output_of(run(["./script", "ran"])) == "ran"


@on(CURRENT)
def test_a_command_outlives_the_thread_that_launched_it(machine, sandbox_of, root):
    sandbox, launched = sandbox_of(machine.backend), []
    command = Command(("sh", "-c", "sleep 0.2; echo alive"), root, timeout=60)
    thread = threading.Thread(
        target=lambda: launched.append(sandbox.start_service(command, confined=True))
    )
    thread.start()
    thread.join()

    assert output_of(launched[0].wait()) == "alive"


@on(EVERYDAY)
def test_uv_runs_offline_with_its_cache_made_writable(run, bare, root, refused_folder):
    (root / "pyproject.toml").write_text(
        '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.11"\n'
    )
    argv = [need("uv"), "run", "--offline", "--no-config", "--python", sys.executable]
    argv += ["--cache-dir", refused_folder, "python", "-c", "print('ran')"]
    bare(argv)

    # It wraps its errors to this width.
    for columns in ("60", "200"):
        assert f"--writable {refused_folder}" in run(argv, env={"COLUMNS": columns}).hints[0]
    assert output_of(run(argv, settings={"writable": (refused_folder,)})) == "ran"


@on(EVERYDAY)
def test_npm_tests_offline(run, root, outside):
    (root / "package.json").write_text('{"scripts": {"test": "node -p 6*7"}}')
    options = ["--offline", "--silent", "--no-update-notifier", "--cache", outside]

    assert output_of(run([need("npm"), "test", *options])) == "42"


@on(EVERYDAY)
def test_cargo_tests_offline(run, root):
    (root / "Cargo.toml").write_text(
        '[package]\nname = "demo"\nversion = "0.1.0"\nedition = "2021"\n[lib]\npath = "lib.rs"\n'
    )
    (root / "lib.rs").write_text("#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n")

    assert "1 passed" in output_of(run([need("cargo"), "test", "--offline", "--lib"]))


@on(named(*NATIVE))
def test_a_suite_that_serves_on_localhost_passes(run):
    script = """
import http.client, http.server, threading
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.handle_request).start()
client = http.client.HTTPConnection("localhost", server.server_port)
client.request("GET", "/")
print(client.getresponse().status)
"""
    assert output_of(run([*PYTHON, "-c", script])) == "200"
