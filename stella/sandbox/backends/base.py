"""The `Backend` protocol, what a backend's probe finds, and one sandbox built with a backend."""

import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.frozen import frozen
from stella.core.guarantees import Guarantee
from stella.core.log import suppress
from stella.fs.files import rmtree
from stella.policy import NetworkPolicy
from stella.sandbox.command import Command, encode_environment
from stella.sandbox.egress import EgressRules
from stella.sandbox.plan import LaunchPlan
from stella.sandbox.process import Process
from stella.sandbox.process.native import NativeProcess, launch_options, why_no_launcher
from stella.sandbox.process.streams import Streams, streams_key
from stella.sandbox.process.supervisor import Supervisor
from stella.sandbox.toolchains.caches import Caches

if TYPE_CHECKING:
    from stella.sandbox.egress.gateway import Gateway

# Short, since a Unix socket's whole path must fit in about a hundred bytes.
_TEMP_PREFIX = "stella-"
_CS_DARWIN_USER_TEMP_DIR = 65537


@frozen
class Limitation:
    """Why a backend or one of its guarantees is missing, and what to do about it."""

    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.reason}; {self.remedy}"


_NETWORK_ALLOWED = Limitation(
    "this command is allowed the network", "drop the requirement or the allowance"
)
_HOSTS_ALLOWED = Limitation(
    "some hosts are allowed", "require allowlist in its place, or drop --allow-host"
)
_SOCKETS_ALLOWED = Limitation("a socket is allowed", "drop the requirement or --allow-socket")
_NO_HOSTS = Limitation("no host is allowed", "require network in its place, or add --allow-host")
_NOTHING_DENIED = Limitation("no read is denied", "add --hide-secrets or --deny-read")
_CANNOT_LISTEN = Limitation(
    "a foundry tool may not listen on the host's loopback", "use the namespaces backend"
)
_NEED_DENIED_NETWORK = (
    Guarantee.NETWORK,
    Guarantee.HOST_SOCKETS,
    Guarantee.PRIVATE_LOOPBACK,
    Guarantee.ALLOWLIST,
)
_OPEN = (NetworkPolicy.ALLOW, NetworkPolicy.LEARN)


class Backend(Protocol):
    """One way to confine a command. A backend subclasses this, and overrides what it can do."""

    name: ClassVar[str]
    # "Linux" or "macOS". With None it runs anywhere, but only when the settings name it.
    system: ClassVar[str | None] = None
    # Whether `create_process` accepts a prewarm delay.
    can_prewarm: ClassVar[bool] = False
    has_overlay: ClassVar[bool] = False
    # Whether a command has a network namespace, so that its ports are not the host's.
    has_own_network: ClassVar[bool] = False
    # How it keeps a path from being read, if it can: see `reads.py`.
    read_denial: ClassVar[Literal["mounts", "landlock", "profile"] | None] = None
    # The Landlock ABI version in use, or None if the backend never uses Landlock.
    landlock_abi: int | None = None
    # The guarantees that it never claims, whatever the probe finds.
    design_limitations: Mapping[Guarantee, Limitation] = {}
    # Folders that a command can write to even under a plan with nothing writable.
    always_writable: ClassVar[tuple[str, ...]] = ()
    # What a program prints, in lower case, when it is denied a write: phrases that have no other
    # cause, and phrases that may have.
    write_errors: ClassVar[tuple[str, ...]] = ()
    ambiguous_write_errors: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def probe(cls) -> "Capabilities":
        """Set the backend up for this machine, and test what it enforces: see `probe.py`."""

    def create_process(self, plan: LaunchPlan, temp: str, prewarm_delay_ms: int | None) -> Process:
        """A process that may also write to `temp`. A prewarmed one creates that folder itself."""
        if not why_no_launcher():
            return NativeProcess(launch_options(plan))
        # It needs `subprocess` and psutil, which would slow the start of `stella exec`.
        from stella.sandbox.process.portable import PortableProcess

        return PortableProcess(plan)

    def wrapper_argv(self, plan: LaunchPlan, temp: str) -> list[str]:
        """The program and arguments to put in front of the command, if any."""
        return []

    def added_variables(self, temp: str) -> bytes:
        """More of the command's environment. A NUL ends each variable."""
        return b""

    def runs_as_root(self) -> bool:
        """Whether the command sees itself as uid 0, but lacks root's power over files."""
        return False

    def can_mount_overlay(self, plan: LaunchPlan) -> bool:
        """Try this plan's overlay. May raise a `SandboxError` that says why it failed."""
        return False

    def why_no_denials(self) -> Limitation | None:
        """None if the backend records denials."""
        reason = f"the {self.name} backend keeps none"
        return Limitation(reason, "use namespaces or seccomp, on Linux")

    def why_no_allowlist(self) -> Limitation | None:
        """None if a probe confirms `allowlist`. That takes the relay, so it is made on demand."""
        reason = f"the {self.name} backend can only allow or deny the whole network"
        return Limitation(reason, "use namespaces or seccomp, on Linux")

    def why_no_reads(self) -> Limitation | None:
        """None if a probe confirms `reads`. It is made on demand, since few commands need it."""
        return Limitation(f"the {self.name} backend cannot deny a read", "use another backend")

    def why_no_allowed_sockets(self) -> Limitation | None:
        """None if the backend can allow one Unix socket and deny the rest."""
        reason = f"the {self.name} backend cannot allow a single socket"
        return Limitation(reason, "use namespaces or seccomp, on Linux 7.1 or newer")

    def workspace_warning(self, workspace: str) -> str | None:
        """Why a confined command will be unable to write to the workspace, if so."""
        return None

    def failure_hint(self, signal_number: int | None, output: bytes) -> str | None:
        """Explain a failure, other than a denied write, that this backend is known to cause."""
        return None


class Capabilities(NamedTuple):
    """What a backend enforces on this machine: every guarantee that is not `missing`.

    The backend itself is asked about `allowlist` and `reads`.
    """

    backend: Backend
    missing: Mapping[Guarantee, Limitation]
    # Set if the backend cannot be used at all.
    unavailable: Limitation | None = None

    @classmethod
    def of_unavailable(cls, backend: Backend, why: Limitation) -> "Capabilities":
        return cls(backend, dict.fromkeys(Guarantee, why), why)

    def gaps(self) -> Mapping[Guarantee, Limitation]:
        """The guarantees that it cannot give to any command."""
        found = {
            Guarantee.ALLOWLIST: self._why_no_allowlist(),
            Guarantee.READS: self._why_no_reads(),
        }
        return {**self.missing, **{each: why for each, why in found.items() if why}}

    def guarantee_names(
        self, settings: SandboxSettings, network: NetworkPolicy = NetworkPolicy.LISTED
    ) -> tuple[str, ...]:
        """The guarantees that hold for such a command, as the plain strings that reports have."""
        missing = self._missing_under(settings, network)
        return tuple(each.value for each in Guarantee if each not in missing)

    def unmet_requirements(
        self, settings: SandboxSettings, network: NetworkPolicy = NetworkPolicy.LISTED
    ) -> Iterator[str]:
        """Each reason that a command may not start. The policy waives only the default one."""
        backend, missing = self.backend, self._missing_under(settings, network)
        is_listed = network is NetworkPolicy.LISTED
        required = [*map(Guarantee, settings.require)]
        if is_listed or network is NetworkPolicy.DENY:
            has_list = is_listed and settings.allow_hosts
            required.insert(0, Guarantee.ALLOWLIST if has_list else Guarantee.NETWORK)
        required += [Guarantee.READS] if settings.denies_reads else []
        if settings.allow_hosts and Guarantee.NETWORK not in missing:
            # A command that reaches nothing keeps to any list.
            required = [each for each in required if each is not Guarantee.ALLOWLIST]
        for each in dict.fromkeys(required):
            if each in missing:
                yield (
                    f"the {each} guarantee is required, and the {backend.name} backend "
                    f"lacks it: {missing[each]}"
                )
        if network is NetworkPolicy.LEARN and (why := self._why_no_allowlist()):
            yield f"--learn needs the relay: {why}"
        uses_sockets = settings.allow_sockets and (is_listed or network is NetworkPolicy.LEARN)
        if uses_sockets and (why := backend.why_no_allowed_sockets()):
            yield f"--allow-socket cannot be enforced: {why}"
        why = _NETWORK_ALLOWED if network in _OPEN else backend.why_no_denials()
        if settings.fail_on_denial and network is NetworkPolicy.LEARN:
            yield (
                "--learn lets the command connect, so it does not go with --fail-on-denial or "
                "[sandbox] fail_on_denial; learn without the flag or the --policy that sets it"
            )
        elif settings.fail_on_denial and why:
            yield f"--fail-on-denial needs a record of denials: {why}"

    def _why_no_allowlist(self) -> Limitation | None:
        why = self.missing.get(Guarantee.NETWORK) or self.backend.why_no_allowlist()
        return why or self.missing.get(Guarantee.ALLOWLIST)

    def _why_no_reads(self) -> Limitation | None:
        # A command that can write anywhere can rename a denied file.
        why = self.missing.get(Guarantee.READS) or self.missing.get(Guarantee.WRITES)
        return why or self.backend.why_no_reads()

    def _missing_under(
        self, settings: SandboxSettings, network: NetworkPolicy
    ) -> Mapping[Guarantee, Limitation]:
        missing = self._missing_for_network(settings, network)
        why = self._why_no_reads() if settings.denies_reads else _NOTHING_DENIED
        return {**missing, Guarantee.READS: why} if why else missing

    def _missing_for_network(
        self, settings: SandboxSettings, network: NetworkPolicy
    ) -> Mapping[Guarantee, Limitation]:
        if network in _OPEN:
            return {**self.missing, **dict.fromkeys(_NEED_DENIED_NETWORK, _NETWORK_ALLOWED)}
        missing = {Guarantee.ALLOWLIST: _NO_HOSTS, **self.missing}
        if network is not NetworkPolicy.LISTED:
            if not self.backend.has_own_network:
                missing.setdefault(Guarantee.PRIVATE_LOOPBACK, _CANNOT_LISTEN)
            return missing
        if settings.allow_hosts:
            missing = {Guarantee.NETWORK: _HOSTS_ALLOWED, **self.missing}
            if why := self._why_no_allowlist():
                missing[Guarantee.ALLOWLIST] = why
        if settings.allow_sockets:
            missing.setdefault(Guarantee.HOST_SOCKETS, _SOCKETS_ALLOWED)
        return missing


class NoBackend(Backend):
    """Enforces nothing. It runs unconfined commands, and confined ones where no other works."""

    name = "none"

    @classmethod
    def probe(cls) -> Capabilities:
        why = Limitation("it confines nothing", "choose another backend")
        return Capabilities(cls(), dict.fromkeys(Guarantee, why))


class SandboxInstance:
    """The process and the private temporary folder for one command.

    A prewarmed one is given a path for that folder, and a delay before its set-up.
    """

    def __init__(
        self, backend: Backend, plan: LaunchPlan, temp: str = "", delay_ms: int | None = None
    ) -> None:
        self.backend = backend
        self.plan = plan
        # Opened by the pool in advance, or else by `start`.
        self.streams: Streams | None = None
        self.is_in_use = False
        self.pid, self.euid = os.getpid(), os.geteuid()
        # Stella may exit while another thread is closing the sandbox.
        self._close_lock = threading.Lock()
        temp = plan.temp or temp
        self._owns_temp = plan.is_confined and not temp
        self.temp = make_temp_folder() if self._owns_temp else temp
        try:
            self.process = backend.create_process(plan, self.temp, delay_ms)
        except BaseException:
            if self._owns_temp:
                rmtree(self.temp)
            raise

    def start(
        self, command: Command, settings: SandboxSettings, caches: Caches | None = None
    ) -> Supervisor:
        """Start the command. The caller waits on the supervisor, and closes it.

        Of the `caches`, those that it needs and cannot write are moved to its temporary folder.
        """
        is_root, has_relay = self.backend.runs_as_root(), self.plan.has_relay
        env = encode_environment(command, settings, self.temp, is_root, has_relay)
        env += self.backend.added_variables(self.temp)
        if caches:
            env = caches.moved_in(env, command.env, self.plan, self.temp)
        streams, self.streams = self.streams, None
        if streams and streams.key != streams_key(command):
            streams.close()
            streams = None
        streams = streams or Streams(command)
        supervisor = Supervisor(
            self.process, streams, command, settings, keeps_background=not self.plan.is_confined
        )
        try:
            supervisor.start(self.backend.wrapper_argv(self.plan, self.temp), env)
        except BaseException:
            supervisor.close()
            raise
        return supervisor

    def open_gateway(self, rules: EgressRules) -> "Gateway":
        """What takes the process's reports about the network. The caller closes it first."""
        # Most commands make no such report, and are spared these imports.
        from stella.sandbox.egress.gateway import Gateway

        return Gateway(self.process.fd, self.temp, rules, self.backend.has_own_network)

    def close(self) -> None:
        # A fork of Stella has this object too, but the sandbox belongs to the parent.
        if self.pid != os.getpid():
            return
        with self._close_lock:
            if self.streams:
                self.streams.close()
            if self.process.close() or self._owns_temp:
                rmtree(self.temp)
                self._owns_temp = False


def new_temp_path(parent: str) -> str:
    return f"{parent}/{_TEMP_PREFIX}{os.urandom(5).hex()}"


def darwin_user_temp() -> str | None:
    """On macOS, the user's own temporary folder, which is TMPDIR unless that was changed."""
    if sys.platform == "darwin":
        with suppress(OSError):
            return os.confstr(_CS_DARWIN_USER_TEMP_DIR)
    return None


def is_temp_name(name: str) -> bool:
    return bool(re.fullmatch(rf"{_TEMP_PREFIX}[0-9a-f]{{10}}", name))


def make_temp_folder() -> str:
    """`tempfile.mkdtemp`, whose module takes longer to import than a whole launch."""
    preferred = os.environ.get("TMPDIR") or darwin_user_temp()
    for parent in filter(None, (preferred, "/tmp", "/var/tmp", "/dev/shm")):
        with suppress(OSError):
            os.mkdir(folder := new_temp_path(os.path.realpath(parent)), 0o700)
            return folder
    raise SandboxError("no temporary folder can be made; set TMPDIR to one that is writable")
