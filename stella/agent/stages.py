"""The stages that ask the model one question, in a conversation of their own.

Each answers by calling a tool. A call is never forced, since many hosts cannot do that, so every
stage has a meaning for no usable answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from stella.agent.compaction import ask_within_window
from stella.agent.conversation import Conversation
from stella.agent.instructions import prompt
from stella.agent.turn import Turn
from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import LimitError, ToolError
from stella.core.events import TaskClass
from stella.core.text import head_and_tail, well_formed
from stella.providers import ContextTooLong, ToolMessage
from stella.tools import Arguments, InputCheck

MAX_LESSONS = 3
# A task's kind shows in its two ends, however long the log that was pasted between them.
_TRIAGE_BYTES = 4 << 10
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_TORN = ToolResult(False, "this reply holds answers that differ; give only one")


@dataclass(frozen=True)
class Question:
    stage: str
    answer: ToolSpec
    # How many replies it may take, and how many of those may neither answer nor look around.
    replies: int = 1
    misses: int = 1
    may_read: bool = False


def _tool(name: str, description: str, **properties: Mapping[str, Any]) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(name, description, schema, read_only=True)


_CLASSES = {**_TEXT, "enum": list(get_args(TaskClass))}
TRIAGE = Question("triage", _tool("classify", "Say what kind of task it is.", task_class=_CLASSES))
PLAN = Question(
    "plan",
    _tool("submit_plan", "Hand in the plan, one step to a string.", steps=_TEXTS),
    replies=20,
    misses=2,
    may_read=True,
)
JUDGE = Question(
    "judge",
    _tool("verdict", "Say whether the task was done.", passed={"type": "boolean"}, summary=_TEXT),
    replies=2,
    misses=2,
)
REFLECT = Question("reflect", _tool("lessons", "Hand in up to three lessons.", lessons=_TEXTS))


def triage(turn: Turn, task: str) -> TaskClass:
    answer = _if_it_fits(turn, TRIAGE, prompt("triage"), head_and_tail(task, _TRIAGE_BYTES))
    task_class: TaskClass = answer["task_class"] if answer else "single_task"
    return task_class


def plan(turn: Turn, system: str, task: str) -> list[str]:
    answer = _if_it_fits(turn, PLAN, system, prompt("plan", task=task, replies=PLAN.replies))
    return _texts(answer["steps"]) if answer else []


def judge(turn: Turn, evidence: str) -> tuple[bool, str] | None:
    """Whether the work passed and why. Raises `ContextTooLong`, so that less can be shown."""
    answer = _consult(turn, JUDGE, prompt("judge"), evidence)
    if answer is None:
        return None
    return answer["passed"], well_formed(answer["summary"]).strip() or "the judge gave no reason"


def reflect(turn: Turn, account: str) -> list[str]:
    answer = _if_it_fits(turn, REFLECT, prompt("reflect"), account)
    return _texts(answer["lessons"])[:MAX_LESSONS] if answer else []


def _texts(given: Sequence[str]) -> list[str]:
    return [" ".join(well_formed(text).split()) for text in given if text.strip()]


def _if_it_fits(turn: Turn, question: Question, system: str, brief: str) -> Arguments | None:
    try:
        return _consult(turn, question, system, brief)
    except ContextTooLong:
        return None


def _consult(turn: Turn, question: Question, system: str, brief: str) -> Arguments | None:
    readers = [spec for spec in turn.toolbox.specs() if question.may_read and spec.read_only]
    tools = (*(spec for spec in readers if spec.name != question.answer.name), question.answer)
    conversation, misses = Conversation(), 0
    conversation.begin(brief)
    for _ in range(question.replies):
        reply = ask_within_window(turn, conversation, system, tools, question.stage)
        if reply.calls or reply.text.strip():
            reply = conversation.keep(reply)
        answers = [call.input for call in reply.calls if call.name == question.answer.name]
        is_torn = any(answer != answers[0] for answer in answers)
        for call in reply.calls:
            outcome = _TORN if is_torn else _take(turn, question, call, tools)
            if not isinstance(outcome, ToolResult):
                return outcome
            conversation.messages.append(ToolMessage(call.id, outcome))
        misses += not reply.calls or reply.calls[-1].name == question.answer.name
        if misses == question.misses:
            break
        if not reply.calls:
            conversation.say(prompt("unanswered", tool=question.answer.name))
    return None


def _take(
    turn: Turn, question: Question, call: ToolCall, tools: Sequence[ToolSpec]
) -> Arguments | ToolResult:
    """The answer if this call is one, or else what to tell the model."""
    names = [spec.name for spec in tools]
    if call.name not in names:
        return ToolResult(False, f"this stage has only these tools: {', '.join(names)}")
    if call.name != question.answer.name:
        return turn.toolbox.call(call, turn.context)
    try:
        return InputCheck(question.answer).checked(call.input)
    except (ToolError, LimitError) as error:
        return ToolResult(False, well_formed(str(error)))
