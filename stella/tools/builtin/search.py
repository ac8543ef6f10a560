"""The `search` tool: find lines by regular expression, or list files."""

import os
import re
import stat
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import nsmallest
from io import FileIO
from itertools import chain, islice, product
from typing import TypeAlias

from stella.config.locations import STATE_FOLDER
from stella.core import log
from stella.core.calls import ToolResult, ToolSpec
from stella.core.errors import ToolError
from stella.core.limits import MAX_OUTPUT_BYTES
from stella.core.text import counted, one_line, readable_size, well_formed
from stella.diff import is_binary
from stella.fs.blob import FileBlob
from stella.fs.encoding import utf8_chunks
from stella.fs.files import open_beneath
from stella.fs.paths import cache_folder
from stella.git.ignore import IGNORE_FILE, IgnoreRules, compile_glob
from stella.ledger import suggest_name
from stella.policy import PathPolicy
from stella.runtime import RunContext
from stella.tools import Arguments, Tool, object_schema
from stella.tools.builtin.matching import Matcher, Row
from stella.tools.builtin.read import REASON_SCHEMA
from stella.tools.builtin.text import charsets, foreign_text

_IGNORE_FILES = (IGNORE_FILE, ".ignore")
_MAX_GLOBS = 256
_MAX_ROWS = 1000
# Leaves room for the closing notes, which name paths.
_OUTPUT_BYTES = MAX_OUTPUT_BYTES - 5000
_SKIPPED_EXAMPLES = 3
_EXAMPLE_CHARACTERS = 60
_WINDOWS_A_LINE = 20
_MAX_CONTEXT_LINES = 100
# In a pattern: such a character, or an escape that may stand for one.
_NON_ASCII = r"[^\x00-\x7f]|\\[xuUNp]"

_Find: TypeAlias = Callable[[str, Iterator[bytes]], Iterator[Row]]


class _Skipped:
    """The paths that a search passed over, or may have misread. A folder ends in a slash."""

    def __init__(self) -> None:
        self.ignored: list[str] = []
        self.binary: list[str] = []
        self.unreadable: list[str] = []
        self.denied: list[str] = []
        self.foreign: list[str] = []
        self.bare_cr: list[str] = []

    def notes(self, codec: str | None) -> Iterator[str]:
        for paths, noun in ((self.ignored, "ignored path"), (self.binary, "binary file")):
            if paths:
                examples = nsmallest(_SKIPPED_EXAMPLES, paths, key=_least_telling_last)
                names = ", ".join(one_line(path, _EXAMPLE_CHARACTERS) for path in examples)
                names = f", such as {names}" if len(paths) > len(examples) else f": {names}"
                yield f"[skipped {counted(len(paths), noun)}{names}; give one as path to search it]"
        if self.denied:
            count, example = counted(len(self.denied), "path"), self.denied[0]
            yield f"[the user has denied {count}, such as {one_line(example, _EXAMPLE_CHARACTERS)}]"
        if self.unreadable:
            count = counted(len(self.unreadable), "path")
            yield f"[could not read {count}, such as {self.unreadable[0]}]"
        for paths, fault in (
            (self.foreign, f"not {codec or 'UTF-8'}, so matches may be missed; give its encoding"),
            (self.bare_cr, "searched as one line, since its lines end in a bare CR"),
        ):
            if paths:
                others = f", like {counted(len(paths) - 1, 'other file')}," * (len(paths) > 1)
                yield f"[{one_line(paths[0], _EXAMPLE_CHARACTERS)}{others} is {fault}]"


def _least_telling_last(path: str) -> tuple[bool, int]:
    return cache_folder(path) is not None, path.rstrip("/").count("/")


class _Page:
    """The rows that fit in one result."""

    def __init__(self) -> None:
        self._rows: list[str] = []
        self.is_full = False
        self._bytes_left = _OUTPUT_BYTES

    @property
    def is_empty(self) -> bool:
        return not self._rows

    def add(self, rows: Iterable[str]) -> None:
        for each in () if self.is_full else rows:
            # One row is one line, even for a name with a newline in it.
            row = well_formed(each).replace("\n", r"\n")
            self._bytes_left -= len(row.encode()) + 1
            if self._bytes_left < 0 or len(self._rows) == _MAX_ROWS:
                self.is_full = True
                break
            self._rows.append(row)

    def text(self, if_empty: str, notes: Iterable[str]) -> str:
        more = ["[there are more; narrow the pattern, path or glob]"] if self.is_full else []
        return "\n".join([*(self._rows + more or [if_empty]), *notes])


def _search(arguments: Arguments, context: RunContext) -> ToolResult:
    skipped = _Skipped()
    output, for_model = _Page(), _Page()
    for row in _rows(arguments, context, skipped):
        output.add([row.text])
        if output.is_full:
            for_model.is_full = True
            break
        for_model.add(row.for_model or [row.text])
    notes = list(skipped.notes(charsets.named_codec(arguments)))
    notes += _in_other_form(arguments, context) if output.is_empty else []
    nothing = "no matches" if arguments.get("pattern") else "no files"
    return ToolResult(True, output.text(nothing, notes), for_model.text(nothing, notes))


def _rows(arguments: Arguments, context: RunContext, skipped: _Skipped) -> Iterator[Row]:
    start = context.paths.resolve_for_reading(arguments.get("path") or ".")
    source = arguments.get("pattern")
    matcher = Matcher(source, context.stop_if_cancelled) if source else None
    if not os.path.lexists(context.paths.root / start):
        advice = suggest_name(context.paths, start) or "search without a path to list files"
        raise ToolError(f"there is no file or folder {start}; {advice}")
    is_folder = os.path.isdir(context.paths.root / start)
    paths = iter([start])
    if is_folder:
        wanted = _glob_filter(arguments.get("glob"), start)
        paths = _walk(context.paths, context.stop_if_cancelled, start, wanted, skipped)
    if matcher is None:
        return (_count_files if arguments.get("count") else _file_rows)(paths, context)
    files = _FileSearch(context, arguments, skipped, is_folder=is_folder)
    if arguments.get("count"):
        return files.rows(paths, matcher.counts)
    # In a folder, one minified file must not crowd out the others.
    windows = _WINDOWS_A_LINE if is_folder else _MAX_ROWS
    around = int(arguments.get("context", 0))
    return files.rows(paths, partial(matcher.rows, around=around, max_windows=windows))


def _in_other_form(arguments: Arguments, context: RunContext) -> list[str]:
    """For a search that found nothing: whether the text is there in another Unicode form."""
    given = {key: arguments[key] for key in ("pattern", "glob") if key in arguments}
    for form in ("NFD", "NFC"):
        other = {key: unicodedata.normalize(form, text) for key, text in given.items()}
        with log.suppress(ToolError):
            again = {**arguments, **other, "context": 0}
            if other != given and (row := next(_rows(again, context, _Skipped()), None)):
                return [f"[it is found in Unicode form {form}: {one_line(row.text, 200)}]"]
    return []


def _file_rows(paths: Iterable[str], context: RunContext) -> Iterator[Row]:
    for path in paths:
        size = _size_of(path, context)
        yield Row(path, None if size is None else [f"{path}\t{readable_size(size)}"])


def _count_files(paths: Iterable[str], context: RunContext) -> Iterator[Row]:
    count = size = 0
    for path in paths:
        count, size = count + 1, size + (_size_of(path, context) or 0)
    yield Row(f"{count} file{'s' * (count != 1)}, {readable_size(size)}")


def _size_of(path: str, context: RunContext) -> int | None:
    """None for what is not a regular file, or is gone. A link is not followed."""
    with log.suppress(OSError):
        status = os.lstat(os.path.join(context.paths.root, path))
        if stat.S_ISREG(status.st_mode):
            return status.st_size
    return None


def list_files(policy: PathPolicy, stop: Callable[[], None]) -> Iterator[str]:
    """Every file that a search of the workspace would cover. `stop` may raise to end the walk."""
    return _walk(policy, stop, policy.resolve_for_reading("."), lambda _: True, _Skipped())


def _walk(
    policy: PathPolicy,
    stop: Callable[[], None],
    start: str,
    wanted: Callable[[str], bool],
    skipped: _Skipped,
) -> Iterator[str]:
    """The wanted files below `start` that no ignore file hides, in order. No link is followed."""
    root = policy.root
    stack = [(start, IgnoreRules(_IGNORE_FILES).above(root).down_to(root / start, start=root))]
    while stack:
        stop()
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
            if not policy.allows_listing(path):
                continue
            if policy.is_hidden(path):
                skipped.denied.append(path + "/" * is_folder)
            elif rules.ignores(entry.path, is_folder=is_folder):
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


class _FileSearch:
    """Opens and decodes each file for a matcher. A file that the call names is never skipped."""

    def __init__(
        self, context: RunContext, arguments: Arguments, skipped: _Skipped, *, is_folder: bool
    ) -> None:
        self._context, self._skipped, self._is_folder = context, skipped, is_folder
        self._codec = charsets.named_codec(arguments)
        # Other patterns find the same in most encodings, so no file need be checked for them.
        self._seeks_non_ascii = bool(re.search(_NON_ASCII, arguments.get("pattern", "")))

    def rows(self, paths: Iterator[str], find: _Find) -> Iterator[Row]:
        root = self._context.paths.root
        for path in paths:
            if self._is_folder and os.path.islink(root / path):
                continue
            try:
                with open_beneath(root, path) as file:
                    yield from self._rows_of(path, file, find)
            except OSError as error:
                if not self._is_folder:
                    raise ToolError(f"cannot search {path}: {error.strerror}") from None
                log.ignored(error)
                self._skipped.unreadable.append(path)

    def _rows_of(self, path: str, file: FileIO, find: _Find) -> Iterator[Row]:
        content = FileBlob(file.fileno(), os.fstat(file.fileno()).st_size)
        encoding = content.declared_encoding()
        # Of the files in a folder, those with a BOM say for themselves what they are.
        if self._codec and not (self._is_folder and encoding.bom):
            encoding = charsets.encoding_of(content, self._codec)
        chunks = self._context.cancellable(utf8_chunks(file, encoding))
        first = next(chunks, b"")
        if (binary := is_binary(first)) and self._is_folder:
            self._skipped.binary.append(path)
            return
        if not binary and b"\n" not in first and b"\r" in first[:-1]:
            self._skipped.bare_cr.append(path)

        def check(end: int) -> None:
            if foreign_text.warning(content, encoding, end):
                self._skipped.foreign.append(path)

        if is_checked := binary or self._seeks_non_ascii:
            check(content.size)
        for row in find(path, chain([first], chunks)):
            if not is_checked and foreign_text.has_escape(well_formed(row.text)):
                is_checked = True
                check(file.tell())
            yield row


SEARCH = Tool(
    ToolSpec(
        "search",
        "Find lines that match a regular expression; of a long line, the text around each match. "
        "With no pattern, list files and their sizes. "
        "Skips ignored and binary files, unless path names one.",
        object_schema(
            [],
            pattern={"type": "string"},
            path={"type": "string", "description": "A file or folder; default: the workspace"},
            glob={"type": "string", "description": "Only these files, such as *.py"},
            context={
                "type": "integer",
                "minimum": 0,
                "maximum": _MAX_CONTEXT_LINES,
                "description": "Lines to show before and after each matching one",
            },
            count={"type": "boolean", "description": "Only count each file's matches"},
            reason=REASON_SCHEMA,
            encoding=charsets.ENCODING_SCHEMA,
        ),
        read_only=True,
    ),
    _search,
)
