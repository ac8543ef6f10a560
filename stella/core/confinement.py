"""The sandbox's vocabulary, shared by the settings, the store and the summaries."""

from typing import Literal

from stella.core.frozen import frozen


@frozen
class Denial:
    """One attempt to reach an address that the sandbox refused."""

    call: str
    address: str | None
    program: str | None


@frozen
class Violation:
    """A broken rule. Any violation makes its run an error."""

    rule: Literal["only-write", "denial", "control-files"]
    detail: str


@frozen
class SandboxReport:
    """What a run's launches were held to: the guarantees are those that every confined one had."""

    # None for a run that could not start, whose settings may not have been read.
    scope: str | None
    backend: str | None
    guarantees: tuple[str, ...]
    unconfined_launches: int
    denials: tuple[Denial, ...]
