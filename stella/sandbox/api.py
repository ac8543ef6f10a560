"""The sandbox for Python programs."""

import math
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from stella.core.errors import UsageError
from stella.core.signals import interrupted_only_in_poll
from stella.sandbox.command import Command, Outcome
from stella.sandbox.pool import SandboxCache
from stella.sandbox.sandbox import WorkspaceSandbox

# More than a tool keeps, since a program reads the output of `run_sandboxed`, not a model.
_API_OUTPUT_BYTES = 1 << 20


_cache = SandboxCache(WorkspaceSandbox.standalone, WorkspaceSandbox.close)


def run_sandboxed(
    argv: Sequence[str], *, cwd: str | os.PathLike[str] = ".", timeout: float | None = None
) -> Outcome:
    """Run a command in `cwd` with the network denied, and with writes limited to that folder.

    Raises `SandboxError`, and runs nothing, where the network cannot be denied.
    """
    if isinstance(argv, str | bytes):
        raise UsageError('argv is a list of words, such as ["sh", "-c", "make test"]')
    if timeout is not None and math.isnan(timeout):
        raise UsageError("timeout is a number of seconds, or None for no limit")
    folder = Path(os.path.abspath(cwd))
    arguments = tuple(map(os.fsdecode, argv))
    command = Command(arguments, folder, timeout, output_limit=_API_OUTPUT_BYTES)
    with interrupted_only_in_poll():
        return _run_in_cached_sandbox(command)


def _run_in_cached_sandbox(command: Command) -> Outcome:
    """A lone call's sandbox is freed as this returns. Its finalizer would swallow a Ctrl-C."""
    try:
        if sandbox := _cache.acquire(command.cwd):
            return sandbox.run(command, confined=True)
        with closing(WorkspaceSandbox.standalone(command.cwd)) as sandbox:
            return sandbox.run(command, confined=True, is_last=True)
    finally:
        _cache.release()
