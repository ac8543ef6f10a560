"""Real programs, with no proxy variable. Each has its own resolver, or its own use of sockets."""

import importlib.util
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from confinements import PYTHON, on
from network_client import BOTH, counts
from network_servers import page
from private_network import RESOLVER6

SOURCES = Path(__file__).with_name("clients")
PORTS = {"http": 80, "https": 443}
TRUST = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
PAGE = page("allowed.test")

URLLIB = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
DNSPYTHON = """
import socket, sys, dns.resolver
name = sys.argv[1].removeprefix("http://")
connection = socket.create_connection((dns.resolver.resolve(name)[0].address, 80))
connection.sendall(f"GET / HTTP/1.1\\r\\nHost: {name}\\r\\n\\r\\n".encode())
print(connection.makefile().read())
"""
FETCH = "fetch(process.argv[1]).then(reply => reply.text()).then(console.log)"
C_ARES = """
const host = new URL(process.argv[1]).host
require("dns").promises.resolve(host).then(([address]) =>
    require("http").get({host: address, headers: {host}}, reply => reply.pipe(process.stdout)))
"""


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


class Program(NamedTuple):
    # The URL is added to it.
    argv: list
    # How it says that a name does not exist, as opposed to a lookup that failed or timed out.
    no_such_name: str
    success: str = PAGE
    schemes: tuple = ("http", "https")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")

    @cache
    def build(compiler, *arguments):
        environ = {**os.environ, "CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOPROXY": "off"}
        subprocess.run([need(compiler), *arguments], cwd=folder, env=environ, check=True)
        return folder

    return build


def curl(**_):
    return Program([need("curl"), "-qsS"], "Could not resolve host")


def python(**_):
    return Program([*PYTHON, "-c", URLLIB], "Name or service not known")


def dnspython(**_):
    return Program([sys.executable, "-c", DNSPYTHON], "NXDOMAIN", schemes=("http",))


def node_fetch(**_):
    return Program([need("node"), "-e", FETCH], "ENOTFOUND")


def node_resolve(**_):
    return Program([need("node"), "-e", C_ARES], "ENOTFOUND", schemes=("http",))


def java(built, **_):
    folder = built("javac", "-J-XX:TieredStopAtLevel=1", "-d", ".", SOURCES / "Get.java")
    options = ["-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", folder]
    return Program([need("java"), *options, "Get"], "UnknownHostException")


def go(built, **_):
    folder = built("go", "build", "-o", "get-go", SOURCES / "get.go")
    return Program([folder / "get-go"], "no such host")


def musl(built, **_):
    folder = built("musl-gcc", "-static", "-o", "get-musl", SOURCES / "get.c")
    return Program([folder / "get-musl"], "no such name", schemes=("http",))


def git(servers, bare, root, **_):
    commit = "git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m first"
    bare(["sh", "-c", f"git init -q origin && cd origin && {commit} && git update-server-info"])
    servers.publish(root / "origin" / ".git")
    line = 'to=$(mktemp -dp .) && git clone -q "$0" "$to" && git -C "$to" log --format=%s'
    return Program(["sh", "-c", line], "Could not resolve host", "first")


def pip(servers, environ, **_):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr(
            "demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n"
        )
        archive.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("demo-1.dist-info/RECORD", "")
    servers.files["/demo/"] = b'<!DOCTYPE html><a href="/demo-1-py3-none-any.whl">demo</a>'
    servers.files["/demo-1-py3-none-any.whl"] = wheel.getvalue()
    environ["PIP_CONFIG_FILE"] = os.devnull
    # A virtual environment that uv made has no pip.
    interpreter = sys.executable if importlib.util.find_spec("pip") else sys._base_executable
    argv = [interpreter, "-m", "pip", "install", "demo", "--upgrade", "--target", "site"]
    argv += ["--no-cache-dir", "--disable-pip-version-check", "--retries", "0", "-vv"]
    # It uses plain HTTP only for a trusted host, whose certificate it would not check.
    line = 'case $0 in http:*) export PIP_TRUSTED_HOST=allowed.test;; esac; exec {} -i "$0"'
    argv = ["sh", "-c", line.format(shlex.join(argv))]
    return Program(argv, "Name or service not known", "Successfully installed demo-1")


def npm(servers, **_):
    manifest = {"name": "demo", "version": "1.0.0"}
    with tarfile.open(fileobj=(package := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(content := json.dumps(manifest).encode())
        archive.addfile(entry, io.BytesIO(content))
    versions = {"1.0.0": {**manifest, "dist": {"tarball": "http://allowed.test/demo.tgz"}}}
    servers.files["/demo"] = json.dumps({"name": "demo", "versions": versions}).encode()
    servers.files["/demo.tgz"] = package.getvalue()
    # A new folder and cache each time, so that it has to fetch.
    line = f'cd "$(mktemp -dp .)" && {need("npm")} install demo --prefix . --cache cache'
    line += " --globalconfig /dev/null --no-audit --no-update-notifier --fetch-retries 0"
    return Program(["sh", "-c", f'{line} --registry "$0"'], "ENOTFOUND", "added 1 package")


@pytest.fixture
def program(request, built, servers, bare, root, environ, authority):
    environ |= dict.fromkeys(TRUST, authority)
    return request.param(built=built, servers=servers, bare=bare, root=root, environ=environ)


def each_of(*programs):
    return pytest.mark.parametrize("program", programs, indirect=True)


@pytest.fixture
def check(program, bare, start, servers):
    def check(schemes):
        bare([*program.argv, f"{schemes[-1]}://other.test"])
        assert "other.test" in servers.names_asked()
        servers.forget()
        urls = [f"{each}://allowed.test" for each in schemes] + [f"{schemes[-1]}://other.test"]

        call = start([[*program.argv, url] for url in urls], "allowed.test")

        for scheme in schemes:
            reached = call.outcome()
            assert (reached.exit_code, reached.denials) == (0, ()), reached
            assert program.success in reached.stdout.decode()
            assert ("allowed.test", PORTS[scheme]) in counts(reached)
        refused = call.outcome()
        assert refused.exit_code != 0
        assert program.no_such_name in (refused.stdout + refused.stderr).decode()
        assert {each.name for each in refused.denials} == {"other.test"}
        assert {name for name in servers.names_asked() if "allowed.test" not in name} == set()

    return check


@on(BOTH)
@each_of(curl, git, pip, npm, python, dnspython, node_fetch, node_resolve, java, go, musl)
def test_it_reaches_an_allowed_name_and_is_told_that_another_does_not_exist(program, check):
    check(program.schemes)


@on(BOTH)
@each_of(dnspython, node_resolve, go, musl)
def test_its_own_resolver_copes_with_ipv6_and_search_domains(program, check, network):
    """Each checks that a reply came from where it sent the query."""
    settings = f"nameserver {RESOLVER6}\nsearch team.svc.test svc.test\noptions ndots:5\n"
    network.write_etc("resolv.conf", settings)

    check(["http"])
