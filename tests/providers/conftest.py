import threading
from contextlib import ExitStack, closing

import pytest
from model_server import FORMATS, ModelServer

from stella.config.settings import ModelSettings
from stella.core.calls import ToolResult, ToolSpec
from stella.providers import open_provider
from stella.providers.messages import ModelRequest, ToolMessage, UserMessage

TOOLS = (ToolSpec("write_file", "Write a file.", {"type": "object"}),)


class Unhurried(threading.Event):
    """A cancellation that notes each wait instead of sleeping through it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self, timeout=None):
        self.waits.append(timeout)
        return self.is_set()


class Talk:
    """A conversation with a provider, in which every call succeeds."""

    def __init__(self, provider):
        self.provider = provider
        self.messages = []
        self.events = []
        self.cancel = Unhurried()

    def ask(self, stage=None, tools=TOOLS):
        if not self.messages or not isinstance(self.messages[-1], ToolMessage):
            self.messages.append(UserMessage("Go on."))
        request = ModelRequest("Be brief.", tuple(self.messages), tools, stage)
        reply = self.provider.reply(request, self.events.append, self.cancel)
        self.messages += [reply, *(ToolMessage(c.id, ToolResult(True, "ok")) for c in reply.calls)]
        return reply

    def seen(self, kind):
        return [event for event in self.events if event.type == kind]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda *model: Talk(
            stack.enter_context(closing(open_provider(ModelSettings(*model))))
        )


@pytest.fixture(params=FORMATS)
def talk(request, server, connect, monkeypatch):
    """A conversation in each wire format in turn."""
    return connect(*server.model(request.param, monkeypatch))
