"""The options of one turn, and their validation."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stella.config.settings import Settings
from stella.core.errors import UsageError

if TYPE_CHECKING:
    from stella.agent.skills.mining import Reflection


@dataclass(frozen=True)
class RunOptions:
    """What applies to one turn: the flags of `stella run`, or what the chat asks for."""

    pipeline: bool = True
    # If None, the one in the settings is used.
    test_command: str | None = None
    candidates: int = 1
    record: str | None = None
    is_chat: bool = False
    # What the model is told with the task, and the paths that it is given. Not for the pipeline.
    notes: tuple[str, ...] = ()
    attached: tuple[str, ...] = ()
    # Takes the turn's reflection, which is otherwise done before the turn ends.
    defer: "Callable[[Reflection], None] | None" = None

    def check(self, task: str, settings: Settings) -> None:
        """Refuse what cannot work, before a run starts."""
        if not task.strip():
            raise UsageError("the task is empty; say what you want done")
        if type(self.candidates) is not int or self.candidates < 1:
            raise UsageError(f"candidates must be a whole number from 1, not {self.candidates!r}")
        if not isinstance(self.test_command, str | None):
            raise UsageError('test_command must be one shell command, such as "pytest -q"')
        if not self.pipeline and (self.test_command is not None or self.candidates > 1):
            raise UsageError(
                "--test-command and --candidates need the pipeline; leave out --no-pipeline"
            )
        # An unset shell variable must not turn a tested run into an untested one.
        if self.test_command is not None and not self.test_command.strip():
            raise UsageError("--test-command is empty; give a shell command, or leave it out")
        if self.candidates > 1 and not settings.ledger.track:
            raise UsageError(
                "a candidate cannot be undone unless commands are tracked; "
                "leave out --candidates or --no-track"
            )
        if self.record is not None and not _can_write(self.record):
            raise UsageError(
                f"cannot record to {self.record!r}; name a file in a folder that you may write to"
            )


def _can_write(file: str) -> bool:
    path = os.path.abspath(file)
    if os.path.exists(path):
        return not os.path.isdir(path) and os.access(path, os.W_OK)
    return os.path.isdir(folder := os.path.dirname(path)) and os.access(folder, os.W_OK)
