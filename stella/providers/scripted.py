"""The scripted model and its replay files, which are JSON Lines with one reply per line."""

import json
import re
import threading
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from stella.core.calls import ToolCall
from stella.core.errors import ProviderError, UsageError
from stella.core.events import Emit, Notice, Text, Usage
from stella.core.limits import MAX_JSON_BYTES
from stella.core.text import one_line, well_formed
from stella.fs.encoding import with_lf
from stella.fs.files import read_text_input
from stella.providers.messages import STRICT_JSON, AssistantMessage, ModelRequest, has_object_input

# Files that are joined end to end keep their byte order marks.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_LINE_END = re.compile(r"[ \t]*(\n|\Z)")
_STAGES = ("triage", "plan", "execute", "judge", "reflect", "summarise")
_REPLY_KEYS: dict[str, type] = {"text": str, "tool_calls": list, "stage": str}
_CALL_KEYS: dict[str, type] = {"name": str, "input": object, "id": str}
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list"}


class ScriptedProvider:
    """The `Provider` that takes its replies from a replay file, in order within each stage."""

    priced = True
    context_window = None
    max_output_tokens = None

    def __init__(self, file: str) -> None:
        self.name = f"script/{file}"
        self._file = file
        self._replies = _load(file)

    def reply(self, request: ModelRequest, emit: Emit, cancel: threading.Event) -> AssistantMessage:
        for stage in sorted(self._replies.keys() - {None, request.stage, *_STAGES}, key=str):
            emit(Notice(f"{self._file}: no stage is named {stage}; use {', '.join(_STAGES)}"))
            del self._replies[stage]
        remaining = self._replies[request.stage]
        if not remaining and request.stage is None:
            raise ProviderError(
                f"the replay file {self._file} ran out of replies; "
                'end it with a line that calls no tool, such as {"text": "Done."}'
            )
        reply = remaining.popleft() if remaining else AssistantMessage()
        if reply.text:
            emit(Text(reply.text))
        emit(Usage(0, 0, 0, 0, cost_usd=0.0))
        return reply

    def close(self) -> None:
        """The file was read whole at the start, so nothing is open."""


class ReplayRecorder:
    """Writes a model's replies as a replay file.

    They are held in memory until the turn ends, or a file in the workspace would count as a change.
    """

    def __init__(self, file: str) -> None:
        self._path = Path(file)
        self._lines: list[str] = []

    def add(self, reply: AssistantMessage, stage: str | None) -> None:
        # The step loop discarded this reply, and on replay an empty one would end the turn.
        if reply.truncated == "call" and stage is None:
            return
        calls = [{"name": call.name, "input": _recorded_input(call)} for call in reply.calls]
        fields = {"stage": stage, "text": reply.text, "tool_calls": calls}
        self._lines.append(json.dumps({key: value for key, value in fields.items() if value}))

    def save(self, emit: Emit) -> None:
        # A run that got no reply must not empty an earlier recording.
        if not self._lines:
            return
        try:
            # Written in place, since the user may have named a pipe or a device.
            self._path.write_text("".join(f"{line}\n" for line in self._lines), "utf-8")
        except OSError as error:
            emit(Notice(f"the recording could not be written to {self._path}: {error.strerror}"))


def _recorded_input(call: ToolCall) -> object:
    # Any string is refused on replay, as an invalid input was.
    return call.input if has_object_input(call) or isinstance(call.input, str) else "invalid"


def _load(file: str) -> defaultdict[str | None, deque[AssistantMessage]]:
    """Each stage's replies. A bad line is found now, before any tool has changed a file."""
    replies: defaultdict[str | None, deque[AssistantMessage]] = defaultdict(deque)
    text = _read(file)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            # An object may take several lines, as it does after a formatter has run.
            value, end = STRICT_JSON.raw_decode(text, start)
            if not _LINE_END.match(text, end):
                raise json.JSONDecodeError("Expecting the end of the line", text, end)
            fields = _checked(value, _REPLY_KEYS, "a reply")
            # That stage is the step loop.
            stage = None if fields.get("stage") == "execute" else fields.get("stage")
            replies[stage].append(_reply(fields, line))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{file}, line {line}: {_explain(error)}") from None
    return replies


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    advice = (
        "a replay file holds JSON objects, each on a line of its own, with no commas between them"
    )
    if error.doc[error.pos : error.pos + 1] in ("\u201c", "\u201d"):
        advice = "replace the curly quotes with straight ones"
    elif "escape" in error.msg:
        advice = "write a backslash as \\\\"
    return f"not valid JSON ({error.msg} at line {error.lineno}, column {error.colno}); {advice}"


def _read(file: str) -> str:
    try:
        with open(file, "rb") as opened:
            return with_lf(read_text_input(opened, MAX_JSON_BYTES, f"the replay file {file}"))
    except OSError as error:
        raise UsageError(
            f"cannot read the replay file {file}: {error.strerror}; "
            "give script/FILE from the current folder, or script//FILE from the root"
        ) from None


def _reply(fields: dict[str, Any], line: int) -> AssistantMessage:
    calls = []
    for position, entry in enumerate(fields.get("tool_calls", ()), start=1):
        call = _checked(entry, _CALL_KEYS, "a tool call")
        if not call.get("name"):
            raise ValueError('a tool call needs a "name"')
        call_id = call.get("id") or f"call_{line}_{position}"
        calls.append(ToolCall(call["name"], call.get("input", {}), call_id))
    return AssistantMessage(well_formed(fields.get("text", "")), tuple(calls))


def _checked(value: Any, types: dict[str, type], what: str) -> dict[str, Any]:
    """The object's fields, less those that are null."""
    keys = ", ".join(f'"{key}"' for key in types)
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object, with keys among {keys}")
    for key, field in value.items():
        if key not in types:
            raise ValueError(f'unknown key "{one_line(key, 40)}"; {what} takes {keys}')
        if field is not None and not isinstance(field, types[key]):
            raise ValueError(f'"{key}" must be {_TYPE_NAMES[types[key]]}')
    return {key: field for key, field in value.items() if field is not None}
