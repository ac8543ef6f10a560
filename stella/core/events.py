"""What happens during a run. Text, JSON and the chat are three views of this one stream."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

from stella.core.frozen import frozen

Crud: TypeAlias = Literal["C", "R", "U", "D"]
Source: TypeAlias = Literal["file_tool", "shell"]
TaskClass: TypeAlias = Literal["simple_lookup", "single_task", "multi_step"]


@frozen
class Event:
    """Something that happened in a run. `type` is its name in JSON."""

    type: ClassVar[str]


Emit: TypeAlias = Callable[[Event], None]


@frozen
class Stage(Event):
    """A pipeline stage begins. `candidate` counts from 1, and is 0 outside an attempt."""

    type = "stage"
    name: str
    task_class: TaskClass | None = None
    candidate: int = 0
    revision: int = 0


@frozen
class Judged(Event):
    """The verdict on the files as they are now. `deterministic` means that no model decided."""

    type = "verdict"
    passed: bool
    deterministic: bool
    summary: str


@frozen
class Text(Event):
    """A piece of the model's reply, as it streams in."""

    type = "text"
    text: str


@frozen
class ToolStart(Event):
    """A tool call, or a run of the test command, begins."""

    type = "tool_start"
    id: str
    name: str
    input: Any


@frozen
class ToolEnd(Event):
    """A tool call ends. `output` is that of its `ToolResult`."""

    type = "tool_result"
    id: str
    name: str
    ok: bool
    output: str
    duration_ms: float


@frozen
class FileChange(Event):
    """One read or change of one file, as the ledger recorded it."""

    type = "file_change"
    # Here and in the records, it is a field, and so a JSON key, only where it is false.
    counted = True
    path: str
    event: Crud
    reason: str
    lines_added: int
    lines_removed: int
    source: Source = "file_tool"


@frozen
class UncountedChange(FileChange):
    """A change whose lines are not known. Both of its counts are 0."""

    counted: bool = False


@frozen
class Denied(Event):
    """The sandbox denied a confined command access to an address, or to the host `name`."""

    type = "denial"
    call: str
    address: str | None
    program: str | None
    name: str | None = None


@frozen
class Usage(Event):
    """One reply's tokens. `input_tokens` is the whole prompt, cached tokens included."""

    type = "usage"
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None


@frozen
class Retry(Event):
    """A request is being sent again. Discard the text streamed from the failed attempt."""

    type = "retry"
    attempt: int
    reason: str
    delay_s: float


@frozen
class LoopDetected(Event):
    """The model repeats the same calls. It is warned first, and then the run is aborted."""

    type = "loop_detected"
    tools: tuple[str, ...]
    aborted: bool


@frozen
class Compaction(Event):
    """The conversation was made smaller. The token counts are estimates."""

    type = "compaction"
    tokens_before: int
    tokens_after: int
    outputs_dropped: int
    messages_summarised: int


@frozen
class Notice(Event):
    """Something that the user should know, and that does not stop the run."""

    type = "notice"
    message: str


@frozen
class Failure(Event):
    """An error that ends the run."""

    type = "error"
    message: str
