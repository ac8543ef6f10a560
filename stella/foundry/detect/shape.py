"""A command's shape: all that stays the same when only its values change."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from stella.diff import digest
from stella.sandbox import is_secret
from stella.shell.arguments import CommandInfo, Placeholder, WordParts, classify
from stella.shell.programs import NETWORK, PATH
from stella.shell.syntax import PIPES, SimpleCommand, UnsupportedError, Word, parse

# More than this is a script, not a command that gets reused. It also bounds the work on one call.
MAX_COMMANDS = 12
MAX_WORDS = 120
_ID_LENGTH = 12
# These put their arguments into their output as they are.
_ECHOING_PROGRAMS = ("echo", "printf")


class Shape(NamedTuple):
    """A parsed command line. Lines that differ only in their placeholders have the same `id`."""

    id: str
    source: bytes
    commands: Sequence[SimpleCommand]
    infos: Sequence[CommandInfo]
    # The words that hold values, in order.
    values: Mapping[Word, WordParts]

    @property
    def placeholders(self) -> list[Placeholder]:
        return _placeholders(self.values)

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(placeholder.value for placeholder in self.placeholders)

    @property
    def risk(self) -> str | None:
        """Why a person must review it first, if any of its commands has a risk."""
        risks = (f"`{' '.join(each.full_name)}` {each.risk}" for each in self.infos if each.risk)
        return next(risks, None)

    def spliced(self, names: Sequence[str | None], render: Callable[[str], str]) -> str:
        """The source text, with each placeholder that has a name replaced by `render(name)`."""
        texts, position, remaining = [], self.commands[0].start, iter(names)
        for word, parts in self.values.items():
            named = [(part, None if isinstance(part, str) else next(remaining)) for part in parts]
            if any(name for _, name in named):
                texts.append(self.source[position : word.start].decode())
                texts += (render(name) if name else _quoted(part) for part, name in named)
                position = word.end
        return "".join(texts) + self.source[position : self.commands[-1].end].decode()


def shape_of(command: str, bindings: Mapping[str, str] | None = None) -> Shape | None:
    """None for a command that the foundry leaves alone."""
    source = command.encode()
    try:
        commands = parse(source, bindings)
        if len(commands) > MAX_COMMANDS or sum(len(each.words) for each in commands) > MAX_WORDS:
            return None
        infos = [_classify_with_redirects(each) for each in commands]
    except UnsupportedError:
        return None
    _clear_values_that_become_code(commands, infos)
    values = {word: parts for each in infos for word, parts in each.values.items()}
    values = dict(sorted(values.items(), key=lambda item: item[0].start))
    template = json.dumps([_template(each, values) for each in commands])
    return Shape(digest(template.encode())[:_ID_LENGTH], source, commands, infos, values)


def _classify_with_redirects(command: SimpleCommand) -> CommandInfo:
    # A tool's files get committed, so a secret assigned before a command must not end up in one.
    if any(is_secret(each.raw.partition("=")[0]) for each in command.assignments):
        raise UnsupportedError
    info = classify(command.words)
    for operator, target in command.redirects:
        if re.search(r"/dev/(tcp|udp)/", target.text or target.raw):
            info.add_risk(NETWORK)
        is_file = target.text and not target.text.startswith("/dev/") and operator[-1] != "&"
        if is_file and not info.runs_input and PATH.accepts(target.text or ""):
            role = "path" if operator.endswith("<") else "output"
            info.values[target] = (Placeholder(role, target.text or ""),)
    return info


def _clear_values_that_become_code(commands: list[SimpleCommand], infos: list[CommandInfo]) -> None:
    """A value is code too if it reaches an interpreter through a pipe or a file."""
    for position, (command, info) in enumerate(zip(commands, infos, strict=True)):
        later = infos[position + 1 :]
        is_echoed = info.full_name[0] in _ECHOING_PROGRAMS and command.control_operator in PIPES
        is_passed_on = is_echoed or _writes_a_file(command, info)
        if info.runs_input or (is_passed_on and any(map(_may_run_a_file, later))):
            info.values.clear()
            upstream = position - 1
            while upstream >= 0 and commands[upstream].control_operator in PIPES:
                infos[upstream].values.clear()
                upstream -= 1


def _writes_a_file(command: SimpleCommand, info: CommandInfo) -> bool:
    return (
        info.full_name[0] in ("tee", "cp", "ln", "mv")
        or any(each.role == "output" for each in _placeholders(info.values))
        or any(_is_written(operator, target) for operator, target in command.redirects)
    )


def _is_written(operator: str, target: Word) -> bool:
    return ">" in operator and not operator.endswith("&") and target.text != "/dev/null"


def _may_run_a_file(info: CommandInfo) -> bool:
    program = info.program
    return program.runs != "data" or info.runs_input or program.roles.get("-f") == ["code"]


def _template(command: SimpleCommand, values: Mapping[Word, WordParts]) -> list[object]:
    """What the shape id is a digest of. Stores and manifests hold ids, so it must not change."""

    def word_template(word: Word) -> object:
        if word in values:
            return [each if isinstance(each, str) else [each.role] for each in values[word] if each]
        return {"raw": word.raw} if word.text is None else word.text

    return [
        [each.raw for each in command.assignments],
        [*map(word_template, command.words)],
        [(operator, word_template(target)) for operator, target in command.redirects],
        command.control_operator,
    ]


def _placeholders(values: Mapping[Word, WordParts]) -> list[Placeholder]:
    return [part for parts in values.values() for part in parts if isinstance(part, Placeholder)]


def _quoted(part: str | Placeholder) -> str:
    text = part if isinstance(part, str) else part.value
    return text and shlex.quote(text)
