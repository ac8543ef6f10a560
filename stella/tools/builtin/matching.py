"""Match a regular expression in a file of any size, and give the rows that `search` shows."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from stella.core.errors import ToolError
from stella.core.text import one_line, printable
from stella.tools.builtin import notebooks

_ROW_CHARACTERS = 300
# On each side of a match in a longer line.
_MARGIN_CHARACTERS = 80
_COLUMNS_NAMED = 5
# A longer line is searched in parts of this size, so a match that spans two of them is missed.
_LONGEST_LINE_BYTES = 32 << 20
_TIMEOUT_S = 5.0
_MAX_BATCH = 4096


class Row(NamedTuple):
    """A row of the output, and the rows that a model gets in its place, if they differ."""

    text: str
    for_model: Iterable[str] | None = None


class _Block(NamedTuple):
    """Lines from line `number`. If it starts mid-line, `passed` characters of that came before."""

    text: str
    number: int
    passed: int


class _Hit(NamedTuple):
    """A line of a block, from `start` to `end`, and where its first match starts."""

    number: int
    start: int
    end: int
    match_start: int


class _Backtracking(ToolError):
    """A search that timed out."""

    def __init__(self) -> None:
        super().__init__("the pattern backtracks too much; simplify its repeats")


class Matcher:
    """A compiled pattern. `check` is called now and then, and may raise to stop the work."""

    def __init__(self, source: str, check: Callable[[], None]) -> None:
        # Unlike `re`, this module can time out, so a pattern that backtracks cannot hang a run.
        import regex

        try:
            self._pattern = regex.compile(source, regex.MULTILINE)
        except (regex.error, ValueError, RecursionError, OverflowError) as error:
            raise ToolError(
                f"the pattern is not a valid regular expression ({error}); "
                "escape special characters"
            ) from None
        self._check = check
        # Only a pattern with a newline in it may span lines, and `\\n` and `[^\n]` do not count.
        self._may_span_lines = "\n" in source or r"\n" in re.sub(r"\\\\|\[\^[^][]*]", "", source)

    def rows(
        self, path: str, chunks: Iterator[bytes], around: int, max_windows: int
    ) -> Iterator[Row]:
        """A row for each matching line, and for the lines `around` it."""
        context = _ContextLines(path, around)
        for block in _blocks(chunks):
            position, number = 0, block.number
            if block.passed:
                position, number = _line_end(block.text, 0) + 1, number + 1
            for hit in self._hits(block):
                if around:
                    yield from context.pass_over(block.text[position : hit.start], number)
                    yield from context.before(hit.number)
                    position, number = hit.end + 1, hit.number + 1
                yield self._row(path, block, hit, max_windows)
            if around:
                yield from context.pass_over(block.text[position:], number)

    def counts(self, path: str, chunks: Iterator[bytes]) -> Iterator[Row]:
        """One row, if the file has a match."""
        matches = lines = last_number = 0
        for block in _blocks(chunks):
            for number, count in self._counts_by_line(block):
                matches, lines, last_number = (
                    matches + count,
                    lines + (number > last_number),
                    number,
                )
        if matches:
            plural = "es" * (matches > 1), "s" * (lines > 1)
            yield Row(f"{path}:{matches} match{plural[0]} in {lines} line{plural[1]}")

    def _counts_by_line(self, block: _Block) -> Iterable[tuple[int, int]]:
        text, number = block.text, block.number
        counts: dict[int, int] = {}
        line_end, last = _line_end(text, 0), len(text) - text.endswith("\n")
        for start, end in self._spans(text, 0, len(text) if self._may_span_lines else last):
            if start > last:
                break
            if start > line_end:
                number += text.count("\n", line_end, start)
                line_end = _line_end(text, start)
            if end > line_end and not self._may_span_lines:
                # Several times slower. See `_hits`.
                return (
                    (hit.number, sum(1 for _ in self._spans(text, hit.match_start, hit.end)))
                    for hit in self._hits(block)
                )
            counts[number] = counts.get(number, 0) + 1
        return counts.items()

    def _hits(self, block: _Block) -> Iterator[_Hit]:
        r"""Each line in which a match starts.

        One search of the whole text is far faster than one for each line, but there `\s` and `[^x]`
        match a line's end too. So once a match runs past its line, the rest goes line by line.
        """
        text, number = block.text, block.number
        by_line = False
        position = 0
        end = len(text) - text.endswith("\n")
        while position <= end:
            stop = _line_end(text, position) if by_line else len(text)
            try:
                match = self._pattern.search(
                    text, position, stop, concurrent=True, timeout=_TIMEOUT_S
                )
            except TimeoutError:
                raise _Backtracking from None
            if match is None or match.start() > end:
                position, number = stop + 1, number + 1
                continue
            line_start = text.rfind("\n", 0, match.start()) + 1
            line_end = _line_end(text, match.start())
            number += text.count("\n", position, line_start)
            if match.end() > line_end and not self._may_span_lines:
                position, by_line = line_start, True
                continue
            yield _Hit(number, line_start, line_end, match.start())
            position, number = line_end + 1, number + 1

    def _spans(self, text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Every match, in batches, since the timeout of `finditer` runs on between its matches."""
        size, last = 1, None
        while True:
            self._check()
            found = self._pattern.finditer(text, start, stop, timeout=_TIMEOUT_S, concurrent=True)
            try:
                batch = [match.span() for match in islice(found, size)]
            except TimeoutError:
                raise _Backtracking from None
            # An empty match that ended the last batch is found again.
            yield from batch[1:] if batch[:1] == [last] else batch
            if len(batch) < size:
                return
            last = batch[-1]
            start, size = last[1], min(2 * size, _MAX_BATCH)

    def _row(self, path: str, block: _Block, hit: _Hit, max_windows: int) -> Row:
        text, label = block.text, f"{path}:{hit.number}:"
        passed = 0 if hit.start else block.passed
        if hit.end - hit.start <= _ROW_CHARACTERS and not passed:
            return Row(label + text[hit.start : hit.end])
        origin = hit.start - passed - 1
        start = max(hit.start, hit.match_start - _ROW_CHARACTERS // 3)
        part = one_line(text[start : min(hit.end, start + _ROW_CHARACTERS)])
        row = f"{label}[from column {start - origin}] {part}"
        if notebooks.is_notebook(path) and notebooks.is_image_line(
            text[hit.start : hit.start + 99]
        ):
            return Row(row, [f"{label}[an embedded image]"])
        return Row(row, (label + each for each in self._windows(text, hit, origin, max_windows)))

    def _windows(self, text: str, hit: _Hit, origin: int, most: int) -> Iterator[str]:
        """The text around each match in a long line. Matches that are close share a window."""
        columns: list[int] = []
        low = high = 0
        rest = []
        stop = len(text) if self._may_span_lines else hit.end

        def window() -> str:
            named = ", ".join(map(str, columns[:_COLUMNS_NAMED]))
            if len(columns) > _COLUMNS_NAMED:
                named += f" and {len(columns) - _COLUMNS_NAMED} more"
            # Tabs stay, so that the text can be copied into an edit.
            return f"[column{'s' * (len(columns) > 1)} {named}] {printable(text[low:high])}"

        try:
            for start, end in self._spans(text, hit.match_start, stop):
                if start > hit.end:
                    break
                if columns and min(end, hit.end) > low + _ROW_CHARACTERS:
                    yield window()
                    columns, most = [], most - 1
                if not most:
                    rest = ["[more matches in this line; give the file as path, or set count]"]
                    break
                if not columns:
                    low = max(hit.start, start - _MARGIN_CHARACTERS)
                high = min(hit.end, min(end, low + _ROW_CHARACTERS) + _MARGIN_CHARACTERS)
                columns.append(start - origin)
        except _Backtracking as error:
            rest = [f"[the rest of this line was not searched: {error}]"]
        yield from chain([window()] if columns else [], rest)


class _ContextLines:
    """The lines around a file's matches, as grep shows them. None is shown twice."""

    def __init__(self, path: str, around: int) -> None:
        self._path, self._around = path, around
        # One more, for the first part of a long line whose match is in a later one.
        self._recent: deque[tuple[int, Row]] = deque(maxlen=around + 1)
        self._last_match = self._last_shown = 0

    def pass_over(self, text: str, number: int) -> Iterator[Row]:
        """Take lines with no match, from line `number`, and give those that follow a match."""
        if not text:
            return
        text = text.removesuffix("\n")
        owed = max(0, self._last_match + self._around + 1 - number) if self._last_match else 0
        for each, line in enumerate(text.split("\n", owed)[:owed], number):
            self._last_shown = each
            yield self._row(each, line)
        tail = text.rsplit("\n", self._around)[-self._around :]
        first = number + text.count("\n") + 1 - len(tail)
        self._recent += ((each, self._row(each, line)) for each, line in enumerate(tail, first))

    def before(self, number: int) -> Iterator[Row]:
        """The rows that go before the matching line `number`."""
        first = max(self._last_shown + 1, number - self._around)
        earlier = [row for each, row in self._recent if first <= each < number]
        if self._last_shown and number - len(earlier) > self._last_shown + 1:
            yield Row("--")
        yield from earlier
        self._last_match = self._last_shown = number

    def _row(self, number: int, line: str) -> Row:
        shown = line if len(line) <= _ROW_CHARACTERS else one_line(line, _ROW_CHARACTERS)
        return Row(f"{self._path}-{number}-{shown}")


def _blocks(chunks: Iterator[bytes]) -> Iterator[_Block]:
    number, passed = 1, 0
    for data in _whole_lines(chunks):
        text = data.decode(errors="surrogateescape")
        text = text.replace("\r\n", "\n") if "\r" in text else text
        yield _Block(text, number, passed)
        newlines = data.count(b"\n")
        number += newlines
        passed = len(text) - text.rfind("\n") - 1 + (0 if newlines else passed)


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytearray]:
    pending = bytearray()
    for chunk in chunks:
        cut = chunk.rfind(b"\n") + 1
        if cut or len(pending) > _LONGEST_LINE_BYTES:
            pending += chunk[:cut]
            yield pending
            pending = bytearray()
        pending += chunk[cut:]
    if pending:
        yield pending


def _line_end(text: str, position: int) -> int:
    newline = text.find("\n", position)
    return len(text) if newline < 0 else newline
