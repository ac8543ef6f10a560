"""A real daemon for one test's workspace."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from stella.frontends import daemon

COMMAND = Path(sys.executable).with_name("stella")


class Daemon:
    def __init__(self, root):
        self.root = root
        self.process = psutil.Process(self.status().pid)

    def status(self):
        return daemon.status(self.root)

    def has_ended(self):
        try:
            return self.process.status() == psutil.STATUS_ZOMBIE and self.process.num_threads() == 1
        except psutil.NoSuchProcess:
            return True


@contextmanager
def running_daemon(root, *flags, command=(COMMAND,)):
    argv = [*command, "--workspace", root, "daemon", "start", *flags]
    subprocess.run(argv, stdout=subprocess.DEVNULL, check=True)
    try:
        yield Daemon(root)
    finally:
        daemon.stop(root)
