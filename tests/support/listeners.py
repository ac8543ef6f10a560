"""Sockets that a test opens for a command to aim at."""

import select
import socket
import uuid


class Listener:
    """`kind` is tcp4, tcp6, udp4, udp6, or path or abstract followed by -stream or -datagram."""

    def __init__(self, kind, folder):
        is_stream = kind.startswith("tcp") or kind.endswith("stream")
        name = uuid.uuid4().hex[:10]
        family, address = {
            "4": (socket.AF_INET, ("127.0.0.1", 0)),
            "6": (socket.AF_INET6, ("::1", 0)),
            "m": (socket.AF_UNIX, f"{folder}/{name}" if kind.startswith("path") else f"\0{name}"),
        }[kind[-1]]
        self.socket = socket.socket(family, socket.SOCK_STREAM if is_stream else socket.SOCK_DGRAM)
        self.socket.bind(address)
        if is_stream:
            self.socket.listen()
        self._is_stream = is_stream
        if family == socket.AF_UNIX:
            self.target = self.address = address.replace("\0", "@")
        else:
            self.target = str(self.socket.getsockname()[1])
            self.address = f"{'127.0.0.1' if kind[-1] == '4' else '[::1]'}:{self.target}"

    def was_reached(self, wait=0.0):
        """Since the last time that this was asked."""
        reached = False
        while select.select([self.socket], [], [], 0 if reached else wait)[0]:
            reached = True
            self.socket.accept()[0].close() if self._is_stream else self.socket.recv(512)
        return reached
