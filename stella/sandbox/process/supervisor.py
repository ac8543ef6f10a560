"""Run a process to its end: its timeout, its resource limits and the signals meant for it."""

import errno
import os
import select
import signal
import threading
import time
from typing import TYPE_CHECKING

from stella.config.settings import SandboxSettings
from stella.core.errors import Interrupted, SandboxError
from stella.core.log import suppress
from stella.core.signals import (
    handle_deferred,
    interruptible_poll,
    replace_handlers,
    restore_handlers,
)
from stella.sandbox.command import SCRIPT, Command
from stella.sandbox.process import ExitStatus, Process
from stella.sandbox.process.streams import Streams

if TYPE_CHECKING:
    import psutil

_NEVER = float("inf")
# A `threading.Event` has no descriptor to poll.
_CANCEL_CHECK_S = 0.05
# Nor has a sink that is full.
_SINK_CHECK_S = 0.002
# One sample of the tree costs more than a short command, and most are over before the first.
_MIN_SAMPLE_INTERVAL_S, _MAX_SAMPLE_INTERVAL_S = 0.05, 0.5
# However many processes the machine has, sampling takes about this share of one core at most.
_SAMPLING_CPU_SHARE = 0.1
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_TERMINATING_SIGNALS = (*_KEYBOARD_SIGNALS, signal.SIGTERM, signal.SIGHUP)
_FORWARDED_SIGNALS = (*_TERMINATING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
# How long a command has to clean up after a terminating signal.
_GRACE_S = 2.0
# How long to wait for the output of processes that a command left running, as `> >(tee log)` does.
_LINGER_S = 0.25


class Supervisor:
    """The event loop for one command, confined or not."""

    def __init__(
        self,
        process: Process,
        streams: Streams,
        command: Command,
        settings: SandboxSettings,
        *,
        keeps_background: bool,
    ) -> None:
        self.streams = streams
        streams.stdout.sink = streams.stderr.sink = command.sink
        self.duration = 0.0
        self.timed_out = self.killed_background = False
        # A message, if the tree was killed for its memory or its number of processes.
        self.exceeded_limit: str | None = None
        self.peak_memory: int | None = None
        self._process = process
        self._command = command
        self._settings = settings
        self._keeps_background = keeps_background
        self._is_over = False
        self._started = time.monotonic()
        self._deadline = _NEVER if command.timeout is None else self._started + command.timeout
        self._next_sample = self._started + _MIN_SAMPLE_INTERVAL_S
        self._forwarder: _SignalForwarder | None = None

    def start(self, wrapper_argv: list[str], env: bytes) -> None:
        command, process, fds = self._command, self._process, self.streams.child_fds
        argv, cwd = [*command.argv], str(command.cwd)
        if command.script is not None:
            argv[argv.index(SCRIPT)] = process.script_path(fds[-1])
        if not cwd.startswith("/"):
            cwd = os.path.abspath(cwd)
        if not argv:
            raise SandboxError("the command is empty; name a program to run")
        if "\0" in "".join((cwd, *argv)):
            raise SandboxError("an argument holds a NUL, which no program can take")
        # Each wrapper would report a failed exec with an exit code of its own.
        if wrapper_argv and (number := _predict_exec_errno(argv[0], cwd, env)):
            process.kill()
            process.exit_status = ExitStatus.of_failed_exec(number)
            return
        if command.passthrough:
            self._forwarder = _SignalForwarder(process)
        else:
            self.streams.open_input(command)
        handle_deferred()
        process.start(wrapper_argv + argv, cwd, env, fds)
        self.streams.close_child_ends()

    def wait(self, cancel: threading.Event | None) -> ExitStatus:
        """A cancelled command raises `Interrupted`, as Ctrl-C does. `close` then kills its tree."""
        process, streams = self._process, self.streams
        streams.poller.register(process.fd, select.POLLIN)
        while self._is_running():
            pause = self._enforce_limits()
            if self._is_running():
                self._poll(pause, cancel)
        assert process.exit_status
        if process.exit_status.has_background:
            self._linger(cancel)
            if not self._keeps_background:
                self.killed_background = process.exit_status.has_background
                process.kill()
        self._is_over = True
        self.duration = time.monotonic() - self._started
        streams.poller.unregister(process.fd)
        streams.drain(has_background=process.exit_status.has_background)
        return process.exit_status

    def close(self) -> None:
        try:
            if not self._is_over:
                self._process.kill()
        finally:
            self.streams.close()
            if self._forwarder:
                self._forwarder.close()

    def _is_running(self) -> bool:
        if self._process.exit_status is None:
            return True
        return self._command.awaits_tree and self._process.has_background()

    def _poll(self, seconds: float, cancel: threading.Event | None) -> None:
        """Wait that long at most for a report or a stream, and handle those that are ready."""
        if cancel is not None:
            if cancel.is_set():
                raise Interrupted
            seconds = min(seconds, _CANCEL_CHECK_S)
        poller = self.streams.poller
        if (sink := self._command.sink) and sink.is_full():
            poller, seconds = select.poll(), min(seconds, _SINK_CHECK_S)
            poller.register(self._process.fd, select.POLLIN)
        for fd, _ in interruptible_poll(poller, max(seconds, 0) * 1000):
            if fd == self._process.fd:
                self._process.read_report()
            else:
                self.streams.transfer(fd)

    def _linger(self, cancel: threading.Event | None) -> None:
        """Wait briefly for the background processes to exit, or to close the command's output."""
        deadline = min(time.monotonic() + _LINGER_S, self._deadline)
        while (
            (status := self._process.exit_status)
            and status.has_background
            # With Stella's own stdio, there is no pipe to show that.
            and (self._command.passthrough or self.streams.has_open_output())
            and (left := deadline - time.monotonic()) > 0
        ):
            self._poll(left, cancel)

    def _enforce_limits(self) -> float:
        """Kill the tree if it is past a limit. Returns the seconds until the next check."""
        now, process, forwarder = time.monotonic(), self._process, self._forwarder
        if now >= self._deadline:
            self.timed_out = True
            process.kill()
        elif forwarder and forwarder.terminated_by and now >= forwarder.deadline:
            process.kill()
            if status := process.exit_status:
                process.exit_status = status._replace(wait_status=forwarder.terminated_by)
        elif now >= self._next_sample:
            self._sample()
            now = time.monotonic()
        return min(self._deadline, self._next_sample) - now

    def _sample(self) -> None:
        began = time.thread_time()
        if tree := self._process.tree():
            self.exceeded_limit = self._check_tree(tree)
        pause, now = (time.thread_time() - began) / _SAMPLING_CPU_SHARE, time.monotonic()
        if self._settings.memory_mb is None:
            # With no memory limit to enforce promptly, sample a long build less and less often.
            pause = max(pause, (now - self._started) * _SAMPLING_CPU_SHARE)
        self._next_sample = now + min(max(pause, _MIN_SAMPLE_INTERVAL_S), _MAX_SAMPLE_INTERVAL_S)
        if self.exceeded_limit:
            self._process.kill()

    def _check_tree(self, tree: "list[psutil.Process]") -> str | None:
        """Update the peak memory, and say which limit the tree exceeds, if any."""
        most, megabytes = self._settings.max_processes, self._settings.memory_mb
        if len(tree) > most:
            return f"the command was ended for having more than {most} processes (max_processes)"
        used = sum(map(_memory, tree))
        if megabytes and used > megabytes << 20:
            # Forked workers share most of their pages. PSS counts each once, but is slower.
            used = sum(_memory(each, proportional=True) for each in tree)
        self.peak_memory = max(self.peak_memory or 0, used)
        if megabytes and used > megabytes << 20:
            return f"the command was ended for using more than {megabytes} MB (memory_mb)"
        return None


class _SignalForwarder:
    """Forwards Stella's signals to a command that has its stdio, and takes the terminal back."""

    def __init__(self, process: Process) -> None:
        # The first terminating signal, and the end of the grace period that it began.
        self.terminated_by: int | None = None
        self.deadline = _NEVER
        self._process = process
        self._terminal = controlling_terminal()
        self._had_foreground = self._foreground_group() == os.getpgrp()
        self._replaced = replace_handlers(_FORWARDED_SIGNALS, self._forward)

    def close(self) -> None:
        restore_handlers(self._replaced)
        if self._terminal is not None and self._had_foreground and self._is_foreground_dead():
            # A shell in a PID namespace cannot name the group that it took the terminal from.
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, os.getpgrp())
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def _forward(self, number: int, _frame: object) -> None:
        # The terminal signalled the command too, and an editor or a REPL carries on after Ctrl-C.
        if number in _KEYBOARD_SIGNALS and self._foreground_group() == os.getpgrp():
            return
        self._process.send_signal(number)
        if number in _TERMINATING_SIGNALS and self.terminated_by is None:
            self.terminated_by, self.deadline = number, time.monotonic() + _GRACE_S

    def _foreground_group(self) -> int | None:
        with suppress(OSError):
            return None if self._terminal is None else os.tcgetpgrp(self._terminal)
        return None

    def _is_foreground_dead(self) -> bool:
        """Whether the terminal belongs to a group that is gone, and not to the user's shell."""
        try:
            os.killpg(self._foreground_group() or 0, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


def controlling_terminal() -> int | None:
    """The standard stream that is this process's controlling terminal, if one is."""
    for fd in filter(os.isatty, range(3)):
        with suppress(OSError):
            os.tcgetpgrp(fd)
            return fd
    return None


def _predict_exec_errno(name: str, cwd: str, env: bytes) -> int | None:
    entries = os.fsdecode(env).split("\0")
    search = next((entry[5:] for entry in entries if entry.startswith("PATH=")), os.defpath)
    folders = [""] if "/" in name else search.split(":")
    found = [path for each in folders if os.path.exists(path := os.path.join(cwd, each, name))]
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in found):
        return None
    return errno.EACCES if found else errno.ENOENT


def _memory(process: "psutil.Process", *, proportional: bool = False) -> int:
    """The RSS, or with `proportional` the PSS where the system has one."""
    import psutil

    with suppress(psutil.Error):
        info = process.memory_full_info() if proportional else process.memory_info()
        return int(getattr(info, "pss", info.rss))
    return _memory(process) if proportional else 0
