"""Errors that Stella expects. Each says what happened and what to do next, and has an exit code."""

import signal


class StellaError(Exception):
    """Something failed for a reason that the message explains."""

    exit_code = 1


class UsageError(StellaError):
    """The arguments or settings cannot work as given, so nothing was started."""

    exit_code = 2


class LimitError(StellaError):
    """An input is past one of the documented limits."""


class StoreError(StellaError):
    """The workspace's store cannot be opened or written."""


class StoreFull(StoreError):
    """The disk has no room for what the store was to hold."""


class ProviderError(StellaError):
    """The model could not be reached, or gave no usable reply."""


class SandboxError(StellaError):
    """The sandbox could not give what was required, so the command did not start."""


class ToolError(StellaError):
    """A tool refused or failed. The toolbox turns this into a result for the model."""


class NotAllowed(ToolError):
    """The user said no to a command. The message is for the model, and has their reason, if any."""

    def __init__(self, reason: str = "") -> None:
        advice = f", and said: {reason}" if reason else "; ask them, or do without it"
        super().__init__(f"the user did not allow this command{advice}")


class Declined(BaseException):
    """The daemon will not serve a call, and has run none of it. The caller takes the cold path."""


class Interrupted(KeyboardInterrupt):
    """A signal or a front end asked for a stop. It unwinds the stack exactly as Ctrl-C does."""

    def __init__(self, by: signal.Signals | None = None) -> None:
        super().__init__(f"interrupted by {by.name}" if by else "cancelled")
        self.by = by or signal.SIGINT
        self.exit_code = 128 + self.by


def as_interrupted(stop: BaseException | None) -> Interrupted:
    """Convert the plain `KeyboardInterrupt` of a program without Stella's signal handlers."""
    return stop if isinstance(stop, Interrupted) else Interrupted(signal.SIGINT)
