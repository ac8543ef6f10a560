"""Choose a backend, and decide whether a command may start on it."""

import sys
from collections.abc import Iterator

from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.fs.paths import is_within
from stella.policy import NetworkPolicy
from stella.sandbox.backends import Backend, Gap
from stella.sandbox.probe import probe
from stella.sandbox.values import Command

BEST_FIRST = ("seatbelt",) if sys.platform == "darwin" else ("namespaces", "seccomp", "unshare")
_NETWORK_GUARANTEES = ("network", "host-sockets", "private-loopback")
_ALLOWED = Gap("this command is allowed the network", "drop the requirement or the allowance")


def choose_backend(settings: SandboxSettings) -> Backend:
    """The one that was named, or else the best that denies the network, or else `none`."""
    if settings.backend:
        backend = probe(settings.backend)
        if backend.why_not:
            raise SandboxError(f"the {backend.name} backend is not available: {backend.why_not}")
        return backend
    for name in BEST_FIRST:
        if "network" in (backend := probe(name)).guarantees:
            return backend
    reasons = (f"{name}: {probe(name).gaps['network'].reason}" for name in BEST_FIRST)
    gap = Gap(f"no backend works here ({'; '.join(reasons)})", "see stella doctor")
    return probe("none")._replace(gaps=dict.fromkeys(probe("none").gaps, gap))


def admit(
    backend: Backend, settings: SandboxSettings, command: Command, workspace: str
) -> tuple[str, ...]:
    """The guarantees that will hold for this command. Raises if they are not enough."""
    if command.network is NetworkPolicy.ALLOW:
        backend = _with_network(backend)
    is_waived = command.network is not NetworkPolicy.DENY
    reasons = [*shortfall(backend, settings, is_waived=is_waived)]
    if command.view == "overlay" and backend.name != "namespaces":
        reasons.append(f"the {backend.name} backend has no overlay of the workspace")
    # On seccomp, all of /dev/shm is writable.
    if command.view == "read-only" and (
        "writes" not in backend.guarantees
        or (backend.name == "seccomp" and is_within(workspace, "/dev/shm"))
    ):
        reasons.append(f"the {backend.name} backend cannot make this workspace read-only")
    if reasons:
        raise SandboxError(f"the command was not started: {reasons[0]}")
    return backend.guarantees


def shortfall(
    backend: Backend, settings: SandboxSettings, *, is_waived: bool = False
) -> Iterator[str]:
    """What the settings ask for and the backend lacks. Only the default can be waived."""
    for wanted in dict.fromkeys(settings.require if is_waived else ("network", *settings.require)):
        if wanted not in backend.guarantees:
            yield (
                f"the {wanted} guarantee is required, and the {backend.name} backend lacks it: "
                f"{backend.gaps[wanted]}"
            )
    if settings.fail_on_denial and not backend.records_denials:
        yield f"--fail-on-denial needs a record of denials: {_why_no_record(backend)}"


def _with_network(backend: Backend) -> Backend:
    return backend._replace(
        guarantees=tuple(each for each in backend.guarantees if each not in _NETWORK_GUARANTEES),
        gaps={**backend.gaps, **dict.fromkeys(_NETWORK_GUARANTEES, _ALLOWED)},
        confinement=backend.confinement and backend.confinement._replace(records_denials=False),
    )


def _why_no_record(backend: Backend) -> Gap:
    if backend.gaps.get("network") is _ALLOWED:
        return _ALLOWED
    if backend.confinement is None:
        return Gap(f"the {backend.name} backend keeps none", "use namespaces or seccomp, on Linux")
    return Gap(
        "the kernel gives Stella no seccomp listener",
        "use Linux 5.9 or newer, outside any sandbox that has a listener of its own",
    )
