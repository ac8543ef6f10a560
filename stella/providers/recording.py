"""Write down what a model says, as a script that plays it again."""

import json
from pathlib import Path

from stella.core.calls import ToolCall
from stella.core.events import Emit, Notice
from stella.providers.conversation import AssistantMessage, Json
from stella.providers.draft import has_plain_input


class Recording:
    """Held in memory until the turn ends, or a file in the workspace would count as a change."""

    def __init__(self, file: str) -> None:
        self._path = Path(file)
        self._lines: list[str] = []

    def add(self, reply: AssistantMessage, stage: str | None) -> None:
        # Nothing came of such a reply, and a script's empty line would end the turn.
        if reply.cut == "call" and stage is None:
            return
        fields = {"stage": stage, "text": reply.text, "tool_calls": [*map(_call, reply.calls)]}
        self._lines.append(json.dumps({key: value for key, value in fields.items() if value}))

    def save(self, emit: Emit) -> None:
        # A run that got no reply must not empty an earlier recording.
        if not self._lines:
            return
        try:
            self._path.write_text("".join(f"{line}\n" for line in self._lines), "utf-8")
        except OSError as error:
            emit(Notice(f"the recording could not be written to {self._path}: {error.strerror}"))


def _call(call: ToolCall) -> Json:
    if has_plain_input(call):
        return {"name": call.name, "input": call.input}
    # Any text is refused on replay, as this input was.
    return {"name": call.name, "input": call.input if isinstance(call.input, str) else "invalid"}
