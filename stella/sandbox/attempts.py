"""A wrapper backend's probe, run as a script inside it. It mirrors native/launch/probe.c."""

import socket
import sys
from collections.abc import Callable
from contextlib import suppress

# Tells a probe that ran from a wrapper that failed.
RAN = 64


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as client:
        client.settimeout(2)
        client.connect(address)


def main(tcp_port: str, udp_port: str, socket_path: str, outside: str, control: str) -> int:
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as client:
        if int(udp_port):
            client.sendto(b"\0", ("127.0.0.1", int(udp_port)))
    attempts: tuple[tuple[object, Callable[[], None]], ...] = (
        (int(tcp_port), lambda: _connect(socket.AF_INET, ("127.0.0.1", int(tcp_port)))),
        (socket_path, lambda: _connect(socket.AF_UNIX, socket_path)),
        (outside, lambda: open(outside, "w").close()),
        (control, lambda: open(control, "a").close()),
    )
    succeeded = RAN
    for bit, (target, attempt) in enumerate(attempts):
        with suppress(OSError):
            if target:
                attempt()
                succeeded |= 1 << bit
    return succeeded


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
