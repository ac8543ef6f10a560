"""Pass on the pipes and files that a command line names as /dev/fd/N, as `<(…)` does.

Any other descriptor stays closed. One that a CI runner has leaked can be a pipe to the runner.
"""

import fcntl
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from stella.core.errors import LimitError

_NAME = r"(?<![\w./])/(?:dev|proc/self)/fd/([3-9]|[1-9]\d{1,8})\b"
# The launcher has its own use for the numbers below this, and room for this many others.
_LOWEST, _MOST = 5, 63


@contextmanager
def lent(argv: Sequence[str]) -> Iterator[tuple[tuple[str, ...], tuple[int, ...]]]:
    """The arguments to run with, and the descriptors that they name."""
    numbers = {fd: fd for fd in sorted(named_in(argv)) if is_passable(fd)}
    if len(numbers) > _MOST:
        raise LimitError(f"the command names more than {_MOST} descriptors; pass files instead")

    def renamed(match: re.Match[str]) -> str:
        return match[0].removesuffix(match[1]) + str(numbers.get(int(match[1]), match[1]))

    with ExitStack() as copies:
        for fd in [fd for fd in numbers if fd < _LOWEST]:
            numbers[fd] = fcntl.fcntl(fd, fcntl.F_DUPFD, _LOWEST)
            copies.callback(os.close, numbers[fd])
        yield tuple(re.sub(_NAME, renamed, word) for word in argv), tuple(sorted(numbers.values()))


def named_in(argv: Sequence[str]) -> set[int]:
    return {int(number) for word in argv for number in re.findall(_NAME, word)}


def is_passable(fd: int) -> bool:
    """Never a socket, nor a folder, which would show the files as they are outside the sandbox."""
    try:
        mode = os.fstat(fd).st_mode
        # Stella's own, such as its store, are not inheritable.
        return os.get_inheritable(fd) and (stat.S_ISFIFO(mode) or stat.S_ISREG(mode))
    except OSError:
        return False


def is_withheld(fd: int) -> bool:
    try:
        return os.get_inheritable(fd) and not is_passable(fd)
    except OSError:
        return False
