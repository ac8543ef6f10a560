"""A conversation with a model: its messages, their compaction, and the JSON that it is stored as.

Compaction keeps it inside the context window: it drops old tool output, then summarises old steps.
That invalidates the prompt cache, so it happens seldom and frees a lot. Sizes are in bytes.
"""

import itertools
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stella.agent.prompts import prompt
from stella.agent.turn import Turn
from stella.core import log
from stella.core.calls import ToolCall, ToolResult, ToolSpec, subject_of
from stella.core.errors import UsageError
from stella.core.events import Compaction, Notice, Retry
from stella.core.text import head_and_tail, one_line, well_formed
from stella.diff import digest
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
    sanitized_input,
)
from stella.store import Store
from stella.store.conversations import SavedConversation, load_conversation, save_conversation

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
# The stored JSON's version. Adding a key needs no new one, since unknown keys are ignored.
_FORMAT = 1
_STOPPED = "The turn was stopped at this call, which may have partly run."
_NOT_RUN = ToolResult(False, "The turn was stopped before this call, which did not run.")


@dataclass
class Conversation:
    """A history of messages that stays valid for the model's host however a turn ends."""

    messages: list[Message] = field(default_factory=list)
    # The user's own words in each turn, for the stages that do not see the messages.
    tasks: list[str] = field(default_factory=list)
    # The message that started the current task. Compaction keeps it word for word.
    _task_message: UserMessage | None = None
    # How many bytes of messages fit the model, once its host has refused more.
    max_bytes: int | None = None
    # A digest of the system prompt and the tools that the replies were made with.
    prefix_digest: str = ""
    # How many of the messages compaction has measured, and their bytes.
    _size_cache: tuple[int, int] = (0, 0)
    # Whether any of its turns was the chat's, and the run that last saved it.
    is_chat: bool = False
    saved_by: int | None = None
    # What each file held when the model last read or wrote it, as the ledger describes that.
    known_files: dict[str, object] = field(default_factory=dict)

    def start_task(self, text: str, after: Sequence[str] = ()) -> None:
        """`after` are messages to go before it, which compaction may shorten."""
        self._task_message = UserMessage(text)
        self._size_cache = (0, 0)
        # A second Ctrl-C can keep the turn that was stopped from doing this.
        self.close_open_calls()
        self.messages += [*map(UserMessage, after), self._task_message]

    def close_open_calls(self, printed: str = "") -> None:
        """Add a result for each call that a stopped turn left without one.

        `printed` is the output of the command that was stopped.
        """
        stopped = ToolResult(
            False, f"{_STOPPED} It had printed:\n{printed}" if printed else _STOPPED
        )
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, ToolMessage):
                continue
            open_calls = message.calls[answered:] if isinstance(message, AssistantMessage) else ()
            self.messages += [
                ToolMessage(call.id, _NOT_RUN if position else stopped)
                for position, call in enumerate(open_calls)
            ]
            return

    def add_user_message(self, text: str) -> None:
        self.messages.append(UserMessage(text))

    def add_reply(self, reply: AssistantMessage) -> AssistantMessage:
        """Add a reply, unless it is empty. Returns it with the ids that its results must have."""
        # Hosts send empty replies, but refuse a conversation that holds one.
        if not reply.calls and not reply.text.strip():
            return reply
        # They refuse a repeated call id too, and a scripted model's ids repeat in its next run.
        used_ids = {each.call_id for each in self.messages if isinstance(each, ToolMessage)}
        if not reply.native and any(call.id in used_ids for call in reply.calls):
            calls = (replace(call, id=f"call_{secrets.token_hex(6)}") for call in reply.calls)
            reply = replace(reply, calls=tuple(calls))
        self.messages.append(reply)
        return reply

    def ask(
        self, turn: Turn, system: str, tools: tuple[ToolSpec, ...], stage: str | None = None
    ) -> AssistantMessage:
        """Ask for the next reply, compacting first if need be, and again if the host says so."""
        original = self.messages
        learned_limit = self.max_bytes
        preamble = ascii((system, tools)).encode()
        fixed_bytes = len(preamble) + _size([self._task_message] if self._task_message else [])
        has_made_room = False
        for attempt in itertools.count(1):
            limit = _limit(turn.provider, fixed_bytes, learned_limit)
            if self._compactable_size() > limit:
                self._compact(turn, limit)
            if (prefix_digest := digest(preamble)) != self.prefix_digest:
                self.prefix_digest = prefix_digest
                self.rewrite(self.messages)
            lower_limit = int(min(limit, self._compactable_size()) * USABLE_FRACTION)
            shown = turn.text
            try:
                reply = turn.ask(ModelRequest(system, tuple(self.messages), tools, stage))
            except ContextTooLong as error:
                if lower_limit < MIN_LIMIT_BYTES:
                    # Compacting did not help, so the conversation is put back.
                    self.rewrite(original)
                    raise
                log.ignored(error)
            else:
                if not reply.may_have_filled_window:
                    self.max_bytes = learned_limit
                    break
                # If more room does not help, it was the output limit after all.
                if has_made_room or lower_limit < MIN_LIMIT_BYTES:
                    break
                has_made_room = True
            learned_limit = lower_limit
            if turn.text != shown:
                turn.emit(Retry(attempt, "the context window is full", delay_s=0.0))
        return reply

    def replace_with_summary(self, turn: Turn) -> None:
        """Compact all of it, between turns. Unless that makes it smaller, it stays as it is."""
        limit = _limit(turn.provider, 0, self.max_bytes)
        summary = UserMessage(prompt("compacted", summary=_summarise(turn, self.messages, limit)))
        before, after = (_size(each) // BYTES_PER_TOKEN for each in (self.messages, [summary]))
        if after >= before:
            turn.emit(
                Notice("the conversation is no longer than its summary, so it stays as it is")
            )
            return
        summarised = len(self.messages)
        self.rewrite([summary])
        turn.emit(Compaction(before, after, 0, summarised))

    def rewrite(self, messages: list[Message]) -> None:
        """Replace the history. Its replies become stale, since what precedes them has changed."""
        self._size_cache = (0, 0)
        self.messages = [
            replace(each, stale=True) if isinstance(each, AssistantMessage) else each
            for each in messages
        ]

    def to_json(self) -> str:
        messages = [_to_fields(message) for message in self.messages]
        saved = {"preamble": self.prefix_digest, "tasks": self.tasks, "messages": messages}
        files = {"files": self.known_files} if self.known_files else {}
        return json.dumps({"format": _FORMAT, **saved, **files})

    def save(self, store: Store, run_id: int) -> None:
        title = next(iter(self.tasks), "")
        saved = SavedConversation(run_id, self.is_chat, title, self.to_json())
        save_conversation(store, saved, replaces=self.saved_by)
        self.saved_by = run_id

    @classmethod
    def load(cls, store: Store | None, run_id: int | None = None) -> "Conversation":
        """The conversation that this run saved, or with no run the latest."""
        if store is None or (saved := load_conversation(store, run_id)) is None:
            raise UsageError(
                "this workspace has no conversation yet; leave out --continue"
                if run_id is None
                else "another session has just gone on with that conversation; choose it again"
            )
        return replace(cls.from_json(saved.content), is_chat=saved.is_chat, saved_by=saved.run_id)

    @classmethod
    def from_json(cls, text: str) -> "Conversation":
        try:
            saved = json.loads(text)
            if saved["format"] > _FORMAT:
                raise UsageError(
                    "a newer Stella saved this conversation; upgrade, or leave out --continue"
                )
            messages = [_from_fields(fields) for fields in saved["messages"]]
            return cls(
                messages,
                list(saved["tasks"]),
                prefix_digest=saved["preamble"],
                known_files=dict(saved.get("files", {})),
            )
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UsageError(
                "the saved conversation is damaged; leave out --continue to start a new one"
            ) from None

    def _compact(self, turn: Turn, limit: int) -> None:
        """Shrink the last step to half of `limit` at most, and all before it to a third."""
        before = _size(self.messages) // BYTES_PER_TOKEN
        task = self._task_message
        older, latest = _split_last_step(self.messages, limit // 2)
        older, dropped = _drop_outputs(older, _size(older, task) - limit // 3)
        summarised = 0
        if _size(older, task) > limit // 3:
            kept = _tail(older, limit // 6, task)
            removed = older[: len(older) - len(kept)]
            summarised = len(removed)
            summary = UserMessage(prompt("compacted", summary=_summarise(turn, removed, limit)))
            older = [*(each for each in removed if each is task), summary, *kept]
        self.rewrite([*older, *_truncate(latest, limit // 2, task)])
        after = _size(self.messages) // BYTES_PER_TOKEN
        turn.emit(Compaction(before, after, dropped, summarised))

    def _compactable_size(self) -> int:
        """The size of all but the task message. Cached, or a long run would take quadratic time."""
        count, size = self._size_cache
        size += _size(self.messages[count:], self._task_message)
        self._size_cache = len(self.messages), size
        return size


def _limit(provider: Provider, fixed_bytes: int, learned_limit: int | None) -> int:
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
    message = UserMessage(head_and_tail(transcript, limit))
    # A small model can ramble for minutes, until its window is full, and little of that is kept.
    request = ModelRequest(instructions, (message,), stage="summarise", max_chars=limit // 4)
    summary = ""
    with log.suppress(ContextTooLong):
        summary = turn.ask(request).text.strip()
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


def _size(messages: Sequence[Message], excluding: UserMessage | None = None) -> int:
    """About how many bytes these take in a request."""
    texts: list[str] = []
    for each in messages:
        if each is not excluding:
            texts.append(each.result.output if isinstance(each, ToolMessage) else each.text)
        if isinstance(each, AssistantMessage):
            texts += map(input_json, each.calls)
            texts += filter(None, [each.reasoning])
    return sum(len(text.encode(errors="replace")) + _OVERHEAD_BYTES for text in texts)


def _to_fields(message: Message) -> dict[str, Any]:
    """Each key is spelled out, so that renaming a field cannot change the stored JSON."""
    if isinstance(message, UserMessage):
        return {"type": "prompt", "text": message.text}
    if isinstance(message, ToolMessage):
        ok, output = message.result.ok, message.result.output
        return {"type": "answer", "call_id": message.call_id, "ok": ok, "output": output}
    return {
        "type": "reply",
        "text": message.text,
        "calls": [
            {"id": call.id, "name": call.name, "input": sanitized_input(call)}
            for call in message.calls
        ],
        "native": message.native,
        "author": message.author,
        "stale": message.stale,
    }


def _from_fields(fields: dict[str, Any]) -> Message:
    match fields:
        case {"type": "prompt", "text": str(text)}:
            return UserMessage(text)
        case {"type": "answer", "call_id": str(call_id), "ok": bool(ok), "output": str(output)}:
            return ToolMessage(call_id, ToolResult(ok, output))
        case {"type": "reply", "text": str(text), "author": str(author), "stale": bool(stale)}:
            calls = (ToolCall(each["name"], each["input"], each["id"]) for each in fields["calls"])
            native = tuple(fields["native"])
            return AssistantMessage(text, tuple(calls), native=native, author=author, stale=stale)
    raise ValueError("not a message")
