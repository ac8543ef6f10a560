"""Keep a conversation inside the context window: drop old tool output, then summarise old steps.

Each rewrite voids the prompt cache, so it happens seldom and frees a lot.
"""

from collections.abc import Sequence
from dataclasses import replace

from stella.agent.conversation import Conversation
from stella.agent.instructions import prompt
from stella.agent.turn import Turn
from stella.core.calls import ToolSpec, subject_of
from stella.core.events import Compaction
from stella.core.text import head_and_tail, one_line, well_formed
from stella.providers import (
    AssistantMessage,
    ContextTooLong,
    Message,
    Request,
    ToolMessage,
    UserMessage,
)
from stella.providers.conversation import BYTES_PER_TOKEN
from stella.providers.draft import sendable_arguments

# For a model that the price list does not know. Its host's first refusal corrects the guess.
ASSUMED_WINDOW_TOKENS = 128_000
# The rest of the window is for the system prompt, the tools, the task and the reply.
USABLE = 0.75
# With less than this left to compact, it is something else that does not fit.
LEAST_ROOM_BYTES = 1500
# What a wire format wraps around each message and each call.
_FRAME_BYTES = 80
_DROPPED = "[Old output, dropped to save room. Make the call again if you need it.]"


def ask_within_window(
    turn: Turn,
    conversation: Conversation,
    system: str,
    tools: tuple[ToolSpec, ...],
    stage: str | None = None,
) -> AssistantMessage:
    """Ask for the next reply, compacting first if need be, and again if the host says so."""
    if conversation.room is None:
        window = turn.provider.context_window or ASSUMED_WINDOW_TOKENS
        conversation.room = int(window * BYTES_PER_TOKEN * USABLE)
    whole, room = conversation.messages, conversation.room
    while True:
        if _compactable(conversation) > room:
            _compact(turn, conversation, room)
        try:
            reply = turn.ask(conversation.request(system, tools, stage))
        except ContextTooLong:
            room = int(min(room, _compactable(conversation)) * USABLE)
            if room < LEAST_ROOM_BYTES:
                # Compacting did not help, so it must not cost the user their conversation.
                conversation.rewrite(whole)
                raise
        else:
            conversation.room = room
            return reply


def _compact(turn: Turn, conversation: Conversation, room: int) -> None:
    """Leave the latest step half of the room at most, and all before it a third."""
    before, brief = _size(conversation.messages), conversation.brief
    older, latest = _split(conversation.messages, room // 2)
    older, dropped = _drop_outputs(older, _size(older, brief) - room // 3)
    summarised = 0
    if _size(older, brief) > room // 3:
        kept = _tail(older, room // 6, brief)
        gone = older[: len(older) - len(kept)]
        summarised = len(gone)
        summary = UserMessage(prompt("compacted", summary=_summary(turn, gone, room)))
        older = [*(each for each in gone if each is brief), summary, *kept]
    conversation.rewrite([*older, *_clipped(latest, room // 2, brief)])
    after = _size(conversation.messages)
    turn.emit(Compaction(before // BYTES_PER_TOKEN, after // BYTES_PER_TOKEN, dropped, summarised))


def _split(messages: list[Message], room: int) -> tuple[list[Message], list[Message]]:
    """Split off the last reply and what follows it: the model has not read that output yet."""
    replies = [place for place, each in enumerate(messages) if isinstance(each, AssistantMessage)]
    start = replies[-1] if replies else 0
    if replies:
        reply = messages[start]
        answers = [each for each in messages[start:] if isinstance(each, ToolMessage)]
        # A reply cannot be cut. One that leaves no room for its results is summarised with them.
        if _size([reply]) + len(answers) * 3 * _FRAME_BYTES > room:
            start += 1 + len(answers)
    return messages[:start], messages[start:]


def _drop_outputs(messages: list[Message], excess: int) -> tuple[list[Message], int]:
    """Oldest first. The results themselves stay, since every call must keep its own."""
    kept, dropped = [], 0
    for message in messages:
        if excess > 0 and isinstance(message, ToolMessage):
            stub = replace(message, result=replace(message.result, output=_DROPPED))
            if (saved := _size([message]) - _size([stub])) > 0:
                message, excess, dropped = stub, excess - saved, dropped + 1
        kept.append(message)
    return kept, dropped


def _tail(messages: list[Message], room: int, brief: UserMessage | None) -> list[Message]:
    """The last messages that fit, starting where no call is parted from its result."""
    start = len(messages)
    for place in reversed(range(len(messages))):
        room -= _size([messages[place]], brief)
        if room < 0:
            break
        if not isinstance(messages[place], ToolMessage):
            start = place
    return messages[start:]


def _clipped(messages: list[Message], room: int, brief: UserMessage | None) -> list[Message]:
    """Cut the middle out of the longest texts. What a short one leaves over goes to the others."""
    clipped = list(messages)
    room -= _size([each for each in messages if isinstance(each, AssistantMessage)])
    places = [
        place
        for place, each in enumerate(messages)
        if not isinstance(each, AssistantMessage) and each is not brief
    ]
    places.sort(key=lambda place: _size([messages[place]]))
    for done, place in enumerate(places):
        share = max(room // (len(places) - done) - _FRAME_BYTES, 2 * _FRAME_BYTES)
        message = messages[place]
        if isinstance(message, ToolMessage):
            output = head_and_tail(message.result.output, share)
            clipped[place] = replace(message, result=replace(message.result, output=output))
        else:
            clipped[place] = UserMessage(head_and_tail(message.text, share))
        room -= _size([clipped[place]])
    return clipped


def _summary(turn: Turn, messages: list[Message], room: int) -> str:
    """The model's own summary, or failing that both ends of the transcript."""
    transcript = well_formed("\n".join(filter(None, map(_transcribed, messages))))
    instructions = prompt("summarise", words=min(room // 64, 1000))
    request = Request(
        instructions, (UserMessage(head_and_tail(transcript, room)),), stage="summarise"
    )
    try:
        summary = turn.ask(request).text.strip()
    except ContextTooLong:
        summary = ""
    return head_and_tail(well_formed(summary or transcript), room // 8)


def _transcribed(message: Message) -> str:
    if isinstance(message, UserMessage):
        return f"User: {message.text}"
    if isinstance(message, ToolMessage):
        outcome = "ok" if message.result.ok else "failed"
        return f"-> {outcome} {message.result.output.removeprefix(_DROPPED)}".rstrip()
    calls = (
        f"Call: {call.name} {one_line(subject_of(call.input) or sendable_arguments(call), 300)}"
        for call in message.calls
    )
    return "\n".join([*([f"Agent: {message.text}"] if message.text else []), *calls])


def _compactable(conversation: Conversation) -> int:
    """Only what is new is measured, or each step would cost as much as all before it."""
    count, size = conversation.measured
    size += _size(conversation.messages[count:], conversation.brief)
    conversation.measured = len(conversation.messages), size
    return size


def _size(messages: Sequence[Message], without: UserMessage | None = None) -> int:
    """About how many bytes these take in a request."""
    texts: list[str] = []
    for message in messages:
        if message is not without:
            texts.append(
                message.result.output if isinstance(message, ToolMessage) else message.text
            )
        if isinstance(message, AssistantMessage):
            texts += map(sendable_arguments, message.calls)
    return sum(len(text.encode(errors="replace")) + _FRAME_BYTES for text in texts)
