"""Policy in, outcome out: launch a command, confine it and supervise it."""

from stella.sandbox.sandbox import Sandbox, run_sandboxed
from stella.sandbox.values import SCRIPT, Command, Outcome

__all__ = ["SCRIPT", "Command", "Outcome", "Sandbox", "run_sandboxed"]
