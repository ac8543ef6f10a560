"""The Files touched panel: a live view of the session's ledger."""

from dataclasses import dataclass, field
from typing import ClassVar

from rich.cells import cell_len
from textual import events
from textual.binding import Binding
from textual.content import Content
from textual.strip import Strip

from stella.core.events import FileChange, Source
from stella.core.text import counted, one_line
from stella.frontends.tui.rows import BLANK, REVERSE, RowView, diffstat, row

LETTER_STYLES = {"C": "bold green", "R": "dim", "U": "bold yellow", "D": "bold red"}


@dataclass(eq=False)
class TouchedFile:
    """One row of the panel: the touches of one path, by the file tools or by commands."""

    path: str
    source: Source
    # Its position among the entries of its source.
    position: int
    crud: str = ""
    added: int = 0
    removed: int = 0
    touches: list[FileChange] = field(default_factory=list)


class FilesPanel(RowView, can_focus=True):
    """Lists what the file tools touched, and below that what commands changed."""

    BORDER_TITLE = "Files touched"
    ALLOW_SELECT = FOCUS_ON_CLICK = False
    BINDINGS: ClassVar = [
        Binding("up", "select(-1)"),
        Binding("down", "select(1)"),
        Binding("home", "select(-1000000000)"),
        Binding("end", "select(1000000000)"),
        Binding("enter", "open"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.selected: TouchedFile | None = None
        self._entries: dict[Source, list[TouchedFile]] = {"file_tool": [], "shell": []}
        self._by_path: dict[str, dict[Source, TouchedFile]] = {}
        self._added = self._removed = 0
        self._path_width = self._crud_width = self._counts_width = 0
        self._is_stale = True

    @property
    def entries(self) -> list[TouchedFile]:
        return self._entries["file_tool"] + self._entries["shell"]

    def touches_of(self, path: str) -> list[FileChange]:
        return [touch for entry in self._by_path[path].values() for touch in entry.touches]

    def add(self, change: FileChange) -> None:
        known = self._by_path.setdefault(change.path, {})
        listed = self._entries[change.source]
        if (entry := known.get(change.source)) is None:
            entry = known[change.source] = TouchedFile(change.path, change.source, len(listed))
            listed.append(entry)
        entry.touches.append(change)
        entry.crud += "" if change.event in entry.crud else change.event
        entry.added += change.lines_added
        entry.removed += change.lines_removed
        self._added += change.lines_added
        self._removed += change.lines_removed
        self._path_width = max(self._path_width, cell_len(_name(entry)))
        self._crud_width = max(self._crud_width, len(entry.crud))
        self._counts_width = max(self._counts_width, len(f"+{entry.added} -{entry.removed}"))
        # The diff key opens the latest change, unless the user is choosing a file.
        should_select = change.event != "R" or self.selected is None or self.selected.crud == "R"
        if should_select and not (self.has_focus and self.selected):
            self.selected = entry
        self._is_stale = True

    def draw(self) -> None:
        if not self._is_stale:
            return
        self._is_stale = False
        shell = self._entries["shell"]
        self.set_virtual_size(self._shell_top + len(shell) if shell else self._shell_top - 2 or 1)
        if self.selected:
            files = counted(len(self._by_path), "file")
            self.border_subtitle = Content(f"{files} +{self._added} -{self._removed}")
            if not self.has_focus:
                self.scroll_to_rows(self._index_of(self.selected))

    def row_at(self, index: int) -> Strip:
        if entry := self._entry_at(index):
            strip = self._entry_row(entry)
            if self.has_focus and entry is self.selected:
                return row(strip.text).extend_cell_length(self.content_width).apply_style(REVERSE)
            return strip
        if not self._by_path:
            return row(("Nothing yet", "dim"))
        return row(("Shell changes", "bold")) if index == self._shell_top - 1 else BLANK

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and (entry := self._entry_at(offset.y + self.scroll_offset.y)):
            self.selected = entry
            self.action_open()

    def action_select(self, step: int) -> None:
        if self.selected:
            entries = self.entries
            position = entries.index(self.selected) + step
            self.selected = entries[max(0, min(position, len(entries) - 1))]
            self.scroll_to_rows(self._index_of(self.selected))
            self.refresh()

    def action_open(self) -> None:
        if self.selected:
            self.post_message(self.Opened(self.selected))

    @property
    def _shell_top(self) -> int:
        """The row of the first shell change, below a blank row and a heading."""
        above = len(self._entries["file_tool"])
        return above + 2 if above or not self._by_path else 1

    def _index_of(self, entry: TouchedFile) -> int:
        return entry.position + (self._shell_top if entry.source == "shell" else 0)

    def _entry_at(self, index: int) -> TouchedFile | None:
        tools, shell = self._entries["file_tool"], self._entries["shell"]
        if index < len(tools):
            return tools[index]
        return shell[index - self._shell_top] if 0 <= index - self._shell_top < len(shell) else None

    def _entry_row(self, entry: TouchedFile) -> Strip:
        letters = row(" ", *((letter, LETTER_STYLES[letter]) for letter in entry.crud))
        stats = row(" ", *diffstat(entry.added, entry.removed)) if entry.crud != "R" else BLANK
        name = row((_name(entry), "dim" if entry.crud == "R" else "none"))
        # Columns line up where there is room. The letters and the counts are never cut.
        aligned = self.content_width - self._crud_width - self._counts_width - 2
        if aligned >= min(self._path_width, self.content_width // 2):
            width = min(self._path_width, aligned)
            letters = letters.extend_cell_length(self._crud_width + 1)
        else:
            width = min(
                name.cell_length, self.content_width - letters.cell_length - stats.cell_length
            )
        if (excess := name.cell_length - width) > 0:
            ellipsis = "$ …" if entry.source == "shell" else "…"
            name = Strip.join([row((ellipsis, "dim")), name.crop(excess + len(ellipsis))])
        return Strip.join([name.extend_cell_length(width), letters, stats])


def _name(entry: TouchedFile) -> str:
    return ("$ " if entry.source == "shell" else "") + one_line(entry.path)
