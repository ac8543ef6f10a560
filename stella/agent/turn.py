"""What every stage of one turn shares: the model, the tools, and what the turn may spend."""

from dataclasses import replace

from stella.config.settings import RunSettings
from stella.core.events import Event, Retry, Text, Usage
from stella.core.text import counted
from stella.providers import AssistantMessage, Provider, Request
from stella.providers.recording import Recording
from stella.runtime import RunContext
from stella.tools import Toolbox


class Halted(Exception):
    """A guard ends the turn on purpose. The message says which, and how to go further."""


class Turn:
    def __init__(
        self,
        provider: Provider,
        toolbox: Toolbox,
        context: RunContext,
        settings: RunSettings,
        recording: Recording | None,
    ) -> None:
        self.provider = provider
        self.toolbox = toolbox
        self.context = replace(context, emit=self.emit)
        self.events: list[Event] = []
        self.steps = 0
        self._emit = context.emit
        self._settings = settings
        self._recording = recording
        self._spent = 0.0
        self._said = ""
        self._streamed: list[str] = []

    @property
    def text(self) -> str:
        """The last thing that the step loop said, even in a reply that was broken off."""
        streamed = "".join(self._streamed)
        return streamed if streamed.strip() else self._said

    def emit(self, event: Event) -> None:
        # Money is counted here, so that a failed attempt that was billed counts too.
        if isinstance(event, Usage):
            self._spent += event.cost_usd or 0.0
        if isinstance(event, Retry):
            self._streamed = []
        if not isinstance(event, Text):
            self.events.append(event)
        self._emit(event)

    def ask(self, request: Request) -> AssistantMessage:
        """Every request of the turn passes here. A stage's words are not shown as an answer."""
        is_step = request.stage is None
        self.context.stop_if_cancelled()
        self.require_budget()
        emit = self._emit_and_keep_text if is_step else self._emit_all_but_text
        reply = self.provider.reply(request, emit, self.context.cancel)
        self.steps += is_step
        self._streamed = []
        if is_step and reply.text.strip() and reply.cut != "call":
            self._said = reply.text
        if self._recording:
            self._recording.add(reply, request.stage)
        return reply

    def require_budget(self) -> None:
        budget = self._settings.budget
        if budget is not None and self._spent >= budget:
            raise Halted(
                f"the budget of ${budget:g} is used up (${self._spent:.4f} spent); "
                "raise --budget to go further"
            )

    def require_step(self) -> None:
        self.require_budget()
        if self.steps >= self._settings.max_steps:
            raise Halted(
                f"the step cap was reached after {counted(self.steps, 'step')}; "
                "raise --max-steps to go further"
            )

    def _emit_and_keep_text(self, event: Event) -> None:
        if isinstance(event, Text):
            self._streamed.append(event.text)
        self.emit(event)

    def _emit_all_but_text(self, event: Event) -> None:
        if not isinstance(event, Text):
            self.emit(event)
