"""Launch a command, confine it and supervise it.

    command.py        `Command`, its environment, and `Outcome`
    api.py            `Sandbox` and `run_sandboxed`, for Python programs, with `threaded.py`
    sandbox.py        `WorkspaceSandbox`: checks a command's requirements, and starts it
    plan.py           what a sandbox is built from: its mounts, its network and its descriptors
    pool.py           hands out sandbox instances, and prewarms the next one
    backends/         one class for each way to confine, and the probe that tests them
    process/          starts a process, enforces its limits and drains its output
    egress/           what it tries on the network: the record, the DNS stub and the relay
    toolchains/       lets /tmp and the user's caches be written, and keeps the real ones unchanged
    session_temp.py   the $TMPDIR that a session's commands share
    running.py        turns a finished process into an `Outcome`, with the three `*hints.py`
    leftovers.py      names what a command wrote that is thrown away
    write_advice.py   chooses the `--writable` flag for a hint or a notice
    control_files.py  reports the control files that a command changed
    peer.py           whether the process at the other end of a socket is as confined as this one

Other packages import only this module, `api`, `diagnostics` and `peer`.
"""

from stella.sandbox.command import SCRIPT, Command, Outcome, is_secret, secret_values
from stella.sandbox.running import Service
from stella.sandbox.sandbox import WorkspaceSandbox

__all__ = [
    "SCRIPT",
    "Command",
    "Outcome",
    "Service",
    "WorkspaceSandbox",
    "is_secret",
    "secret_values",
]
