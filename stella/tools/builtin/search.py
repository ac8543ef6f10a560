"""The search tool: find lines by regular expression, or list files."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice, product
from typing import TYPE_CHECKING

from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import counted, one_line, well_formed
from stella.diff import is_binary
from stella.fs.encoding import utf8_chunks
from stella.fs.files import open_beneath
from stella.git.ignore import IGNORE_FILE, IgnoreRules, compile_glob
from stella.runtime import RunContext
from stella.tools.toolbox import Arguments, Tool, object_schema

if TYPE_CHECKING:
    import regex

_IGNORE_FILES = (IGNORE_FILE, ".ignore")
_MAX_GLOBS = 256
_MAX_ROWS = 1000
_ROW_CHARACTERS = 300
# A longer line is searched in parts of this size, so a match that spans two of them is missed.
_LONGEST_LINE_BYTES = 32 << 20
_PATTERN_TIMEOUT_S = 5.0


def _search(arguments: Arguments, context: RunContext) -> ToolResult:
    start = context.paths.resolve_for_reading(arguments.get("path") or ".")
    pattern = _compile(arguments["pattern"]) if arguments.get("pattern") else None
    unread: list[str] = []
    if os.path.isdir(context.paths.root / start):
        wanted = _glob_filter(arguments.get("glob"), start)
        paths: Iterator[str] = filter(wanted, _files(context, start, unread))
        rows = paths if pattern is None else _matches_in_all(paths, pattern, context, unread)
    elif not os.path.lexists(context.paths.root / start):
        raise ToolError(f"there is no file or folder {start}; search without a path to list files")
    else:
        rows = iter([start]) if pattern is None else _matches_in_one(start, pattern, context)
    shown = _bounded(rows) or ["no matches" if pattern else "no files"]
    if unread:
        shown.append(f"[could not read {counted(len(unread), 'path')}, such as {unread[0]}]")
    return ToolResult(ok=True, output="\n".join(shown))


def _bounded(rows: Iterator[str]) -> list[str]:
    shown: list[str] = []
    room = MAX_OUTPUT_BYTES - 5000
    for row in rows:
        # One row is one line, even for a name with a newline in it.
        row = well_formed(row).replace("\n", r"\n")
        room -= len(row.encode()) + 1
        if room < 0 or len(shown) == _MAX_ROWS:
            return [*shown, "[there are more; narrow the pattern, path or glob]"]
        shown.append(row)
    return shown


def _files(context: RunContext, start: str, unread: list[str]) -> Iterator[str]:
    """The files below `start` that no ignore file hides, in order. Links are not followed."""
    root = context.paths.root
    waiting = [(start, IgnoreRules(_IGNORE_FILES).above(root).down_to(root / start, start=root))]
    while waiting:
        context.stop_if_cancelled()
        folder, inherited = waiting.pop()
        rules = inherited.inside(str(root / folder))
        try:
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except OSError:
            unread.append(folder)
            continue
        below = []
        for entry in entries:
            path = os.path.join(folder, entry.name)
            is_folder = entry.is_dir(follow_symlinks=False)
            if not context.paths.allows_listing(path):
                continue
            if rules.ignores(entry.path, is_folder=is_folder):
                continue
            if is_folder:
                below.append((path, rules.inherited_by(entry.path)))
            elif entry.is_symlink() or entry.is_file():
                yield path
        waiting += reversed(below)


def _glob_filter(glob: str | None, start: str) -> Callable[[str], bool]:
    if not glob:
        return lambda _: True
    globs = list(islice(_expanded(glob.removeprefix("./")), _MAX_GLOBS + 1))
    if len(globs) > _MAX_GLOBS:
        raise ToolError(f"the glob's braces are past the limit of {_MAX_GLOBS} choices; use *")
    tests = [test for each in globs if (test := compile_glob(each))]
    if not tests:
        raise ToolError(f"{glob} is not a valid glob; write it as in .gitignore, such as *.py")
    excludes = glob.startswith("!")

    def wanted(path: str) -> bool:
        # A glob may be meant from the workspace, or from the folder being searched.
        spellings = (path, path[len(start) :].lstrip("/"))
        return any(test(name) for test in tests for name in spellings) != excludes

    return wanted


def _expanded(glob: str) -> Iterator[str]:
    """Each way to read the glob's `{a,b}` groups."""
    parts = re.split(r"\{([^{},]*,[^{}]*)\}", glob)
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    return map("".join, product(*choices))


def _compile(pattern: str) -> "regex.Pattern[str]":
    # Unlike `re`, this module can time out, so a pattern that backtracks cannot hang a run.
    import regex

    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise ToolError(
            f"the pattern is not a valid regular expression ({error}); escape special characters"
        ) from None


def _matches_in_all(
    paths: Iterator[str], pattern: "regex.Pattern[str]", context: RunContext, unread: list[str]
) -> Iterator[str]:
    for path in paths:
        if not os.path.islink(context.paths.root / path):
            try:
                yield from _matches(path, pattern, context, skip_binary=True)
            except OSError:
                unread.append(path)


def _matches_in_one(path: str, pattern: "regex.Pattern[str]", context: RunContext) -> Iterator[str]:
    try:
        yield from _matches(path, pattern, context, skip_binary=False)
    except OSError as error:
        raise ToolError(f"cannot search {path}: {error.strerror}") from None


def _matches(
    path: str, pattern: "regex.Pattern[str]", context: RunContext, *, skip_binary: bool
) -> Iterator[str]:
    with open_beneath(context.paths.root, path) as file:
        pieces = context.cancellable(utf8_chunks(file))
        first = next(pieces, b"")
        if skip_binary and is_binary(first):
            return
        number = 1
        for block in _whole_lines(chain([first], pieces)):
            text = block.decode(errors="surrogateescape")
            text = text.replace("\r\n", "\n") if "\r" in text else text
            for index, line in _matching_lines(text, pattern):
                yield f"{path}:{number + index}:{line}"
            number += block.count(b"\n")


def _whole_lines(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        cut = piece.rfind(b"\n") + 1
        if cut or len(held) > _LONGEST_LINE_BYTES:
            yield bytes(held) + piece[:cut]
            held.clear()
        held += piece[cut:]
    if held:
        yield bytes(held)


def _matching_lines(text: str, pattern: "regex.Pattern[str]") -> Iterator[tuple[int, str]]:
    r"""Each line in which a match starts, by its index, cut down to the part around the match.

    One search of the whole text is far faster than one for each line, but there `\s` and `[^x]`
    match a line's end too. So once a match runs past its line, the rest goes line by line.
    """
    may_span_lines = _spells_newline(pattern.pattern)
    by_line = False
    position = index = 0
    end = len(text) - text.endswith("\n")
    while position <= end:
        stop = _line_end(text, position) if by_line else len(text)
        match = _first_match(pattern, text, position, stop)
        if match is None or match.start() > end:
            position, index = stop + 1, index + 1
            continue
        line_start = text.rfind("\n", 0, match.start()) + 1
        line_end = _line_end(text, match.start())
        index += text.count("\n", position, line_start)
        if match.end() > line_end and not may_span_lines:
            position, by_line = line_start, True
            continue
        yield index, _around(text, line_start, line_end, match.start())
        position, index = line_end + 1, index + 1


def _spells_newline(pattern: str) -> bool:
    # An escaped backslash before an n does not count, nor does a class that excludes newlines.
    return "\n" in pattern or r"\n" in re.sub(r"\\\\|\[\^[^][]*]", "", pattern)


def _first_match(
    pattern: "regex.Pattern[str]", text: str, start: int, stop: int
) -> "regex.Match[str] | None":
    try:
        return pattern.search(text, start, stop, concurrent=True, timeout=_PATTERN_TIMEOUT_S)
    except TimeoutError:
        raise ToolError("the pattern backtracks too much; simplify its repeats") from None


def _line_end(text: str, position: int) -> int:
    newline = text.find("\n", position)
    return len(text) if newline < 0 else newline


def _around(text: str, line_start: int, line_end: int, match_start: int) -> str:
    if line_end - line_start <= _ROW_CHARACTERS:
        return text[line_start:line_end]
    start = max(line_start, match_start - _ROW_CHARACTERS // 3)
    part = one_line(text[start : min(line_end, start + _ROW_CHARACTERS)])
    return f"[from column {start - line_start + 1}] {part}"


SEARCH = Tool(
    ToolSpec(
        "search",
        "Find lines that match a regular expression. With no pattern, list files. "
        "Skips ignored files, unless path names one.",
        object_schema(
            [],
            pattern={"type": "string"},
            path={"type": "string", "description": "A file or folder; default: the workspace"},
            glob={"type": "string", "description": "Only these files, such as *.py"},
        ),
        read_only=True,
    ),
    _search,
)
