"""What a chat asks of a session: turns, approvals, and the work behind each slash command."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from dataclasses import replace

from stella.agent.conversation import Conversation
from stella.agent.orders import Orders
from stella.config.settings import ModelSettings
from stella.core.calls import ToolCall
from stella.core.errors import Interrupted, StellaError, UsageError
from stella.core.events import Notice, Text, ToolEnd, ToolStart
from stella.core.report import RunInterrupted, Summary
from stella.core.text import counted, one_line
from stella.foundry.approvals import Approvals
from stella.foundry.catalog import Catalog
from stella.foundry.workshop import Workshop
from stella.ledger.undo import can_undo, plan_undo, undo
from stella.providers import Answer, Prompt
from stella.providers.hosts import PRESETS, Preset
from stella.session import Session
from stella.store import Store
from stella.store.runs import recent_tasks
from stella.tools import Context
from stella.tui import updates
from stella.tui.updates import Choice, Question, Update

_HISTORY_TASKS = 200
_POLL_S = 0.05
# More would push the choices off a small screen, and nobody reads so many before allowing them.
_RULES_CHARACTERS = 160


class ChatSession(Session):
    def __init__(
        self,
        workspace: str | None,
        flags: Mapping[str, object],
        post: Callable[[Update], None],
        *,
        resume: bool,
    ) -> None:
        options = dict(flags)
        model = options.pop("model", None)
        assert model is None or isinstance(model, str)
        super().__init__(workspace, model, _listener=post, _approve=self._allows, **options)
        self.root = self._paths.root
        self.run_ids: list[int] = []
        self.interrupted = threading.Event()
        self._post = post
        self._approvals = Approvals(self.root)
        # What the model has yet to be told, with the next task.
        self._news = ""
        self._must_resume = resume
        try:
            self._recall()
        except BaseException:
            self.close()
            raise

    def interrupt(self) -> None:
        """For any thread. Unlike `_cancel`, it also stops a turn that has not begun yet."""
        self.interrupted.set()
        self._cancel()

    def prepare(self) -> None:
        """The slow part of opening, which is done behind the first screen."""
        try:
            if self._has_model():
                self._open_agent()
        finally:
            self._post_setup()
        if self._agent:
            self._servers.connect(self._emit, self.interrupted)

    def turn(self, task: str) -> Summary | None:
        if not self._has_model():
            return None
        try:
            return self._run(task + self._news, Orders(pipeline=False, resume=self._must_resume))
        except RunInterrupted as stop:
            return stop.summary

    def switch_model(self, name: str, base_url: str | None = None) -> None:
        provider, present = name.partition("/")[0], self._settings.model
        preset = PRESETS.get(provider)
        if name == provider and preset and preset.default_model:
            name = f"{provider}/{preset.default_model}"
        # An address that was given for one provider must not be sent another's key.
        if base_url is None and (present.name or "").startswith(f"{provider}/"):
            base_url = present.base_url
        if provider == "local" and base_url is None:
            raise UsageError("local/ needs the server's address: /model local/NAME URL")
        keys = self._key_for(preset) if preset else {}
        before = self._settings
        self._settings = replace(before, model=ModelSettings(name, base_url))
        # A key that was typed in is in the environment only while the model is being opened.
        os.environ.update(keys)
        try:
            if self._agent:
                self._agent.switch(self._settings.model)
            model = self._open_agent().model
        except StellaError:
            self._settings = before
            raise
        finally:
            for variable in keys:
                del os.environ[variable]
        self._post_setup()
        self._post(updates.Said(f"The model is now {model}."))
        self._servers.connect(self._emit, self.interrupted)

    def list_tools(self) -> None:
        rows = {spec.name: spec.description for spec in self._toolbox.specs()}
        listing = Catalog(Workshop(self.root, self._settings, self._open_ledger().store)).listing()
        rows |= {name: tool.manifest.spec.description for name, tool in listing.tools.items()}
        rows |= {each.name: f"Held back: {each.reason}" for each in listing.held_back}
        brief = ((name, one_line(text.partition(". ")[0], 200)) for name, text in rows.items())
        self._post(updates.Listed("Tools", tuple(brief)))

    def undo_latest(self) -> None:
        run_id = next(filter(self._can_undo, reversed(self.run_ids)), None)
        if run_id is None:
            self._post(updates.Said("This chat has no change left to undo."))
            return
        plan = plan_undo(self._open_ledger(), run_id)
        rows = [
            f"{each.event} {one_line(each.path)} +{each.lines_added} -{each.lines_removed}"
            for each in plan.changes
        ]
        if folders := len(plan.steps) - len(rows):
            rows.append(counted(folders, "folder"))
        title = f"Undo run {run_id} ({one_line(plan.task, 40)})?"
        choices = Choice("y", "Undo it; ignored files are not restored"), Choice("n", "Keep it")
        if self._ask(Question(title, "\n".join(rows), choices)) != "y":
            self._post(updates.Said("Nothing was undone."))
            return
        self.run_ids.append(undo_id := undo(self._open_ledger(), plan))
        # They are the undo's, and would be summed up with the next turn's.
        self._events.clear()
        self._news += (
            f"\n\n(I undid the file changes that you made for: {one_line(plan.task, 200)})"
        )
        self._post(updates.Said(f"Run {run_id} is undone. `stella undo {undo_id}` redoes it."))

    def clear(self) -> None:
        self._must_resume, self._news = False, ""
        if self._agent:
            self._agent.clear()
        self._post(updates.Cleared())

    def _start(self, kind: str, task: str, model: str | None = None) -> Context:
        turn = super()._start(kind, task.removesuffix(self._news), model)
        self.run_ids.append(turn.run.id)
        self._must_resume, self._news = False, ""
        if self.interrupted.is_set():
            turn.cancel.set()
        return turn

    def _recall(self) -> None:
        store = self._open_ledger().store if Store.exists(self.root) else None
        if store:
            self._post(updates.History(recent_tasks(store, _HISTORY_TASKS)))
        if self._must_resume:
            for update in _replay(Conversation.last_in(store)):
                self._post(update)

    def _has_model(self) -> bool:
        has_key = any(preset.has_key for preset in PRESETS.values())
        if has_key or self._settings.model != ModelSettings():
            return True
        self._post(updates.NoModel())
        return False

    def _key_for(self, preset: Preset) -> dict[str, str]:
        if preset.has_key or not preset.key_variables:
            return {}
        variable = preset.key_variables[0]
        body = "Paste the key. It is not saved, and no tool sees it."
        if key := self._ask(Question(f"{variable} is not set", body)).strip():
            if not (key.isascii() and key.isprintable()):
                raise UsageError("that holds a character that no key has; copy it again")
            return {variable: key}
        raise UsageError(f"no key was given; try again, or set {variable} before you start Stella")

    def _post_setup(self) -> None:
        backend = self._commands.backend()
        model = self._agent.model if self._agent else None
        self._post(updates.Setup(model, backend, self._commands.confines_all))

    def _can_undo(self, run_id: int) -> bool:
        return can_undo(self._open_ledger(), run_id)

    def _allows(self, command: str) -> bool:
        missing = None
        try:
            missing = self._approvals.missing(command)
        except StellaError as error:
            self._emit(Notice(str(error)))
        if missing == ():
            return True
        choices = [Choice("y", "Yes, once"), Choice("n", "No")]
        rules = ", ".join(f"`{rule}`" for rule in missing or ())
        if 0 < len(rules) <= _RULES_CHARACTERS and rules.isprintable():
            choices.insert(1, Choice("a", f"Always allow {rules} in this workspace"))
        answer = self._ask(Question("Run this outside the sandbox?", command, tuple(choices)))
        if missing and answer == "a":
            try:
                self._approvals.allow(missing)
            except StellaError as error:
                self._emit(Notice(str(error)))
        return answer in ("y", "a")

    def _ask(self, question: Question) -> str:
        self._post(question)
        while not self.interrupted.is_set():
            if wait([question.answer], _POLL_S).done:
                return question.answer.result()
        raise Interrupted


def _replay(conversation: Conversation) -> Iterator[Update]:
    """A saved conversation, as the events that it once was. Stella's own prompts are left out."""
    calls: dict[str, ToolCall] = {}
    for message in conversation.messages:
        if isinstance(message, Prompt):
            said = [task for task in conversation.tasks if message.text.startswith(task)]
            if said:
                yield updates.Asked(max(said, key=len))
        elif isinstance(message, Answer):
            if call := calls.get(message.call_id):
                yield ToolStart(call.id, call.name, call.input)
                yield ToolEnd(call.id, call.name, message.result.ok, message.result.output, 0.0)
        else:
            calls = {call.id: call for call in message.calls}
            yield Text(message.text)
