"""The sandbox for Python programs: `Sandbox`, and `run_sandboxed` for one command.

They check their arguments, and leave the rest to a `WorkspaceSandbox`. Neither reads a settings
file or a `STELLA_` variable: a workspace that holds a stranger's code must not choose its limits.
"""

import inspect
import math
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Self, TypeAlias

from stella.config.settings import SandboxSettings
from stella.core.errors import Interrupted, UsageError
from stella.core.signals import interrupted_only_in_poll, uninterrupted
from stella.core.text import one_line
from stella.policy import absent_path_notices
from stella.sandbox.command import Command, Outcome, StreamName
from stella.sandbox.pool import SandboxCache
from stella.sandbox.sandbox import WorkspaceSandbox
from stella.sandbox.threaded import Launch, await_in_thread, stream_from_thread

_Path: TypeAlias = str | os.PathLike[str]
_OnOutput: TypeAlias = Callable[[StreamName, bytes], object]

# More than a tool keeps, since a program reads this output, not a model.
_OUTPUT_BYTES = 1 << 20
_DEFAULTS = SandboxSettings()

_cache = SandboxCache(WorkspaceSandbox.standalone, WorkspaceSandbox.close)


class Sandbox:
    """Runs confined commands in one workspace, for any number of threads and tasks at once.

    The options are the keys of the `[sandbox]` settings, such as `memory_mb=512`, and their paths
    are relative to the workspace. Raises `SandboxError` if this machine cannot confine a command as
    they ask.
    """

    def __init__(self, workspace: _Path, **options: object) -> None:
        self._workspace = Path(os.path.realpath(_path(workspace, "workspace")))
        if not os.path.isdir(self._workspace):
            raise UsageError(f"the workspace {self._workspace} is not a folder; create it first")
        self._settings = _settings(self._workspace, options)
        self._sandbox = WorkspaceSandbox.standalone(self._workspace, self._settings)
        self._sandbox.check()
        self._changed = threading.Condition()
        self._is_closed = False
        # The event that cancels each running command, and the process and thread that run it.
        self._running: dict[threading.Event, tuple[int, int]] = {}

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        argv: Sequence[_Path],
        *,
        input: bytes | str | None = None,
        env: Mapping[str, _Path] | None = None,
        cwd: _Path | None = None,
        timeout: float | None = None,
        on_output: _OnOutput | None = None,
    ) -> Outcome:
        """Run a command to its end. One that fails or times out gives an `Outcome` too.

        `env` is added to the environment, and `cwd` is relative to the workspace. This thread calls
        `on_output(stream, data)` as output arrives.
        """
        command = _command(argv, input, env, self._folder(cwd), timeout)
        return _run(self._launch, command, on_output)

    async def arun(
        self,
        argv: Sequence[_Path],
        *,
        input: bytes | str | None = None,
        env: Mapping[str, _Path] | None = None,
        cwd: _Path | None = None,
        timeout: float | None = None,
        on_output: Callable[[StreamName, bytes], Awaitable[object] | object] | None = None,
    ) -> Outcome:
        """`run` for asyncio. A cancellation is raised once the command's whole tree is gone.

        The awaiting task calls `on_output`, which may be async.
        """
        command = _command(argv, input, env, self._folder(cwd), timeout)
        _check_callback(on_output)
        return await await_in_thread(self._launch, command, on_output)

    def close(self) -> None:
        """Kill the commands that still run, whose calls then raise `UsageError`, and clean up."""
        pid, thread = os.getpid(), threading.get_ident()

        def others_have_ended() -> bool:
            # A signal handler may be on top of this thread's own call, and a fork has no others.
            return not any(p == pid and t != thread for p, t in self._running.values())

        with uninterrupted():
            with self._changed:
                self._is_closed = True
                for cancel in self._running:
                    cancel.set()
                self._changed.wait_for(others_have_ended)
            self._sandbox.close()

    def _folder(self, cwd: object) -> Path:
        return self._workspace if cwd is None else self._workspace / _path(cwd, "cwd")

    def _check_open(self) -> None:
        if self._is_closed:
            raise UsageError("this sandbox is closed; make a new Sandbox to run more commands")

    def _launch(self, command: Command, cancel: threading.Event | None) -> Outcome:
        cancel = cancel or threading.Event()
        with interrupted_only_in_poll():
            with self._changed:
                self._check_open()
                self._running[cancel] = os.getpid(), threading.get_ident()
            try:
                return _run_confined(self._sandbox, self._settings, command, cancel)
            except Interrupted:
                if not self._is_closed:
                    raise
                self._sandbox.close()
                raise UsageError(
                    "the sandbox was closed, which killed this command; "
                    "wait for its commands before you close it"
                ) from None
            finally:
                with self._changed:
                    del self._running[cancel]
                    self._changed.notify_all()


def run_sandboxed(
    argv: Sequence[_Path],
    *,
    input: bytes | str | None = None,
    env: Mapping[str, _Path] | None = None,
    cwd: _Path = ".",
    timeout: float | None = None,
    on_output: _OnOutput | None = None,
    **options: object,
) -> Outcome:
    """`Sandbox(cwd, **options).run(argv, …)`, with nothing to close.

    By default the network is denied, and writes are limited to `cwd`. Raises `SandboxError`, and
    runs nothing, where the network cannot be denied.
    """
    folder = Path(os.path.abspath(_path("." if cwd is None else cwd, "cwd")))
    command = _command(argv, input, env, folder, timeout)
    return _run(partial(_launch_cached, _settings(folder, options)), command, on_output)


def _launch_cached(
    settings: SandboxSettings, command: Command, cancel: threading.Event | None
) -> Outcome:
    with interrupted_only_in_poll():
        return _run_in_cached_sandbox(settings, command, cancel)


def _run_in_cached_sandbox(
    settings: SandboxSettings, command: Command, cancel: threading.Event | None
) -> Outcome:
    """A lone call's sandbox is freed as this returns. Its finalizer would swallow a Ctrl-C."""
    try:
        if sandbox := _cache.acquire(command.cwd, settings):
            return _run_confined(sandbox, settings, command, cancel)
        with closing(WorkspaceSandbox.standalone(command.cwd, settings)) as sandbox:
            return _run_confined(sandbox, settings, command, cancel, is_last=True)
    finally:
        _cache.release()


def _run_confined(
    sandbox: WorkspaceSandbox,
    settings: SandboxSettings,
    command: Command,
    cancel: threading.Event | None,
    *,
    is_last: bool = False,
) -> Outcome:
    """A program gets no events, so what would be a notice is a hint."""
    notices = absent_path_notices(settings, "deny_read") if settings.deny_read else ()
    outcome = sandbox.run(command, confined=True, cancel=cancel, is_last=is_last)
    return replace(outcome, hints=(*outcome.hints, *notices)) if notices else outcome


def _run(launch: Launch, command: Command, on_output: _OnOutput | None) -> Outcome:
    if on_output is None:
        return launch(command, None)
    _check_callback(on_output)
    if inspect.iscoroutinefunction(on_output):
        raise UsageError("on_output is async, and nothing here would await it; use Sandbox.arun")
    return stream_from_thread(launch, command, on_output)


def _settings(workspace: Path, options: Mapping[str, object]) -> SandboxSettings:
    if not options:
        return _DEFAULTS
    # It brings in the TOML reader and the trust file, which a call with no options is spared.
    from stella.config.loading import sandbox_settings

    return sandbox_settings(workspace, options)


def _command(argv: object, stdin: object, env: object, cwd: Path, timeout: object) -> Command:
    if isinstance(argv, str | bytes) or not isinstance(argv, Iterable):
        raise UsageError('argv is a list of words, such as ["sh", "-c", "make test"]')
    words = tuple([_text(word, "each word of argv") for word in argv])
    return Command(
        words, cwd, _seconds(timeout), _input(stdin), _variables(env), output_limit=_OUTPUT_BYTES
    )


def _seconds(timeout: object) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, Real) or math.isnan(timeout):
        raise _bad_argument("timeout", "a number of seconds, or None for no limit", timeout)
    return float(timeout)


def _input(data: object) -> bytes:
    if data is None:
        return b""
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise _bad_argument("input", "bytes or a string", data)
    try:
        return data.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise UsageError(f"input cannot be UTF-8: {error.reason}; pass bytes instead") from None


def _variables(env: object) -> dict[str, str]:
    if env is None:
        return {}
    # Neither error shows a value, which may be a secret.
    if not isinstance(env, Mapping):
        raise UsageError('env must be a mapping, such as {"LANG": "C"}')
    variables = {}
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name:
            raise UsageError("each name in env must be a string that is not empty and has no =")
        try:
            variables[_text(name, "")] = _text(value, "")
        except UsageError:
            raise UsageError(f"env[{name!r}] must be a string or a path") from None
    return variables


def _check_callback(on_output: object) -> None:
    if not (on_output is None or callable(on_output)):
        raise _bad_argument("on_output", "a function of (stream, data)", on_output)


def _path(value: object, name: str) -> str:
    if "\0" in (path := _text(value, name)):
        raise _bad_argument(name, "a path with no NUL", value)
    return path


def _text(value: object, name: str) -> str:
    """A string, bytes or a path, as a string that the system can encode."""
    if isinstance(value, str) and value.isascii():
        return value
    try:
        return os.fsdecode(os.fsencode(value))  # type: ignore[arg-type]
    except (TypeError, UnicodeEncodeError):
        raise _bad_argument(name, "a string or a path", value) from None


def _bad_argument(name: str, expected: str, value: object) -> UsageError:
    return UsageError(f"{name} must be {expected}, not {one_line(repr(value), 80)}")
