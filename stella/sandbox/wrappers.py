"""The backends that put another program in front of the command."""

import errno
import os
from collections.abc import Callable, Sequence

from stella.sandbox.layout import Plan

# Never from PATH, where an earlier command could have put a program of its own.
_SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/run/current-system/sw/bin")
_MACOS_NETWORK = """
(allow network* system-socket)
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.dnssd.service")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.trustd.agent"))"""


def find_program(name: str) -> str | None:
    paths = (f"{folder}/{name}" for folder in _SYSTEM_FOLDERS)
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def unshare_prefix(program: str, plan: Plan, temp: str) -> list[str]:
    return [program, "-rn" if plan.deny_network else "-r", "--"]


def seatbelt_prefix(program: str, plan: Plan, temp: str) -> list[str]:
    """Paths go in as parameters, so none is ever read as a part of the profile."""
    parameters: list[str] = []

    def named(kind: str, paths: Sequence[str]) -> str:
        first = len(parameters)
        parameters.extend(paths)
        return " ".join(f'({kind} (param "P{n}"))' for n in range(first, len(parameters)))

    with open(os.path.join(os.path.dirname(__file__), "seatbelt.sb"), encoding="utf-8") as file:
        rules = [file.read()]
    rules.append(f"(allow file-write* file-link {named('subpath', (*plan.writable, temp))})")
    if plan.frozen:
        rules.append(f"(deny file-write* file-link {named('subpath', plan.frozen)})")
    # The rules follow names, so what is moved away from one would lose its protection.
    rules.append(
        f"(deny file-write-unlink {named('literal', (*plan.writable, *plan.pinned, temp))})"
    )
    if plan.deny_network:
        # Only the call itself can have put a socket in its new temporary folder.
        rules.append(
            f"(allow network-bind network-inbound network-outbound {named('subpath', [temp])})"
        )
    else:
        rules.append(_MACOS_NETWORK)
    definitions = [word for n, path in enumerate(parameters) for word in ("-D", f"P{n}={path}")]
    return [program, "-p", "\n".join(rules), *definitions, "--"]


WRAPPERS: dict[str, tuple[str, Callable[[str, Plan, str], list[str]]]] = {
    "unshare": ("unshare", unshare_prefix),
    "seatbelt": ("sandbox-exec", seatbelt_prefix),
}


def why_not_runnable(name: str, cwd: str, env: bytes) -> int | None:
    """exec's errno, foreseen: each wrapper would report it with an exit code of its own."""
    entries = os.fsdecode(env).split("\0")
    search = next((entry[5:] for entry in entries if entry.startswith("PATH=")), os.defpath)
    folders = [""] if "/" in name else search.split(":")
    found = [path for each in folders if os.path.exists(path := os.path.join(cwd, each, name))]
    if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in found):
        return None
    return errno.EACCES if found else errno.ENOENT
