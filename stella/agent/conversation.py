"""One conversation with a model, kept valid for its host however a turn ends."""

import json
import secrets
from dataclasses import dataclass, field, replace
from typing import Any

from stella.core.calls import ToolCall, ToolResult, ToolSpec
from stella.core.errors import UsageError
from stella.diff import digest
from stella.providers import AssistantMessage, Message, Request, ToolMessage, UserMessage
from stella.providers.draft import sendable_input
from stella.store import Store
from stella.store.conversations import load_conversation

# Of the stored form. A key may be added without raising it, since unknown ones are ignored.
_FORMAT = 1
_STOPPED = ToolResult(False, "The turn was stopped at this call, which may have partly run.")
_NOT_RUN = ToolResult(False, "The turn was stopped before this call, which did not run.")


@dataclass
class Conversation:
    messages: list[Message] = field(default_factory=list)
    # The user's own words in each turn, for the stages that do not see the messages.
    tasks: list[str] = field(default_factory=list)
    # The prompt that began the present work. Compaction keeps it word for word.
    brief: UserMessage | None = None
    # Bytes of messages that the model is taken to hold. None until the first request.
    room: int | None = None
    # A digest of the system prompt and the tools that the replies were made under.
    preamble: str = ""
    # How many of the messages compaction has measured, and their bytes.
    measured: tuple[int, int] = (0, 0)

    def begin(self, text: str) -> None:
        self.brief, self.measured = UserMessage(text), (0, 0)
        self._close_open_calls()
        self.messages.append(self.brief)

    def say(self, text: str) -> None:
        self.messages.append(UserMessage(text))

    def keep(self, reply: AssistantMessage) -> AssistantMessage:
        """Add a reply. A script's ids come again in its next run, and hosts refuse that."""
        taken = {each.call_id for each in self.messages if isinstance(each, ToolMessage)}
        if not reply.native and any(call.id in taken for call in reply.calls):
            calls = (replace(call, id=f"call_{secrets.token_hex(6)}") for call in reply.calls)
            reply = replace(reply, calls=tuple(calls))
        self.messages.append(reply)
        return reply

    def request(self, system: str, tools: tuple[ToolSpec, ...], stage: str | None) -> Request:
        preamble = digest(ascii((system, tools)).encode())
        if preamble != self.preamble:
            self.preamble = preamble
            self.rewrite(self.messages)
        return Request(system, tuple(self.messages), tools, stage)

    def rewrite(self, messages: list[Message]) -> None:
        """Replace what was said with something that the model never saw in that form."""
        self.measured = (0, 0)
        self.messages = [
            replace(each, stale=True) if isinstance(each, AssistantMessage) else each
            for each in messages
        ]

    def to_json(self) -> str:
        messages = [_fields(message) for message in self.messages]
        saved = {"preamble": self.preamble, "tasks": self.tasks, "messages": messages}
        return json.dumps({"format": _FORMAT, **saved})

    @classmethod
    def last_in(cls, store: Store | None) -> "Conversation":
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
            messages = [_message(fields) for fields in saved["messages"]]
            return cls(messages, list(saved["tasks"]), preamble=saved["preamble"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UsageError(
                "the saved conversation is damaged; leave out --continue to start a new one"
            ) from None

    def _close_open_calls(self) -> None:
        """Answer the calls that a stopped turn left open.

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


def _fields(message: Message) -> dict[str, Any]:
    """The stored form names each key itself, so that renaming a field cannot change it."""
    if isinstance(message, UserMessage):
        return {"type": "prompt", "text": message.text}
    if isinstance(message, ToolMessage):
        ok, output = message.result.ok, message.result.output
        return {"type": "answer", "call_id": message.call_id, "ok": ok, "output": output}
    return {
        "type": "reply",
        "text": message.text,
        "calls": [
            {"id": call.id, "name": call.name, "input": sendable_input(call)}
            for call in message.calls
        ],
        "native": message.native,
        "author": message.author,
        "stale": message.stale,
    }


def _message(fields: dict[str, Any]) -> Message:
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
