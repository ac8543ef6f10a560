"""The stages that ask the model one question, in a conversation of their own.

Each answers by calling a tool. A call is never forced, since many hosts cannot do that, so every
stage has a default for when it gets no usable answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast, get_args

from stella.agent.compaction import ask_with_compaction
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
# The start and end of a task are enough to classify it. What is between is often a pasted log.
_TRIAGE_BYTES = 4 << 10
_BOOLEAN = {"type": "boolean"}
_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING}
_CONFLICTING = ToolResult(False, "this reply holds answers that differ; give only one")


@dataclass(frozen=True)
class _StageSpec:
    """A stage, the tool that the model answers it with, and its limits."""

    name: str
    tool: ToolSpec
    max_replies: int = 1
    # A miss is a reply with no call, or with an invalid answer.
    max_misses: int = 1
    may_read: bool = False


def triage(turn: Turn, task: str) -> TaskClass:
    classes = {**_STRING, "enum": list(get_args(TaskClass))}
    tool = _tool("classify", "Say what kind of task it is.", task_class=classes)
    message = head_and_tail(task, _TRIAGE_BYTES)
    answer = _ask_if_it_fits(turn, _StageSpec("triage", tool), prompt("triage"), message)
    return cast(TaskClass, answer["task_class"]) if answer else "single_task"


def plan(turn: Turn, system: str, task: str) -> list[str]:
    tool = _tool("submit_plan", "Hand in the plan, one step to a string.", steps=_STRINGS)
    stage = _StageSpec("plan", tool, max_replies=20, max_misses=2, may_read=True)
    message = prompt("plan", task=task, replies=stage.max_replies)
    answer = _ask_if_it_fits(turn, stage, system, message)
    return _single_lines(answer["steps"]) if answer else []


def judge(turn: Turn, evidence: str) -> tuple[bool, str] | None:
    """Whether the work passed and why. Raises `ContextTooLong`, so that less can be shown."""
    tool = _tool("verdict", "Say whether the task was done.", passed=_BOOLEAN, summary=_STRING)
    stage = _StageSpec("judge", tool, max_replies=2, max_misses=2)
    if (answer := _ask(turn, stage, prompt("judge"), evidence)) is None:
        return None
    return answer["passed"], well_formed(answer["summary"]).strip() or "the judge gave no reason"


def reflect(turn: Turn, record: str) -> list[str]:
    tool = _tool("lessons", "Hand in up to three lessons.", lessons=_STRINGS)
    answer = _ask_if_it_fits(turn, _StageSpec("reflect", tool), prompt("reflect"), record)
    return _single_lines(answer["lessons"])[:MAX_LESSONS] if answer else []


def _tool(name: str, description: str, **properties: Mapping[str, Any]) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(name, description, schema, read_only=True)


def _single_lines(texts: Sequence[str]) -> list[str]:
    return [" ".join(well_formed(text).split()) for text in texts if text.strip()]


def _ask_if_it_fits(turn: Turn, stage: _StageSpec, system: str, message: str) -> Arguments | None:
    with suppress(ContextTooLong):
        return _ask(turn, stage, system, message)
    return None


def _ask(turn: Turn, stage: _StageSpec, system: str, message: str) -> Arguments | None:
    readers = [spec for spec in turn.toolbox.specs() if stage.may_read and spec.read_only]
    tools = (*(spec for spec in readers if spec.name != stage.tool.name), stage.tool)
    conversation, misses = Conversation(), 0
    conversation.start_task(message)
    for _ in range(stage.max_replies):
        reply = ask_with_compaction(turn, conversation, system, tools, stage.name)
        if reply.calls or reply.text.strip():
            reply = conversation.add_reply(reply)
        answers = [call.input for call in reply.calls if call.name == stage.tool.name]
        has_conflict = any(answer != answers[0] for answer in answers)
        for call in reply.calls:
            outcome = _CONFLICTING if has_conflict else _handle_call(turn, stage, call, tools)
            if not isinstance(outcome, ToolResult):
                return outcome
            conversation.messages.append(ToolMessage(call.id, outcome))
        misses += not reply.calls or reply.calls[-1].name == stage.tool.name
        if misses == stage.max_misses:
            break
        if not reply.calls:
            conversation.add_user_message(prompt("missing_answer", tool=stage.tool.name))
    return None


def _handle_call(
    turn: Turn, stage: _StageSpec, call: ToolCall, tools: Sequence[ToolSpec]
) -> Arguments | ToolResult:
    """The answer if this call is one, or else what to tell the model."""
    names = [spec.name for spec in tools]
    if call.name not in names:
        return ToolResult(False, f"this stage has only these tools: {', '.join(names)}")
    if call.name != stage.tool.name:
        return turn.toolbox.call(call, turn.context)
    try:
        return InputCheck(stage.tool).checked(call.input)
    except (ToolError, LimitError) as error:
        return ToolResult(False, well_formed(str(error)))
