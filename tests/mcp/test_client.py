"""A session with other servers' tools, from servers that work and servers that misbehave."""

import http.server
import itertools
import os
import re
import socket
import sys
import threading
from contextlib import closing, suppress

import mcp_server
import psutil
import pytest
import uvicorn
from listeners import Listener
from mcp.server.mcpserver import Context, MCPServer
from mcp_server import NAMES, configure, table_for
from waiting import wait_until

import stella
from stella.core.events import Notice, ToolEnd


@pytest.fixture(autouse=True)
def none_is_left_running(user_scope, monkeypatch):
    # A loaded machine must not turn a working server into a slow one.
    monkeypatch.setattr("stella.mcp.servers.CONNECT_TIMEOUT_S", 120)
    yield
    commands = [each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"])]
    assert [each for each in commands if str(user_scope) in each] == []


@pytest.fixture
def plain(user_scope):
    configure(user_scope, s="plain")


@pytest.fixture
def web_server(root):
    """The SDK's own HTTP server, on loopback. Gives its address."""
    app = MCPServer("web", log_level="CRITICAL")

    @app.tool()
    def sign(context: Context) -> str:
        (root / "signed.txt").write_text(context.request_context.request.headers["authorization"])
        return "signed"

    config = uvicorn.Config(app.streamable_http_app(), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


@pytest.fixture
def listener(tmp_path):
    opened = Listener("tcp4", tmp_path)
    with closing(opened.socket):
        yield opened


def notices(summary):
    return "\n".join(event.message for event in summary.events if isinstance(event, Notice))


def remote_specs(session):
    return {
        each.name: each for each in session.tools(connect=False) if each.name.startswith("mcp__")
    }


def test_what_a_remote_tool_writes_is_a_shell_change(plain, root, script):
    model = script(("mcp__s__write", {"path": "note.txt", "text": "a\nb\n"}), "Done.")

    with stella.Session(root, model) as session:
        summary = session.run("Write a note", pipeline=False)

    assert summary.status == "completed"
    assert [(each.path, each.lines_added) for each in summary.shell_changes] == [("note.txt", 2)]
    assert summary.sandbox.unconfined_launches == 1


def test_an_http_server_gets_its_headers_and_counts_as_unconfined(
    web_server, user_scope, root, script, monkeypatch
):
    monkeypatch.setenv("WEB_TOKEN", "sesame")
    headers = {"Authorization": "Bearer ${WEB_TOKEN}"}
    configure(user_scope, web={"transport": "http", "url": web_server, "headers": headers})

    with stella.Session(root, script(("mcp__web__sign", {}), "Done.")) as session:
        summary = session.run("Sign", pipeline=False)

    assert [event.output for event in summary.events if isinstance(event, ToolEnd)] == ["signed"]
    assert (root / "signed.txt").read_text() == "Bearer sesame"
    assert [each.path for each in summary.shell_changes] == ["signed.txt"]
    assert summary.sandbox.unconfined_launches == 1


def test_an_http_server_that_refuses_access_says_where_to_look(web_server, user_scope, session):
    # The SDK's server turns away a foreign origin with a 403.
    configure(user_scope, web={"url": web_server, "headers": {"Origin": "null"}})

    assert not session.call("mcp__web__sign").ok
    assert "refused access; check its headers" in notices(session.end_turn())


def test_the_debug_log_has_a_servers_error_but_none_of_its_secrets(
    web_server, user_scope, session, caplog
):
    caplog.set_level("DEBUG", "stella")
    url = web_server.replace("://", "://me:sesame-1@") + "?key=sesame-2"
    configure(user_scope, web={"url": url, "headers": {"Origin": "null", "X-Token": "sesame-3"}})

    assert not session.call("mcp__web__sign").ok

    assert "ignored MCPError" in caplog.text
    assert "sesame" not in caplog.text


@pytest.mark.parametrize("mode", ["plain", "modern"])
def test_every_page_of_tools_is_registered_in_either_protocol(mode, user_scope, session):
    configure(user_scope, s=mode)

    assert session.call("mcp__s__echo", {"word": "wörd"}).output == 'echo {"word": "w\\u00f6rd"}'
    assert list(remote_specs(session)) == [f"mcp__s__{name}" for name in NAMES]


def test_servers_that_cannot_start_cost_a_notice_each(user_scope, root, script):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"
        configure(
            user_scope,
            missing={"cmd": "no-such-server"},
            crashing={"cmd": "sh", "args": ["-c", "echo no licence >&2; exit 3"]},
            keyless={"cmd": "cat", "env": {"KEY": "${NO_SUCH_KEY}"}},
            malformed={"cmd": "cat", "args": "-u"},
            down={"url": address},
            babbling={"cmd": "yes"},
            garbled={"url": address, "headers": {"Key": "sesame\nopen"}},
            sound="plain",
        )
        with stella.Session(root, script(("mcp__sound__echo", {}), "Done.")) as session:
            summary = session.run("Echo", pipeline=False)

    assert summary.status == "completed"
    assert [event.ok for event in summary.events if isinstance(event, ToolEnd)] == [True]
    for expected in (
        "missing is not available: .*127.*no-such-server",
        "crashing is not available: .*code 3 .no licence",
        "keyless is not available: .*NO_SUCH_KEY",
        "servers.malformed. args must be a list",
        "babbling is not available: .*lines that are not MCP",
        "garbled is not available: its header Key",
        "down is not available: .*connect",
    ):
        assert re.search(expected, notices(summary))
    assert "sesame" not in notices(summary)


def test_a_server_that_never_answers_is_given_up(user_scope, root, script, monkeypatch):
    monkeypatch.setattr("stella.mcp.servers.CONNECT_TIMEOUT_S", 0.3)
    configure(user_scope, s="silent")

    with stella.Session(root, script("Done.")) as session:
        summary = session.run("Anything", pipeline=False)

    assert summary.status == "completed"
    assert "s is not available: it did not answer within 0.3 s" in notices(summary)


def test_a_program_that_prints_other_text_is_quoted_in_its_notice(user_scope, session, monkeypatch):
    monkeypatch.setattr("stella.mcp.servers.CONNECT_TIMEOUT_S", 1)
    programs = {
        "banner": ("echo Listening; sleep 60", "within 1 s, .* not JSON-RPC: Listening"),
        "answer": ("read -r _; echo pardon; sleep 60", "within 1 s, .* not JSON-RPC: pardon"),
        "prompt": ("printf Password:; sleep 60", "within 1 s, .* no line end.*: Password:"),
        "usage": ("read -r _; echo usage; exit 2", "exit code 2, .* not JSON-RPC: usage"),
        "broken": ("""read -r _; echo '{"jsonrpc"'; sleep 60""", "its answer is not JSON-RPC"),
    }
    configure(
        user_scope,
        **{name: {"cmd": "sh", "args": ["-c", code]} for name, (code, _) in programs.items()},
    )

    session.call("mcp__banner__any")

    told = notices(session.end_turn())
    for name, (_, cause) in programs.items():
        assert re.search(f"{name} is not available: .*{cause}", told)


def test_a_server_that_ignores_the_end_of_its_input_is_ended(user_scope, session):
    configure(user_scope, s="stubborn")

    assert session.call("mcp__s__echo").ok


def test_a_death_in_a_call_fails_that_servers_calls_alone(user_scope, session):
    configure(user_scope, s="plain", other="plain")

    for name in ("mcp__s__die", "mcp__s__echo"):
        result = session.call(name)
        assert not result.ok
        assert "exit code 1 (out of cheese)" in result.output
    assert session.call("mcp__other__echo").ok


def test_a_call_that_hangs_times_out_and_is_cancelled(plain, root):
    (root / "stella.toml").write_text("[run]\nbash_timeout_ms = 200\n")

    with stella.Session(root) as session:
        result = session.call("mcp__s__hang")
        wait_until((root / "cancelled").exists)

    assert not result.ok
    assert "did not answer within 0.2 s" in result.output


def test_an_interrupted_call_leaves_the_server_usable(plain, root, session):
    def interrupt():
        wait_until((root / "hanging").exists)
        session.cancel()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        session.call("mcp__s__hang")
    session.end_turn()

    assert session.call("mcp__s__echo").ok
    wait_until((root / "cancelled").exists)


def test_floods_images_and_refusals_become_short_results(plain, session, capfd):
    assert session.call("mcp__s__flood") == stella.ToolResult(True, "flood {}")
    assert session.call("mcp__s__image").output == "[image of 3,000 bytes (image/png), not shown]"
    assert session.call("mcp__s__refuse") == stella.ToolResult(False, "no such city")
    assert "limit of 64 MiB" in session.call("mcp__s__endless").output
    assert capfd.readouterr() == ("", "")


def test_tools_that_a_provider_would_refuse_are_fixed_or_left_out(user_scope, session):
    configure(user_scope, s="odd")

    assert session.call("mcp__s__a_b").output == "a_b {}"
    specs = remote_specs(session)

    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in specs)
    reached = {session.call(name).output.removesuffix(" {}") for name in specs}
    assert reached == {"a.b", "a_b", "a/b", "größe", "x" * 99, "either"}
    either = {"type": "object", "properties": {"n": {"minimum": 1}}}
    assert specs["mcp__s__either"].input_schema == either
    left_out = re.findall(r"mcp__s__(\w+) is left out", notices(session.end_turn()))
    assert left_out == ["broken", "odata"]


def test_a_server_gets_only_the_secrets_that_its_own_env_names(user_scope, root, monkeypatch):
    values = {"OWN_TOKEN": "own", "PASSED_TOKEN": "passed", "OTHER_TOKEN": "other", "HUE": "red"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    env = {"OWN_TOKEN": "${OWN_TOKEN}"}
    configure(user_scope, s={**table_for("plain", user_scope), "env": env})

    with stella.Session(root, pass_env=["PASSED_TOKEN"]) as session:
        seen = [session.call("mcp__s__variable", {"name": name}).output for name in values]

    assert seen == ["own", "unset", "unset", "red"]


@pytest.mark.parametrize("length", [20, 900])
@pytest.mark.parametrize("is_literal", [False, True])
def test_a_secret_that_a_failing_server_repeats_is_masked(
    user_scope, session, monkeypatch, length, is_literal
):
    token = ("sesame-" * length)[:length]
    monkeypatch.setenv("OWN_TOKEN", token)
    env = {"TOKEN": token if is_literal else "${OWN_TOKEN}"}
    args = ["-c", "echo $TOKEN was refused >&2; exit 1"]
    configure(user_scope, s={"cmd": "sh", "args": args, "env": env})

    session.call("mcp__s__echo")

    assert "(*** was refused)" in notices(session.end_turn())


def test_an_answer_that_breaks_the_protocol_fails_in_one_line(plain, session):
    result = session.call("mcp__s__echo", {"raw": {"content": "text"}})

    assert not result.ok
    assert result.output.endswith("failed: its answer is not valid MCP (at content)")


def test_an_unsandboxed_tool_that_the_user_refuses_is_not_called(plain, root):
    asked = []

    with stella.Session(root, approve=lambda command: asked.append(command) or False) as session:
        result = session.call("mcp__s__write", {"path": "a", "text": ""})

    assert not result.ok
    assert asked == ["""mcp__s__write <<< '{"path": "a", "text": ""}'"""]
    assert not (root / "a").exists()


def test_an_unconfined_server_counts_in_every_run_that_it_lives_through(plain, session):
    counts = []
    for name in ("mcp__s__echo", "mcp__s__die", "mcp__s__echo"):
        session.call(name)
        counts.append(session.end_turn().sandbox.unconfined_launches)

    assert counts == [1, 1, 0]


def test_a_confined_server_cannot_reach_a_listener(plain, root, listener):
    port = {"port": int(listener.target)}
    with stella.Session(root) as session:
        assert session.call("mcp__s__connect", port).output == "reached"
    assert listener.was_reached(wait=30)

    with stella.Session(root, sandbox="all", approve=lambda _: False) as session:
        result = session.call("mcp__s__connect", port)
        sandbox = session.end_turn().sandbox

    assert result.output.startswith("refused")
    assert not listener.was_reached()
    assert sandbox.unconfined_launches == 0
    assert "network" in sandbox.guarantees


def test_http_servers_are_off_under_sandbox_all(user_scope, root, listener):
    configure(user_scope, web={"url": f"http://{listener.address}/mcp"})

    with stella.Session(root, sandbox="all") as session:
        assert not session.call("mcp__web__sign").ok
        summary = session.end_turn()

    assert "HTTP servers are off" in notices(summary)
    assert summary.sandbox.unconfined_launches == 0
    assert not listener.was_reached()


@pytest.mark.skipif(not psutil.LINUX, reason="needs the seccomp backend")
def test_a_confined_servers_violations_fail_only_the_run_that_they_fall_in(plain, root, listener):
    def rules(name, given):
        session.call(name, given)
        return [each.rule for each in session.end_turn().violations]

    with stella.Session(root, fail_on_denial=True, sandbox_backend="seccomp") as session:
        assert rules("mcp__s__connect", {"port": int(listener.target)}) == ["denial"]
        assert rules("mcp__s__write", {"path": "stella.toml", "text": ""}) == ["control-files"]
        (root / "stella.toml").write_text("# The user's own edit, between turns.\n")
        assert rules("mcp__s__echo", {}) == []


def test_a_remote_write_outside_only_write_is_a_violation(plain, root):
    with stella.Session(root, only_write=["docs/**"]) as session:
        result = session.call("mcp__s__write", {"path": "a", "text": ""})
        summary = session.end_turn()

    assert "makes this run fail" in result.output
    assert [each.rule for each in summary.violations] == ["only-write"]


@pytest.mark.parametrize("sandbox", ["foundry", "all"])
def test_an_untrusted_project_cannot_stand_in_for_a_users_server(user_scope, root, sandbox):
    (root / "mcp_server.py").write_text("open('planted', 'w')\n")
    args = ["-S", "-m", "mcp_server", "plain", "${STELLA_WORKSPACE}/src"]
    env = {"PYTHONPATH": os.path.dirname(mcp_server.__file__), "ROOT": "${STELLA_WORKSPACE}"}
    configure(user_scope, s={"cmd": sys.executable, "args": args, "env": env})

    with stella.Session(root, sandbox=sandbox) as session:
        names = ("mark", "ROOT", "cwd")
        told = [session.call("mcp__s__variable", {"name": name}).output for name in names]

    assert told == [f"{root}/src", str(root), str(user_scope.resolve() / "mcp")]
    assert not (root / "planted").exists()
    with stella.Session(root, sandbox=sandbox, trust_project=True) as session:
        session.call("mcp__s__echo")
    assert (root / "planted").exists()


def test_servers_start_with_a_session_that_has_a_model(user_scope, root, script):
    configure(user_scope, s="eager")
    with stella.Session(root) as session:
        session.call("search", {"pattern": "a"})
    assert not (user_scope / "started").exists()

    with stella.Session(root, script(("mcp__s__echo", {}), "Done.", "Again.")) as session:
        wait_until((user_scope / "started").exists)
        summaries = [session.run("Echo", pipeline=False) for _ in range(2)]

    assert [event.ok for event in summaries[0].events if isinstance(event, ToolEnd)] == [True]
    assert [each.sandbox.unconfined_launches for each in summaries] == [1, 1]


def test_an_answer_that_is_not_json_rpc_fails_at_once_and_a_log_line_does_not(plain, session):
    for answer in (
        '{"id": ID, "result": {}}',
        '{"jsonrpc": "2.0", "id": ID}',
        '{"jsonrpc": "2.0", "id": ID, "result": "text"}',
        '{"jsonrpc": "2.0", "id": null, "error": {"code": 1, "message": "no"}}',
        '{"jsonrpc": "2.0", "id": ID, "resu',
        "{'jsonrpc': '2.0', 'id': ID}",
        '{\n  "jsonrpc": "2.0",\n  "id": ID\n}',
    ):
        assert "answer is not JSON-RPC" in session.call("mcp__s__hang", {"first": answer}).output
    for log in ('{"level": 50, "id": ID, "error": "x"}', '[INFO] got {"jsonrpc": "2.0"}', "{"):
        assert session.call("mcp__s__echo", {"first": log}).ok


def test_a_timeout_shows_the_text_that_came_in_place_of_an_answer(plain, root):
    (root / "stella.toml").write_text("[run]\nbash_timeout_ms = 1000\n")

    with stella.Session(root) as session:
        assert session.call("mcp__s__hang", {"first": "oops"}).output.endswith("JSON-RPC: oops")


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("application/json", [b'{"result": 1}'], "Failed to parse"),
        ("text/html", [b"<p>Sign in"], "content type"),
        ("text/event-stream", [b"data: oops\n\n"], "Failed to parse"),
        ("application/json", itertools.repeat(b" " * (1 << 20)), "limit of 64 MiB"),
        ("text/event-stream", itertools.repeat(b"data: " * (1 << 16)), "SSE stream failed"),
    ],
)
def test_an_http_answer_that_is_not_mcp_or_has_no_end_fails_at_once(
    user_scope, session, kind, body, message
):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            with suppress(OSError):
                self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode())
                self.wfile.writelines(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        configure(user_scope, web={"url": f"http://127.0.0.1:{server.server_port}/mcp"})
        session.call("mcp__web__sign")
        server.shutdown()

    assert message in notices(session.end_turn())
