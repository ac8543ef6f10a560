"""Write a gap's manifest and script, with no model call."""

import itertools
import math
import re
import shlex
from collections.abc import Container, Iterator

from stella.core.errors import StellaError
from stella.core.limits import MAX_TIMEOUT_MS
from stella.foundry.build.lint import syntax_error
from stella.foundry.detect.gaps import Gap, Parameter
from stella.foundry.detect.shape import Shape, shape_of
from stella.foundry.registry.versions import ToolFiles
from stella.shell.programs import INTEGER, MAX_INTEGER
from stella.shell.syntax import PIPES
from stella.tools.custom.manifest import DEFAULT_TIMEOUT_MS, describe_built, input_variable

# These only prepare for the real command, so a tool is named after what follows them.
_SETUP_COMMANDS = (
    "cd",
    "source",
    ".",
    "echo",
    "printf",
    "true",
    "mkdir",
    "test",
    "sleep",
    "git add",
)
_NAME_LENGTH = 56
# A call may take this many times as long as the slowest that was seen.
_TIMEOUT_MARGIN = 4

_HEADER = """\
#!/usr/bin/env bash
# Written by Stella's foundry. After an edit, run: stella tools --adopt {name}
"""
# Quoting keeps a value from being code, but only a check keeps it from being an option.
# The function's name is one that no program has, since it would hide that program.
_INPUT_CHECK = """\
check_stella_input() {
    [[ "$2" =~ $3 ]] || { echo "$1 must be $4" >&2; exit 64; }
}
"""
_PIPELINE_STATUS = """\
statuses=("${PIPESTATUS[@]}")

# Any stage's failure counts, but 141 only means that the next stage had read enough.
for status in "${statuses[@]}"; do
    [[ $status = 0 || $status = 141 ]] || exit "$status"
done
"""
_PIPELINE_STATUS_WITH_OK_CODES = """\
statuses=("${PIPESTATUS[@]}")

# Any stage's failure counts, but 141 only means that the next stage had read enough,
# and the exit codes named here are answers from their own stages only.
answer=0
for stage in "${!statuses[@]}"; do
    case "$stage:${statuses[stage]}" in
        *:0 | *:141) ;;
        OK_CASES) answer=${statuses[stage]} ;;
        OTHER_STAGES) exit FAILURE ;;
        *) exit "${statuses[stage]}" ;;
    esac
done
exit "$answer"
"""


class AuthorError(StellaError):
    """No script can be written that does exactly what the gap's command does."""


def author(gap: Gap, name: str) -> ToolFiles:
    script = _script(gap, name).encode()
    if error := syntax_error(gap.shape.source) or syntax_error(script):
        raise AuthorError(f"bash reads the command differently: {error}")
    return ToolFiles(_manifest(gap, name).encode(), script)


def name_for(shape: Shape, taken: Container[str]) -> str:
    names = [each.full_name for each in shape.infos]
    main = [each for each in names if {each[0], " ".join(each)}.isdisjoint(_SETUP_COMMANDS)]
    first, *others = main or names[-1:]
    base = _identifier(first)
    candidates = itertools.chain(
        [base],
        (_identifier([*first, *other]) for other in others[:1]),
        (f"{base}_{number}" for number in itertools.count(2)),
    )
    return next(name for name in candidates if name not in taken)


def parameterized(gap: Gap) -> Shape:
    """The command with its parameters, checked to have the shape that it came from."""
    line = gap.shape.spliced(gap.names, lambda name: f'"${input_variable(name)}"')
    again = shape_of(line, {input_variable(name): value for name, value in gap.sample.items()})
    if again is None or (again.id, again.arguments) != (gap.id, gap.shape.arguments):
        raise AuthorError("with parameters in it, the command would no longer have the same shape")
    return again


def _identifier(name_parts: list[str]) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"\.(sh|py|js)\b", "", " ".join(name_parts).lower()))
    name = "_".join(words)[:_NAME_LENGTH]
    return name if re.match(r"[a-z].", name) else f"run_{name}".rstrip("_")


def _script(gap: Gap, name: str) -> str:
    shape = parameterized(gap)
    defaults = "".join(
        f'[ -n "${{{variable}+set}}" ] || {variable}={shlex.quote(each.default)}\n'
        for each in gap.parameters
        if each.default is not None and (variable := input_variable(each.name))
    )
    checks = "".join(
        f'check_stella_input {each.name} "${input_variable(each.name)}" '
        f"{shlex.quote(each.role.type.pattern)} {shlex.quote(each.role.type.description)}\n"
        for each in gap.parameters
    )
    # The input is on stdin too, where a program would take it for a file.
    streams = "exec </dev/null"
    if any(each.program.runs == "code" for each in shape.infos):
        # Compilers and test runners report on stderr, which a tool that succeeds does not return.
        streams += " 2>&1"
    body = f"{streams}\n{shape.source.decode()}\n"
    if any(each.control_operator in PIPES for each in shape.commands):
        body += _pipeline_status(shape)
    checks = checks and _INPUT_CHECK + checks
    parts = [_HEADER.format(name=name), defaults, checks, _folder_check(shape), body]
    return "\n".join(filter(None, parts))


def _folder_check(shape: Shape) -> str:
    """A leading `cd` that fails exits with 1, which must not pass for a later program's result."""
    first = shape.commands[0]
    if [word.text for word in first.words[:-1]] != ["cd"] or 1 not in _ok_codes(shape):
        return ""
    refusal = f'echo "there is no such folder" >&2; exit {_failure_code(shape)};'
    return f"[ -d {first.words[1].raw} ] || {{ {refusal} }}\n"


def _pipeline_status(shape: Shape) -> str:
    """`cmd | tail` alone hides cmd's failure, and pipefail would fail `seq 999999 | head -1`."""
    cases = " | ".join(f"{stage}:{code}" for stage, code in sorted(set(_ok_codes_by_stage(shape))))
    if not cases:
        return _PIPELINE_STATUS
    return (
        _PIPELINE_STATUS_WITH_OK_CODES.replace("OK_CASES", cases)
        .replace("OTHER_STAGES", " | ".join(f"*:{code}" for code in _ok_codes(shape) if code))
        .replace("FAILURE", str(_failure_code(shape)))
    )


def _ok_codes(shape: Shape) -> list[int]:
    return sorted({0, *(code for _, code in _ok_codes_by_stage(shape))})


def _failure_code(shape: Shape) -> int:
    return next(code for code in itertools.count(2) if code not in _ok_codes(shape))


def _ok_codes_by_stage(shape: Shape) -> Iterator[tuple[int, int]]:
    """Each exit code that reports a result, with the index of its program in its pipeline."""
    stage = 0
    for command, info in zip(shape.commands, shape.infos, strict=True):
        yield from ((stage, code) for code in info.program.ok_codes)
        stage = stage + 1 if command.control_operator in PIPES else 0


def _manifest(gap: Gap, name: str) -> str:
    import tomlkit

    document: dict[str, object] = {
        "name": name,
        "description": describe_built(gap.signature),
    }
    if (codes := _ok_codes(gap.shape)) != [0]:
        document["ok_exit_codes"] = codes
    document["input_schema"] = {
        "type": "object",
        "required": [each.name for each in gap.parameters if each.default is None],
        "additionalProperties": False,
        "properties": {each.name: _property_schema(each) for each in gap.parameters},
    }
    witness_input = tomlkit.inline_table()
    witness_input.update({each.name: each.typed(gap.sample[each.name]) for each in gap.parameters})
    document["foundry"] = {
        "gap_id": gap.id,
        "signature": gap.signature,
        "occurrences": len(gap.calls),
        **({"min_timeout_ms": needed} if (needed := _needed_timeout_ms(gap)) else {}),
        "witness_input": witness_input,
    }
    return tomlkit.dumps(document)


def _needed_timeout_ms(gap: Gap) -> int:
    """The most that a call asked for, or a margin over a slow one. 0 if there is neither."""
    margin = math.ceil(max(call.duration_ms for call in gap.calls) * _TIMEOUT_MARGIN / 1000) * 1000
    asked = max(call.timeout_ms or 0 for call in gap.calls)
    return min(max(asked, margin if margin > DEFAULT_TIMEOUT_MS else 0), MAX_TIMEOUT_MS)


def _property_schema(parameter: Parameter) -> dict[str, object]:
    """The schema repeats the script's check, so that a bad value never reaches the breaker."""
    value_type = parameter.role.type
    limits: dict[str, object] = {"pattern": value_type.pattern}
    if value_type is INTEGER:
        limits = {"minimum": parameter.role.minimum, "maximum": MAX_INTEGER}
    return {
        "type": value_type.json_type,
        "description": parameter.role.description,
        **limits,
        **({} if parameter.default is None else {"default": parameter.typed(parameter.default)}),
        "examples": [*map(parameter.typed, parameter.examples)],
    }
