"""Interrupting and closing the chat at awkward moments."""

import asyncio
import threading

import psutil
import pytest
from mcp_server import configure
from scripts import DONE, call, write

from stella.frontends.tui.app import ChatApp
from stella.frontends.tui.controller import ChatController
from stella.session import CancelScope


async def test_escape_before_the_worker_starts_a_turn_interrupts_that_turn(chat, root, monkeypatch):
    may_start = threading.Event()
    enter = CancelScope.__enter__

    def delayed(scope):
        may_start.wait(60)
        enter(scope)

    async with chat(write("a.txt", "a"), DONE) as ui:
        monkeypatch.setattr(CancelScope, "__enter__", delayed)
        await ui.enter("Go.")
        await ui.sees("Working")
        ui.press("escape")
        await ui.sees("Stopping")

        may_start.set()

        await ui.sees("Interrupted", "Enter send")
        assert not (root / "a.txt").exists()
        await ui.enter("Again.")
        await ui.sees("Run 2 changed 1 file")


async def test_quitting_at_a_question_runs_nothing_and_saves_the_run(chat, root, cli):
    async with chat(call("bash", command="touch one"), DONE) as ui:
        await ui.enter("Go.")
        await ui.sees("Yes, once")
        ui.press("ctrl+q")
        await ui.until(lambda: ui.app.return_code == 0)

    assert not (root / "one").exists()
    assert [run["status"] for run in cli.json("runs")["runs"]] == ["aborted"]


async def test_quitting_while_a_server_connects_ends_it(chat, user_scope, monkeypatch):
    def servers():
        children = psutil.Process().children(recursive=True)
        return [each for each in children if "silent" in command_line(each)]

    def command_line(process):
        try:
            return process.cmdline()
        except psutil.Error:
            return []

    monkeypatch.setattr("stella.mcp.servers.CONNECT_TIMEOUT_S", 600)
    configure(user_scope, s="silent")
    async with chat(DONE, until_idle=False) as ui:
        await ui.until(servers)
        started = servers()
        await ui.enter("/quit")
        await ui.until(lambda: ui.app.return_code == 0)

    assert not any(map(command_line, started))


async def test_no_frame_is_drawn_once_the_screen_is_gone(chat, monkeypatch):
    close_all = ChatApp._close_all
    closed = []

    async def close_slowly(app):
        # Textual removes the screens here, and only then stops the app's own timers.
        await close_all(app)
        closed.append(app.screen_stack)
        await asyncio.sleep(0.5)

    monkeypatch.setattr(ChatApp, "_close_all", close_slowly)
    async with chat(DONE) as ui:
        pass

    assert closed == [[]]
    assert ui.app.failure is None


@pytest.mark.parametrize("kind", [ZeroDivisionError, SystemExit])
async def test_a_bug_in_a_job_ends_the_chat_and_is_kept_to_be_raised(chat, monkeypatch, kind):
    def broken(_controller):
        raise kind

    monkeypatch.setattr(ChatController, "list_tools", broken)
    async with chat(DONE, may_fail=True) as ui:
        ui.press("/", "t", "enter")
        await ui.until(lambda: ui.app.return_code == 1)

    assert isinstance(ui.app.failure, kind)
