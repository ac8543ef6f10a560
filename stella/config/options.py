"""Every setting, once: its key, flag and variable, what it accepts, and what loosens it."""

import operator
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from stella.core.guarantees import Guarantee
from stella.core.limits import MAX_TIMEOUT_MS

GUARANTEES = tuple(each.value for each in Guarantee)
BACKENDS = ("namespaces", "seccomp", "unshare", "seatbelt", "none")
SCOPES = ("foundry", "all")
TOOL_NAME = r"[a-z][a-z0-9_]{1,63}"

_SWITCH_WORDS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


class Kind(NamedTuple):
    """The values that a setting takes."""

    allowed: str
    accepts: Callable[[Any], bool]
    # Reads a flag's or a variable's text. May raise ValueError.
    parse: Callable[[str], object] = str
    is_list: bool = False


class Option(NamedTuple):
    section: str
    key: str
    kind: Kind
    flag: str | None = None
    metavar: str | None = None
    help: str = ""
    # Whether going from the first value to the second gives a project more than the user did.
    loosens: Callable[[Any, Any], bool] | None = None
    # For a setting that has a variable but no flag.
    own_variable: str | None = None

    @property
    def keyword(self) -> str | None:
        return self.flag and self.flag.removeprefix("--").replace("-", "_")

    @property
    def variable(self) -> str | None:
        return self.own_variable or (self.keyword and f"STELLA_{self.keyword.upper()}")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _matching(allowed: str, pattern: str) -> Kind:
    return Kind(allowed, lambda value: _is_text(value) and bool(re.fullmatch(pattern, value)))


def _one_of(*words: str) -> Kind:
    return Kind("one of " + ", ".join(words), lambda value: value in words)


def _whole(low: int, high: int) -> Kind:
    return Kind(
        f"a whole number from {low} to {high}",
        lambda value: type(value) is int and low <= value <= high,
        int,
    )


def _list_of(item: Kind, separator: str) -> Kind:
    return Kind(
        f"a list, each {item.allowed}",
        lambda value: isinstance(value, list | tuple) and all(map(item.accepts, value)),
        lambda text: [part.strip() for part in text.split(separator) if part.strip()],
        is_list=True,
    )


SWITCH = Kind(
    "true or false",
    lambda value: isinstance(value, bool),
    lambda text: _SWITCH_WORDS.get(text.lower(), text),
)
FOLDERS = _list_of(Kind("a folder's path", _is_text), os.pathsep)
_GLOBS = _list_of(
    _matching("a pattern as in .gitignore, such as src/**, with no leading ! or #", r"[^!#].*"),
    os.pathsep,
)
_DOLLARS = Kind(
    "a number of US dollars above 0",
    lambda value: type(value) in (int, float) and 0 < value < float("inf"),
    float,
)
_RATIO = Kind(
    "a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < float("inf")
)
_SHARE = Kind(
    "a number above 0 and at most 1", lambda value: type(value) in (int, float) and 0 < value <= 1
)
_TOOL_NAMES = _list_of(_matching(f"a tool's name, matching {TOOL_NAME}", TOOL_NAME), ",")


def _adds(before: Any, after: Any) -> bool:
    return not set(after) <= set(before)


def _raises(before: int | None, after: int) -> bool:
    return before is not None and after > before


# fmt: off
OPTIONS = (
    Option("model", "name", _matching("PROVIDER/NAME, such as ollama/qwen3", r"(?s)[^/]+/.+"),
           "--model", "PROVIDER/NAME", "The model. Default: the first provider with a key."),
    Option("model", "base_url", _matching("an http:// or https:// URL", r"https?://[^/\s]+\S*"),
           "--base-url", "URL", "Where the model is served.", loosens=operator.ne),
    Option("run", "budget", _DOLLARS,
           "--budget", "USD", "Stop once the run has cost this much."),
    Option("run", "max_steps", _whole(1, 1_000_000),
           "--max-steps", "N", "Stop after this many steps of work. Default: 200."),
    Option("run", "bash_timeout_ms", _whole(1, MAX_TIMEOUT_MS)),
    Option("sandbox", "scope", _one_of(*SCOPES),
           "--sandbox", "foundry|all", "With all, the model's bash calls are confined too.",
           loosens=lambda before, after: (before, after) == ("all", "foundry")),
    Option("sandbox", "backend", _one_of(*BACKENDS),
           "--sandbox-backend", "NAME", "How to confine. Default: the best that works.",
           loosens=lambda before, after: after not in (before, BACKENDS[0])),
    Option("sandbox", "require", _list_of(_one_of(*GUARANTEES), ","),
           "--require", "GUARANTEE,...", "Refuse to launch without these guarantees.",
           loosens=lambda before, after: _adds(after, before)),
    Option("sandbox", "fail_on_denial", SWITCH,
           "--fail-on-denial", None, "Confine everything, and fail if anything is denied.",
           loosens=operator.gt),
    Option("sandbox", "writable", FOLDERS,
           "--writable", "DIR", "Let confined commands write here too. Repeatable.", loosens=_adds),
    Option("sandbox", "pass_env", _list_of(_matching("a variable's name", r"[^=\s]+"), ","),
           "--pass-env", "NAME", "Pass this secret variable to tools. Repeatable.", loosens=_adds),
    Option("sandbox", "memory_mb", _whole(1, 1 << 30), loosens=_raises),
    Option("sandbox", "max_processes", _whole(1, 1 << 22), loosens=_raises),
    Option("ledger", "only_write", _GLOBS,
           "--only-write", "GLOB", "Allow changes to these paths alone. Repeatable.",
           loosens=lambda before, after: bool(before) and (not after or _adds(before, after))),
    Option("ledger", "watch", _GLOBS,
           "--watch", "GLOB", "Track these ignored paths too. Repeatable.",
           loosens=lambda before, after: _adds(after, before)),
    Option("ledger", "track", SWITCH,
           "--no-track", None, "Do not track what commands change.", loosens=operator.gt),
    # Less would cost the user their undo, and more their disk.
    Option("ledger", "max_saved_mb", _whole(0, 1 << 30), loosens=operator.ne),
    Option("foundry", "autonomy", _one_of("auto", "draft-only", "off"),
           own_variable="STELLA_FOUNDRY_AUTONOMY"),
    Option("foundry", "min_occurrences", _whole(0, 1_000_000)),
    Option("foundry", "min_distinct_arguments", _whole(0, 1_000_000)),
    Option("foundry", "min_reuse_ratio", _RATIO),
    Option("foundry", "require_success", SWITCH),
    Option("foundry", "max_examples", _whole(1, 1_000_000)),
    Option("foundry", "history_sessions", _whole(1, 1_000_000)),
    Option("foundry", "breaker_consecutive_failures", _whole(1, 1_000_000)),
    Option("foundry", "breaker_window", _whole(1, 1_000_000)),
    Option("foundry", "breaker_failure_rate", _SHARE),
    Option("foundry", "network_allowlist", _TOOL_NAMES, loosens=lambda _, after: bool(after)),
    Option("pipeline", "test_command", Kind("a shell command", _is_text)),
    Option("skills", "mining", SWITCH),
)
# fmt: on
