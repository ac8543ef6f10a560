"""The standard streams. A closed pipe or a full disk loses output, but never stops a run."""

import io
import os
import select
import sys
from functools import cached_property
from typing import cast

from stella.config.locations import with_state_dir
from stella.core.errors import UsageError
from stella.core.limits import MAX_JSON_BYTES


class Stream:
    """An unbuffered UTF-8 output, whatever the locale. After a failure it drops the rest."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.failure: OSError | None = None
        # As `--state-dir` was given.
        self.state_dir: str | None = None
        self.is_terminal = os.isatty(descriptor)
        try:
            os.fstat(descriptor)
        except OSError as error:
            self.failure = error
            # Or the store would be opened under this number, and be printed into.
            while (filler := os.open(os.devnull, os.O_RDWR)) <= descriptor:
                os.set_inheritable(filler, True)
            os.close(filler)

    @cached_property
    def has_colour(self) -> bool:
        # At the top, this would slow the start of `stella --help`.
        from stella.diff import allows_colour

        return self.is_terminal and allows_colour()

    def write(self, data: str | bytes) -> None:
        rest = memoryview(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        while rest and self.failure is None:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                # Node and some CI runners hand down a pipe that does not block.
                select.select([], [self._descriptor], [])
            except OSError as error:
                self.failure = error

    def line(self, text: str = "") -> None:
        self.write(text + "\n")

    def advise(self, text: str) -> None:
        """Print a line of Stella's own, which may suggest a `stella` command."""
        self.line(with_state_dir(text, self.state_dir))

    def paint(self, text: str, style: str) -> str:
        """`style` is a name in `_STYLES`, several with spaces between, or "none"."""
        if not (self.has_colour and text) or style == "none":
            return text
        return f"\x1b[{';'.join(str(_STYLES[name]) for name in style.split())}m{text}\x1b[0m"


_STYLES = {"bold": 1, "dim": 2, "reverse": 7, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def confirmed(stream: Stream, question: str) -> bool:
    """Ask on `stream` and read the answer from stdin. Anything but a yes is a no."""
    stream.write(f"{question} [y/N] ")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def argument_or_stdin(
    argument: str, limit: int = MAX_JSON_BYTES, errors: str = "surrogateescape"
) -> str:
    """The argument itself, or for `-` all of stdin as text."""
    if argument != "-":
        return argument
    if sys.stdin is None:
        raise UsageError("`-` reads from stdin, which is closed; pipe the text in")
    # At the top, this would add 1 ms to `stella --help` and `stella diff`.
    from stella.fs.files import read_text_input

    stdin = cast("io.BufferedIOBase", sys.stdin.buffer)
    return read_text_input(stdin, limit, "the input on stdin", errors)


def restart_in_utf8() -> None:
    """Restart this process in UTF-8 mode if the locale gives Python another file name encoding.

    Stella prints and stores names as UTF-8 everywhere. Python can be told so only as it starts.
    """
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
