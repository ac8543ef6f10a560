"""Read the small part of bash that a tool can safely be made from. Nothing here runs a command."""

import re
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from stella.core.text import one_line

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# It bounds the time that the patterns can take.
MAX_COMMAND_BYTES = 8 << 10
PIPES = ("|", "|&")
_JOINTS = ("&&", "||", ";", *PIPES)
_REDIRECTS = ("<", ">", ">>", ">|", "&>", "&>>", ">&", "<&")
_CONTAINERS = ("program", "list", "pipeline", "redirected_statement", "command", "file_redirect")
_WORDS = ("command_name", "word", "number", "raw_string", "string", "concatenation")
_EXPANSIONS = ("simple_expansion", "expansion", "brace_expression")
# What bash would not take for a program's name, though tree-sitter may: a reserved word that is out
# of place, or an assignment after a line's end that it overlooked.
_NO_PROGRAM = re.compile(
    r"[!{}]|\[\[|]]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time"
    r"|until|while|\w+(\[|\+?=).*",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
# An error at the end of a pipeline takes tree-sitter quadratic time, which nothing can cut short.
_MOST_BARS = 500
_SYNTAX_TIMEOUT_S = 10
# Of CPU time, and far more than sound text takes.
_PARSING_S, _PARSING_S_PER_BYTE = 0.1, 5e-6
_READ_BYTES = 256

# tree-sitter misreads a few forms without a word, so each word and each gap is read again here.
_GAP = re.compile(rb"(?:[ \t]\\\n|[ \t\n])*")
# To bash, this starts a redirect wherever it stands.
_DESCRIPTOR = re.compile(rb"(?:[0-9]+|\{\S+\})[<>]")
# tree-sitter also takes the option in `head -n2>f` for a descriptor.
_REDIRECT = re.compile(r"[0-9]{0,9}(<&?|>[>|&]?)|&>>?")
# Bash keeps some of these for marks of its own, and tree-sitter takes others for spaces.
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_VARIABLE = r"\$(?:[A-Za-z]\w*|\{[A-Za-z]\w*\}|\?)"
_PIECE = re.compile(
    rf"""'(?P<single>[^']*)'
    |"(?P<double>(?:[^"\\`$]|\\[^\n]|{_VARIABLE}|\$(?=["|)\s]))*)"
    |\\(?P<escaped>[^\n])
    |(?P<bare>[^\s'"\\`$|&;<>()]+)
    |{_VARIABLE}""",
    re.VERBOSE | re.ASCII,
)
# A glob, a `~` or braces. The group is atomic, or a row of `{,` would take cubic time.
_PATTERN = re.compile(r"[*?\[]|(^|[=:])~|^[^{]*\{(?>.*?(,|\.\.)).*\}")
# What these hold depends on the script around the command.
_SCRIPT_VARIABLE = re.compile(r"\$\{?(STELLA_|BASH|PIPESTATUS|LINENO|FUNCNAME)")


class UnsupportedError(Exception):
    """The command uses a form that the foundry leaves alone."""


class Word(NamedTuple):
    start: int
    end: int
    raw: str
    # What the program receives. None if that is up to the shell: a glob, `~`, braces, a variable.
    text: str | None


class Simple:
    """One program with its words, and the operator that joins it to the next."""

    def __init__(self) -> None:
        self.assignments: list[Word] = []
        self.words: list[Word] = []
        self.redirects: list[tuple[str, Word]] = []
        self.joint = ""
        # Both are 0 until it has a word or an assignment.
        self.start = self.end = 0


def parse(source: bytes, bindings: Mapping[str, str] | None = None) -> list[Simple]:
    """`bindings` gives values to variables that stand alone in double quotes."""
    commands, position, redirect = [Simple()], 0, ""
    for node in _leaves(_sound_tree(source)):
        gap = _gap(source, position, node.start_byte)
        position, raw = node.end_byte, source[node.start_byte : node.end_byte].decode()
        if b"\n" in gap.replace(b"\\\n", b"") and commands[-1].end:
            _join(commands, ";", redirect)
        current = commands[-1]
        # Bash parts two words only at a space or an operator, whatever tree-sitter does.
        is_glued = not (gap or redirect) and current.end
        if is_glued and node.type not in (*_JOINTS, *_REDIRECTS):
            raise UnsupportedError
        if node.type in _JOINTS:
            _join(commands, node.type, redirect)
        elif node.type in (*_REDIRECTS, "file_descriptor"):
            redirect += gap.decode() + raw if redirect else raw
        elif node.type != "comment":
            if raw[:1] in ("", "#") or _DESCRIPTOR.match(source, node.start_byte):
                raise UnsupportedError
            word = Word(node.start_byte, node.end_byte, raw, _decode(raw, bindings or {}))
            _add(current, word, node.type, redirect)
            redirect = ""
    if source[position:].strip(b" \t\n") or redirect:
        raise UnsupportedError
    return _finished(commands)


def syntax_error(script: bytes) -> str | None:
    """What `bash -n` says. It reads the script and runs none of it."""
    import subprocess

    try:
        done = subprocess.run(
            ["bash", "-n"],
            input=script,
            capture_output=True,
            timeout=_SYNTAX_TIMEOUT_S,
            check=False,
        )
    except FileNotFoundError:
        return None
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bash -n could not check it: {error}"
    said = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("bash: ")
    return one_line(said or "bash -n refuses it", 300) if done.returncode else None


def unquoted_inputs(script: bytes) -> list[tuple[int, str]]:
    """The line and name of each input variable that the shell would split and glob."""
    found, root = [], _tree(script)
    for match in re.finditer(rb"\$\{?(STELLA_INPUT_\w+)", script):
        node = root.descendant_for_byte_range(*match.span(1))
        if node and node.type == "variable_name" and _is_split(node):
            found.append((script.count(b"\n", 0, match.start()) + 1, match[1].decode()))
    return found


def _is_split(node: "Node") -> bool:
    while node.parent and node.type in ("variable_name", "concatenation", *_EXPANSIONS):
        node = node.parent
    while node.parent and node.type.endswith("_expression"):
        node = node.parent
    if node.type == "test_command":
        return node.children[0].type != "[["
    return node.type not in ("string", "heredoc_body", "variable_assignment", "case_statement")


@cache
def _language() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _tree(source: bytes) -> "Node":
    from tree_sitter import Parser

    parser = Parser(_language())
    deadline = time.thread_time() + _PARSING_S + len(source) * _PARSING_S_PER_BYTE

    def read(offset: int, _point: object) -> bytes:
        # Recovering from errors takes quadratic time. Past the deadline, the text just ends.
        return source[offset : offset + _READ_BYTES] if time.thread_time() < deadline else b""

    return parser.parse(read).root_node


def _sound_tree(source: bytes) -> "Node":
    is_too_large = len(source) > MAX_COMMAND_BYTES or source.count(b"|") > _MOST_BARS
    if is_too_large or _CONTROL.search(source) or (root := _tree(source)).has_error:
        raise UnsupportedError
    return root


def _leaves(root: "Node") -> Iterator["Node"]:
    """Words and operators in order. The tree's own grouping of redirects is not bash's."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type in _CONTAINERS:
            waiting += reversed(node.children)
        else:
            yield node


def _gap(source: bytes, start: int, end: int) -> bytes:
    if not _GAP.fullmatch(source, start, end):
        raise UnsupportedError
    return source[start:end]


def _join(commands: list[Simple], joint: str, open_redirect: str) -> None:
    if open_redirect or not commands[-1].words:
        raise UnsupportedError
    commands[-1].joint = joint
    commands.append(Simple())


def _add(command: Simple, word: Word, kind: str, redirect: str) -> None:
    is_assignment = kind == "variable_assignment"
    if not (is_assignment or kind in _WORDS or kind in _EXPANSIONS):
        raise UnsupportedError
    if command.words and _is_plain_redirect(redirect, word):
        command.redirects.append((redirect, word))
    elif redirect or command.redirects or (is_assignment and command.words):
        raise UnsupportedError
    elif is_assignment:
        command.assignments.append(word)
    else:
        command.words.append(word)
    command.start = (command.assignments or command.words)[0].start
    command.end = word.end


def _is_plain_redirect(operator: str, target: Word) -> bool:
    # Bash expands a file's name after `>&` twice, so quotes do not keep it from being code.
    if operator.endswith("&") and not re.fullmatch("[0-9]{1,9}", target.raw):
        return False
    return bool(_REDIRECT.fullmatch(operator))


def _finished(commands: list[Simple]) -> list[Simple]:
    if not commands[-1].end:
        commands.pop()
    if not commands or not commands[-1].words or commands[-1].joint not in ("", ";"):
        raise UnsupportedError
    if not all(map(_is_read_right, commands)):
        raise UnsupportedError
    commands[-1].joint = ""
    return commands


def _is_read_right(command: Simple) -> bool:
    first = command.words[0]
    # However it is quoted, `%1` names a job.
    if _NO_PROGRAM.fullmatch(first.raw) or (first.text or "").startswith("%"):
        return False
    return all(_ASSIGNMENT.match(each.raw) for each in command.assignments)


def _decode(raw: str, bindings: Mapping[str, str]) -> str | None:
    text, bare, position, is_literal = "", "", 0, True
    while position < len(raw):
        piece = _PIECE.match(raw, position)
        if piece is None:
            raise UnsupportedError
        position, kind = piece.end(), piece.lastgroup
        if kind == "double" and piece[kind][:1] == "$" and piece[kind][1:] in bindings:
            text += bindings[piece[kind][1:]]
        elif kind is None or (kind == "double" and _expands(piece[kind])):
            if _SCRIPT_VARIABLE.search(piece[0]):
                raise UnsupportedError
            is_literal = False
        elif kind == "double":
            text += re.sub(r'\\([$`"\\])', r"\1", piece[kind])
        else:
            text += piece[kind]
        bare += piece[0] if kind == "bare" else "_"
    is_literal &= not _PATTERN.search(bare)
    return text if is_literal else None


def _expands(quoted: str) -> bool:
    return bool(re.search(_VARIABLE, re.sub(r"\\.", "_", quoted)))
