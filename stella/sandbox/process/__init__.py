"""Start, supervise and drain a process. This module has the protocol that the supervisor uses."""

import errno
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import psutil


class ExitStatus(NamedTuple):
    """How a command's process ended."""

    # As `waitpid` gives it.
    wait_status: int
    cpu_time: float = 0.0
    # The command left processes running. A later report may say that they have ended.
    has_background: bool = False
    # Set if the program never ran.
    exec_errno: int | None = None

    @classmethod
    def of_failed_exec(cls, number: int) -> "ExitStatus":
        return cls((127 if number == errno.ENOENT else 126) << 8, exec_errno=number)


class Process(Protocol):
    """A command and its descendants. It is created first, and told what to run afterwards."""

    # Readable when there is a report for `read_report`.
    fd: int
    exit_status: ExitStatus | None = None
    # Given each `struct report` about the network. Only the native backends make any.
    on_network_report: Callable[[Any], None] | None = None
    # Given the number and the upper directory of each throwaway layer that is not empty.
    on_leftovers: Callable[[int, int], None] | None = None

    def script_path(self, fd: int) -> str:
        """The path at which the command can open its script, which is `fd` here."""

    def start(self, argv: Sequence[str], cwd: str, env: bytes, fds: Sequence[int]) -> None:
        """Run a program. A NUL ends each variable in `env`.

        `fds` are its stdio, and perhaps its script. They stay the caller's to close.
        """

    def read_report(self) -> None:
        """Read one report, such as a denial or the exit. Raises if the set-up failed."""

    def tree(self) -> "list[psutil.Process]":
        """The command and its descendants, as far as they are alive."""

    def send_signal(self, number: int) -> None: ...

    def kill(self) -> None:
        """Kill the whole tree, and wait until it is gone."""

    def has_background(self) -> bool:
        """Whether the command has exited, and processes that it left still run."""

    def is_tearing_down(self) -> bool:
        """Whether it has finished, but `close` would still have to wait for the kernel."""
        return False

    def close(self) -> bool:
        """Kill whatever is left, and free its resources.

        Returns whether it created the temporary folder itself, and could not remove it.
        """
