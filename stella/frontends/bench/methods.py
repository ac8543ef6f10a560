"""The workload that is timed, and each way to launch it.

Every method captures the output, and all but the bare spawn deny the network.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

from stella.config.settings import SandboxSettings, Settings
from stella.core.errors import StellaError
from stella.core.text import one_line
from stella.foundry import lifecycle
from stella.foundry.context import FoundryContext
from stella.frontends import daemon
from stella.sandbox import Command, Outcome, WorkspaceSandbox
from stella.sandbox.api import run_sandboxed
from stella.sandbox.diagnostics import BEST_FIRST, can_prewarm, probe
from stella.session import Session

# For a trial launch. A timed one has no timeout, which would make `subprocess` poll for its exit.
TRIAL_TIMEOUT_S = 5
_SLOWEST_S = 0.5
_SCRIPT = "#!/bin/sh\necho hello\n"

# Takes a timeout, and raises a `StellaError` unless the workload succeeded.
Launch: TypeAlias = Callable[[float | None], None]

BARE, COLD = "bare spawn", "stella exec, cold"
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
# With these, a call does all that one of a tool that the foundry built does.
gap_id = "{_TOOL}"
signature = "echo <word>"
"""


class Workload:
    """The command that is timed, or a two-line script, and the temporary project it runs in."""

    def __init__(self, words: Sequence[str], top: Path) -> None:
        self.folder = _make_project(top / "project")
        # The same work as a foundry tool, which is always a script and must print something.
        self.script = _SCRIPT
        if words:
            self.argv = (os.path.abspath(words[0]) if "/" in words[0] else words[0], *words[1:])
            self.script += f"exec {shlex.join(self.argv)}\n"
        else:
            self.argv = ("/bin/sh", str(self.folder / "hello.sh"))
            Path(self.argv[1]).write_text(_SCRIPT)

    def command(self, timeout: float | None) -> Command:
        return Command(self.argv, self.folder, timeout)

    def trial_run(self) -> float:
        """Run it unconfined, and return its seconds. Raises if it cannot be timed."""
        shown = one_line(shlex.join(self.argv), 80)
        with closing(WorkspaceSandbox.standalone(self.folder)) as sandbox:
            # The first run may have to wait for the disk.
            for _ in range(2):
                outcome = sandbox.run(self.command(TRIAL_TIMEOUT_S), confined=False)
                if outcome.timed_out:
                    break
                if outcome.exit_code:
                    raise StellaError(
                        f"`{shown}` {_failure(outcome.exit_code, outcome.stderr)}; give a command "
                        "that succeeds again and again in an empty folder, with absolute paths for "
                        "its files"
                    )
        if outcome.duration > _SLOWEST_S:
            raise StellaError(
                f"`{shown}` takes over {_SLOWEST_S} s, which would hide the few milliseconds "
                "that a launch costs; give a quicker command"
            )
        return outcome.duration


def _make_project(folder: Path) -> Path:
    """Create a checkout's control files, since protecting and checking them is part of the cost."""
    for name in (".git/hooks", ".stella/tools"):
        (folder / name).mkdir(parents=True)
    for name in (".git/config", ".git/index", "stella.toml"):
        (folder / name).touch()
    return folder


def _failure(exit_code: int, stderr: bytes) -> str:
    text = one_line(stderr.decode(errors="replace").strip().rpartition("\n")[2], 200)
    return f"exited with {exit_code}" + (f" ({text})" if text else "")


def methods(workload: Workload, stack: ExitStack) -> Iterator[tuple[str, Callable[[], Launch]]]:
    """Each method's name and set-up function, which raises a `StellaError` if it cannot work."""
    yield BARE, lambda: partial(_spawn, workload.argv, workload.folder)
    for backend in BEST_FIRST:
        yield f"{backend} backend", partial(_backend, backend, workload, stack)
    available = [name for name in BEST_FIRST if probe(name).available]
    for backend in [*filter(can_prewarm, available)] or available:
        yield f"foundry call, {backend}", partial(_foundry_call, backend, workload, stack)
    yield "run_sandboxed", lambda: partial(_run_sandboxed, workload)
    yield "first launch, unprepared", lambda: partial(_first_launch, workload)
    yield COLD, lambda: _whole_command(workload, _make_project(workload.folder.with_name("cold")))
    yield "stella exec, daemon", partial(_through_daemon, workload, stack)
    yield "unshare -rn", partial(_wrapper, workload, "unshare", "-rn")
    folder = str(workload.folder)
    options = ["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]
    options += ["--proc", "/proc", "--bind", folder, folder]
    yield "bubblewrap", partial(_wrapper, workload, "bwrap", *options)
    yield "sandlock", partial(_sandlock, workload)


def _spawn(argv: tuple[str, ...], cwd: Path, timeout: float | None) -> None:
    try:
        done = subprocess.run(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StellaError(error.strerror if isinstance(error, OSError) else "timed out") from None
    if done.returncode:
        raise StellaError(_failure(done.returncode, done.stderr))


def _wrapper(workload: Workload, name: str, *options: str) -> Launch:
    program = shutil.which(name)
    if program is None:
        raise StellaError(f"not installed: there is no {name} on PATH")
    return partial(_spawn, (program, *options, "--", *workload.argv), workload.folder)


def _stella(root: Path, *arguments: str) -> Launch:
    executable = os.path.join(os.path.dirname(daemon.own_script()), "stella")
    return partial(_spawn, (executable, "--workspace", str(root), *arguments), root)


def _whole_command(workload: Workload, root: Path) -> Launch:
    return _stella(root, "exec", "--", *workload.argv)


def _through_daemon(workload: Workload, stack: ExitStack) -> Launch:
    root = _make_project(workload.folder.with_name("warm"))
    stack.callback(daemon.stop, root)
    _stella(root, "daemon", "start")(None)
    launch = _whole_command(workload, root)
    launch(TRIAL_TIMEOUT_S)
    if not (status := daemon.status(root)).served:
        why = status.why_cold or status.last_declined or "the daemon was not asked"
        raise StellaError(f"the call took the cold path: {why}")
    return launch


def _backend(name: str, workload: Workload, stack: ExitStack) -> Launch:
    if why_not := probe(name).why_not:
        raise StellaError(why_not)
    sandbox = WorkspaceSandbox.standalone(workload.folder, SandboxSettings(backend=name))
    stack.callback(sandbox.close)
    return lambda timeout: _check(sandbox.run(workload.command(timeout), confined=True))


def _run_sandboxed(workload: Workload, timeout: float | None) -> None:
    _check(run_sandboxed(workload.argv, cwd=workload.folder, timeout=timeout))


def _first_launch(workload: Workload, timeout: float | None) -> None:
    """A launch with nothing cached, from finding the control files to teardown, but no probe."""
    with closing(WorkspaceSandbox.standalone(workload.folder)) as sandbox:
        _check(sandbox.run(workload.command(timeout), confined=True, is_last=True))


def _check(outcome: Outcome) -> None:
    if outcome.exit_code:
        why = "timed out" if outcome.timed_out else _failure(outcome.exit_code, outcome.stderr)
        raise StellaError(why)


def _foundry_call(backend: str, workload: Workload, stack: ExitStack) -> Launch:
    """Adopt a tool as a user would, and call it in a session with the default settings."""
    root = _make_project(workload.folder.with_name(backend))
    settings = Settings(sandbox=SandboxSettings(backend=backend))
    with closing(FoundryContext(root, settings)) as context:
        context.proposed_folder.mkdir()
        (context.proposed_folder / f"{_TOOL}.toml").write_text(_MANIFEST)
        (context.proposed_folder / f"{_TOOL}.sh").write_bytes(os.fsencode(workload.script))
        adoption = lifecycle.adopt(context, _TOOL)
        if adoption.state is None:
            raise StellaError(f"its witness failed: {one_line(str(adoption.witness.reason), 200)}")
        lifecycle.enable(context, adoption.state, by_person=True)
    session = stack.enter_context(Session(root, sandbox_backend=backend))

    def call(_timeout: float | None) -> None:
        result = session.call(_TOOL, {"word": "again"})
        if not result.ok:
            raise StellaError(one_line(result.output.rpartition("\n")[2], 200))

    return call


def _sandlock(workload: Workload) -> Launch:
    """Launch through sandlock's Python package, which denies the network by default."""
    try:
        sandlock = import_module("sandlock")
    except ImportError:
        raise StellaError("not installed: pip install sandlock") from None
    except OSError as error:
        raise StellaError(one_line(str(error), 200)) from None
    folder = str(workload.folder)
    sandbox = sandlock.Sandbox(fs_readable=["/"], fs_writable=[folder, "/dev/null"], cwd=folder)

    def run(timeout: float | None) -> None:
        try:
            result = sandbox.run(list(workload.argv), timeout=timeout)
        except (sandlock.SandlockError, RuntimeError, OSError, ValueError) as error:
            raise StellaError(one_line(str(error), 200)) from None
        if not result.success:
            raise StellaError(result.error or _failure(result.exit_code, result.stderr))

    return run
