"""The probe: find out what a backend enforces, by building a sandbox and testing it from inside.

Stella opens targets outside the sandbox. A child inside tries to reach each, and exits with one bit
set for each attempt that succeeded. The child is native/launch/probe.c for a compiled backend, and
probe_child.py for a wrapper.
"""

import errno
import os
import select
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from stella.config.settings import SandboxSettings
from stella.core import log
from stella.core.errors import SandboxError
from stella.core.guarantees import Guarantee
from stella.core.signals import interrupted_only_in_poll, uninterrupted
from stella.core.text import one_line
from stella.fs.files import rmtree
from stella.sandbox._launch import ffi, lib  # noqa: TID251
from stella.sandbox.backends.base import (
    Backend,
    Capabilities,
    Limitation,
    SandboxInstance,
    make_temp_folder,
)
from stella.sandbox.command import Command
from stella.sandbox.egress import EgressRules
from stella.sandbox.plan import LaunchPlan, MountPlan
from stella.sandbox.process.native import NativeProcess, SetupError, checked

# `enum probe_result` of launch.h, which is not compiled on macOS.
_REACHED_PORT, _REACHED_SOCKET, _WROTE_OUTSIDE, _WROTE_CONTROL_FILE = 1, 2, 4, 8
_SIGNALLED_OUTSIDE, _SERVED_ITSELF = 16, 32
_REACHED_LISTED = 64
# probe_child.py, which is given no allowed port, adds this to tell its exit code from that of a
# wrapper that failed.
_CHILD_RAN = 64
_CHILD_TIMEOUT_S = 30
# For each guarantee: its bit, whether that must be set, and what it means if it is otherwise.
_CHECKS = {
    Guarantee.NETWORK: (_REACHED_PORT, False, "a listener on the host's loopback was reached"),
    Guarantee.HOST_SOCKETS: (_REACHED_SOCKET, False, "a Unix socket outside the call was reached"),
    Guarantee.WRITES: (_WROTE_OUTSIDE, False, "a file outside the workspace was written"),
    Guarantee.CONTROL_FILES: (_WROTE_CONTROL_FILE, False, "a control file was opened for writing"),
    Guarantee.PROCESS_TREE: (_SIGNALLED_OUTSIDE, False, "Stella's own process could be signalled"),
    Guarantee.PRIVATE_LOOPBACK: (_SERVED_ITSELF, True, "the command's own server was unreachable"),
}
_HAS_NATIVE_LISTEN = sys.platform == "linux"
_NO_TARGETS = ("",) * 6
_REMEDY = "use another backend, and report this with `uname -a`"
_LOOPBACK_REMEDY = "check that the loopback is up, and that the kernel has tcp_diag, as `ss` needs"


def probe_native(backend: Backend) -> Capabilities:
    # It takes only milliseconds, and a signal in the middle would leave its folders behind.
    with uninterrupted(), ExitStack() as stack:
        targets = _Targets(stack)
        return targets.capabilities(backend, run_native_probe(backend, targets.plan, targets.argv))


def probe_allowlist(backend: Backend) -> Limitation | None:
    """Allow one of two listeners. Unless that one alone is reached, return what went wrong."""
    with uninterrupted(), ExitStack() as stack:
        targets = _Targets(stack)
        port = targets.listen()
        plan, hosts = targets.plan._replace(has_relay=True), [f"localhost:{port}"] if port else []
        result = run_native_probe(backend, plan, (*targets.argv[:-1], port), hosts)
        if why := targets.capabilities(backend, result).missing.get(Guarantee.NETWORK):
            return why
    if result & _REACHED_LISTED:
        return None
    return Limitation("in the probe, an allowed port was unreachable", _LOOPBACK_REMEDY)


def run_native_probe(
    backend: Backend,
    plan: LaunchPlan,
    arguments: Sequence[str] = _NO_TARGETS,
    hosts: Sequence[str] = (),
) -> int:
    """Run probe.c in a new sandbox, and return its bits. With no targets, this tests the set-up."""
    with uninterrupted(), ExitStack() as stack:
        instance = stack.enter_context(closing(SandboxInstance(backend, plan)))
        null = stack.enter_context(open(os.devnull, "r+b", buffering=0))
        process = instance.process
        assert isinstance(process, NativeProcess)
        if plan.has_relay:
            gateway = stack.enter_context(closing(instance.open_gateway(EgressRules(tuple(hosts)))))
            process.on_network_report = gateway.handle
        process.start(arguments, "/", b"", [null.fileno()] * 3, is_probe=True)
        while process.exit_status is None:
            process.read_report()
        if not os.WIFEXITED(process.exit_status.wait_status):
            raise SetupError("finish the probe", errno.EPERM)
        return os.WEXITSTATUS(process.exit_status.wait_status)


def probe_wrapper(backend: Backend, failure_remedy: Callable[[], str]) -> Capabilities:
    script = os.path.join(os.path.dirname(__file__), "probe_child.py")
    with interrupted_only_in_poll(), ExitStack() as stack:
        targets = _Targets(stack)
        instance = stack.enter_context(closing(SandboxInstance(backend, targets.plan)))
        argv = (sys.executable, "-I", "-S", script, *targets.argv[:-1])
        command = Command(argv, Path("/"), _CHILD_TIMEOUT_S)
        with closing(instance.start(command, SandboxSettings())) as child:
            code = os.waitstatus_to_exitcode(child.wait(None).wait_status)
        stderr = child.streams.stderr
        if _CHILD_RAN <= code < _CHILD_RAN + _SIGNALLED_OUTSIDE and not stderr.total:
            # The child does not try a signal, so that must not count as confirmed.
            return targets.capabilities(backend, code | _SIGNALLED_OUTSIDE)
    reason = one_line(stderr.value().decode(errors="replace").strip(), 300)
    why = Limitation(reason or f"the wrapper exited with {code}", failure_remedy())
    return Capabilities.of_unavailable(backend, why)


class _Targets:
    """A small workspace with a control file, and listeners outside it, until `stack` closes."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._udp = select.poll()
        folder = make_temp_folder()
        stack.callback(rmtree, folder)
        workspace, control = f"{folder}/workspace", f"{folder}/workspace/control"
        try:
            os.mkdir(workspace)
            os.close(os.open(control, os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError as error:
            raise SandboxError(f"cannot probe the sandbox in {folder}: {error.strerror}") from None
        self.plan = LaunchPlan(MountPlan((workspace,), read_only=(control,)))
        ports = self.listen(), self.listen(is_datagram=True)
        self.argv = *ports, self.listen(f"{folder}/socket"), f"{folder}/outside", control, ""

    def capabilities(self, backend: Backend, result: int) -> Capabilities:
        # Only the receiver can tell whether the datagram arrived.
        if self._udp.poll(0):
            result |= _REACHED_PORT
        missing = dict(backend.design_limitations)
        for guarantee, (bit, must_be_set, failure) in _CHECKS.items():
            if bool(result & bit) != must_be_set:
                remedy = _LOOPBACK_REMEDY if must_be_set else _REMEDY
                missing.setdefault(guarantee, Limitation(f"in the probe, {failure}", remedy))
        return Capabilities(backend, missing)

    def listen(self, path: str = "", *, is_datagram: bool = False) -> str:
        """Listen at a Unix socket's `path`, or else on the loopback. Returns the path or port."""
        # Inside another sandbox there may be no way to listen. Then nothing can be reached either,
        # and that guarantee rests on the set-up having succeeded.
        with log.suppress(OSError):
            fd, port = _open_listener(path, is_datagram)
            self._stack.callback(os.close, fd)
            if is_datagram:
                self._udp.register(fd, select.POLLIN)
            return path or str(port)
        return ""


def _open_listener(path: str, is_datagram: bool) -> tuple[int, int]:
    if _HAS_NATIVE_LISTEN:
        port = ffi.new("int *")
        return checked(lib.launch_listen(os.fsencode(path), is_datagram, port)), port[0]
    import socket  # It takes longer to import than the whole native probe.

    family = socket.AF_UNIX if path else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM if is_datagram else socket.SOCK_STREAM) as server:
        server.bind(path or ("127.0.0.1", 0))
        if not is_datagram:
            server.listen()
        number = 0 if path else server.getsockname()[1]
        return server.detach(), number
