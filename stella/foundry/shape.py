"""A command's shape: all that stays the same when only its values change."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stella.diff import digest
from stella.sandbox import is_secret
from stella.shell.arguments import Pieces, Reading, Slot, read_command
from stella.shell.programs import NETWORK
from stella.shell.roles import PATH
from stella.shell.syntax import PIPES, Simple, UnsupportedError, Word, parse

# More than this is a script, not a command that gets reused. It also bounds the work on one call.
MAX_COMMANDS = 12
MAX_WORDS = 120
_ID_LENGTH = 12
# These put their arguments into their output as they are.
_SPEAKERS = ("echo", "printf")


class Shape(NamedTuple):
    id: str
    source: bytes
    commands: Sequence[Simple]
    readings: Sequence[Reading]
    # The words that hold values, in order.
    values: Mapping[Word, Pieces]

    @property
    def slots(self) -> list[Slot]:
        return [each for word in self.values.values() for each in word if isinstance(each, Slot)]

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(slot.value for slot in self.slots)

    @property
    def risk(self) -> str | None:
        """Why a person must look first, going by the worst of its commands."""
        risks = (f"`{' '.join(each.title)}` {each.risk}" for each in self.readings if each.risk)
        return next(risks, None)

    def spliced(self, names: Sequence[str | None], spell: Callable[[str], str]) -> str:
        """The original's own bytes, but for the slots that have a name, which `spell` writes."""
        parts, position, remaining = [], self.commands[0].start, iter(names)
        for word, pieces in self.values.items():
            named = [(each, next(remaining) if isinstance(each, Slot) else None) for each in pieces]
            if any(name for _, name in named):
                parts.append(self.source[position : word.start].decode())
                parts += (spell(name) if name else _quoted(each) for each, name in named)
                position = word.end
        return "".join(parts) + self.source[position : self.commands[-1].end].decode()


def shape_of(command: str, bindings: Mapping[str, str] | None = None) -> Shape | None:
    """None for a command that the foundry leaves alone."""
    source = command.encode()
    try:
        commands = parse(source, bindings)
        if len(commands) > MAX_COMMANDS or sum(len(each.words) for each in commands) > MAX_WORDS:
            return None
        readings = [_read(each) for each in commands]
    except UnsupportedError:
        return None
    _fix_what_feeds_code(commands, readings)
    values = {word: pieces for each in readings for word, pieces in each.values.items()}
    values = dict(sorted(values.items(), key=lambda item: item[0].start))
    skeleton = json.dumps([_skeleton(each, values) for each in commands])
    return Shape(digest(skeleton.encode())[:_ID_LENGTH], source, commands, readings, values)


def _read(command: Simple) -> Reading:
    # A tool's files get committed, so a key typed before a command must not end up in one.
    if any(is_secret(each.raw.partition("=")[0]) for each in command.assignments):
        raise UnsupportedError
    reading = read_command(command.words)
    for operator, target in command.redirects:
        if re.search(r"/dev/(tcp|udp)/", target.text or target.raw):
            reading.risk = reading.risk or NETWORK
        is_file = target.text and not target.text.startswith("/dev/") and operator[-1] != "&"
        if is_file and not reading.runs_input and PATH.accepts(target.text or ""):
            role = "path" if operator.endswith("<") else "output"
            reading.values[target] = (Slot(role, target.text or ""),)
    return reading


def _fix_what_feeds_code(commands: list[Simple], readings: list[Reading]) -> None:
    """A value is code too if it reaches an interpreter through a pipe or a file."""
    for position, (command, reading) in enumerate(zip(commands, readings, strict=True)):
        later = readings[position + 1 :]
        speaks = reading.title[0] in _SPEAKERS and command.joint in PIPES
        is_fed = (speaks or _writes_a_file(command, reading)) and any(map(_may_run_a_file, later))
        if is_fed or reading.runs_input:
            reading.values.clear()
            upstream = position - 1
            while upstream >= 0 and commands[upstream].joint in PIPES:
                readings[upstream].values.clear()
                upstream -= 1


def _writes_a_file(command: Simple, reading: Reading) -> bool:
    slots = (each for word in reading.values.values() for each in word if isinstance(each, Slot))
    return (
        reading.title[0] in ("tee", "cp", "ln", "mv")
        or any(slot.role == "output" for slot in slots)
        or any(_is_written(operator, target) for operator, target in command.redirects)
    )


def _is_written(operator: str, target: Word) -> bool:
    return ">" in operator and not operator.endswith("&") and target.text != "/dev/null"


def _may_run_a_file(reading: Reading) -> bool:
    program = reading.program
    return program.runs != "data" or reading.runs_input or program.roles.get("-f") == ["code"]


def _skeleton(command: Simple, values: Mapping[Word, Pieces]) -> list[object]:
    def bones(word: Word) -> object:
        if word in values:
            return [each if isinstance(each, str) else [each.role] for each in values[word] if each]
        return {"raw": word.raw} if word.text is None else word.text

    return [
        [each.raw for each in command.assignments],
        [*map(bones, command.words)],
        [(operator, bones(target)) for operator, target in command.redirects],
        command.joint,
    ]


def _quoted(piece: str | Slot) -> str:
    text = piece if isinstance(piece, str) else piece.value
    return text and shlex.quote(text)
