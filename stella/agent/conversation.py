"""A conversation with a model, and the JSON that it is stored as."""

import json
import secrets
from dataclasses import dataclass, field, replace
from typing import Any

from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import UsageError
from stella.diff import digest
from stella.providers.messages import (
    AssistantMessage,
    Message,
    ModelRequest,
    ToolMessage,
    UserMessage,
    sanitized_input,
)
from stella.store import Store
from stella.store.conversations import load_conversation

# The stored JSON's version. Adding a key needs no new one, since unknown keys are ignored.
_FORMAT = 1
_STOPPED = ToolResult(False, "The turn was stopped at this call, which may have partly run.")
_NOT_RUN = ToolResult(False, "The turn was stopped before this call, which did not run.")


@dataclass
class Conversation:
    """A history of messages that stays valid for the model's host however a turn ends."""

    messages: list[Message] = field(default_factory=list)
    # The user's own words in each turn, for the stages that do not see the messages.
    tasks: list[str] = field(default_factory=list)
    # The message that started the current task. Compaction keeps it word for word.
    task_message: UserMessage | None = None
    # How many bytes of messages are assumed to fit the model. None until the first request.
    max_bytes: int | None = None
    # A digest of the system prompt and the tools that the replies were made with.
    prefix_digest: str = ""
    # How many of the messages compaction has measured, and their bytes.
    size_cache: tuple[int, int] = (0, 0)

    def start_task(self, text: str) -> None:
        self.task_message, self.size_cache = UserMessage(text), (0, 0)
        self._close_open_calls()
        self.messages.append(self.task_message)

    def add_user_message(self, text: str) -> None:
        self.messages.append(UserMessage(text))

    def add_reply(self, reply: AssistantMessage) -> AssistantMessage:
        """Hosts refuse a repeated call id, so those that a scripted model repeats are replaced."""
        used_ids = {each.call_id for each in self.messages if isinstance(each, ToolMessage)}
        if not reply.native and any(call.id in used_ids for call in reply.calls):
            calls = (replace(call, id=f"call_{secrets.token_hex(6)}") for call in reply.calls)
            reply = replace(reply, calls=tuple(calls))
        self.messages.append(reply)
        return reply

    def request(self, system: str, tools: tuple[ToolSpec, ...], stage: str | None) -> ModelRequest:
        prefix_digest = digest(ascii((system, tools)).encode())
        if prefix_digest != self.prefix_digest:
            self.prefix_digest = prefix_digest
            self.rewrite(self.messages)
        return ModelRequest(system, tuple(self.messages), tools, stage)

    def rewrite(self, messages: list[Message]) -> None:
        """Replace the history. Its replies become stale, since what precedes them has changed."""
        self.size_cache = (0, 0)
        self.messages = [
            replace(each, stale=True) if isinstance(each, AssistantMessage) else each
            for each in messages
        ]

    def to_json(self) -> str:
        messages = [_to_fields(message) for message in self.messages]
        saved = {"preamble": self.prefix_digest, "tasks": self.tasks, "messages": messages}
        return json.dumps({"format": _FORMAT, **saved})

    @classmethod
    def load_latest(cls, store: Store | None) -> "Conversation":
        if store is None or (text := load_conversation(store)) is None:
            raise UsageError("this workspace has no conversation yet; leave out --continue")
        return cls.from_json(text)

    @classmethod
    def from_json(cls, text: str) -> "Conversation":
        try:
            saved = json.loads(text)
            if saved["format"] > _FORMAT:
                raise UsageError(
                    "a newer Stella saved this conversation; upgrade, or leave out --continue"
                )
            messages = [_from_fields(fields) for fields in saved["messages"]]
            return cls(messages, list(saved["tasks"]), prefix_digest=saved["preamble"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UsageError(
                "the saved conversation is damaged; leave out --continue to start a new one"
            ) from None

    def _close_open_calls(self) -> None:
        """Add a result for each call that a stopped turn left without one.

        Done as the next turn starts, not as that one unwinds, where a second Ctrl-C could cut in.
        """
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, ToolMessage):
                continue
            open_calls = message.calls[answered:] if isinstance(message, AssistantMessage) else ()
            self.messages += [
                ToolMessage(call.id, _NOT_RUN if position else _STOPPED)
                for position, call in enumerate(open_calls)
            ]
            return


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
