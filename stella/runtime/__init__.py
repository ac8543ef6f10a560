"""The lifecycle of a run, and the one path of every command."""

from stella.runtime.commands import Approve, CommandRunner, RunContext, shell_argv
from stella.runtime.execution import TROUBLE, ExecRequest, Execution
from stella.runtime.lifecycle import RunResult, Runtime

__all__ = [
    "TROUBLE",
    "Approve",
    "CommandRunner",
    "ExecRequest",
    "Execution",
    "RunContext",
    "RunResult",
    "Runtime",
    "shell_argv",
]
