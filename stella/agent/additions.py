"""What goes to the model with a prompt of the chat's, besides the user's own words."""

import os
from collections.abc import Sequence

from stella.agent.prompts import prompt
from stella.agent.turn import Turn
from stella.core.calls import ToolCall
from stella.providers.messages import Message


def attachment(path: str, turn: Turn, messages: Sequence[Message]) -> str:
    """A file's text or a folder's listing, by the model's own tools, and so under their rules."""
    tool = "search" if os.path.isdir(turn.context.paths.root / path) else "read_file"
    call = ToolCall(tool, {"path": path, "reason": "attached by the user"}, f"attach {path}")
    result = turn.call(call, messages).as_seen_by_model()
    name = "attached" if result.ok else "not_attached"
    return prompt(name, path=path, tool=tool, output=result.output)


def command_note(command: str, output: str) -> str:
    return prompt("user_command", command=command, output=output)


def plan_mode_off_note() -> str:
    return prompt("plan_mode_off")


def summary_in(message: str) -> str | None:
    """The summary, if compaction made this message."""
    heading = prompt("compacted", summary="")
    return message.removeprefix(heading) if message.startswith(heading) else None
