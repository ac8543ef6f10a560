"""Tell the addresses that the sandbox refused from a program's own, and from routine probes."""

import os
import re
import stat
import sys

from stella.core.report import Denial

MAX_DENIALS = 1000
# Linux's values, which are the only ones that get here.
_UNIX, _INET, _INET6 = 1, 2, 10
# The C library asks these about users and hosts before it reads /etc.
_ROUTINE_SOCKETS = (
    *(f"{run}/{name}/" for run in ("/run", "/var/run") for name in ("nscd", "systemd/userdb")),
    "/var/lib/sss/pipes/nss",
)
# The name that the kernel picks for a socket bound to no name.
_AUTOMATIC_NAME = r"@[0-9a-f]{5}"
_LOOPBACK_WITHOUT_PORT = ("127.0.0.1:0", "[::1]:0")


class Record:
    """What one call tried."""

    def __init__(self) -> None:
        self.denials: list[Denial] = []
        self.uncounted = 0
        # The first address that the command was not allowed to serve on.
        self.refused_bind: str | None = None
        self._own_sockets: set[str] = set()

    def note(self, call: str, raw: bytes, program: str, cwd: str, *, refused: bool) -> None:
        family = int.from_bytes(raw[:2], sys.byteorder)
        address = _unix_address(raw[2:], cwd) if family == _UNIX else _ip_address(family, raw)
        if call == "bind":
            if family == _UNIX and address:
                self._own_sockets.add(_identity(address))
            # urllib3 binds there on import, to see if IPv6 works.
            if refused and address != "[::1]:0":
                self.refused_bind = self.refused_bind or address
        elif self._is_denial(family, address):
            if len(self.denials) < MAX_DENIALS:
                self.denials.append(Denial(call, address, program or None))
            else:
                self.uncounted += 1

    def _is_denial(self, family: int, address: str | None) -> bool:
        if address is None or family != _UNIX:
            # getaddrinfo connects to each of its answers, to sort them.
            return address not in _LOOPBACK_WITHOUT_PORT
        if address.startswith(_ROUTINE_SOCKETS) or _identity(address) in self._own_sockets:
            return False
        if address.startswith("@"):
            return not re.fullmatch(_AUTOMATIC_NAME, address)
        # Where there is no socket, it is not the sandbox that stood in the way.
        try:
            return stat.S_ISSOCK(os.stat(address).st_mode)
        except OSError:
            return False


def _identity(address: str) -> str:
    return address if address.startswith("@") else os.path.realpath(address)


def _unix_address(name: bytes, cwd: str) -> str | None:
    if name.startswith(b"\0"):
        return os.fsdecode(name.rstrip(b"\0").replace(b"\0", b"@")) or "@"
    return os.path.join(cwd, os.fsdecode(name.partition(b"\0")[0])) if name else None


def _ip_address(family: int, raw: bytes) -> str | None:
    port = int.from_bytes(raw[2:4], "big")
    if family == _INET and len(raw) >= 8:
        return f"{'.'.join(map(str, raw[4:8]))}:{port}"
    if family == _INET6 and len(raw) >= 24:
        import socket

        return f"[{socket.inet_ntop(socket.AF_INET6, raw[8:24])}]:{port}"
    return None
