"""What the chat needs of a session, beyond the public API. It may change in any release."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stella.agent.additions import command_note, plan_mode_off_note
from stella.agent.agent import Agent
from stella.agent.conversation import Conversation
from stella.agent.options import RunOptions
from stella.agent.skills.background import BackgroundReflections
from stella.config.settings import ModelSettings
from stella.core import log
from stella.core.errors import UsageError
from stella.core.events import ToolEnd
from stella.core.limits import MAX_TIMEOUT_MS
from stella.core.report import Summary
from stella.core.text import head_and_tail
from stella.ledger.undo import UndoPlan, can_undo
from stella.runtime import LiveOutput, RunResult
from stella.session import Session
from stella.store.conversations import ListedConversation, list_conversations
from stella.store.runs import recent_tasks
from stella.tools.builtin import list_files

# The user may not mean the model to study it, and the model can run the command again.
_NOTE_BYTES = 16 << 10


class ChatSession(Session):
    """A session that a person steers between turns, and that may have no model yet.

    A turn leaves its reflection to `reflections`, so that the next can start at once.
    """

    def __init__(
        self, workspace: str | os.PathLike[str] | None, model: str | None = None, **options: Any
    ) -> None:
        super().__init__(workspace, model, defer_servers=True, **options)
        self.reflections = BackgroundReflections()
        # The conversation to go on with, until there is an agent to take it.
        self._resumed: Conversation | None = None
        # What the model has yet to be told, in order.
        self._notes: list[str] = []

    @property
    def is_planning(self) -> bool:
        return self._toolbox.is_read_only

    def close(self) -> None:
        try:
            self.reflections.stop()
        finally:
            super().close()

    def open_model(self, model: ModelSettings | None = None) -> str:
        """Open the configured model or another, and return its name. A failure changes nothing."""
        if self._agent and model:
            # They use the connection that is about to close.
            self.reflections.stop()
            self._agent.switch(model)
        agent = self._open_agent(model)
        self.settings = replace(self.settings, model=model or self.settings.model)
        return agent.model

    def sandbox_backend(self) -> str | None:
        return self._runtime.commands.backend()

    def live_output(self) -> LiveOutput | None:
        """What the command that is running has printed. Any thread may ask."""
        context = self._runtime.current
        return context.output if context else None

    def recent_tasks(self, limit: int) -> tuple[str, ...]:
        store = self._runtime.existing_store()
        return recent_tasks(store, limit) if store else ()

    def turn(self, task: str, attached: Sequence[str] = ()) -> Summary:
        """Have the model answer a prompt, with these paths attached, as a run of its own."""
        tasks = self._open_agent().conversation.tasks
        count = len(tasks)
        options = RunOptions(
            pipeline=False,
            is_chat=True,
            notes=tuple(self._notes),
            attached=tuple(attached),
            defer=self.reflections.start,
        )
        try:
            return self._run(task, options)
        finally:
            # A prompt that the host refused is taken out of the conversation, with its notes.
            if len(tasks) > count:
                self._notes.clear()

    def run_command(self, command: str) -> Summary:
        """Run the user's own command as a `bash` call, unasked, and tell the model of it later."""
        context, result = self._runtime.start_run("call", f"!{command}"), None
        self._runtime.current = replace(context, is_users_own=True)
        known = (reads := context.run.files.reads).to_json()
        try:
            with log.suppress(KeyboardInterrupt):
                self._start_turn()
                result = self.call("bash", {"command": command, "timeout_ms": MAX_TIMEOUT_MS})
        finally:
            # What it changed is the user's edit, which the model has not seen.
            reads.restore(known)
            summary = self.end_turn()
        assert summary is not None
        # A command that was stopped has no result, but its event has what it had printed.
        ends = [event.output for event in summary.events if isinstance(event, ToolEnd)]
        for output in [result.as_seen_by_model().output] if result else ends:
            self._notes.append(command_note(command, head_and_tail(output, _NOTE_BYTES)))
        return summary

    def toggle_planning(self) -> None:
        """Switch between the tools that only read, and all of them."""
        self._toolbox.is_read_only = not self.is_planning
        note = plan_mode_off_note()
        self._notes = [each for each in self._notes if each != note]
        self._notes += [] if self.is_planning else [note]

    def compact(self) -> Summary:
        """Replace the conversation with the model's summary. It is a run, since it has a cost."""
        agent = self._open_agent()
        if not agent.conversation.messages:
            raise UsageError("there is nothing to compact yet")
        context = self._runtime.start_run("call", "/compact", agent.model)
        try:
            agent.compact(context)
        except KeyboardInterrupt as stop:
            return self._end_run(RunResult.of_error(stop))
        except BaseException as error:
            self._end_run(RunResult.of_error(error))
            raise
        return self._end_run(RunResult())

    def list_files(self, stop: Callable[[], None]) -> Iterator[str]:
        """The paths that `search` would list. Any thread may ask."""
        return list_files(self._runtime.paths, stop)

    def apply_undo(self, plan: UndoPlan) -> Summary:
        summary = super().apply_undo(plan)
        self._notes.append(self._note.strip())
        self._note = ""
        return summary

    def plan_latest_undo(self) -> UndoPlan | None:
        """Plan to undo this session's latest run that can be undone, and is not an undo itself."""
        for run_id in reversed(self.run_ids):
            if can_undo(self._runtime.open_ledger(), run_id):
                return self._runtime.plan_undo(run_id)
        return None

    def conversations(self) -> list[ListedConversation]:
        """The workspace's saved conversations, the latest first. With none, this raises."""
        store = self._runtime.existing_store()
        if not (store and (listed := list_conversations(store))):
            raise UsageError("this workspace has no conversation yet, so there is none to resume")
        return listed

    def resume(self, run_id: int | None = None) -> Conversation:
        """Go on with a listed conversation. The default is the latest chat, or else the latest."""
        if run_id is None:
            run_id = max(self.conversations(), key=lambda each: each.is_chat).run_id
        conversation = Conversation.load(self._runtime.existing_store(), run_id)
        self.clear_conversation()
        self._resumed = conversation
        return conversation

    def clear_conversation(self) -> None:
        self._notes, self._resumed = [], None
        if self._agent:
            self._agent.clear()

    def _open_agent(self, model: ModelSettings | None = None) -> Agent:
        agent = super()._open_agent(model)
        if self._resumed:
            agent.resume(self._resumed)
            self._resumed = None
        return agent
