"""Whether the process at the other end of a socket is as confined as this one. Linux only.

The rule is in native/launch/peer.c, which the `stella` executable uses too.
"""

import os
import socket
from pathlib import Path

from stella.core.errors import Declined
from stella.sandbox._launch import ffi, lib  # noqa: TID251


def daemon_address(root: Path) -> bytes:
    """The abstract address of this user's daemon for a workspace."""
    name = ffi.new("char[]", lib.PEER_NAME_BYTES)
    lib.peer_socket_name(os.fsencode(root), name)
    return b"\0" + bytes(ffi.string(name))


def encode_reply(exit_code: int | None) -> bytes:
    """What the executable expects: the exit code, or with None, that nothing ran."""
    if exit_code is None:
        return bytes((lib.PEER_DECLINED, 0))
    return bytes((lib.PEER_EXITED, exit_code & 0xFF))


def fits_in_a_request(message: bytes) -> bool:
    return len(message) <= int(lib.PEER_MAX_REQUEST_BYTES)


def has_default_signals() -> bool:
    """If not, the executable that this thread starts does not ask the daemon."""
    return bool(lib.peer_has_default_signals())


class PeerChecker:
    """Checks one peer after another. Its methods raise `Declined`, with the reason."""

    def __init__(self, timeout_ms: int) -> None:
        self._timeout_ms = timeout_ms
        self._peer = ffi.new("struct peer *")
        self._own = ffi.new("struct peer_profile *")
        self._buffer = ffi.new("char[]", lib.PEER_MAX_REQUEST_BYTES)

    def check(self, connection: socket.socket) -> None:
        """The client's side."""
        try:
            _require(lib.peer_handshake(self._peer, connection.fileno(), self._timeout_ms))
            lib.peer_read_own_profile(self._own)
            _require(lib.peer_difference(self._peer, self._own))
        finally:
            lib.peer_close(self._peer)

    def receive(self, connection: socket.socket, fds: list[int]) -> bytes:
        """The daemon's side: a checked peer's request. The caller closes what is added to `fds`."""
        peer, buffer = self._peer, self._buffer
        received = ffi.new("int[]", [-1] * lib.PEER_MAX_FDS)
        try:
            _require(lib.peer_handshake(peer, connection.fileno(), self._timeout_ms))
            lib.peer_read_own_profile(self._own)
            size = lib.peer_receive(peer, buffer, len(buffer), received, self._timeout_ms)
            fds += (fd for fd in received if fd >= 0)
            # Only now, so that the request was sent by a process as free as the one that is seen.
            _require(lib.peer_difference(peer, self._own))
        finally:
            lib.peer_close(peer)
        if size < 0:
            raise Declined("the caller itself sent no request")
        return bytes(ffi.unpack(buffer, size))


def _require(why_not: object) -> None:
    if why_not != ffi.NULL:
        raise Declined(ffi.string(why_not).decode())
