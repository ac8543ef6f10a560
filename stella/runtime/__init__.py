"""The lifecycle of a run, and the one path of every command."""

from stella.runtime.commands import Approve, CommandRunner, RunContext, shell_argv
from stella.runtime.lifecycle import ExecReport, RunResult, Runtime

__all__ = [
    "Approve",
    "CommandRunner",
    "ExecReport",
    "RunContext",
    "RunResult",
    "Runtime",
    "shell_argv",
]
