"""A real network file system: sshfs, talking to OpenSSH's SFTP server over a pair of sockets.

It is mounted in a namespace of its own, which the test's process is not in.
"""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from trees import need
from waiting import wait_until

_SERVERS = ("/usr/lib/openssh/sftp-server", "/usr/libexec/openssh/sftp-server")


class NetworkMount(NamedTuple):
    # The mount point. It is an empty folder to a program that was not started with `enter`.
    path: Path
    # The same files on the server's side. A write here is another machine's: inotify misses it.
    remote: Path
    # The start of an argv that runs in the mount's namespace, in `path`.
    enter: list[str]

    def run(self, *argv, **options):
        options = {"stdin": subprocess.DEVNULL, "text": True, "timeout": 120, **options}
        return subprocess.run([*self.enter, *argv], capture_output=True, check=False, **options)


@contextmanager
def mounted_over_sftp(folder):
    """Mount `folder/remote` on `folder/mount point`, with no caching."""
    for program in ("sshfs", "unshare", "nsenter"):
        need(program)
    server = next(filter(os.path.exists, _SERVERS), None)
    if not server or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs sftp-server and /dev/fuse")
    path, remote = folder.resolve() / "mount point", folder.resolve() / "remote"
    path.mkdir()
    remote.mkdir()
    options = "passive,dir_cache=no,attr_timeout=0,entry_timeout=0"
    client = ["unshare", "-rm", "sshfs", "-f", "-o", options, f":{remote}", path]
    with ExitStack() as stack:
        for argv, end in zip(([server], client), socket.socketpair(), strict=True):
            with end:
                process = stack.enter_context(subprocess.Popen(argv, stdin=end, stdout=end))
            stack.callback(process.kill)
        mounts = Path(f"/proc/{process.pid}/mountinfo")
        escaped = str(path).replace(" ", r"\040")
        wait_until(lambda: process.poll() is not None or escaped in mounts.read_text())
        if process.poll() is not None:
            pytest.skip("cannot mount FUSE in a user namespace")
        enter = ["nsenter", f"--target={process.pid}", "--preserve-credentials", "--user"]
        yield NetworkMount(path, remote, [*enter, "--mount", "env", "-C", str(path)])
