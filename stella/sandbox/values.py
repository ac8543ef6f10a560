"""What goes into the sandbox, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.report import Denial, Violation
from stella.policy import NetworkPolicy

# Stands in `Command.argv` for the path of `Command.script`. No real argument can hold a NUL.
SCRIPT = "\0script"


@dataclass(frozen=True)
class Command:
    """One program to run. `timeout` is in seconds."""

    argv: tuple[str, ...]
    cwd: Path
    timeout: float | None = None
    stdin: bytes = b""
    # Added to the inherited environment, which has lost its secrets by then.
    env: Mapping[str, str] = field(default_factory=dict)
    # Inherit Stella's own stdio, terminal and whole environment.
    passthrough: bool = False
    merge_output: bool = False
    network: NetworkPolicy = NetworkPolicy.DENY
    # Bytes kept of each stream: its head and its tail.
    output_limit: int = MAX_OUTPUT_BYTES
    # Bytes that the command reads from a file that nobody can swap or change, so the bytes that
    # run are the bytes that were digested. Its path replaces the `SCRIPT` in `argv`, as in
    # `("sh", SCRIPT)`. Name the interpreter: the file is for reading, not for executing.
    script: bytes | None = None
    # How a confined command sees the workspace. With "overlay" it may write, and its changes are
    # thrown away; ask `Sandbox.has_overlay` first. With "read-only" it may not write. In both, the
    # `writable` folders and a git folder elsewhere are read-only. A view that the backend cannot
    # give is a `SandboxError`.
    view: Literal["workspace", "overlay", "read-only"] = "workspace"


@dataclass(frozen=True)
class Outcome:
    """How a command ended, and what held while it ran. Times are in seconds, sizes in bytes."""

    # As a shell reports it: 128+N after signal N, 126 if it cannot run, 127 if it is not found.
    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    duration: float
    backend: str
    guarantees: tuple[str, ...]
    denials: tuple[Denial, ...] = ()
    violations: tuple[Violation, ...] = ()
    signal: int | None = None
    # Everything written to both streams, kept or not.
    output_bytes: int = 0
    cpu_time: float = 0.0
    # None when the command ended too soon to be measured.
    peak_memory: int | None = None
    # One-line explanations for a person or the model, such as a limit that was hit.
    hints: tuple[str, ...] = ()
