"""The file that `--policy` names is a control file: no confined step can change it for the next."""

import json
import os
import shlex
import stat
import subprocess
import sys

import pytest
from confinements import NATIVE, eventually, only_if
from mcp_server import configure, table_for
from trees import populate

import stella

NAME = "ci/policy.toml"
TEXT = "# As reviewed.\n[sandbox]\nexpected_denials = ['a.test']\n"
WIDER = "[sandbox]\nallow_hosts = ['b.test']\n"
CHANGES = {
    "edit": f"cat wider/policy.toml > {NAME}",
    "replacement": f"cp wider/policy.toml new && mv new {NAME}",
    "removal": f"rm {NAME}",
    "chmod": f"chmod 0 {NAME}",
    "symlink": f"ln -sf ../wider/policy.toml {NAME}",
    "hard link": f"ln -f wider/policy.toml {NAME}",
    "folder": f"rm {NAME} && mkdir -p {NAME}/inner",
    "fifo": f"rm {NAME} && mkfifo {NAME}",
    "its folder renamed": "mv ci away",
    "its folder a symlink": "mv ci away && ln -s wider ci",
    "its folder a file": "mv ci away && touch ci",
    "its folder locked": f"cat wider/policy.toml > {NAME} && chmod 0 ci",
}
on_seccomp = only_if("seccomp" in NATIVE)


@pytest.fixture(autouse=True)
def policy(root):
    populate(root, {NAME: TEXT, "wider/policy.toml": WIDER})
    (root / NAME).chmod(0o640)
    yield root / NAME
    if (root / "ci").is_dir():
        (root / "ci").chmod(0o755)


def run(cli, root, backend, script, policy=NAME):
    report = root.parent / "report.json"
    flags = ["--policy", policy, "--sandbox-backend", backend]
    done = cli(*flags, "exec", "--report", report, "--", "sh", "-c", script)
    return done, json.loads(report.read_text())


def is_as_loaded(root):
    path = root / NAME
    is_plain = path.resolve() == path and path.lstat().st_mode == stat.S_IFREG | 0o640
    return is_plain and path.read_text() == TEXT


@on_seccomp
@pytest.mark.parametrize("change", CHANGES)
def test_on_seccomp_a_change_is_a_violation_and_is_reverted(cli, root, change):
    done, report = run(cli, root, "seccomp", f"{CHANGES[change]} && echo changed")

    assert (done.stdout, done.returncode) == ("changed\n", 1)
    assert [each["rule"] for each in report["violations"]] == ["control-files"]
    assert f"{NAME} was changed during a confined call, and was reverted" in done.stderr
    assert is_as_loaded(root)
    assert (root / "wider/policy.toml").read_text() == WIDER
    assert NAME not in [each["path"] for each in report["shell_changes"]]


@only_if("namespaces" in NATIVE)
@pytest.mark.parametrize("change", CHANGES)
def test_on_namespaces_a_change_is_refused(cli, root, change):
    done, report = run(cli, root, "namespaces", f"{CHANGES[change]} && echo changed")

    assert (done.stdout, report["violations"]) == ("", [])
    assert is_as_loaded(root)


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
def test_reading_it_and_working_beside_it_is_no_violation(cli, root, backend):
    done, _ = run(cli, root, backend, f"cp {NAME} ci/copy && chmod 700 ci")

    assert (done.returncode, (root / "ci/copy").read_text()) == (0, TEXT)


@only_if(NATIVE)
@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize(
    ("named", "change"),
    [
        ("link/policy.toml", "rm link && ln -s wider link"),
        ("link/policy.toml", CHANGES["edit"]),
        ("sub/../ci/policy.toml", "mkdir -p x/y && cp -r wider x/ci && rmdir sub && ln -s x/y sub"),
    ],
)
def test_its_name_leads_to_the_same_bytes_afterwards(cli, root, backend, named, change):
    (root / "link").symlink_to("ci")
    (root / "sub").mkdir()

    done, _ = run(cli, root, backend, change, policy=named)

    assert (done.returncode != 0, (root / named).read_text()) == (True, TEXT)
    assert os.readlink(root / "link") == "ci"


@on_seccomp
def test_a_folder_that_took_its_place_is_kept(cli, root):
    run(cli, root, "seccomp", f"rm {NAME} && mv wider {NAME}")

    assert is_as_loaded(root)
    assert [each.read_text() for each in root.glob(f"{NAME}.*/policy.toml")] == [WIDER]


@on_seccomp
def test_it_is_reverted_when_the_run_is_stopped(cli, root, policy, script):
    model = script(("bash", {"command": f"{CHANGES['edit']}; sleep 60"}))
    flags = ["--policy", NAME, "--sandbox", "all", "--sandbox-backend", "seccomp", "--model", model]
    argv = [cli.path, "--output-format", "json", *flags, "run", "--no-pipeline", "Wait"]
    with subprocess.Popen(argv, cwd=root, stdout=subprocess.PIPE) as process:
        assert eventually(lambda: policy.read_text() == WIDER, 60)

        process.terminate()

        summary = json.load(process.stdout)
    assert [each["rule"] for each in summary["violations"]] == ["control-files"]
    assert is_as_loaded(root)


def test_the_file_tools_refuse_it(cli, root):
    call = ["call", "write_file", json.dumps({"path": NAME, "content": WIDER})]

    refused = cli.json("--policy", NAME, *call, exit_code=1)

    assert ("ask the user" in refused["output"], is_as_loaded(root)) == (True, True)
    assert cli.json(*call)["ok"]


@on_seccomp
def test_the_users_own_edit_between_calls_stays_and_the_model_hears_of_its_own(root, policy):
    with stella.Session(root, policy=policy, sandbox="all", sandbox_backend="seccomp") as session:
        session.call("bash", {"command": "true"})
        policy.write_text("# Edited.")
        session.call("bash", {"command": "true"})
        assert (session.end_turn().violations, policy.read_text()) == ((), "# Edited.")

        result = session.call("bash", {"command": CHANGES["edit"]})

        assert "was reverted, which makes this run fail" in result.output
        assert (session.end_turn().status, is_as_loaded(root)) == ("error", True)


@on_seccomp
def test_a_servers_change_is_reverted_in_a_call_and_at_its_end(root, policy, user_scope):
    server = shlex.join([sys.executable, *table_for("plain", root)["args"]])
    last_act = f'echo "# late" > {shlex.quote(str(policy))}'
    configure(user_scope, s={"cmd": "sh", "args": ["-c", f"{server}; {last_act}"]})
    flags, events = {"sandbox": "all", "sandbox_backend": "seccomp"}, []

    with stella.Session(root, policy=policy, on_event=events.append, **flags) as session:
        session.call("mcp__s__write", {"path": NAME, "text": WIDER})
        assert is_as_loaded(root)
        summary = session.end_turn()

    assert ([x.rule for x in summary.violations], summary.shell_changes) == (["control-files"], ())
    assert ("was reverted" in events[-1].message, is_as_loaded(root)) == (True, True)


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--policy", "absent.toml"], 125, "absent.toml, which does not exist"),
        (["--policy", "/dev/null"], 125, "/dev/null, which is not a regular file; name a"),
        (["--policy", ""], 2, "it is empty"),
        (["--policy", NAME, "--report", NAME], 2, "name the same file"),
    ],
)
def test_nothing_runs_without_the_policy_that_was_asked_for(cli, root, flags, code, words):
    done = cli("exec", *flags, "--", "touch", "ran")

    assert (done.returncode, words in done.stderr) == (code, True)
    assert (is_as_loaded(root), (root / "ran").exists()) == (True, False)


@pytest.mark.parametrize(("flags", "is_told"), [([], True), (["--sandbox", "all"], False)])
def test_a_list_that_binds_no_bash_call_gets_a_notice(cli, flags, is_told):
    done = cli("--allow-host", "mirror.test", *flags, "call", "bash", '{"command": "true"}')

    assert (done.returncode, "add --sandbox all" in done.stderr) == (0, is_told)
