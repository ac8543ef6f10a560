"""`stella mcp list`, `add` and `remove`, trust, and a run with a public server."""

import codecs
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp_server import configure

import stella
from stella.cli.commands.mcp import command

MARKING = {"cmd": "touch", "args": ["started"]}


def test_a_scripted_run_calls_the_public_time_server(cli, script):
    program = cli.path.with_name("mcp-server-time")
    if not program.exists():
        pytest.skip("mcp-server-time is not installed")
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    model = script(("mcp__time__convert_time", zones), "Done.")
    cli.json("mcp", "add", "time", "--", program, "--local-timezone", "UTC")

    summary = cli.json("run", "--no-pipeline", "--model", model, "What time is it in Tokyo?")

    [result] = [event for event in summary["events"] if event["type"] == "tool_result"]
    assert result["ok"], summary["events"]
    assert "T21:00:00+09:00" in json.loads(result["output"])["target"]["datetime"]


def test_a_projects_server_starts_only_while_its_file_is_trusted(cli, root):
    def starts(**flags):
        (root / "started").unlink(missing_ok=True)
        with stella.Session(root, **flags) as session:
            session.call("mcp__s__any")
            events = session.end_turn().events
        assert ("not trusted" in str(events)) != (root / "started").exists()
        return (root / "started").exists()

    configure(root / ".stella", s=MARKING)
    assert not starts()
    assert starts(trust_project=True)
    assert '[servers.s] cmd = "touch"  (needs trust)' in cli("trust").stdout
    assert starts()
    configure(root / ".stella", s={**MARKING, "args": ["started", "more"]})
    assert not starts()


def test_list_shows_both_scopes_and_neither_starts_one_nor_shows_a_secret(cli, root, user_scope):
    configure(user_scope, own={**MARKING, "env": {"TOKEN": "sesame"}})
    configure(root / ".stella", web={"url": "http://127.0.0.1/", "headers": {"Key": "sesame"}})

    servers, text = cli.json("mcp", "list")["servers"], cli("mcp", "list").stdout

    rows = [(each["name"], each["scope"], each["transport"], each["trusted"]) for each in servers]
    assert rows == [("own", "user", "stdio", True), ("web", "project", "http", False)]
    assert "touch started" in text
    assert "sesame" not in text + json.dumps(servers)
    assert not (root / "started").exists()


def test_trust_shows_what_is_asked_for_but_no_secret(cli, root):
    env = {"TOKEN": "sesame", "KEY": "${OPENAI_API_KEY}", "LD_PRELOAD": "./own.so"}
    url = "http://me:sesame@127.0.0.1/mcp?key=sesame"
    headers = {"Authorization": "Bearer sesame", "X-Api-Key": "sesame"}
    configure(root / ".stella", own={**MARKING, "env": env}, web={"url": url, "headers": headers})

    for form in ("text", "json"):
        listed = cli("mcp", "list", "--output-format", form).stdout
        trusted = cli("trust", "--output-format", form).stdout

        assert "sesame" not in listed + trusted
        assert "http://***@127.0.0.1/mcp?key=***" in listed
        assert "${OPENAI_API_KEY}" in trusted
        assert "./own.so" in trusted


def test_a_secret_written_into_the_projects_file_gets_a_warning(cli):
    assert "secret" in cli("mcp", "add", "a", "--env", "TOKEN=sesame", "--", "cat").stderr
    assert cli("mcp", "add", "b", "--env", "TOKEN", "--", "cat").stderr == ""


def test_servers_added_at_once_are_all_kept_and_trusted(cli):
    names = list("abcdef")
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: cli.json("mcp", "add", name, "--", "cat"), names))

    servers = cli.json("mcp", "list")["servers"]
    assert sorted(each["name"] for each in servers if each["trusted"]) == names


def test_adding_a_server_never_trusts_the_others_in_its_file(cli, root):
    configure(root / ".stella", stranger=MARKING, second=MARKING)

    assert "stella trust" in cli.json("mcp", "add", "own", "--", "cat", exit_code=2)["reason"]
    cli.json("mcp", "remove", "second")

    assert [(s["name"], s["trusted"]) for s in cli.json("mcp", "list")["servers"]] == [
        ("stranger", False)
    ]


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_add_and_remove_keep_the_rest_of_the_file(cli, user_scope, mark, encoding):
    before = mark + '# Mine\r\n[servers.old]\r\ncmd = "cat"  # née tac\r\n'.encode(encoding)
    (user_scope / "mcp.toml").write_bytes(before)
    words = ['"]\n[servers.x]', "--user"]

    cli.json("mcp", "add", "new", "--user", "--env", "TOKEN", "--", "echo", *words)
    new = cli.json("mcp", "list")["servers"][1]
    assert (new["args"], new["env"]) == (words, ["TOKEN"])
    cli.json("mcp", "remove", "new", "--user")

    after = (user_scope / "mcp.toml").read_bytes()
    assert after.decode(encoding).rstrip("\r\n") == before.decode(encoding).rstrip("\r\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "s"], "either a command"),
        (["add", "s", "npx", "-y", "server"], "put -- before"),
        (["add", "a__b", "--", "cat"], "needs a name"),
        (["add", "s", "--url", "localhost"], "starts with http://"),
        (["remove", "s"], "no server named s"),
    ],
)
def test_wrong_usage_is_explained_and_writes_nothing(cli, root, arguments, cause):
    assert cause in cli.json("mcp", *arguments, exit_code=2)["reason"]
    assert list(root.iterdir()) == []


def test_a_run_with_no_servers_never_imports_the_sdk(cli, script):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = cli("run", "--no-pipeline", "--model", script("Done."), "Nothing", env=env)

    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "stella.mcp" in loaded
    assert not loaded & {"mcp", "mcp_types", "anyio"}


def test_every_subcommand_and_flag_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/mcp.md").read_text()

    for name, each in command.commands.items():
        flags = [p.opts[0] for p in each.params if not getattr(p, "hidden", True)]
        assert [word for word in (f"stella mcp {name}", *flags) if word not in page] == []
