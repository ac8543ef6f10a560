"""Run as `unshare -rn python second_host.py`: a network of two hosts, both of them this script's.

It prints whether the second host reaches a server on the wildcard, and whether that server, which
root started, gets port 80.
"""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from stella.config.settings import SandboxSettings
from stella.sandbox import Command, Service, WorkspaceSandbox

PYTHON = (sys.executable, "-I", "-S", "-c")
SERVER = """
import socket
server = socket.create_server(("", 8000))
try:
    print(bool(socket.create_server(("", 80))), flush=True)
except PermissionError:
    print(False, flush=True)
input()
"""
SECOND_HOST = """
import os, socket, sys
print(flush=True)
input()
os.system("ip address add 192.0.2.2/24 dev far && ip link set far up")
for _ in sys.stdin:
    print(socket.socket().connect_ex(("192.0.2.1", 8000)) == 0, flush=True)
"""

pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
with subprocess.Popen(["unshare", "-n", *PYTHON, SECOND_HOST], **pipes) as far:
    far.stdout.readline()
    setup = f"""link set lo up
    link add near type veth peer name far netns {far.pid}
    address add 192.0.2.1/24 dev near
    link set near up"""
    subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
    print(file=far.stdin, flush=True)
    with closing(
        WorkspaceSandbox.standalone(Path.cwd(), SandboxSettings(backend="seccomp"))
    ) as sandbox:
        for confined in (False, True):
            command = Command((*PYTHON, SERVER), Path.cwd(), 60)
            with closing(Service(sandbox.start_service(command, confined=confined))) as server:
                has_port_80 = server.stdout.readline().decode().strip()
                print(file=far.stdin, flush=True)
                was_reached = far.stdout.readline().strip()
                print("confined" if confined else "unconfined", was_reached, has_port_80)
