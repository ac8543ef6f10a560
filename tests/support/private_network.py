"""Two hosts on one wire, in namespaces of their own, with no way out.

Stella runs on `host`, and `remote` stands for the rest of the world. The test's own process is on
neither: it serves on sockets that were made there, and starts programs there with `nsenter`.
"""

import os
import shutil
import socket
import subprocess

from confinements import IS_ROOT, PYTHON

HOST_NAME = "workstation"
HOST, HOST6 = "192.0.2.1", "2001:db8::1"
# All of these are `remote`'s.
WEB, WEB6, OTHER, PRIVATE = "192.0.2.7", "2001:db8::7", "192.0.2.8", "10.0.0.5"
RESOLVER, RESOLVER6, PROXY = "192.0.2.53", "2001:db8::53", "192.0.2.80"
# On `host`, where Ubuntu has it.
LOCAL_RESOLVER = "127.0.0.53"

IP = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
_ETC = {
    "resolv.conf": f"nameserver {LOCAL_RESOLVER}\n",
    "hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_MAKE_SOCKETS = """
import socket
test = socket.socket(fileno=0)
while request := test.recv(2):
    with socket.socket(*request) as made:
        socket.send_fds(test, [b"."], [made.fileno()])
"""


class Node:
    """One network namespace. It lasts as long as the process that makes its sockets."""

    def __init__(self, unshare):
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._holder = subprocess.Popen([*unshare, *PYTHON, "-c", _MAKE_SOCKETS], stdin=theirs)
        self.pid = self._holder.pid
        # Until it answers, it may still be in the machine's own namespaces.
        self.socket("::").close()
        self.enter = ["nsenter", f"--target={self.pid}", "--preserve-credentials"]
        self.enter += ["--user", "--net", "--mount", "--uts"]

    def socket(self, address, kind=socket.SOCK_STREAM):
        """A new socket there, of the address's family."""
        self._channel.send(bytes([socket.AF_INET6 if ":" in address else socket.AF_INET, kind]))
        [fd] = socket.recv_fds(self._channel, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        os.set_inheritable(fd, False)
        return socket.socket(fileno=fd)

    def configure(self, addresses, routes):
        lines = ["link set lo up", "link set eth0 addrgenmode none", "link set eth0 up"]
        lines += [f"address add {each} dev eth0{' nodad' * (':' in each)}" for each in addresses]
        lines += [f"route add {each}" for each in routes]
        self.as_root(IP, "-batch", "-", input="\n".join(lines).encode())

    def as_root(self, *argv, **options):
        subprocess.run([*self.enter, *argv], check=True, **options)

    def close(self):
        self._channel.close()
        self._holder.kill()
        self._holder.wait()


class PrivateNetwork:
    def __init__(self, folder):
        self._folder, self._edits = folder, 0
        self.host = Node(["unshare", "-rnmu"])
        self.remote = Node([*self.host.enter, "unshare", "-n"])
        peer = ("peer", "name", "eth0", "netns", str(self.remote.pid))
        self.host.as_root(IP, "link", "add", "name", "eth0", "type", "veth", *peer)
        self.remote.configure(
            [f"{each}/24" for each in (WEB, OTHER, RESOLVER, PROXY, PRIVATE)]
            + [f"{each}/64" for each in (WEB6, RESOLVER6)],
            # A packet that leaks to one of Stella's made-up addresses is then seen to arrive.
            ["local 198.18.0.0/15 dev lo"],
        )
        self.host.configure([f"{HOST}/24", f"{HOST6}/64"], [f"default via {WEB}"])
        self.reset()
        lines = [f"mount --bind {name} /etc/{name}" for name in _ETC]
        lines.append(f"hostname {HOST_NAME}")
        # nscd would take a lookup to the machine's real resolver.
        lines.append("[ ! -d /run/nscd ] || mount -t tmpfs tmpfs /run/nscd")
        self.host.as_root("env", "-C", folder, "sh", "-ec", "\n".join(lines))

    def on_host(self, cwd="/", *, ordinary=False):
        """The start of an argv that runs on `host`, as the user who runs the tests.

        With `ordinary`, root becomes a user with no capability.
        """
        uid, gid = (65534, 65534) if IS_ROOT else (os.getuid(), os.getgid())
        user = ["unshare", f"--map-user={uid}", f"--map-group={gid}"]
        return [*self.host.enter, *user * (ordinary or not IS_ROOT), "env", "-C", str(cwd)]

    def write_etc(self, name, text):
        (self._folder / name).write_text(text)
        # glibc reads resolv.conf again only if it looks changed, and the clock is coarse.
        self._edits += 1
        os.utime(self._folder / name, (self._edits, self._edits))

    def add_host(self, address, name):
        self.write_etc("hosts", f"{(self._folder / 'hosts').read_text()}{address} {name}\n")

    def reset(self):
        for name, text in _ETC.items():
            self.write_etc(name, text)

    def close(self):
        self.remote.close()
        self.host.close()
