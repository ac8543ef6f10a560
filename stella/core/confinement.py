"""The sandbox's vocabulary, shared by the settings, the store and the summaries."""

from dataclasses import dataclass
from typing import Literal

GUARANTEES = (
    "network",
    "host-sockets",
    "writes",
    "control-files",
    "process-tree",
    "private-loopback",
)
BACKENDS = ("namespaces", "seccomp", "unshare", "seatbelt", "none")


@dataclass(frozen=True)
class Denial:
    """One attempt to reach an address that the sandbox refused."""

    call: str
    address: str | None
    program: str | None


@dataclass(frozen=True)
class Violation:
    """A broken rule. Any violation makes its run an error."""

    rule: Literal["only-write", "denial", "control-files"]
    detail: str
