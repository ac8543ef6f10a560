"""A test's end of tests/sandbox/egress/client.py, and the machines that those tests run on."""

import marshal
import os
import tempfile
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

from confinements import CURRENT, NATIVE, OLDER, PYTHON, named
from stella_process import LIKE_DOCKER

_BACKENDS = ["seccomp"] if LIKE_DOCKER else NATIVE
BOTH = named(*_BACKENDS)
EVERY_CAP = named(*_BACKENDS, machines=CURRENT + OLDER)
WITH_AND_WITHOUT_LANDLOCK = BOTH + [each for each in EVERY_CAP if each.abi == 0 and each in OLDER]

NO_SUCH_NAME = "EAI_NONAME"
# How a connection fails at once, whether in `connect` or just after it. A timeout is not here.
REFUSED = ("EACCES", "ECONNREFUSED", "ENETUNREACH", "ECONNRESET", "EPIPE", "EOF", "SSLEOFError")

_PROGRAM = Path(__file__).parent.parent / "sandbox" / "egress" / "client.py"


class Client:
    """A running client.py, whose functions are this object's methods.

    `launch` starts an argv. It returns something that is readable once the program has ended.
    """

    def __init__(self, workspace, launch):
        folder = tempfile.mkdtemp(dir=workspace)
        fifos = [f"{folder}/requests", f"{folder}/replies"]
        for each in fifos:
            os.mkfifo(each)
        # Opened for both, so that neither end waits for the other to open.
        self._requests = open(os.open(fifos[0], os.O_RDWR), "wb")  # noqa: SIM115
        self._replies = open(os.open(fifos[1], os.O_RDWR), "rb")  # noqa: SIM115
        self.call = launch((*PYTHON, str(_PROGRAM), *fifos))

    def __getattr__(self, name):
        return partial(self._invoke, name)

    def _invoke(self, name, *arguments, **keywords):
        self.begin(name, *arguments, **keywords)
        ready = wait([self._replies, self.call], 60)
        assert ready, f"{name} never returned"
        assert self._replies in ready, self.call.outcome()
        return marshal.load(self._replies)

    def begin(self, name, *arguments, **keywords):
        """Call a function, and do not wait for it."""
        self._send((name, arguments, keywords))

    def finish(self):
        """Let it exit, and return its `Outcome`."""
        self._send(None)
        outcome = self.call.outcome()
        assert outcome.exit_code == 0, outcome
        return outcome

    def close(self):
        """End it at its next read, and wait for that."""
        self._requests.close()
        wait([self.call], 60)
        self._replies.close()

    def _send(self, request):
        marshal.dump(request, self._requests)
        self._requests.flush()


def refusals(outcome):
    """The name and address of each denial."""
    return [(each.name, each.address) for each in outcome.denials]


def counts(outcome):
    """How many connections went to each host and port. For a command that is one program."""
    return {(each.host, each.port): each.count for each in outcome.connections}
