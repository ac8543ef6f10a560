"""A short list with one row chosen, which another widget moves: paths, or conversations."""

from collections.abc import Sequence

from textual.strip import Strip

from stella.core.text import one_line
from stella.frontends.tui.rows import REVERSE, RowView, row, truncate


class ChoiceList(RowView, can_focus=False):
    """It is hidden while it has no rows."""

    ALLOW_SELECT = False

    def __init__(self, *, keeps_ends: bool = False) -> None:
        """With `keeps_ends`, a row that is too long loses its start, as suits a path."""
        super().__init__()
        self.labels: Sequence[str] = ()
        self.chosen = 0
        self._keeps_ends = keeps_ends

    def show(self, labels: Sequence[str]) -> None:
        if labels != self.labels:
            self.labels, self.chosen, self.display = labels, 0, bool(labels)
            self.set_virtual_size(len(labels))
            self.refresh(layout=True)
            self.scroll_to(y=0, animate=False, force=True, immediate=True)

    def move(self, step: int) -> None:
        self.chosen = max(0, min(self.chosen + step, len(self.labels) - 1))
        self.scroll_to_rows(self.chosen)
        self.refresh()

    def row_at(self, index: int) -> Strip:
        label, width = row(one_line(self.labels[index])), self.content_width - 2
        if self._keeps_ends and label.cell_length > width:
            label = Strip.join([row("…"), label.crop(label.cell_length - width + 1)])
        if index != self.chosen:
            return Strip.join([row("  "), truncate(label, width)])
        return Strip.join([row(("> ", "bold cyan")), truncate(label, width).apply_style(REVERSE)])
