"""The state that all the stages of one turn share."""

from collections.abc import Sequence
from dataclasses import replace

from stella.agent.project_notes import new_folder_notes
from stella.config.settings import RunSettings
from stella.core.calls import ToolCall, ToolResult
from stella.core.events import Event, Retry, Text, Usage
from stella.core.text import counted
from stella.providers.messages import AssistantMessage, Message, ModelRequest, Provider
from stella.providers.scripted import ReplayRecorder
from stella.runtime import RunContext
from stella.tools import Toolbox


class TurnAborted(Exception):
    """The budget, the step cap or loop detection ended the turn. The message says which."""


class Turn:
    """One turn's model, tools and events, with the cost and the steps that it has used."""

    def __init__(
        self,
        provider: Provider,
        toolbox: Toolbox,
        context: RunContext,
        settings: RunSettings,
        recorder: ReplayRecorder | None,
    ) -> None:
        self.provider = provider
        self.toolbox = toolbox
        self.context = replace(context, emit=self.emit)
        self.events: list[Event] = []
        self.steps = 0
        self._emit = context.emit
        self._settings = settings
        self._recorder = recorder
        self._spent = 0.0
        self._last_text = ""
        self._streamed: list[str] = []

    @property
    def text(self) -> str:
        """The model's latest text in the step loop, even from a reply that was interrupted."""
        streamed = "".join(self._streamed)
        return streamed if streamed.strip() else self._last_text

    def emit(self, event: Event) -> None:
        # Cost is counted here, so that a failed attempt that was billed counts too.
        if isinstance(event, Usage):
            self._spent += event.cost_usd or 0.0
        if isinstance(event, Retry):
            self._streamed = []
        if not isinstance(event, Text):
            self.events.append(event)
        self._emit(event)

    def ask(self, request: ModelRequest) -> AssistantMessage:
        """Every request of the turn goes through here. Only the step loop's text is shown."""
        is_step = request.stage is None
        self.context.stop_if_cancelled()
        self.require_budget()

        def emit(event: Event) -> None:
            if isinstance(event, Text):
                if not is_step:
                    return
                self._streamed.append(event.text)
            self.emit(event)

        reply = self.provider.reply(request, emit, self.context.cancel)
        self.steps += is_step
        self._streamed = []
        if is_step and reply.text.strip() and reply.truncated != "call":
            self._last_text = reply.text
        if self._recorder:
            self._recorder.add(reply, request.stage)
        return reply

    def call(
        self, call: ToolCall, messages: Sequence[Message], *, skip: bool = False
    ) -> ToolResult:
        """Call a tool. The result has the notes of each folder that it is the first to touch."""
        known_changes = len(self.context.changes)
        result = self.toolbox.call(call, self.context, skip=skip)
        changes = self.context.changes[known_changes:]
        if notes := new_folder_notes(changes, messages, self.context.paths, self._emit_once):
            text = "\n\n".join([result.as_seen_by_model().output, *notes])
            return replace(result, for_model=text)
        return result

    def writing_tools(self) -> set[str]:
        """The names of the tools that could change a file."""
        return {spec.name for spec in self.toolbox.specs() if not spec.read_only}

    def require_budget(self) -> None:
        budget = self._settings.budget
        if budget is not None and self._spent >= budget:
            raise TurnAborted(
                f"the budget of ${budget:g} is used up (${self._spent:.4f} spent); "
                "raise --budget to go further"
            )

    def require_step(self) -> None:
        self.require_budget()
        if self.steps >= self._settings.max_steps:
            raise TurnAborted(
                f"the step cap was reached after {counted(self.steps, 'step')}; "
                "raise --max-steps to go further"
            )

    def _emit_once(self, event: Event) -> None:
        if event not in self.events:
            self.emit(event)
