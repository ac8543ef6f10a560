"""The backends that put one of the system's programs in front of the command."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from stella.core.guarantees import Guarantee
from stella.policy import NetworkPolicy
from stella.sandbox.backends.base import Backend, Capabilities, Limitation, darwin_user_temp
from stella.sandbox.backends.native import user_namespace_remedy
from stella.sandbox.backends.probe import probe_wrapper
from stella.sandbox.plan import LaunchPlan

# Never from PATH, where an earlier command could have put a program of its own.
_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/run/current-system/sw/bin")
_SEATBELT_ALLOW_NETWORK = """
(allow network* system-socket)
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.dnssd.service")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.trustd.agent"))"""


class WrapperBackend(Backend):
    """What the wrappers share. Their probe cannot confirm `process-tree` or `private-loopback`."""

    program_name: ClassVar[str]

    def __init__(self) -> None:
        paths = (f"{folder}/{self.program_name}" for folder in _SYSTEM_FOLDERS)
        self.program = next((path for path in paths if os.access(path, os.X_OK)), "")

    @classmethod
    def probe(cls) -> Capabilities:
        backend = cls()
        if backend.program:
            return probe_wrapper(backend, backend.failure_remedy)
        why = Limitation(f"there is no /usr/bin/{cls.program_name}", "install it")
        return Capabilities.of_unavailable(backend, why)

    def failure_remedy(self) -> str:
        """What to do if the program fails in the probe."""
        return "run Stella outside any other sandbox"


class UnshareBackend(WrapperBackend):
    """util-linux's `unshare`, which gives the command an empty network namespace and no more."""

    name = "unshare"
    system = "Linux"
    program_name = "unshare"
    design_limitations = dict.fromkeys(
        (each for each in Guarantee if each not in (Guarantee.NETWORK, Guarantee.ALLOWLIST)),
        Limitation("the wrapper only takes the network away", "use namespaces or seccomp"),
    )

    def wrapper_argv(self, plan: LaunchPlan, temp: str) -> list[str]:
        return [self.program, "-r" if plan.network is NetworkPolicy.ALLOW else "-rn", "--"]

    def failure_remedy(self) -> str:
        return user_namespace_remedy()

    def runs_as_root(self) -> bool:
        return True


class SeatbeltBackend(WrapperBackend):
    """macOS's `sandbox-exec`, with the profile in seatbelt.sb and rules for the plan's paths."""

    name = "seatbelt"
    read_denial = "profile"
    system = "macOS"
    program_name = "sandbox-exec"
    design_limitations = dict.fromkeys(
        (Guarantee.PROCESS_TREE, Guarantee.PRIVATE_LOOPBACK),
        Limitation("macOS has no namespaces", "run Stella on Linux"),
    )
    ambiguous_write_errors = ("operation not permitted",)

    def added_variables(self, temp: str) -> bytes:
        """Make `mktemp` and Foundation use the private folder.

        They ignore TMPDIR, and ask `confstr` for the user's temporary folder, which other programs
        share. This variable moves that down by one name, as Chromium does for its sandboxes.
        """
        parent, name = os.path.split(temp)
        if (shared := darwin_user_temp()) and os.path.realpath(shared) == parent:
            return os.fsencode(f"DIRHELPER_USER_DIR_SUFFIX={name}\0")
        return b""

    def why_no_reads(self) -> Limitation | None:
        return self._why_no_reads

    @cached_property
    def _why_no_reads(self) -> Limitation | None:
        from stella.sandbox.backends.probe_reads import probe_reads

        return probe_reads(self)

    def wrapper_argv(self, plan: LaunchPlan, temp: str) -> list[str]:
        # Paths are passed as parameters, so that none is ever parsed as a part of the profile.
        parameters: list[str] = []

        def filters(kind: str, paths: Sequence[str]) -> str:
            first = len(parameters)
            parameters.extend(paths)
            return " ".join(f'({kind} (param "P{n}"))' for n in range(first, len(parameters)))

        writable, _, no_rename, read_only, _ = plan.mounts
        with open(os.path.join(os.path.dirname(__file__), "seatbelt.sb"), encoding="utf-8") as file:
            rules = [file.read()]
        rules.append(f"(allow file-write* file-link {filters('subpath', (*writable, temp))})")
        if read_only:
            rules.append(f"(deny file-write* file-link {filters('subpath', read_only)})")
        for path, is_denied in plan.reads.rules:
            # Not its metadata, by which git tells that a tracked file is unchanged.
            verb, below = "deny" if is_denied else "allow", filters("subpath", [path])
            rules.append(f"({verb} file-read-data file-read-xattr {below})")
        # The rules match paths, so a file that was renamed would lose its protection.
        fixed = filters("literal", (*writable, *no_rename, temp))
        rules.append(f"(deny file-write-unlink {fixed})")
        if plan.network is NetworkPolicy.ALLOW:
            rules.append(_SEATBELT_ALLOW_NETWORK)
        else:
            # Only the command itself can have put a socket in its new temporary folder.
            own = filters("subpath", [temp])
            rules.append(f"(allow network-bind network-inbound network-outbound {own})")
        defines = [word for n, path in enumerate(parameters) for word in ("-D", f"P{n}={path}")]
        return [self.program, "-p", "\n".join(rules), *defines, "--"]
