import threading
from collections import namedtuple
from contextlib import ExitStack, closing

import pytest
from model_server import FORMATS

from stella.agent.agent import Agent
from stella.agent.options import RunOptions
from stella.agent.skills import Skills
from stella.config.settings import (
    LedgerSettings,
    ModelSettings,
    RunSettings,
    Settings,
    SkillSettings,
)
from stella.ledger import Ledger
from stella.policy import PathPolicy
from stella.runtime import CommandRunner, RunContext
from stella.tools import Toolbox
from stella.tools.builtin.edit import WRITE_FILE
from stella.tools.builtin.read import READ_FILE

TurnResult = namedtuple("TurnResult", "status text reason")


class Rig:
    """An agent with the real file tools and ledger, whose model is the loopback server."""

    def __init__(self, root, model, resources):
        self.events, self._changes = [], []
        self.listener = lambda event: None
        self.toolbox = Toolbox([READ_FILE, WRITE_FILE])
        self._model = model
        self._resources = resources
        paths = PathPolicy(root)
        ledger = resources.enter_context(closing(Ledger(paths, self._emit, LedgerSettings())))
        run = ledger.start_run("run", "a test")
        resources.callback(ledger.end_run, run, "completed")
        self.context = RunContext(paths, run, self._emit, threading.Event(), self._changes)

    def agent(self, **limits):
        settings = Settings(self._model, RunSettings(**limits), skills=SkillSettings(mining=False))
        commands = self._resources.enter_context(
            closing(CommandRunner(self.context.paths, settings.sandbox))
        )
        agent = Agent(settings, self.toolbox, commands, Skills(self.context.paths, self.toolbox))
        return self._resources.enter_context(closing(agent))

    def turn(self, task="Go.", agent=None, pipeline=False, **limits):
        """One turn, by this agent or else by a new one."""
        agent = agent or self.agent(**limits)
        result = agent.run_turn(task, self.context, RunOptions(pipeline))
        return TurnResult(result.status, agent.take_text(), result.reason)

    def seen(self, kind):
        return [event for event in self.events if event.type == kind]

    def _emit(self, event):
        self.events.append(event)
        self._changes += [event] * (event.type == "file_change")
        self.listener(event)


@pytest.fixture
def rig_for(root, server, monkeypatch):
    with ExitStack() as resources:

        def build(wire_format, name=None):
            usual_name, url = server.model(wire_format, monkeypatch)
            return Rig(root, ModelSettings(name or usual_name, url), resources)

        yield build


@pytest.fixture
def rig(rig_for):
    return rig_for("chat")


@pytest.fixture(params=FORMATS)
def each_rig(request, rig_for):
    """For whatever must leave a conversation that every format accepts."""
    return rig_for(request.param)
