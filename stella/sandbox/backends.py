"""A backend as this machine has it, and one sandbox built with it."""

import os
import sys
import threading
from collections.abc import Mapping
from typing import NamedTuple

from stella.core.errors import SandboxError
from stella.sandbox.layout import Plan
from stella.sandbox.native import Confinement, NativeProcess
from stella.sandbox.process import Process
from stella.sandbox.streams import Streams, needs_of
from stella.sandbox.values import Command

HAS_LAUNCHER = sys.platform == "linux"
# Short, since a Unix socket's whole path must fit in about a hundred bytes.
_TEMP_PREFIX = "stella-"


class Gap(NamedTuple):
    """Why something is missing, and what to do about it."""

    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.reason}; {self.remedy}"


class Backend(NamedTuple):
    name: str
    guarantees: tuple[str, ...] = ()
    # By guarantee, for each that is missing.
    gaps: Mapping[str, Gap] = {}
    # Set if the backend cannot be used at all.
    why_not: Gap | None = None
    # A native backend has the first, a wrapper the second.
    confinement: Confinement | None = None
    program: str | None = None

    @property
    def records_denials(self) -> bool:
        return self.confinement is not None and self.confinement.records_denials


class Ahead(NamedTuple):
    """For a cell that the launcher builds in the background, temporary folder and all."""

    temp_parent: str
    delay_ms: int


class Cell:
    """One call's process and private temporary folder. With no backend, it is unconfined."""

    def __init__(self, backend: Backend | None, plan: Plan, ahead: Ahead | None = None) -> None:
        self.plan = plan
        self._pid, self._user = os.getpid(), os.geteuid()
        self.is_in_use = False
        # The process may exit while another thread is closing the sandbox.
        self._releasing = threading.Lock()
        self.prefix: list[str] = []
        self.streams: Streams | None = None
        self.process: Process
        self.runs_as_root = backend is not None and (
            backend.name == "unshare" or (backend.confinement is not None and self._user == 0)
        )
        self._has_made_temp = backend is not None and ahead is None
        if backend and ahead:
            self.temp = _new_name(ahead.temp_parent)
            self.process = NativeProcess(
                plan, backend.confinement, self.temp, delay_ms=ahead.delay_ms, is_ahead=True
            )
            return
        self.temp = make_temp_folder() if backend else ""
        try:
            if backend and backend.program:
                from stella.sandbox.wrappers import WRAPPERS

                self.prefix = WRAPPERS[backend.name][1](backend.program, plan, self.temp)
            self.process = _process(backend, plan, self.temp)
        except BaseException:
            remove_temp_folder(self.temp)
            raise

    def suits(self, plan: Plan) -> bool:
        """Whether it is still what would be built now. The caller may have forked, or left root."""
        return (self.plan, self._pid, self._user) == (plan, os.getpid(), os.geteuid())

    def take_streams(self, command: Command) -> Streams:
        """Those that were made ahead, if they suit. They become the caller's to close."""
        streams, self.streams = self.streams, None
        if streams and streams.made_for == needs_of(command):
            return streams
        if streams:
            streams.close()
        return Streams(command)

    def release(self) -> None:
        # A fork of this process has the object, but the call is still its parent's.
        if self._pid != os.getpid():
            return
        with self._releasing:
            if self.streams:
                self.streams.close()
            if self.process.release() or self._has_made_temp:
                remove_temp_folder(self.temp)
                self._has_made_temp = False


def make_temp_folder() -> str:
    """`tempfile` takes longer to import than a whole launch."""
    for parent in (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"):
        if parent:
            folder = _new_name(os.path.realpath(parent))
            try:
                os.mkdir(folder, 0o700)
            except OSError:
                continue
            return folder
    raise SandboxError("no temporary folder can be made; set TMPDIR to one that is writable")


def remove_temp_folder(folder: str) -> None:
    try:
        if folder:
            os.rmdir(folder)
    except FileNotFoundError:
        return
    except OSError:
        from stella.fs.rmtree import rmtree

        rmtree(folder)


def _new_name(parent: str) -> str:
    return f"{parent}/{_TEMP_PREFIX}{os.urandom(5).hex()}"


def _process(backend: Backend | None, plan: Plan, temp: str) -> Process:
    if HAS_LAUNCHER:
        confinement = backend.confinement if backend else None
        return NativeProcess(plan, confinement, temp, may_linger=backend is None)
    from stella.sandbox.portable import PortableProcess

    return PortableProcess(plan, confined=backend is not None)
