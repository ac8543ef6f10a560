"""The command that is timed, and the temporary project that it runs in."""

import os
import shlex
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.sandbox import Command, Sandbox

# For a launch that is only tried out. A timed one has none, or `subprocess` would poll for its end.
TRIAL_TIMEOUT_S = 5
_SLOWEST_S = 0.5
_SCRIPT = "#!/bin/sh\necho hello\n"


class Job(NamedTuple):
    argv: tuple[str, ...]
    # The same work as a foundry tool, which is always a script and must print something.
    script: bytes
    folder: Path


def make_job(words: Sequence[str], top: Path) -> Job:
    """With no `words`, a two-line script."""
    folder = make_project(top / "project")
    if not words:
        (folder / "hello.sh").write_text(_SCRIPT)
        return Job(("/bin/sh", str(folder / "hello.sh")), _SCRIPT.encode(), folder)
    argv = (os.path.abspath(words[0]) if "/" in words[0] else words[0], *words[1:])
    return Job(argv, os.fsencode(f"{_SCRIPT}exec {shlex.join(argv)}\n"), folder)


def make_project(folder: Path) -> Path:
    """It has a checkout's control files, since protecting and checking them is part of the cost."""
    for name in (".git/hooks", ".stella/tools"):
        (folder / name).mkdir(parents=True)
    for name in (".git/config", ".git/index", "stella.toml"):
        (folder / name).touch()
    return folder


def try_out(job: Job) -> float:
    """How many seconds it takes. Raises if it cannot be timed."""
    shown = one_line(shlex.join(job.argv), 80)
    with closing(Sandbox.standalone(job.folder)) as sandbox:
        # The first run may have to wait for the disk.
        for _ in range(2):
            outcome = sandbox.run(Command(job.argv, job.folder, TRIAL_TIMEOUT_S), confined=False)
            if outcome.timed_out:
                break
            if outcome.exit_code:
                raise StellaError(
                    f"`{shown}` {failure(outcome.exit_code, outcome.stderr)}; give a command that "
                    "succeeds again and again in an empty folder, with absolute paths for its files"
                )
    if outcome.duration > _SLOWEST_S:
        raise StellaError(
            f"`{shown}` takes over {_SLOWEST_S} s, which would drown the few milliseconds that a "
            "launch costs; give a quicker command"
        )
    return outcome.duration


def failure(exit_code: int, stderr: bytes) -> str:
    said = one_line(stderr.decode(errors="replace").strip().rpartition("\n")[2], 200)
    return f"exited with {exit_code}" + (f" ({said})" if said else "")
