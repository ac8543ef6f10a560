"""The step loop, and the detection of a model that is stuck repeating itself."""

import hashlib
import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from stella.agent.conversation import Conversation
from stella.agent.prompts import prompt, system_prompt
from stella.agent.turn import Turn, TurnAborted
from stella.core.calls import ToolCall, ToolResult
from stella.core.errors import ProviderError
from stella.core.events import LoopDetected, Notice, Retry
from stella.providers.messages import AssistantMessage, ToolMessage

# How many replies in a row the output limit may cut. Each costs a whole reply's worth of tokens.
MAX_TRUNCATIONS = 2
# A loop is this many rounds of a cycle of calls.
ROUNDS = 3
LONGEST_CYCLE = 4


class LoopDetector:
    """Detects a model that makes the same calls and gets the same output, over and over."""

    def __init__(self) -> None:
        # Each call's tool, and a digest of its input and output.
        self._recent: deque[tuple[str, bytes]] = deque(maxlen=ROUNDS * LONGEST_CYCLE)
        # The length of the cycle that the model was warned of, for as long as it keeps to it.
        self._warned_cycle: int | None = None
        self._calls_since_warning = 0

    def record(self, call: ToolCall, result: ToolResult) -> None:
        content = json.dumps([call.input, result.output], sort_keys=True)
        seen = (call.name, hashlib.sha256(content.encode()).digest())
        if self._warned_cycle and seen != self._recent[-self._warned_cycle]:
            self._warned_cycle = None
        self._calls_since_warning += 1
        self._recent.append(seen)

    def check(self) -> LoopDetected | None:
        """Call this between steps: a warning counts only once the model can have read it."""
        if length := self._warned_cycle:
            has_repeated = self._calls_since_warning >= length
            return LoopDetected(self._tools(length), aborted=True) if has_repeated else None
        for length in range(1, LONGEST_CYCLE + 1):
            tail = list(self._recent)[-ROUNDS * length :]
            if tail == tail[-length:] * ROUNDS and len(tail) == ROUNDS * length:
                self._warned_cycle, self._calls_since_warning = length, 0
                return LoopDetected(self._tools(length), aborted=False)
        return None

    def _tools(self, length: int) -> tuple[str, ...]:
        return tuple(tool for tool, _ in self._recent)[-length:]


@dataclass(frozen=True)
class StepLoop:
    """Asks the model, runs its tool calls in order, and repeats until it answers without any."""

    turn: Turn
    conversation: Conversation
    # What the system prompt ends with: the project's instructions, and its skills.
    notes: str

    def run(self, before_change: Callable[[], object] = lambda: None) -> None:
        """Continue the conversation. `before_change` runs before each call that could write."""
        detector = LoopDetector()
        truncations = 0
        while True:
            self.turn.require_step()
            tools = self.turn.toolbox.specs()
            system = system_prompt(self.turn.context.paths.root, tools, self.notes)
            reply = self.conversation.ask(self.turn, system, tools)
            if reply.truncated == "call":
                truncations += 1
                self._retry_truncated(truncations)
                continue
            truncations = 0
            reply = self.conversation.add_reply(reply)
            if not reply.calls:
                break
            self._run_calls(reply, detector, before_change)
            self._check_for_loop(detector)
        # What follows verifies the files, restores them or writes a skill, so they must hold still.
        self.turn.context.background.stop_all(self.turn.emit)
        if not reply.text.strip():
            self.turn.emit(Notice("the model ended its turn with an empty reply"))
        elif reply.truncated:
            self.turn.emit(Notice("the model's answer was cut short by its output token limit"))

    def _retry_truncated(self, count: int) -> None:
        if count > MAX_TRUNCATIONS:
            raise ProviderError(
                f"{self.turn.provider.name} reached its output token limit {count} times running; "
                "ask for a smaller change, or choose a model with a higher limit"
            )
        self.turn.emit(Retry(count, "the reply was cut by the output token limit", delay_s=0.0))
        self.conversation.add_user_message(prompt("output_limit"))

    def _run_calls(
        self, reply: AssistantMessage, detector: LoopDetector, before_change: Callable[[], object]
    ) -> None:
        writing_tools = self.turn.writing_tools()
        skip = False
        for call in reply.calls:
            if call.name in writing_tools and not skip:
                before_change()
            first_event = len(self.turn.events)
            try:
                result = self.turn.call(call, self.conversation.messages, skip=skip)
            except KeyboardInterrupt:
                self.conversation.close_open_calls(self.turn.context.output.take())
                raise
            self.conversation.messages.append(ToolMessage(call.id, result))
            detector.record(call, result)
            # The later calls were chosen on the assumption that this one would run.
            if skip := result.not_allowed:
                # A person's "no" is neither work to verify nor a failure to learn from.
                del self.turn.events[first_event:]
        self.turn.context.stop_if_cancelled()

    def _check_for_loop(self, detector: LoopDetector) -> None:
        if (loop := detector.check()) is None:
            return
        self.turn.emit(loop)
        tools = ", ".join(loop.tools)
        if loop.aborted:
            raise TurnAborted(
                f"the model stayed in a loop ({tools}) after a warning; try rewording the task"
            )
        # Inside the last result, since some hosts refuse a user's message straight after a tool's.
        last = self.conversation.messages[-1]
        assert isinstance(last, ToolMessage)
        output = f"{last.result.output}\n\n{prompt('loop_warning', tools=tools)}"
        self.conversation.messages[-1] = last.with_output(output)
