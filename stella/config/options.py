"""The table of settings: each one's key, flag and variable, its type, and when it needs trust.

To add a setting, add a row to `OPTIONS` and a field to its section in `settings.py`.
"""

import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from stella.core.guarantees import Guarantee
from stella.core.limits import MAX_TIMEOUT_MS

GUARANTEES = tuple(each.value for each in Guarantee)
BACKENDS = ("namespaces", "seccomp", "unshare", "seatbelt", "none")
# From the least to the most that the foundry may do unasked.
AUTONOMIES = ("off", "draft-only", "auto")
KEYLESS_PROVIDERS = ("ollama", "local")
SCOPES = ("foundry", "all")
TOOL_NAME = r"[a-z][a-z0-9_]{1,63}"

_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class ValueType(NamedTuple):
    """The values that a setting takes."""

    description: str
    accepts: Callable[[Any], bool]
    # Reads a flag's or a variable's text. May raise ValueError.
    parse: Callable[[str], object] = str
    is_list: bool = False
    # Each item becomes a real path.
    holds_paths: bool = False
    # Given each item of an accepted list. Its ValueError says what is wrong with that one.
    check_item: Callable[[str], object] | None = None


class Option(NamedTuple):
    """One setting."""

    section: str
    key: str
    type: ValueType
    flag: str | None = None
    metavar: str | None = None
    help: str = ""
    # Given the user's own section of the settings, whether a project's value needs trust.
    loosens: Callable[[Any, Any], bool] | None = None
    # For a setting that has a variable but no flag.
    own_variable: str | None = None
    # A flag or variable adds to the files' list instead of replacing it. So does a project's
    # list, unless `loosens` lets a trusted one replace the user's.
    accumulates: bool = False

    @property
    def name(self) -> str:
        return f"[{self.section}] {self.key}"

    @property
    def keyword(self) -> str | None:
        return self.flag and self.flag.removeprefix("--").replace("-", "_")

    @property
    def variable(self) -> str | None:
        return self.own_variable or (self.keyword and f"STELLA_{self.keyword.upper()}")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _matching(description: str, pattern: str) -> ValueType:
    return ValueType(
        description, lambda value: _is_text(value) and bool(re.fullmatch(pattern, value))
    )


def _one_of(*words: str) -> ValueType:
    return ValueType("one of " + ", ".join(words), lambda value: value in words)


def _integer(low: int, high: int) -> ValueType:
    return ValueType(
        f"a whole number from {low} to {high}",
        lambda value: type(value) is int and low <= value <= high,
        int,
    )


def _list_of(item: ValueType, separator: str) -> ValueType:
    return ValueType(
        f"a list, each {item.description}",
        lambda value: isinstance(value, list | tuple) and all(map(item.accepts, value)),
        lambda text: [part.strip() for part in text.split(separator) if part.strip()],
        is_list=True,
    )


def _paths(description: str) -> ValueType:
    return _list_of(ValueType(description, _is_text), os.pathsep)._replace(holds_paths=True)


def _hosts(*, are_allowed: bool) -> ValueType:
    def check(text: str) -> object:
        # It needs `ipaddress`, which is slow to import, and most commands are given no host.
        from stella.config.hosts import HostPattern, is_socket

        if are_allowed:
            return HostPattern.parse_allowed(text)
        return is_socket(text) or HostPattern.parse(text)

    return _list_of(ValueType("HOST[:PORT]", _is_text), ",")._replace(check_item=check)


SWITCH = ValueType(
    "true or false",
    lambda value: isinstance(value, bool),
    lambda text: _SWITCH_WORDS.get(text.lower(), text),
)
FILE = ValueType("a file's path", _is_text)
_GLOBS = _list_of(
    _matching("a pattern as in .gitignore, such as src/**, with no leading ! or #", r"[^!#].*"),
    os.pathsep,
)
_DOLLARS = ValueType(
    "a number of US dollars above 0",
    lambda value: type(value) in (int, float) and 0 < value < float("inf"),
    float,
)
_RATIO = ValueType(
    "a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < float("inf")
)
_SHARE = ValueType(
    "a number above 0 and at most 1", lambda value: type(value) in (int, float) and 0 < value <= 1
)
_TOOL_NAMES = _list_of(_matching(f"a tool's name, matching {TOOL_NAME}", TOOL_NAME), ",")


def _adds(before: Any, after: Any) -> bool:
    return not set(after) <= set(before)


def _widens(before: Any, after: Any) -> bool:
    """For a list that limits nothing when it is empty."""
    return bool(before) and (not after or _adds(before, after))


def _raises(limit: float | None, value: float) -> bool:
    return limit is not None and value > limit


def _is_unsafe_model(user: Any, name: str) -> bool:
    """A script is a list of commands, and another provider's key would go to the user's URL."""
    provider = name.partition("/")[0]
    if provider == "script":
        return bool(name != user.name)
    is_same = provider == (user.name or "").partition("/")[0]
    return bool(user.base_url) and not is_same and provider not in KEYLESS_PROVIDERS


# fmt: off
OPTIONS = (
    Option("model", "name", _matching("PROVIDER/NAME, such as ollama/qwen3", r"(?s)[^/]+/.+"),
           "--model", "PROVIDER/NAME", "The model. Default: the first provider with a key.",
           loosens=_is_unsafe_model),
    Option("model", "base_url", _matching("an http:// or https:// URL", r"https?://[^/\s]+\S*"),
           "--base-url", "URL", "Where the model is served.",
           loosens=lambda user, url: url != user.base_url),
    # Both bound what one request can cost.
    Option("model", "context_window", _integer(1, 1_000_000_000),
           loosens=lambda user, tokens: _raises(user.context_window, tokens)),
    Option("model", "max_output_tokens", _integer(1, 1_000_000_000),
           loosens=lambda user, tokens: _raises(user.max_output_tokens, tokens)),
    Option("run", "budget", _DOLLARS,
           "--budget", "USD", "Stop once the run has cost this much.",
           loosens=lambda user, budget: _raises(user.budget, budget)),
    Option("run", "max_steps", _integer(1, 1_000_000),
           "--max-steps", "N", "Stop after this many steps of work. Default: 200."),
    Option("run", "bash_timeout_ms", _integer(1, MAX_TIMEOUT_MS)),
    Option("sandbox", "scope", _one_of(*SCOPES),
           "--sandbox", "foundry|all", "With all, the model's bash calls are confined too.",
           loosens=lambda user, scope: (user.scope, scope) == ("all", "foundry")),
    Option("sandbox", "backend", _one_of(*BACKENDS),
           "--sandbox-backend", "NAME", "How to confine. Default: the best that works.",
           loosens=lambda user, backend: backend not in (user.backend, BACKENDS[0])),
    Option("sandbox", "require", _list_of(_one_of(*GUARANTEES), ","),
           "--require", "GUARANTEE,...", "Refuse to launch without these guarantees.",
           loosens=lambda user, require: _adds(require, user.require), accumulates=True),
    Option("sandbox", "fail_on_denial", SWITCH,
           "--fail-on-denial", None, "Confine everything, and fail if anything is denied.",
           loosens=lambda user, fails: user.fail_on_denial and not fails),
    Option("sandbox", "writable", _paths("a folder's path"),
           "--writable", "DIR", "Let confined commands write here too. Repeatable.",
           loosens=lambda user, folders: _adds(user.writable, folders)),
    Option("sandbox", "deny_read", _paths("a path"),
           "--deny-read", "PATH", "Keep this file or folder from being read. Repeatable.",
           accumulates=True),
    Option("sandbox", "allow_read", _paths("a path"),
           "--allow-read", "PATH", "Make an exception to what is denied. Repeatable.",
           loosens=lambda user, paths: _adds(user.allow_read, paths)),
    Option("sandbox", "hide_secrets", SWITCH,
           "--hide-secrets", None, "Deny credential files, .env files and secret variables.",
           loosens=lambda user, hides: user.hide_secrets and not hides),
    # With the list emptied, the tools in `network_allowlist` would get the whole network.
    Option("sandbox", "allow_hosts", _hosts(are_allowed=True),
           "--allow-host", "HOST[:PORT]", "Let confined commands reach this host. Repeatable.",
           loosens=lambda user, hosts:
               _adds(user.allow_hosts, hosts) or _widens(user.allow_hosts, hosts)),
    Option("sandbox", "allow_sockets", _paths("a socket's path"),
           "--allow-socket", "PATH", "Let confined commands use this Unix socket. Repeatable.",
           loosens=lambda user, sockets: _adds(user.allow_sockets, sockets)),
    Option("sandbox", "expected_denials", _hosts(are_allowed=False),
           "--expect-denial", "HOST[:PORT]",
           "Keep a denial of this host, or socket's path, from failing the run. Repeatable.",
           loosens=lambda user, hosts: _adds(user.expected_denials, hosts)),
    Option("sandbox", "pass_env", _list_of(_matching("a variable's name", r"[^=\s]+"), ","),
           "--pass-env", "NAME", "Pass this secret variable to tools. Repeatable.",
           loosens=lambda user, names: _adds(user.pass_env, names)),
    Option("sandbox", "memory_mb", _integer(1, 1 << 30),
           loosens=lambda user, limit: _raises(user.memory_mb, limit)),
    Option("sandbox", "max_processes", _integer(1, 1 << 22),
           loosens=lambda user, limit: _raises(user.max_processes, limit)),
    Option("ledger", "only_write", _GLOBS,
           "--only-write", "GLOB", "Allow changes to these paths alone. Repeatable.",
           loosens=lambda user, globs: _widens(user.only_write, globs)),
    Option("ledger", "watch", _GLOBS,
           "--watch", "GLOB", "Track these ignored paths too. Repeatable.",
           loosens=lambda user, globs: _adds(globs, user.watch)),
    Option("ledger", "track", SWITCH,
           "--no-track", None, "Do not track what commands change.",
           loosens=lambda user, tracks: user.track and not tracks),
    # A lower cap would drop the user's undo history, and a higher one could fill their disk.
    Option("ledger", "max_saved_mb", _integer(0, 1 << 30),
           loosens=lambda user, limit: limit != user.max_saved_mb),
    Option("foundry", "autonomy", _one_of(*AUTONOMIES), own_variable="STELLA_FOUNDRY_AUTONOMY",
           loosens=lambda user, level: AUTONOMIES.index(level) > AUTONOMIES.index(user.autonomy)),
    Option("foundry", "min_occurrences", _integer(0, 1_000_000)),
    Option("foundry", "min_distinct_arguments", _integer(0, 1_000_000)),
    Option("foundry", "min_reuse_ratio", _RATIO),
    Option("foundry", "require_success", SWITCH),
    Option("foundry", "max_examples", _integer(1, 1_000_000)),
    Option("foundry", "history_sessions", _integer(1, 1_000_000)),
    Option("foundry", "breaker_consecutive_failures", _integer(1, 1_000_000)),
    Option("foundry", "breaker_window", _integer(1, 1_000_000)),
    Option("foundry", "breaker_failure_rate", _SHARE),
    Option("foundry", "network_allowlist", _TOOL_NAMES, loosens=lambda _, names: bool(names)),
    Option("pipeline", "test_command", ValueType("a shell command", _is_text)),
    Option("skills", "mining", SWITCH),
)
# fmt: on
