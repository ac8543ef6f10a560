"""Derive the approval rules that a user can save, so as not to be asked about a command again.

A rule is a program with its subcommand, such as `git status`, and holds in one workspace. A command
that could run something other than what its rule names has no rule, and is always asked about.
"""

import re
import shlex
from collections.abc import Sequence

from stella.shell.programs import PROGRAMS, UNKNOWN, Program, program_name
from stella.shell.syntax import MAX_COMMAND_BYTES, SimpleCommand, UnsupportedError, Word, parse

# Options of an interpreter that neither take a value nor read code from the input.
_PLAIN_OPTION = r"-[Bu]+"
# Arguments that run a command or write a file, beyond those that the table of programs knows.
_ESCAPES = {
    "find": r"(^| )-(exec|ok|fprint|fls)",
    "test": r"(^| )-[vR]\b",
    # Git takes any prefix of a long option, and a short one's value with no space before it.
    "git": r"(^| )(--(out|exe|ext|upl|rece)|-\w*x|(--(ou|ex|up|rec)|foreach|run)([ =]|$))",
    "go": r"(^| )--?(exec|toolexec|vettool)",
    "make": r"(^| )(--ev|-\w*[Ef]|--(file|makefile))",
    "tar": r"(^| )(-\w*[IF]|--(to-c|use-c|checkpoint-a|rsh|info-s|new-v))",
}
# `git stash list` says nothing about `git stash drop`.
_GIT_COMMAND_GROUPS = ("bisect", "notes", "reflog", "remote", "stash", "submodule", "worktree")
# The only sed code that is certain to do no more than print.
_PRINTS_LINES = r"-n \d+(,(\d+|\$))?p( [^-\s]\S*)*"


def rules_for(command: str) -> tuple[str, ...] | None:
    """The rules that together cover a command, or None if no rule can."""
    if len(command) > MAX_COMMAND_BYTES:
        return None
    try:
        commands = parse(_without_here_string(command).encode())
        return tuple(dict.fromkeys(shlex.join(_rule(each)) for each in commands))
    except (UnsupportedError, UnicodeError, RecursionError):
        return None


def _without_here_string(command: str) -> str:
    """A custom tool is shown as its command, with its input as a quoted here-string."""
    try:
        *argv, operator, text = shlex.split(command)
    except ValueError:
        return command
    head = shlex.join(argv)
    return head if operator == "<<<" and command == f"{head} <<< {shlex.quote(text)}" else command


def _rule(command: SimpleCommand) -> list[str]:
    # A variable such as PATH decides what runs, and a redirect lets `echo` write anywhere.
    if command.assignments or not all(_is_harmless(*each) for each in command.redirects):
        raise UnsupportedError
    return _leading_words(command.words)


def _is_harmless(operator: str, target: Word) -> bool:
    if target.text is None:
        return False
    is_input = operator == "<" and not target.text.startswith("/dev/")
    return is_input or operator.endswith("&") or target.text == "/dev/null"


def _leading_words(words: Sequence[Word]) -> list[str]:
    """The words that decide what runs."""
    first, rest = _literal(words, 0), words[1:]
    name = program_name(first)
    program = PROGRAMS.get(name, UNKNOWN)
    if f"{name}/*" in PROGRAMS and name != "ruff":
        return [first, *_subcommand(name, rest)]
    if program.runs == "command" or first.startswith("-"):
        raise UnsupportedError
    if program.runs == "code" and program.operands.startswith("code"):
        return [first, *_interpreter_words(rest)]
    if program.operands.startswith(("code", "sed")):
        if name != "sed" or not re.fullmatch(_PRINTS_LINES, " ".join(_literals(rest))):
            raise UnsupportedError
        return [first, "-n"]
    _refuse_escapes(name, program, rest)
    if name == "cd":
        # It decides what later commands act on, so each folder is a rule of its own.
        if len(rest) > 1 or _literal(rest, 0).startswith("-"):
            raise UnsupportedError
        return [first, *_literals(rest)]
    if program.runs == "code" and program.operands == "-" and _likely_subcommand(rest):
        # Each operand is a target: `make test` says nothing about `make test deploy`.
        return [first, *(word for word in _literals(rest) if not word.startswith("-"))]
    if program.runs == "code" and (program.risk or name == "ruff"):
        return [first, *_likely_subcommand(rest)]
    return [first]


def _subcommand(name: str, words: Sequence[Word]) -> list[str]:
    if not words:
        return []
    subcommand, rest = _literal(words, 0), words[1:]
    # A setting, such as git's pager, can turn a command that is allowed into any other.
    if subcommand == "config" or (subcommand.startswith("-") and rest):
        raise UnsupportedError
    program = PROGRAMS.get(f"{name}/{subcommand}", PROGRAMS[f"{name}/*"])
    _refuse_escapes(name, program, rest)
    # `uv run pytest` says nothing about `uv run rm`, nor `npm run lint` about `npm run deploy`.
    if rest and (program.runs == "command" or subcommand == "run"):
        return [subcommand, *_leading_words(rest)]
    if name == "git" and subcommand in _GIT_COMMAND_GROUPS:
        return [subcommand, *_likely_subcommand(rest)]
    return [subcommand]


def _interpreter_words(words: Sequence[Word]) -> list[str]:
    """An interpreter is allowed one file or module, and never code that comes with the command."""
    first = _literal(words, 0)
    if re.fullmatch(_PLAIN_OPTION, first):
        return [first, *_interpreter_words(words[1:])]
    if first == "-m":
        return [first, *_leading_words(words[1:])]
    if first.startswith(("-", "+", "/dev/", "/proc/")) or not re.search(r"[./]", first):
        raise UnsupportedError
    return [first]


def _likely_subcommand(words: Sequence[Word]) -> list[str]:
    """The first operand. An option before it is unsupported, since it may take that as a value."""
    operands = [word for word in words if not (word.text or "").startswith("-")]
    if not operands:
        return []
    if operands[0] is not words[0]:
        raise UnsupportedError
    return [_literal(words, 0)]


def _refuse_escapes(name: str, program: Program, words: Sequence[Word]) -> None:
    risky = program.risky_when if program.runs == "data" else None
    patterns = [each for each in (program.evaluates, risky, _ESCAPES.get(name)) if each]
    patterns += [_option_pattern(flag) for flag, roles in program.roles.items() if "code" in roles]
    if patterns:
        # A glob or a variable could expand to one of them.
        arguments = " ".join(_literals(words))
        if any(re.search(pattern, arguments) for pattern in patterns):
            raise UnsupportedError


def _option_pattern(flag: str) -> str:
    """A pattern that finds the option, also among other short ones."""
    return rf"(^| ){flag}" if flag.startswith("--") else rf"(^| )-\w*{flag[1:]}"


def _literals(words: Sequence[Word]) -> list[str]:
    return [_literal(words, index) for index in range(len(words))]


def _literal(words: Sequence[Word], index: int) -> str:
    if index >= len(words) or (text := words[index].text) is None:
        raise UnsupportedError
    return text
