"""Start a workspace's daemon, stop it, and ask how it is."""

import errno
import gc
import json
import os
import signal
import socket
import struct
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import psutil

from stella.core import log
from stella.core.errors import Declined, StellaError
from stella.core.frozen import frozen
from stella.frontends.daemon.caller import CallRequest
from stella.frontends.daemon.server import STATUS_REQUEST, DaemonServer, RunCall, own_script
from stella.sandbox.peer import PeerChecker, daemon_address, fits_in_a_request, has_default_signals

_UCRED = struct.Struct("iII")
_STATUS_TIMEOUT_S = 1
# A running command has two seconds to clean up, and its changes are then recorded.
_STOP_TIMEOUT_S = 10
_READY = b"ready"


@frozen
class DaemonStatus:
    """What `stella daemon` prints. The fields are keys of its JSON."""

    workspace: str
    running: bool = False
    pid: int | None = None
    # Why a call from this process would take the cold path now. The rest is unknown if the
    # daemon does not answer this process.
    why_cold: str | None = None
    served: int | None = None
    declined: int | None = None
    last_declined: str | None = None
    # How often the tracker and the sandbox were built, which is again whenever settings change.
    builds: int | None = None


def status(root: Path) -> DaemonStatus:
    if (connection := _connect(root)) is None:
        return DaemonStatus(str(root))
    with connection:
        found = DaemonStatus(str(root), True, _daemon_process(connection, root).pid)
        try:
            PeerChecker(_STATUS_TIMEOUT_S * 1000).check(connection)
            connection.settimeout(_STATUS_TIMEOUT_S)
            return replace(found, **_ask(connection))
        except Declined as why:
            return replace(found, why_cold=str(why))
        except (OSError, ValueError):
            return replace(found, why_cold="the other end did not answer")


def start(root: Path, idle_s: float, run: RunCall) -> bool:
    """Fork the daemon, and wait until it listens. False if there is one already.

    This process must have no other thread, and no open store.
    """
    if sys.platform != "linux":
        raise StellaError(
            "the daemon needs Linux, since only there can it show that a caller is not confined; "
            "`stella exec` and `stella call` work without it"
        )
    try:
        with closing(_new_socket()) as listener:
            listener.bind(daemon_address(root))
            reader, writer = os.pipe()
            if os.fork() == 0:
                _run_daemon(listener, writer, root, idle_s, run)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            _await_listener(root)
            return False
        raise StellaError(f"cannot start the daemon: {error.strerror}; run without it") from None
    os.close(writer)
    with open(reader, "rb") as pipe:
        if (word := pipe.read()) != _READY:
            why = word.decode(errors="replace") or "it was killed"
            raise StellaError(f"cannot start the daemon: {why}; run without it")
    return True


def start_if_absent(root: Path) -> None:
    """Run `stella daemon start`, with the limits and confinement of this process but no stream.

    If that fails, calls take the cold path as before.
    """
    if sys.platform != "linux":
        return
    with log.suppress(StellaError, OSError):
        if connection := _connect(root):
            connection.close()
            return
        import subprocess

        command = [own_script(), "daemon", "start", "--workspace", str(root)]
        null = subprocess.DEVNULL
        subprocess.run(command, stdin=null, stdout=null, stderr=null, check=False)


def stop(root: Path) -> int | None:
    """End the daemon, and a command that it is running. Returns its pid, if there was one."""
    if (connection := _connect(root)) is None:
        return None
    with connection:
        process = _daemon_process(connection, root)
    try:
        process.terminate()
        process.resume()
        if not _has_ended(process, _STOP_TIMEOUT_S):
            process.kill()
            _has_ended(process, _STOP_TIMEOUT_S)
    except psutil.NoSuchProcess as error:
        log.ignored(error)
    except psutil.AccessDenied:
        raise StellaError(
            f"this process may not signal the daemon ({process.pid}); stop it from outside"
        ) from None
    return process.pid


def _ask(connection: socket.socket) -> dict[str, Any]:
    """The daemon's counts, and why it or the executable would turn away a call from here."""
    call = CallRequest(0, os.fsencode(own_script()), [], dict(os.environb))
    request, why_cold = STATUS_REQUEST + call.encode(), None
    if not fits_in_a_request(request):
        request, why_cold = STATUS_REQUEST, "the environment is too large"
    if not has_default_signals():
        why_cold = "a signal is ignored or blocked, as under nohup or a script's &"
    connection.send(request)
    keys: dict[str, Any] = json.loads(connection.recv(1 << 16))
    return keys | {"why_cold": why_cold} if why_cold else keys


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _connect(root: Path) -> socket.socket | None:
    if sys.platform != "linux":
        return None
    connection = _new_socket()
    connection.setblocking(False)
    if (number := connection.connect_ex(daemon_address(root))) == 0:
        return connection
    connection.close()
    if number != errno.ECONNREFUSED:
        raise _name_is_taken(root, f"cannot be reached ({os.strerror(number)})")
    return None


def _await_listener(root: Path) -> None:
    """Another `stella daemon start` may have bound the name only just now."""
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    while (connection := _connect(root)) is None:
        if time.monotonic() > deadline:
            raise _name_is_taken(root, "is held by a process that does not listen")
        time.sleep(0.01)
    connection.close()


def _daemon_process(connection: socket.socket, root: Path) -> psutil.Process:
    """Anyone can take the name, and then leave the listener's pid to some other process."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
        pid, uid, _ = _UCRED.unpack(credentials)
        with log.suppress(psutil.Error):
            process = psutil.Process(pid)
            if uid == os.geteuid() and {"daemon", "start"} <= set(process.cmdline()):
                return process
    raise _name_is_taken(root, "is held by a process that is not your daemon")


def _name_is_taken(root: Path, what: str) -> StellaError:
    name = daemon_address(root)[1:].decode()
    return StellaError(
        f"the daemon's socket {what}, so calls take the cold path; "
        f"`ss -xap | grep {name}` shows which process has it"
    )


def _has_ended(process: psutil.Process, within_s: float) -> bool:
    """In a container with no init, nobody may ever reap it."""
    deadline = time.monotonic() + within_s
    while process.is_running():
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1:
            break
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _run_daemon(
    listener: socket.socket, ready: int, root: Path, idle_s: float, run: RunCall
) -> NoReturn:
    code = 1
    try:
        with open(ready, "wb") as pipe:
            try:
                _detach(keep=(listener.fileno(), ready))
                server = DaemonServer(listener, root, idle_s, run)
                # Here, since SO_PEERCRED names the process that listened.
                listener.listen(socket.SOMAXCONN)
                pipe.write(_READY)
            except OSError as error:
                pipe.write(str(error).encode(errors="replace"))
                raise
        # The modules last as long as the process, so the collector need not walk them again.
        gc.freeze()
        server.serve()
        code = 0
    finally:
        os._exit(code)


def _detach(keep: tuple[int, ...]) -> None:
    """Keep nothing of the process that started it, since each call brings its own."""
    os.setsid()
    if not sys.flags.safe_path:
        # With `python -m`, a command could plant a module there for a later call to import.
        del sys.path[0]
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd not in keep:
            # One of them was the listing's own.
            with log.suppress(OSError):
                os.close(fd)
    # Python ignores these two, and the launcher restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
