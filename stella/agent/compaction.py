"""Keep a conversation inside the context window: drop old tool output, then summarise old steps.

That invalidates the prompt cache, so it happens seldom and frees a lot. Sizes are in bytes.
"""

from collections.abc import Sequence

from stella.agent.prompts import prompt
from stella.agent.turn import Turn
from stella.core import log
from stella.core.calls import subject_of
from stella.core.events import Compaction
from stella.core.text import head_and_tail, one_line, well_formed
from stella.providers.messages import (
    BYTES_PER_TOKEN,
    AssistantMessage,
    ContextTooLong,
    Message,
    ModelRequest,
    Provider,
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
# For the system prompt, the tools and the task, which are mostly English.
_PROSE_BYTES_PER_TOKEN = 3.5
# What a wire format wraps around each message and each call.
_OVERHEAD_BYTES = 80
_DROPPED = "[Old output, dropped to save room. Make the call again if you need it.]"


def compacted(
    turn: Turn, messages: list[Message], task: UserMessage | None, limit: int
) -> list[Message]:
    """Shrink the last step to half of `limit` at most, and all before it to a third."""
    older, latest = _split_last_step(messages, limit // 2)
    older, dropped = _drop_outputs(older, size_of(older, task) - limit // 3)
    summarised = 0
    if size_of(older, task) > limit // 3:
        kept = _tail(older, limit // 6, task)
        removed = older[: len(older) - len(kept)]
        summarised = len(removed)
        older = [*(x for x in removed if x is task), summary_of(turn, removed, limit), *kept]
    shorter = [*older, *_truncate(latest, limit // 2, task)]
    before, after = (size_of(each) // BYTES_PER_TOKEN for each in (messages, shorter))
    turn.emit(Compaction(before, after, dropped, summarised))
    return shorter


def room_for_messages(provider: Provider, fixed_bytes: int, learned_limit: int | None) -> int:
    """How many bytes of messages fit beside the reply and what cannot be compacted."""
    window = provider.context_window or ASSUMED_WINDOW_TOKENS
    reply_tokens = min(provider.max_output_tokens or window // 8, window // 2)
    # In a small window, the system prompt and the tools take far more than their share.
    tokens = min(
        window * USABLE_FRACTION, window - reply_tokens - fixed_bytes / _PROSE_BYTES_PER_TOKEN
    )
    limit = max(int(tokens * BYTES_PER_TOKEN), MIN_LIMIT_BYTES)
    return min(limit, learned_limit or limit)


def _split_last_step(messages: list[Message], limit: int) -> tuple[list[Message], list[Message]]:
    """Split off the last reply and what follows it: the model has not read that output yet."""
    replies = [index for index, each in enumerate(messages) if isinstance(each, AssistantMessage)]
    start = max(replies, default=0)
    results = sum(isinstance(each, ToolMessage) for each in messages[start:])
    # A reply cannot be cut. One that leaves no room for its results is summarised with them.
    if replies and size_of([messages[start]]) + results * 3 * _OVERHEAD_BYTES > limit:
        start += 1 + results
    return messages[:start], messages[start:]


def _drop_outputs(messages: list[Message], excess: int) -> tuple[list[Message], int]:
    """Oldest first. The results themselves stay, since every call must keep its own."""
    kept, dropped = [], 0
    for message in messages:
        if excess > 0 and isinstance(message, ToolMessage):
            stub = message.with_output(_DROPPED)
            if (saved := size_of([message]) - size_of([stub])) > 0:
                message, excess, dropped = stub, excess - saved, dropped + 1
        kept.append(message)
    return kept, dropped


def _tail(messages: list[Message], limit: int, task: UserMessage | None) -> list[Message]:
    """The last messages that fit, without separating a call from its result."""
    start = len(messages)
    for index in reversed(range(len(messages))):
        limit -= size_of([messages[index]], task)
        if limit < 0:
            break
        if not isinstance(messages[index], ToolMessage):
            start = index
    return messages[start:]


def _truncate(messages: list[Message], limit: int, task: UserMessage | None) -> list[Message]:
    """Cut the middle out of the longest texts. The share that a short one leaves goes to them."""
    truncated = list(messages)
    limit -= size_of([each for each in messages if isinstance(each, AssistantMessage)])
    indices = [
        index
        for index, each in enumerate(messages)
        if not isinstance(each, AssistantMessage) and each is not task
    ]
    indices.sort(key=lambda index: size_of([messages[index]]))
    for done, index in enumerate(indices):
        share = max(limit // (len(indices) - done) - _OVERHEAD_BYTES, 2 * _OVERHEAD_BYTES)
        message = messages[index]
        if isinstance(message, ToolMessage):
            truncated[index] = message.with_output(head_and_tail(message.result.output, share))
        else:
            truncated[index] = UserMessage(head_and_tail(message.text, share))
        limit -= size_of([truncated[index]])
    return truncated


def summary_of(turn: Turn, messages: list[Message], limit: int) -> UserMessage:
    """The model's own summary, or failing that both ends of the transcript."""
    transcript = well_formed("\n".join(filter(None, map(_transcribe, messages))))
    instructions = prompt("summarise", words=min(limit // 64, 1000))
    message = UserMessage(head_and_tail(transcript, limit))
    # A small model can ramble for minutes, until its window is full, and little of that is kept.
    request = ModelRequest(instructions, (message,), stage="summarise", max_chars=limit // 4)
    summary = ""
    with log.suppress(ContextTooLong):
        summary = turn.ask(request).text.strip()
    summary = head_and_tail(well_formed(summary or transcript), limit // 8)
    return UserMessage(prompt("compacted", summary=summary))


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


def size_of(messages: Sequence[Message], excluding: UserMessage | None = None) -> int:
    """About how many bytes these take in a request."""
    texts: list[str] = []
    for each in messages:
        if each is not excluding:
            texts.append(each.result.output if isinstance(each, ToolMessage) else each.text)
        if isinstance(each, AssistantMessage):
            texts += map(input_json, each.calls)
            texts += filter(None, [each.reasoning])
    return sum(len(text.encode(errors="replace")) + _OVERHEAD_BYTES for text in texts)
