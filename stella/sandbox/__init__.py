"""Policy in, outcome out: launch a command, confine it and supervise it."""

from stella.sandbox.sandbox import Sandbox, run_sandboxed
from stella.sandbox.values import Command, Outcome

__all__ = ["Command", "Outcome", "Sandbox", "run_sandboxed"]
