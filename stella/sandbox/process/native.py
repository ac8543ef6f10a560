"""A process started by the compiled launcher, on Linux. native/launch/launch.h is its interface.

Unconfined commands use it too, because its init collects their orphans.
"""

import errno
import os
import select
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING, Any

from stella.core.errors import SandboxError
from stella.core.log import debug, suppress
from stella.core.signals import uninterrupted
from stella.fs.files import rmtree
from stella.fs.paths import lexists
from stella.sandbox._launch import ffi, lib  # noqa: TID251
from stella.sandbox.plan import LaunchPlan
from stella.sandbox.process import ExitStatus, Process

if TYPE_CHECKING:
    import psutil

# The steps of a `SetupError` that a throwaway layer can cause.
LAYER_STEP, ATTACH_STEP = "mount a throwaway layer", "attach a mount"
_SCRIPT_FD = 3
# An init that takes longer than this to kill its tree has had a SIGSTOP, or is blocked on a socket
# whose flags the command changed.
_KILL_TIMEOUT_MS = 2000
# A walk could chase a fork bomb for as long as that grows. One listing of /proc cannot.
_MAX_WALKED = 64
_TRANSIENT_ERRNOS = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)

_hiding_from: "set[NativeProcess]" = set()
_hiding_lock = threading.Lock()


class SetupError(SandboxError):
    """A step of the launcher's set-up failed, so the command did not start."""

    def __init__(self, step: str, number: int, path: str = "") -> None:
        self.step, self.errno, self.path = step, number, path
        # Running out of something says nothing about what the machine allows.
        self.is_transient = number in _TRANSIENT_ERRNOS
        self.reason = f"cannot {step}{f' ({path})' if path else ''}: {os.strerror(number)}"
        advice = "name another" if step == "enter the folder" else "see stella doctor"
        super().__init__(f"the command was not started: {self.reason}; {advice}")


class StaleError(SandboxError):
    """The sandbox is out of date or dead. Nothing ran, and a new one may work."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        super().__init__("the sandbox or its files changed during the launch; try again")


def launch_options(plan: LaunchPlan) -> Any:
    """A `struct launch_options` that confines nothing."""
    options = ffi.new("struct launch_options *")
    options.shares_stdio = plan.shares_stdio
    options.shares_terminal = plan.shares_terminal
    options.pass_fds = plan.pass_fds
    options.allow_background = True
    return options


@cache
def why_no_launcher() -> str | None:
    """None if the launcher works here, which one launch of no program shows.

    QEMU's user mode refuses its `clone`, and an old gVisor has no subreapers.
    """
    if sys.platform != "linux":
        return "it exists only on Linux"
    try:
        with uninterrupted(), closing(NativeProcess(launch_options(LaunchPlan()))) as process:
            # No program has an empty name, so nothing runs, and any descriptor will do for stdio.
            process.start([""], "/", b"", [process.fd] * 3)
            while process.exit_status is None:
                process.read_report()
    except SetupError as error:
        if error.is_transient:
            raise
        debug("the launcher does not work here: %s", error.reason)
        return error.reason
    return None


def checked(result: int) -> int:
    """The result of one of the launcher's functions that return -1 and set errno."""
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result


class NativeProcess(Process):
    """A `Process` that wraps one `struct launch`."""

    def __init__(self, options: Any, paths: bytes = b"", layer_store: str | None = None) -> None:
        self._layer_store = layer_store
        self._is_prewarmed: bool = options.prewarm
        # With neither of these, only clearing PR_SET_DUMPABLE keeps Stella's keys from the command.
        self._hides_memory = options.confined and not (options.namespaces or options.landlock_abi)
        self._exec_errno: int | None = None
        self._is_finished = self._was_reset = False
        self._report = ffi.new("struct report *")
        self._launch = lib.launch_create(options, paths, len(paths))
        if self._launch == ffi.NULL:
            raise SetupError("start the launcher", ffi.errno)
        self.fd = lib.launch_channel(self._launch)

    def script_path(self, fd: int) -> str:
        return f"/proc/self/fd/{_SCRIPT_FD}"

    def start(
        self,
        argv: Sequence[str],
        cwd: str,
        env: bytes,
        fds: Sequence[int],
        *,
        is_probe: bool = False,
    ) -> None:
        # The probe shares Stella's memory, and the supervisor must be able to see its descriptors.
        self._hide_memory(not is_probe)
        strings = os.fsencode("\0".join((cwd, *argv, ""))) + env
        error = lib.launch_start(
            self._launch, strings, len(strings), len(argv), fds, len(fds), is_probe
        )
        if not error:
            return
        self._hide_memory(False)
        if error != errno.EPIPE:
            raise SetupError("hand over the command", error)
        # The sandbox has exited. If it is a new one, its report will say why.
        if self._is_prewarmed:
            raise StaleError("it failed or was killed while it waited")

    def read_report(self) -> None:
        report = self._report
        if (size := self._receive()) is None:
            return
        if size == 0:
            # With no exit reported, the init was killed, and that kills the command.
            self._is_finished = True
            self.exit_status = self.exit_status or ExitStatus(signal.SIGKILL)
        elif report.kind == lib.REPORT_EXITED:
            self._is_finished = not report.has_background
            self.exit_status = ExitStatus(
                report.number, report.cpu_seconds, report.has_background, self._exec_errno
            )
            self._hide_memory(report.has_background)
        elif report.kind == lib.REPORT_EXEC_FAILED:
            self._exec_errno = report.number
        elif report.kind == lib.REPORT_STALE:
            raise StaleError("its mounts or its temporary folder changed")
        elif report.kind == lib.REPORT_SETUP_FAILED:
            error = SetupError(_text(report.name), report.number, _text(report.path))
            # A prewarmed sandbox failed some time ago, and the cause may have passed.
            raise StaleError(error.reason) if self._is_prewarmed else error
        elif report.kind == lib.REPORT_LEFTOVERS:
            self._handle_leftovers(report.number, report.fd)
        elif self.on_network_report:
            self.on_network_report(report)

    def tree(self) -> "list[psutil.Process]":
        import psutil

        init, tree = lib.launch_init_pid(self._launch), []
        if (pids := _few_descendants(init) if init else set()) is None:
            with suppress(psutil.Error):
                return psutil.Process(init).children(recursive=True)
        for pid in pids or ():
            with suppress(psutil.Error):
                tree.append(psutil.Process(pid))
        return tree

    def send_signal(self, number: int) -> None:
        with suppress(OSError):
            os.write(self.fd, bytes([number]))

    def kill(self) -> None:
        lib.launch_kill(self._launch)
        is_stuck = False
        while not self._is_finished:
            if not self._has_report(_KILL_TIMEOUT_MS):
                self._signal_init(signal.SIGKILL if is_stuck else signal.SIGCONT)
                is_stuck = True
                continue
            with suppress(SandboxError):
                self.read_report()

    def has_background(self) -> bool:
        if self.exit_status is None:
            return False
        while not self._is_finished and self._has_report(0):
            self.read_report()
        return not self._is_finished

    def is_tearing_down(self) -> bool:
        launch = self._launch
        return self._is_finished and launch is not None and not lib.launch_is_finished(launch)

    def close(self) -> bool:
        if self._launch is None:
            return False
        if not self._is_finished:
            self.kill()
        launch, self._launch = self._launch, None
        has_temp = bool(lib.launch_free(launch))
        if self._layer_store and lexists(self._layer_store):
            rmtree(self._layer_store)
        return has_temp

    def _handle_leftovers(self, layer: int, fd: int) -> None:
        # It is -1 if Stella has run out of descriptors.
        if fd >= 0:
            try:
                if self.on_leftovers:
                    self.on_leftovers(layer, fd)
            finally:
                os.close(fd)

    def _receive(self) -> int | None:
        """The size of the next report, which is 0 at the end of the channel. None to try again."""
        try:
            return checked(lib.launch_read_report(self._launch, self._report))
        except InterruptedError:
            return None
        except ConnectionResetError:
            # The init exited with a message of ours unread. Linux says so once, before the last
            # reports. gVisor says so after them, for ever, in place of the end of the file.
            is_repeated, self._was_reset = self._was_reset, True
            return 0 if is_repeated else None

    def _hide_memory(self, is_running: bool) -> None:
        """Clear PR_SET_DUMPABLE only while a command runs: it rules out a new user namespace."""
        if self._hides_memory:
            with _hiding_lock:
                (_hiding_from.add if is_running else _hiding_from.discard)(self)
                lib.launch_set_dumpable(not _hiding_from)

    def _has_report(self, timeout_ms: int) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return bool(poller.poll(timeout_ms))

    def _signal_init(self, number: int) -> None:
        """Kill the tree for an init that does not. The command may have stopped or blocked it."""
        import psutil

        for process in self.tree():
            with suppress(psutil.Error):
                process.kill()
        with suppress(psutil.Error):
            if init := lib.launch_init_pid(self._launch):
                psutil.Process(init).send_signal(number)


def _few_descendants(ancestor: int) -> set[int] | None:
    """From the kernel's lists of children. None without CONFIG_PROC_CHILDREN, or for a large tree.

    psutil reads every process of the machine instead. With 150 commands running, each of which is
    sampled, that took several times the CPU of all the rest.
    """
    if not os.path.exists(f"/proc/{ancestor}/task/{ancestor}/children"):
        return None
    found, unread = set[int](), [ancestor]
    while unread:
        if len(found) > _MAX_WALKED:
            return None
        tasks = f"/proc/{unread.pop()}/task"
        with suppress(OSError):
            for task in os.listdir(tasks):
                with suppress(OSError), open(f"{tasks}/{task}/children", "rb") as file:
                    children = set(map(int, file.read().split())) - found
                    found |= children
                    unread += children
    return found


def _text(field: Any) -> str:
    return os.fsdecode(ffi.string(field))
