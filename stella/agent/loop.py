"""Ask the model, run its tool calls in order, and repeat until it answers without any."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stella.agent.compaction import ask_within_window
from stella.agent.conversation import Conversation
from stella.agent.instructions import prompt
from stella.agent.repetition import LoopDetector
from stella.agent.turn import Halted, Turn
from stella.core.errors import ProviderError
from stella.core.events import Notice, Retry
from stella.providers import AssistantMessage, ToolMessage

# Each of these costs a whole reply's worth of tokens.
MAX_CUT_RETRIES = 2


@dataclass(frozen=True)
class StepLoop:
    turn: Turn
    conversation: Conversation
    system: str

    def run(self, before_change: Callable[[], object] = lambda: None) -> None:
        """Work on what was last said. `before_change` comes before each call that could write."""
        turn, detector, cuts = self.turn, LoopDetector(), 0
        while True:
            turn.require_step()
            reply = ask_within_window(turn, self.conversation, self.system, turn.toolbox.specs())
            if reply.cut == "call":
                cuts += 1
                self._ask_for_less(cuts)
                continue
            cuts = 0
            reply = self._keep(reply)
            if not reply.calls:
                return
            self._run_calls(reply, detector, before_change)
            self._guard_against_loops(detector)

    def _ask_for_less(self, cuts: int) -> None:
        if cuts > MAX_CUT_RETRIES:
            raise ProviderError(
                f"{self.turn.provider.name} reached its output token limit {cuts} times running; "
                "ask for a smaller change, or choose a model with a higher limit"
            )
        self.turn.emit(Retry(cuts, "the reply was cut by the output token limit", delay_s=0.0))
        self.conversation.say(prompt("cut"))

    def _keep(self, reply: AssistantMessage) -> AssistantMessage:
        if not reply.calls and not reply.text.strip():
            # Hosts send empty replies, but refuse a conversation that holds one.
            self.turn.emit(Notice("the model ended its turn with an empty reply"))
            return reply
        if reply.cut:
            self.turn.emit(Notice("the model's answer was cut short by its output token limit"))
        return self.conversation.keep(reply)

    def _run_calls(
        self, reply: AssistantMessage, detector: LoopDetector, before_change: Callable[[], object]
    ) -> None:
        toolbox, context = self.turn.toolbox, self.turn.context
        may_write = {spec.name for spec in toolbox.specs() if not spec.read_only}
        for call in reply.calls:
            if call.name in may_write:
                before_change()
            result = toolbox.call(call, context)
            self.conversation.messages.append(ToolMessage(call.id, result))
            detector.record(call, result)
        context.stop_if_cancelled()

    def _guard_against_loops(self, detector: LoopDetector) -> None:
        if (loop := detector.check()) is None:
            return
        self.turn.emit(loop)
        tools = ", ".join(loop.tools)
        if loop.aborted:
            raise Halted(
                f"the model stayed in a loop ({tools}) after a warning; try rewording the task"
            )
        # Inside the last result, since some hosts refuse a user's message straight after a tool's.
        last = self.conversation.messages[-1]
        assert isinstance(last, ToolMessage)
        warned = replace(
            last.result, output=f"{last.result.output}\n\n{prompt('loop', tools=tools)}"
        )
        self.conversation.messages[-1] = replace(last, result=warned)
