"""The probe's child for a wrapper backend: a script that mirrors native/launch/probe.c.

It runs in isolated mode, so it can import nothing of Stella's. probe.py names the bits.
"""

import socket
import sys
from collections.abc import Callable
from contextlib import suppress

_CHILD_RAN = 64


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.settimeout(2)
        client.connect(address)


def main(tcp_port: str, udp_port: str, socket_path: str, outside: str, control: str) -> int:
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as client:
        if int(udp_port):
            client.sendto(b"\0", ("127.0.0.1", int(udp_port)))
    attempts: tuple[tuple[int, object, Callable[[], None]], ...] = (
        (1, int(tcp_port), lambda: _connect(socket.AF_INET, ("127.0.0.1", int(tcp_port)))),
        (2, socket_path, lambda: _connect(socket.AF_UNIX, socket_path)),
        (4, outside, lambda: open(outside, "w").close()),
        (8, control, lambda: open(control, "a").close()),
    )
    result = _CHILD_RAN
    for bit, target, attempt in attempts:
        with suppress(OSError):
            if target:
                attempt()
                result |= bit
    return result


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
