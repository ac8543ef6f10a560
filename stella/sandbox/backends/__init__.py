"""The backends, and the choice between them.

To add one, write a class that implements `base.Backend`, list it in `_CLASSES`, and add its name to
`config.options.BACKENDS`.
"""

import sys
from functools import cache

from stella.config.settings import SandboxSettings
from stella.core import log
from stella.core.errors import SandboxError
from stella.core.guarantees import Guarantee
from stella.sandbox.backends.base import Backend, Capabilities, Limitation, NoBackend
from stella.sandbox.backends.native import NamespacesBackend, SeccompBackend
from stella.sandbox.backends.wrappers import SeatbeltBackend, UnshareBackend

# In order of preference.
_CLASSES: tuple[type[Backend], ...] = (
    NamespacesBackend,
    SeccompBackend,
    UnshareBackend,
    SeatbeltBackend,
    NoBackend,
)
_SYSTEM = {"linux": "Linux", "darwin": "macOS"}.get(sys.platform, sys.platform)

REGISTRY = {each.name: each for each in _CLASSES}
# The names of those that are tried when the settings name none.
BEST_FIRST = tuple(each.name for each in _CLASSES if each.system == _SYSTEM)


@cache
def capabilities_of(name: str) -> Capabilities:
    """Probe a backend. The result is never saved to disk, where a command could forge it."""
    backend = REGISTRY[name]
    if backend.system in (None, _SYSTEM):
        found = backend.probe()
    else:
        why = Limitation(f"it exists only on {backend.system}", "use another backend")
        found = Capabilities.of_unavailable(backend(), why)
    if found.unavailable:
        log.debug("%s is not available: %s", name, found.unavailable.reason)
    else:
        confirmed = found.guarantee_names(SandboxSettings())
        log.debug("%s confirmed: %s", name, ", ".join(confirmed) or "nothing")
        for guarantee, why in found.missing.items():
            log.debug("%s lacks %s: %s", name, guarantee, why.reason)
    return found


def choose_backend(name: str | None) -> Capabilities:
    """The backend that was named, or else the best that denies the network, or else `none`."""
    if name:
        found = capabilities_of(name)
        if found.unavailable:
            raise SandboxError(f"the {name} backend is not available: {found.unavailable}")
        log.debug("chose %s: the settings name it", name)
        return found
    reasons = []
    for candidate in BEST_FIRST:
        found = capabilities_of(candidate)
        if Guarantee.NETWORK not in found.missing:
            log.debug("chose %s: it is the best that denies the network", candidate)
            return found
        reasons.append(f"{candidate}: {found.missing[Guarantee.NETWORK].reason}")
        log.debug("passed over %s", reasons[-1])
    log.debug("chose %s: no backend denies the network", NoBackend.name)
    why = Limitation(f"no backend works here ({'; '.join(reasons)})", "see stella doctor")
    return Capabilities(NoBackend(), dict.fromkeys(Guarantee, why))
