"""`stella mcp serve`, driven by the SDK's client and by bare JSON-RPC."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
from contextlib import AsyncExitStack, ExitStack, closing

import psutil
import pytest
from listeners import Listener
from mcp import Client, StdioServerParameters, types
from waiting import wait_until

CITIES = ("Paris", "Oslo") * 3
SLEEP = "echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600"


class Peer:
    """Every line that it reads from the server's stdout must be a protocol message."""

    def __init__(self, process):
        self.process = process
        self._ids = itertools.count(1)
        info = {"name": "test", "version": "1"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=info)
        self.read()
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def ask(self, method, **params):
        self.send(id=(number := next(self._ids)), method=method, params=params)
        return number

    def call(self, name, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)

    def read(self):
        self.process.stdin.flush()
        message = json.loads(self.process.stdout.readline())
        assert message["jsonrpc"] == "2.0"
        return message

    def result(self, name, **arguments):
        self.call(name, **arguments)
        while "result" not in (message := self.read()):
            assert "error" not in message
        return not message["result"]["isError"], message["result"]["content"][0]["text"]

    def leave(self):
        assert self.process.communicate(timeout=60)[0] == ""
        return self.process.returncode


@pytest.fixture
def serve(cli, root):
    with ExitStack() as stack:

        def start(*flags):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen([cli.path, "mcp", "serve", *flags], cwd=root, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return Peer(process)

        yield start


def start_sleeping(peer, root):
    number = peer.call("bash", command=SLEEP)
    peer.process.stdin.flush()
    wait_until((root / "pid").exists)
    return number, psutil.Process(int((root / "pid").read_text()))


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_client_earns_a_tool_and_its_edit_can_be_undone(cli, root, mode):
    (root / "stock.csv").write_text("Paris,1\nParis,2\nOslo,3\nLima,4\n")
    server = StdioServerParameters(
        command=str(cli.path), args=["mcp", "serve"], cwd=root, env=dict(os.environ)
    )

    async def drive(stack):
        notified = asyncio.Queue()

        async def hear(message):
            if isinstance(message, types.ToolListChangedNotification):
                notified.put_nowait(message)

        async def tools():
            return {each.name: each for each in (await client.list_tools()).tools}

        client = await stack.enter_async_context(Client(server, mode=mode, message_handler=hear))
        assert (client.protocol_version >= "2026-07-28") == (mode == "auto")
        assert client.server_capabilities.tools.list_changed
        told = notified.get
        if mode == "auto":
            changes = await stack.enter_async_context(client.listen(tools_list_changed=True))
            told = changes.__anext__
        before = await tools()
        assert before["read_file"].annotations.read_only_hint
        assert not before["bash"].annotations.read_only_hint
        assert not (root / ".stella").exists()

        for city in CITIES:
            await client.call_tool("bash", {"command": f"grep -c {city} stock.csv"})
        await told()
        [new] = [each for name, each in (await tools()).items() if name not in before]
        [argument] = new.input_schema["required"]
        assert (await client.call_tool(new.name, {argument: "Paris"})).content[0].text == "2\n"

        (root / "stock.csv").rename(root / "away.csv")
        for _ in range(3):
            assert (await client.call_tool(new.name, {argument: "Paris"})).is_error
        await told()
        assert (await tools()).keys() == before.keys()
        (root / "away.csv").rename(root / "stock.csv")

        edit = {"path": "stock.csv", "old_string": "Lima", "new_string": "Quito"}
        assert not (await client.call_tool("edit_file", edit)).is_error

    async def main():
        async with asyncio.timeout(120), AsyncExitStack() as stack:
            await drive(stack)

    asyncio.run(main())

    assert "Quito" in (root / "stock.csv").read_text()
    [record] = cli.json("files")["files_touched"]
    assert (record["path"], record["lines_added"], record["lines_removed"]) == ("stock.csv", 1, 1)
    assert cli("undo", "--yes").returncode == 0
    assert "Lima" in (root / "stock.csv").read_text()


def test_calls_sent_together_run_in_order_and_stdout_holds_only_protocol(serve, root):
    (root / "stella.toml").write_text("[foundry]\nmin_occurrences = 0\nmisspelled = 1\n")
    peer = serve("--output-format", "stream-json")
    peer.process.stdin.write("not JSON\n")

    asked = [peer.call("bash", command=f"echo {n} | tee -a log /dev/stderr") for n in range(20)]
    for n in range(5):
        asked += [peer.call("write_file", path=str(n), content=""), peer.call("search")]

    assert [peer.read()["id"] for _ in asked] == asked
    assert (root / "log").read_text().split() == [str(n) for n in range(20)]
    assert peer.result("bash", command="cat") == (True, "[no output]")
    assert "invalid input" in peer.result("read_file", path=3)[1]
    peer.call("mcp__other__tool")
    assert "not served" in peer.read()["error"]["message"]
    assert peer.leave() == 0


def test_a_cancelled_call_is_stopped_and_a_queued_one_never_starts(serve, cli, root):
    peer = serve()
    running, sleeper = start_sleeping(peer, root)
    queued = peer.call("write_file", path="never", content="")
    read = peer.call("read_file", path="pid")

    for number in (read, queued, running):
        peer.send(method="notifications/cancelled", params={"requestId": number})
    last = peer.call("bash", command="echo next")
    while (reply := peer.read())["id"] != last:
        assert "result" not in reply

    assert reply["result"]["content"][0]["text"] == "next\n"
    assert not sleeper.is_running()
    assert not (root / "never").exists()
    assert [run["status"] for run in cli.json("runs")["runs"]] == ["completed", "aborted"]


@pytest.mark.parametrize("by_signal", [False, True])
def test_a_call_cut_off_by_the_clients_end_is_stopped_and_recorded(serve, cli, root, by_signal):
    peer = serve()
    _, sleeper = start_sleeping(peer, root)
    # The reader's thread then waits for a command that is still queued.
    peer.call("bash", command="true")
    peer.call("read_file", path="pid")
    peer.ask("ping")
    assert peer.read()["result"] == {}

    if by_signal:
        peer.process.send_signal(signal.SIGTERM)
    else:
        peer.process.stdin.close()

    assert peer.process.wait(60) == (143 if by_signal else 0)
    assert not sleeper.is_running()
    assert [each["path"] for each in cli.json("files", "1")["shell_changes"]] == ["pid"]


def test_the_global_flags_hold_for_every_call(serve, root, tmp_path):
    listener = Listener("tcp4", tmp_path)
    connect = f"echo hi > /dev/tcp/127.0.0.1/{listener.target}"
    peer = serve("--sandbox", "all", "--only-write", "docs/**")

    with closing(listener.socket):
        subprocess.run(["bash", "-c", connect], check=True)
        assert listener.was_reached(wait=30)
        assert not peer.result("bash", command=connect)[0]
        assert not listener.was_reached()
    assert peer.result("write_file", path="docs/a.md", content="")[0]
    assert not peer.result("write_file", path="a.py", content="")[0]
    ok, output = peer.result("bash", command="touch b.py")
    assert not ok
    assert "created b.py, outside" in output


def test_the_tools_are_listed_even_if_the_ledger_cannot_open(serve, cli):
    assert cli("call", "bash", '{"command": "true"}').returncode == 0
    peer = serve("--only-write", "docs/**", "--no-track")

    peer.ask("tools/list")

    assert "bash" in [tool["name"] for tool in peer.read()["result"]["tools"]]
    assert "--no-track" in peer.result("bash", command="true")[1]


def test_a_usage_error_leaves_stdout_empty(cli):
    done = cli("mcp", "serve", "--output-format", "json", "--misspelled")

    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("start", ["/", "home"])
def test_the_root_or_home_folder_is_served_only_when_named(cli, root, start):
    env = {**os.environ, "HOME": str(root)}

    done = cli("mcp", "serve", cwd=root if start == "home" else start, env=env)

    assert (done.returncode, done.stdout) == (2, "")
    assert "--workspace" in done.stderr
    if start == "home":
        assert cli("mcp", "serve", "--workspace", root, env=env).returncode == 0


def test_a_client_is_told_what_a_command_changed_and_a_script_is_not(serve, cli):
    told = serve().result("bash", command="echo 1 > a; echo done")
    called = cli.json("call", "bash", '{"command": "rm a; echo done"}')

    assert told == (True, "done\n[created a (+1 -0)]")
    assert (called["output"], called["for_model"]) == ("done\n", "done\n[deleted a (+0 -1)]")
