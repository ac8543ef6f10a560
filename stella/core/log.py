"""The debug log: the `stella` logger of `logging`. `STELLA_LOG=debug` prints it on stderr."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING, Any

from stella.core.errors import StellaError
from stella.core.text import one_line

if TYPE_CHECKING:
    import logging

_VARIABLE = "STELLA_LOG"
_FORMAT = "stella: %(levelname)s %(relativeCreated).0f ms %(module)s.%(funcName)s: %(message)s"


def debug(message: str, *values: object, stacklevel: int = 1) -> None:
    """As `logging.debug`."""
    # Importing `logging` would add a tenth to `stella exec`. Until some code has, nobody listens.
    if _stderr_handler() or "logging" in sys.modules:
        import logging

        logger = logging.getLogger("stella")
        if logger.isEnabledFor(logging.DEBUG):
            line = one_line(message % values if values else message)
            logger.debug(line, stacklevel=stacklevel + 1)


def ignored(error: BaseException, *, stacklevel: int = 1) -> None:
    """Log an error that the caller swallows on purpose."""
    # The text of any other error may quote a key, or what a server sent.
    text = f": {error}" if isinstance(error, OSError | StellaError) else ""
    debug("ignored %s%s", type(error).__name__, text, stacklevel=stacklevel + 1)


class suppress(contextlib.suppress):
    """`contextlib.suppress` that logs what it swallows."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is None or not super().__exit__(kind, error, traceback):
            return False
        ignored(error, stacklevel=2)
        return True


@contextlib.contextmanager
def buffered() -> Iterator[None]:
    """Hold the log back until the block ends, for a front end that draws on stderr."""
    handler, buffer = _stderr_handler(), io.StringIO()
    stderr = handler and handler.setStream(buffer)
    try:
        yield
    finally:
        if handler and stderr:
            handler.setStream(stderr)
            stderr.write(buffer.getvalue())


@cache
def _stderr_handler() -> "logging.StreamHandler[Any] | None":
    level = os.environ.get(_VARIABLE)
    if not level:
        return None
    import logging

    logger, handler = logging.getLogger("stella"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_FORMAT))
    logger.addHandler(handler)
    logger.propagate = False
    if level.lower() == "debug":
        logger.setLevel(logging.DEBUG)
    else:
        logger.warning("%s=%s is ignored; set it to debug", _VARIABLE, one_line(level, 80))
    return handler
