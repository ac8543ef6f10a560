"""The stages that ask the model one question, in a conversation of their own.

Each answers by calling a tool. A call is never forced, since many hosts cannot do that, so every
stage has a default for when it gets no usable answer.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast, get_args

from stella.agent.conversation import Conversation
from stella.agent.prompts import prompt, system_prompt
from stella.agent.turn import Turn
from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import LimitError, ToolError
from stella.core.events import TaskClass
from stella.core.log import suppress
from stella.core.text import head_and_tail, one_line, well_formed
from stella.providers.messages import (
    AssistantMessage,
    ContextTooLong,
    Message,
    ToolMessage,
    input_json,
)
from stella.tools import Arguments, InputCheck

MAX_LESSONS = 3
_PLAN_REPLIES = 20
# A miss is a reply with no call, or with an invalid answer.
_MAX_MISSES = 2
# The start and end of a task are enough to classify it. What is between is often a pasted log.
_TRIAGE_BYTES = 4 << 10
_FINDINGS_BYTES = 48 << 10
_BOOLEAN = {"type": "boolean"}
_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING}
_CONFLICTING = ToolResult(False, "this reply holds answers that differ; give only one")


class Plan(NamedTuple):
    """The steps, which may be none, and what was read to find them."""

    steps: list[str]
    findings: str


def triage(turn: Turn, task: str) -> TaskClass:
    classes = {**_STRING, "enum": list(get_args(TaskClass))}
    tool = _tool("classify", "Say what kind of task it is.", task_class=classes)
    message = head_and_tail(task, _TRIAGE_BYTES)
    with suppress(ContextTooLong):
        if answer := _ask(turn, "triage", prompt("triage"), _opening(message), tool):
            return cast(TaskClass, answer["task_class"])
    return "single_task"


def plan(turn: Turn, notes: str, task: str) -> Plan:
    """The only stage that may read files before it answers."""
    tool = _tool("submit_plan", "Hand in the plan, one step to a string.", steps=_STRINGS)
    readers = [x for x in turn.toolbox.specs() if x.read_only and x.name != tool.name]
    system = system_prompt(turn.context.paths.root, readers, notes)
    conversation, answer = _opening(prompt("plan", task=task, replies=_PLAN_REPLIES)), None
    with suppress(ContextTooLong):
        answer = _ask(turn, "plan", system, conversation, tool, _PLAN_REPLIES, readers)
    return Plan(_single_lines(answer["steps"]) if answer else [], _findings(conversation.messages))


def judge(turn: Turn, evidence: str) -> tuple[bool, str] | None:
    """Whether the work passed and why. Raises `ContextTooLong`, so that less can be shown."""
    tool = _tool("verdict", "Say whether the task was done.", passed=_BOOLEAN, summary=_STRING)
    answer = _ask(turn, "judge", prompt("judge"), _opening(evidence), tool, max_replies=2)
    if answer is None:
        return None
    return answer["passed"], well_formed(answer["summary"]).strip() or "the judge gave no reason"


def reflect(turn: Turn, record: str) -> list[str]:
    tool = _tool("lessons", "Hand in up to three lessons.", lessons=_STRINGS)
    with suppress(ContextTooLong):
        if answer := _ask(turn, "reflect", prompt("reflect"), _opening(record), tool):
            return _single_lines(answer["lessons"])[:MAX_LESSONS]
    return []


def _tool(name: str, description: str, **properties: Mapping[str, Any]) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(name, description, schema, read_only=True)


def _single_lines(texts: Sequence[str]) -> list[str]:
    return [" ".join(well_formed(text).split()) for text in texts if text.strip()]


def _opening(message: str) -> Conversation:
    conversation = Conversation()
    conversation.start_task(message)
    return conversation


def _findings(messages: Sequence[Message]) -> str:
    """What the model said and read. If that is too much, the longest reads lose their middles."""
    outputs = {x.call_id: x.result for x in messages if isinstance(x, ToolMessage)}
    parts = []
    for reply in (each for each in messages if isinstance(each, AssistantMessage)):
        parts += [reply.text.strip()] * bool(reply.text.strip() and reply.calls)
        parts += (
            f"{call.name} {one_line(input_json(call), 300)}\n{result.output}"
            for call in reply.calls
            if (result := outputs.get(call.id)) and result.ok
        )
    parts, room = [well_formed(each) for each in parts], _FINDINGS_BYTES
    for done, index in enumerate(sorted(range(len(parts)), key=lambda each: len(parts[each]))):
        parts[index] = head_and_tail(parts[index], max(room // (len(parts) - done), 256))
        room -= len(parts[index].encode())
    return "\n\n".join(parts)


def _ask(
    turn: Turn,
    stage: str,
    system: str,
    conversation: Conversation,
    answer_tool: ToolSpec,
    max_replies: int = 1,
    readers: Sequence[ToolSpec] = (),
) -> Arguments | None:
    """The arguments of the model's call to `answer_tool`."""
    tools = (*readers, answer_tool)
    misses = 0
    for _ in range(max_replies):
        reply = conversation.add_reply(conversation.ask(turn, system, tools, stage))
        answers = [call.input for call in reply.calls if call.name == answer_tool.name]
        has_conflict = any(answer != answers[0] for answer in answers)
        for call in reply.calls:
            outcome: Arguments | ToolResult = _CONFLICTING
            if not has_conflict:
                outcome = _handle_call(turn, call, tools, conversation.messages)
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
    turn: Turn, call: ToolCall, tools: Sequence[ToolSpec], messages: Sequence[Message]
) -> Arguments | ToolResult:
    """The answer if this call is one, or else what to tell the model. The last tool answers."""
    names, answer_tool = [spec.name for spec in tools], tools[-1]
    if call.name not in names:
        return ToolResult(False, f"this stage has only these tools: {', '.join(names)}")
    if call.name != answer_tool.name:
        return turn.call(call, messages)
    try:
        # Work passes only on a verdict that is exactly as asked.
        return InputCheck(answer_tool, unquotes=call.name != "verdict").checked(call.input)
    except (ToolError, LimitError) as error:
        return ToolResult(False, well_formed(str(error)))
