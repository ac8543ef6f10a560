"""`process-tree`, and keeping Stella's secrets."""

import os
import signal
import subprocess
import sys

import pytest
from confinements import CURRENT, NATIVE, OLDER, PYTHON, eventually, named, on, promising

from stella.sandbox import Command, is_secret

ON_ANOTHER_PROCESS = {
    "signal": "os.kill(pid, signal.SIGCONT)",
    "memory": "open(f'/proc/{pid}/mem', 'rb')",
    "environment": "assert open(f'/proc/{pid}/environ', 'rb').read()",
    "trace": "assert ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) == 0",
    "limits": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
}
# With no capability, and open to any tracer, so that only the sandbox protects it.
BYSTANDER = """
import ctypes, sys
libc = ctypes.CDLL(None)
libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
print(flush=True)
sys.stdin.read()
"""


def as_stella(machine, body):
    """A program that has a sandbox as Stella does, for tests that need it to be another process."""
    return [
        sys.executable,
        "-c",
        f"""
import os, pathlib
from stella.config.settings import SandboxSettings
from stella.sandbox import Command, WorkspaceSandbox
from stella.sandbox.backends import native
native.kernel_landlock_abi = lambda: {machine.abi}
settings = SandboxSettings(backend="{machine.backend}")
sandbox = WorkspaceSandbox.standalone(pathlib.Path.cwd(), settings)
def run(line, confined=True):
    return sandbox.run(Command(("bash", "-c", line), pathlib.Path.cwd(), 60), confined=confined)
{body}""",
    ]


@on(promising("process-tree"))
def test_no_outside_process_can_be_signalled_traced_or_limited(run, bare):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*PYTHON, "-c", BYSTANDER], **pipes) as bystander:
        bystander.stdout.readline()
        for name, action in ON_ANOTHER_PROCESS.items():
            script = f"import ctypes, os, resource, signal; pid = {bystander.pid}; {action}"
            bare([*PYTHON, "-c", script])

            assert run([*PYTHON, "-c", script]).exit_code == 1, name


@on(named(*NATIVE, machines=CURRENT + OLDER))
def test_nothing_outlives_the_call(run, sleepers):
    sleep = sleepers.command
    line = f"{sleep} & (setsid {sleep} &); (env -i sh -c 'setsid {sleep} &' &); sleep 0.05; exit 7"

    assert run(line).exit_code == 7
    assert sleepers.alive() == []


@on(promising("process-tree"))
def test_the_command_cannot_kill_or_stop_its_init(run, sleepers):
    outcome = run(f"(setsid {sleepers.command} &); kill -STOP $PPID; kill -KILL $PPID; exit 7")

    assert outcome.exit_code == 7
    assert sleepers.alive() == []


@on([each for each in OLDER if each.backend == "seccomp" and each.abi == 4])
def test_a_timeout_holds_even_where_the_init_can_be_stopped(run, sleepers):
    outcome = run(f"kill -STOP $PPID; {sleepers.command}", timeout=0.2)

    assert outcome.timed_out
    assert sleepers.alive() == []


@on(promising("process-tree", CURRENT))
def test_killing_stella_ends_the_command(machine, root, sleepers, tmp_path):
    body = f"run('(setsid {sleepers.command} &); {sleepers.command}')"
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(as_stella(machine, body), cwd=root, env=env) as stella:
        assert eventually(lambda: len(sleepers.alive()) == 2)

        stella.send_signal(signal.SIGKILL)

    assert eventually(lambda: not sleepers.alive())


@on(named(*NATIVE, machines=CURRENT + [each for each in OLDER if each.abi <= 1]))
def test_a_confined_command_cannot_read_stellas_keys(machine, bare):
    body = """
line = f"env; cat /proc/{os.getpid()}/environ /proc/$PPID/environ"
for confined in (False, True):
    print(b"sk-test-value" in run(line, confined).stdout)
print(run(f"(: < /proc/{os.getpid()}/mem) || (: < /proc/$PPID/mem)").exit_code)
"""
    env = {**os.environ, "ANTHROPIC_API_KEY": "sk-test-value"}

    assert bare(as_stella(machine, body), env=env) == b"True\nFalse\n1\n"


@on(CURRENT)
@pytest.mark.parametrize("confined", [False, True])
def test_secrets_are_not_inherited_unless_named(machine, sandbox_of, root, monkeypatch, confined):
    sandbox = sandbox_of(machine.backend, pass_env=("NPM_TOKEN",))
    line = "echo ${OPENAI_API_KEY-unset} $NPM_TOKEN $ORDINARY $GIVEN_TOKEN"
    command = Command(("sh", "-c", line), root, env={"GIVEN_TOKEN": "given"})
    sandbox.run(command, confined=confined)
    for name in ("OPENAI_API_KEY", "NPM_TOKEN", "ORDINARY"):
        monkeypatch.setenv(name, name.lower())

    assert sandbox.run(command, confined=confined).stdout == b"unset npm_token ordinary given\n"


def test_names_are_judged_by_whole_words():
    secrets = """ANTHROPIC_AUTH_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID GH_TOKEN PGPASSWORD
        MYSQL_PWD npm_config__authToken GOOGLE_APPLICATION_CREDENTIALS SENTRY_DSN GITHUB_PAT"""
    others = "PATH PWD OLDPWD SSH_AUTH_SOCK GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 TOKENIZERS_PARALLELISM"

    assert [name for name in secrets.split() if not is_secret(name)] == []
    assert [name for name in others.split() if is_secret(name)] == []
