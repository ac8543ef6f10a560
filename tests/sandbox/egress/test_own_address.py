"""A command reaches itself at the machine's own addresses, where Docker points the host name."""

import pytest
from confinements import on
from network_client import BOTH, EVERY_CAP, REFUSED, refusals
from network_servers import page
from private_network import HOST, HOST6, HOST_NAME, OTHER

from stella.config.hosts import join_port

TALK = """
with socket.create_server(({bound!r}, 0), family=socket.{family}) as server:
    with socket.create_connection((socket.gethostname(), server.getsockname()[1])) as client:
        client.send(b"ping")
        with server.accept()[0] as accepted:
            result = accepted.recv(4)
"""
# More than the supervisor lets wait for the machine's addresses.
AT_ONCE = f"""
import threading
server, barrier, result = socket.create_server(("", 0), backlog=99), threading.Barrier(60), []
def work():
    with socket.socket() as client:
        barrier.wait()
        result.append(client.connect_ex(("{HOST}", server.getsockname()[1])))
threads = [threading.Thread(target=work) for _ in range(60)]
for each in threads: each.start()
for each in threads: each.join()
server.close()
"""


@on(EVERY_CAP)
@pytest.mark.parametrize("hosts", [(), ("allowed.test",)], ids=["no-list", "list"])
def test_its_host_name_leads_to_its_own_listener(control, confined, network, hosts):
    client = confined(*hosts)

    for address, bound, family in [
        (HOST, "", "AF_INET"),
        (HOST, HOST_NAME, "AF_INET"),
        (HOST6, "::", "AF_INET6"),
    ]:
        network.reset()
        network.add_host(address, HOST_NAME)
        talk = TALK.format(bound=bound, family=family)
        assert (control.execute(talk), client.execute(talk)) == (b"ping", b"ping")

    assert client.finish().denials == ()


@on(EVERY_CAP)
@pytest.mark.parametrize("hosts", [(), ("allowed.test",)], ids=["no-list", "list"])
def test_no_listener_of_the_hosts_is_reached_there(control, confined, servers, hosts):
    addresses = HOST, HOST6
    assert [control.get(x, 8080, "a") for x in addresses] == [page("a", x) for x in addresses]
    client = confined(*hosts)

    for address in addresses:
        assert client.get(address, 8080) in REFUSED
        # It may be waiting for its own server.
        assert client.get(address, 8081) == "ECONNREFUSED"

    assert refusals(client.finish()) == [(None, join_port(each, 8080)) for each in addresses]
    assert servers.reached() == []


@on(BOTH)
def test_a_listener_on_127_0_0_1_alone_is_not_reached_there(control, confined):
    for client in (control, confined()):
        client.listen("127.0.0.1", 5002)
        assert client.connect(HOST, 5002) == "ECONNREFUSED"
        client.close_all()


@on(BOTH)
def test_another_machine_neither_reaches_its_listener_nor_leads_to_it(control, confined, network):
    def connects_from_outside():
        with network.remote.socket(HOST) as outsider:
            return outsider.connect_ex((HOST, 5003)) == 0

    control.listen(HOST, 5003)
    assert connects_from_outside()
    control.close_all()
    client = confined()

    assert client.listen(HOST, 5003) is client.listen("", 5004) is None

    assert not connects_from_outside()
    assert client.connect(OTHER, 5004) == "EACCES"


@on(BOTH)
def test_many_threads_can_be_the_first_to_connect_there(control, confined):
    assert control.execute(AT_ONCE) == confined().execute(AT_ONCE) == [0] * 60
