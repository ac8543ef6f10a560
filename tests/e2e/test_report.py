"""The report's keys, `stella report`, and `exec --summary`."""

import json
import time
from datetime import datetime

import pytest
from confinements import NATIVE, PYTHON
from listeners import Listener
from markdown_it import MarkdownIt
from trees import git

import stella

# No other backend records denials.
__test__ = bool(NATIVE)
CONNECT = """
import socket, sys
for _ in range(3):
    socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1])))
"""
OF_THE_LAST_RELEASE = {
    "run_id": 1,
    "exit_code": 0,
    "timed_out": False,
    "duration_ms": 2.5,
    "backend": "seccomp",
    "guarantees": ["network"],
    "denials": [{"call": "connect", "address": "192.0.2.1:80", "program": "curl"}],
    "violations": [],
    "shell_changes": [],
}
CLEAN = {
    **OF_THE_LAST_RELEASE,
    "schema_version": 1,
    "command": ["make", "test"],
    "started": True,
    "records_denials": True,
}


@pytest.fixture
def report_of(cli, root):
    def run(*arguments):
        done = cli("exec", "--report", "../report.json", *arguments)
        report = json.loads((root.parent / "report.json").read_text())
        assert report["exit_code"] == done.returncode
        return report

    return run


def test_it_says_what_ran_where_when_and_under_which_rules(cli, root, report_of):
    git(root, "init", "-q")
    git(root, "commit", "-qm", "First", "--allow-empty")
    commit = (root / ".git" / (root / ".git/HEAD").read_text().split()[1]).read_text().strip()
    (root / "stella.toml").write_text("[sandbox]\nmemory_mb = 900\n")
    extra = root.parent / "extra"
    argv = ["git", "-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "--allow-empty"]
    flags = ["--writable", extra, "--allow-host", "mirror.test", "--timeout", "60"]

    report = report_of(*flags, "--", *argv, "-m", "two words")

    assert report["command"] == [*argv, "-m", "two words"]
    assert (report["cwd"], report["commit"]) == (str(root), commit)
    assert abs(datetime.fromisoformat(report["started_at"]).timestamp() - time.time()) < 600
    assert (report["schema_version"], report["stella_version"]) == (1, stella.__version__)
    policy = report["policy"]
    assert {str(root), str(extra)} <= set(policy["writable"])
    assert (policy["allow_hosts"], policy["require"]) == (["mirror.test"], ["allowlist"])
    assert (policy["memory_mb"], policy["timeout"]) == (900, 60)
    checked = cli("report", "--check", "../report.json")
    assert (checked.returncode, "-m 'two words'" in checked.stdout) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "has_started", "problem"),
    [
        (["no-such-program"], False, "did not start"),
        (["sh", "-c", "exit 127"], True, "exit code 127"),
        (["--sandbox-backend", "none", "true"], False, "did not start"),
        (["--policy", "missing.toml", "true"], False, "did not start"),
        (["--allow-network", "true"], True, "denials were not recorded"),
        (["touch", "stella.toml"], True, "1 violation"),
    ],
)
def test_the_check_fails_and_says_why(cli, report_of, arguments, has_started, problem):
    report = report_of(*arguments)

    assert (report["started"], report["command"][-1]) == (has_started, arguments[-1])
    [checked] = cli.json("report", "--check", "../report.json", exit_code=1)["reports"]
    assert problem in " ".join(checked["problems"])


def test_a_secrets_value_is_in_neither_file(root, report_of, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "made'up-1234")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:made-up-5678@db.test/app")
    monkeypatch.setenv("ODD_PASSWORD", "network")
    monkeypatch.setenv("MIRROR", "https://in-login@mirror.test/?token=in-query&a=b")
    argv = ["touch", "made'up-1234", "made-up-5678.in-login.in-query"]

    report = report_of("--summary", "../summary.md", "--", *argv)

    assert report["command"] == ["touch", "***", "***.***.***"]
    assert (len(report["shell_changes"]), "network" in report["guarantees"]) == (2, True)
    for text in (json.dumps(report), (root.parent / "summary.md").read_text()):
        assert ("up-1234" in text, "up-5678" in text) == (False, False)


def test_settings_switches_and_paths_are_no_secrets(root, report_of, monkeypatch):
    variables = {"STELLA_HIDE_SECRETS": "true", "STELLA_PASS_ENV": "NPM_TOKEN,DB_PASSWORD"}
    for name, value in {**variables, "SKIP_AUTH": "false", "SSH_KEY_DIR": str(root)}.items():
        monkeypatch.setenv(name, value)
    argv = ["sh", "-c", 'test "$STELLA_HIDE_SECRETS" = true -a "$STELLA_PASS_ENV"', "--auth=false"]

    report = report_of("--", *argv)

    assert (report["command"], report["exit_code"], report["cwd"]) == (argv, 0, str(root))
    assert report["policy"]["pass_env"] == ["NPM_TOKEN", "DB_PASSWORD"]


def test_a_common_word_is_masked_only_where_a_password_goes(report_of, monkeypatch):
    for name, value in {"PG_PASSWORD": "postgres", "DB_PASS": "test", "KEY": "hunter2"}.items():
        monkeypatch.setenv(name, value)
    line = "true make test postgres://postgres:{0}@postgres/test PGPASSWORD={0} --password {1} "
    line += "-p{1} -u test:{1} https://{1}@test --token=tests --pass-env test a{2}z"
    plain, masked = line.format("postgres", "test", "hunter2"), line.format(*["***"] * 3)

    report = report_of("--allow-host", "postgres:5432", "--", *plain.split())

    assert report["command"] == masked.split()
    assert report["policy"]["allow_hosts"] == ["postgres:5432"]
    assert report_of("--", "sh", "-c", plain)["command"][-1] == masked


def test_a_summary_is_appended_and_a_commands_text_stays_text(cli, root):
    summary = root.parent / "summary.md"
    summary.write_text("- earlier")
    markup = "`` <img src=x> [a](b) **c** @d | `"
    argv = ["sh", "-c", 'touch "$0"', markup, f"\n```\n````\n# heading\r# again\n{markup}"]

    cli("exec", "--summary", summary, "--", *argv)
    cli("exec", "--summary", summary, "--", "false")

    tokens = MarkdownIt().enable("table").parse(summary.read_text())
    inline = [child for each in tokens for child in each.children or ()]
    assert {each.type for each in inline} == {"text", "strong_open", "strong_close", "code_inline"}
    assert f"C {markup}" in [each.content for each in inline if each.type == "code_inline"]
    headings = [tokens[at + 1].content for at, x in enumerate(tokens) if x.type == "heading_open"]
    assert headings == ["Stella: passed", "Stella: not passed"]
    assert inline[0].content == "earlier"


def test_each_denial_is_printed_once(cli, root):
    listener = Listener("tcp4", None)
    with listener.socket:
        flags = ["--fail-on-denial", "--summary", "../summary.md", "--report", "../report.json"]
        done = cli("exec", *flags, "--", *PYTHON, "-c", CONNECT, listener.target)

    summary, shown = (root.parent / "summary.md").read_text(), cli("report", "../report.json")
    for text in (done.stderr, summary, shown.stdout):
        assert text.count(f"connect to {listener.address}") == 1
        assert "(3 times, a denial violation)" in text
    assert shown.returncode == 0


@pytest.mark.parametrize(("scope", "code"), [("all", 0), ("foundry", 1)])
def test_an_agents_run_passes_only_if_all_of_it_was_confined(cli, script, scope, code):
    model = script(("bash", {"command": "true"}), "Done.")
    summary = cli.json("--model", model, "--sandbox", scope, "run", "--no-pipeline", "Go")

    done = cli("report", "--check", "-", input=json.dumps(summary))

    assert (done.returncode, "outside the sandbox" in done.stdout) == (code, bool(code))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (OF_THE_LAST_RELEASE, "an earlier Stella wrote it"),
        ({**CLEAN, "schema_version": 2}, "upgrade Stella"),
        ({**CLEAN, "started": "false"}, "started: "),
        ({**CLEAN, "exit_code": False}, "exit_code: "),
        ({**OF_THE_LAST_RELEASE, "records_denials": True}, "is a required property"),
        ({**CLEAN, "guarantees": ["writes"]}, "neither denied nor limited"),
        ({**CLEAN, "timed_out": True}, "timed out"),
        ([CLEAN], "not a report"),
        ("", "empty"),
        (f"{json.dumps(CLEAN)}\n{json.dumps(CLEAN)}", "not one JSON document"),
        ("[" * 100_000, "not one JSON document"),
        (None, "No such file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_one_bad_file_fails_the_check_and_the_rest_are_still_shown(cli, root, content, words):
    (root / "good").write_text(json.dumps(CLEAN, indent=2), encoding="utf-16")
    if content is not None:
        (root / "bad").write_text(content if isinstance(content, str) else json.dumps(content))

    done = cli("report", "--check", "bad", "good")

    assert (done.returncode, "good: passed" in done.stdout) == (1, True)
    assert words in done.stdout + done.stderr


def test_execs_help_lists_the_sandboxs_flags_and_no_models(cli):
    text = cli("exec", "--help").stdout

    assert all(flag in text for flag in ("--writable", "--hide-secrets", "--state-dir"))
    assert "--model" not in text
