"""A `Command`, the environment that it gets, and its `Outcome`."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

from stella.config.options import OPTIONS
from stella.config.settings import SandboxSettings
from stella.core.errors import SandboxError
from stella.core.frozen import frozen
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.report import Connection, Denial, Violation
from stella.fs.paths import lexists
from stella.policy import NetworkPolicy
from stella.sandbox._launch import lib  # noqa: TID251

# Stands in `Command.argv` for the path of `Command.script`. No real argument can hold a NUL.
SCRIPT = "\0script"

View: TypeAlias = Literal["workspace", "overlay", "read-only"]
StreamName: TypeAlias = Literal["stdout", "stderr"]

# Whole words where the letters are common: TOKENIZERS_PARALLELISM, KEYBOARD and PWD are no secrets.
_SECRET_NAME = (
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|CUSTOM_HEADERS"
    r"|(TOKEN|(API|ACCESS|PRIVATE)KEY)(_|$)|(^|_)(KEYS?|PASS|PAT|JWT|COOKIE|DSN)(_|$)|_(PWD|AUTH)$"
)
_PROXY_NAME = r"(npm_config_)?(http_|https_|all_)proxy|npm_config_proxy"
# Git refuses to start if one of its numbered settings is missing.
_GIT_SETTING_NAME = r"GIT_CONFIG_(KEY|VALUE)_\d+"
_GIT_LOGIN = r"(?is)^authorization:.*"
# A user and a password, and not a port, before the host. Over HTTP a lone user name is a token.
_URL_LOGIN = r"(?i)(?<=://)[^/\s:@]*:(?!\d+/)[^\s@]+@|(?:(?<=http://)|(?<=https://))[^/\s@]+@"
_SECRET_PARAMETER = r"[?&;](?:password|pwd|token|secret)="
_URL_PARAMETER = rf"(?is)://.*{_SECRET_PARAMETER}"

# The length of `os.environ` at the last launch, and its encoding.
_last_environ = 0, b""


class _NoVariables(dict[str, str]):
    """An empty mapping that is hashable, as a dataclass requires of a default."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class OutputSink(Protocol):
    """Takes all of a command's output as it arrives. Neither method may block."""

    def put(self, stream: StreamName, data: bytes) -> None: ...

    def is_full(self) -> bool:
        """While it is, the output of a running command is left in its pipes."""


@frozen
class Command:
    """One program to run. `timeout` is in seconds."""

    argv: tuple[str, ...]
    cwd: Path
    timeout: float | None = None
    stdin: bytes = b""
    # Added to the inherited environment, after the secrets are removed from that.
    env: Mapping[str, str] = _NoVariables()
    # Inherit Stella's own stdio, terminal and whole environment.
    passthrough: bool = False
    merge_output: bool = False
    network: NetworkPolicy = NetworkPolicy.LISTED
    # Bytes kept of each stream: its head and its tail.
    output_limit: int = MAX_OUTPUT_BYTES
    # Bytes that the command reads from a file that nobody can swap or change, so the bytes that
    # run are the bytes that were digested. Its path replaces the `SCRIPT` in `argv`, as in
    # `("sh", SCRIPT)`. Name the interpreter: the file is for reading, not for executing.
    script: bytes | None = None
    # How a confined command sees the workspace. With "overlay" it may write, and its changes are
    # discarded; ask `has_overlay` first. With "read-only" it may not write. In both, the
    # `writable` folders and a git folder elsewhere are read-only. A view that the backend cannot
    # give is a `SandboxError`.
    view: View = "workspace"
    # Set by `start_service`. Its stdin stays open, and `pass_env` does not apply to it.
    is_service: bool = False
    sink: OutputSink | None = None
    # It has ended only when every process that it started has.
    awaits_tree: bool = False


@dataclass(frozen=True)
class Outcome:
    """How a command ended, and what held while it ran. Times are in seconds, sizes in bytes."""

    # As a shell reports it: 128+N after signal N, 126 if it cannot run, 127 if it is not found.
    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    duration: float
    backend: str
    guarantees: tuple[str, ...]
    denials: tuple[Denial, ...] = ()
    violations: tuple[Violation, ...] = ()
    signal: int | None = None
    # Everything written to both streams, kept or not.
    output_bytes: int = 0
    cpu_time: float = 0.0
    # None when the command ended too soon to be measured.
    peak_memory: int | None = None
    # One-line explanations for a person or the model, such as a limit that was hit.
    hints: tuple[str, ...] = ()
    # To the hosts that it was allowed.
    connections: tuple[Connection, ...] = ()
    # False if the program could not be executed, which a 126 or 127 of its own does not show.
    started: bool = True
    # The sandbox killed processes that the command left running.
    killed_background: bool = False


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    is_named_so = bool(re.search(_SECRET_NAME, name.upper()))
    if not is_named_so or re.fullmatch(_GIT_SETTING_NAME, name):
        return False
    # Such as STELLA_HIDE_SECRETS and STELLA_PASS_ENV. No setting holds a key.
    return all(name != option.variable for option in OPTIONS)


def secret_values() -> Iterator[str]:
    """The secrets in Stella's own environment: whole values, and the passwords in URLs."""
    for name, value in os.environ.items():
        # A path, as in SSH_KEY_FILE, says only where a secret is.
        if is_secret(name) and not (value.startswith("/") and lexists(value)):
            yield value
        if "://" in value:
            for login in re.findall(_URL_LOGIN, value):
                user, _, password = login.removesuffix("@").partition(":")
                yield password or user
            yield from re.findall(rf"(?i){_SECRET_PARAMETER}([^&;]*)", value)


def encode_environment(
    command: Command, settings: SandboxSettings, temp: str, runs_as_root: bool, has_relay: bool
) -> bytes:
    """Each variable as NAME=VALUE and a NUL. `temp`, unless empty, becomes TMPDIR."""
    # `pass_env` is for the user's commands. A service gets only the secrets in its `env`.
    named = () if command.is_service else tuple(settings.pass_env)
    hides = settings.hide_secrets
    allowed_secrets = None if command.passthrough and not hides else named
    added = {"TMPDIR": temp, **command.env} if temp else command.env
    text = "\0".join([*map("=".join, added.items()), ""])
    if text.count("\0") != len(added):
        raise SandboxError("a variable holds a NUL, which no program can take")
    # The relay uses the proxy. A command that did would be refused, and hide the hosts it wants.
    removed = (*added, *proxy_variables()) if has_relay else tuple(added)
    inherited = _inherited(_encoded_environ(), removed, allowed_secrets, runs_as_root, hides)
    return inherited + os.fsencode(text)


def proxy_variables() -> list[str]:
    """The names of those that are set in Stella's own environment."""
    return [name for name in os.environ if re.fullmatch(_PROXY_NAME, name.lower())]


def _encoded_environ() -> bytes:
    """`os.environ`, which is encoded again only if it changed: that takes 30 µs for 50 names."""
    global _last_environ
    count, encoded = _last_environ
    # Each change to `os.environ` is also made to libc's `environ`, which C searches far faster.
    # That may have more entries, since `putenv`, as readline calls it, changes only `environ`.
    is_in_libc = sys.platform == "linux" and lib.environ_contains(encoded, len(encoded))
    if not is_in_libc or count != len(os.environb):
        entries = [b"%s=%s\0" % item for item in os.environb.items()]
        _last_environ = count, encoded = len(entries), b"".join(entries)
    return encoded


@lru_cache(maxsize=16)
def _inherited(
    environ: bytes,
    removed: tuple[str, ...],
    pass_env: tuple[str, ...] | None,
    runs_as_root: bool,
    hides_passwords: bool,
) -> bytes:
    """The entries of `environ` that a command keeps. If `pass_env` is None, it keeps secrets."""
    values = dict(entry.split("=", 1) for entry in os.fsdecode(environ).split("\0")[:-1])
    if runs_as_root:
        # As uid 0, tar restores each file's owner, and fails when it cannot.
        values["TAR_OPTIONS"] = f"--no-same-owner {values.get('TAR_OPTIONS', '')}".strip()
    for name in values.keys() - (pass_env or ()) if hides_passwords else ():
        if _has_password(name, values[name]):
            del values[name]
        elif re.fullmatch(_GIT_SETTING_NAME, name):
            values[name] = re.sub(_GIT_LOGIN, "", re.sub(_URL_LOGIN, "", values[name]))
    kept = (name for name in values if pass_env is None or name in pass_env or _is_public(name))
    return os.fsencode("".join(f"{name}={values[name]}\0" for name in kept if name not in removed))


def _has_password(name: str, value: str) -> bool:
    if "://" not in value or re.fullmatch(_GIT_SETTING_NAME, name):
        return False
    return bool(re.search(_URL_LOGIN, value) or re.search(_URL_PARAMETER, value))


def _is_public(name: str) -> bool:
    # When one tool calls another, the first one's input must not be taken for the second's.
    return not (is_secret(name) or name.startswith("STELLA_INPUT_"))
