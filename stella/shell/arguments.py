"""Read one program's words by the table: which are values, and how far it can be trusted."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from stella.shell.programs import OPAQUE, PROGRAMS, UNKNOWN, UNSURE, Program, program_name
from stella.shell.roles import INTEGER, ROLES
from stella.shell.syntax import UnsupportedError, Word

_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
# How programs that are not in the table tend to take code.
_CODE_OPTION = r"-[a-zA-Z]*[ceEx]|--?[\w-]*(eval|exec|command|cmd|code|script|run|query|expr|sql).*"
_CODE_ROLES = ("code", "sed")
_LINES = r"([0-9]+)(?:,([0-9]+|\$))?[pdq]"


class Slot(NamedTuple):
    role: str
    value: str


Pieces: TypeAlias = tuple[str | Slot, ...]


class Reading:
    def __init__(self, title: list[str], program: Program) -> None:
        # The program and its subcommands, as a tool would be named after them.
        self.title = title
        self.program = program
        # The words that hold values, as fixed text around slots.
        self.values: dict[Word, Pieces] = {}
        self.risk: str | None = None
        # Whether what it reads may become code or a command's words.
        self.runs_input = False


def read_command(words: list[Word]) -> Reading:
    head, *rest = words
    if not head.text:
        raise UnsupportedError
    name = program_name(head.text)
    if name == "python" and len(rest) > 1 and rest[0].text == "-m":
        return read_command(rest[1:])
    # A project's own ./test is not the system's.
    is_local = re.match(r"\./[^/]+$|scripts?/", head.text) and name != "gradlew"
    reading = Reading([name], UNKNOWN if is_local else PROGRAMS.get(name, UNKNOWN))
    if f"{name}/*" in PROGRAMS and not is_local:
        rest = _read_subcommand(reading, rest)
    if name == "find":
        rest = _read_find_action(reading, rest)
    _read_arguments(reading, rest)
    if reading.runs_input or reading.program.runs == "command":
        reading.values.clear()
    return reading


def _read_subcommand(reading: Reading, words: list[Word]) -> list[Word]:
    """Read the options before the subcommand, and return the words after it."""
    position = 0
    while position < len(words) and (text := words[position].text or "").startswith("-"):
        position += 1 + len(reading.program.roles.get(text, ()))
    _read_arguments(reading, words[:position])
    if position >= len(words):
        return []
    name, subcommand = reading.title[0], words[position].text or "*"
    reading.program = PROGRAMS.get(f"{name}/{subcommand}") or PROGRAMS[f"{name}/*"]
    reading.title.append(subcommand)
    if subcommand == "run" and words[position + 1 :]:
        reading.title.append(words[position + 1].text or "")
    return words[position + 1 :]


def _read_find_action(reading: Reading, words: list[Word]) -> list[Word]:
    """What `-exec` runs is fixed. So is the search, unless its results are only data."""
    starts = [position for position, word in enumerate(words) if word.text in _FIND_RUNS]
    for start in starts:
        action = words[start + 1 :]
        ends = [position for position, word in enumerate(action) if word.text in (";", "+")]
        if not ends or not action[: ends[0]]:
            raise UnsupportedError
        inner = read_command(action[: ends[0]])
        reading.risk = reading.risk or inner.risk
        reading.runs_input |= inner.runs_input or inner.program.runs != "data"
        reading.runs_input |= any("{}" in word.raw for word in action[: ends[0] - 1])
        reading.runs_input |= action[ends[0] - 1] not in inner.values
    _judge(reading, words)
    return words[: starts[0]] if starts else words


def _read_arguments(reading: Reading, words: list[Word]) -> None:
    program = reading.program
    _judge(reading, words)
    has_code = False
    for word, prefix, role in _roles(reading, words):
        has_code |= role == "code"
        if role == "code" and program.runs == "script" and not prefix:
            _name_after_script(reading, word)
        if word.text is not None and (pieces := _pieces(word.text[len(prefix) :], role)):
            reading.values[word] = (prefix, *pieces)
    if program.runs == "script" and program.operands.startswith("code") and not has_code:
        reading.runs_input = True
        reading.risk = reading.risk or OPAQUE


def _judge(reading: Reading, words: list[Word]) -> None:
    program = reading.program
    texts = [word.raw if word.text is None else word.text for word in words]
    line = " ".join(texts)
    judged = f"{reading.title[0]} {line}" if program is UNKNOWN else line
    if program.risk and re.search(program.when, judged):
        reading.risk = reading.risk or program.risk
    if program.evaluates and re.search(program.evaluates, line):
        reading.runs_input = True
        reading.risk = reading.risk or OPAQUE
    if program.runs == "command" or program is UNKNOWN:
        _judge_inner_command(reading, words)


def _judge_inner_command(reading: Reading, words: list[Word]) -> None:
    """A wrapper is as risky as what it runs. An unknown program that names one may be a wrapper."""
    is_wrapper = reading.program.runs == "command"
    reading.runs_input |= is_wrapper
    for position, word in enumerate(words):
        name = program_name(word.text or "")
        if name in PROGRAMS and name not in (".", ":", "true", "false"):
            inner = read_command(words[position:])
            reading.risk = reading.risk or inner.risk
            reading.runs_input |= bool(inner.risk) or inner.program.runs != "data"
            # `xargs -I cat rm` names two programs, and the worse one counts.
            reading.runs_input |= inner.program.operands.startswith(("code", "sed", "jq"))
            others = (PROGRAMS.get(program_name(each.text or "")) for each in words[position:])
            risks = (each.risk for each in others if each and each.risk and not each.when)
            reading.risk = reading.risk or next(risks, None)
            return
    if is_wrapper and re.search(UNKNOWN.when, " ".join(word.raw for word in words)):
        reading.risk = reading.risk or UNSURE


def _name_after_script(reading: Reading, word: Word) -> None:
    if script := re.fullmatch(r"(?:[\w./-]*/)?([\w-]+)\.(py|sh|js|mjs|ts|rb|pl)", word.text or ""):
        reading.title.append(script[1])


def _roles(reading: Reading, words: list[Word]) -> Iterator[tuple[Word, str, str]]:
    """Each word that is not a bare option, with the option that it starts with and its role."""
    program = reading.program
    operands, has_options = program.operands.split(), True
    remaining = iter(_certain(reading, words))
    for word in remaining:
        text = word.raw if word.text is None else word.text
        if not (has_options and text.startswith("-") and text != "-"):
            yield word, "", _operand_role(program, operands, text)
        elif text == "--":
            has_options = False
            operands = ["path"] if operands == ["revision"] else operands
        else:
            flag = _option(program, text)[0]
            # It may take the next word, and then the code comes later than it seems to.
            if not flag and operands[0] in _CODE_ROLES and re.fullmatch(r"--[^=]+", text):
                return
            if (flag or text) in program.supplies.split():
                operands = program.operands.split()[1:]
            for value, start, role in _option_values(program, word, remaining):
                # In `node -p -e CODE` and `jq -f -r FILE`, the code is still to come.
                if role == "code" and not start and (value.text or "").startswith("-"):
                    return
                yield value, start, role


def _option_values(
    program: Program, option: Word, following: Iterator[Word]
) -> Iterator[tuple[Word, str, str]]:
    text = option.raw if option.text is None else option.text
    flag, prefix = _option(program, text)
    if flag and len(prefix) < len(text):
        yield option, prefix, program.roles[flag][0]
    elif flag:
        for role, value in zip(filter(None, program.roles[flag]), following, strict=False):
            yield value, "", role


def _operand_role(program: Program, roles: list[str], text: str) -> str:
    """Takes the operand's role off the front of `roles`, unless that one repeats."""
    # In `deno run a.ts` and `bash +x a.sh`, the first operand is not yet the script.
    if roles[0] == "code" and program.runs == "script" and not re.search(r"[./]", text):
        return "-"
    return roles.pop(0) if len(roles) > 1 else roles[0]


def _certain(reading: Reading, words: list[Word]) -> Iterator[Word]:
    """The words whose roles can be told."""
    program, previous = reading.program, ""
    for word in words:
        text = word.text or ""
        # It may turn out to be any number of words, and options at that.
        if word.text is None and re.search(r"[${]", word.raw):
            return
        is_unlisted = "any" in program.operands and _option(program, text)[0] is None
        if is_unlisted and re.fullmatch(_CODE_OPTION, text):
            return
        # On macOS, the word after sed's -i is the backup's suffix, and the code is still to come.
        is_suffix = previous == "-i" and re.fullmatch(r"(\.\w+)?", text)
        if not (is_suffix and program.operands.startswith("sed")):
            yield word
        previous = text


def _option(program: Program, option: str) -> tuple[str | None, str]:
    """The table's flag for an option that takes a value, and the text before an attached value."""
    if option in program.roles and option != "-N":
        return option, option
    if re.fullmatch("-[0-9]+", option):
        return "-N" if "-N" in program.roles else None, "-"
    if option.startswith("--"):
        name, equals, _ = option.partition("=")
        if name in program.roles:
            return name, name + equals
        # GNU programs take any abbreviation, which must not hide an option that takes code.
        for flag, roles in program.roles.items():
            if flag.startswith(name) and roles[0] in _CODE_ROLES:
                return flag, name + equals
    # find's options are words, and not clusters of letters.
    elif option.startswith("-") and "-name" not in program.roles:
        for end, letter in enumerate(option[1:], 2):
            if f"-{letter}" in program.roles and letter != "N":
                return f"-{letter}", option[:end]
    return None, ""


def _pieces(text: str, role: str) -> Pieces:
    if role == "sed":
        return _line_numbers(text)
    if role == "any":
        if text.endswith((".sh", ".bash")):
            return ()
        role = "number" if INTEGER.accepts(text) else "file"
    if role not in ROLES:
        return ()
    kind = ROLES[role].kind
    if kind is INTEGER and (number := re.fullmatch(r"([+-]?)([0-9]+)([a-zA-Z]?)", text)):
        sign, digits, unit = number.groups()
        return (sign, Slot(role, digits), unit) if kind.accepts(digits) else ()
    return (Slot(role, text),) if kind.accepts(text) and not text.startswith("/dev/") else ()


def _line_numbers(script: str) -> Pieces:
    if not re.fullmatch(rf"{_LINES}(; ?{_LINES})*", script):
        return ()
    parts = re.split(r"([0-9]+)", script)
    pieces: list[str | Slot] = []
    for position, part in enumerate(parts):
        if position % 2 == 0 or not INTEGER.accepts(part):
            pieces.append(part)
        elif parts[position - 1].endswith(","):
            pieces.append(Slot("end", part))
        else:
            pieces.append(Slot("start" if parts[position + 1].startswith(",") else "line", part))
    return tuple(pieces)
