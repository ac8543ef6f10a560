"""The daemon's loop. It serves one call at a time, and a caller that finds it busy goes cold."""

import json
import os
import select
import signal
import socket
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from stella import core
from stella.core import log
from stella.core.errors import Declined, as_interrupted
from stella.core.signals import uninterrupted, unwind_on_signals
from stella.frontends.daemon.caller import CallerAdopter, CallRequest
from stella.fs.files import StatKey
from stella.runtime import TROUBLE
from stella.runtime.warm import WarmCache
from stella.sandbox.peer import PeerChecker, encode_reply

# The command line's `main`.
RunCall: TypeAlias = Callable[[Sequence[str], WarmCache], int]

# A call with no arguments follows, for the daemon to say whether it would serve its caller.
STATUS_REQUEST = b"status"
_SCRIPT = "stella-python"
# For each message before a call is accepted. A caller that stalls holds up the others this long.
_PEER_TIMEOUT_MS = 250
_TICK_MS = 500
_STOP_SIGNALS = frozenset((signal.SIGINT, signal.SIGTERM, signal.SIGHUP))


class DaemonServer:
    """Serves a listening socket until it is idle, is told to stop, or is out of date."""

    def __init__(self, listener: socket.socket, root: Path, idle_s: float, run: RunCall) -> None:
        self._listener, self._idle_s, self._run = listener, idle_s, run
        self._warm = WarmCache(root)
        # Held open, so that a new folder at that path cannot have the same inode.
        self._root_status = os.fstat(os.open(root, os.O_RDONLY | os.O_DIRECTORY))
        self._script = own_script()
        self._installation = self._stat_installation()
        self._checker, self._adopter = PeerChecker(_PEER_TIMEOUT_MS), CallerAdopter()
        self._served = self._declined = 0
        self._last_declined: str | None = None
        self._last_call = time.monotonic()
        # A call handles a signal to the daemon as if it were the caller's. This still shows it.
        self._own_signals, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        unwind_on_signals()

    def serve(self) -> None:
        poller = select.poll()
        poller.register(self._listener, select.POLLIN)
        poller.register(self._own_signals, select.POLLIN)
        try:
            while time.monotonic() - self._last_call < self._idle_s:
                ready = dict(poller.poll(_TICK_MS))
                if self._own_signals in ready and self._was_told_to_stop():
                    return
                if not self._is_current():
                    return
                if self._listener.fileno() in ready:
                    self._accept()
                elif not ready:
                    self._warm.reap()
        finally:
            with uninterrupted():
                self._listener.close()
                self._warm.close()

    def _was_told_to_stop(self) -> bool:
        return not _STOP_SIGNALS.isdisjoint(os.read(self._own_signals, 1 << 16))

    def _is_current(self) -> bool:
        """Whether the workspace is still there, and Stella has not been installed again."""
        with log.suppress(OSError):
            is_there = os.path.samestat(os.stat(self._warm.root), self._root_status)
            return is_there and self._stat_installation() == self._installation
        return False

    def _stat_installation(self) -> list[StatKey]:
        # The second holds the version.
        return [StatKey.of(os.stat(path)) for path in (self._script, core.__file__)]

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        fds: list[int] = []
        reply = encode_reply(None)
        with connection:
            try:
                message = self._checker.receive(connection, fds)
                if message.startswith(STATUS_REQUEST):
                    reply = self._status(message.removeprefix(STATUS_REQUEST))
                else:
                    # From here on, the caller must not take the cold path unless it is told to.
                    reply = encode_reply(TROUBLE)
                    reply = encode_reply(self._call(CallRequest.parse(message), fds, connection))
                    self._served += 1
                    self._last_call = time.monotonic()
            except Declined as why:
                reply, self._last_declined = encode_reply(None), str(why)
                self._declined += 1
            finally:
                for fd in fds:
                    os.close(fd)
                with log.suppress(OSError):
                    connection.send(reply, socket.MSG_DONTWAIT)

    def _call(self, request: CallRequest, fds: list[int], connection: socket.socket) -> int:
        code = None
        try:
            with self._adopter.adopted(request, fds, connection):
                # In the caller's folder, since the path of its script may be relative.
                self._require_servable(request)
                self._warm.environment, self._warm.umask = request.environment, request.umask
                code = self._run_to_exit(request.arguments)
        except KeyboardInterrupt as stop:
            code = as_interrupted(stop).exit_code if code is None else code
        self._warm.drop_if_in_doubt()
        return code

    def _run_to_exit(self, arguments: list[str]) -> int:
        """What would end the cold path's process ends only the call."""
        try:
            return self._run(arguments, self._warm)
        except SystemExit as error:
            return error.code if isinstance(error.code, int) else TROUBLE
        except Exception:  # noqa: BLE001 - as the interpreter does, for STELLA_TRACEBACK
            with log.suppress(OSError):
                traceback.print_exc()
            return 1

    def _require_servable(self, request: CallRequest) -> None:
        """The checks of a call that `stella daemon status` makes too."""
        self._adopter.require_same_start_up(request)
        with log.suppress(OSError):
            if StatKey.of(os.stat(request.script)) == self._installation[0]:
                return
        raise Declined("the installation of Stella differs")

    def _why_declined(self, message: bytes) -> str | None:
        try:
            self._require_servable(CallRequest.parse(message))
        except Declined as why:
            return str(why)
        return None

    def _status(self, call: bytes) -> bytes:
        keys = {
            "why_cold": self._why_declined(call),
            "served": self._served,
            "declined": self._declined,
            "last_declined": self._last_declined,
            "builds": self._warm.builds,
        }
        return json.dumps(keys).encode()


def own_script() -> str:
    """The script that this installation's executable runs, which is how a client names it."""
    if os.path.basename(sys.argv[0]) == _SCRIPT:
        return os.path.abspath(sys.argv[0])
    # `python -m stella`.
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    paths = [os.path.join(sysconfig.get_path("scripts", each), _SCRIPT) for each in schemes]
    return next(filter(os.path.exists, paths), paths[0])
