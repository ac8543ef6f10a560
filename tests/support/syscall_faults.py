"""Make the kernel fail a system call, for this thread and whatever it starts.

As a program, it runs a command with user namespaces and pidfd_getfd refused, as Docker does.
"""

import ctypes
import errno
import os
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

CLONE_NEWUSER = 0x10000000
# x86-64's number, then arm64's.
_NUMBERS = {
    "capset": (126, 91),
    "chdir": (80, 49),
    "clone": (56, 220),
    "clone3": (435, 435),
    "close_range": (436, 436),
    "dup3": (292, 24),
    "ioctl": (16, 29),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "open_tree": (428, 428),
    "openat": (257, 56),
    "pidfd_getfd": (438, 438),
    "prctl": (157, 167),
    "recvmsg": (47, 212),
    "rt_sigaction": (13, 134),
    "seccomp": (317, 277),
    "sendmsg": (46, 211),
    "set_robust_list": (273, 99),
    "set_tid_address": (218, 96),
    "setsid": (112, 157),
    "signalfd4": (289, 74),
    "socketpair": (53, 199),
    "umount2": (166, 39),
    "unshare": (272, 97),
}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06


class AnyBit(int):
    """Matches an argument that has one of these bits."""


def fail(name, arguments=None, error=errno.EPERM):
    """`arguments` maps positions to the values that they must have."""
    tests = [(0, _NUMBERS[name][os.uname().machine == "aarch64"])]
    tests += [(16 + 8 * position, value) for position, value in (arguments or {}).items()]
    code = []
    for done, (offset, value) in enumerate(tests):
        test = _IF_ANY_BIT if isinstance(value, AnyBit) else _IF_EQUAL
        code += [(_LOAD, 0, 0, offset), (test, 0, 2 * (len(tests) - done) - 1, value)]
    code += [(_RETURN, 0, 0, 0x50000 | error), (_RETURN, 0, 0, 0x7FFF0000)]
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(buffer))
    libc, zero = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong(0)
    assert libc.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
    assert libc.prctl(22, ctypes.c_ulong(2), program, zero, zero) == 0


def on_own_thread(*steps):
    """A seccomp filter stays on the thread that installed it, and goes with it."""
    with ThreadPoolExecutor(1) as pool:
        return [pool.submit(step).result() for step in steps][-1]


def refuse_user_namespaces():
    fail("clone", {0: AnyBit(CLONE_NEWUSER)})
    fail("unshare", {0: AnyBit(CLONE_NEWUSER)})
    fail("clone3", error=errno.ENOSYS)


def refuse_like_docker():
    refuse_user_namespaces()
    fail("pidfd_getfd")


if __name__ == "__main__":
    refuse_like_docker()
    os.execvp(sys.argv[1], sys.argv[1:])
