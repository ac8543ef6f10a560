"""A conversation with a model: its messages, when they are compacted, and their stored JSON."""

import itertools
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stella.agent.compaction import (
    MIN_LIMIT_BYTES,
    USABLE_FRACTION,
    compacted,
    room_for_messages,
    size_of,
    summary_of,
)
from stella.agent.turn import Turn
from stella.core import log
from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import UsageError
from stella.core.events import Compaction, Notice, Retry
from stella.diff import digest
from stella.providers.messages import (
    BYTES_PER_TOKEN,
    AssistantMessage,
    ContextTooLong,
    Message,
    ModelRequest,
    ToolMessage,
    UserMessage,
    sanitized_input,
)
from stella.store import Store
from stella.store.conversations import SavedConversation, load_conversation, save_conversation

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
        fixed_bytes = len(preamble) + size_of([self._task_message] if self._task_message else [])
        has_made_room = False
        for attempt in itertools.count(1):
            limit = room_for_messages(turn.provider, fixed_bytes, learned_limit)
            if self._compactable_size() > limit:
                self.rewrite(compacted(turn, self.messages, self._task_message, limit))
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
        limit = room_for_messages(turn.provider, 0, self.max_bytes)
        summary = summary_of(turn, self.messages, limit)
        before, after = (size_of(each) // BYTES_PER_TOKEN for each in (self.messages, [summary]))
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

    def _compactable_size(self) -> int:
        """The size of all but the task message. Cached, or a long run would take quadratic time."""
        count, size = self._size_cache
        size += size_of(self.messages[count:], self._task_message)
        self._size_cache = len(self.messages), size
        return size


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
