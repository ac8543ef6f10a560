"""What the sandbox adds to a connection, and to a transfer through the allowlist.

Each program times itself, in and out of the sandbox by turns, and talks only to this machine's
loopback. `abi4` imitates Linux 6.8, where the supervisor makes every connect on either backend.
"""

import socket
import subprocess
import sys
import threading
from contextlib import closing
from statistics import median

import pytest

from stella.config.settings import SandboxSettings
from stella.sandbox import Command, WorkspaceSandbox
from stella.sandbox.backends import capabilities_of, native
from stella.sandbox.diagnostics import probe

ROUNDS = 7
GIGABYTE = 10**9
CONNECTIONS = """
import socket, time
server = socket.create_server(("127.0.0.1", 0))
address, count = server.getsockname(), 3000
began = time.perf_counter()
for _ in range(count):
    with socket.socket() as client:
        client.connect(address)
        server.accept()[0].close()
print((time.perf_counter() - began) / count)
"""
TRANSFER = """
import socket, sys, time
port, direction, size = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
buffer = bytearray(10**6)
began = time.perf_counter()
with socket.create_connection(("127.0.0.1", port)) as client:
    client.sendall(direction.encode()[:1] + b"\\n")
    for _ in range(size // len(buffer) if direction == "upload" else 0):
        client.sendall(buffer)
    client.shutdown(socket.SHUT_WR)
    received = sum(iter(lambda: client.recv_into(buffer), 0))
assert received == (size if direction == "download" else len(str(size))), received
print(time.perf_counter() - began)
"""


@pytest.fixture(params=["namespaces", "seccomp", "namespaces abi4", "seccomp abi4"])
def compare(request, tmp_path, monkeypatch):
    """Returns the backend's label, and a program's median time without and with the sandbox."""
    backend, _, cap = request.param.partition(" abi")
    if cap:
        abi = min(int(cap), native.kernel_landlock_abi())
        monkeypatch.setattr(native, "kernel_landlock_abi", lambda: abi)
    capabilities_of.cache_clear()
    if not probe(backend).available:
        pytest.skip(f"{backend} does not work here")

    def compare(script, *arguments, hosts=()):
        argv = (sys.executable, "-I", "-S", "-c", script, *map(str, arguments))
        settings, bare, confined = SandboxSettings(backend=backend, allow_hosts=hosts), [], []
        with closing(WorkspaceSandbox.standalone(tmp_path, settings)) as sandbox:
            for _ in range(ROUNDS):
                bare.append(float(subprocess.check_output(argv)))
                confined.append(float(sandbox.run(Command(argv, tmp_path), confined=True).stdout))
        return request.param, median(bare), median(confined)

    yield compare
    capabilities_of.cache_clear()


@pytest.fixture
def port():
    def serve():
        buffer = bytearray(10**6)
        for _ in range(2 * ROUNDS):
            with server.accept()[0] as client:
                is_download = client.recv(2) == b"d\n"
                received = sum(iter(lambda client=client: client.recv_into(buffer), 0))
                for _ in range(GIGABYTE // len(buffer) if is_download else 0):
                    client.sendall(buffer)
                client.sendall(b"" if is_download else str(received).encode())

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


def test_a_connection_to_ones_own_loopback_costs_at_most_four_unconfined_ones(compare, report):
    backend, bare, confined = compare(CONNECTIONS)

    times = {"unconfined µs": f"{bare * 1e6:.1f}", "confined µs": f"{confined * 1e6:.1f}"}
    row = {"backend": backend, **times, "ratio": f"{confined / bare:.2f}"}
    report("Open, accept and close a connection", row)
    assert confined <= 4 * bare


@pytest.mark.parametrize("direction", ["download", "upload"])
def test_the_allowlist_moves_a_gigabyte_at_a_third_of_the_direct_speed(
    compare, report, port, direction
):
    hosts = (f"localhost:{port}",)

    backend, bare, confined = compare(TRANSFER, port, direction, GIGABYTE, hosts=hosts)

    speeds = {"direct GB/s": f"{1 / bare:.2f}", "relayed GB/s": f"{1 / confined:.2f}"}
    row = {"backend": backend, "direction": direction, **speeds, "share": f"{bare / confined:.2f}"}
    report("1 GB through the allowlist", row)
    assert confined <= 3 * bare
