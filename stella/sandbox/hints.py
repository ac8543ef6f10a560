"""One-line explanations of a command's failure, where the sandbox may be the cause."""

import errno
import os
import signal
import stat
from collections.abc import Iterator, Sequence

from stella.core.guarantees import Guarantee
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.log import suppress
from stella.core.report import Denial
from stella.core.text import one_line
from stella.policy import NetworkPolicy
from stella.sandbox.backends.base import Backend
from stella.sandbox.command import Command, Outcome
from stella.sandbox.egress import MAX_DENIALS, NetworkActivity
from stella.sandbox.process.streams import withheld_fds

# These give their answer as an exit code, and never fail because of a write.
_READ_ONLY_PROGRAMS = "false test [ grep rg diff cmp cat ls stat which jq".split()  # noqa: SIM905


def exec_failure(command: Command, number: int) -> str:
    why = "command not found" if number == errno.ENOENT else os.strerror(number)
    return f"{one_line(command.argv[0], 200)}: {why}"


def network_hints(
    command: Command, outcome: Outcome, activity: NetworkActivity, unexpected: Sequence[Denial]
) -> Iterator[str]:
    """The hints for a confined command that used the network."""
    if activity.dropped:
        yield f"{activity.dropped:,} more denials followed the first {MAX_DENIALS:,}"
    yield from activity.notes
    if outcome.exit_code == 0 and not outcome.violations:
        return
    # No setting gives a foundry tool more, except `network_allowlist`.
    is_listed = command.network is NetworkPolicy.LISTED
    if is_listed and (host := next(filter(None, map(_host_to_allow, unexpected)), None)):
        advice = "add" if command.passthrough else "the user can give Stella"
        yield f"if {host} is needed, {advice} --allow-host {host}"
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


def _host_to_allow(denial: Denial) -> str | None:
    """The entry of `allow_hosts` that would have let this attempt through, if there is one."""
    # Like the gateway, it needs `ipaddress`, which most commands are spared.
    from stella.config.hosts import join_port, parse_address, parse_name, split_port

    name = denial.name and parse_name(denial.name)
    if denial.is_lookup:
        return None if not name or name.endswith(".arpa") else name
    host, port = split_port(denial.address or "")
    if denial.call != "connect" or not (port and port.isdigit()) or port in ("0", "53"):
        return None
    if host in ("127.0.0.1", "::1"):
        return f"localhost:{port}"
    # With both a name and an address, the name may be allowed already, and point inward.
    chosen = host if parse_address(host) else name
    return join_port(chosen, int(port)) if chosen else None


def failure_hints(
    command: Command,
    outcome: Outcome,
    backend: Backend,
    workspace: str,
    start: int | None,
    has_other_cause: bool,
) -> Iterator[str]:
    """The hints for a confined command that failed. `start` is from `stderr_file_size`."""
    # None if it went where it cannot be read.
    output = _stderr_file_tail(start) if command.passthrough else outcome.stdout + outcome.stderr
    output = output and output.lower()
    if hint := backend.failure_hint(outcome.signal, output or b""):
        yield hint
    if command.passthrough and (fds := withheld_fds(command.argv)):
        yield f"/dev/fd/{fds[0]} is closed in the sandbox, which is given only pipes and files"
    elif outcome.signal is None and (warning := backend.workspace_warning(workspace)):
        # `stella exec` has already shown it.
        if not command.passthrough:
            yield warning
    elif outcome.signal is None and Guarantee.WRITES in outcome.guarantees:
        yield from _write_hints(command, outcome, output, backend, has_other_cause)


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


def _write_hints(
    command: Command,
    outcome: Outcome,
    output: bytes | None,
    backend: Backend,
    has_other_cause: bool,
) -> Iterator[str]:
    has_other_cause = (
        has_other_cause
        # A shell's codes for a program that could not run, or that a signal ended.
        or 126 <= outcome.exit_code < 128 + signal.NSIG
        or os.path.basename(command.argv[0]) in _READ_ONLY_PROGRAMS
    )
    guards_control_files = Guarantee.CONTROL_FILES in outcome.guarantees
    exception = " (not to .stella, or git's hooks and config)" if guards_control_files else ""
    rule = (
        f"the sandbox writes only to the workspace and $TMPDIR{exception}; "
        "add an existing folder with --writable DIR"
    )
    if output is None:
        if not has_other_cause:
            yield f"if a write was refused: {rule}"
        return
    phrases = () if has_other_cause else backend.ambiguous_write_error
    if (backend.write_error and backend.write_error in output) or (
        phrases and any(all(each in line for each in phrases) for line in output.splitlines())
    ):
        yield rule
    if guards_control_files and b"could not write config file" in output:
        yield "the sandbox keeps git's config from being changed; do that outside it"
