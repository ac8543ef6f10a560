"""Read the values that a model quoted, such as `"offset": "2"`, where the schema takes no string.

The validator's errors say where those are, so that `$ref` and the like need no handling here.
"""

import json
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_Path: TypeAlias = tuple[str | int, ...]
_BOOLEANS = {"true": True, "false": False}


def unquoted(arguments: dict[str, Any], errors: Iterable["ValidationError"]) -> Any:
    """A copy with each such string decoded as JSON, or None if there is none to decode."""
    values, _ = _decoded(errors)
    for path, value in values.items():
        arguments = _replaced(arguments, path, value)
    return arguments if values else None


def _decoded(errors: Iterable["ValidationError"]) -> tuple[dict[_Path, Any], int]:
    """The values to put in, by their place, and how many of the errors have another cause."""
    values: dict[_Path, Any] = {}
    others = 0
    for error in errors:
        if isinstance(error.instance, str) and _forbids_strings(error):
            try:
                values[tuple(error.instance_path)] = _decode(error.instance)
            except (ValueError, RecursionError):
                others += 1
        elif not isinstance(error.instance, str) and (branches := _branches(error)):
            outcomes = map(_decoded, branches)
            found, remaining = min(outcomes, key=lambda each: (each[1], len(each[0])))
            values |= found
            others += remaining
        else:
            others += 1
    return values, others


def _branches(error: "ValidationError") -> list[list["ValidationError"]]:
    """What is wrong by each alternative of an `anyOf` or a `oneOf`."""
    return getattr(error.kind, "context", [])


def _forbids_strings(error: "ValidationError") -> bool:
    """Whether every string would fail here, and not just this one."""
    if branches := _branches(error):
        return all(any(map(_forbids_strings, branch)) for branch in branches)
    kind: Any = error.kind
    if kind.name in ("enum", "const"):
        allowed = kind.options if kind.name == "enum" else [kind.expected_value]
        return not any(isinstance(value, str) for value in allowed)
    return bool(kind.name == "type")


def _decode(text: str) -> object:
    # Models that write Python say "True".
    if (word := text.strip().lower()) in _BOOLEANS:
        return _BOOLEANS[word]
    value = json.loads(text, parse_float=_number, parse_constant=_number)
    if isinstance(value, str):
        raise ValueError("still a string")
    return value


def _number(literal: str) -> float:
    """The number, as an int if it is whole: a schema's "integer" admits 2.0, but tools do not."""
    if not math.isfinite(number := float(literal)):
        raise ValueError("not a finite number")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _replaced(container: Any, path: _Path, value: object) -> Any:
    """A copy with `value` at `path`. The caller's own input is left as it was."""
    if not path:
        return value
    copy: Any = dict(container) if isinstance(container, Mapping) else list(container)
    copy[path[0]] = _replaced(container[path[0]], path[1:], value)
    return copy
