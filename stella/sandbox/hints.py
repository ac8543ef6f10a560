"""One-line explanations of a command's failure, where the sandbox may be the cause."""

import errno
import os
import re
import shlex
import stat
from collections.abc import Iterator, Mapping, Sequence

from stella.config.settings import SandboxSettings
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.log import suppress
from stella.core.report import Denial
from stella.core.text import one_line
from stella.policy import NetworkPolicy
from stella.sandbox.backends.base import Backend, SandboxInstance
from stella.sandbox.command import Command, Outcome, proxy_variables
from stella.sandbox.control_files import ControlSnapshot
from stella.sandbox.egress import MAX_DENIALS, NetworkActivity, Remedy
from stella.sandbox.plan import ReadPlan
from stella.sandbox.process.streams import withheld_fds
from stella.sandbox.toolchains.caches import Caches


def exec_failure(command: Command, number: int) -> str:
    why = "command not found" if number == errno.ENOENT else os.strerror(number)
    return f"{one_line(command.argv[0], 200)}: {why}"


def network_hints(
    command: Command,
    outcome: Outcome,
    activity: NetworkActivity,
    unexpected: Sequence[Denial],
    settings: SandboxSettings,
    backend: Backend,
) -> Iterator[str]:
    """The hints for a confined command that used the network."""
    if activity.dropped:
        yield f"{activity.dropped:,} more denials followed the first {MAX_DENIALS:,}"
    yield from activity.notes
    # No setting gives a foundry tool more, except `network_allowlist`.
    if command.network is NetworkPolicy.LEARN or (
        command.network is NetworkPolicy.LISTED and (outcome.exit_code or outcome.violations)
    ):
        remedies = {each: activity.remedies.get(each, Remedy()) for each in unexpected}
        advice = "add" if command.passthrough else "the user can give Stella"
        yield from _host_hint(remedies, advice, settings)
        yield from _socket_hint(remedies, advice, settings, backend)
        if udp := next((each for each in remedies if remedies[each].is_udp), None):
            yield f"{one_line(udp.address or '')} was tried by UDP, and a list allows only TCP"
        if settings.fail_on_denial:
            yield from _expectation_hint(remedies, advice, settings)
    if outcome.exit_code and (address := activity.denied_bind):
        if command.network in (NetworkPolicy.DENY, NetworkPolicy.DENY_IF_POSSIBLE):
            why = "a foundry tool may not listen there"
        elif address[0] in "/@":
            why = "a datagram socket needs Landlock ABI 9 (Linux 7.1)"
        else:
            why = "it has only TCP, on the loopback"
        # Only `stella exec` has this flag.
        flag = "use --allow-network, or " if command.passthrough else ""
        yield (
            f"the {outcome.backend} sandbox refused to serve on {one_line(address, 200)}: "
            f"{why}; {flag}see stella doctor"
        )


def _host_hint(
    remedies: Mapping[Denial, Remedy], advice: str, settings: SandboxSettings
) -> Iterator[str]:
    for denial, (hosts, _, _) in remedies.items():
        if not hosts:
            continue
        if variable := _variable_with_proxy(hosts[0]):
            yield (
                f"{hosts[0]} is the proxy in {variable}; {advice} --allow-host for each host that "
                "is needed behind it, and Stella uses the proxy (stella exec --learn finds them)"
            )
            return
        flags = " ".join(f"--allow-host {each}" for each in hosts)
        ports = f" (for ports 80 and 443, or else {hosts[0]}:PORT)" if denial.is_lookup else ""
        yield f"if {hosts[0]} is needed, {advice} {flags}{ports}{_caveat(settings.allow_hosts)}"
        return


def _socket_hint(
    remedies: Mapping[Denial, Remedy], advice: str, settings: SandboxSettings, backend: Backend
) -> Iterator[str]:
    if path := next((each.socket for each in remedies.values() if each.socket), None):
        path = one_line(path, 200)
        if why := backend.why_no_allowed_sockets():
            yield f"--allow-socket cannot open {path} here: {why}"
        else:
            flag = f"--allow-socket {shlex.quote(path)}"
            yield f"if {path} is needed, {advice} {flag}{_caveat(settings.allow_sockets)}"


def _expectation_hint(
    remedies: Mapping[Denial, Remedy], advice: str, settings: SandboxSettings
) -> Iterator[str]:
    """For a denial that no host in the list would prevent."""
    # Like the gateway, it needs `ipaddress`, which most commands are spared.
    from stella.config.hosts import entry_to_expect

    entries = (entry_to_expect(each) for each, remedy in remedies.items() if not remedy.hosts)
    if entry := next(filter(None, entries), None):
        flag = f"--expect-denial {shlex.quote(entry)}"
        yield f"if it can do without {entry}, {advice} {flag}{_caveat(settings.expected_denials)}"


def _caveat(listed: Sequence[object]) -> str:
    """A flag adds to the list of a `--policy` file, but not to these."""
    replaces = "; the flag replaces a list in stella.toml or a variable, so extend that instead"
    return replaces if listed else ""


def _variable_with_proxy(entry: str) -> str | None:
    """The proxy variable whose URL names this entry of `allow_hosts`, if there is one."""
    from stella.config.hosts import listed_as, split_port

    host, port = split_port(entry)
    for variable in proxy_variables():
        authority = re.sub(r"^(\w+://)?(.*@)?|/.*", "", os.environ[variable].lower())
        its_host, its_port = split_port(authority)
        if listed_as(its_host) == host and port in (None, its_port or "80"):
            return variable
    return None


def failure_hints(
    command: Command,
    outcome: Outcome,
    output: bytes | None,
    instance: SandboxInstance,
    control: ControlSnapshot,
    caches: Caches | None,
) -> Iterator[str]:
    """The hints for a confined command that failed. It has `caches` if its writes were limited."""
    backend = instance.backend
    if hint := backend.failure_hint(outcome.signal, (output or b"").lower()):
        yield hint
    if path := _denied_path_in(output or b"", instance.plan.reads):
        advice = "add" if command.passthrough else "the user can give Stella"
        shown = shlex.quote(one_line(path, 200))
        remedy = f"; if the command needs it, {advice} --allow-read {shown}"
        yield f"the sandbox hides {shown}{'' if control.covers(path) else remedy}"
    if command.passthrough and (fds := withheld_fds(command.argv)):
        yield f"/dev/fd/{fds[0]} is closed in the sandbox, which is given only pipes and files"
    elif outcome.signal is None and (warning := backend.workspace_warning(control.workspace)):
        # `stella exec` has already shown it.
        if not command.passthrough:
            yield warning
    elif outcome.signal is None and caches:
        # Only a failure pays for loading it.
        from stella.sandbox.write_advice import WriteAdvice
        from stella.sandbox.write_hints import WriteHints

        flags = WriteAdvice(command, instance, caches, control)
        hints = WriteHints(command, backend, instance.plan, instance.temp, caches, flags)
        yield from hints.after(output, outcome.exit_code)


def _denied_path_in(output: bytes, reads: ReadPlan) -> str | None:
    """A denied path that an error names, by the whole of it or by its last name."""
    pattern = rb"(?im)^(?=.*(?:permission denied|not permitted)).*"
    errors = os.fsdecode(b"\n".join(re.findall(pattern, output))) if reads.rules else ""
    denied = [path for path, is_denied in reads.rules if is_denied and errors]
    whole = (path for path in denied if path in errors)
    names = set(re.findall(r"[\w.@+-]+", errors))
    return next(whole, None) or next((x for x in denied if os.path.basename(x) in names), None)


def readable_output(command: Command, outcome: Outcome, start: int | None) -> bytes | None:
    """None if it went where it cannot be read. `start` is from `stderr_file_size`."""
    return _stderr_file_tail(start) if command.passthrough else outcome.stdout + outcome.stderr


def stderr_file_size() -> int | None:
    """The size of Stella's own stderr, if that is a regular file."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(2)).st_mode):
            return status.st_size
    return None


def _stderr_file_tail(offset: int | None) -> bytes | None:
    """The end of what was written to that file after `offset`."""
    if offset is not None:
        with suppress(OSError), open("/proc/self/fd/2", "rb") as file:
            file.seek(max(offset, file.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
            return file.read(MAX_OUTPUT_BYTES)
    return None
