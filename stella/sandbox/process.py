"""What the supervisor needs of a launched command, however it was launched."""

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import psutil

    from stella.sandbox.denials import Record


class Ending(NamedTuple):
    # As `waitpid` gives it.
    status: int
    cpu_time: float = 0.0
    # An unconfined command left processes running.
    lingers: bool = False
    # exec's errno, if the program never ran.
    not_run: int | None = None

    @classmethod
    def unrunnable(cls, number: int) -> "Ending":
        return cls((127 if number == errno.ENOENT else 126) << 8, not_run=number)


class Process(Protocol):
    """A command and all that it starts. It is made first, and told what to run afterwards."""

    # Readable when `collect` has something to do.
    fd: int
    ending: Ending | None
    record: "Record"

    def script_path(self, fd: int) -> str:
        """Where the command will find the fourth of its descriptors."""

    def start(self, argv: Sequence[str], cwd: str, env: bytes, fds: Sequence[int]) -> None:
        """A NUL ends each variable in `env`.

        `fds` are its stdio, and perhaps its script. They stay the caller's to close.
        """

    def collect(self) -> None:
        """Take in one piece of news. A failed set-up is raised from here."""

    def members(self) -> "list[psutil.Process]": ...

    def send_signal(self, number: int) -> None: ...

    def end(self) -> None:
        """Kill the whole tree, and wait until it is gone."""

    def is_over(self) -> bool:
        """Whether what lingered has gone too."""

    def is_clearing(self) -> bool:
        """Whether it is over, but `release` would still have to wait for the kernel."""

    def release(self) -> bool:
        """End whatever is left, and free what the call holds.

        Returns whether it made the temporary folder itself, and could not remove it.
        """
