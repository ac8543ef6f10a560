"""A shape that keeps being reused, and the file that names each such shape once."""

import json
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stella.core.events import Emit, Notice
from stella.foundry.context import FoundryContext
from stella.foundry.shape import Shape, shape_of
from stella.fs.jsonlines import append_record, last_lines
from stella.shell.roles import INTEGER, ROLES, Role
from stella.store import Store
from stella.store.bash_calls import BashCall, Window, calls_of

_FILE = "tool_gaps.jsonl"
# Room for tens of thousands of gaps. One that falls out of it is recorded again if it recurs.
_READ_BYTES = 16 << 20


@dataclass(frozen=True)
class Parameter:
    name: str
    role: Role
    examples: tuple[str, ...]

    def typed(self, value: str) -> str | int:
        return int(value) if self.role.kind is INTEGER else value


@dataclass(frozen=True)
class Gap:
    # Of the call that the script is spliced from, and that the witness repeats.
    shape: Shape
    # For each of the shape's slots, its parameter's name, or None where it never varied.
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
        pairs = zip(self.names, self.shape.arguments, strict=True)
        return {name: value for name, value in pairs if name}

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
                    "type": each.role.kind.json_type,
                    "examples": [*map(each.typed, each.examples)],
                }
                for each in self.parameters
            ],
            "examples": self.examples,
        }


def load_gap(workshop: FoundryContext, shape_id: str, window: Window) -> Gap | None:
    calls = calls_of(workshop.store, shape_id, window)
    return gap_of(shape_id, calls, workshop.root, workshop.policy.max_examples)


def gap_of(shape_id: str, calls: Sequence[BashCall], root: Path, max_examples: int) -> Gap | None:
    """`calls` has the latest first. None if another version of Stella gave them this shape."""
    shape = calls and shape_of(calls[0].command)
    if not shape or shape.id != shape_id:
        return None
    shape = shape_of(_best_sample(calls, shape, root).command) or shape
    # Positions that always held the same value as each other are one parameter.
    columns = [*zip(*(call.arguments for call in calls), strict=True)]
    parameters: dict[tuple[object, ...], Parameter] = {}
    names, uses = [], Counter[str]()
    for role, column in zip((ROLES[slot.role] for slot in shape.slots), columns, strict=True):
        key, values = (role.kind, column), tuple(dict.fromkeys(column))
        if len(values) > 1 and key not in parameters:
            uses[role.name] += 1
            name = role.name if uses[role.name] == 1 else f"{role.name}_{uses[role.name]}"
            parameters[key] = Parameter(name, role, values[:max_examples])
        names.append(parameters[key].name if key in parameters else None)
    examples = tuple({call.arguments: call.command for call in calls}.values())[:max_examples]
    return Gap(shape, tuple(names), tuple(parameters.values()), tuple(calls), examples)


def _best_sample(calls: Sequence[BashCall], shape: Shape, root: Path) -> BashCall:
    """The latest call that had a result, and whose files are still there."""
    # A witness must print something, which `diff` does only when it exits with 1.
    is_quiet = shape.readings[-1].program.is_quiet
    worked = [call for call in calls if call.ok != is_quiet] or calls
    for call in worked:
        folder, is_whole = str(root), True
        for (role, _), value in zip(shape.slots, call.arguments, strict=True):
            if ROLES[role].name in ("path", "directory"):
                is_whole &= any(os.path.exists(os.path.join(at, value)) for at in (root, folder))
            if role == "folder":
                folder = os.path.join(root, value)
        if is_whole:
            return call
    return worked[0]


def read_gaps(store: Store, emit: Emit) -> dict[str, Mapping[str, Any]]:
    """By id. A line that cannot be read is named in a notice, and costs only itself."""
    path = store.private / _FILE
    try:
        lines = last_lines(path, _READ_BYTES)
    except OSError as error:
        emit(Notice(f"cannot read {path}: {error.strerror}; remove it"))
        return {}
    gaps: dict[str, Mapping[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = _record(line)
                gaps.setdefault(record["id"], record)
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


def _record(line: bytes) -> Mapping[str, Any]:
    record = json.loads(line)
    if not isinstance(record, dict) or not all(
        isinstance(record.get(key), str) for key in ("id", "signature")
    ):
        raise ValueError("it has no id and signature")
    return record
