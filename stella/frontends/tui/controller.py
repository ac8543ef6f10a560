"""The chat's side of a session: turns, approvals, and the work behind each slash command.

Jobs run on the worker's thread. The screen starts them, and reads `updates` for what happened.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from typing import Any, TypeAlias

from stella.agent.conversation import Conversation
from stella.config.settings import ModelSettings
from stella.core.calls import ToolCall
from stella.core.errors import Interrupted, StellaError, UsageError
from stella.core.events import Event, Failure, FileChange, Notice, Text, ToolEnd, ToolStart, Usage
from stella.core.report import RunInterrupted, Summary
from stella.core.text import counted, one_line
from stella.frontends.tui import updates
from stella.frontends.tui.approvals import Approvals
from stella.frontends.tui.markdown import Preloader
from stella.frontends.tui.updates import Choice, Question, Update
from stella.frontends.worker import Job, SessionWorker
from stella.providers import ToolMessage, UserMessage
from stella.providers.hosts import PRESETS, Preset
from stella.session import Session

_HISTORY_TASKS = 200
_POLL_S = 0.05
# More would push the choices off a small screen, and nobody reads so many before allowing them.
_RULES_CHARACTERS = 160

Action: TypeAlias = Callable[["ChatController"], Summary | None]


class ChatController:
    """Drives one session for the chat."""

    def __init__(self, workspace: str | None, flags: Mapping[str, Any], *, resume: bool) -> None:
        """Raises what stops a session from opening, so that it is said before the screen is up."""
        self.updates: deque[Update] = deque()
        # The file changes and costs of the whole chat, for the summary after it closes.
        self.totals: list[Event] = []
        self._preloader = Preloader()
        self._must_resume = resume
        self._job: Job | None = None
        with ExitStack() as on_failure:
            self._session = session = on_failure.enter_context(
                Session(
                    workspace,
                    on_event=self._post,
                    approve=self._allows,
                    defer_servers=True,
                    **flags,
                )
            )
            if tasks := session.recent_tasks(_HISTORY_TASKS):
                self._post(updates.History(tasks))
            for update in _replay(session.saved_conversation()) if resume else ():
                self._post(update)
            on_failure.pop_all()
        self.root, self.run_ids = session.root, session.run_ids
        self._approvals = Approvals(self.root)
        self._worker = SessionWorker(session)
        self._thread = threading.Thread(target=self._worker.run, name="session")
        self._thread.start()

    # For the screen's thread.

    def start(self, action: Action) -> None:
        """Start a job, one at a time. Each ends with a `Finished` update."""
        self._job = self._worker.submit(lambda: action(self))
        self._job.result.add_done_callback(self._finish)

    def interrupt(self) -> None:
        if self._job:
            self._worker.cancel(self._job)

    def close(self) -> None:
        with closing(self._session):
            self.interrupt()
            self._worker.stop()
            self._thread.join()

    # Actions, for the worker's thread.

    def prepare(self) -> None:
        """The slow part of opening, which is done behind the first screen."""
        try:
            if self._has_model():
                self._session.open_model()
        finally:
            self._post_setup()
        if self._session.model:
            self._session.connect_servers()

    def turn(self, task: str) -> Summary | None:
        if not self._has_model():
            return None
        try:
            summary = self._session.run(task, pipeline=False, resume=self._must_resume)
        except RunInterrupted as stop:
            summary = stop.summary
        self._must_resume = False
        return summary

    def switch_model(self, name: str, base_url: str | None = None) -> None:
        provider, present = name.partition("/")[0], self._session.settings.model
        preset = PRESETS.get(provider)
        if name == provider and preset and preset.default_model:
            name = f"{provider}/{preset.default_model}"
        # An address that was given for one provider must not be sent another's key.
        if base_url is None and (present.name or "").startswith(f"{provider}/"):
            base_url = present.base_url
        if provider == "local" and base_url is None:
            raise UsageError("local/ needs the server's address: /model local/NAME URL")
        keys = self._key_for(preset) if preset else {}
        # A key that was typed in is in the environment only while the model is being opened.
        os.environ.update(keys)
        try:
            self._session.open_model(ModelSettings(name, base_url))
        finally:
            for variable in keys:
                del os.environ[variable]
        self._post_setup()
        self._post(updates.Said(f"The model is now {self._session.model}."))
        self._session.connect_servers()

    def list_tools(self) -> None:
        rows = {spec.name: spec.description for spec in self._session.tools(connect=False)}
        for name, reason in self._session.held_back_tools().items():
            rows.setdefault(name, f"Held back: {reason}")
        brief = ((name, one_line(text.partition(". ")[0], 200)) for name, text in rows.items())
        self._post(updates.Listed("Tools", tuple(brief)))

    def undo_latest(self) -> None:
        run_id = self._session.latest_undoable_run()
        if run_id is None:
            self._post(updates.Said("This chat has no change left to undo."))
            return
        plan = self._session.plan_undo(run_id)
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
        undo_id = self._session.apply_undo(plan).run_id
        self._post(updates.Said(f"Run {run_id} is undone. `stella undo {undo_id}` redoes it."))

    def clear(self) -> None:
        self._must_resume = False
        self._session.clear_conversation()
        self._post(updates.Cleared())

    def _finish(self, result: Future[Summary | None]) -> None:
        error = Interrupted() if result.cancelled() else result.exception()
        if isinstance(error, StellaError):
            self._post(Failure(str(error)))
        elif isinstance(error, Exception):
            self._post(updates.Crashed(error))
        self._post(updates.Finished(None if error else result.result()))

    def _post(self, update: Update) -> None:
        if isinstance(update, FileChange | Usage):
            self.totals.append(update)
        elif isinstance(update, Text):
            self._preloader.feed(update.text)
        self.updates.append(update)

    def _post_setup(self) -> None:
        session = self._session
        confines_all = session.settings.sandbox.scope == "all"
        self._post(updates.Setup(session.model, session.sandbox_backend(), confines_all))

    def _has_model(self) -> bool:
        has_key = any(preset.has_key for preset in PRESETS.values())
        if has_key or self._session.settings.model != ModelSettings():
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

    def _allows(self, command: str) -> bool:
        missing = None
        try:
            missing = self._approvals.missing(command)
        except StellaError as error:
            self._post(Notice(str(error)))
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
                self._post(Notice(str(error)))
        return answer in ("y", "a")

    def _ask(self, question: Question) -> str:
        self._post(question)
        while self._worker.current and not self._worker.current.is_cancelled:
            if wait([question.answer], _POLL_S).done:
                return question.answer.result()
        raise Interrupted


def _replay(conversation: Conversation) -> Iterator[Update]:
    """A saved conversation, as the events that it once was. Stella's own prompts are left out."""
    calls: dict[str, ToolCall] = {}
    for message in conversation.messages:
        if isinstance(message, UserMessage):
            said = [task for task in conversation.tasks if message.text.startswith(task)]
            if said:
                yield updates.Asked(max(said, key=len))
        elif isinstance(message, ToolMessage):
            if call := calls.get(message.call_id):
                yield ToolStart(call.id, call.name, call.input)
                yield ToolEnd(call.id, call.name, message.result.ok, message.result.output, 0.0)
        else:
            calls = {call.id: call for call in message.calls}
            yield Text(message.text)
