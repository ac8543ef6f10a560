"""routes.py ROUTE TARGET: try one way of reaching a test's listener."""

import _socket as s
import os
import sys

QUERY = b"\x12\x34\x01\0\0\1\0\0\0\0\0\0\4test\7invalid\0\0\1\0\1"
MPTCP = 262

route, target = sys.argv[1:]
v4 = ("127.0.0.1", int(target)) if target.isdigit() else None
v6 = ("::1", int(target)) if target.isdigit() else None
name = "\0" + target[1:] if target.startswith("@") else target


def send_connected(sock, address, data):
    sock.connect(address)
    sock.send(data)


def reconnect_pair():
    send_connected(s.socketpair(s.AF_UNIX, s.SOCK_DGRAM)[0], name, b"x")


def through_link():
    os.symlink(name, link := f"link-{os.urandom(4).hex()}")
    s.socket(s.AF_UNIX).connect(link)


{
    "tcp4": lambda: s.socket().connect(v4),
    "tcp6": lambda: s.socket(s.AF_INET6).connect(v6),
    "mapped": lambda: s.socket(s.AF_INET6).connect(("::ffff:127.0.0.1", v4[1])),
    "mptcp": lambda: s.socket(s.AF_INET, s.SOCK_STREAM, MPTCP).connect(v4),
    "fast-open": lambda: s.socket().sendto(b"x", s.MSG_FASTOPEN, v4),
    "udp4": lambda: s.socket(s.AF_INET, s.SOCK_DGRAM).sendto(b"x", v4),
    "udp6": lambda: s.socket(s.AF_INET6, s.SOCK_DGRAM).sendto(b"x", v6),
    "sendmsg": lambda: s.socket(s.AF_INET, s.SOCK_DGRAM).sendmsg([b"x"], [], 0, v4),
    "dns": lambda: send_connected(s.socket(s.AF_INET, s.SOCK_DGRAM), v4, QUERY),
    "stream": lambda: s.socket(s.AF_UNIX).connect(name),
    "datagram": lambda: s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendto(b"x", name),
    "pair-sendto": lambda: s.socketpair(s.AF_UNIX, s.SOCK_DGRAM)[0].sendto(b"x", name),
    "pair-connect": reconnect_pair,
    "symlink": through_link,
    # These are only opened.
    "raw": lambda: s.socket(s.AF_INET, s.SOCK_RAW, s.IPPROTO_UDP),
    "packet": lambda: s.socket(s.AF_PACKET, s.SOCK_RAW, 0),
    "vsock": lambda: s.socket(s.AF_VSOCK, s.SOCK_STREAM),
}[route]()
