"""`stella mcp serve` through the SDK's client: tasks of many calls, and reads that overtake."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from trees import populate, snapshot
from waiting import wait_until

SECCOMP = ["--sandbox", "all", "--sandbox-backend", "seccomp"] if sys.platform == "linux" else []
# It lasts until the test writes `go`, and then changes `a` once more.
SLOW = "echo half > a; touch started; until [ -e go ]; do sleep 0.02; done; echo whole > a"


class Agent:
    def __init__(self, client):
        self.client = client

    async def ask(self, name, **arguments):
        result = await self.client.call_tool(name, arguments)
        return not result.is_error, result.content[0].text

    async def do(self, name, **arguments):
        ok, text = await self.ask(name, **arguments)
        assert ok, text
        return text

    async def start(self, name, **arguments):
        """Send a call, and leave its result for later."""
        task = asyncio.create_task(self.ask(name, **arguments))
        await asyncio.sleep(0.05)
        return task


@pytest.fixture
def connect(cli, root):
    @asynccontextmanager
    async def connected(*flags, mode="auto"):
        server = StdioServerParameters(
            command=str(cli.path), args=["mcp", "serve", *flags], cwd=root, env=dict(os.environ)
        )
        async with asyncio.timeout(60), Client(server, mode=mode) as client:
            yield Agent(client)

    return connected


def test_a_task_of_many_calls_is_reviewed_and_taken_back(cli, connect, root):
    populate(root, {"a": "1\n", "old/b": "b\n", "theirs": "t\n"})

    async def main():
        async with connect(*SECCOMP) as agent:
            await agent.do("write_file", path="earlier", content="kept\n")
            before = snapshot(root)
            assert await agent.do("checkpoint") == "This is checkpoint 2."
            await agent.do("edit_file", path="a", old_string="1", new_string="2")
            await agent.do("bash", command="echo 3 > a; mv old new; touch passing")
            await agent.do("delete_file", path="passing")
            after = snapshot(root)

            changes = await agent.do("changes")
            assert changes.splitlines()[:4] == [
                "Changed since checkpoint 2: 3 files.",
                "  updated a (+1 -1)",
                "  created new/b (+1 -0)",
                "  deleted old/b (+0 -1)",
            ]
            assert "\n-1\n+3\n" in changes
            assert "+kept" in await agent.do("changes", checkpoint=0, glob="earl*")
            assert "no checkpoint 3" in (await agent.ask("undo", checkpoint=3))[1]
            assert "invalid input" in (await agent.ask("undo", force=True))[1]

            assert "for runs 10, 9, 8, in that order" in await agent.do("undo")
            assert snapshot(root) == before
            assert "no recorded change" in await agent.do("undo")
            for run in ("10", "9", "8"):
                cli.json("undo", "--yes", run)
            assert snapshot(root) == after

            populate(root, {"a": "mine\n"})
            assert "a (+1 -1), and something else has" in await agent.do("changes")
            ok, text = await agent.ask("undo", checkpoint=0)
            assert (ok, text.splitlines()[1:3]) == (False, ["  a: changed since", "Restored:"])
            assert sorted(snapshot(root)) == ["a", "old", "old/b", "theirs"]
            assert (root / "a").read_text() == "mine\n"

    asyncio.run(main())


def test_a_read_overtakes_a_running_command_and_nothing_else(cli, connect, root):
    populate(root, {"a": "first\n", "b": "first\n", ".gitignore": "go\nstarted\n"})

    async def main():
        async with connect("--deny-read", ".gitignore") as agent:
            command = await agent.start("bash", command=SLOW)
            await asyncio.to_thread(wait_until, (root / "started").exists)
            read = await agent.do("read_file", path="a")
            assert read.startswith("1\thalf\n")
            assert "a command is still running" in read
            assert "b:1:first" in await agent.do("search", pattern="first")
            assert "is denied" in (await agent.ask("read_file", path=".gitignore"))[1]
            write = await agent.start("write_file", path="b", content="second\n")
            behind = await agent.start("read_file", path="b")
            assert not any(each.done() for each in (command, write, behind))
            (root / "go").touch()
            assert (await behind)[1] == "1\tsecond\n[file size: 7 bytes]"
            # The read tracker has what was read, and not what the command made of it later.
            _, refusal = await agent.ask("write_file", path="a", content="")
            assert "changed since it was read" in refusal

    asyncio.run(main())

    runs = cli.json("runs")["runs"][::-1]
    names = ["bash", "read_file", "search", "read_file", "write_file", "read_file", "write_file"]
    assert [run["task"].split()[0] for run in runs] == names
    assert not any(run["overlapped"] for run in runs)
    command, read = cli.json("files", "1"), cli.json("files", "2")
    assert (command["files_touched"], command["shell_changes"][0]["path"]) == ([], "a")
    assert [(x["path"], x["crud_events"]) for x in read["files_touched"]] == [("a", ["R"])]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_custom_tool_keeps_its_name_and_an_unknown_one_is_an_error(connect, root, mode):
    manifest = 'name = "{}"\ndescription = "Mine"\ncommand = {}\n'
    tools = {"changes": '["echo", "custom"]', "undo": '["./missing.sh"]'}
    populate(root, {f".stella/tools/{x}.toml": manifest.format(x, y) for x, y in tools.items()})

    async def main():
        async with connect(mode=mode) as agent:
            names = [tool.name for tool in (await agent.client.list_tools()).tools]
            assert [names.count(x) for x in ("checkpoint", "changes", "undo")] == [1, 1, 0]
            for name in ("absent", "use_skill", ""):
                with pytest.raises(MCPError, match=f"Unknown tool: {name};") as raised:
                    await agent.ask(name)
                assert raised.value.code == types.INVALID_PARAMS
            assert await agent.do("checkpoint") == "This is checkpoint 1."
            assert await agent.do("changes") == "custom\n"
            ok, text = await agent.ask("undo")
            assert (ok, "undo is held back" in text) == (False, True)

    asyncio.run(main())
