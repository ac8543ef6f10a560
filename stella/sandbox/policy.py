"""Choose a backend, and decide whether a command may start on it."""

import sys

from stella.core.errors import SandboxError
from stella.core.settings import SandboxSettings
from stella.sandbox.backends import Backend, Gap
from stella.sandbox.layout import is_within
from stella.sandbox.probe import probe
from stella.sandbox.values import Command

BEST_FIRST = ("seatbelt",) if sys.platform == "darwin" else ("namespaces", "seccomp", "unshare")
_NETWORK_GUARANTEES = ("network", "host-sockets", "private-loopback")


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
    held = backend.guarantees
    if command.allow_network:
        held = tuple(each for each in held if each not in _NETWORK_GUARANTEES)
    is_waived = command.allow_network or command.waive_network
    for wanted in settings.require if is_waived else ("network", *settings.require):
        if wanted not in held:
            raise _refusal(
                f"the {wanted} guarantee is required, but {_why(backend, command, wanted)}"
            )
    if settings.fail_on_denial and (command.allow_network or not backend.records_denials):
        why = "the network is allowed" if command.allow_network else why_no_record(backend)
        raise _refusal(f"--fail-on-denial needs a record of denials, but {why}")
    if command.view == "overlay" and backend.name != "namespaces":
        raise _refusal(f"the {backend.name} backend has no overlay of the workspace")
    if command.view == "read-only" and (
        "writes" not in held or (backend.name == "seccomp" and is_within(workspace, "/dev/shm"))
    ):
        raise _refusal(f"the {backend.name} backend cannot make this workspace read-only")
    return held


def why_no_record(backend: Backend) -> Gap:
    if backend.confinement is None:
        return Gap(f"the {backend.name} backend keeps none", "use namespaces or seccomp, on Linux")
    return Gap(
        "the kernel gives Stella no seccomp listener",
        "use Linux 5.9 or newer, outside any sandbox that has a listener of its own",
    )


def _why(backend: Backend, command: Command, guarantee: str) -> str:
    if command.allow_network and guarantee in _NETWORK_GUARANTEES:
        return "this command is allowed the network; drop one or the other"
    return f"the {backend.name} backend does not give it: {backend.gaps[guarantee]}"


def _refusal(why: str) -> SandboxError:
    return SandboxError(f"the command was not started: {why}")
