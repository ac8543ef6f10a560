"""The `search` tool: find lines by regular expression, or list files."""

import os
import re
from collections.abc import Callable, Iterator
from heapq import nsmallest
from itertools import chain, islice, product
from typing import TYPE_CHECKING

from stella.config.locations import STATE_FOLDER
from stella.core import log
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import counted, one_line, well_formed
from stella.diff import is_binary
from stella.fs.encoding import utf8_chunks
from stella.fs.files import open_beneath
from stella.fs.paths import cache_folder
from stella.git.ignore import IGNORE_FILE, IgnoreRules, compile_glob
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, object_schema

if TYPE_CHECKING:
    from regex import Pattern

_IGNORE_FILES = (IGNORE_FILE, ".ignore")
_MAX_GLOBS = 256
_MAX_ROWS = 1000
# Leaves room for the closing notes, which name paths.
_OUTPUT_BYTES = MAX_OUTPUT_BYTES - 5000
_SKIPPED_EXAMPLES = 3
_EXAMPLE_CHARACTERS = 60
_ROW_CHARACTERS = 300
# A longer line is searched in parts of this size, so a match that spans two of them is missed.
_LONGEST_LINE_BYTES = 32 << 20
_TIMEOUT_S = 5.0


class _Skipped:
    """The paths that a search of a folder passed over. An ignored folder ends in a slash."""

    def __init__(self) -> None:
        self.ignored: list[str] = []
        self.binary: list[str] = []
        self.unreadable: list[str] = []

    def notes(self) -> Iterator[str]:
        for paths, noun in ((self.ignored, "ignored path"), (self.binary, "binary file")):
            if paths:
                examples = nsmallest(_SKIPPED_EXAMPLES, paths, key=_least_telling_last)
                names = ", ".join(one_line(path, _EXAMPLE_CHARACTERS) for path in examples)
                names = f", such as {names}" if len(paths) > len(examples) else f": {names}"
                yield f"[skipped {counted(len(paths), noun)}{names}; give one as path to search it]"
        if self.unreadable:
            count = counted(len(self.unreadable), "path")
            yield f"[could not read {count}, such as {self.unreadable[0]}]"


def _least_telling_last(path: str) -> tuple[bool, int]:
    return cache_folder(path) is not None, path.rstrip("/").count("/")


def _search(arguments: Arguments, context: RunContext) -> ToolResult:
    start = context.paths.resolve_for_reading(arguments.get("path") or ".")
    pattern = _compile(arguments["pattern"]) if arguments.get("pattern") else None
    skipped = _Skipped()
    if not os.path.lexists(context.paths.root / start):
        raise ToolError(f"there is no file or folder {start}; search without a path to list files")
    is_folder = os.path.isdir(context.paths.root / start)
    rows = iter([start])
    if is_folder:
        rows = _walk(context, start, _glob_filter(arguments.get("glob"), start), skipped)
    if pattern is not None:
        rows = _matches_in(rows, pattern, context, skipped if is_folder else None)
    shown = _truncated(rows) or ["no matches" if pattern else "no files"]
    return ToolResult(ok=True, output="\n".join([*shown, *skipped.notes()]))


def _truncated(rows: Iterator[str]) -> list[str]:
    shown: list[str] = []
    bytes_left = _OUTPUT_BYTES
    for row in rows:
        # One row is one line, even for a name with a newline in it.
        row = well_formed(row).replace("\n", r"\n")
        bytes_left -= len(row.encode()) + 1
        if bytes_left < 0 or len(shown) == _MAX_ROWS:
            return [*shown, "[there are more; narrow the pattern, path or glob]"]
        shown.append(row)
    return shown


def _walk(
    context: RunContext, start: str, wanted: Callable[[str], bool], skipped: _Skipped
) -> Iterator[str]:
    """The wanted files below `start` that no ignore file hides, in order. No link is followed."""
    root = context.paths.root
    stack = [(start, IgnoreRules(_IGNORE_FILES).above(root).down_to(root / start, start=root))]
    while stack:
        context.stop_if_cancelled()
        folder, inherited = stack.pop()
        rules = inherited.inside(str(root / folder))
        try:
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except OSError as error:
            log.ignored(error)
            skipped.unreadable.append(folder)
            continue
        subfolders = []
        for entry in entries:
            path = os.path.join(folder, entry.name)
            is_folder = entry.is_dir(follow_symlinks=False)
            if not context.paths.allows_listing(path):
                continue
            if rules.ignores(entry.path, is_folder=is_folder):
                # What a folder holds is not looked at, so any glob might match in it.
                if STATE_FOLDER not in path.split("/") and (is_folder or wanted(path)):
                    skipped.ignored.append(path + "/" * is_folder)
            elif is_folder:
                subfolders.append((path, rules.inherited_by(entry.path)))
            elif (entry.is_symlink() or entry.is_file()) and wanted(path):
                yield path
        stack += reversed(subfolders)


def _glob_filter(glob: str | None, start: str) -> Callable[[str], bool]:
    if not glob:
        return lambda _: True
    # Brace expansion, as in the shell: every second part is the inside of an `{a,b}`.
    parts = re.split(r"\{([^{},]*,[^{}]*)\}", glob.removeprefix("./"))
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    globs = ["".join(each) for each in islice(product(*choices), _MAX_GLOBS + 1)]
    if len(globs) > _MAX_GLOBS:
        raise ToolError(f"the glob's braces are past the limit of {_MAX_GLOBS} choices; use *")
    matchers = [matcher for matcher in map(compile_glob, globs) if matcher]
    if not matchers:
        raise ToolError(f"{glob} is not a valid glob; write it as in .gitignore, such as *.py")
    is_negated = glob.startswith("!")

    def wanted(path: str) -> bool:
        # A glob may be relative to the workspace, or to the folder being searched.
        names = (path, path[len(start) :].lstrip("/"))
        return any(matches(name) for matches in matchers for name in names) != is_negated

    return wanted


def _compile(pattern: str) -> "Pattern[str]":
    # Unlike `re`, this module can time out, so a pattern that backtracks cannot hang a run.
    import regex

    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, ValueError, RecursionError, OverflowError) as error:
        raise ToolError(
            f"the pattern is not a valid regular expression ({error}); escape special characters"
        ) from None


def _matches_in(
    paths: Iterator[str], pattern: "Pattern[str]", context: RunContext, skipped: _Skipped | None
) -> Iterator[str]:
    """`skipped` is None for a file that the call names: that one is never skipped."""
    for path in paths:
        if skipped is not None and os.path.islink(context.paths.root / path):
            continue
        try:
            with open_beneath(context.paths.root, path) as file:
                chunks = context.cancellable(utf8_chunks(file))
                first = next(chunks, b"")
                if skipped is None or not is_binary(first):
                    yield from _matches(path, chain([first], chunks), pattern)
                else:
                    skipped.binary.append(path)
        except OSError as error:
            if skipped is None:
                raise ToolError(f"cannot search {path}: {error.strerror}") from None
            log.ignored(error)
            skipped.unreadable.append(path)


def _matches(path: str, chunks: Iterator[bytes], pattern: "Pattern[str]") -> Iterator[str]:
    number = 1
    for block in _whole_lines(chunks):
        text = block.decode(errors="surrogateescape")
        text = text.replace("\r\n", "\n") if "\r" in text else text
        for index, line in _matching_lines(text, pattern):
            yield f"{path}:{number + index}:{line}"
        number += block.count(b"\n")


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        cut = chunk.rfind(b"\n") + 1
        if cut or len(pending) > _LONGEST_LINE_BYTES:
            yield bytes(pending) + chunk[:cut]
            pending.clear()
        pending += chunk[cut:]
    if pending:
        yield bytes(pending)


def _matching_lines(text: str, pattern: "Pattern[str]") -> Iterator[tuple[int, str]]:
    r"""The index and a snippet of each line in which a match starts.

    One search of the whole text is far faster than one for each line, but there `\s` and `[^x]`
    match a line's end too. So once a match runs past its line, the rest goes line by line.
    """
    # Only a pattern with a newline in it may span lines, and `\\n` and `[^\n]` do not count.
    source = pattern.pattern
    may_span_lines = "\n" in source or r"\n" in re.sub(r"\\\\|\[\^[^][]*]", "", source)
    by_line = False
    position = index = 0
    end = len(text) - text.endswith("\n")
    while position <= end:
        stop = _line_end(text, position) if by_line else len(text)
        try:
            match = pattern.search(text, position, stop, concurrent=True, timeout=_TIMEOUT_S)
        except TimeoutError:
            raise ToolError("the pattern backtracks too much; simplify its repeats") from None
        if match is None or match.start() > end:
            position, index = stop + 1, index + 1
            continue
        line_start = text.rfind("\n", 0, match.start()) + 1
        line_end = _line_end(text, match.start())
        index += text.count("\n", position, line_start)
        if match.end() > line_end and not may_span_lines:
            position, by_line = line_start, True
            continue
        yield index, _snippet(text, line_start, line_end, match.start())
        position, index = line_end + 1, index + 1


def _line_end(text: str, position: int) -> int:
    newline = text.find("\n", position)
    return len(text) if newline < 0 else newline


def _snippet(text: str, line_start: int, line_end: int, match_start: int) -> str:
    if line_end - line_start <= _ROW_CHARACTERS:
        return text[line_start:line_end]
    start = max(line_start, match_start - _ROW_CHARACTERS // 3)
    part = one_line(text[start : min(line_end, start + _ROW_CHARACTERS)])
    return f"[from column {start - line_start + 1}] {part}"


SEARCH = Tool(
    ToolSpec(
        "search",
        "Find lines that match a regular expression. With no pattern, list files. "
        "Skips ignored and binary files, unless path names one.",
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
