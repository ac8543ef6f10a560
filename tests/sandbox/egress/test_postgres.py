"""PostgreSQL, started inside the sandbox and allowed outside it. It refuses to run as root."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from confinements import on
from network_client import BOTH, counts, refusals

# Debian keeps the server's programs off PATH.
INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="")
BIN = Path(INITDB).resolve().parent
PG_CTL = [BIN / "pg_ctl", "--silent", "--pgdata", "data", "--log", "log"]
QUERY = [BIN / "psql", "-XtA", "-h", "localhost", "-U", "test", "-c", "select 6 * 7", "postgres"]


@pytest.fixture(scope="module")
def new_cluster(network, tmp_path_factory):
    if not INITDB:
        pytest.skip("needs PostgreSQL")
    folder = tmp_path_factory.mktemp("cluster")
    argv = [INITDB, "--no-sync", "--no-locale", "--auth=trust", "--username=test", "data"]
    subprocess.run([*network.on_host(folder, ordinary=True), *argv], check=True)
    with (folder / "data" / "postgresql.conf").open("a") as settings:
        settings.write("unix_socket_directories = ''\nfsync = off\n")
    return folder / "data"


@pytest.fixture(autouse=True)
def cluster(new_cluster, root):
    shutil.copytree(new_cluster, root / "data")
    yield
    shutil.rmtree(root / "data")


@on(BOTH)
def test_a_server_that_is_started_inside_needs_no_list(start):
    steps = ([*PG_CTL, "start"], QUERY, [*PG_CTL, "stop"])
    line = " && ".join(shlex.join(map(str, each)) for each in steps)

    outcome = start([["sh", "-c", line]], ordinary=True, fail_on_denial=True).outcome()

    assert (outcome.exit_code, outcome.stdout) == (0, b"42\n"), outcome
    assert (outcome.denials, outcome.connections) == ((), ())


@on(BOTH)
def test_a_server_outside_is_reached_only_if_its_port_is_listed(start, bare, request):
    bare([*PG_CTL, "start"], ordinary=True)
    request.addfinalizer(lambda: bare([*PG_CTL, "stop", "--mode=immediate"], ordinary=True))
    assert bare(QUERY) == b"42\n"

    refused = start([QUERY], "localhost:5433").outcome()
    allowed = start([QUERY], "localhost:5432").outcome()

    assert refused.exit_code != 0
    assert (None, "127.0.0.1:5432") in refusals(refused)
    assert (allowed.stdout, allowed.denials) == (b"42\n", ())
    assert counts(allowed) == {("localhost", 5432): 1}
