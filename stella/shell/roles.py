"""What a parameter can stand for, and the values that each kind lets through."""

import re
from typing import NamedTuple


class Kind(NamedTuple):
    """`pattern` means the same to Python, to JSON Schema and to bash, which all enforce it."""

    json_type: str
    pattern: str
    allowed: str

    def accepts(self, value: str) -> bool:
        # Python's `$` alone would let a final newline through.
        return bool(re.match(re.sub(r"\$$", r"\\Z", self.pattern), value))


MAX_INTEGER = 10**15 - 1

TEXT = Kind("string", "^[^-]", "text that is not empty and does not start with -")
# `tail +5` is an option, `pytest @file` reads options, and `find ! ...` is an expression.
PATH = Kind("string", "^[^-+@!(]", "a path that starts with none of -+@!( (put ./ before it)")
# No leading zero, which some programs read as octal.
INTEGER = Kind("integer", "^(0|[1-9][0-9]{0,14})$", "a whole number")
# awk takes `name=value` for an assignment, and perl runs a file's name that ends in `|`.
PLAIN_PATH = Kind(
    "string", "^[A-Za-z0-9_./][A-Za-z0-9_./@+, -]*$", "a path of letters, digits and ._/@+,-"
)
# For a program that is not in the table: a word that cannot be a subcommand or a line of code.
FILE_NAME = Kind(
    "string",
    "^([A-Za-z0-9_][A-Za-z0-9_-]*)?[./][A-Za-z0-9_./@+-]*$",
    "a path of letters, digits and ._/@+- that has a dot or a slash",
)
JQ_PATH = Kind(
    "string",
    r"^\.([A-Za-z_][A-Za-z0-9_]*)?(\[[0-9]*\])*(\.[A-Za-z_][A-Za-z0-9_]*(\[[0-9]*\])*)*$",
    "a plain jq path, such as .a.b or .items[0].name",
)


class Role(NamedTuple):
    name: str
    kind: Kind
    description: str
    minimum: int = 0


ROLES = {
    "path": Role("path", PATH, "The file or folder"),
    "plain": Role("path", PLAIN_PATH, "The file"),
    "file": Role("path", FILE_NAME, "The file or folder"),
    "folder": Role("directory", PATH, "The folder"),
    "output": Role("output_path", PATH, "The file to write"),
    "target": Role("destination", PATH, "Where it goes"),
    "pattern": Role("pattern", TEXT, "The pattern to look for"),
    "glob": Role("glob", TEXT, "A pattern for file names"),
    "text": Role("text", TEXT, "The text"),
    "value": Role("value", TEXT, "The value"),
    "name": Role("name", TEXT, "The name"),
    "message": Role("message", TEXT, "The message"),
    "revision": Role("revision", TEXT, "A revision or a path"),
    "url": Role("url", TEXT, "The address"),
    "fields": Role("fields", TEXT, "Which fields"),
    "delimiter": Role("delimiter", TEXT, "What separates fields"),
    "jq": Role("field", JQ_PATH, "A plain jq path, such as .a.b"),
    "number": Role("number", INTEGER, "The number"),
    "count": Role("count", INTEGER, "How many"),
    "lines": Role("lines", INTEGER, "How many lines"),
    "bytes": Role("bytes", INTEGER, "How many bytes"),
    "depth": Role("depth", INTEGER, "How many levels deep"),
    "after": Role("lines_after", INTEGER, "Lines to show after each match"),
    "before": Role("lines_before", INTEGER, "Lines to show before each match"),
    "context": Role("context_lines", INTEGER, "Lines to show on each side"),
    "days": Role("days", INTEGER, "An age in days"),
    "minutes": Role("minutes", INTEGER, "An age in minutes"),
    "size": Role("size", INTEGER, "The size, in the command's unit"),
    "width": Role("width", INTEGER, "How many columns wide"),
    "user": Role("owner", TEXT, "A user or a group"),
    "pid": Role("pid", INTEGER, "The process id"),
    "line": Role("line", INTEGER, "The line's number, from 1", 1),
    "start": Role("start_line", INTEGER, "The first line, from 1", 1),
    "end": Role("end_line", INTEGER, "The last line"),
}
