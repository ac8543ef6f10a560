"""What the chat needs of a session, beyond the public API. It may change in any release."""

from dataclasses import replace

from stella.agent.agent import Agent
from stella.agent.conversation import Conversation
from stella.agent.options import RunOptions
from stella.config.settings import ModelSettings
from stella.core.errors import UsageError
from stella.core.report import Summary
from stella.ledger.undo import UndoPlan, can_undo
from stella.session import Session
from stella.store.conversations import ListedConversation, list_conversations
from stella.store.runs import recent_tasks


class ChatSession(Session):
    """A session that a person steers between turns, and that may have no model yet."""

    # The conversation to go on with, until there is an agent to take it.
    _resumed: Conversation | None = None

    def open_model(self, model: ModelSettings | None = None) -> str:
        """Open the configured model or another, and return its name. A failure changes nothing."""
        if self._agent and model:
            self._agent.switch(model)
        agent = self._open_agent(model)
        self.settings = replace(self.settings, model=model or self.settings.model)
        return agent.model

    def sandbox_backend(self) -> str | None:
        return self._runtime.commands.backend()

    def recent_tasks(self, limit: int) -> tuple[str, ...]:
        store = self._runtime.existing_store()
        return recent_tasks(store, limit) if store else ()

    def turn(self, task: str) -> Summary:
        """Have the model answer a prompt, as a run of its own."""
        return self._run(task, RunOptions(pipeline=False, is_chat=True))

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
        self._note, self._resumed = "", None
        if self._agent:
            self._agent.clear()

    def _open_agent(self, model: ModelSettings | None = None) -> Agent:
        agent = super()._open_agent(model)
        if self._resumed:
            agent.resume(self._resumed)
            self._resumed = None
        return agent
