"""Find out what a backend really enforces, by building a sandbox and trying to get out of it.

Results are kept in this process only. One on disk could be forged by a confined command.
"""

import _socket  # `socket` takes longer to import than the whole probe.
import os
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from stella.config.options import GUARANTEES
from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.core.signals import uninterrupted
from stella.core.text import one_line
from stella.sandbox import claims, native
from stella.sandbox.backends import (
    HAS_LAUNCHER,
    Backend,
    Cell,
    Gap,
    make_temp_folder,
    remove_temp_folder,
)
from stella.sandbox.environment import Environment
from stella.sandbox.layout import Plan
from stella.sandbox.native import Confinement, NativeProcess, SetUpError
from stella.sandbox.supervisor import Supervisor
from stella.sandbox.values import Command

# In the order of the bits of a probe's exit code, which is that of the guarantees.
_BREACHES = (
    "a listener on the host's loopback was reached",
    "a Unix socket outside the call was reached",
    "a file outside the workspace was written",
    "a control file was opened for writing",
    "Stella's own process could be signalled",
    "the command could not reach its own server",
)
_SERVED_ITSELF = 1 << 5
_RAN = 1 << 6
# Decoy sockets need a listener that can add a descriptor.
_RECORDING_KERNEL = (5, 9)
_TIMEOUT_S = 30


@cache
def probe(name: str) -> Backend:
    if name == "none":
        return Backend(name, gaps=claims.gaps_by_design(name, 0))
    if (name == "seatbelt") != (sys.platform == "darwin") or not (
        HAS_LAUNCHER or name == "seatbelt"
    ):
        system = "macOS" if name == "seatbelt" else "Linux"
        return _unavailable(name, Gap(f"it exists only on {system}", "use another backend"))
    return _probe_native(name) if name in ("namespaces", "seccomp") else _probe_wrapper(name)


def can_build(backend: Backend, plan: Plan) -> bool:
    """Whether a native backend's set-up succeeds for this plan."""
    try:
        _attempt_natively(backend, plan, ["0", "0", "", "", ""])
    except SandboxError:
        return False
    return True


def _probe_native(name: str) -> Backend:
    abi = native.landlock_abi()
    # The first Landlock refuses every rename between folders, and the mounts can do without it.
    abi = 0 if name == "namespaces" and abi == 1 else abi
    release = tuple(int(part) for part in os.uname().release.split(".")[:2] if part.isdigit())
    for records in (True, False) if release >= _RECORDING_KERNEL else (False,):
        backend = Backend(name, confinement=Confinement(name == "namespaces", abi, records))
        try:
            # It is over in milliseconds, and a stop in the middle would leave its folders behind.
            with uninterrupted(), _Targets() as targets:
                succeeded = _attempt_natively(backend, targets.plan, targets.arguments)
                return _confirmed(backend, succeeded | targets.was_reached(), abi)
        except SetUpError as error:
            if native.is_transient(error):
                raise
            failure = error
            if error.step != "listen for denials":
                break
    return _unavailable(name, claims.set_up_gap(name, failure))


def _attempt_natively(backend: Backend, plan: Plan, targets: list[str]) -> int:
    with ExitStack() as stack:
        cell = Cell(backend, plan)
        stack.callback(cell.release)
        null = os.open(os.devnull, os.O_RDWR)
        stack.callback(os.close, null)
        process = cell.process
        assert isinstance(process, NativeProcess)
        process.start(targets, "/", b"", [null] * 3, is_probe=True)
        while process.ending is None:
            process.collect()
        if not os.WIFEXITED(process.ending.status):
            raise SetUpError("finish the probe", 1)
        return os.WEXITSTATUS(process.ending.status)


def _probe_wrapper(name: str) -> Backend:
    from stella.sandbox.wrappers import WRAPPERS, find_program

    wanted = WRAPPERS[name][0]
    backend = Backend(name, program=find_program(wanted))
    if backend.program is None:
        return _unavailable(name, Gap(f"there is no /usr/bin/{wanted}", "install it"))
    script = os.path.join(os.path.dirname(__file__), "attempts.py")
    with _Targets() as targets, ExitStack() as stack:
        argv = (sys.executable, "-I", "-S", script, *targets.arguments)
        cell = Cell(backend, targets.plan)
        stack.callback(cell.release)
        command = Command(argv, Path("/"), _TIMEOUT_S)
        supervisor = Supervisor(cell, command, SandboxSettings(), is_conversation=False)
        stack.callback(supervisor.close)
        supervisor.start(Environment(()).block(command, cell))
        code = os.waitstatus_to_exitcode(supervisor.wait(None).ending.status)
        if _RAN <= code < _RAN + 16 and not supervisor.streams.stderr.total:
            return _confirmed(backend, code | targets.was_reached(), 0)
    said = supervisor.streams.stderr.value().decode(errors="replace").strip()
    remedy = "run Stella outside any other sandbox"
    if name == "unshare":
        remedy = claims.how_to_allow_user_namespaces()
    return _unavailable(name, Gap(one_line(said, 300) or f"{wanted} exited with {code}", remedy))


def _confirmed(backend: Backend, succeeded: int, landlock_abi: int) -> Backend:
    gaps = claims.gaps_by_design(backend.name, landlock_abi)
    failed = succeeded ^ _SERVED_ITSELF
    for bit, (guarantee, breach) in enumerate(zip(GUARANTEES, _BREACHES, strict=True)):
        if failed & 1 << bit:
            gaps.setdefault(guarantee, claims.breached(breach))
    held = tuple(each for each in GUARANTEES if each not in gaps)
    return backend._replace(guarantees=held, gaps=gaps)


def _unavailable(name: str, gap: Gap) -> Backend:
    return Backend(name, gaps=dict.fromkeys(GUARANTEES, gap), why_not=gap)


class _Targets(ExitStack):
    """A small workspace, and listeners outside it.

    Inside another sandbox there may be no way to listen. Then nothing can be reached either, and
    that guarantee rests on the set-up having succeeded.
    """

    def __enter__(self) -> "_Targets":
        folder = make_temp_folder()
        self.callback(remove_temp_folder, folder)
        workspace = f"{folder}/workspace"
        control = f"{workspace}/control"
        try:
            os.mkdir(workspace)
            os.close(os.open(control, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            self.close()
            raise SandboxError(f"cannot probe the sandbox in {folder}: {error.strerror}") from None
        self.plan = Plan(writable=(workspace,), frozen=(control,))
        tcp = self._listener(_socket.AF_INET, _socket.SOCK_STREAM, ("127.0.0.1", 0))
        self._udp = self._listener(_socket.AF_INET, _socket.SOCK_DGRAM, ("127.0.0.1", 0))
        unix = self._listener(_socket.AF_UNIX, _socket.SOCK_STREAM, f"{folder}/socket")
        ports = [str(each.getsockname()[1] if each else 0) for each in (tcp, self._udp)]
        self.arguments = [*ports, f"{folder}/socket" if unix else "", f"{folder}/outside", control]
        return self

    def was_reached(self) -> bool:
        with suppress(OSError):
            return bool(self._udp and self._udp.recv(1))
        return False

    def _listener(
        self, family: int, kind: int, address: str | tuple[str, int]
    ) -> _socket.socket | None:
        with suppress(OSError):
            listener = _socket.socket(family, kind)
            self.callback(listener.close)
            listener.setblocking(False)
            listener.bind(address)
            if kind == _socket.SOCK_STREAM:
                listener.listen()
            return listener
        return None
