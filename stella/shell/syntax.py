"""Parse the subset of bash that is safe to reason about: lists and pipelines of simple commands.

tree-sitter finds the tokens. It misreads a few forms without reporting an error, so each word, and
the blanks between words, are checked again here. Anything in doubt is an `UnsupportedError`.
"""

import re
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

# Bounds the time that the regular expressions can take.
MAX_COMMAND_BYTES = 8 << 10
PIPES = ("|", "|&")
_CONTROL_OPERATORS = ("&&", "||", ";", *PIPES)
_REDIRECTS = ("<", ">", ">>", ">|", "&>", "&>>", ">&", "<&")
_CONTAINERS = ("program", "list", "pipeline", "redirected_statement", "command", "file_redirect")
_WORDS = ("command_name", "word", "number", "raw_string", "string", "concatenation")
_EXPANSIONS = ("simple_expansion", "expansion", "brace_expression")
# What bash would not take for a program's name, though tree-sitter may: a reserved word that is out
# of place, or an assignment after a line's end that it overlooked.
_NOT_A_COMMAND_NAME = re.compile(
    r"[!{}]|\[\[|]]|case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time"
    r"|until|while|\w+(\[|\+?=).*",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
# An error at the end of a pipeline takes tree-sitter quadratic time, which nothing can cut short.
MAX_PIPE_CHARACTERS = 500
# Of CPU time, and far more than valid text takes.
_PARSING_S = 0.1
_PARSING_S_PER_BYTE = 5e-6
_READ_BYTES = 256

_BLANKS = re.compile(rb"(?:[ \t]\\\n|[ \t\n])*")
# To bash, this starts a redirect wherever it stands.
_IO_NUMBER = re.compile(rb"(?:[0-9]+|\{\S+\})[<>]")
# tree-sitter also takes the option in `head -n2>f` for a descriptor.
_REDIRECT = re.compile(r"[0-9]{0,9}(<&?|>[>|&]?)|&>>?")
# Bash uses some of these as internal markers, and tree-sitter takes others for spaces.
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_VARIABLE = r"\$(?:[A-Za-z]\w*|\{[A-Za-z]\w*\}|\?)"
_WORD_PART = re.compile(
    rf"""'(?P<single>[^']*)'
    |"(?P<double>(?:[^"\\`$]|\\[^\n]|{_VARIABLE}|\$(?=["|)\s]))*)"
    |\\(?P<escaped>[^\n])
    |(?P<unquoted>[^\s'"\\`$|&;<>()]+)
    |{_VARIABLE}""",
    re.VERBOSE | re.ASCII,
)
# A glob, a `~` or braces. The group is atomic, or a row of `{,` would take cubic time.
_EXPANDED_BY_SHELL = re.compile(r"[*?\[]|(^|[=:])~|^[^{]*\{(?>.*?(,|\.\.)).*\}")
# What these hold depends on the script around the command.
_SCRIPT_VARIABLE = re.compile(r"\$\{?(STELLA_|BASH|PIPESTATUS|LINENO|FUNCNAME)")


class UnsupportedError(Exception):
    """The command uses a form of bash that this package does not analyse."""


class Word(NamedTuple):
    """One word of a command, with its byte offsets in the source."""

    start: int
    end: int
    raw: str
    # What the program receives. None if that is up to the shell: a glob, `~`, braces, a variable.
    text: str | None

    @property
    def text_or_raw(self) -> str:
        return self.raw if self.text is None else self.text


class SimpleCommand:
    """A simple command, as POSIX defines it, and the control operator that follows it."""

    def __init__(self) -> None:
        self.assignments: list[Word] = []
        self.words: list[Word] = []
        self.redirects: list[tuple[str, Word]] = []
        self.control_operator = ""
        # Both are 0 until it has a word or an assignment.
        self.start = self.end = 0


def parse(source: bytes, bindings: Mapping[str, str] | None = None) -> list[SimpleCommand]:
    """Split a command line. `bindings` has values for variables that are alone in double quotes."""
    commands, position, redirect = [SimpleCommand()], 0, ""
    for node in _tokens(source):
        blanks = source[position : node.start_byte]
        if not _BLANKS.fullmatch(blanks):
            raise UnsupportedError
        position, raw = node.end_byte, source[node.start_byte : node.end_byte].decode()
        if b"\n" in blanks.replace(b"\\\n", b"") and commands[-1].end:
            _end_command(commands, ";", redirect)
        current = commands[-1]
        # Bash separates two words only at a space or an operator, whatever tree-sitter does.
        is_adjacent = not (blanks or redirect) and current.end
        if is_adjacent and node.type not in (*_CONTROL_OPERATORS, *_REDIRECTS):
            raise UnsupportedError
        if node.type in _CONTROL_OPERATORS:
            _end_command(commands, node.type, redirect)
        elif node.type in (*_REDIRECTS, "file_descriptor"):
            redirect += blanks.decode() + raw if redirect else raw
        elif node.type != "comment":
            if raw[:1] in ("", "#") or _IO_NUMBER.match(source, node.start_byte):
                raise UnsupportedError
            word = Word(node.start_byte, node.end_byte, raw, _remove_quotes(raw, bindings or {}))
            _add_word(current, word, node.type, redirect)
            redirect = ""
    if source[position:].strip(b" \t\n") or redirect:
        raise UnsupportedError
    return _validated(commands)


def unquoted_inputs(script: bytes) -> list[tuple[int, str]]:
    """The line and name of each input variable that the shell would split and glob."""
    found, root = [], syntax_tree(script)
    for match in re.finditer(rb"\$\{?(STELLA_INPUT_\w+)", script):
        node = root.descendant_for_byte_range(*match.span(1))
        if node and node.type == "variable_name" and _is_split(node):
            found.append((script.count(b"\n", 0, match.start()) + 1, match[1].decode()))
    return found


def word_at(node: "Node", source: bytes) -> Word:
    """A word of `syntax_tree`, in any form. One that `parse` would refuse has no text."""
    raw = source[node.start_byte : node.end_byte].decode(errors="surrogateescape")
    try:
        text = _remove_quotes(raw, {}) if len(raw) <= MAX_COMMAND_BYTES else None
    except UnsupportedError:
        text = None
    return Word(node.start_byte, node.end_byte, raw, text)


def _is_split(node: "Node") -> bool:
    while node.parent and node.type in ("variable_name", "concatenation", *_EXPANSIONS):
        node = node.parent
    while node.parent and node.type.endswith("_expression"):
        node = node.parent
    if node.type == "test_command":
        return node.children[0].type != "[["
    return node.type not in ("string", "heredoc_body", "variable_assignment", "case_statement")


def syntax_tree(source: bytes) -> "Node":
    """tree-sitter's own reading of any script, unchecked. See `MAX_PIPE_CHARACTERS` first."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    parser = Parser(Language(tree_sitter_bash.language()))
    deadline = time.thread_time() + _PARSING_S + len(source) * _PARSING_S_PER_BYTE

    def read(offset: int, _point: object) -> bytes:
        # Recovering from errors takes quadratic time. Past the deadline, the text just ends.
        return source[offset : offset + _READ_BYTES] if time.thread_time() < deadline else b""

    return parser.parse(read).root_node


def _tokens(source: bytes) -> Iterator["Node"]:
    """Words and operators in order. The tree's own grouping of redirects is not bash's."""
    is_too_large = len(source) > MAX_COMMAND_BYTES or source.count(b"|") > MAX_PIPE_CHARACTERS
    if is_too_large or _CONTROL_CHARACTER.search(source) or (root := syntax_tree(source)).has_error:
        raise UnsupportedError
    stack = [root]
    while stack:
        node = stack.pop()
        if node.type in _CONTAINERS:
            stack += reversed(node.children)
        else:
            yield node


def _end_command(commands: list[SimpleCommand], operator: str, open_redirect: str) -> None:
    if open_redirect or not commands[-1].words:
        raise UnsupportedError
    commands[-1].control_operator = operator
    commands.append(SimpleCommand())


def _add_word(command: SimpleCommand, word: Word, kind: str, redirect: str) -> None:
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


def _validated(commands: list[SimpleCommand]) -> list[SimpleCommand]:
    if not commands[-1].end:
        commands.pop()
    if not commands or not commands[-1].words or commands[-1].control_operator not in ("", ";"):
        raise UnsupportedError
    for command in commands:
        name = command.words[0]
        # However it is quoted, `%1` names a job.
        if _NOT_A_COMMAND_NAME.fullmatch(name.raw) or (name.text or "").startswith("%"):
            raise UnsupportedError
        if not all(_ASSIGNMENT.match(each.raw) for each in command.assignments):
            raise UnsupportedError
    commands[-1].control_operator = ""
    return commands


def _remove_quotes(raw: str, bindings: Mapping[str, str]) -> str | None:
    """The word after quote removal, or None if the shell would expand it."""
    text, unquoted, position, is_literal = "", "", 0, True
    while position < len(raw):
        part = _WORD_PART.match(raw, position)
        if part is None:
            raise UnsupportedError
        position, kind = part.end(), part.lastgroup
        if kind == "double" and part[kind][:1] == "$" and part[kind][1:] in bindings:
            text += bindings[part[kind][1:]]
        elif kind is None or (kind == "double" and _expands(part[kind])):
            if _SCRIPT_VARIABLE.search(part[0]):
                raise UnsupportedError
            is_literal = False
        elif kind == "double":
            text += re.sub(r'\\([$`"\\])', r"\1", part[kind])
        else:
            text += part[kind]
        unquoted += part[0] if kind == "unquoted" else "_"
    is_literal &= not _EXPANDED_BY_SHELL.search(unquoted)
    return text if is_literal else None


def _expands(quoted: str) -> bool:
    return bool(re.search(_VARIABLE, re.sub(r"\\.", "_", quoted)))
