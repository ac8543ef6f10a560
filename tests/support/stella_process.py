"""A process that uses Stella's sandbox on a `PrivateNetwork`'s host, on a test's behalf.

As a program, `stella_process.py ABI` is that process, with Landlock capped at that ABI. It is
given a socket for each call, reads the command from it, and writes back the outcome.
"""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import syscall_faults

import stella
from stella.sandbox import WorkspaceSandbox
from stella.sandbox.backends import native

# The network needs a user namespace, so only the process inside it can be refused one.
LIKE_DOCKER = bool(os.environ.get("REFUSE_LIKE_DOCKER"))


class StellaProcess:
    def __init__(self, on_host, abi):
        # The same build as the tests', which .ci/sanitize-launch replaces.
        variables = [f"PYTHONPATH={Path(stella.__file__).parent.parent}"]
        variables += [f"LD_PRELOAD={os.environ.get('SANITIZER_PRELOAD', '')}"]
        argv = [*on_host, *variables, sys.executable, __file__, str(abi)]
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(argv, stdin=theirs)
        self.process = psutil.Process(self._child.pid)

    def start(self, settings, commands, environ):
        """Run the commands in turn, in one new sandbox. `environ` becomes Stella's own."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._channel, [b"."], [theirs.fileno()])
        call = Call(ours.detach())
        call.send((settings, commands, environ))
        return call

    def close(self):
        self._channel.close()
        self._child.kill()
        self._child.wait()


class Call(Connection):
    def outcome(self):
        """Wait for the next command to end. Raises what the sandbox raised."""
        assert self.poll(90), "the call never ended"
        if isinstance(result := self.recv(), Exception):
            raise result
        return result


def _serve_call(call):
    with call, suppress(ConnectionError):
        settings, commands, environ = call.recv()
        if environ != os.environ:
            os.environ.clear()
            os.environ.update(environ)
        try:
            with closing(WorkspaceSandbox.standalone(commands[0].cwd, settings)) as sandbox:
                for command in commands:
                    is_last = command is commands[-1]
                    call.send(sandbox.run(command, confined=True, is_last=is_last))
        except Exception as error:  # noqa: BLE001 - the test raises it
            call.send(error)


def _serve(abi):
    native.kernel_landlock_abi = lambda: abi
    if LIKE_DOCKER:
        syscall_faults.refuse_like_docker()
    test = socket.socket(fileno=0)
    while fds := socket.recv_fds(test, 1, 1)[1]:
        os.set_inheritable(fds[0], False)
        threading.Thread(target=_serve_call, args=(Connection(fds[0]),), daemon=True).start()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
