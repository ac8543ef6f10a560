"""What each backend is built to give, and the reason and the remedy for all that it is not."""

import errno

from stella.config.options import GUARANTEES
from stella.sandbox.backends import Gap
from stella.sandbox.native import SetUpError

_USE_NAMESPACES = "use the namespaces backend"
_SIGNAL_SCOPE_ABI = 6
_USER_NAMESPACE_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "16384"),
)


def gaps_by_design(name: str, landlock_abi: int) -> dict[str, Gap]:
    if name == "namespaces":
        return {}
    if name == "seccomp":
        return _seccomp_gaps(landlock_abi)
    if name == "unshare":
        gap = Gap("the wrapper only takes the network away", "use namespaces or seccomp")
        return dict.fromkeys(GUARANTEES[1:], gap)
    if name == "seatbelt":
        return dict.fromkeys(GUARANTEES[4:], Gap("macOS has no namespaces", "run Stella on Linux"))
    return dict.fromkeys(GUARANTEES, Gap("it confines nothing", "choose another backend"))


def breached(what: str) -> Gap:
    return Gap(f"in the probe, {what}", "use another backend, and report this with `uname -a`")


def set_up_gap(name: str, error: SetUpError) -> Gap:
    if name != "namespaces":
        return Gap(error.reason, "use an x86-64 or arm64 kernel with seccomp filters")
    if error.errno == errno.ENOSYS:
        return Gap(error.reason, "use Linux 5.12 or newer")
    if error.step == "mount /proc":
        return Gap(error.reason, "start the container with --security-opt systempaths=unconfined")
    return Gap(error.reason, how_to_allow_user_namespaces())


def how_to_allow_user_namespaces() -> str:
    for switch, refusing, allowing in _USER_NAMESPACE_SWITCHES:
        if _read(f"/proc/sys/{switch.replace('.', '/')}").strip() == refusing:
            return f"run `sudo sysctl -w {switch}={allowing}`"
    if "Seccomp:\t2" in _read("/proc/self/status"):
        return (
            "run Stella outside this container or sandbox, or allow user namespaces in it "
            "(Docker: --security-opt with seccomp=unconfined, apparmor=unconfined and "
            "systempaths=unconfined)"
        )
    return "allow this user to make user namespaces, and to mount in them"


def _seccomp_gaps(landlock_abi: int) -> dict[str, Gap]:
    gaps = {
        "control-files": Gap(
            "Landlock cannot protect a file in a writable folder", _USE_NAMESPACES
        ),
        "private-loopback": Gap("there is no network namespace", _USE_NAMESPACES),
    }
    if landlock_abi == 0:
        gaps["writes"] = Gap(
            "the kernel has no Landlock", "use Linux 5.13 or newer, with landlock in its lsm= list"
        )
    if landlock_abi < _SIGNAL_SCOPE_ABI:
        gaps["process-tree"] = Gap(
            f"confining signals takes Landlock ABI 6, and this kernel has {landlock_abi or 'none'}",
            f"{_USE_NAMESPACES}, or Linux 6.12 or newer",
        )
    return gaps


def _read(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
