"""No connect reaches the host, whatever changes between its check and the call itself."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from confinements import CURRENT, NATIVE, OLDER, named, on

CONNECTS = int(os.environ.get("RACE_CONNECTS", "4000"))
EVERY_KERNEL = named(*NATIVE, machines=CURRENT + OLDER)


@pytest.fixture(scope="session")
def races(tmp_path_factory):
    program = tmp_path_factory.mktemp("races") / "races"
    source = Path(__file__).with_name("races.c")
    subprocess.run(["cc", "-O1", "-pthread", "-o", program, source], check=True)
    return program


@on(EVERY_KERNEL)
@pytest.mark.parametrize(
    ("swapped", "hosts"), [("address", ()), ("descriptor", ()), ("descriptor", ("localhost:1",))]
)
def test_a_thread_that_swaps_never_reaches_a_host_listener(
    run, bare, listen, races, swapped, hosts
):
    listeners = [listen(kind) for kind in ("tcp4", "udp4", "path-stream")]
    targets = [each.target for each in listeners]
    unreached = listeners
    # It stops as soon as it has shown that each can be reached.
    for count in (500, 2000, 20000):
        if unreached:
            bare([races, swapped, str(count), *targets])
            # All are asked, which empties their queues.
            missed = [each for each in listeners if not each.was_reached()]
            unreached = [each for each in unreached if each in missed]
    assert not unreached

    outcome = run(
        [races, swapped, CONNECTS, *targets], settings={"allow_hosts": hosts}, timeout=300
    )

    assert not any(each.was_reached() for each in listeners)
    assert int(outcome.stdout) > 0


@on(named("seccomp", machines=EVERY_KERNEL))
def test_a_host_process_that_takes_over_the_commands_port_is_never_reached(run, bare, races):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def rival_was_reached(attempt):
        with subprocess.Popen([races, "rival", port], stdout=subprocess.PIPE) as rival:
            attempt([races, "listener", str(CONNECTS), port], rival)
            rival.kill()
            return rival.stdout.read() == b"reached\n"

    def until_reached(argv, rival):
        for _ in range(5):
            # It exits once it has been.
            if rival.poll() is None:
                bare(argv)

    assert rival_was_reached(until_reached)
    assert not rival_was_reached(lambda argv, _: int(run(argv, timeout=300).stdout))
