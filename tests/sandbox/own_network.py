"""Run as `unshare -rnm python own_network.py BACKEND`: a network whose only host is this script.

It serves HTTP off the loopback and DNS on it, as Ubuntu does, and prints what reached them.
"""

import fcntl
import json
import select
import socket
import struct
import subprocess
import sys
from pathlib import Path

from stella.config.settings import SandboxSettings
from stella.sandbox import Command, WorkspaceSandbox

ADDRESS, RESOLVER = "192.0.2.7", "127.0.0.53"
SET_FLAGS, SET_ADDRESS = 0x8914, 0x8916
CLIENT = f"""
import socket
for attempt in (lambda: socket.create_connection(("{ADDRESS}", 80)),
                lambda: socket.getaddrinfo("test.invalid.", 80)):
    try:
        attempt()
    except OSError:
        pass
"""

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
with socket.socket() as control:
    fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH22x", b"lo", 1))
    address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(ADDRESS))
    fcntl.ioctl(control, SET_ADDRESS, address)
for name, text in (("resolv.conf", f"nameserver {RESOLVER}\n"), ("nsswitch.conf", "hosts: dns\n")):
    Path(name).write_text(text)
    subprocess.run(["mount", "--bind", name, f"/etc/{name}"], check=True)
web = socket.create_server((ADDRESS, 80))
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.bind((RESOLVER, 53))

sandbox = WorkspaceSandbox.standalone(Path.cwd(), SandboxSettings(backend=sys.argv[1]))
options = {"RES_OPTIONS": "timeout:1 attempts:1"}
command = Command((sys.executable, "-I", "-S", "-c", CLIENT), Path.cwd(), 60, env=options)
outcome = sandbox.run(command, confined=True)
confined = len(select.select([web, dns], [], [], 0)[0])
sandbox.run(command, confined=False)
unconfined = len(select.select([web, dns], [], [], 0)[0])
print(json.dumps([confined, unconfined, sorted({each.address for each in outcome.denials})]))
