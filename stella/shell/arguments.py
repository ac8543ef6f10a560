"""Classify a simple command by the table of programs: which words are values, and its risk."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from stella.shell import programs
from stella.shell.programs import INTEGER, PROGRAMS, ROLES, UNKNOWN, Program, program_name
from stella.shell.syntax import UnsupportedError, Word

FIND_EXEC = ("-exec", "-execdir", "-ok", "-okdir")
# How programs that are not in the table tend to take code.
_CODE_OPTION = r"-[a-zA-Z]*[ceEx]|--?[\w-]*(eval|exec|command|cmd|code|script|run|query|expr|sql).*"
_SOURCE_FILE = r"(?:[\w./-]*/)?([\w-]+)\.(py|sh|js|mjs|ts|rb|pl)"
_CODE_ROLES = ("code", "sed")
_SED_LINE_COMMAND = r"([0-9]+)(?:,([0-9]+|\$))?[pdq]"


class Placeholder(NamedTuple):
    """The part of a word that may vary between calls: its key in `ROLES`, and its value here."""

    role: str
    value: str


WordParts: TypeAlias = tuple[str | Placeholder, ...]


class CommandInfo:
    """What `classify` found out about one simple command."""

    def __init__(self, full_name: list[str], program: Program) -> None:
        # The program and its subcommands, such as `["git", "log"]`.
        self.full_name = full_name
        self.program = program
        # The words that hold values, as fixed text around placeholders.
        self.values: dict[Word, WordParts] = {}
        self.risk: str | None = None
        # Whether what it reads may become code or a command's words.
        self.runs_input = False

    def add_risk(self, risk: str | None) -> None:
        """Only the first risk is kept."""
        self.risk = self.risk or risk


def classify(words: list[Word]) -> CommandInfo:
    head, *rest = words
    if not head.text:
        raise UnsupportedError
    name = program_name(head.text)
    if name == "python" and len(rest) > 1 and rest[0].text == "-m":
        return classify(rest[1:])
    # A project's own ./test is not the system's.
    is_local = re.match(r"\./[^/]+$|scripts?/", head.text) and name != "gradlew"
    info = CommandInfo([name], UNKNOWN if is_local else PROGRAMS.get(name, UNKNOWN))
    if f"{name}/*" in PROGRAMS and not is_local:
        rest = _classify_subcommand(info, rest)
    if name == "find":
        rest = _classify_find_exec(info, rest)
    _classify_arguments(info, rest)
    if info.runs_input or info.program.runs == "command":
        info.values.clear()
    return info


def _classify_subcommand(info: CommandInfo, words: list[Word]) -> list[Word]:
    """Classify the options before the subcommand, and return the words after it."""
    position = 0
    while position < len(words) and (text := words[position].text or "").startswith("-"):
        position += 1 + len(info.program.roles.get(text, ()))
    _classify_arguments(info, words[:position])
    if position >= len(words):
        return []
    name, subcommand = info.full_name[0], words[position].text or "*"
    info.program = PROGRAMS.get(f"{name}/{subcommand}") or PROGRAMS[f"{name}/*"]
    info.full_name.append(subcommand)
    if subcommand == "run" and words[position + 1 :]:
        info.full_name.append(words[position + 1].text or "")
    return words[position + 1 :]


def _classify_find_exec(info: CommandInfo, words: list[Word]) -> list[Word]:
    """What `-exec` runs is fixed. So is the search, unless its results are only data."""
    starts = [position for position, word in enumerate(words) if word.text in FIND_EXEC]
    for start in starts:
        action = words[start + 1 :]
        ends = [position for position, word in enumerate(action) if word.text in (";", "+")]
        if not ends or not action[: ends[0]]:
            raise UnsupportedError
        inner = classify(action[: ends[0]])
        info.add_risk(inner.risk)
        info.runs_input |= inner.runs_input or inner.program.runs != "data"
        info.runs_input |= any("{}" in word.raw for word in action[: ends[0] - 1])
        info.runs_input |= action[ends[0] - 1] not in inner.values
    _assess_risk(info, words)
    return words[: starts[0]] if starts else words


def _classify_arguments(info: CommandInfo, words: list[Word]) -> None:
    program = info.program
    _assess_risk(info, words)
    has_code = False
    for word, prefix, role in argument_roles(program, words):
        has_code |= role == "code"
        is_source = role == "code" and program.runs == "code" and not prefix
        if is_source and (file := re.fullmatch(_SOURCE_FILE, word.text or "")):
            info.full_name.append(file[1])
        if word.text is not None and (parts := _word_parts(word.text[len(prefix) :], role)):
            info.values[word] = (prefix, *parts)
    if program.runs == "code" and program.operands.startswith("code") and not has_code:
        info.runs_input = True
        info.add_risk(programs.OPAQUE)


def _assess_risk(info: CommandInfo, words: list[Word]) -> None:
    program = info.program
    line = " ".join(word.text_or_raw for word in words)
    searched = f"{info.full_name[0]} {line}" if program is UNKNOWN else line
    if program.risk and re.search(program.risky_when, searched):
        info.add_risk(program.risk)
    if program.evaluates and re.search(program.evaluates, line):
        info.runs_input = True
        info.add_risk(programs.OPAQUE)
    if program.runs == "command" or program is UNKNOWN:
        _assess_inner_command(info, words)


def _assess_inner_command(info: CommandInfo, words: list[Word]) -> None:
    """A wrapper is as risky as what it runs. An unknown program that names one may be a wrapper."""
    is_wrapper = info.program.runs == "command"
    info.runs_input |= is_wrapper
    for position, word in enumerate(words):
        name = program_name(word.text or "")
        if name in PROGRAMS and name not in (".", ":", "true", "false"):
            inner = classify(words[position:])
            info.add_risk(inner.risk)
            info.runs_input |= bool(inner.risk) or inner.program.runs != "data"
            # `xargs -I cat rm` names two programs, and the worse one counts.
            info.runs_input |= inner.program.operands.startswith(("code", "sed", "jq"))
            others = (PROGRAMS.get(program_name(each.text or "")) for each in words[position:])
            risks = (each.risk for each in others if each and each.risk and not each.risky_when)
            info.add_risk(next(risks, None))
            return
    if is_wrapper and re.search(UNKNOWN.risky_when, " ".join(word.raw for word in words)):
        info.add_risk(programs.MAYBE_HARMFUL)


def argument_roles(program: Program, words: list[Word]) -> Iterator[tuple[Word, str, str]]:
    """Each operand and option-argument, with any option that is attached to it, and its role."""
    operands, has_options = program.operands.split(), True
    remaining = _classifiable_words(program, words)
    for word in remaining:
        text = word.text_or_raw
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
            if (flag or text) in program.operand_options.split():
                operands = program.operands.split()[1:]
            for value, prefix, role in _option_values(program, word, remaining):
                # In `node -p -e CODE` and `jq -f -r FILE`, the code is still to come.
                if role == "code" and not prefix and (value.text or "").startswith("-"):
                    return
                yield value, prefix, role


def _option_values(
    program: Program, option: Word, following: Iterator[Word]
) -> Iterator[tuple[Word, str, str]]:
    flag, prefix = _option(program, option.text_or_raw)
    if flag and len(prefix) < len(option.text_or_raw):
        yield option, prefix, program.roles[flag][0]
    elif flag:
        for role, value in zip(filter(None, program.roles[flag]), following, strict=False):
            yield value, "", role


def _operand_role(program: Program, roles: list[str], text: str) -> str:
    """Takes the operand's role off the front of `roles`, unless that one repeats."""
    # In `deno run a.ts` and `bash +x a.sh`, the first operand is not yet the source file.
    if roles[0] == "code" and program.runs == "code" and not re.search(r"[./]", text):
        return "-"
    return roles.pop(0) if len(roles) > 1 else roles[0]


def _classifiable_words(program: Program, words: list[Word]) -> Iterator[Word]:
    """The words up to the first one that makes the roles of the rest uncertain."""
    previous = ""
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


def _word_parts(text: str, role: str) -> WordParts:
    if role == "sed":
        return _sed_parts(text)
    if role == "any":
        if text.endswith((".sh", ".bash")):
            return ()
        role = "number" if INTEGER.accepts(text) else "file"
    if role not in ROLES:
        return ()
    value_type = ROLES[role].type
    if value_type is INTEGER and (number := re.fullmatch(r"([+-]?)([0-9]+)([a-zA-Z]?)", text)):
        sign, digits, unit = number.groups()
        return (sign, Placeholder(role, digits), unit) if value_type.accepts(digits) else ()
    is_value = value_type.accepts(text) and not text.startswith("/dev/")
    return (Placeholder(role, text),) if is_value else ()


def _sed_parts(code: str) -> WordParts:
    """The line numbers vary in sed code that only prints, deletes or quits at given lines."""
    if not re.fullmatch(rf"{_SED_LINE_COMMAND}(; ?{_SED_LINE_COMMAND})*", code):
        return ()
    texts = re.split(r"([0-9]+)", code)
    parts: list[str | Placeholder] = [*texts]
    for at in range(1, len(texts), 2):
        if INTEGER.accepts(texts[at]):
            role = "start" if texts[at + 1].startswith(",") else "line"
            parts[at] = Placeholder("end" if texts[at - 1].endswith(",") else role, texts[at])
    return tuple(parts)
