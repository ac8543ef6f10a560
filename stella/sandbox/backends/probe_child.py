"""The probe's child for a wrapper backend: a script that mirrors native/launch/probe.c.

It runs in isolated mode, so it can import nothing of Stella's. The bits are those in probe.py.
"""

import socket
import sys
from contextlib import suppress  # noqa: TID251

_REACHED_PORT, _REACHED_SOCKET, _WROTE_OUTSIDE, _WROTE_CONTROL_FILE = 1, 2, 4, 8
_CHILD_RAN = 64


def _connects(family: int, address: str | tuple[str, int]) -> bool:
    with suppress(OSError), socket.socket(family) as client:
        client.settimeout(2)
        client.connect(address)
        return True
    return False


def main(tcp_port: str, udp_port: str, socket_path: str, outside: str, control: str) -> int:
    # An empty target is one that Stella could not listen on.
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as client:
        if udp_port:
            client.sendto(b"\0", ("127.0.0.1", int(udp_port)))
    result = _CHILD_RAN
    if tcp_port and _connects(socket.AF_INET, ("127.0.0.1", int(tcp_port))):
        result |= _REACHED_PORT
    if socket_path and _connects(socket.AF_UNIX, socket_path):
        result |= _REACHED_SOCKET
    with suppress(OSError), open(outside, "w"):
        result |= _WROTE_OUTSIDE
    with suppress(OSError), open(control, "a"):
        result |= _WROTE_CONTROL_FILE
    return result


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
