"""Widen a built tool, when the model goes back to `bash` for a value that the tool has fixed.

A shape has only one tool. So one that was built while the model read a single file would otherwise
serve no other file, for good. A value that now varies becomes a parameter, whose default is the
value that was fixed: every call that worked before still runs the same command.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from stella.foundry.detect.gaps import Gap, Parameter, best_sample, new_name
from stella.foundry.detect.shape import Shape, shape_of
from stella.shell.arguments import Placeholder
from stella.shell.programs import ROLES
from stella.store.bash_calls import BashCall
from stella.tools.custom.manifest import Manifest, input_variable

_VARIABLE = r'"\$STELLA_INPUT_(\w+)"'


def gap_behind(manifest: Manifest) -> Gap | None:
    """The gap that a built tool's manifest describes, with its witness as its only call."""
    table = manifest.foundry
    if table is None or not manifest.is_built:
        return None
    sample = {name: str(value) for name, value in table.witness_input.items()}
    bindings = {input_variable(name): value for name, value in sample.items()}
    marked = shape_of(manifest.signature_with(lambda name: f'"${input_variable(name)}"'), bindings)
    line = manifest.command_line(sample)
    shape = shape_of(line)
    if not (marked and shape and marked.id == shape.id == table.gap_id):
        return None
    names, properties = _names(marked), manifest.spec.input_schema["properties"]
    if len(names) != len(shape.placeholders) or {*names} - {None} != {*properties}:
        return None
    parameters = []
    for name, declared in properties.items():
        match declared:
            case {"examples": [*examples]}:
                role = ROLES[shape.placeholders[names.index(name)].role]
                default = str(declared["default"]) if "default" in declared else None
                parameters.append(Parameter(name, role, tuple(map(str, examples)), default))
            case _:
                return None
    call = BashCall(line, True, 0.0, shape.arguments, table.min_timeout_ms)
    return Gap(shape, names, tuple(parameters), (call,), (line,))


def widened(gap: Gap, later: Sequence[BashCall], root: Path, max_examples: int) -> Gap | None:
    """None unless a `later` call, of which the latest is first, worked with another fixed value."""
    fixed = [at for at, name in enumerate(gap.names) if name is None]
    before = gap.shape.arguments
    missed = [
        call
        for call in later
        if call.ok and _fits(gap, call) and any(call.arguments[at] != before[at] for at in fixed)
    ]
    shape = shape_of(best_sample(missed, gap.shape, root).command) if missed else None
    if shape is None or shape.id != gap.id:
        return None
    names, added = [*gap.names], dict[tuple[object, ...], Parameter]()
    for at in fixed:
        role = ROLES[shape.placeholders[at].role]
        column = (before[at], *(call.arguments[at] for call in missed))
        key, values = (role.type, column), tuple(dict.fromkeys(column))
        if len(values) > 1:
            if key not in added:
                name = new_name(role, names)
                added[key] = Parameter(name, role, values[:max_examples], default=before[at])
            names[at] = added[key].name
    parameters = (*gap.parameters, *added.values())
    return Gap(shape, tuple(names), parameters, (*missed, *gap.calls), gap.examples)


def _fits(gap: Gap, call: BashCall) -> bool:
    """Whether the positions that share a parameter have one value, since no default splits them."""
    named = {(name, value) for name, value in zip(gap.names, call.arguments, strict=True) if name}
    return len(named) == len(gap.parameters)


def _names(marked: Shape) -> tuple[str | None, ...]:
    """The parameter of each placeholder, in a command that has variables for its parameters."""
    names: list[str] = []
    for word, parts in marked.values.items():
        # Only sed's line numbers come several to a word.
        is_alone = sum(isinstance(part, Placeholder) for part in parts) == 1
        names += re.findall(_VARIABLE if is_alone else f"{_VARIABLE}|[0-9]+", word.raw) or [""]
    return tuple(name.lower() or None for name in names)
