"""The lifecycle of a run, and the one path of every command."""

from stella.runtime.background import BackgroundCommand
from stella.runtime.commands import Approve, CommandRunner, RunContext, shell_argv
from stella.runtime.execution import TROUBLE, ExecRequest, Execution
from stella.runtime.lifecycle import RunResult, Runtime
from stella.runtime.output import LiveOutput

__all__ = [
    "TROUBLE",
    "Approve",
    "BackgroundCommand",
    "CommandRunner",
    "ExecRequest",
    "Execution",
    "LiveOutput",
    "RunContext",
    "RunResult",
    "Runtime",
    "shell_argv",
]
