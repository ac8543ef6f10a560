"""The Linux backends that are compiled into Stella, in native/launch/."""

import errno
import os
import signal
import stat
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar

from stella.core import log
from stella.core.guarantees import Guarantee
from stella.policy import NetworkPolicy
from stella.sandbox._launch import lib  # noqa: TID251
from stella.sandbox.backends.base import Backend, Capabilities, Limitation, new_temp_path
from stella.sandbox.backends.probe import probe_allowlist, probe_native, run_native_probe
from stella.sandbox.plan import LaunchPlan
from stella.sandbox.process import Process
from stella.sandbox.process.native import NativeProcess, SetupError, launch_options, why_no_launcher

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")
_SHARED_MEMORY = "/dev/shm"
# The Landlock ABI versions that first allow renames between folders, scope signals, and restrict
# Unix sockets by their paths.
_ABI_REFER, _ABI_SCOPED, _ABI_RESOLVE_UNIX = 2, 6, 9
# Recording denials needs SECCOMP_IOCTL_NOTIF_ADDFD.
_ADDFD_KERNEL = (5, 9)
_NO_LAUNCHER_REMEDY = (
    "if this is an emulator such as QEMU, use a build for the machine's own CPU, "
    "and if it is gVisor, a newer one"
)
# Each sysctl, the value that refuses user namespaces, and one that allows them.
_USER_NAMESPACE_SYSCTLS = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "16384"),
)


class NativeBackend(Backend):
    """What the compiled backends share: a seccomp filter, Landlock, and no capabilities."""

    system = "Linux"
    can_prewarm = True
    # With an older Landlock than this, the backend uses none.
    min_landlock_abi: ClassVar[int] = 1
    landlock_abi: int

    def __init__(self, landlock_abi: int = 0, *, records_denials: bool = False) -> None:
        self.landlock_abi = landlock_abi if landlock_abi >= self.min_landlock_abi else 0
        self.records_denials = records_denials

    @classmethod
    def probe(cls) -> Capabilities:
        release = tuple(int(part) for part in os.uname().release.split(".")[:2] if part.isdigit())
        for records_denials in (True, False) if release >= _ADDFD_KERNEL else (False,):
            backend = cls(kernel_landlock_abi(), records_denials=records_denials)
            try:
                return probe_native(backend)
            except SetupError as error:
                if error.is_transient:
                    raise
                failure = error
                if error.step != "listen for denials":
                    break
                log.debug("%s cannot record denials: %s", cls.name, error.reason)
        why = Limitation(failure.reason, backend.setup_remedy(failure))
        if reason := why_no_launcher():
            why = Limitation(f"Stella's launcher {reason}", _NO_LAUNCHER_REMEDY)
        return Capabilities.of_unavailable(backend, why)

    def create_process(self, plan: LaunchPlan, temp: str, prewarm_delay_ms: int | None) -> Process:
        options, paths = _launch_arguments(self, plan, prewarm_delay_ms)
        if store := plan.layers.store and new_temp_path(plan.layers.store):
            paths += b"%c%s\0" % (lib.PATH_LAYER_STORE, os.fsencode(store))
        paths += b"%c%s\0" % (lib.PATH_WRITABLE, os.fsencode(temp))
        return NativeProcess(options, paths, store)

    def setup_remedy(self, error: SetupError) -> str:
        """What to do about a set-up step that failed in the probe."""
        return "use an x86-64 or arm64 kernel with seccomp filters"

    def runs_as_root(self) -> bool:
        return os.geteuid() == 0

    def why_no_denials(self) -> Limitation | None:
        if self.records_denials:
            return None
        return Limitation(
            "the kernel gives Stella no seccomp listener",
            "use Linux 5.9 or newer, outside any sandbox that has a listener of its own",
        )

    def why_no_allowlist(self) -> Limitation | None:
        return self._why_no_allowlist

    @cached_property
    def _why_no_allowlist(self) -> Limitation | None:
        return self.why_no_denials() or probe_allowlist(self)

    def why_no_reads(self) -> Limitation | None:
        return self._why_no_reads

    @cached_property
    def _why_no_reads(self) -> Limitation | None:
        # Only a command that is denied something pays for loading it.
        from stella.sandbox.backends.probe_reads import probe_reads

        return probe_reads(self)

    def why_no_allowed_sockets(self) -> Limitation | None:
        if self.landlock_abi >= _ABI_RESOLVE_UNIX:
            return None
        return Limitation(
            f"that takes Landlock ABI 9, and this kernel has {self.landlock_abi or 'none'}",
            "use Linux 7.1 or newer, or reach the service by TCP with --allow-host localhost:PORT",
        )

    def workspace_warning(self, workspace: str) -> str | None:
        # Root expects to write anywhere, and a CI checkout often belongs to another user.
        if os.geteuid() != 0:
            return None
        with log.suppress(OSError):
            status = os.stat(workspace)
            is_in_group = status.st_gid in (os.getegid(), *os.getgroups())
            write_bit = stat.S_IWGRP if is_in_group else stat.S_IWOTH
            if status.st_uid != 0 and not status.st_mode & write_bit:
                return (
                    f"root has no special rights in the sandbox, and the workspace belongs to "
                    f"uid {status.st_uid}, so it cannot be written; "
                    "chown it, or run Stella as its owner"
                )
        return None

    def failure_hint(self, signal_number: int | None, output: bytes) -> str | None:
        if signal_number == signal.SIGSYS:
            return "the sandbox runs only this machine's own kind of program, not 32-bit ones"
        if signal_number is None and self.landlock_abi == 1 and b"cross-device" in output:
            return "before Linux 5.19, Landlock refuses a rename between folders; copy the file"
        return None


class NamespacesBackend(NativeBackend):
    """User, PID, mount and network namespaces, with read-only mounts. It has every guarantee."""

    name = "namespaces"
    has_own_network = True
    read_denial = "mounts"
    has_overlay = True
    # The first Landlock denies every rename between folders, and the mounts work without it.
    min_landlock_abi = _ABI_REFER
    # The mounts deny a write before Landlock is asked, except a write to a device.
    # EOVERFLOW is how a layer refuses to copy what belongs to another user or group.
    write_errors = ("read-only file system",)
    ambiguous_write_errors = ("permission denied", "value too large for")

    def setup_remedy(self, error: SetupError) -> str:
        if error.errno == errno.ENOSYS:
            return "use Linux 5.12 or newer"
        if error.step == "mount /proc":
            return "start the container with --security-opt systempaths=unconfined"
        return user_namespace_remedy()

    def can_mount_overlay(self, plan: LaunchPlan) -> bool:
        run_native_probe(self, plan)
        return True


class SeccompBackend(NativeBackend):
    """A seccomp filter and Landlock alone, for where user namespaces are refused."""

    name = "seccomp"
    read_denial = "landlock"
    always_writable = (_SHARED_MEMORY,)
    ambiguous_write_errors = ("permission denied",)

    def __init__(self, landlock_abi: int = 0, *, records_denials: bool = False) -> None:
        super().__init__(landlock_abi, records_denials=records_denials)
        abi = self.landlock_abi
        remedy = "use the namespaces backend"
        self.design_limitations = missing = {
            Guarantee.CONTROL_FILES: Limitation(
                "Landlock cannot protect a file in a writable folder", remedy
            ),
        }
        if why := self.why_no_denials():
            missing[Guarantee.PRIVATE_LOOPBACK] = why
        if abi == 0:
            missing[Guarantee.WRITES] = Limitation(
                "the kernel has no Landlock",
                "use Linux 5.13 or newer, with landlock in its lsm= list",
            )
        if abi < _ABI_SCOPED:
            missing[Guarantee.PROCESS_TREE] = Limitation(
                f"confining signals takes Landlock ABI 6, and this kernel has {abi or 'none'}",
                f"{remedy}, or Linux 6.12 or newer",
            )


def kernel_landlock_abi() -> int:
    return int(lib.launch_landlock_abi())


def user_namespace_remedy() -> str:
    """How to allow user namespaces on this machine."""
    for sysctl, refusing, allowing in _USER_NAMESPACE_SYSCTLS:
        if _read_proc(f"sys/{sysctl.replace('.', '/')}").strip() == refusing:
            return f"run `sudo sysctl -w {sysctl}={allowing}`"
    if "Seccomp:\t2" in _read_proc("self/status"):
        return (
            "run Stella outside this container or sandbox, or allow user namespaces in it "
            "(Docker: --security-opt with seccomp=unconfined, apparmor=unconfined and "
            "systempaths=unconfined)"
        )
    return "allow this user to make user namespaces, and to mount in them"


@lru_cache(maxsize=32)
def _launch_arguments(
    backend: NativeBackend, plan: LaunchPlan, prewarm_delay_ms: int | None
) -> tuple[Any, bytes]:
    """The arguments of `launch_create`, without the paths that are new for each launch."""
    options, mounts, reads = launch_options(plan), plan.mounts, plan.reads
    options.confined, options.namespaces = True, backend.has_own_network
    options.landlock_abi = backend.landlock_abi
    options.deny_network = plan.network is not NetworkPolicy.ALLOW
    options.record_denials = options.deny_network and backend.records_denials
    options.can_listen = plan.network is NetworkPolicy.LISTED
    options.has_relay = plan.has_relay
    options.restricts_reads = reads.readable is not None
    masks = reads.rules if reads.placeholders else ()
    options.prewarm, options.delay_ms = prewarm_delay_ms is not None, prewarm_delay_ms or 0
    options.makes_temp_dir = options.prewarm and not plan.temp
    shm_kind = lib.PATH_WRITABLE if _SHARED_MEMORY in backend.always_writable else lib.PATH_TMPFS
    groups = (
        (shm_kind, _existing(_SHARED_MEMORY)),
        (lib.PATH_DEVICE, _existing(*(f"/dev/{name}" for name in _DEVICES))),
        *(
            group
            for lower, shown in plan.layers.overlays
            for group in ((lib.PATH_LAYER, [lower]), (lib.PATH_THROWAWAY, shown))
        ),
        (lib.PATH_HOST, plan.layers.host_files),
        (lib.PATH_WRITABLE, mounts.writable),
        (lib.PATH_OVERLAY, [mounts.overlay] if mounts.overlay else []),
        (lib.PATH_NO_RENAME, mounts.no_rename),
        (lib.PATH_READ_ONLY, mounts.read_only),
        (lib.PATH_SOCKET, [path for path, _ in plan.sockets]),
        (lib.PATH_PLACEHOLDERS, [reads.placeholders] if reads.placeholders else []),
        *((lib.PATH_MASK if denied else lib.PATH_UNMASK, [path]) for path, denied in masks),
        (lib.PATH_READABLE, reads.readable or ()),
    )
    entries = (f"{kind:c}{path}\0" for kind, paths in groups for path in paths)
    return options, os.fsencode("".join(entries))


@cache
def _existing(*paths: str) -> tuple[str, ...]:
    """The real paths of those that exist. In a container, /dev/ptmx is a symlink."""
    return tuple(os.path.realpath(path) for path in paths if os.path.exists(path))


def _read_proc(name: str) -> str:
    with log.suppress(OSError), open(f"/proc/{name}", encoding="ascii", errors="replace") as file:
        return file.read()
    return ""
