"""Signals that arrive while the supervisor has a call."""

from confinements import on
from network_client import BOTH
from network_servers import ECHO
from private_network import WEB

STORM = f"""
import signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
server, result = socket.create_server(("127.0.0.1", 0), backlog=200), set()
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for address in [server.getsockname(), ("{WEB}", {ECHO})] * 100:
    with socket.socket() as client:
        client.setblocking(True)
        result.add(attempt(client.connect, address) or attempt(client.send, bytes(1)))
signal.setitimer(signal.ITIMER_REAL, 0)
server.close()
"""


@on(BOTH)
def test_a_handler_with_sa_restart_disturbs_no_connect(control, confined):
    assert control.execute(STORM) == confined(f"{WEB}:{ECHO}").execute(STORM) == {1}
