"""Infer a gap's parameters from its calls, and list each gap once in `tool_gaps.jsonl`."""

import itertools
import json
import os
import time
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stella.core.events import Emit, Notice
from stella.foundry.context import FoundryContext
from stella.foundry.detect.shape import Shape, shape_of
from stella.fs.jsonlines import append_record, last_lines
from stella.shell.programs import INTEGER, ROLES, Role
from stella.store import Store
from stella.store.bash_calls import BashCall, Window, calls_of

_FILE = "tool_gaps.jsonl"
# Room for tens of thousands of gaps. One that falls out of it is recorded again if it recurs.
_READ_BYTES = 16 << 20


class Parameter(NamedTuple):
    """An input of the tool: one or more placeholders whose value varied between calls."""

    name: str
    role: Role
    examples: tuple[str, ...]
    # The value that an earlier version of the tool had fixed here.
    default: str | None = None

    def typed(self, value: str) -> str | int:
        return int(value) if self.role.type is INTEGER else value


class Gap(NamedTuple):
    """A shape that keeps being reused, with its calls and the parameters that they imply."""

    # Of the call that the script is spliced from, and that the witness repeats.
    shape: Shape
    # For each of the shape's placeholders, its parameter's name, or None where it never varied.
    names: tuple[str | None, ...]
    parameters: tuple[Parameter, ...]
    calls: tuple[BashCall, ...]
    examples: tuple[str, ...]

    @property
    def id(self) -> str:
        return self.shape.id

    @property
    def signature(self) -> str:
        return self.shape.spliced(self.names, "<{}>".format)

    @property
    def sample(self) -> dict[str, str]:
        named = zip(self.names, self.shape.arguments, strict=True)
        return {name: value for name, value in named if name}

    def record(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "signature": self.signature,
            "occurrences": len(self.calls),
            "distinct_arguments": len({call.arguments for call in self.calls}),
            "successes": sum(call.ok for call in self.calls),
            "parameters": [
                {
                    "name": each.name,
                    "type": each.role.type.json_type,
                    "examples": [*map(each.typed, each.examples)],
                }
                for each in self.parameters
            ],
            "examples": self.examples,
        }


def load_gap(foundry: FoundryContext, shape_id: str, window: Window) -> Gap | None:
    calls = calls_of(foundry.store, shape_id, window)
    return gap_of(shape_id, calls, foundry.root, foundry.settings.max_examples)


def gap_of(shape_id: str, calls: Sequence[BashCall], root: Path, max_examples: int) -> Gap | None:
    """`calls` has the latest first. None if another version of Stella gave them this shape."""
    shape = calls and shape_of(calls[0].command)
    if not shape or shape.id != shape_id:
        return None
    shape = shape_of(best_sample(calls, shape, root).command) or shape
    # Positions that always held the same value as each other are one parameter.
    columns = [*zip(*(call.arguments for call in calls), strict=True)]
    parameters: dict[tuple[object, ...], Parameter] = {}
    names: list[str | None] = []
    for placeholder, column in zip(shape.placeholders, columns, strict=True):
        role = ROLES[placeholder.role]
        key, values = (role.type, column), tuple(dict.fromkeys(column))
        if len(values) > 1 and key not in parameters:
            parameters[key] = Parameter(new_name(role, names), role, values[:max_examples])
        names.append(parameters[key].name if key in parameters else None)
    examples = tuple({call.arguments: call.command for call in calls}.values())[:max_examples]
    return Gap(shape, tuple(names), tuple(parameters.values()), tuple(calls), examples)


def new_name(role: Role, taken: Container[str | None]) -> str:
    numbered = (f"{role.name}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([role.name], numbered) if name not in taken)


def best_sample(calls: Sequence[BashCall], shape: Shape, root: Path) -> BashCall:
    """The latest call that had a result, and whose files are still there."""
    # A witness must print something, which `diff` does only when it exits with 1.
    is_quiet = shape.infos[-1].program.is_quiet
    worked = [call for call in calls if call.ok != is_quiet] or calls
    for call in worked:
        folder, files_exist = str(root), True
        for (role, _), value in zip(shape.placeholders, call.arguments, strict=True):
            if ROLES[role].name in ("path", "directory"):
                files_exist &= any(os.path.exists(os.path.join(at, value)) for at in (root, folder))
            if role == "folder":
                folder = os.path.join(root, value)
        if files_exist:
            return call
    return worked[0]


def read_gaps(store: Store, emit: Emit) -> dict[str, Mapping[str, Any]]:
    """The recorded gaps, by id. A line that cannot be read is skipped, with a notice."""
    path = store.private / _FILE
    try:
        lines = last_lines(path, _READ_BYTES)
    except OSError as error:
        emit(Notice(f"cannot read {path}: {error.strerror}; remove it"))
        return {}
    gaps: dict[str, Mapping[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            match record := json.loads(line):
                case {"id": str(), "signature": str()}:
                    gaps.setdefault(record["id"], record)
                case _:
                    raise ValueError("it has no id and signature")
        except (ValueError, RecursionError) as error:
            cause = "it is not whole JSON" if isinstance(error, json.JSONDecodeError) else error
            emit(Notice(f"{path}: line {number} is torn and was skipped ({cause}); delete it"))
    return gaps


def append_gap(store: Store, gap: Gap) -> None:
    found_at = time.strftime("%FT%TZ", time.gmtime())
    try:
        append_record(store.private / _FILE, {**gap.record(), "found_at": found_at})
    except OSError as error:
        raise store.cannot_write(error) from None
