"""The allowlist, its records and `--learn`, through the installed command."""

import json
import subprocess
import tomllib
from contextlib import ExitStack

import pytest
from confinements import KERNEL_ABI, NATIVE, PYTHON, only_if
from listeners import Listener
from mcp_server import configure
from toolkit import install, rows
from trees import need

# Each argument is a port on the loopback, a socket's path, or a name that is only looked up.
CLIENT = """
import socket, sys
for target in sys.argv[1:]:
    try:
        if target.isdigit():
            socket.create_connection(("127.0.0.1", int(target))).close()
        elif "/" in target:
            socket.socket(socket.AF_UNIX).connect(target)
        else:
            socket.getaddrinfo(target, 443, socket.AF_INET)
    except OSError:
        pass
"""
native = pytest.mark.parametrize("backend", NATIVE, indirect=True) if NATIVE else only_if(False)


@pytest.fixture
def backend(request, monkeypatch):
    monkeypatch.setenv("STELLA_SANDBOX_BACKEND", request.param)
    return request.param


@pytest.fixture
def listen(root, tmp_path_factory):
    """Make a listener, which the client is first shown to reach without the sandbox."""
    (root / "client.py").write_text(CLIENT)
    with ExitStack() as stack:

        def listen(kind="tcp4"):
            listener = Listener(kind, tmp_path_factory.mktemp("s"))
            stack.enter_context(listener.socket)
            subprocess.run(client(listener.target), cwd=root, check=True)
            assert listener.was_reached(wait=5)
            listener.host = f"localhost:{listener.target}"
            return listener

        yield listen


@pytest.fixture
def execute(cli, root):
    def execute(*arguments, exit_code=0):
        done = cli("exec", "--report", root.parent / "report.json", *arguments)
        assert done.returncode == exit_code, done.stderr
        return json.loads((root.parent / "report.json").read_text()), done.stderr

    return execute


def client(*targets):
    return [*PYTHON, "client.py", *targets]


def bash(*targets):
    return "bash", {"command": " ".join(client(*targets))}


def counts(connections):
    return [(f"{each['host']}:{each['port']}", each["count"]) for each in connections]


def learned(path):
    return tomllib.loads(path.read_text())["sandbox"]


@native
def test_a_listed_port_is_reached_and_counted_and_another_is_denied(backend, execute, listen):
    listed, other = listen(), listen()
    command = client(listed.target, other.target, listed.target)

    report, stderr = execute("--allow-host", listed.host, "--", *command)

    assert (listed.was_reached(wait=5), other.was_reached()) == (True, False)
    assert counts(report["connections"]) == [(listed.host, 2)]
    assert report["connections"][0]["program"].startswith("python")
    assert [each["address"] for each in report["denials"]] == [other.address]
    assert f"denied connect to {other.address}" in stderr
    assert {"allowlist", "network"} & {*report["guarantees"]} == {"allowlist"}


@native
def test_a_command_serves_itself_with_no_denial(backend, execute):
    program = (
        "import socket; server = socket.create_server(('127.0.0.1', 0));"
        "socket.create_connection(server.getsockname()).send(b'x');"
        "assert server.accept()[0].recv(1) == b'x'"
    )

    report, stderr = execute("--fail-on-denial", "--", *PYTHON, "-c", program)

    assert (report["denials"], report["connections"], stderr) == ([], [], "")
    assert {"network", "private-loopback"} <= {*report["guarantees"]}


@native
def test_a_refused_lookup_is_named_on_stderr_in_the_report_and_in_the_store(
    backend, execute, listen, root
):
    report, stderr = execute("--", *client("updates.test"))

    assert "denied a lookup of updates.test by python" in stderr
    assert [each["name"] for each in report["denials"]] == ["updates.test"]
    assert rows(root, "SELECT name FROM denials") == [("updates.test",)]


@native
def test_an_expected_denial_stays_blocked_and_listed_and_does_not_fail(backend, execute, listen):
    known = listen()
    strict = ["--fail-on-denial", "--expect-denial", f"updates.test,{known.host}", "--"]

    report, _ = execute(*strict, *client("updates.test", known.target))
    failed, _ = execute(*strict, *client("other.test"), exit_code=1)

    assert (len(report["denials"]), known.was_reached()) == (2, False)
    assert ["other.test" in each["detail"] for each in failed["violations"]] == [True]


@only_if(KERNEL_ABI >= 9)
@native
def test_a_listed_socket_is_reached_and_carried_into_a_learned_policy(
    backend, execute, listen, root
):
    listed, other = listen("path-stream"), listen("path-stream")
    command = ["--", *client(listed.target, other.target)]

    _, stderr = execute("--allow-socket", listed.target, "--learn", "policy.toml", *command)
    assert (listed.was_reached(wait=5), other.was_reached()) == (True, False)
    report, _ = execute("--policy", "policy.toml", "--fail-on-denial", *command)

    assert learned(root / "policy.toml") == {
        "allow_hosts": [],
        "allow_sockets": [listed.target],
        "expected_denials": [other.target],
    }
    assert f"add --allow-socket {other.target}" in stderr
    assert (listed.was_reached(wait=5), other.was_reached()) == (True, False)
    assert "host-sockets" not in report["guarantees"]


@native
def test_a_projects_list_opens_nothing_until_it_is_trusted(backend, cli, execute, listen, root):
    listener = listen()
    (root / "stella.toml").write_text(f"[sandbox]\nallow_hosts = ['{listener.host}']")

    _, stderr = execute("--", *client(listener.target))
    assert ("ignored [sandbox] allow_hosts" in stderr, listener.was_reached()) == (True, False)

    cli("trust")
    execute("--", *client(listener.target))
    assert listener.was_reached(wait=5)


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--allow-host", "https://a.test"], {}, "no scheme"),
        (["--allow-host", "*"], {}, "a bare *"),
        (["--allow-network", "--allow-host", "a.test"], {}, "void the list in --allow-host"),
        (["--allow-network"], {"STELLA_ALLOW_HOST": "a.test"}, "void the list in --allow-host"),
        (["--allow-network", "--policy", "policy.toml"], {}, "[sandbox] allow_hosts"),
        (["--allow-network", "--allow-socket", "db"], {}, "void the list in --allow-socket"),
        (["--allow-network", "--learn", "policy.toml"], {}, "do not go together"),
        (["--learn", "policy.toml", "--sandbox-backend", "none"], {}, "--learn needs the relay"),
        (["--learn", "policy.toml", "--fail-on-denial"], {}, "learn without the flag"),
        (["--learn", "/proc/new/policy.toml"], {}, "cannot write the policy"),
        (["--learn", "."], {}, "cannot write the policy"),
    ],
)
def test_settings_that_cannot_work_start_nothing_and_lose_no_policy(
    execute, root, monkeypatch, flags, variables, words
):
    text = "[sandbox]\nallow_hosts = ['a.test']\n"
    (root / "policy.toml").write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    _, stderr = execute(*flags, "--", "touch", "ran", exit_code=125)

    assert words in stderr
    assert ((root / "ran").exists(), (root / "policy.toml").read_text()) == (False, text)


@native
def test_a_learned_policy_passes_the_same_command_and_no_other(backend, execute, listen, root):
    first, second = sorted([listen(), listen()], key=lambda each: int(each.target))
    other, command = listen(), client(second.target, first.target, second.target)
    strict = ["--policy", "ci/policy.toml", "--fail-on-denial", "--"]

    report, stderr = execute("--learn", "ci/policy.toml", "--", *command)

    assert learned(root / "ci/policy.toml") == {"allow_hosts": [first.host, second.host]}
    assert f"ci/policy.toml (allow_hosts: {first.host}, {second.host})" in stderr
    assert {"network", "allowlist"}.isdisjoint(report["guarantees"])
    assert (first.was_reached(wait=5), second.was_reached(wait=5)) == (True, True)
    execute(*strict, *command)
    assert (first.was_reached(wait=5), second.was_reached(wait=5)) == (True, True)
    execute(*strict, *client(other.target), exit_code=1)
    assert not other.was_reached()


@native
def test_a_name_that_was_only_looked_up_is_learned_as_expected(backend, cli, listen, root):
    need("unshare")
    need("ip")
    # Learning asks the machine's resolver, which a network namespace puts out of reach.
    offline = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$0" exec "$@"', cli.path]
    command = ["--", *client("b.test", "a.test", "b.test")]

    def run(*flags):
        argv = [*offline, *flags, *command]
        return subprocess.run(argv, cwd=root, capture_output=True, text=True, check=True).stderr

    stderr = run("--learn", "policy.toml")

    expected = {"allow_hosts": [], "expected_denials": ["a.test", "b.test"]}
    assert (learned(root / "policy.toml"), "denied" in stderr) == (expected, False)
    assert "denied a lookup of a.test" in run("--policy", "policy.toml", "--fail-on-denial")


@native
def test_a_failed_command_replaces_the_policy_too_and_its_link_is_not_followed(
    backend, execute, root
):
    victim = root.parent / "policy.toml"
    victim.write_text("as it was")
    (root / "policy.toml").write_text("[sandbox]\nallow_hosts = ['old.test']")
    plant = f"ln -sf {victim} policy.toml; exit 3"

    execute("--learn", "policy.toml", "--", "sh", "-c", plant, exit_code=3)
    report, _ = execute("--learn", "out/policy.toml", "--", "ln", "-s", "..", "out", exit_code=125)

    assert learned(root / "policy.toml") == {"allow_hosts": []}
    assert (victim.read_text(), report["exit_code"]) == ("as it was", 125)


@native
@pytest.mark.parametrize(("program", "code"), [("absent-program", 127), ("./policy.toml", 126)])
def test_a_command_that_cannot_start_leaves_the_policy(backend, execute, root, program, code):
    text = "[sandbox]\nallow_hosts = ['old.test']\n"
    (root / "policy.toml").write_text(text)

    _, stderr = execute("--learn", "policy.toml", "--", program, exit_code=code)

    assert ((root / "policy.toml").read_text(), "did not write" in stderr) == (text, True)


@native
def test_learning_keeps_the_other_settings_and_none_that_the_command_adds(backend, execute, root):
    policy = root / "policy.toml"
    policy.write_text("[sandbox]\nfail_on_denial = true\nallow_hosts = ['old.test']\n")
    policy.chmod(0o640)

    execute("--learn", policy, "--", "sh", "-c", "echo 'writable = [\"/\"]' >> policy.toml")

    assert learned(policy) == {"fail_on_denial": True, "allow_hosts": []}
    assert policy.stat().st_mode & 0o777 == 0o640


@native
def test_a_policy_can_be_learned_again_in_place(backend, execute, listen, root):
    listener = listen()
    (root / "policy.toml").write_text("[sandbox]\nallow_hosts = ['old.test']")

    execute("--policy", "policy.toml", "--learn", "policy.toml", "--", *client(listener.target))

    assert learned(root / "policy.toml") == {"allow_hosts": [listener.host]}


@native
def test_a_run_sums_its_connections_and_tells_the_model_what_was_refused(
    backend, cli, listen, script, user_scope
):
    listed = listen()
    configure(user_scope, s="plain")
    served = ("mcp__s__connect", {"port": int(listed.target)})
    model = script(bash(listed.target), served, bash(listed.target, "updates.test"), "Done.")
    flags = ["--sandbox", "all", "--allow-host", listed.host, "--model", model]

    summary = cli.json(*flags, "run", "--no-pipeline", "Fetch")

    sandbox, events = summary["sandbox"], summary["events"]
    assert sum(count for host, count in counts(sandbox["connections"]) if host == listed.host) == 3
    assert len({each["program"] for each in sandbox["connections"]}) == len(sandbox["connections"])
    assert "allowlist" in sandbox["guarantees"]
    assert [each["name"] for each in events if each["type"] == "denial"] == ["updates.test"]
    outputs = [each["output"] for each in events if each["type"] == "tool_result"]
    assert "[the sandbox refused a lookup of updates.test]" in outputs[-1]
    # The text for a person needs no server, whose SDK takes seconds to load.
    (user_scope / "mcp.toml").unlink()
    assert "denied: a lookup of updates.test by" in cli(*flags, "run", "--no-pipeline", "Go").stderr


@native
def test_a_foundry_tool_gets_the_list_only_if_it_is_in_network_allowlist(
    backend, cli, listen, root, script, user_scope
):
    listed, other = listen(), listen()
    line = " ".join(client(listed.target, other.target))
    install(root, "fetch", f'#!/bin/sh\n{line}\nwc -l < "$STELLA_INPUT_PATH"\n')
    model = script(("fetch", {"path": "notes.txt"}), ("bash", {"command": "true"}), "Done.")
    run = [
        "--sandbox",
        "all",
        "--allow-host",
        listed.host,
        "--model",
        model,
        "run",
        "--no-pipeline",
    ]

    denied = cli.json(*run, "Fetch")["sandbox"]
    assert (listed.was_reached(), other.was_reached(), denied["connections"]) == (False, False, [])
    # The tool had no network and `bash` had the list, so the list is what held for both.
    assert {"allowlist", "network"} & {*denied["guarantees"]} == {"allowlist"}

    (user_scope / "stella.toml").write_text("[foundry]\nnetwork_allowlist = ['fetch']")
    allowed = cli.json(*run, "Fetch")["sandbox"]
    assert (listed.was_reached(wait=5), other.was_reached()) == (True, False)
    assert counts(allowed["connections"]) == [(listed.host, 1)]
