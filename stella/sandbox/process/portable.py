"""A process started by `subprocess`, where there is no compiled launcher, as on macOS.

No init collects orphans here. The tree is whatever is in the command's session, has its marker in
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
from stella.sandbox.plan import LaunchPlan
from stella.sandbox.process import ExitStatus, Process

_MARKER_VARIABLE = "_STELLA_CALL"
_KILL_ROUNDS = 50
_SCAN_PAUSE_S = 0.005


class PortableProcess(Process):
    """A `Process` whose only report is its exit: a thread waits for that, and closes a pipe."""

    def __init__(self, plan: LaunchPlan) -> None:
        self.fd, self._exit_writer = os.pipe()
        self._plan = plan
        self._marker = os.urandom(8).hex()
        self._wait_result = ExitStatus(0)
        # No older process is in the tree. The margin is for the coarse clock of process times.
        self._not_before = time.time() - 5
        self._leader: psutil.Process | None = None
        self._known: set[psutil.Process] = set()
        self._is_started = self._is_closed = False

    def script_path(self, fd: int) -> str:
        return f"/dev/fd/{fd}"

    def start(self, argv: Sequence[str], cwd: str, env: bytes, fds: Sequence[int]) -> None:
        variables = dict(entry.split(b"=", 1) for entry in env.split(b"\0")[:-1])
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env={**variables, _MARKER_VARIABLE.encode(): self._marker.encode()},
                stdin=fds[0],
                stdout=fds[1],
                stderr=fds[2],
                pass_fds=(*fds[3:], *self._plan.pass_fds),
                start_new_session=not self._plan.shares_terminal,
            )
        except OSError as error:
            if error.filename is None or error.filename == cwd:
                raise SandboxError(f"the command was not started: {error}") from None
            self._is_started = True
            self._wait_result = ExitStatus.of_failed_exec(error.errno or errno.EACCES)
            os.close(self._exit_writer)
            return
        self._is_started = True
        self._leader = psutil.Process(child.pid)
        self._known.add(self._leader)
        threading.Thread(target=self._wait, args=[child], daemon=True).start()

    def read_report(self) -> None:
        os.read(self.fd, 1)
        if self.exit_status:
            # The pipe stays readable, and only a scan can tell that the background has ended.
            time.sleep(_SCAN_PAUSE_S)
        self.exit_status = self._wait_result._replace(has_background=bool(self.tree()))

    def tree(self) -> list[psutil.Process]:
        if self._leader is None:
            return []
        children: dict[int, list[psutil.Process]] = {}
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                each = psutil.Process(pid)
                if each.status() != psutil.STATUS_ZOMBIE:
                    children.setdefault(each.ppid(), []).append(each)
                    if self._is_in_tree(each, self._leader):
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

    def kill(self) -> None:
        self._kill_tree()
        if self._is_started and (self.exit_status is None or self.exit_status.has_background):
            self.read_report()

    def has_background(self) -> bool:
        return bool(self.exit_status and self.exit_status.has_background and self.tree())

    def close(self) -> bool:
        if self._is_closed:
            return False
        self._is_closed = True
        if self.exit_status is None or self.exit_status.has_background:
            self.kill()
        os.close(self.fd)
        if not self._is_started:
            os.close(self._exit_writer)
        return False

    def _wait(self, child: "subprocess.Popen[bytes]") -> None:
        try:
            _, status, usage = os.wait4(child.pid, 0)
            self._wait_result = ExitStatus(status, usage.ru_utime + usage.ru_stime)
        finally:
            # Or `subprocess` would wait for it too.
            child.returncode = 0
            os.close(self._exit_writer)

    def _is_in_tree(self, process: psutil.Process, leader: psutil.Process) -> bool:
        if process in self._known:
            return True
        if process.create_time() < self._not_before:
            return False
        return (
            os.getsid(process.pid) == leader.pid
            or process.environ().get(_MARKER_VARIABLE) == self._marker
        )

    def _kill_tree(self) -> None:
        for _ in range(_KILL_ROUNDS):
            tree = self.tree()
            if not tree:
                return
            for process in tree:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(_SCAN_PAUSE_S)
