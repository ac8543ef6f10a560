"""The stages that ask the model one question, in a conversation of their own.

Each answers by calling a tool. A call is never forced, since many hosts cannot do that, so every
stage has a default for when it gets no usable answer.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

from stella.agent.conversation import Conversation
from stella.agent.prompts import prompt
from stella.agent.turn import Turn
from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import LimitError, ToolError
from stella.core.events import TaskClass
from stella.core.log import suppress
from stella.core.text import head_and_tail, well_formed
from stella.providers.messages import ContextTooLong, ToolMessage
from stella.tools import Arguments, InputCheck

MAX_LESSONS = 3
_PLAN_REPLIES = 20
# A miss is a reply with no call, or with an invalid answer.
_MAX_MISSES = 2
# The start and end of a task are enough to classify it. What is between is often a pasted log.
_TRIAGE_BYTES = 4 << 10
_BOOLEAN = {"type": "boolean"}
_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING}
_CONFLICTING = ToolResult(False, "this reply holds answers that differ; give only one")


def triage(turn: Turn, task: str) -> TaskClass:
    classes = {**_STRING, "enum": list(get_args(TaskClass))}
    tool = _tool("classify", "Say what kind of task it is.", task_class=classes)
    message = head_and_tail(task, _TRIAGE_BYTES)
    with suppress(ContextTooLong):
        if answer := _ask(turn, "triage", prompt("triage"), message, tool):
            return cast(TaskClass, answer["task_class"])
    return "single_task"


def plan(turn: Turn, system: str, task: str) -> list[str]:
    tool = _tool("submit_plan", "Hand in the plan, one step to a string.", steps=_STRINGS)
    message = prompt("plan", task=task, replies=_PLAN_REPLIES)
    with suppress(ContextTooLong):
        if answer := _ask(turn, "plan", system, message, tool, _PLAN_REPLIES):
            return _single_lines(answer["steps"])
    return []


def judge(turn: Turn, evidence: str) -> tuple[bool, str] | None:
    """Whether the work passed and why. Raises `ContextTooLong`, so that less can be shown."""
    tool = _tool("verdict", "Say whether the task was done.", passed=_BOOLEAN, summary=_STRING)
    if (answer := _ask(turn, "judge", prompt("judge"), evidence, tool, max_replies=2)) is None:
        return None
    return answer["passed"], well_formed(answer["summary"]).strip() or "the judge gave no reason"


def reflect(turn: Turn, record: str) -> list[str]:
    tool = _tool("lessons", "Hand in up to three lessons.", lessons=_STRINGS)
    with suppress(ContextTooLong):
        if answer := _ask(turn, "reflect", prompt("reflect"), record, tool):
            return _single_lines(answer["lessons"])[:MAX_LESSONS]
    return []


def _tool(name: str, description: str, **properties: Mapping[str, Any]) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(name, description, schema, read_only=True)


def _single_lines(texts: Sequence[str]) -> list[str]:
    return [" ".join(well_formed(text).split()) for text in texts if text.strip()]


def _ask(
    turn: Turn, stage: str, system: str, message: str, answer_tool: ToolSpec, max_replies: int = 1
) -> Arguments | None:
    """The arguments of the model's call to `answer_tool`. Only a plan may read files first."""
    readers = [spec for spec in turn.toolbox.specs() if stage == "plan" and spec.read_only]
    tools = (*(spec for spec in readers if spec.name != answer_tool.name), answer_tool)
    conversation = Conversation()
    conversation.start_task(message)
    misses = 0
    for _ in range(max_replies):
        reply = conversation.add_reply(conversation.ask(turn, system, tools, stage))
        answers = [call.input for call in reply.calls if call.name == answer_tool.name]
        has_conflict = any(answer != answers[0] for answer in answers)
        for call in reply.calls:
            outcome = _CONFLICTING if has_conflict else _handle_call(turn, call, answer_tool, tools)
            if not isinstance(outcome, ToolResult):
                return outcome
            conversation.messages.append(ToolMessage(call.id, outcome))
        misses += not reply.calls or reply.calls[-1].name == answer_tool.name
        if misses == _MAX_MISSES:
            break
        if not reply.calls:
            conversation.add_user_message(prompt("missing_answer", tool=answer_tool.name))
    return None


def _handle_call(
    turn: Turn, call: ToolCall, answer_tool: ToolSpec, tools: Sequence[ToolSpec]
) -> Arguments | ToolResult:
    """The answer if this call is one, or else what to tell the model."""
    names = [spec.name for spec in tools]
    if call.name not in names:
        return ToolResult(False, f"this stage has only these tools: {', '.join(names)}")
    if call.name != answer_tool.name:
        return turn.toolbox.call(call, turn.context)
    try:
        return InputCheck(answer_tool).checked(call.input)
    except (ToolError, LimitError) as error:
        return ToolResult(False, well_formed(str(error)))
