"""The same through the installed command, as a CI job uses it."""

import json
import sys

import pytest
import syscall_faults
from confinements import on
from network_client import BOTH
from network_servers import ECHO, page
from private_network import WEB
from stella_process import LIKE_DOCKER

FETCH = ["sh", "-c", "curl -qsS allowed.test; curl -qs second.test:8080; true"]


@pytest.fixture
def stella(bare, cli, machine):
    refusing = [sys.executable, syscall_faults.__file__] * LIKE_DOCKER

    def run(*arguments, before=(), **options):
        argv = [*before, *refusing, cli.path, "--sandbox-backend", machine.backend, *arguments]
        return bare(argv, **options).decode()

    return run


@on(BOTH)
def test_a_learned_policy_allows_that_step_and_no_more(stella, servers, root):
    pages = page("allowed.test") + page("second.test:8080")
    assert stella("exec", "--learn", "step.toml", "--", *FETCH) == pages
    strict = ["--policy", "step.toml", "--fail-on-denial", "exec", "--report", "report.json", "--"]

    assert stella(*strict, *FETCH) == pages
    servers.forget()
    stella(*strict, "sh", "-c", "curl -qs second.test other.test; true", exit_code=1)

    report = json.loads((root / "report.json").read_text())
    assert [each["name"] for each in report["denials"]] == ["second.test", "other.test"]
    assert "allowlist" in report["guarantees"]
    assert servers.reached() == []


@on(BOTH)
def test_a_socket_as_stdin_is_refused_with_a_list_as_without(stella, bare, servers):
    """The command could aim it anywhere, or just write to it."""
    connected = ["bash", "-c", f'exec "$@" <> /dev/tcp/{WEB}/{ECHO}', "bash"]
    write = ["sh", "-c", "echo leaked >&0"]
    bare([*connected, *write])
    assert servers.received() == b"leaked\n"
    servers.forget()

    stella("--allow-host", "allowed.test", "exec", "--", *write, before=connected, exit_code=125)

    assert servers.received() == b""
