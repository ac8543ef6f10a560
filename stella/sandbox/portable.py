"""Launch through `subprocess`, where there is no compiled launcher, as on macOS.

No init collects orphans here. The tree is whatever is in the command's session, carries its mark in
the environment, or descends from one of those.
"""

import errno
import os
import subprocess
import threading
import time
from collections.abc import Sequence

import psutil

from stella.core.errors import SandboxError
from stella.core.log import suppress
from stella.sandbox.denials import Record
from stella.sandbox.layout import Plan
from stella.sandbox.process import Ending

_MARK = "_STELLA_CALL"
_KILL_ROUNDS = 50


class PortableProcess:
    def __init__(self, plan: Plan, *, confined: bool) -> None:
        self.ending: Ending | None = None
        self.record = Record()
        self.fd, self._exited = os.pipe()
        self._shares_terminal = plan.shares_terminal
        self._inherited = plan.inherited
        self._confined = confined
        self._mark = os.urandom(8).hex()
        self._waited = Ending(0)
        # Nothing older can be the command's. The margin is for the coarse clock of process times.
        self._not_before = time.time() - 5
        self._leader: psutil.Process | None = None
        self._known: set[psutil.Process] = set()
        self._is_started = self._is_released = False

    def script_path(self, fd: int) -> str:
        return f"/dev/fd/{fd}"

    def start(self, argv: Sequence[str], cwd: str, env: bytes, fds: Sequence[int]) -> None:
        variables = dict(entry.split(b"=", 1) for entry in env.split(b"\0")[:-1])
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env={**variables, _MARK.encode(): self._mark.encode()},
                stdin=fds[0],
                stdout=fds[1],
                stderr=fds[2],
                pass_fds=(*fds[3:], *self._inherited),
                start_new_session=not self._shares_terminal,
            )
        except OSError as error:
            if error.filename is None or error.filename == cwd:
                raise SandboxError(f"the command was not started: {error}") from None
            self._is_started = True
            self._waited = Ending.unrunnable(error.errno or errno.EACCES)
            os.close(self._exited)
            return
        self._is_started = True
        self._leader = psutil.Process(child.pid)
        self._known.add(self._leader)
        threading.Thread(target=self._wait, args=[child], daemon=True).start()

    def collect(self) -> None:
        os.read(self.fd, 1)
        if self._confined:
            self._kill_members()
        self.ending = self._waited._replace(lingers=not self._confined and not self.is_over())

    def members(self) -> list[psutil.Process]:
        if self._leader is None:
            return []
        children: dict[int, list[psutil.Process]] = {}
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                each = psutil.Process(pid)
                if each.status() != psutil.STATUS_ZOMBIE:
                    children.setdefault(each.ppid(), []).append(each)
                    if self._belongs(each, self._leader):
                        found.append(each)
        for each in found:
            found += children.pop(each.pid, [])
        self._known = set(found)
        return list(self._known)

    def send_signal(self, number: int) -> None:
        # psutil makes sure that the pid has not been used again.
        with suppress(psutil.Error):
            if self._leader:
                self._leader.send_signal(number)

    def end(self) -> None:
        self._kill_members()
        if self._is_started and self.ending is None:
            self.collect()

    def is_over(self) -> bool:
        return not self.members()

    def is_clearing(self) -> bool:
        return False

    def release(self) -> bool:
        if self._is_released:
            return False
        self._is_released = True
        if self.ending is None or self.ending.lingers:
            self.end()
        os.close(self.fd)
        if not self._is_started:
            os.close(self._exited)
        return False

    def _wait(self, child: "subprocess.Popen[bytes]") -> None:
        try:
            _, status, usage = os.wait4(child.pid, 0)
            self._waited = Ending(status, usage.ru_utime + usage.ru_stime)
        finally:
            # Or `subprocess` would wait for it too.
            child.returncode = 0
            os.close(self._exited)

    def _belongs(self, process: psutil.Process, leader: psutil.Process) -> bool:
        if process in self._known:
            return True
        if process.create_time() < self._not_before:
            return False
        return os.getsid(process.pid) == leader.pid or process.environ().get(_MARK) == self._mark

    def _kill_members(self) -> None:
        for _ in range(_KILL_ROUNDS):
            members = self.members()
            if not members:
                return
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
            time.sleep(0.005)
