"""Keep a conversation inside the context window: drop old tool output, then summarise old steps.

Each compaction invalidates the prompt cache, so it happens seldom and frees a lot. Sizes and limits
are in bytes.
"""

from collections.abc import Sequence

from stella.agent.conversation import Conversation
from stella.agent.prompts import prompt
from stella.agent.turn import Turn
from stella.core import log
from stella.core.calls import ToolSpec, subject_of
from stella.core.events import Compaction
from stella.core.text import head_and_tail, one_line, well_formed
from stella.providers.messages import (
    BYTES_PER_TOKEN,
    AssistantMessage,
    ContextTooLong,
    Message,
    ModelRequest,
    ToolMessage,
    UserMessage,
    input_json,
)

# For a model that is not in the price list. A "context too long" error corrects the estimate.
ASSUMED_WINDOW_TOKENS = 128_000
# The rest of the window is for the system prompt, the tools, the task and the reply.
USABLE_FRACTION = 0.75
# With less than this left to compact, it is something else that does not fit.
MIN_LIMIT_BYTES = 1500
# What a wire format wraps around each message and each call.
_OVERHEAD_BYTES = 80
_DROPPED = "[Old output, dropped to save room. Make the call again if you need it.]"


def ask_with_compaction(
    turn: Turn,
    conversation: Conversation,
    system: str,
    tools: tuple[ToolSpec, ...],
    stage: str | None = None,
) -> AssistantMessage:
    """Ask for the next reply, compacting first if need be, and again if the host says so."""
    if conversation.max_bytes is None:
        window = turn.provider.context_window or ASSUMED_WINDOW_TOKENS
        conversation.max_bytes = int(window * BYTES_PER_TOKEN * USABLE_FRACTION)
    original, limit = conversation.messages, conversation.max_bytes
    while True:
        if _compactable_size(conversation) > limit:
            _compact(turn, conversation, limit)
        try:
            reply = turn.ask(conversation.request(system, tools, stage))
        except ContextTooLong as error:
            limit = int(min(limit, _compactable_size(conversation)) * USABLE_FRACTION)
            if limit < MIN_LIMIT_BYTES:
                # Compacting did not help, so the conversation is put back.
                conversation.rewrite(original)
                raise
            log.ignored(error)
        else:
            conversation.max_bytes = limit
            return reply


def _compact(turn: Turn, conversation: Conversation, limit: int) -> None:
    """Shrink the last step to half of `limit` at most, and all before it to a third."""
    before, task = _size(conversation.messages), conversation.task_message
    older, latest = _split_last_step(conversation.messages, limit // 2)
    older, dropped = _drop_outputs(older, _size(older, task) - limit // 3)
    summarised = 0
    if _size(older, task) > limit // 3:
        kept = _tail(older, limit // 6, task)
        removed = older[: len(older) - len(kept)]
        summarised = len(removed)
        summary = UserMessage(prompt("compacted", summary=_summarise(turn, removed, limit)))
        older = [*(each for each in removed if each is task), summary, *kept]
    conversation.rewrite([*older, *_truncate(latest, limit // 2, task)])
    after = _size(conversation.messages)
    turn.emit(Compaction(before // BYTES_PER_TOKEN, after // BYTES_PER_TOKEN, dropped, summarised))


def _split_last_step(messages: list[Message], limit: int) -> tuple[list[Message], list[Message]]:
    """Split off the last reply and what follows it: the model has not read that output yet."""
    replies = [index for index, each in enumerate(messages) if isinstance(each, AssistantMessage)]
    start = max(replies, default=0)
    results = sum(isinstance(each, ToolMessage) for each in messages[start:])
    # A reply cannot be cut. One that leaves no room for its results is summarised with them.
    if replies and _size([messages[start]]) + results * 3 * _OVERHEAD_BYTES > limit:
        start += 1 + results
    return messages[:start], messages[start:]


def _drop_outputs(messages: list[Message], excess: int) -> tuple[list[Message], int]:
    """Oldest first. The results themselves stay, since every call must keep its own."""
    kept, dropped = [], 0
    for message in messages:
        if excess > 0 and isinstance(message, ToolMessage):
            stub = message.with_output(_DROPPED)
            if (saved := _size([message]) - _size([stub])) > 0:
                message, excess, dropped = stub, excess - saved, dropped + 1
        kept.append(message)
    return kept, dropped


def _tail(messages: list[Message], limit: int, task: UserMessage | None) -> list[Message]:
    """The last messages that fit, without separating a call from its result."""
    start = len(messages)
    for index in reversed(range(len(messages))):
        limit -= _size([messages[index]], task)
        if limit < 0:
            break
        if not isinstance(messages[index], ToolMessage):
            start = index
    return messages[start:]


def _truncate(messages: list[Message], limit: int, task: UserMessage | None) -> list[Message]:
    """Cut the middle out of the longest texts. The share that a short one leaves goes to them."""
    truncated = list(messages)
    limit -= _size([each for each in messages if isinstance(each, AssistantMessage)])
    indices = [
        index
        for index, each in enumerate(messages)
        if not isinstance(each, AssistantMessage) and each is not task
    ]
    indices.sort(key=lambda index: _size([messages[index]]))
    for done, index in enumerate(indices):
        share = max(limit // (len(indices) - done) - _OVERHEAD_BYTES, 2 * _OVERHEAD_BYTES)
        message = messages[index]
        if isinstance(message, ToolMessage):
            truncated[index] = message.with_output(head_and_tail(message.result.output, share))
        else:
            truncated[index] = UserMessage(head_and_tail(message.text, share))
        limit -= _size([truncated[index]])
    return truncated


def _summarise(turn: Turn, messages: list[Message], limit: int) -> str:
    """The model's own summary, or failing that both ends of the transcript."""
    transcript = well_formed("\n".join(filter(None, map(_transcribe, messages))))
    instructions = prompt("summarise", words=min(limit // 64, 1000))
    message, summary = UserMessage(head_and_tail(transcript, limit)), ""
    with log.suppress(ContextTooLong):
        summary = turn.ask(ModelRequest(instructions, (message,), stage="summarise")).text.strip()
    return head_and_tail(well_formed(summary or transcript), limit // 8)


def _transcribe(message: Message) -> str:
    if isinstance(message, UserMessage):
        return f"User: {message.text}"
    if isinstance(message, ToolMessage):
        outcome = "ok" if message.result.ok else "failed"
        return f"-> {outcome} {message.result.output.removeprefix(_DROPPED)}".rstrip()
    calls = (
        f"Call: {call.name} {one_line(subject_of(call.input) or input_json(call), 300)}"
        for call in message.calls
    )
    return "\n".join([*([f"Agent: {message.text}"] if message.text else []), *calls])


def _compactable_size(conversation: Conversation) -> int:
    """The size of all but the task message. Cached, or a long run would take quadratic time."""
    count, size = conversation.size_cache
    size += _size(conversation.messages[count:], conversation.task_message)
    conversation.size_cache = len(conversation.messages), size
    return size


def _size(messages: Sequence[Message], excluding: UserMessage | None = None) -> int:
    """About how many bytes these take in a request."""
    texts: list[str] = []
    for each in messages:
        if each is not excluding:
            texts.append(each.result.output if isinstance(each, ToolMessage) else each.text)
        if isinstance(each, AssistantMessage):
            texts += map(input_json, each.calls)
    return sum(len(text.encode(errors="replace")) + _OVERHEAD_BYTES for text in texts)
