"""Every backend on this machine, for `stella doctor`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stella.config.options import BACKENDS
from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.sandbox.backends import Backend
from stella.sandbox.hints import closed_to_root
from stella.sandbox.policy import choose_backend, shortfall
from stella.sandbox.probe import probe


@dataclass(frozen=True)
class Missing:
    reason: str
    remedy: str


@dataclass(frozen=True)
class BackendReport:
    available: bool
    guarantees: tuple[str, ...]
    why_not: str | None
    # By guarantee. Empty for a backend that is not available at all.
    gaps: Mapping[str, Missing]
    records_denials: bool
    landlock_abi: int | None


@dataclass(frozen=True)
class Diagnosis:
    # The one that a confined command would get, if any.
    backend: str | None
    backends: Mapping[str, BackendReport]
    # Each of these would stop a confined command from starting.
    problems: tuple[str, ...]
    warnings: tuple[str, ...]


def diagnose(workspace: Path, settings: SandboxSettings) -> Diagnosis:
    backends = {name: _report(probe(name)) for name in BACKENDS}
    try:
        chosen = choose_backend(settings)
    except SandboxError as error:
        return Diagnosis(None, backends, (str(error),), ())
    closed = closed_to_root(chosen, str(workspace))
    problems = tuple(shortfall(chosen, settings))
    return Diagnosis(chosen.name, backends, problems, (closed,) if closed else ())


def _report(backend: Backend) -> BackendReport:
    gaps = {} if backend.why_not else backend.gaps
    return BackendReport(
        available=backend.why_not is None,
        guarantees=backend.guarantees,
        why_not=str(backend.why_not) if backend.why_not else None,
        gaps={guarantee: Missing(*gap) for guarantee, gap in gaps.items()},
        records_denials=backend.records_denials,
        landlock_abi=backend.confinement.landlock_abi if backend.confinement else None,
    )
