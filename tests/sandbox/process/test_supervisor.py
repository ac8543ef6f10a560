"""The supervisor is the same for every way of launching."""

import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from confinements import AVAILABLE, IS_LINUX, PYTHON, eventually

import stella
from stella.core.errors import Interrupted, SandboxError
from stella.sandbox import SCRIPT, Command
from stella.sandbox.backends import base

# "portable" is how macOS launches, tried on Linux too.
LAUNCHES = [*AVAILABLE, "unconfined", *["portable"] * IS_LINUX]
NEW_SESSION = (
    f"{' '.join(PYTHON)} -c 'import os, sys; os.setsid(); os.execvp(\"sleep\", sys.argv[1:])'"
)


@pytest.fixture(params=LAUNCHES)
def launch(request, sandbox_of, root, monkeypatch):
    confined = request.param in AVAILABLE
    if request.param == "portable":
        monkeypatch.setattr(base, "why_no_launcher", lambda: "the test is of the portable one")

    def launch(line, *, settings=None, cancel=None, **fields):
        argv = ("bash", "-c", line) if isinstance(line, str) else tuple(line)
        launch.sandbox = sandbox_of(request.param if confined else None, **(settings or {}))
        command = Command(argv, **{"cwd": root, "timeout": 60, **fields})
        return launch.sandbox.run(command, confined=confined, cancel=cancel)

    launch.confined = confined
    return launch


def test_the_outcome_has_both_streams_and_the_exit_code(launch, root):
    outcome = launch("pwd; echo $WORD >&2; cat; exit 3", env={"WORD": "wörd"})

    assert (outcome.stdout, outcome.stderr) == (f"{root}\n".encode(), "wörd\n".encode())
    assert (outcome.exit_code, outcome.signal, outcome.timed_out) == (3, None, False)
    assert outcome.output_bytes == len(outcome.stdout + outcome.stderr)
    assert (outcome.backend != "none") == bool(outcome.guarantees) == launch.confined


def test_merged_output_keeps_its_order(launch):
    assert launch("echo 1; echo 2 >&2; echo 3", merge_output=True).stdout == b"1\n2\n3\n"


def test_a_signal_is_reported_as_a_shell_would(launch):
    outcome = launch("kill -TERM $$")
    assert (outcome.exit_code, outcome.signal) == (143, signal.SIGTERM)


def test_input_larger_than_a_pipe_is_fed_while_output_is_drained(launch):
    data = os.urandom(1 << 20)
    assert launch(["cat"], stdin=data, output_limit=len(data)).stdout == data


def test_a_command_may_leave_its_input_unread(launch):
    assert launch("exec <&-; sleep 0.02; echo done", stdin=bytes(1 << 20)).stdout == b"done\n"


def test_long_output_keeps_its_head_and_tail(launch):
    outcome = launch("echo first; head -c 1000000 /dev/zero; echo last", output_limit=12)

    assert outcome.stdout == b"first\n\n[999,999 bytes dropped]\n\0last\n"
    assert outcome.output_bytes == 1_000_011


def test_a_gigabyte_of_output_costs_bounded_memory(root):
    tracemalloc.start()
    try:
        outcome = stella.run_sandboxed(["dd", "if=/dev/zero", "bs=1048576", "count=1024"], cwd=root)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert outcome.output_bytes >= 1 << 30
    assert peak < 16 << 20


def test_a_missing_program_is_127_and_one_that_cannot_run_is_126(launch, root):
    (root / "plain").write_text("#!/bin/sh\n")

    missing, plain = launch(["no-such-program"]), launch(["./plain"])

    assert (missing.exit_code, missing.stderr) == (127, b"no-such-program: command not found\n")
    assert (plain.exit_code, plain.stderr) == (126, b"./plain: Permission denied\n")


def test_a_program_is_looked_for_on_the_commands_own_path(launch, root):
    (root / "tool").write_text("#!/bin/sh\necho found\n")
    (root / "tool").chmod(0o755)

    assert launch(["tool"], env={"PATH": f"/missing:{root}"}).stdout == b"found\n"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"line": []}, "empty"),
        ({"line": ["echo", "a\0b"]}, "NUL"),
        ({"line": "true", "env": {"NAME": "a\0SMUGGLED=b"}}, "NUL"),
        ({"line": "true", "cwd": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_a_command_that_cannot_be_started_says_why(launch, fields, message):
    with pytest.raises(SandboxError, match=message):
        launch(**fields)


def test_a_script_runs_as_given_and_cannot_be_changed(launch):
    script = b'(echo "echo changed" >> "$0") 2>/dev/null; cat; echo "$1"\n'

    outcome = launch(["sh", SCRIPT, "argument"], script=script, stdin=b"input\n")

    assert outcome.stdout == b"input\nargument\n"


def test_a_timeout_ends_the_whole_tree(launch, sleepers):
    sleep = sleepers.command

    outcome = launch(f"trap '' TERM; echo before; ({NEW_SESSION} {sleep} &); {sleep}", timeout=0.4)

    assert (outcome.timed_out, outcome.stdout) == (True, b"before\n")
    assert outcome.duration >= 0.4
    assert sleepers.alive() == []


@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_a_cancel_or_ctrl_c_ends_the_whole_tree(launch, sleepers, how):
    cancel = threading.Event()
    main = threading.main_thread().ident
    # A shell starts a background job with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)

    def stop():
        assert eventually(lambda: len(sleepers.alive()) == 2)
        cancel.set() if how == "cancel" else signal.pthread_kill(main, signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(stop)
        with pytest.raises(Interrupted if how == "cancel" else KeyboardInterrupt):
            launch(f"({NEW_SESSION} {sleepers.command} &); {sleepers.command}", cancel=cancel)

    signal.signal(signal.SIGINT, before)
    assert sleepers.alive() == []


def test_only_an_unconfined_command_leaves_a_server_and_only_until_the_end(launch, sleepers, root):
    server = f"sleep 0.1; head -c 300000 /dev/zero && exec {sleepers.command}"

    outcome = launch(f"({server}) & echo started")

    assert outcome.stdout.startswith(b"started\n")
    assert eventually(sleepers.alive, 0.3 if launch.confined else 10) != launch.confined
    launch.sandbox.close()
    assert sleepers.alive() == []


def test_memory_is_limited_over_the_whole_tree(launch):
    hog = f"{' '.join(PYTHON)} -c 'import time; held = b\"x\" * (40 << 20); time.sleep(30)'"

    outcome = launch(f"{hog} & {hog} & {hog} & wait", settings={"memory_mb": 90})

    assert (outcome.signal, outcome.timed_out) == (signal.SIGKILL, False)
    assert outcome.peak_memory > 90 << 20
    assert "memory_mb" in outcome.hints[0]


def test_processes_are_limited_over_the_whole_tree(launch, sleepers):
    line = f"for i in 1 2 3 4 5 6 7 8; do ({sleepers.command} &); done; sleep 30"

    outcome = launch(line, settings={"max_processes": 6})

    assert "max_processes" in outcome.hints[0]
    assert sleepers.alive() == []


def test_the_time_and_memory_reported_are_the_commands_own(launch):
    busy = "import time\nwhile time.process_time() < 0.1: pass\ntime.sleep(0.2)"

    outcome = launch([*PYTHON, "-c", busy])

    assert 0.09 <= outcome.cpu_time < outcome.duration
    assert 1 << 20 < outcome.peak_memory < 40 << 20


@pytest.mark.parametrize("backend", AVAILABLE)
def test_a_long_lived_command_is_used_through_its_pipes(sandbox_of, root, backend):
    running = sandbox_of(backend).start_service(Command(("cat",), root, timeout=60), confined=True)
    stdin, stdout = running.take_pipes()

    with ThreadPoolExecutor(1) as pool, open(stdout, "rb") as replies:
        ending = pool.submit(running.wait)
        with open(stdin, "wb", buffering=0) as requests:
            for line in (b"one\n", b"two\n"):
                requests.write(line)
                assert replies.readline() == line

    assert ending.result().exit_code == 0
