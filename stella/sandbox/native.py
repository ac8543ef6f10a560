"""The compiled launcher, on Linux. It also runs unconfined commands, for the sake of its init."""

import errno
import os
import select
import signal
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.sandbox._launch import ffi, lib
from stella.sandbox.denials import Record
from stella.sandbox.layout import Plan
from stella.sandbox.process import Ending

if TYPE_CHECKING:
    import psutil

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
_SHARED_MEMORY = "/dev/shm"
_SCRIPT_FD = 3
# How long an init gets to end its tree, before it is taken to have been stopped by the command.
_PATIENCE_MS = 2000


class Confinement(NamedTuple):
    namespaces: bool
    landlock_abi: int
    records_denials: bool


class SetUpError(SandboxError):
    def __init__(self, step: str, number: int, path: str = "") -> None:
        self.step, self.errno = step, number
        self.reason = f"cannot {step}{f' ({path})' if path else ''}: {os.strerror(number)}"
        advice = "name another" if step == "enter the folder" else "see stella doctor"
        super().__init__(f"the command was not started: {self.reason}; {advice}")


class StaleError(SandboxError):
    """Nothing ran, and a new sandbox may well work."""

    def __init__(self) -> None:
        super().__init__("the sandbox or its files changed during the launch; try again")


def landlock_abi() -> int:
    return int(lib.launch_landlock_abi())


class NativeProcess:
    def __init__(
        self,
        plan: Plan,
        confinement: Confinement | None,
        temp: str,
        *,
        may_linger: bool = False,
        delay_ms: int = 0,
        is_ahead: bool = False,
    ) -> None:
        """For one that `is_ahead` of its command, the launcher makes `temp` too."""
        self._is_ahead = is_ahead
        self.ending: Ending | None = None
        self.record = Record()
        self._not_run: int | None = None
        self._is_gone = False
        self._report = ffi.new("struct report *")
        self._buffers = [ffi.buffer(self._report)]
        self._hides_memory = bool(
            confinement and not (confinement.namespaces or confinement.landlock_abi)
        )
        policy, paths = _request(plan, confinement, may_linger, is_ahead, delay_ms)
        if confinement:
            paths += b"%c%s\0" % (lib.PATH_WRITABLE, os.fsencode(temp))
        self._call = lib.launch_prepare(policy, paths, len(paths))
        if self._call == ffi.NULL:
            raise SetUpError("start the launcher", ffi.errno)
        self.fd: int = lib.launch_channel(self._call)
        self._is_hiding = False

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
        if self._hides_memory:
            self._is_hiding = True
            _hiding.change(+1)
        words = os.fsencode("\0".join((cwd, *argv, ""))) + env
        error = lib.launch_start(self._call, words, len(words), len(argv), fds, len(fds), is_probe)
        if not error:
            return
        self._stop_hiding()
        if error != errno.EPIPE:
            raise SetUpError("hand over the command", error)
        # It failed or was killed while it waited. If it is a new one, its report will say why.
        if self._is_ahead:
            raise StaleError

    def collect(self) -> None:
        report = self._report
        try:
            size = os.readv(self.fd, self._buffers)
        except ConnectionResetError:
            # The init left something of ours unread. Its own reports are still to come.
            return
        if size == 0:
            # Only a command that could kill its init gets here first, and that kills the command.
            self._is_gone = True
            self.ending = self.ending or Ending(signal.SIGKILL)
        elif report.kind == lib.REPORT_EXITED:
            self._is_gone = not report.lingers
            self.ending = Ending(report.number, report.cpu_seconds, report.lingers, self._not_run)
            self._stop_hiding()
        elif report.kind == lib.REPORT_ADDRESS:
            address = ffi.buffer(report.address, report.address_size)[:]
            program, cwd = _text(report.program), _text(report.path)
            self.record.note(_text(report.name), address, program, cwd, refused=report.refused)
        elif report.kind == lib.REPORT_NOT_RUN:
            self._not_run = report.number
        elif report.kind == lib.REPORT_STALE or self._is_ahead:
            # Whatever stopped an earlier set-up may have passed.
            raise StaleError
        else:
            raise SetUpError(_text(report.name), report.number, _text(report.path))

    def members(self) -> "list[psutil.Process]":
        import psutil

        with suppress(psutil.Error):
            if init := lib.launch_init_pid(self._call):
                return psutil.Process(init).children(recursive=True)
        return []

    def send_signal(self, number: int) -> None:
        with suppress(OSError):
            os.write(self.fd, bytes([number]))

    def end(self) -> None:
        lib.launch_end(self._call)
        while not self._is_gone:
            if not self._has_news(_PATIENCE_MS):
                self._revive_init()
                continue
            with suppress(SandboxError):
                self.collect()

    def is_over(self) -> bool:
        while not self._is_gone and self._has_news(0):
            self.collect()
        return self._is_gone

    def is_clearing(self) -> bool:
        return self._is_gone and self._call is not None and not lib.launch_is_cleared(self._call)

    def release(self) -> bool:
        if self._call is None:
            return False
        if not self._is_gone:
            self.end()
        call, self._call = self._call, None
        return bool(lib.launch_release(call))

    def _stop_hiding(self) -> None:
        if self._is_hiding:
            self._is_hiding = False
            _hiding.change(-1)

    def _has_news(self, timeout_ms: int) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return bool(poller.poll(timeout_ms))

    def _revive_init(self) -> None:
        """Where signals are not confined, the command can stop its init."""
        import psutil

        for member in self.members():
            with suppress(psutil.Error):
                member.kill()
        with suppress(psutil.Error):
            if init := lib.launch_init_pid(self._call):
                psutil.Process(init).resume()


class _Hiding:
    """With neither namespaces nor Landlock, only this keeps Stella's keys from a command.

    It is undone afterwards, since a hidden process cannot set up a user namespace.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._lock = threading.Lock()

    def change(self, by: int) -> None:
        with self._lock:
            self._calls += by
            lib.launch_hide_memory(self._calls > 0)


_hiding = _Hiding()


def is_transient(error: SetUpError) -> bool:
    """RunningCommand out of something says nothing of what the machine allows."""
    return error.errno in (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


@lru_cache(maxsize=32)
def _request(
    plan: Plan, confinement: Confinement | None, may_linger: bool, is_ahead: bool, delay_ms: int
) -> tuple[Any, bytes]:
    """The policy, and all the paths but the temporary folder."""
    policy = ffi.new("struct policy *")
    policy.shares_stdio, policy.shares_terminal = plan.shares_stdio, plan.shares_terminal
    policy.inherited = list(plan.inherited)
    policy.may_linger, policy.is_ahead, policy.delay_ms = may_linger, is_ahead, delay_ms
    if confinement is None:
        return policy, b""
    policy.confined, policy.deny_network = True, plan.deny_network
    policy.namespaces, policy.landlock_abi = confinement.namespaces, confinement.landlock_abi
    policy.record_denials = plan.deny_network and confinement.records_denials
    return policy, _packed_paths(plan, confinement)


def _packed_paths(plan: Plan, confinement: Confinement) -> bytes:
    shared_memory = lib.PATH_SCRATCH if confinement.namespaces else lib.PATH_WRITABLE
    groups = (
        (shared_memory, _present(_SHARED_MEMORY)),
        (lib.PATH_DEVICE, _present(*(f"/dev/{name}" for name in _DEVICES))),
        (lib.PATH_WRITABLE, plan.writable),
        (lib.PATH_OVERLAY, [plan.overlay] if plan.overlay else []),
        (lib.PATH_PINNED, plan.pinned),
        (lib.PATH_FROZEN, plan.frozen),
    )
    return os.fsencode("".join(f"{kind:c}{path}\0" for kind, paths in groups for path in paths))


@cache
def _present(*paths: str) -> tuple[str, ...]:
    """A symlink, as /dev/ptmx is in a container, stands for what it points to."""
    return tuple(os.path.realpath(path) for path in paths if os.path.exists(path))


def _text(field: Any) -> str:
    return os.fsdecode(ffi.string(field))
