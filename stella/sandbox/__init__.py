"""Policy in, outcome out: launch a command, confine it and supervise it."""

from stella.sandbox.library import run_sandboxed
from stella.sandbox.running import Running
from stella.sandbox.sandbox import Sandbox
from stella.sandbox.service import Service
from stella.sandbox.values import SCRIPT, Command, Outcome

__all__ = ["SCRIPT", "Command", "Outcome", "Running", "Sandbox", "Service", "run_sandboxed"]
