"""Ask the model, run its tool calls in order, and repeat until it answers without any."""

from dataclasses import dataclass, replace
from typing import Literal

from stella.agent.allowance import Allowance
from stella.agent.instructions import prompt, system_prompt
from stella.agent.repetition import LoopDetector
from stella.core.calls import ToolResult
from stella.core.errors import ProviderError, UsageError
from stella.core.events import Notice, Retry
from stella.core.settings import RunSettings
from stella.core.text import well_formed
from stella.providers import Answer, Message, Prompt, Provider, Reply, Request
from stella.tools import Context, Toolbox

# Each of these costs a whole reply's worth of tokens.
MAX_CUT_RETRIES = 2

_STOPPED = ToolResult(False, "The turn was stopped at this call, which may have partly run.")
_NOT_RUN = ToolResult(False, "The turn was stopped before this call, which did not run.")


@dataclass(frozen=True)
class Ending:
    status: Literal["completed", "aborted"]
    text: str
    reason: str | None = None


class Agent:
    """One conversation. However a turn ends, the conversation is valid for the next."""

    def __init__(self, provider: Provider, toolbox: Toolbox, settings: RunSettings) -> None:
        if settings.budget is not None and not provider.priced:
            raise UsageError(
                f"a budget cannot be kept, because {provider.name} has no known price; "
                "remove the budget and limit the run with --max-steps, or choose another model"
            )
        self._provider = provider
        self._toolbox = toolbox
        self._settings = settings
        self._system = ""
        self._messages: list[Message] = []

    def turn(self, task: str, context: Context) -> Ending:
        """Work on a task, which must not be blank, until the model or a guard ends the turn."""
        # Made once: a change would void the prompt cache for the whole conversation.
        self._system = self._system or system_prompt(context.workspace.root, context.emit)
        self._close_open_calls()
        start = len(self._messages)
        self._messages.append(Prompt(well_formed(task)))
        try:
            return self._steps(context, Allowance(self._settings, context.emit))
        except ProviderError:
            # A task that was refused, or too long, would fail every later turn as well.
            if all(isinstance(message, Prompt) for message in self._messages[start:]):
                del self._messages[start:]
            raise

    def _steps(self, context: Context, allowance: Allowance) -> Ending:
        detector = LoopDetector()
        text, cuts = "", 0
        while (reason := allowance.exhausted()) is None:
            reply = self._ask(context, allowance)
            if reply.cut == "call":
                cuts += 1
                self._ask_for_less(cuts, context)
                continue
            cuts = 0
            text = reply.text if reply.text.strip() else text
            self._keep(reply, context)
            if not reply.calls:
                return Ending("completed", text)
            if reason := self._run_calls(reply, detector, context):
                break
        return Ending("aborted", text, reason)

    def _ask(self, context: Context, allowance: Allowance) -> Reply:
        context.stop_if_cancelled()
        allowance.count_step()
        request = Request(self._system, tuple(self._messages), self._toolbox.specs())
        return self._provider.reply(request, allowance.emit, context.cancel)

    def _ask_for_less(self, cuts: int, context: Context) -> None:
        if cuts > MAX_CUT_RETRIES:
            raise ProviderError(
                f"{self._provider.name} reached its output token limit {cuts} times running; "
                "ask for a smaller change, or choose a model with a higher limit"
            )
        context.emit(Retry(cuts, "the reply was cut by the output token limit", delay_s=0.0))
        self._messages.append(Prompt(prompt("cut")))

    def _keep(self, reply: Reply, context: Context) -> None:
        if not reply.calls and not reply.text.strip():
            # Hosts send empty replies, but refuse a conversation that holds one.
            context.emit(Notice("the model ended its turn with an empty reply"))
            return
        if reply.cut:
            context.emit(Notice("the model's answer was cut short by its output token limit"))
        self._messages.append(reply)

    def _run_calls(self, reply: Reply, detector: LoopDetector, context: Context) -> str | None:
        """Run the calls, and return why the turn must end, if it must."""
        for call in reply.calls:
            result = self._toolbox.call(call, context)
            self._messages.append(Answer(call.id, result))
            detector.record(call, result)
        context.stop_if_cancelled()
        if (loop := detector.check()) is None:
            return None
        context.emit(loop)
        tools = ", ".join(loop.tools)
        if loop.aborted:
            return f"the model stayed in a loop ({tools}) after a warning; try rewording the task"
        # Inside the last result, since some hosts refuse a user's message straight after a tool's.
        warned = f"{result.output}\n\n{prompt('loop', tools=tools)}"
        self._messages[-1] = Answer(call.id, replace(result, output=warned))
        return None

    def _close_open_calls(self) -> None:
        """Answer the calls that a stopped turn left open.

        Done as the next turn starts, not as that one unwinds, where a second Ctrl-C could cut in.
        """
        for answered, message in enumerate(reversed(self._messages)):
            if isinstance(message, Answer):
                continue
            open_calls = message.calls[answered:] if isinstance(message, Reply) else ()
            self._messages += [
                Answer(call.id, _NOT_RUN if position else _STOPPED)
                for position, call in enumerate(open_calls)
            ]
            return
