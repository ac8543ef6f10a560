"""Rows of styled text (Textual's `Strip`), and the scrolling view that the widgets build on."""

from dataclasses import dataclass
from typing import Any

from rich.cells import chop_cells
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from stella.core.text import printable

REVERSE = Style(reverse=True)
BLANK = Strip([])
CONSOLE = Console(color_system="standard", markup=False, emoji=False, highlight=False)


def row(*parts: str | tuple[str, str]) -> Strip:
    """One row. Each part is printable text, alone or with its style, and is never markup."""
    pairs = ((part, "none") if isinstance(part, str) else part for part in parts)
    return Strip(Segment(text, Style.parse(style)) for text, style in pairs)


def render_rows(renderable: RenderableType, width: int) -> list[Strip]:
    options = CONSOLE.options.update(width=max(width, 8))
    lines = CONSOLE.render_lines(renderable, options, pad=False, style=Style())
    return [Strip(line).apply_style(Style()) for line in lines]


def hard_wrap(text: str, width: int) -> list[str]:
    """Make the text printable and wrap it at the edge, not between words, so nothing is lost."""
    width = max(width, 8)
    lines = printable(text).expandtabs(4).split("\n")
    return [
        part
        for line in lines
        for part in (chop_cells(line, width) if len(line) * 2 > width else [line])
    ]


def truncate(strip: Strip, width: int) -> Strip:
    if strip.cell_length <= width:
        return strip
    return Strip.join([strip.crop(0, width - 1), row(("…", "dim"))])


def diffstat(added: int, removed: int) -> tuple[str | tuple[str, str], ...]:
    return (f"+{added}", "green"), " ", (f"-{removed}", "red")


class RowView(ScrollView):
    """A scrolling view that renders only the visible rows, so its length costs nothing."""

    @dataclass
    class Opened(Message):
        """The user chose a call or a file to see in the pager."""

        subject: Any

    def row_at(self, index: int) -> Strip:
        raise NotImplementedError

    @property
    def content_width(self) -> int:
        return self.scrollable_content_region.width

    def set_virtual_size(self, rows: int, width: int = 0) -> None:
        self.virtual_size = Size(width, rows)
        self.refresh()

    def scroll_to_rows(self, index: int, rows: int = 1) -> None:
        region = Region(0, index, 1, rows)
        self.scroll_to_region(region, animate=False, force=True, immediate=True, x_axis=False)

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        index = top + y
        strip = self.row_at(index) if index < self.virtual_size.height else BLANK
        if self.text_selection and (span := self.text_selection.get_span(index)):
            strip = _highlighted(strip, *span)
        strip = strip.crop_extend(left, left + self.size.width, Style())
        return strip.apply_offsets(left, index)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        first = selection.start.y if selection.start else 0
        last = selection.end.y if selection.end else self.virtual_size.height
        lines = []
        for index in range(first, min(last + 1, self.virtual_size.height)):
            start, end = selection.get_span(index) or (0, 0)
            lines.append(self.row_at(index).text[start : None if end < 0 else end].rstrip())
        return "\n".join(lines), "\n"


def _highlighted(strip: Strip, start: int, end: int) -> Strip:
    left = row(strip.text[:start]).cell_length
    right = strip.cell_length if end < 0 else row(strip.text[:end]).cell_length
    middle = strip.crop(left, right).apply_style(REVERSE)
    return Strip.join([strip.crop(0, left), middle, strip.crop(right)])
