"""Drive the chat with Textual's pilot, over a real session."""

import asyncio
import inspect
import re
import time
from contextlib import asynccontextmanager, closing

import pytest
from scripts import scripted
from textual import events

from stella.frontends.tui.app import ChatApp
from stella.frontends.tui.controller import ChatController


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


class Chat:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert self.app.failure is None
            assert time.monotonic() < deadline, f"still waiting, at:\n{self.screen}"
            await asyncio.sleep(0.01)

    async def sees(self, *patterns):
        await self.until(lambda: all(re.search(each, self.screen) for each in patterns))

    async def idle(self):
        await self.until(lambda: not self.app.view.is_busy)

    def press(self, *keys):
        """`Pilot.press` waits for the process to go idle, and a busy one never does."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    async def enter(self, text):
        await self.until(lambda: self.app.focused is self.app.view.prompt)
        self.app.view.prompt.set_text(text)
        self.press("enter")
        await self.until(lambda: not self.app.view.prompt.text)


@pytest.fixture
def chat(root):
    """Open a chat, whose model gives these replies."""

    @asynccontextmanager
    async def opened(
        *replies,
        size=(120, 40),
        resume=False,
        picks=False,
        until_idle=True,
        may_fail=False,
        **flags,
    ):
        if replies:
            flags["model"] = scripted(root, *replies)
        with closing(ChatController(str(root), flags, resume=resume, picks=picks)) as controller:
            app = ChatApp(controller)
            async with app.run_test(size=size) as pilot:
                driver = Chat(app, pilot)
                if until_idle:
                    await driver.idle()
                yield driver
        assert may_fail or app.failure is None

    return opened


@pytest.fixture
def served(server):
    return {"model": "local/m", "base_url": f"{server.url}/v1"}
