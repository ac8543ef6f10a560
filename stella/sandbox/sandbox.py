"""Run commands for one workspace under one policy."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from stella.core.errors import SandboxError
from stella.core.settings import SandboxSettings
from stella.sandbox._launch import lib
from stella.sandbox.values import Command, Outcome


def _deny_network() -> None:
    if lib.deny_network() != 0:
        raise OSError


class Sandbox:
    def __init__(self, workspace: Path, settings: SandboxSettings) -> None:
        self._settings = settings

    def enforced(self) -> tuple[str, tuple[str, ...]]:
        return "seccomp", ("network",)

    def has_overlay(self) -> bool:
        """Whether a command can ask for `view="overlay"`."""
        return False

    def run(
        self, command: Command, *, confined: bool, cancel: threading.Event | None = None
    ) -> Outcome:
        denied = confined and not command.allow_network
        pipe = None if command.passthrough else subprocess.PIPE
        started = time.monotonic()
        try:
            child = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env={**os.environ, **command.env},
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.STDOUT if command.merge_output else pipe,
                start_new_session=True,
                preexec_fn=_deny_network if denied else None,
            )
        except subprocess.SubprocessError:
            raise SandboxError("the seccomp filter could not be installed") from None
        except OSError as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            return Outcome(code, b"", f"{error}\n".encode(), False, 0.0, "none", ())
        timed_out = False
        try:
            out, err = child.communicate(command.stdin or None, command.timeout)
        except subprocess.TimeoutExpired:
            timed_out = True
            os.killpg(child.pid, signal.SIGKILL)
            out, err = child.communicate()
        code = child.returncode if child.returncode >= 0 else 128 - child.returncode
        backend, held = self.enforced() if denied else ("none", ())
        duration = time.monotonic() - started
        return Outcome(code, out or b"", err or b"", timed_out, duration, backend, held)

    def close(self) -> None:
        """End whatever unconfined calls left running."""


def run_sandboxed(
    argv: Sequence[str], *, cwd: str | os.PathLike[str] = ".", timeout: float | None = None
) -> Outcome:
    folder = Path(cwd).resolve()
    command = Command(tuple(argv), folder, timeout)
    return Sandbox(folder, SandboxSettings()).run(command, confined=True)
