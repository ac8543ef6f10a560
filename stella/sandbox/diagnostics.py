"""What each backend enforces on this machine, for `stella doctor` and `stella bench`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.frozen import frozen
from stella.core.guarantees import Guarantee
from stella.policy import NetworkPolicy
from stella.sandbox.backends import BEST_FIRST, REGISTRY, capabilities_of, choose_backend
from stella.sandbox.backends.base import Limitation
from stella.sandbox.plan import plan_sockets
from stella.sandbox.sandbox import WorkspaceSandbox, egress_rules

__all__ = ["BEST_FIRST", "BackendReport", "Diagnosis", "can_prewarm", "diagnose", "probe"]


@frozen
class BackendReport:
    """What one backend's probe found. The fields are keys of `stella doctor`'s JSON."""

    available: bool
    guarantees: tuple[str, ...]
    why_not: str | None
    # The missing guarantees. Empty for a backend that is not available at all.
    gaps: Mapping[str, Limitation]
    records_denials: bool
    landlock_abi: int | None


@frozen
class Diagnosis:
    """Every backend's report, and whether a confined command could start with these settings."""

    # The one that a confined command would get, if any.
    backend: str | None
    backends: Mapping[str, BackendReport]
    # Each of these would stop a confined command from starting.
    problems: tuple[str, ...]
    warnings: tuple[str, ...]


def diagnose(workspace: Path, settings: SandboxSettings) -> Diagnosis:
    reports = {name: probe(name) for name in REGISTRY}
    try:
        chosen = choose_backend(settings.backend)
    except SandboxError as error:
        return Diagnosis(None, reports, (str(error),), ())
    warning = chosen.backend.workspace_warning(str(workspace))
    problems = tuple(chosen.unmet_requirements(settings))
    try:
        plan_sockets(egress_rules(settings, NetworkPolicy.LISTED).sockets)
        if settings.denies_reads and not problems:
            with closing(WorkspaceSandbox.standalone(workspace, settings)) as sandbox:
                sandbox.check()
    except SandboxError as error:
        problems += (str(error),)
    return Diagnosis(chosen.backend.name, reports, problems, (warning,) if warning else ())


def probe(name: str) -> BackendReport:
    """The report for one backend. Each is probed once in a process."""
    found = capabilities_of(name)
    if found.unavailable:
        return BackendReport(False, (), str(found.unavailable), {}, False, None)
    gaps = {guarantee.value: why for guarantee, why in found.gaps().items()}
    held = tuple(each.value for each in Guarantee if each not in gaps)
    records_denials, abi = found.backend.why_no_denials() is None, found.backend.landlock_abi
    return BackendReport(True, held, None, gaps, records_denials, abi)


def can_prewarm(name: str) -> bool:
    return REGISTRY[name].can_prewarm
