"""What a tool is, and what it is given."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from stella.core.errors import Interrupted
from stella.core.events import Emit
from stella.core.frozen import frozen
from stella.ledger import Run
from stella.policy import PathPolicy

if TYPE_CHECKING:
    from stella.core.calls import ToolResult, ToolSpec

Arguments: TypeAlias = Mapping[str, Any]


@frozen
class Context:
    paths: PathPolicy
    run: Run
    emit: Emit
    # Asked with the whole command, before one runs outside the sandbox.
    approve: Callable[[str], bool]
    # Set from another thread to stop the turn.
    cancel: threading.Event

    def stop_if_cancelled(self) -> None:
        if self.cancel.is_set():
            raise Interrupted

    def cancellable(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The same chunks, with a check for cancellation before each."""
        for chunk in chunks:
            self.stop_if_cancelled()
            yield chunk


@frozen
class Tool:
    """`run` gets arguments that fit the schema, and may refuse by raising a `StellaError`."""

    spec: "ToolSpec"
    run: Callable[[Arguments, Context], "ToolResult"]


def object_schema(required: list[str], **properties: Mapping[str, object]) -> dict[str, object]:
    # A misspelled key is refused, since ignoring it would do something other than what was asked.
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
