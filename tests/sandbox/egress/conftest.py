"""One private network for the folder, and new servers on it for each test.

`confined` starts a client in the sandbox. `control` is the same client with no sandbox.
"""

import os
import subprocess
from contextlib import closing
from functools import cache

import pytest
from confinements import AVAILABLE
from network_client import Client
from network_servers import Servers, make_certificates
from private_network import IP, PrivateNetwork
from stella_process import StellaProcess

from stella.config.settings import SandboxSettings
from stella.policy import NetworkPolicy
from stella.sandbox import Command

# The network is made with `unshare`. Where that is refused, there is nowhere safe to test.
collect_ignore_glob = [] if "unshare" in AVAILABLE else ["test_*.py"]


@pytest.fixture(scope="package")
def network(tmp_path_factory):
    if not IP:
        pytest.skip("needs iproute2")
    with closing(PrivateNetwork(tmp_path_factory.mktemp("etc"))) as network:
        yield network


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    return str(folder / "ca.pem"), make_certificates(folder)


@pytest.fixture
def authority(certificates):
    """The file of the authority that the TLS server's certificate comes from."""
    return certificates[0]


@pytest.fixture(autouse=True)
def servers(network, certificates):
    network.reset()
    with closing(Servers(network, certificates[1])) as servers:
        yield servers


@pytest.fixture
def environ(root):
    """Stella's whole environment, so that no mirror or proxy of the developer's is in it."""
    return {"PATH": os.environ["PATH"], "HOME": str(root), "STELLA_HOME": os.environ["STELLA_HOME"]}


@pytest.fixture(scope="package")
def shared_stella(network, request):
    @cache
    def get(abi, ordinary):
        stella = StellaProcess(network.on_host(ordinary=ordinary), abi)
        request.addfinalizer(stella.close)
        return stella

    return get


@pytest.fixture
def own_stella(network, machine):
    """A Stella process that no other test uses, for measuring it or killing it."""
    with closing(StellaProcess(network.on_host(), machine.abi)) as stella:
        yield stella


@pytest.fixture
def start(machine, root, environ, shared_stella, request):
    """Start argvs in turn with `hosts` allowed. Other keywords are the settings'."""

    def start(argvs, *hosts, policy=NetworkPolicy.LISTED, stella=None, ordinary=False, **settings):
        stella = stella or shared_stella(machine.abi, ordinary)
        settings = SandboxSettings(backend=machine.backend, allow_hosts=hosts, **settings)
        commands = [Command(tuple(map(str, argv)), root, 80, network=policy) for argv in argvs]
        call = stella.start(settings, commands, environ)
        request.addfinalizer(call.close)
        return call

    return start


@pytest.fixture
def confined(start, servers, root, request):
    """Start a `Client` in the sandbox. The servers forget what the control did before it."""

    def confined(*hosts, **options):
        servers.forget()
        client = Client(root, lambda argv: start([argv], *hosts, **options))
        request.addfinalizer(client.close)
        return client

    return confined


@pytest.fixture(scope="package")
def shared_control(network, tmp_path_factory):
    processes = []

    def launch(argv):
        processes.append(subprocess.Popen([*network.on_host(), *argv], stdout=subprocess.PIPE))
        return processes[0].stdout

    client = Client(tmp_path_factory.mktemp("control"), launch)
    with processes[0]:
        yield client
        client.begin("execute", "os._exit(0)")
        client.close()


@pytest.fixture
def control(shared_control):
    yield shared_control
    shared_control.close_all()


@pytest.fixture
def bare(network, root, environ):
    """Run an argv on the host with no sandbox, and check its exit code."""

    def run(argv, *, ordinary=False, exit_code=0):
        argv = [*network.on_host(root, ordinary=ordinary), *argv]
        done = subprocess.run(argv, env=environ, capture_output=True, timeout=80, check=False)
        assert done.returncode == exit_code, done.stdout + done.stderr
        return done.stdout

    return run
