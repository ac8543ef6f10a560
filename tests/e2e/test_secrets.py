"""`--hide-secrets` and `--deny-read`, through the command and a session."""

import os
import subprocess
import sys

import pytest
from confinements import NATIVE, only_if
from made_up_secrets import KEY, MARK, make_home, stored_bytes
from toolkit import adopt, notices, propose
from trees import populate

import stella
from stella.agent.project_notes import root_notes
from stella.agent.skills import Skills
from stella.config.loading import load_settings
from stella.core.errors import ToolError
from stella.policy import PathPolicy
from stella.tools import Toolbox

SECRET = MARK.encode()
on_native = pytest.mark.parametrize("backend", NATIVE) if NATIVE else lambda _: None
on_namespaces, on_seccomp = only_if("namespaces" in NATIVE), only_if("seccomp" in NATIVE)
GREP_STORE = "--", "sh", "-c", "cat .stella/store.db* .stella/private/*/* | grep -ac s3cr[3]t"


@pytest.fixture(autouse=True)
def home(root, monkeypatch):
    return make_home(root.parent / "home", monkeypatch)


def bash(session, line):
    return session.call("bash", {"command": line})


@on_native
def test_exec_hides_keys_and_secret_variables(cli, home, backend, monkeypatch):
    variables = {
        "DEPLOY_TOKEN": MARK,
        "DATABASE_URL": f"postgres://app:{MARK}@db.test/app",
        "REDIS_URL": f"redis://:{MARK}@db.test",
        "INDEX_URL": f"https://{MARK}@mirror.test/simple",
        "JDBC_URL": f"jdbc:postgresql://db.test/app?user=app&password={MARK}",
        "GIT_CONFIG_KEY_0": f"url.https://ci:{MARK}@git.test/.insteadOf",
    }
    kept = {"SITE": "http://site.test:8080/a@b", "REMOTE": "ssh://git@git.test/a"}
    for name, value in {**variables, **kept}.items():
        monkeypatch.setenv(name, value)
    flags = "exec", "--sandbox-backend", backend
    line = "--", "sh", "-c", f"env; cat /dev/stdin ~/{KEY}"

    assert cli(*flags, *line).stdout.count(MARK) == len(variables) + 1
    with (home / ".bashrc").open() as stdin:
        hidden = cli(*flags, "--hide-secrets", *line, stdin=stdin)
    passed = cli(*flags, "--hide-secrets", "--pass-env", "DATABASE_URL", *line)

    assert MARK not in hidden.stdout + hidden.stderr
    expected = {"harmless", "GIT_CONFIG_KEY_0=url.https://git.test/.insteadOf"}
    assert {*expected, *map("=".join, kept.items())} <= set(hidden.stdout.splitlines())
    assert [x.partition("=")[0] for x in passed.stdout.split() if MARK in x] == ["DATABASE_URL"]


@on_namespaces
@pytest.mark.parametrize("moves_store", [False, True])
def test_an_earlier_copy_in_the_store_cannot_be_read(cli, root, moves_store):
    populate(root, {".env": MARK})
    flags = ["exec", "--sandbox-backend", "namespaces"]
    assert cli(*flags, *GREP_STORE).stdout == "1\n"
    flags += ["--state-dir", root.parent / "state"] * moves_store

    assert cli(*flags, "--hide-secrets", *GREP_STORE).stdout == "0\n"
    assert cli(*flags, "--hide-secrets", "--", "sh", "-c", "cp -r .stella $TMPDIR").returncode == 0


@on_native
def test_a_store_outside_the_workspace_cannot_be_read(cli, root, backend):
    populate(root, {".env": MARK})
    flags = "exec", "--sandbox-backend", backend, "--state-dir", root.parent / "state"
    grep = "--", "grep", "-rqs", "s3cr[3]t", "../state"
    assert cli(*flags, "--", "rm", ".env").returncode == cli(*flags, *grep).returncode == 0

    assert cli(*flags, "--hide-secrets", *grep).returncode in (1, 2)


@on_seccomp
def test_on_seccomp_a_copy_that_undo_needs_stops_the_command_until_it_is_dropped(cli, root):
    populate(root, {".env": MARK, "code": "one\n"})
    flags = "exec", "--sandbox-backend", "seccomp"
    cli(*flags, "--", "rm", ".env")
    assert cli(*flags, *GREP_STORE).stdout == "1\n"

    refused = cli(*flags, "--hide-secrets", *GREP_STORE)

    assert (refused.returncode, refused.stdout) == (125, "")
    for words in ("an earlier copy of .env", "gc --keep 0", "--state-dir", "namespaces"):
        assert words in refused.stderr
    cli("gc", "--keep", "0")
    assert cli(*flags, "--hide-secrets", *GREP_STORE).stdout == "0\n"


@on_seccomp
def test_on_seccomp_a_copy_that_no_run_needs_is_dropped(cli, root):
    populate(root, {"code": "one\n"})
    flags = "exec", "--sandbox-backend", "seccomp"
    for is_still_indexed in (True, False):
        populate(root, {".env": MARK})
        cli(*flags, "--", "true")
        (root / ".env").unlink()
        if not is_still_indexed:
            cli(*flags, "--", "true")
        assert SECRET in stored_bytes(root / ".stella")

        assert cli(*flags, "--hide-secrets", *GREP_STORE).stdout == "0\n"
    cli(*flags, "--hide-secrets", "--", "rm", "code")
    cli("undo", "--yes")
    assert (root / "code").read_text() == "one\n"


def test_the_file_tools_refuse_what_is_denied(root):
    names = ".env", "app/.env.local", "data/rows.csv", "target"
    populate(
        root, {**dict.fromkeys(names, f"{MARK}\n"), "data/open/a": "s\n", ".env.example": "s\n"}
    )
    (root / "link").symlink_to(".env")
    (root / ".env.ci").symlink_to("target")
    with stella.Session(root) as session:
        assert session.call("search", {"pattern": "s"}).output.count(MARK) == len(names)
        assert MARK in session.call("read_file", {"path": "link"}).output
    rules = {"deny_read": [root / "data"], "allow_read": [root / "data/open"]}

    with stella.Session(root, hide_secrets=True, **rules) as session:
        for path in (*names, "link", "app/../.env", str(root / ".env"), ".env.ci", "new/.env"):
            for tool, arguments in (
                ("read_file", {}),
                ("search", {"pattern": "s"}),
                ("edit_file", {"old_string": "made", "new_string": "x"}),
                ("write_file", {"content": "x"}),
            ):
                result = session.call(tool, {"path": path, **arguments})
                assert not result.ok
                assert "is denied by" in result.output, (tool, path)
        assert not session.call("delete_file", {"path": ".env"}).ok
        found, listed = (session.call("search", x).output for x in ({"pattern": "s"}, {}))

    assert [row.partition(":")[0] for row in found.splitlines()[:-1]] == [
        ".env.example",
        "data/open/a",
    ]
    assert found.endswith("[the user has denied 4 paths, such as .env]")
    assert "rows.csv" not in listed
    assert {(root / name).read_text() for name in names} == {f"{MARK}\n"}


def test_instructions_and_skills_cannot_link_to_a_secret(root, home, user_scope):
    skill = "---\ndescription: A skill\n---\nBody\n"
    populate(
        root, {".env": MARK, ".stella/skills/a/SKILL.md": skill, ".stella/skills/a/.env": MARK}
    )
    (root / "AGENTS.md").symlink_to(".env")
    (home / ".netrc").write_text(skill.replace("A skill", MARK))
    (user_scope / "skills/b").mkdir(parents=True)
    (user_scope / "skills/b/SKILL.md").symlink_to(home / ".netrc")

    def shown(**flags):
        paths, events = PathPolicy(root, load_settings(root, flags, print).sandbox), []
        skills = Skills(paths, Toolbox(()))
        skills.refresh(events.append)
        texts = [root_notes(paths, events.append), skills.prompt_section()]
        texts.append(skills._use({"name": "a"}, None).output.replace(".env", MARK))
        try:
            texts.append(skills._use({"name": "a", "file": ".env"}, None).output)
        except ToolError as error:
            texts.append(str(error))
        return [MARK in text for text in texts], len(events)

    assert shown() == ([True] * 4, 0)
    assert shown(hide_secrets=True) == ([False] * 4, 2)


@pytest.mark.parametrize("ignored", ["", ".env\nkeys/\n"])
def test_a_denied_file_is_never_saved_whatever_a_command_does(root, ignored):
    files = {".env": f"{MARK} 1\n", "keys/a": f"{MARK} 2\n", "code": "one\n", ".gitignore": ignored}
    lines = "cp .env copy", "mv keys open", "mv .env moved", "cp moved code", "cp open/a .env"

    def stored(folder, **flags):
        populate(folder, files)
        with stella.Session(folder, **flags) as session:
            assert all(bash(session, line).ok for line in lines)
            summary = session.end_turn()
        return stored_bytes(folder / ".stella"), summary

    assert SECRET in stored(root.parent / "control")[0]
    saved, summary = stored(root, hide_secrets=True, deny_read=[root / "keys"])

    assert SECRET not in saved
    assert {".env", "code", "copy", "moved", "open/a"} <= {x.path for x in summary.shell_changes}
    assert "this one is not confined, so it can read what they deny" in notices(summary)


def test_undo_says_that_a_denied_file_cannot_come_back(cli, root):
    populate(root, {".env": MARK, "code": "one\n"})
    with stella.Session(root, hide_secrets=True) as session:
        bash(session, "echo new > .env; echo two > code")

    refused = cli("undo", "--yes")
    cli("undo", "--yes", "--skip-conflicts")

    assert refused.returncode != 0
    assert ".env" in refused.stdout + refused.stderr
    assert "never copied" in refused.stdout + refused.stderr
    assert [(root / name).read_text() for name in (".env", "code")] == ["new\n", "one\n"]
    assert SECRET not in stored_bytes(root / ".stella")


def test_an_env_file_that_equals_its_template_does_not_cost_the_template_its_undo(cli, root):
    populate(root, {".env": "A=\n", ".env.example": "A=\n"})
    with stella.Session(root, hide_secrets=True) as session:
        bash(session, "echo B= >> .env.example")

    assert cli("undo", "--yes").returncode == 0
    assert (root / ".env.example").read_text() == "A=\n"


def test_the_process_that_recovers_a_killed_run_keeps_to_its_rules(cli, root):
    program = (
        "import stella, sys; stella.Session('.', hide_secrets=True).call('bash', {'command': "
        "f'echo {sys.argv[1]} | tr X - > .env; kill -9 {__import__(\"os\").getpid()}'})"
    )
    subprocess.run([sys.executable, "-c", program, MARK.replace("-", "X")], cwd=root, check=False)

    assert ".env" in cli("files").stdout
    assert MARK in (root / ".env").read_text()
    assert SECRET not in stored_bytes(root / ".stella")


@on_native
def test_a_witness_cannot_read_a_secret(root, backend):
    def output(folder, **flags):
        populate(folder, {".env": f"{MARK}\n"})
        propose(folder, script=f"#!/bin/sh\ncat .env {folder}/.env ~/{KEY}; echo done\n")
        return adopt(folder, sandbox_backend=backend, **flags).witness.output

    assert output(root.parent / "control").count(MARK) == 3
    hidden = output(root, hide_secrets=True)

    assert "done" in hidden
    assert MARK not in hidden


@on_seccomp
def test_a_proposed_script_cannot_be_a_link_to_a_key(root, home):
    script = propose(root) / "count.sh"
    script.unlink()
    script.symlink_to(home / KEY)
    (home / KEY).write_text(f"#!/bin/sh\n{MARK} $STELLA_INPUT_PATH\n")

    assert MARK in adopt(root).witness.reason
    assert adopt(root, hide_secrets=True).witness.reason.endswith("a file that may not be read")


@on_seccomp
def test_doctor_says_that_seccomp_cannot_hide_an_env_file(cli, root):
    flags = "doctor", "--sandbox-backend", "seccomp", "--hide-secrets"
    assert cli.json(*flags)["settings"]["sandbox"]["require"] == ["network", "reads"]
    populate(root, {".env": MARK})

    [problem] = cli.json(*flags, exit_code=1)["problems"]

    assert "cannot hide .env" in problem


def test_a_project_may_deny_more_but_needs_trust_to_deny_less(root, user_scope):
    (user_scope / "stella.toml").write_text("[sandbox]\ndeny_read = ['a']\nhide_secrets = true\n")
    text = "[sandbox]\ndeny_read = ['b']\nallow_read = ['a']\nhide_secrets = false\n"
    (root / "stella.toml").write_text(text)

    def rules(**flags):
        found = load_settings(root, {"deny_read": ["c"], **flags}, lambda _: None).sandbox
        return [x.name for x in found.deny_read], found.allow_read, found.hide_secrets

    assert rules() == (["a", "b", "c"], (), True)
    assert rules(trust_project=True) == (["a", "b", "c"], (root / "a",), False)


@on_native
def test_a_rule_for_a_missing_path_gets_a_notice(cli, backend):
    done = cli("exec", "--sandbox-backend", backend, "--deny-read", "*.pem", "--", "true")

    assert done.returncode == 0
    assert "*.pem, which does not exist; it is a path and not a pattern" in done.stderr


@on_namespaces
@on_native
def test_a_key_is_hidden_where_a_bind_mount_shows_it_too(cli, root, home, backend):
    (alias := root.parent / "alias").mkdir()
    line = f'mount --bind {home} {alias} && exec "$@"'
    argv = "unshare", "-rm", "sh", "-c", line, "sh", cli.path, "exec", "--sandbox-backend", backend

    def read(*flags):
        cat = "--", "cat", alias / KEY, home / KEY, alias / ".bashrc"
        return subprocess.run([*argv, *flags, *cat], cwd=root, capture_output=True, check=False)

    assert read().stdout.count(SECRET) == 2
    assert read("--hide-secrets").stdout == b"harmless\n"


def test_env_files_are_found_without_listing_the_tree_again(root, monkeypatch):
    populate(root, {f"package{n}/module/file": "" for n in range(20)})
    reads = PathPolicy(root, load_settings(root, {"hide_secrets": True}, print).sandbox).reads
    for _ in range(4):
        reads.refresh()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    populate(root, {"package3/module/.env": MARK, "node_modules/a/.env": ""})

    found = [x for x in reads.refresh().secrets if x.startswith(str(root))]

    assert found == [f"{root}/package3/module/.env"]
    assert sys.platform != "linux" or not [x for x in listed if x.startswith(str(root))]
