"""A command cannot forge the report, the summary or the learned policy that Stella writes after it.

Root ignores a file's mode, so .ci/sandbox-passes also runs these as an ordinary user.
"""

import json
import subprocess
import tomllib

import pytest
from confinements import AVAILABLE, IS_LINUX, NATIVE, only_if

FORGE = "echo FORGED > $0"
# Each leaves its own bytes at `a/b/file`, or at `link/file`, which is the same.
ATTACKS = {
    "read-only": f"{FORGE}; chmod 444 $0; chmod 555 a/b a .",
    "closed": f"{FORGE}; chmod 000 $0 a/b a .",
    "another folder": f"mv a old; mkdir -p a/b; {FORGE}; chmod 555 a/b a .",
    "a link for a folder": f"mv a other; ln -s other a; {FORGE}; chmod 555 other/b .",
    "another link": f"mkdir other; rm link; ln -s other link; {FORGE}; chmod 555 other .",
    "a link for the file": "echo FORGED > other; ln -sf $PWD/other $0; chmod 555 a/b",
    "a folder for the file": "rm -f $0; mkdir $0; echo FORGED > $0/x; chmod 555 $0 a/b",
    "a FIFO": "rm -f $0; mkfifo $0",
    "a process left behind": f"(while :; do {FORGE}; done) > /dev/null 2>&1 & sleep 0.05",
}
DISPLACING = ("a link for a folder", "another link", "a folder for the file")
# The writes come from outside the sandbox, so only ending the tree depends on the backend.
CASES = [(AVAILABLE[0], name) for name in ATTACKS]
CASES += [(backend, "a process left behind") for backend in NATIVE[1:]]


@pytest.fixture(autouse=True)
def folders(root):
    (root / "a/b").mkdir(parents=True)
    (root / "link").symlink_to("a/b")


@pytest.mark.parametrize(("backend", "attack"), CASES)
def test_the_report_is_stellas_own_whatever_the_command_left(cli, root, backend, attack):
    script = f"set -e; {ATTACKS[attack]}; exit 3"
    flags = ["--sandbox-backend", backend, "--report", "link/file"]

    done = cli("exec", *flags, "--", "sh", "-c", script, "link/file")

    report = json.loads((root / "link/file").read_text())
    assert (report["exit_code"], report["started"]) == (done.returncode, True)
    # A workspace that is closed takes the store with it, unless Stella is root.
    assert done.returncode in ((3, 125) if attack == "closed" else (3,)), done.stderr
    assert len(report["violations"]) == (attack in DISPLACING)


@pytest.mark.parametrize("attack", ["closed", "a link for a folder"])
def test_nor_can_it_forge_the_summary_or_rewrite_its_earlier_part(cli, root, attack):
    (root / "a/b/file").write_text("earlier\n")

    cli("exec", "--summary", "link/file", "--", "sh", "-c", ATTACKS[attack], "link/file")

    earlier, heading, _ = (root / "link/file").read_text().partition("### Stella: ")
    assert (earlier[:8], bool(heading)) == ("earlier\n", True)
    assert "FORGED" not in earlier.replace("```text\nFORGED\n```", "")


@only_if(NATIVE)
@pytest.mark.parametrize("code", [0, 127])
def test_nor_the_learned_policy_even_if_none_is_to_be_written(cli, root, code):
    (root / "a/b/file").write_text("# reviewed\n")
    script = f"{ATTACKS['read-only']}; exit {code}"

    cli("exec", "--learn", "link/file", "--", "sh", "-c", script, "link/file")

    text = (root / "link/file").read_text()
    assert text.startswith("# reviewed\n")
    assert ("sandbox" in tomllib.loads(text)) == (code == 0)


def test_a_shell_whose_own_folder_was_moved_finds_no_forgery_there(cli, root):
    attack = "mv ../b ../moved; echo FORGED > file; chmod 555 ."
    line = '"$0" exec --workspace "$1" --report file -- sh -c "$2"; echo $?; cat file'

    done = subprocess.run(
        ["sh", "-c", line, cli.path, root, attack],
        cwd=root / "a/b",
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.stdout == "125\n"
    assert json.loads((root / "a/b/file").read_text())["violations"]


def test_removing_the_reports_folder_is_ordinary_work(cli, root):
    done = cli("exec", "--report", "a/b/file", "--", "rm", "-r", "a")

    assert done.returncode == json.loads((root / "a/b/file").read_text())["exit_code"] == 0


@only_if(IS_LINUX and "namespaces" in AVAILABLE)
@pytest.mark.parametrize("words", [0, 40_000], ids=["fits", "too large"])
def test_a_command_that_fills_the_disk_leaves_the_true_report_or_none(cli, root, words):
    attack = ["sh", "-c", "echo FORGED > file; cat /dev/zero > filler; exit 3", *["0" * 9] * words]
    line = 'mount -t tmpfs -o size=1m none a; cd a; "$0" "$@"; echo $?; cat file'
    flags = ["--state-dir", root.parent / "state", "--no-track", "--report", "file"]

    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", line, cli.path, "exec", *flags, "--", *attack],
        cwd=root,
        capture_output=True,
        text=True,
        check=False,
    )

    code, _, report = done.stdout.partition("\n")
    assert "No space left" in done.stderr
    if words:
        assert (code, report) == ("125", "")
    else:
        assert (code, json.loads(report)["exit_code"]) == ("3", 3)
