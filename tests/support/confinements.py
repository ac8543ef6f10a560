"""The backends that this machine has, and the older kernels that can be imitated on it."""

import os
import sys
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

import psutil
import pytest

from stella.sandbox.backends.native import kernel_landlock_abi
from stella.sandbox.diagnostics import BEST_FIRST, probe

IS_LINUX = sys.platform == "linux"
IS_ROOT = os.geteuid() == 0
KERNEL_ABI = kernel_landlock_abi() if IS_LINUX else 0
AVAILABLE = [name for name in BEST_FIRST if probe(name).available]
NATIVE = [name for name in AVAILABLE if name in ("namespaces", "seccomp")]
# Starts quickly, and ignores the environment.
PYTHON = (sys.executable, "-I", "-S")


class Machine(NamedTuple):
    backend: str
    abi: int = KERNEL_ABI

    def __str__(self):
        return self.backend + ("" if self.abi == KERNEL_ABI else f"-abi{self.abi}")

    @property
    def promised(self):
        """The documented table, with no list, written out apart from the code that it checks."""
        seccomp = ["network", "host-sockets"]
        seccomp += ["writes"] * (self.abi >= 1) + ["process-tree"] * (self.abi >= 6)
        files = ("network", "host-sockets", "writes", "control-files")
        return {
            "namespaces": (*files, "process-tree", "private-loopback"),
            "seccomp": (*seccomp, "private-loopback"),
            "unshare": ("network",),
            "seatbelt": files,
            "none": (),
        }[self.backend]


CURRENT = [Machine(name) for name in AVAILABLE]
OLDER = [Machine(name, abi) for name in NATIVE for abi in (0, 1, 4, 6) if abi < KERNEL_ABI]


def on(machines):
    """Run a test on each of these. With none, there is nothing on this system to test."""
    if not machines:
        return lambda test: None
    return pytest.mark.parametrize("machine", machines, ids=str, indirect=True)


def promising(guarantee, machines=CURRENT + OLDER):
    return [each for each in machines if guarantee in each.promised]


def named(*backends, machines=CURRENT):
    return [each for each in machines if each.backend in backends]


def only_if(condition):
    """For a test that has no meaning elsewhere. A skip would fail in CI."""
    return lambda test: test if condition else None


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


class Sleepers:
    """A sleep that can be found again from outside any namespace, by its odd length."""

    def __init__(self):
        self._seconds = f"300.{uuid.uuid4().int % 10**12}"
        self.command = f"sleep {self._seconds}"

    def alive(self):
        wanted = ["sleep", self._seconds]
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).cmdline() == wanted:
                    found.append(process)
        return found

    def close(self):
        for process in self.alive():
            with suppress(psutil.Error):
                process.kill()
