"""Run a Python program in a fork of a process that has already imported Stella.

Importing is most of what a short program costs. The fork is a process of its own, which can be
killed, with the test's environment. Nothing of Stella's has run in it. A test of what is imported,
or of the installed command itself, must start a new interpreter instead.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module

_PRELOADED = (
    "jsonschema_rs",
    "stella.session",
    "stella.store.conversations",
    "stella.store.format1",
    "stella.cli",
    *(f"stella.cli.commands.{name}" for name in ("call", "exec", "files", "gc", "runs", "undo")),
)


class WarmPython:
    def __init__(self):
        self._parent = None

    def run(self, program, *arguments, cwd="."):
        """As `subprocess.run` of `python -c`, with no input and with the output as text."""
        if self._parent is None:
            # Not sooner, so that it imports under a test's clean environment.
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            self._parent = subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)
        argv = ["-c", *map(str, arguments)]
        with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
            order = [program, argv, os.path.abspath(cwd), dict(os.environ), out.name, err.name]
            try:
                print(json.dumps(order), file=self._parent.stdin, flush=True)
                code = int(self._parent.stdout.readline())
            except BaseException:
                # Or the next program would get this one's exit code.
                self.close()
                raise
            return subprocess.CompletedProcess(argv, code, out.read(), err.read())

    def close(self):
        if parent := self._parent:
            self._parent = None
            with parent:
                parent.kill()


def _fork_for_each_order():
    """Returns only in a fork, with the program that it is to run."""
    for name in _PRELOADED:
        import_module(name)
    # Or each fork's collector would copy every page.
    gc.freeze()
    for line in sys.stdin:
        if pid := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
            continue
        program, sys.argv, cwd, environ, *outputs = json.loads(line)
        for number, path in enumerate((os.devnull, *outputs)):
            os.dup2(fd := os.open(path, os.O_RDWR), number)
            os.close(fd)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environ)
        return program
    sys.exit()


if __name__ == "__main__":
    exec(_fork_for_each_order(), {"__name__": "__main__"})
