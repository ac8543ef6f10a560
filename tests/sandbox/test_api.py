"""`stella.Sandbox`, and the keywords that `run_sandboxed` shares with it."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import fields
from functools import partial

import pytest
from confinements import CURRENT, NATIVE, PYTHON, eventually, named, on, promising

import stella
from stella.config.settings import SandboxSettings

WRITING = promising("writes", CURRENT)


@pytest.fixture
def sandbox(root):
    with stella.Sandbox(root) as sandbox:
        yield sandbox


@pytest.fixture(params=["run", "arun", "run_sandboxed"])
def call(request, root):
    """Each of the three ways to run a command."""
    if request.param == "run_sandboxed":
        yield partial(stella.run_sandboxed, cwd=root)
        return
    with stella.Sandbox(root) as sandbox:
        if request.param == "run":
            yield sandbox.run
        else:
            yield lambda argv, **keywords: asyncio.run(sandbox.arun(argv, **keywords))


def tree_of(sleepers):
    """A command with a child in another session. It prints a line, and never ends."""
    detached = f"import os; os.setsid(); os.execvp('sleep', {sleepers.command.split()})"
    return ["sh", "-c", f'"$@" & echo started; {sleepers.command}', "sh", *PYTHON, "-c", detached]


def test_a_command_gets_its_input_and_variables_but_no_inherited_secret(call, monkeypatch, root):
    monkeypatch.setenv("SERVICE_TOKEN", "made-up")
    monkeypatch.setenv("INHERITED", "kept")
    argv = ["sh", "-c", 'cat; echo " $INHERITED,$SERVICE_TOKEN,$GIVEN_TOKEN,$PLACE"']

    outcome = call(argv, input="é", env={"GIVEN_TOKEN": "given", "PLACE": root})

    assert outcome.stdout.decode() == f"é kept,,given,{root}\n"
    assert call(["wc", "-c"], input=bytes(3_000_000)).stdout.split() == [b"3000000"]


def test_on_output_gets_every_byte_on_the_callers_thread_though_the_outcome_keeps_less(call):
    got, threads = {"stdout": bytearray(), "stderr": bytearray()}, set()

    def on_output(stream, data):
        got[stream] += data
        threads.add(threading.current_thread())

    outcome = call(["sh", "-c", "seq 500001; echo oops >&2"], on_output=on_output)

    assert got["stdout"].split() == [b"%d" % n for n in range(1, 500_002)]
    assert got["stderr"] == outcome.stderr == b"oops\n"
    assert len(outcome.stdout) < len(got["stdout"])
    assert threads == {threading.current_thread()}


def test_on_output_is_told_why_a_program_could_not_run(call):
    got = []

    outcome = call(["no-such-program"], on_output=lambda *chunk: got.append(chunk))

    assert (outcome.exit_code, got) == (127, [("stderr", outcome.stderr)])


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_in_on_output_is_raised_once_the_tree_is_gone(call, sleepers, error):
    def on_output(*_):
        assert eventually(lambda: len(sleepers.alive()) == 2)
        raise error("from the callback")

    with pytest.raises(error, match="from the callback"):
        call(tree_of(sleepers), on_output=on_output)

    assert sleepers.alive() == []
    assert call(["true"]).exit_code == 0


def test_a_blocked_on_output_holds_up_the_output_but_not_the_timeout(sandbox, sleepers):
    sizes = []

    def on_output(_, data):
        if not sizes:
            assert eventually(lambda: not sleepers.alive())
        sizes.append(len(data))

    line = f"{sleepers.command} & sleep 0.1; exec cat /dev/zero"
    outcome = sandbox.run(["sh", "-c", line], timeout=0.5, on_output=on_output)

    assert outcome.timed_out
    assert sum(sizes) == outcome.output_bytes < 2 << 20


def test_on_output_may_run_another_command_and_close_the_sandbox(sandbox, sleepers):
    def on_output(*_):
        assert sandbox.run(["echo", "inner"]).stdout == b"inner\n"
        sandbox.close()

    with pytest.raises(stella.UsageError, match="was closed"):
        sandbox.run(tree_of(sleepers), on_output=on_output)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"argv": "touch ran"}, "list of words"),
        ({"argv": None}, "list of words"),
        ({"argv": ["touch", "ran", 5]}, "each word of argv must be a string or a path, not 5"),
        ({"argv": ["touch", "ran", "\ud800"]}, "each word of argv"),
        ({"input": 5}, "input must be bytes or a string"),
        ({"input": "\ud800"}, "input cannot be UTF-8"),
        ({"env": ["A=b"]}, "env must be a mapping"),
        ({"env": {"A=b": "c"}}, "has no ="),
        ({"env": {"A": 1}}, r"env\['A'\] must be a string"),
        ({"cwd": 5}, "cwd must be"),
        ({"cwd": "a\0b"}, "no NUL"),
        ({"timeout": "5"}, "number of seconds"),
        ({"on_output": "print"}, "on_output must be a function"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_runs(call, root, keywords, message):
    with pytest.raises(stella.UsageError, match=message):
        call(**{"argv": ["touch", "ran"], **keywords})

    assert not (root / "ran").exists()


def test_run_refuses_a_callback_that_it_could_not_await(sandbox):
    with pytest.raises(stella.UsageError, match=r"use Sandbox\.arun"):
        sandbox.run(["true"], on_output=asyncio.sleep)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 5}, "no option memory; the nearest is memory_mb"),
        ({"allow_host": ["example.com"]}, "here it is allow_hosts"),
        ({"scope": "all"}, "no option scope"),
        ({"memory_mb": 0}, "memory_mb must be a whole number"),
        ({"allow_hosts": ["http://example.com/a"]}, "allow_hosts cannot be"),
    ],
)
def test_a_bad_option_is_named(root, options, message):
    with pytest.raises(stella.UsageError, match=message):
        stella.Sandbox(root, **options)
    with pytest.raises(stella.UsageError, match=message):
        stella.run_sandboxed(["true"], cwd=root, **options)


def test_every_setting_of_the_sandbox_is_an_option(root):
    options = {each.name: each.default for each in fields(SandboxSettings) if each.name != "scope"}

    assert stella.run_sandboxed(["true"], cwd=root, **options).exit_code == 0


def test_a_sandbox_that_cannot_work_says_so_when_it_is_made(root):
    with pytest.raises(stella.UsageError, match="is not a folder"):
        stella.Sandbox(root / "missing")
    with pytest.raises(stella.SandboxError, match="network guarantee is required"):
        stella.Sandbox(root, backend="none")


@on(WRITING)
def test_only_its_options_widen_it_not_a_file_a_variable_or_cwd(
    machine, root, outside, monkeypatch
):
    (root / "stella.toml").write_text(f'[sandbox]\nwritable = ["{outside}"]\n')
    monkeypatch.setenv("STELLA_TRUST_PROJECT", "1")
    monkeypatch.setenv("STELLA_WRITABLE", str(outside))

    with stella.Sandbox(root, backend=machine.backend) as sandbox:
        assert sandbox.run(["touch", "denied"], cwd=outside).backend == machine.backend
    with stella.Sandbox(root, backend=machine.backend, writable=[outside]) as sandbox:
        sandbox.run(["touch", "allowed"], cwd=outside)

    assert os.listdir(outside) == ["allowed"]


def test_each_call_in_a_loop_of_run_sandboxed_gets_its_own_options(root, outside):
    for name in "abc":
        stella.run_sandboxed(["touch", outside / name], cwd=root, writable=[outside])
    stella.run_sandboxed(["touch", outside / "d"], cwd=root)

    assert sorted(os.listdir(outside)) == ["a", "b", "c"]


@on(named(*NATIVE))
def test_an_allowed_host_is_reached_and_another_is_a_violation(machine, root, listen):
    allowed, other = (listen("tcp4").socket.getsockname()[1] for _ in range(2))
    options = {"allow_hosts": [f"localhost:{allowed}"], "fail_on_denial": True}

    with stella.Sandbox(root, backend=machine.backend, **options) as sandbox:
        first, second = (
            sandbox.run(["bash", "-c", f": > /dev/tcp/127.0.0.1/{port}"])
            for port in (allowed, other)
        )

    assert (first.exit_code, first.violations, first.connections[0].port) == (0, (), allowed)
    assert (second.exit_code, [each.rule for each in second.violations]) == (1, ["denial"])


@on(WRITING)
def test_cwd_is_relative_to_a_workspace_that_may_be_made_anew(machine, root):
    with stella.Sandbox(root, backend=machine.backend) as sandbox:
        for _ in range(3):
            shutil.rmtree(root)
            (root / "sub").mkdir(parents=True)

            sandbox.run(["sh", "-c", "sleep 0.02; touch made"], cwd="sub")

            assert (root / "sub/made").exists()


@on(named(*NATIVE))
def test_threads_share_it_and_each_gets_its_own_result(machine, root):
    def echo(number):
        chunks = []
        on_output = (lambda _, data: chunks.append(data)) if number % 2 else None
        argv, text = ["sh", "-c", 'cat; printf "$N"'], str(number)
        outcome = sandbox.run(argv, input=text, env={"N": text}, on_output=on_output)
        assert b"".join(chunks) == outcome.stdout * (number % 2)
        return outcome.stdout.decode()

    with stella.Sandbox(root, backend=machine.backend) as sandbox, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(echo, range(64))) == [str(n) * 2 for n in range(64)]


def test_more_commands_run_at_once_than_asyncio_has_threads(sandbox, root):
    """None of them ends until all have started."""
    count, started = 40, []

    async def main():
        all_started = asyncio.Event()

        async def on_output(_, data):
            started.append(data)
            if len(started) == count:
                (root / "go").touch()
                all_started.set()
            await all_started.wait()

        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        argv = ["sh", "-c", "echo; until [ -e go ]; do sleep 0.2; done"]
        calls = (sandbox.arun(argv, on_output=on_output) for _ in range(count))
        return await asyncio.wait_for(asyncio.gather(*calls), 60)

    assert [each.exit_code for each in asyncio.run(main())] == [0] * count


@on(CURRENT)
def test_cancelling_arun_ends_its_tree_and_no_other_even_if_repeated(machine, root, sleepers):
    async def main(sandbox):
        other = asyncio.create_task(
            sandbox.arun(["sh", "-c", "until [ -e go ]; do sleep 0.02; done"], timeout=60)
        )
        task = asyncio.create_task(sandbox.arun(tree_of(sleepers)))
        assert await asyncio.to_thread(eventually, lambda: len(sleepers.alive()) == 2)
        while task.cancel():
            await asyncio.sleep(0.001)
        assert (task.cancelled(), sleepers.alive()) == (True, [])
        (root / "go").touch()
        return await other

    with stella.Sandbox(root, backend=machine.backend) as sandbox:
        assert asyncio.run(main(sandbox)).exit_code == 0


def test_closing_kills_what_runs_leaves_nothing_and_refuses_more(
    root, outside, sleepers, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(outside))
    with ThreadPoolExecutor() as pool:
        with stella.Sandbox(root) as sandbox:
            running = pool.submit(sandbox.run, tree_of(sleepers))
            assert eventually(lambda: len(sleepers.alive()) == 2)
        assert (sleepers.alive(), os.listdir(outside)) == ([], [])
    sandbox.close()

    with pytest.raises(stella.UsageError, match="was closed, which killed this command"):
        running.result()
    for use in (lambda: sandbox.run(["true"]), lambda: asyncio.run(sandbox.arun(["true"]))):
        with pytest.raises(stella.UsageError, match="is closed; make a new Sandbox"):
            use()


def test_a_signal_handler_may_close_it_under_a_running_command(sandbox, sleepers):
    def signal_once_started():
        eventually(sleepers.alive)
        os.kill(os.getpid(), signal.SIGTERM)

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        handler = signal.signal(signal.SIGTERM, lambda *_: sandbox.close())
        stack.callback(signal.signal, signal.SIGTERM, handler)
        pool.submit(signal_once_started)

        with pytest.raises(stella.UsageError, match="was closed"):
            sandbox.run(tree_of(sleepers))

    assert sleepers.alive() == []


@on(named(*NATIVE))
def test_a_program_that_abandons_a_command_still_exits_and_ends_it(machine, root, sleepers):
    program = f"""
import asyncio, stella
loop, sandbox = asyncio.new_event_loop(), stella.Sandbox(".", backend="{machine.backend}")
task = loop.create_task(sandbox.arun({tree_of(sleepers)}, on_output=lambda *_: loop.stop()))
loop.run_forever()
"""
    subprocess.run([sys.executable, "-c", program], cwd=root, check=True, timeout=60)

    assert eventually(lambda: not sleepers.alive())


@on(named(*NATIVE))
@pytest.mark.parametrize("most", [5, 80])
def test_the_limit_on_processes_counts_the_children_of_every_thread(machine, root, most):
    program = f"""
import subprocess, threading
line = "for _ in $(seq {most}); do sleep 60 & done; wait"
threading.Thread(target=subprocess.run, args=[["sh", "-c", line]]).start()
"""
    with stella.Sandbox(root, backend=machine.backend, max_processes=most) as sandbox:
        outcome = sandbox.run([*PYTHON, "-c", program], timeout=30)

    assert f"more than {most} processes" in outcome.hints[0]


@on(named("namespaces", "seccomp"))
def test_a_path_in_an_option_is_relative_to_the_workspace(machine, root, outside, monkeypatch):
    (outside / "key").write_text("made-up")
    monkeypatch.chdir("/")
    argv, options = ["cat", "../outside/key"], {"deny_read": ["../outside/key", "absent"]}
    assert stella.run_sandboxed(argv, cwd=root).stdout == b"made-up"

    with stella.Sandbox(root, backend=machine.backend, **options) as sandbox:
        outcomes = [sandbox.run(argv)]
    outcomes.append(stella.run_sandboxed(argv, cwd=root, backend=machine.backend, **options))

    for outcome in outcomes:
        assert (outcome.exit_code, outcome.stdout) == (1, b"")
        assert outcome.hints[-1].startswith(f"deny_read names {root}/absent, which does not exist")
