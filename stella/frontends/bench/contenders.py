"""Each way to launch the job. All of them capture its output, and all but the first deny it the
network."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from typing import TypeAlias

from stella.config.settings import SandboxSettings, Settings
from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.foundry import lifecycle
from stella.foundry.context import FoundryContext
from stella.frontends.bench.job import TRIAL_TIMEOUT_S, Job, failure, make_project
from stella.sandbox import Command, Outcome, Sandbox, run_sandboxed
from stella.sandbox.policy import BEST_FIRST
from stella.sandbox.probe import probe
from stella.session import Session

# Takes a timeout, and raises a `StellaError` unless the job succeeded.
Launch: TypeAlias = Callable[[float | None], None]

BARE = "bare spawn"
_TOOL = "benched"
_MANIFEST = f"""\
name = "{_TOOL}"
description = "What stella bench times"
timeout_ms = {TRIAL_TIMEOUT_S * 1000}

[input_schema]
type = "object"
required = ["word"]
properties.word = {{ type = "string", examples = ["first"] }}

[foundry]
"""


def contenders(job: Job, stack: ExitStack) -> Iterator[tuple[str, Callable[[], Launch]]]:
    """Each name, with what sets it up or raises a `StellaError` that says why it cannot."""
    yield BARE, lambda: partial(_spawn, job.argv, job)
    for backend in BEST_FIRST:
        yield f"{backend} backend", partial(_backend, backend, job, stack)
    working = [probe(name) for name in BEST_FIRST if not probe(name).why_not]
    for each in [each for each in working if each.confinement] or working:
        yield f"foundry call, {each.name}", partial(_foundry_call, each.name, job, stack)
    yield "run_sandboxed", lambda: partial(_run_sandboxed, job)
    yield "first launch, unprepared", lambda: partial(_first_launch, job)
    yield "unshare -rn", partial(_wrapper, job, "unshare", "-rn")
    folder = str(job.folder)
    options = ["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    options += ["--proc", "/proc", "--bind", folder, folder]
    yield "bubblewrap", partial(_wrapper, job, "bwrap", *options)
    yield "sandlock", partial(_sandlock, job)


def _spawn(argv: tuple[str, ...], job: Job, timeout: float | None) -> None:
    try:
        done = subprocess.run(
            argv, cwd=job.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StellaError(error.strerror if isinstance(error, OSError) else "timed out") from None
    if done.returncode:
        raise StellaError(failure(done.returncode, done.stderr))


def _wrapper(job: Job, name: str, *options: str) -> Launch:
    program = shutil.which(name)
    if program is None:
        raise StellaError(f"not installed: there is no {name} on PATH")
    return partial(_spawn, (program, *options, "--", *job.argv), job)


def _backend(name: str, job: Job, stack: ExitStack) -> Launch:
    if gap := probe(name).why_not:
        raise StellaError(str(gap))
    sandbox = stack.enter_context(
        closing(Sandbox.standalone(job.folder, SandboxSettings(backend=name)))
    )
    return lambda timeout: _check(
        sandbox.run(Command(job.argv, job.folder, timeout), confined=True)
    )


def _run_sandboxed(job: Job, timeout: float | None) -> None:
    _check(run_sandboxed(job.argv, cwd=job.folder, timeout=timeout))


def _first_launch(job: Job, timeout: float | None) -> None:
    """From reading the project's layout to clearing up, with only the probe done before."""
    with closing(Sandbox.standalone(job.folder)) as sandbox:
        _check(sandbox.run(Command(job.argv, job.folder, timeout), confined=True, is_last=True))


def _check(outcome: Outcome) -> None:
    if outcome.exit_code:
        why = "timed out" if outcome.timed_out else failure(outcome.exit_code, outcome.stderr)
        raise StellaError(why)


def _foundry_call(backend: str, job: Job, stack: ExitStack) -> Launch:
    """A tool adopted as a person would, in a session with the default settings."""
    root = make_project(job.folder.with_name(backend))
    with closing(
        FoundryContext(root, Settings(sandbox=SandboxSettings(backend=backend)))
    ) as workshop:
        workshop.staging_folder.mkdir()
        (workshop.staging_folder / f"{_TOOL}.toml").write_text(_MANIFEST)
        (workshop.staging_folder / f"{_TOOL}.sh").write_bytes(job.script)
        adoption = lifecycle.adopt(workshop, _TOOL)
        if adoption.state is None:
            raise StellaError(f"its witness failed: {one_line(str(adoption.witness.reason), 200)}")
        lifecycle.enable(workshop, adoption.state, by_person=True)
    session = stack.enter_context(Session(root, sandbox_backend=backend))

    def call(_timeout: float | None) -> None:
        result = session.call(_TOOL, {"word": "again"})
        if not result.ok:
            raise StellaError(one_line(result.output.rpartition("\n")[2], 200))

    return call


def _sandlock(job: Job) -> Launch:
    """Through its Python package, in this process. It denies the network unless told otherwise."""
    try:
        sandlock = import_module("sandlock")
    except ImportError:
        raise StellaError("not installed: pip install sandlock") from None
    except OSError as error:
        raise StellaError(one_line(str(error), 200)) from None
    folder = str(job.folder)
    sandbox = sandlock.Sandbox(fs_readable=["/"], fs_writable=[folder, "/dev/null"], cwd=folder)

    def run(timeout: float | None) -> None:
        try:
            result = sandbox.run(list(job.argv), timeout=timeout)
        except (sandlock.SandlockError, RuntimeError, OSError, ValueError) as error:
            raise StellaError(one_line(str(error), 200)) from None
        if not result.success:
            raise StellaError(result.error or failure(result.exit_code, result.stderr))

    return run
