"""The lifecycle of a run, and the one path of every command."""

from stella.runtime.commands import Approve, CommandRunner, shell_argv
from stella.runtime.context import RunContext
from stella.runtime.lifecycle import RunResult, Runtime, UnsavedRunError

__all__ = [
    "Approve",
    "CommandRunner",
    "RunContext",
    "RunResult",
    "Runtime",
    "UnsavedRunError",
    "shell_argv",
]
