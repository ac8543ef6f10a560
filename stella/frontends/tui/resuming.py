"""Saved conversations as the chat shows them: a row to choose by, and the transcript."""

import time
from collections.abc import Iterator

from stella.agent.additions import summary_in
from stella.agent.conversation import Conversation
from stella.core.calls import ToolCall
from stella.core.events import Event, Text, ToolEnd, ToolStart
from stella.core.text import counted
from stella.frontends.tui.blocks import TextBlock, TranscriptBlock, user_block
from stella.providers.messages import ToolMessage, UserMessage

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def conversation_row(title: str, last_used: float, *, is_chat: bool) -> str:
    seconds = int(time.time() - last_used)
    ages = (f"{counted(seconds // size, unit)} ago" for unit, size in _UNITS if seconds >= size)
    kind = "chat" if is_chat else "run"
    return f"{next(ages, 'just now'):<14}  {kind:<4}  {' '.join(title.split())}"


def replay(conversation: Conversation) -> Iterator[Event | TranscriptBlock]:
    """Its updates for the transcript. Stella's own prompts are left out."""
    prompts = [each.text for each in conversation.messages if isinstance(each, UserMessage)]
    # Compaction takes the oldest messages first.
    yield from map(user_block, conversation.tasks[: _count_lost(conversation.tasks, prompts)])
    calls: dict[str, ToolCall] = {}
    for message in conversation.messages:
        if isinstance(message, UserMessage):
            tasks = [task for task in conversation.tasks if message.text.startswith(task)]
            if summary := summary_in(message.text):
                yield TextBlock("·", f"The model has only a summary of the above: {summary}", "dim")
            elif tasks:
                yield user_block(max(tasks, key=len))
        elif isinstance(message, ToolMessage):
            if call := calls.get(message.call_id):
                yield ToolStart(call.id, call.name, call.input)
                yield ToolEnd(call.id, call.name, message.result.ok, message.result.output, 0.0)
        else:
            calls = {call.id: call for call in message.calls}
            yield Text(message.text)


def _count_lost(tasks: list[str], prompts: list[str]) -> int:
    """How many of the tasks, from the first, are no longer among the prompts."""
    lost = len(tasks)
    for text in reversed(prompts):
        lost -= lost > 0 and text.startswith(tasks[lost - 1])
    return lost
