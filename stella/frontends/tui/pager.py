"""The pager: a full-size view of a tool call's input and output, or a file's touches and diff."""

import asyncio
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, TypeAlias

from textual.binding import Binding
from textual.content import Content
from textual.strip import Strip

from stella.core.events import FileChange
from stella.core.text import one_line, printable
from stella.frontends.tui.blocks import CallBlock
from stella.frontends.tui.files import LETTER_STYLES, FilesPanel, TouchedFile
from stella.frontends.tui.rows import BLANK, RowView, diffstat, hard_wrap, row
from stella.ledger.history import net_patch

_REASON_CHARACTERS = 400
_LINE_BYTES = 4000
_STYLES = {b"+": "green", b"-": "red", b"@": "cyan", b"\\": "dim"}
_PAGE_BYTES = 1 << 14
_HUNK_HEADER = re.compile(rb"@@ -\d+(?:,\d+)? \+(\d+)")

# Given a width, the rows above the patch.
_Layout: TypeAlias = Callable[[int], Sequence[Strip | tuple[str, str]]]
# A line of a patch, and its number in the new file if it is there.
PatchLine: TypeAlias = tuple[bytes, int | None]


class IndexedPatch:
    """Random access to the lines of a patch of any size.

    Splitting a million lines would hold the GIL for too long, so pages are split on demand.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        # For each page: its offset, its first row, and the new file's line number there.
        self._offsets, self._rows, self._numbers = [0], [0], [1]
        self._split: dict[int, list[PatchLine]] = {}
        while (start := self._offsets[-1]) < len(data):
            end = data.find(b"\n", start + _PAGE_BYTES) + 1 or len(data)
            self._offsets.append(end)
            self._rows.append(self._rows[-1] + data.count(b"\n", start, end))
            self._numbers.append(_number_after(b"\n" + data[start:end], self._numbers[-1]))
        self.last_number = self._numbers[-1]

    def __len__(self) -> int:
        return self._rows[-1]

    def __getitem__(self, index: int) -> PatchLine:
        page = bisect_right(self._rows, index) - 1
        if page not in self._split:
            neighbours = {at: lines for at, lines in self._split.items() if abs(at - page) < 64}
            self._split = {**neighbours, page: self._lines_of(page)}
        return self._split[page][index - self._rows[page]]

    def _lines_of(self, page: int) -> list[PatchLine]:
        lines, number = [], self._numbers[page]
        for text in self._data[self._offsets[page] : self._offsets[page + 1]].split(b"\n"):
            if header := _HUNK_HEADER.match(text):
                number = int(header[1])
            is_in_new = text[:1] in (b" ", b"+")
            lines.append((text, number if is_in_new else None))
            number += is_in_new
        return lines


class Pager(RowView, can_focus=True):
    """Shows one call or one file, in place of the transcript and the panel."""

    BINDINGS: ClassVar = [
        Binding("q", "screen.escape"),
        Binding("space", "page_down"),
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("left", "pan(-20)"),
        Binding("right", "pan(20)"),
        Binding("left_square_bracket", "screen.step_pager(-1)"),
        Binding("right_square_bracket", "screen.step_pager(1)"),
    ]

    def __init__(self, files: FilesPanel, root: Path, run_ids: Sequence[int]) -> None:
        super().__init__()
        # None while the pager is closed.
        self.subject: CallBlock | TouchedFile | None = None
        self._files, self._workspace, self._run_ids = files, root, run_ids
        self._lay_out: _Layout = lambda _width: []
        self._head: Sequence[Strip | tuple[str, str]] = []
        self._patch: IndexedPatch | None = None
        self._widest = 0

    def show(self, subject: CallBlock | TouchedFile) -> None:
        self.subject = subject
        if isinstance(subject, CallBlock):
            self._set_content(subject.title, subject.pager_lines, None)
        else:
            self._show_file(subject.path, "Comparing…")
            self.run_worker(self._load_diff(subject), exclusive=True)

    def row_at(self, index: int) -> Strip:
        if index < len(self._head):
            line = self._head[index]
            return line if isinstance(line, Strip) else row(line)
        assert self._patch is not None
        data, number = self._patch[index - len(self._head)]
        text = printable(data[:_LINE_BYTES].decode(errors="surrogateescape"))
        cut = len(data) - _LINE_BYTES
        strip = row(
            (f"{number or '':>{len(str(self._patch.last_number))}} ", "dim"),
            (text[:1] + text[1:].expandtabs(4), _STYLES.get(data[:1], "none")),
            (f"… {cut:,} more bytes" if cut > 0 else "", "dim"),
        )
        self._widest = max(self._widest, strip.cell_length)
        return strip

    def on_resize(self) -> None:
        self._head = self._lay_out(self.content_width)
        self.set_virtual_size(len(self._head) + len(self._patch or ()))

    def action_pan(self, step: int) -> None:
        # Only the lines that have been in view are measured.
        self.set_virtual_size(self.virtual_size.height, self._widest)
        self.scroll_to(x=self.scroll_x + step, animate=False, force=True, immediate=True)

    async def _load_diff(self, file: TouchedFile) -> None:
        def load(run_ids: Sequence[int]) -> IndexedPatch | str:
            patch = net_patch(self._workspace, run_ids, file.path)
            return patch if isinstance(patch, str) else IndexedPatch(patch)

        diff = await asyncio.to_thread(load, tuple(self._run_ids))
        if self.subject is file:
            self._show_file(file.path, diff)

    def _show_file(self, path: str, diff: IndexedPatch | str) -> None:
        touches = self._files.touches_of(path)

        def lay_out(width: int) -> list[Strip]:
            rows = [each for touch in touches for each in _touch_rows(touch, width)]
            remark = hard_wrap(diff, width) if isinstance(diff, str) else []
            return [*rows, BLANK, *(row((line, "dim")) for line in remark)]

        self._set_content(one_line(path), lay_out, None if isinstance(diff, str) else diff)

    def _set_content(self, title: str, lay_out: _Layout, patch: IndexedPatch | None) -> None:
        self.border_title = Content(title)
        self._lay_out, self._patch, self._widest = lay_out, patch, 0
        self.on_resize()
        self.scroll_to(0, 0, animate=False, force=True, immediate=True)


def _touch_rows(touch: FileChange, width: int) -> list[Strip]:
    counts = diffstat(touch.lines_added, touch.lines_removed) if touch.counted else ("not counted",)
    stats = () if touch.event == "R" else (*counts, " ")
    prefix = row((touch.event, LETTER_STYLES[touch.event]), " ", *stats).extend_cell_length(12)
    reason = ("$ " if touch.source == "shell" else "") + one_line(touch.reason, _REASON_CHARACTERS)
    indent = row(" " * prefix.cell_length)
    lines = hard_wrap(reason, width - prefix.cell_length)
    return [Strip.join([indent if at else prefix, row(line)]) for at, line in enumerate(lines)]


def _number_after(lines: bytes, number: int) -> int:
    """The new file's line number after these lines of a patch, given the one before them."""
    start = max(lines.rfind(b"\n@@"), 0)
    if header := _HUNK_HEADER.match(lines, start + 1):
        number = int(header[1])
    return number + lines.count(b"\n ", start) + lines.count(b"\n+", start)
