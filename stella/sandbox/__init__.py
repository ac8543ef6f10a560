"""Policy in, outcome out: launch a command, confine it and supervise it."""

from stella.sandbox.environment import is_secret
from stella.sandbox.library import run_sandboxed
from stella.sandbox.sandbox import Sandbox
from stella.sandbox.service import Service
from stella.sandbox.values import SCRIPT, Command, Outcome

__all__ = ["SCRIPT", "Command", "Outcome", "Sandbox", "Service", "is_secret", "run_sandboxed"]
